"""A knowledge graph as a folder of train, valid and test triples."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._dataset import DataError, Dataset
from .._io.files import File, beside
from .._io.text import Text
from .._job import Job, option
from .._tables.edge_columns import choose_roles
from .._tables.sources import Stacked, open_table
from .._tables.splits import WORDS
from .._tables.table import Table
from .edge_list import read_edges

_PART = re.compile(rf"(?:.*[-_.])?({'|'.join(WORDS)})(2id|[-_]triples)?(\.(txt|tsv|csv|del|parquet|feather))?")


def find_parts(files: list[File]) -> dict[int, File]:
    """The file of each part of the split, if one folder has one for training and another; otherwise nothing."""
    found = [(file, match) for file in files if (match := _PART.fullmatch(file.name.lower()))]
    # OpenKE keeps its numbered files beside the named ones that they were made from.
    found = [(file, match) for file, match in found if match[2] == "2id"] or found
    parts = {WORDS[match[1]]: file for file, match in found}
    is_one_set = len(parts) == len(found) and len({file.path.parent for file in parts.values()}) == 1
    return dict(sorted(parts.items())) if is_one_set and 0 in parts and len(parts) > 1 else {}


def read_triples(parts: dict[int, File], files: list[File], job: Job) -> Dataset:
    """One graph of all the parts' edges, with the part that each came from."""
    tables = {part: open_table(file, job, is_triples=True) for part, file in parts.items()}
    train, table = parts[0], Stacked(tables)
    is_openke = "2id" in train.name.lower() and tables[0].declared_rows is not None
    relation = None
    if table.width == 3 and table.names is None and job.peek("type_column") is None and job.peek("columns") is None:
        relation = 2 if is_openke else _guess_relation(table)
    if job.peek("graph_column") not in (None, "none"):
        raise DataError(f"{option('graph_column')} does not apply to a folder of triples", train.path.parent)
    # A column of graphs or of directions would reorder the edges, whose order tells which file each came from.
    roles = replace(choose_roles(table, relation=relation), graph=[], direction=[])
    data = read_edges(table, roles, train.folder_name())
    for part, count in table.counts.items():
        if (declared := tables[part].declared_rows) not in (None, count):
            raise DataError(f"declares {declared:,} triples, but holds {count:,}", parts[part], 1)
    data = replace(data, edge_split=table.split())
    folder = beside(train, files) if is_openke else {}
    if data.num_types and (names := folder.get("relation2id.txt")):
        data = replace(data, type_names=tuple(_look_up(names, data.type_names or range(data.num_types), job)))
    if data.num_left is None and (names := folder.get("entity2id.txt")):
        ids = range(data.num_nodes) if data.node_ids is None else data.node_ids.tolist()
        data = replace(data, node_ids=np.array(_look_up(names, ids, job), object))
        # These names are not sorted, so a table cannot add nodes among them.
        job.nodes_are_open = False
    return data


def _guess_relation(table: Table) -> int:
    """The column that shares far fewer values with the other two than they do with each other."""
    values = [set(keys.words) for keys in table.keys(0, 1, 2)]
    # Entry k is the overlap of the two columns other than k.
    shared = [len(first & second) / len(first | second) for first, second in itertools.combinations(values, 2)][::-1]
    *_, runner_up, best = sorted(shared)
    if best <= 2 * runner_up:
        raise table.error(f"cannot tell which column holds the relation; give its number with {option('type_column')}")
    return shared.index(best)


def _look_up(file: File, numbers: Iterable[object], job: Job) -> list[str]:
    """The names that OpenKE's list of "name number" gives to these numbers."""
    pairs = (line.strip().rsplit(None, 1) for _, line in Text(file, job).lines())
    names = {pair[1]: pair[0] for pair in pairs if len(pair) == 2}
    try:
        return [names[str(number)] for number in numbers]
    except KeyError as error:
        raise DataError(f"has no name for the number {error.args[0]}", file) from None
