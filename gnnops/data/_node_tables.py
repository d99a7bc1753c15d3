"""Feature and label files that come apart from the graph: tables with ids, or rows in node order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import read_sparse_features
from ._dataset import DataError
from ._fields import is_missing, is_number, to_float, to_integer
from ._files import File, is_zip
from ._id_column import id_column
from ._ids import number_ids
from ._job import Job, option, quote
from ._labels import classes, interpret
from ._node_columns import feature_columns, label_column
from ._npy import Array, is_npy
from ._splits import SplitColumns
from ._table import Keys, Table


@dataclass
class Rows:
    """What one file holds. Without `ids`, row `i` belongs to node `i`."""

    file: File
    values: Any
    class_names: tuple[int | str, ...] | None = None
    # A mask of the rows for each part of the split.
    parts: np.ndarray | None = None
    ids: np.ndarray | None = None
    table: Table | None = None
    # The table's columns in use: the features; or the label, and then the split.
    columns: Sequence[int] = ()

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of `columns`, if the file has a header."""
        names = self.table.names if self.table else None
        return None if names is None else tuple(names[column] for column in self.columns)


def read_features(file: File, job: Job, nodes: np.ndarray, labels: Rows | None, with_split: bool) -> Rows:
    """Features, less the columns that `labels` came from; and, `with_split`, the split if the file gives one."""
    if is_npy(file):
        return Rows(file, Array(file, job).read_features())
    if is_zip(file):
        return Rows(file, read_sparse_features(file, job))
    table = Table(file, job)
    columns = [table.find(column, "feature_columns") for column in job.take("feature_columns") or ()]
    targets = list(labels.columns) if labels and labels.file == file else []
    split = SplitColumns(table, [*columns, *targets[:1]], has_labels=False)
    key = id_column(table, nodes, split.columns)
    parts = split.read() if with_split else None
    if parts is not None:
        targets += split.columns
    if not columns:
        columns = feature_columns(table, key, targets, split.columns, (labels and labels.names) or ())
    if not columns:
        raise DataError("has no columns of numbers to use as features", file, table.sample[0][0])
    table.hint = f"; choose the columns of features with {option('feature_columns')}"
    keys, values = table.read(key, columns)
    return Rows(file, values, None, parts, _read_ids(table, keys, nodes), table, columns)


def read_labels(file: File, job: Job, nodes: np.ndarray, with_features: bool) -> Rows:
    """Labels, and the split if the file gives one. `nodes` are the graph's ids."""
    if is_npy(file):
        fields = interpret(Array(file, job).read(), file)
        return Rows(file, fields["labels"], fields["class_names"])
    table = Table(file, job)
    wanted = job.peek("label_column")
    split = SplitColumns(table, [] if wanted is None else [table.find(wanted, "label_column")])
    key = id_column(table, nodes, split.columns)
    column = label_column(table, key + split.columns, with_features)
    keys, _ = table.read([column, *key])
    fields = _interpret_column(table, column, keys[0])
    parts, ids = split.read(), _read_ids(table, keys[1:], nodes)
    return Rows(file, fields["labels"], fields["class_names"], parts, ids, table, [column, *split.columns])


def _read_ids(table: Table, keys: list[Keys], nodes: np.ndarray) -> np.ndarray | None:
    if not keys:
        return None
    no_ids = f"; if the table has no ids and its rows are in node order, pass {option('id_column', 'none')}"
    try:
        distinct, (place,) = number_ids(table, keys, "text" if nodes.dtype.kind == "U" else "integer")
    except DataError as error:
        cause = error.cause.partition("; if it is an id")[0]
        raise DataError(f"{cause}; name the ids with {option('id_column')}{no_ids}", error.file, error.line) from None
    if len(distinct) < len(place):
        repeats = np.ones(len(place), bool)
        repeats[np.unique(place, return_index=True)[1]] = False
        row = int(repeats.argmax())
        raise table.error(f"id {distinct[place[row]].item()!r} already has a row{no_ids}", row)
    return distinct[place]


def _interpret_column(table: Table, column: int, keys: Keys) -> dict[str, Any]:
    """Numbers are read as an array of them would be, and anything else names a class."""
    marker = table.job.take("missing")
    words, codes = keys.as_words()
    gap = np.array([is_missing(word) if marker is None else word in ("", marker) for word in words])
    numeric = np.array([is_number(word) for word in words]) & ~gap

    def at_first(bad: np.ndarray, cause: str) -> DataError:
        row = int(bad[codes].argmax())
        return table.error(cause.replace("{}", quote(words[codes[row]])), row)

    if gap.all():
        raise table.error(f"column {table.title(column)} holds no labels", 0)
    if (numeric | gap).all():
        mark = table.decimal_mark([column])
        parsed = [np.nan if absent else to_float(word, mark) for word, absent in zip(words, gap)]
        if None in parsed:
            cause = f"expected a finite number with {mark!r} as its decimal mark, found {{}}"
            raise at_first(np.array([value is None for value in parsed]), cause)
        values = np.array(parsed)
        if (np.abs(values) > 2**53).any() and all(to_integer(w) is not None for w, g in zip(words, gap) if not g):
            whole = np.array([0 if absent else to_integer(word) for word, absent in zip(words, gap)])
            return classes(whole[codes], ~gap[codes])
        fields = interpret(values[codes], table.file)
        if fields["labels"].dtype.kind == "f":
            fields["labels"] = fields["labels"].astype(np.float32)
        return fields
    if marker is None:
        settle = f"; give the word for no label with {option('missing')}, or '' if every word is a class"
        if 2 * numeric[codes].sum() > len(codes):
            raise at_first(~numeric & ~gap, "the label {} is a word among numbers" + settle)
        doubtful = gap & np.array([word != "" for word in words])
        if doubtful.any():
            raise at_first(doubtful, "the label {} could be a class or a gap" + settle)
    table.job.note_twins(words, "classes")
    table.job.check_size(4 * len(words) * max(map(len, words)), "the labels", table.file)
    fields = classes(np.array(words), ~gap)
    return {**fields, "labels": fields["labels"][codes]}
