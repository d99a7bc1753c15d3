"""Feature and label files that come apart from the graph: tables with ids, or rows in node order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import read_sparse_features
from ._dataset import DataError
from ._fields import IDS, LABELS, SPLITS, is_missing, is_named, is_number, to_float, to_integer
from ._files import File, is_zip
from ._ids import number_ids
from ._job import Job, option, quote
from ._labels import classes, interpret
from ._npy import Array, is_npy
from ._table import Keys, Table

_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "": -1}


@dataclass
class Rows:
    """What one file holds. Without `ids`, row `i` belongs to node `i`."""

    file: File
    values: Any
    class_names: tuple[int | str, ...] | None = None
    # 0, 1 or 2 for a row in the training, validation or test part, else -1.
    parts: np.ndarray | None = None
    ids: np.ndarray | None = None
    table: Table | None = None
    names: tuple[str, ...] | None = None


def read_features(file: File, job: Job, kind: str | None, with_labels: bool) -> Rows:
    """Features. `kind` says what the graph's ids are, and `with_labels` that the file holds labels too."""
    if is_npy(file):
        return Rows(file, Array(file, job).read_features())
    if is_zip(file):
        return Rows(file, read_sparse_features(file, job))
    table = Table(file, job)
    key = _id_column(table)
    table.hint = f"; choose the columns of features with {option('feature_columns')}"
    if wanted := job.take("feature_columns"):
        columns = [table.find(column, "feature_columns") for column in wanted]
    else:
        columns = _feature_columns(table, key, with_labels)
    if not columns:
        raise DataError("has no columns of numbers to use as features", file, table.sample[0][0])
    keys, values = table.read(key, columns)
    names = None if table.names is None else tuple(table.names[column] for column in columns)
    return Rows(file, values, ids=_read_ids(table, keys, kind), table=table, names=names)


def _feature_columns(table: Table, key: list[int], with_labels: bool) -> list[int]:
    """Every column but the ids, the labels, the split, row numbers and words."""
    label = [_label_column(table, key)] if with_labels else []
    columns: list[int] = []
    left_out: list[int] = []
    for column in (column for column in table.filled() if column not in key + label):
        name = table.names[column] if table.names else None
        values = [row[column] for _, row in table.sample if column < len(row) and not is_missing(row[column])]
        is_words = values and all(value[0].isalpha() and to_float(value, ".") is None for value in values)
        # Beside features, y is a coordinate.
        is_label = name is not None and is_named(LABELS, name) and name.lower() != "y"
        is_row_number = column == 0 and key and name in ("", "Unnamed: 0", "index")
        (left_out if is_words or is_label or is_row_number else columns).append(column)
    if left_out:
        table.job.note(
            f"not used as features in {table.file.name}: {table.titles(left_out)}; see {option('feature_columns')}"
        )
    return columns


def read_labels(file: File, job: Job, kind: str | None, with_features: bool) -> Rows:
    """Labels and, if a column is named split, the split."""
    if is_npy(file):
        fields = interpret(Array(file, job).read(), file)
        return Rows(file, fields["labels"], fields["class_names"])
    table = Table(file, job)
    key = _id_column(table)
    column = _label_column(table, key, with_features)
    split = [other for other in table.named(SPLITS) if other != column][:1]
    keys, _ = table.read([column, *split, *key])
    fields = _interpret_column(table, column, keys[0])
    parts = _read_parts(table, keys[1]) if split else None
    ids = _read_ids(table, keys[1 + len(split) :], kind)
    return Rows(file, fields["labels"], fields["class_names"], parts, ids, table)


def _id_column(table: Table) -> list[int]:
    """The column of ids, or nothing if the rows are in node order."""
    wanted, filled = table.job.peek("id_column"), table.filled()
    if wanted == "none" or (wanted is not None and len(filled) > 1):
        table.job.take("id_column")
        return [] if wanted == "none" else [table.find(wanted, "id_column")]
    named = table.named(IDS)
    if len(named) > 1 or (named and filled[0] not in named and not (table.names or [""])[filled[0]]):
        # pandas writes its own row numbers first; they are no rival to a real column of ids.
        named = [c for c in named if (table.names or [])[c].lower() not in ("unnamed: 0", "index")] or named
    if len(named) > 1:
        cause = f"columns {table.titles(named)} could each hold the ids; choose with {option('id_column')}"
        raise DataError(cause, table.file)
    return named or filled[: len(filled) > 1]


def _label_column(table: Table, key: list[int], with_features: bool = True) -> int:
    wanted = table.job.take("label_column")
    if wanted is not None:
        return table.find(wanted, "label_column")
    others = [column for column in table.filled() if column not in key + table.named(SPLITS)]
    found = [column for column in table.named(LABELS) if column in others] or others
    if len(found) > 1 and table.names:
        found = [column for column in found if table.names[column]]
    if len(found) > 1 and with_features:
        # Among features, a lone column of words can only be the label.
        words = [c for c in found if not any(c < len(row) and is_number(row[c]) for _, row in table.sample)]
        found = words if len(words) == 1 else found
    if len(found) != 1:
        cause = f"columns {table.titles(found)} could each be the label" if found else "has no column of labels"
        raise DataError(f"{cause}; choose with {option('label_column')}", table.file, table.sample[0][0])
    return found[0]


def _read_ids(table: Table, keys: list[Keys], kind: str | None) -> np.ndarray | None:
    if not keys:
        return None
    no_ids = f"; if the table has no ids and its rows are in node order, pass {option('id_column', 'none')}"
    try:
        distinct, (place,) = number_ids(table, keys, kind)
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
    if keys.words is None:
        distinct, codes = np.unique(keys.values, return_inverse=True)
        keys = Keys(codes, [str(value) for value in distinct.tolist()])
    words = keys.words or []
    gap = np.array([is_missing(word) if marker is None else word in ("", marker) for word in words])
    numeric = np.array([is_number(word) for word in words]) & ~gap

    def at_first(bad: np.ndarray, cause: str) -> DataError:
        row = int(bad[keys.values].argmax())
        return table.error(cause.replace("{}", quote(words[keys.values[row]])), row)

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
            return classes(whole[keys.values], ~gap[keys.values])
        fields = interpret(values[keys.values], table.file)
        if fields["labels"].dtype.kind == "f":
            fields["labels"] = fields["labels"].astype(np.float32)
        return fields
    if marker is None:
        settle = f"; give the word for no label with {option('missing')}, or '' if every word is a class"
        if 2 * numeric[keys.values].sum() > len(keys.values):
            raise at_first(~numeric & ~gap, "the label {} is a word among numbers" + settle)
        doubtful = gap & np.array([word != "" for word in words])
        if doubtful.any():
            raise at_first(doubtful, "the label {} could be a class or a gap" + settle)
    table.job.note_twins(words, "classes")
    table.job.check_size(4 * len(words) * max(map(len, words)), "the labels", table.file)
    fields = classes(np.array(words), ~gap)
    return {**fields, "labels": fields["labels"][keys.values]}


def _read_parts(table: Table, keys: Keys) -> np.ndarray:
    words = keys.words or []
    parts = np.array([_PARTS.get("" if is_missing(word) else word.lower(), -2) for word in words])
    if not words or (parts == -2).any():
        row = int((parts == -2)[keys.values].argmax()) if words else 0
        found = words[keys.values[row]] if words else keys.values[0]
        raise table.error(f"expected train, val, test or nothing as the split, found {quote(found)}", row)
    return parts[keys.values]
