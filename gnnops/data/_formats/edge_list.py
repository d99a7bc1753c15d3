"""Edge lists: a table with a source and a target in each row."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError, Dataset
from .._edges import group_by_graph, mirror_edges
from .._io.fields import MISSING
from .._io.files import File
from .._job import Job, option, quote
from .._tables.delimited import IF_LISTS, Delimited
from .._tables.edge_columns import Roles, choose_roles, holds_weight_attribute
from .._tables.ids import as_ids, matches, number, own_ids, read_ids, sides
from .._tables.names import SOURCES, is_like_nodes, is_named, kind_of_node
from .._tables.sources import open_table
from .._tables.splits import SplitColumns
from .._tables.table import Keys, Table, is_bad_number
from .._tables.values import read_values
from .matrices import read_adjacency, read_sideways

_KONECT = re.compile(r"% *(sym|asym|bip) +(\w+)")
_KONECT_WEIGHTS = ("posweighted", "weighted", "signed", "multiweighted", "multiposweighted", "multisigned")


def read_edge_list(file: File, job: Job) -> Dataset:
    """Read the edges as listed, with the nodes numbered in the order of their ids."""
    table, weight = open_table(file, job), None
    if (data := read_adjacency(table) or read_sideways(table)) is not None:
        return data
    if isinstance(table, Delimited) and (konect := _KONECT.match(next(table.text.lines())[1])):
        if konect[1] != "asym":
            job.switch_on("bipartite" if konect[1] == "bip" else "undirected", f"{file.name} says '% {konect[1]}'")
        weight = 2 if konect[2] in _KONECT_WEIGHTS and table.width > 2 else None
    return read_edges(table, choose_roles(table, weight=weight), file.stem)


def read_edges(table: Table, roles: Roles, name: str, lone: Mapping[int, Keys] | None = None) -> Dataset:
    """The graph in these columns. `lone` are ids that no edge need name, under their side: 0, or 1 for the second."""
    job = table.job
    job.nodes_are_open = True
    table.least_fields = max(roles.ends) + 1
    table.hint = f"; choose the columns with {option('columns')}"
    table.hint += f" and {option('weight_column')}, which may be none" if roles.weight else ""
    split = SplitColumns(table, roles.used, has_labels=False)
    try:
        parts, used = split.read(), roles.used + split.columns
    except DataError as error:  # The edges are of use without a split.
        parts, used = None, roles.used
        job.note(f"the edges were given no split: {error}")
    unused = [column for column in table.filled() if column not in used]
    if unused and job.peek("columns") is None and job.peek("weight_column") is None:
        source, target = map(table.titles, roles.ends)
        advice = f"see {option('columns')} and {option('weight_column')}" + f"; {IF_LISTS}" * (table.names is None)
        job.note(f"edges run from column {source} to column {target}; not used: {table.titles(*unused)}; {advice}")
    data = _read_ends(table, roles, name, lone or {})
    fields: dict[str, Any] = {}
    if roles.weight:
        fields["weight"] = _read_weights(table, roles.weight[0], roles.may_lack_weights)
    if roles.relation:
        types = number(table.keys(*roles.relation))
        names = own_ids(types.ids)
        fields.update(edge_type=types.places[0], type_names=None if names is None else tuple(names.tolist()))
        job.note_twins(map(str, fields["type_names"] or ()), "types")
        if job.peek("type_column") is None:
            job.note(f"edge types were taken from column {table.titles(*roles.relation)}; see {option('type_column')}")
    if roles.features:
        fields.update(read_values(table, list(roles.features), "edge_"))
    if parts is not None:
        fields["edge_split"] = parts.argmax(0).astype(np.int8)
        if count := (~parts.any(0)).sum():
            job.note(f"{count:,} edges are in no part of the split, and count as training edges")
    data = replace(data, **fields)
    return group_by_graph(_follow_directions(data, table, roles.direction[0]) if roles.direction else data)


def _read_ends(table: Table, roles: Roles, name: str, lone: Mapping[int, Keys]) -> Dataset:
    job, columns = table.job, table.keys(*roles.ends)
    if isinstance(table, Delimited):
        _refuse_doubtful_lines(table, columns)
    advice = f"; if it is an id, pass {option('ids', 'text')}"
    columns = as_ids(table, [*columns, *lone.values()], job.take("ids"), advice)
    if table.names:
        job.end_names, job.edge_names = [table.name(column) for column in roles.ends], table.names
    spaces = [re.search(r"_ID\((.+)\)$", table.name(column)) for column in roles.ends]
    if spaces[0] and spaces[1] and spaces[0][1] != spaces[1][1]:
        job.switch_on("bipartite", "the two ends have different id spaces")
    groups = None
    if roles.graph:
        groups = [read_ids(table, roles.graph[0], job.take("ids"), f"{advice}; see {option('graph_column')}")] * 2
        job.note(f"column {table.titles(*roles.graph)} divides the edges among graphs; see {option('graph_column')}")
    elif job.take("bipartite"):
        groups = sides(columns, [0, 1, *lone])
    else:
        _note_two_kinds(table, roles.ends, columns)
    _note_odd_ids(columns, job)
    ids, (src, dst, *_), group_ids, group_ptr = number(columns, groups)
    del columns, groups
    job.check_counts(len(ids), len(src), table.file, rows=len(ids))
    job.num_edges = len(src)
    data = Dataset(name, src, dst, len(ids), node_ids=own_ids(ids))
    if group_ptr is None:
        return data
    if roles.graph:
        return replace(data, node_ptr=group_ptr, graph_ids=own_ids(group_ids))
    names = (job.end_names[0], job.end_names[1]) if table.names else None
    return replace(data, num_left=int(group_ptr[1]), side_names=names)


def _read_weights(table: Table, column: int, may_lack: bool) -> np.ndarray:
    """Where a weight is one of an edge's attributes, it may be absent."""
    if holds_weight_attribute(table, column):
        (keys,) = table.keys(column)
        found = pc.extract_regex(keys.values, r"'weight': (?:np\.\w+\()?(?P<weight>[^,)}]*)").flatten()[0]
        weights = table.to_floats(found.fill_null(""))
        table.refuse(keys, is_bad_number(weights) & np.asarray(found.is_valid()), "expected a finite weight, found {}")
        weights = weights.astype(np.float32)[keys.codes]
    else:
        weights = table.numbers(column, gaps=may_lack, exact=False)[:, 0]
    if (absent := np.isnan(weights)).any():
        table.job.note(f"{absent.sum():,} edges have no weight among their attributes, and were given 1")
        weights[absent] = 1
    return weights


def _follow_directions(data: Dataset, table: Table, column: int) -> Dataset:
    """Give the edges that Gephi's Type calls Undirected both directions."""
    job, (keys,) = table.job, table.keys(column)
    table.refuse(keys, ~matches(keys, "(?i)(un)?directed|mixed|"), "expected Directed or Undirected, found {}")
    both_ways = matches(keys, "(?i)undirected")[keys.codes]
    if both_ways.all():
        job.switch_on("undirected", f"{table.file.name} marks its edges as undirected")
    mirrored = both_ways & (data.src != data.dst)
    if not mirrored.any() or job.peek("undirected") is not None:
        return data
    job.note(f"{mirrored.sum():,} edges are marked Undirected, and were given both directions")
    return mirror_edges(data, mirrored)


def _refuse_doubtful_lines(table: Delimited, columns: list[Keys]) -> None:
    """Ask about a line that could be a comment, or the numbers of nodes and edges, as well as an edge."""
    job, line = table.job, table.first_marked
    # If some targets start with a comment mark too, the mark is part of the ids.
    if line and not matches(columns[1], "(?s)(#|%|//).*").any():
        cause = "cannot tell whether this line is a comment or an edge between text ids; give the comment mark with "
        raise DataError(f"{cause}{option('comments')}, or {option('comments', 'none')}", table.file, line)
    first = table.sample[0]
    if table.names or job.take("header") is not None or job.take("skip_rows") is not None:
        return
    if first[-1] != str(len(columns[0].codes) - 1) or len(columns[0].codes) < 3 or len({*first[:-1]}) != 1:
        return
    rest = {word for keys in columns for word in Keys(keys.values.take(np.unique(keys.codes[1:])), keys.codes).words}
    if all(map(str.isdecimal, [*first, *rest])) and len(rest) <= float(first[0]) and not {*first} <= rest:
        line = table.error("").line
        raise table.error(
            f"{quote(' '.join(first))} could be an edge or the numbers of nodes and edges; pass "
            f"{option('skip_rows', line)} to skip it, or {option('header', False)} to keep it"
        )


def _note_two_kinds(table: Table, ends: list[int], columns: list[Keys]) -> None:
    """Point out that user 1 and movie 1 became one node."""
    names = [table.name(column) for column in ends]
    are_two_kinds = all(map(is_like_nodes, names)) and len(set(map(kind_of_node, names))) == 2
    if not are_two_kinds or is_named(SOURCES, names[0]) or table.job.peek("bipartite") is not None:
        return
    first, second = (keys.values.unique() for keys in columns[:2])
    if shared := len(first) + len(second) - len(Keys.of([first, second]).values):
        table.job.note(
            f"{shared:,} ids are in both {table.titles(ends[0])} and {table.titles(ends[1])}, and each is one node; "
            f"if these are two kinds of node, pass {option('bipartite', True)}"
        )


def _note_odd_ids(columns: list[Keys], job: Job) -> None:
    """Point out ids that may stand for a gap, or be misspellings of one another."""
    if columns[0].values.type != pa.string():
        return
    gaps = [matches(keys, "(?i)" + "|".join(map(re.escape, MISSING))) for keys in columns[:2]]
    if count := (gaps[0][columns[0].codes] | gaps[1][columns[1].codes]).sum():
        word = next(keys.values[gap.argmax()].as_py() for keys, gap in zip(columns, gaps) if gap.any())
        job.note(f"{count:,} edges have an end such as {quote(word)}, which may mean a gap but was read as a node")
    ids = pa.chunked_array([keys.values for keys in columns])
    folded = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), ".")
    if not folded.equals(ids) and len(folded.unique()) < len(ids.unique()):
        job.note_twins(ids.to_pylist(), "nodes")
