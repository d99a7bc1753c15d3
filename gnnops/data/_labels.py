"""Turn the labels that a source holds into class numbers or float targets."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ._dataset import DataError, Dataset
from ._io.fields import EXACT
from ._io.numbers import as_float, narrow_floats
from ._job import Job, option, quote

KINDS = ("classes", "numbers", "multilabel")


def classes(values: np.ndarray, known: np.ndarray | None = None) -> dict[str, Any]:
    """`Dataset` fields for these labels: classes in sorted order, and -1 where not `known`."""
    known = np.ones(len(values), bool) if known is None else known
    names, numbers = np.unique(values[known], return_inverse=True)
    labels = np.full(len(values), -1, np.int64)
    labels[known] = numbers
    plain = names.dtype.kind in "iu" and np.array_equal(names, np.arange(len(names)))
    return {"labels": labels, "class_names": None if plain else tuple(names.tolist()), "label_names": None}


def interpret(
    values: np.ndarray,
    file: object,
    job: Job,
    names: tuple[str, ...] | None = None,
    one_hot: bool = True,
    in_split: np.ndarray | None = None,
) -> dict[str, Any]:
    """`Dataset` fields for an array of classes or float targets or, if they may be `one_hot`, of such rows.

    Python objects are integers of any size, or NaN. `in_split` are the rows that a split uses, if there is one.
    """
    kind = job.take("label_kind")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1 and values.dtype.kind in "US":
        values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return classes(values, values != "")
    if values.ndim not in (1, 2) or values.dtype.kind not in "biufO":
        raise DataError(f"expected labels of shape [N] or [N, K], found {values.dtype} {values.shape}", file)
    if kind == "numbers" or not _are_classes(values, one_hot=kind == "classes" or (one_hot and kind is None)):
        return {"labels": as_float(values, file), "class_names": None, "label_names": names}
    if values.ndim == 2:
        empty = f", and {count:,} rows of zeros as no label" if (count := (~values.any(1)).sum()) else ""
        if kind is None and (empty or names):
            job.note(f"one-hot labels were read as classes{empty}; see {option('label_kind', 'multilabel')}")
        labels = np.where(values.any(1), values.argmax(1), -1).astype(np.int64)
        return {"labels": labels, "class_names": names, "label_names": None}
    known = values == values
    whole = np.where(known, values, 0).astype(np.int64) if values.dtype.kind in "bf" else values
    # -1 means "no label", unless it is one of the two signs or sits on a scale with other negative labels.
    found, marker = np.unique(whole[known]), job.take("missing")
    if marker is not None:
        known &= whole != int(marker) if re.fullmatch(r"-?\d{1,18}", marker) else True
    elif found.tolist() == [-1, 0, 1] and (whole[... if in_split is None else in_split] == -1).sum() > 1:
        choices = "--missing '' (missing='') makes it a class, and --missing=-1 (missing='-1') no label"
        raise DataError(f"the labels are -1, 0 and 1, so -1 could be a class or no label; {choices}", file)
    elif found.tolist() != [-1, 1] and found.min(initial=0) == -1:
        known &= whole != -1
        job.note(
            f"{(whole == -1).sum():,} labels of -1 were read as no label; --missing '' (missing='') makes it a class"
        )
    return classes(whole, known)


def _are_classes(values: np.ndarray, one_hot: bool) -> bool:
    if values.ndim == 2:
        return bool(one_hot and ((values == 0) | (values == 1)).all() and (values.sum(1) <= 1).all())
    present = values[values == values].astype(np.float64)
    return values.dtype.kind != "f" or bool(((present == np.round(present)) & (np.abs(present) <= EXACT)).all())


def convert(data: Dataset, job: Job, source: object) -> Dataset:
    """Give the labels the kind that was asked for, if they do not have it yet."""
    labels = data.labels
    kind = None if labels is None else job.take("label_kind")
    if labels is None or kind is None or (kind == "classes" and labels.dtype.kind != "f"):
        return data
    asked = option("label_kind", kind)
    if labels.dtype.kind == "f":
        if kind == "classes":
            raise DataError(f"{asked} needs words, whole numbers or one-hot rows, but the labels are not", source)
        if kind == "multilabel" and not ((labels == 0) | (labels == 1) | np.isnan(labels)).all():
            raise DataError(f"{asked} needs columns of 0 and 1, or labels like x|y|z", source)
        return replace(data, labels=narrow_floats(labels))
    names = data.class_names or range(data.num_classes or 0)
    tags = None
    if kind == "multilabel":
        rows, tags = _rows_of_tags(list(map(str, names)), job, source)
    elif names and isinstance(names[0], str):
        raise DataError(f"{asked} needs numbers, but the labels are words such as {quote(names[0])}", source)
    else:
        rows = narrow_floats(as_float(np.array(names), source))
    # A label of -1 picks the last row, which is a gap.
    rows = np.concatenate([rows, np.full((1, *rows.shape[1:]), np.nan, np.float32)])
    job.check_size(len(labels) * rows[0].nbytes, "the labels", source)
    return replace(data, labels=rows[labels], class_names=None, label_names=tags)


def _rows_of_tags(names: list[str], job: Job, source: object) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A row of 0 and 1 for each class such as x|y|z or ['x', 'y'], and the columns' tags."""
    if set(names) <= {"0", "1"}:
        return np.array(names, np.float32)[:, None], None
    # A blank is part of a tag such as Science Fiction, unless it stands between numbers or words that recur.
    words = [word for name in names for word in name.split()]
    marks = "|;," + " " * (len(set(words)) < len(words) or all(map(str.isdecimal, words)))
    mark = next((mark for mark in marks if any(mark in name for name in names)), "|")
    if mark == " ":
        job.note("the labels were split into tags at their blanks; to keep a phrase whole, write tags as x|y")
    lists = [[tag.strip(" '\"") for tag in name.strip("[]{}").split(mark)] for name in names]
    if len(set(map(len, lists))) == 1 and all(tag in ("0", "1") for tags in lists for tag in tags):
        return np.array(lists, np.float32), None
    columns = {tag: place for place, tag in enumerate(sorted({tag for tags in lists for tag in tags if tag}))}
    job.check_size(4 * len(names) * len(columns), "the labels", source)
    rows = np.zeros((len(names), len(columns)), np.float32)
    for row, tags in zip(rows, lists):
        row[[columns[tag] for tag in tags if tag]] = 1
    return rows, tuple(columns)
