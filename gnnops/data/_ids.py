"""Decide whether a table's ids are integers or text, and number them in sorted order."""

from __future__ import annotations

import re

import numpy as np

from ._edges import chunks
from ._fields import CELL_ERROR, is_number, to_integer
from ._job import option, quote
from ._table import Keys, Table

# A spreadsheet shortens a long number to 1.23457E+11, and in 1.000 the point may mark thousands.
_ROUNDED = re.compile(r"\d[.,]\d{4,5}E\+\d\d")
_GROUPED = re.compile(r"[1-9]\d{0,2}\.000")
_PIECE_OF_A_LIST = re.compile(r"[\[({]+\s*(\d+|'[^']*')|\d+\s*[\])}]+")


def number_ids(table: Table, columns: list[Keys], kind: str | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct ids in sorted order, and each column as int32 positions among them.

    `kind` is "integer", "text" or None to tell from the ids themselves.
    """
    if all(column.words is None for column in columns):
        ids, numbered = _number_integers([column.values for column in columns])
        return (ids, numbered) if kind != "text" else _merge([ids.astype(str)] * len(columns), numbered)
    for column in columns:
        broken = [not word or CELL_ERROR.fullmatch(word) is not None for word in column.words or []]
        _refuse(table, column, broken, "expected an id, found {}")
    spelled = None if kind == "text" else _as_integers(table, columns, kind == "integer")
    if spelled is None:
        words = [word for column in columns for word in column.words or []]
        table.job.check_size(4 * len(words) * max(map(len, words)), "the ids", table.file)
        table.job.note_twins(words, "nodes")
        spelled = [np.array(column.words) for column in columns]
    return _merge(spelled, [column.values for column in columns])


def _merge(spelled: list[np.ndarray], codes: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    ids = np.unique(np.concatenate(spelled))
    return ids, [np.searchsorted(ids, own).astype(np.int32)[code] for own, code in zip(spelled, codes)]


def _number_integers(columns: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    low, high = min(int(c.min()) for c in columns), max(int(c.max()) for c in columns)
    place = None
    if low >= 0 and high < 4 * len(columns[0]):
        present = np.zeros(high + 1, bool)
        for column in columns:
            for part in chunks(len(column)):
                present[column[part]] = True
        ids, place = np.flatnonzero(present), np.cumsum(present, dtype=np.int32) - 1
    else:
        ids = np.unique(np.concatenate([np.unique(column) for column in columns])).astype(np.int64)
    numbered = [c if c.dtype == np.int32 else np.empty(len(c), np.int32) for c in columns]
    for column, result in zip(columns, numbered):
        for part in chunks(len(column)):
            result[part] = np.searchsorted(ids, column[part]) if place is None else place[column[part]]
    return ids, numbered


def _as_integers(table: Table, columns: list[Keys], required: bool) -> list[np.ndarray] | None:
    """Each column's words as integers, or None if the ids are text. What lies between is refused."""
    as_text = f"; if it is an id, pass {option('ids', 'text')}"
    values = [[to_integer(word) for word in column.words or []] for column in columns]
    is_text = False
    for column, own in zip(columns, values):
        words = column.words or []
        # Digits too many for int64 are an id all the same.
        odd = np.array([v is None and (required or not w.isdigit()) for w, v in zip(words, own)])
        numeric = np.array([value is not None or is_number(word) for word, value in zip(words, own)])
        if required or 2 * numeric[column.values].sum() >= len(column.values):
            _refuse(table, column, odd, "expected a whole number as the id, found {}" + as_text)
        pieces = [_PIECE_OF_A_LIST.fullmatch(word) is not None for word in words]
        _refuse(table, column, pieces, "expected an id, found {}, which looks like part of a list" + as_text)
        is_text = is_text or None in own
    if is_text:
        return None
    if not required:
        words = [word for column in columns for word in column.words or []]
        all_grouped = all(word.endswith(".000") for word in words)
        for column in columns:
            doubtful = [
                bool(_ROUNDED.fullmatch(word) or (_GROUPED.fullmatch(word) and not all_grouped))
                for word in column.words or []
            ]
            cause = "the id {} may have been rounded or grouped by a spreadsheet; write it in plain digits"
            _refuse(table, column, doubtful, f"{cause}, or pass {option('ids', 'integer')}")
        if any(re.fullmatch(r"0\d+", word) for word in words):
            _refuse_twins(table, columns, values)
            return None
    return [np.array(own, np.int64) for own in values]


def _refuse_twins(table: Table, columns: list[Keys], values: list[list[int | None]]) -> None:
    """Ids with leading zeros are kept as written, which is safe unless a number is written two ways."""
    spelling: dict[int | None, str] = {}
    for column, own in zip(columns, values):
        for place, (word, value) in enumerate(zip(column.words or [], own)):
            if spelling.setdefault(value, word) != word:
                raise table.error(
                    f"ids {quote(spelling[value])} and {quote(word)} could be one node or two; "
                    f"say which with {option('ids', 'integer')} or {option('ids', 'text')}",
                    int((column.values == place).argmax()),
                )


def _refuse(table: Table, column: Keys, bad: np.ndarray | list[bool], cause: str) -> None:
    """Raise at the first row whose word is `bad`. The cause has {} for the word."""
    if column.words is not None and np.any(bad):
        row = int(np.asarray(bad)[column.values].argmax())
        word = column.words[column.values[row]]
        raise table.error(cause.replace("{}", quote(word) if word else "nothing"), row)


def own_ids(ids: np.ndarray) -> np.ndarray | None:
    """`Dataset.node_ids` for these ids: None if they are the nodes' numbers."""
    return None if ids.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids))) else ids
