"""Feature and label files that come apart from the graph: tables with ids, or rows in node order."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError
from .._io.fields import EXACT, is_missing, is_number, to_integer
from .._io.files import File, is_zip
from .._io.members import read_sparse_features
from .._io.npy import Array, is_npy
from .._io.numbers import narrow_floats, refuse_merged
from .._job import Job, option
from .._labels import classes, interpret
from .ids import read_ids
from .names import GRAPHS, IDS, SOURCES, TARGETS, is_named
from .node_columns import feature_columns, id_column, label_columns
from .sources import is_typed_table, open_table
from .splits import SplitColumns
from .table import Keys, Table
from .values import holds_vectors, read_matrix, read_values

NO_IDS = f"; if the table has no ids and its rows are in node order, pass {option('id_column', 'none')}"
_MANY_EDGES = 20  # Fewer could be as many as the nodes by chance.


@dataclass
class Rows:
    """What one file holds. Without `ids`, row `i` belongs to node `i`.

    Attributes:
        fields: of a `Dataset`. Those that are arrays have a row for each of the file's.
        parts: a mask of the rows for each part of the split.
        graphs: each row's graph, where the ids are local to the graphs of a collection.
        key: the name of the column of ids.
        columns: the table's columns of features; or of the labels and the split.
        sides: in a bipartite graph, each row's side: 0 or 1.
    """

    file: File
    fields: dict[str, Any]
    parts: np.ndarray | None = None
    ids: Keys | None = None
    graphs: Keys | None = None
    table: Table | None = None
    key: str = ""
    columns: Sequence[int] = ()
    sides: np.ndarray | None = None

    @property
    def count(self) -> int:
        return self.fields["features" if "features" in self.fields else "labels"].shape[0]

    @property
    def names(self) -> list[str]:
        return [self.table.name(column) for column in self.columns] if self.table else []


def read_features(file: File, job: Job, nodes: pa.Array, graphs: pa.Array | None, labels: Rows | None) -> Rows:
    """Features, less the columns that `labels` came from. `nodes` and `graphs` are the ids of those."""
    if is_npy(file):
        return Rows(file, {"features": Array(file, job).read_features()})
    if is_zip(file) and not is_typed_table(file):
        return Rows(file, {"features": read_sparse_features(file, job)})
    table = _open(file, job, nodes)
    columns = table.chosen("feature_columns")
    if not columns and job.peek("feature_columns"):
        raise DataError(f"{option('feature_columns')} names none of its columns; add one, or leave the file out", file)
    taken = list(labels.columns) if labels and labels.file == file else []
    owner = [] if graphs is None else _graph_column(table)
    split = SplitColumns(table, [*columns, *taken[:1]], has_labels=False)
    key = id_column(table, nodes, split.columns + owner)
    # A collection is split by graphs, which a row of features is not.
    parts = split.read() if graphs is None and (labels is None or labels.parts is None) else None
    taken += owner + ([] if parts is None else split.columns)
    columns = columns or feature_columns(table, key, taken, split.columns, labels.names if labels else ())
    table.hint = f"; choose the columns of features with {option('feature_columns')}"
    fields = {**read_values(table, columns), "from_table": True}
    ids, owners = _read_ids(table, key, nodes, graphs is None), _read_ids(table, owner, graphs, False)
    return Rows(file, fields, parts, ids, owners, table, table.name(key[0]) if key else "", columns)


def read_labels(file: File, job: Job, owners: pa.Array, per_graph: bool, with_features: bool) -> Rows:
    """Labels, and the split if the file gives one. `owners` are the ids of the nodes or, `per_graph`, the graphs."""
    if is_npy(file):
        return Rows(file, interpret(Array(file, job).read(), file, job))
    table = _open(file, job, owners)
    wanted = job.take("label_column")
    if isinstance(wanted, str) and wanted not in (table.names or []):
        wanted = wanted.split(",")
    wanted = wanted if isinstance(wanted, list | tuple) else [] if wanted is None else [wanted]
    columns = [table.find(column, "label_column") for column in wanted]
    described = table.chosen("graph_feature_columns") if per_graph else []
    split = SplitColumns(table, columns + described)
    key = (_graph_column(table) if per_graph else []) or id_column(table, owners, split.columns + columns + described)
    if not per_graph and job.peek("id_column") is None and set(key) & set(table.named(GRAPHS)):
        advice = (
            f"name the edges' column of graphs with {option('graph_column')}, or the nodes' with {option('id_column')}"
        )
        raise table.error(f"column {table.titles(*key)} names graphs, but the data is one graph; {advice}")
    ids = _read_ids(table, key, owners, not per_graph)
    columns = columns or label_columns(table, key + split.columns + described, with_features)
    parts = split.read()
    if len(columns) > 1 or (holds_vectors(table, columns[0]) and job.peek("label_kind") != "multilabel"):
        table.hint = f"; for lists of tags, pass {option('label_kind', 'multilabel')}" if len(columns) == 1 else ""
        matrix, names, _ = read_matrix(table, columns, True, {})
        fields = interpret(matrix, file, job, names if len(columns) > 1 else None)
        if table.hint and fields["labels"].ndim == 2 and job.peek("label_kind") is None:
            job.note(f"each label of {file.name} was read as a vector of targets{table.hint}")
    else:
        fields = _interpret_column(table, columns[0], None if parts is None else np.flatnonzero(parts.any(0)))
    if described:
        fields.update(read_values(table, described, "graph_"))
    return Rows(file, fields, parts, ids, None, table, table.name(key[0]) if key else "", columns + split.columns)


def _open(file: File, job: Job, ids: pa.Array) -> Table:
    known = functools.cache(lambda: set(map(str, ids.to_pylist())))
    return open_table(file, job, lambda field: field in known())


def _graph_column(table: Table) -> list[int]:
    """The column that has the name of the edge list's column of graphs, or one of the usual names."""
    return (table.called(table.job.peek("graph_column")) or table.named(GRAPHS))[:1]


def _read_ids(table: Table, column: list[int], known: pa.Array, of_one_graph: bool) -> Keys | None:
    if not column:
        return None
    kind = "text" if known.type == pa.string() else "integer"
    ids = read_ids(table, column[0], kind, f"; name the ids with {option('id_column')}{NO_IDS}", known)
    if of_one_graph:
        _refuse_edges(table, column[0], ids, known)
    return ids


def _refuse_edges(table: Table, key: int, ids: Keys, nodes: pa.Array) -> None:
    """The ids in a table of edges, such as payments' numbers, would pass for those of nodes."""
    job, name = table.job, table.name(key)
    if job.peek("id_column") is not None or name in job.end_names:
        return
    has_ends = bool(job.end_names) and all(map(table.called, job.end_names))
    has_a_row_for_each_edge = len(ids.codes) == job.num_edges >= _MANY_EDGES
    are_mostly_new = 2 * pc.is_in(ids.values, nodes.cast(ids.values.type, safe=False)).true_count < len(ids.values)
    is_column_of_edges = name in job.edge_names and not is_named(IDS, name)
    has_usual_ends = table.named(SOURCES) and table.named(TARGETS)
    has_a_sign = has_ends or has_usual_ends or is_column_of_edges or has_a_row_for_each_edge
    if (has_ends and has_a_row_for_each_edge) or (are_mostly_new and has_a_sign):
        raise DataError(
            f"looks like a table of edges, whose column {table.titles(key)} names no nodes. To learn about its rows, "
            "make each one a node, with an edge to each of its two ends; if the rows do describe nodes, name their ids "
            f"with {option('id_column')}",
            table.file,
        )


def _interpret_column(table: Table, column: int, in_split: np.ndarray | None) -> dict[str, Any]:
    """Numbers are read as an array of them would be, and anything else names a class."""
    job, (keys,) = table.job, table.keys(column)
    marker, kind, words = job.take("missing"), job.peek("label_kind"), keys.words
    # Among numbers, NA is a gap whatever else is.
    usual = marker is None or (marker != "" and all(is_number(word) or is_missing(word) for word in words))
    gap = np.array([word in ("", marker) or (usual and is_missing(word)) for word in words])
    numeric = np.array([is_number(word) for word in words]) & ~gap
    if gap.all():
        raise table.error(f"column {table.titles(column)} holds no labels")
    if kind == "numbers" or ((numeric | gap).all() and kind != "multilabel"):
        values = table.to_floats(pa.array(words, mask=gap).fill_null(""))
        table.refuse(keys, ~np.isfinite(values) & ~gap, "expected a finite number as the label, found {}")
        if kind != "numbers" and (np.abs(values) >= EXACT).any():
            whole = [int(word) if word.isdecimal() else to_integer(word) for word in np.where(gap, "0", words)]
            values = values if None in whole else np.where(gap, np.nan, np.array(whole, object))
        names = (table.name(column),) if table.names else None
        fields = interpret(values[keys.codes], table.file, job, names, in_split=in_split)
        if fields["labels"].dtype.kind == "f":
            refuse_merged(fields["labels"], lambda _: keys.codes, table.file)
            fields["labels"] = narrow_floats(fields["labels"])
        return fields
    if marker is None:
        settle = f"; give the word for no label with {option('missing')}, or '' if every word is a class"
        if 2 * numeric[keys.codes].sum() > len(keys.codes) and kind != "multilabel":
            table.refuse(keys, ~numeric & ~gap, "the label {} is a word among numbers" + settle)
        table.refuse(keys, gap & [word != "" for word in words], "the label {} could be a class or a gap" + settle)
    job.note_twins(words, "classes")
    fields = classes(np.array(words, object), ~gap)
    return {**fields, "labels": fields["labels"][keys.codes]}
