"""Which column of a feature or label table holds the ids, where pandas and R put their own row index first."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

import numpy as np

from ._dataset import DataError
from ._fields import IDS, LABELS, counts_rows, is_named, is_number, to_integer
from ._job import option
from ._table import Keys, Table

_INDEX = re.compile(r"|unnamed0\d*|index|level0")
_LIKE_AN_ID = re.compile(r".*([\W_](?i:id)|[a-z]I[dD])|(?i:id)[\W_].*|id[A-Z].*|(?i:(user|item|paper|u|g?uu?)id)")
# The share of a column that must be distinct, or be nodes, for it to pass for ids with a few faults.
_NEARLY_ALL = 0.9


def index_columns(table: Table) -> list[int]:
    """The columns that are a data frame's index: leading ones by their names, or else unnamed row numbers."""
    names = table.names
    if not names:
        return []
    filled = table.filled()
    leading = list(itertools.takewhile(lambda column: is_named(_INDEX, names[column]), filled))
    return leading or [column for column in filled if not names[column] and counts_rows(table.sampled(column))]


def is_named_like_id(name: str) -> bool:
    return _LIKE_AN_ID.fullmatch(name) is not None


def id_column(table: Table, nodes: np.ndarray, split: list[int]) -> list[int]:
    """The column of ids, or nothing if the rows are in node order. `nodes` are the graph's ids."""
    wanted, filled = table.job.peek("id_column"), table.filled()
    if wanted == "none" or (wanted is not None and len(filled) > 1):
        table.job.take("id_column")
        return [] if wanted == "none" else [table.find(wanted, "id_column")]
    index = index_columns(table)
    named = [column for column in table.named(IDS) if column not in index]
    if len(named) > 1:
        named = [column for column in named if column not in table.named(_INDEX)] or named
    if len(named) > 1:
        raise _doubt(table, named)
    others = [column for column in filled if column not in index + split]
    if index and not named and len(others) > 1:
        named = _rival_of_index(table, index[-1], others, nodes)
    if index and named:
        table.job.note(
            f"the ids were taken from column {table.title(named[0])} of {table.file.name}, and column "
            f"{table.titles(index)} was skipped as a row index; see {option('id_column')}"
        )
    if named or (index and others):
        return named or index[-1:]
    is_label_and_split = len(others) == 1 and others[0] in table.named(LABELS)
    return others[:1] if len(filled) > 1 and not is_label_and_split else []


def _rival_of_index(table: Table, index: int, others: list[int], nodes: np.ndarray) -> list[int]:
    """The column that holds the ids in the index's place, if one does."""
    names = table.names or []
    by_name = [column for column in others if is_named_like_id(names[column])]
    columns = [column for column in others if column in by_name or _starts_like_ids(table, column, nodes)]
    if not columns:
        return []
    keys, _ = table.read([index, *columns])
    own, *values = (_as_ids(column, nodes) for column in keys)
    own_hits = np.isin(nodes, own).sum()
    rows = len(own)
    sure: list[int] = []
    possible: list[int] = []
    for column, ids in zip(columns, values):
        distinct, hits = len(np.unique(ids)), np.isin(nodes, ids).sum()
        if column in by_name:
            fits = hits > 0 and (distinct >= _NEARLY_ALL * rows or hits == len(nodes))
            is_plain = hits >= own_hits
        else:
            fits = distinct >= _NEARLY_ALL * rows and hits >= _NEARLY_ALL * min(rows, len(nodes))
            is_plain = column == others[0] and hits == rows == len(nodes)
        if fits:
            # An index that does not count the rows was put there, and may be the ids itself.
            wins = is_plain and counts_rows(table.sampled(index))
            (sure if wins or 2 * own_hits < hits or np.array_equal(ids, own) else possible).append(column)
    sure = [column for column in sure if column in by_name] or sure
    if len(sure) > 1 or (possible and not sure):
        raise _doubt(table, sure or [index, *possible])
    return sure


def _starts_like_ids(table: Table, column: int, nodes: np.ndarray) -> bool:
    """A look at the first rows, which spares most columns a reading."""
    words = set(table.sampled(column))
    if len(words) < _NEARLY_ALL * len(table.sample):
        return False
    if all(is_number(word) for word in words) and any(to_integer(word) is None for word in words):
        return False
    return bool(np.isin(_spelled_like(nodes, words), nodes).any())


def _spelled_like(nodes: np.ndarray, words: Iterable[str]) -> np.ndarray:
    """The words as ids of the graph's kind. What is no integer among integers matches no node."""
    if nodes.dtype.kind == "U":
        return np.array([word[: nodes.dtype.itemsize // 4 + 1] for word in words])
    return np.array([-(2**63) if value is None else value for value in map(to_integer, words)], np.int64)


def _as_ids(keys: Keys, nodes: np.ndarray) -> np.ndarray:
    if keys.words is None:
        return keys.values.astype(str) if nodes.dtype.kind == "U" else keys.values
    return _spelled_like(nodes, keys.words)[keys.values]


def _doubt(table: Table, columns: list[int]) -> DataError:
    cause = f"columns {table.titles(columns)} could each hold the ids; choose with {option('id_column')}"
    return DataError(cause, table.file, table.sample[0][0])
