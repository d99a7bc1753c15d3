"""Decide whether ids are integers or text, and number them in sorted order."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._edges import chunks, pair_keys, pointers
from .._io.fields import CELL_ERROR, INEXACT, NUMBER, to_integer
from .._job import option
from .table import Keys, Table

# A spreadsheet shortens a long number to 1.23457E+11, and in 1.000 the point may mark thousands.
_ROUNDED = r"\d[.,]\d{4,5}E\+\d\d"
_GROUPED = r"[1-9]\d{0,2}\.000"
_TOTAL = r"(?i)((grand )?totals?|sum):?"
_PIECE_OF_A_LIST = r"[\[({]+\s*(\d+|'[^']*')|\d+\s*[\])}]+"


class Numbered(NamedTuple):
    """The distinct ids in order, and each column's rows as positions among them; of groups, their ids and starts."""

    ids: pa.Array
    places: list[np.ndarray]
    group_ids: pa.Array = None
    group_ptr: np.ndarray | None = None


def matches(keys: Keys, pattern: str) -> np.ndarray:
    """Which of a column's distinct values are text that fits the pattern."""
    if keys.values.type != pa.string():
        return np.zeros(len(keys.values), bool)
    return pc.match_substring_regex(keys.values, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def as_ids(table: Table, columns: list[Keys], kind: str | None, advice: str) -> list[Keys]:
    """The columns as all integers or all text. `kind` is "integer", "text" or None to tell from the ids."""
    for keys in columns:
        table.refuse(keys, matches(keys, f"|{CELL_ERROR.pattern}"), "expected an id, found {}")
    integers = [] if kind == "text" else [_as_integers(table, keys, kind == "integer", advice) for keys in columns]
    if kind == "text" or None in integers:
        return [Keys(keys.values.cast(pa.string()), keys.codes) for keys in columns]
    whole = [keys for keys in integers if keys]
    if kind is None and any(matches(keys, r"0\d+").any() for keys in columns):
        # Ids with leading zeros stay as written, which is safe unless a number is written in two ways.
        spelling: dict[int, str] = {}
        cause = f"the id {{}} is also written in another way; say whether they are one node with {option('ids')}"
        for keys, numbers in zip(columns, whole):
            pairs = zip(numbers.values.to_pylist(), keys.words)
            table.refuse(keys, [spelling.setdefault(value, word) != word for value, word in pairs], cause)
        return as_ids(table, columns, "text", advice)
    return whole


def read_ids(table: Table, column: int, kind: str | None, advice: str, known: pa.Array = None) -> Keys:
    """A column that names each row's node or graph. A last row of totals is refused, unless that id is `known`."""
    (keys,) = table.keys(column)
    is_new = known is None or known.type != keys.values.type or pc.index(known, keys.values[keys.codes[-1]]).as_py() < 0
    if table.job.peek("ids") is None and is_new and (keys.codes == keys.codes[-1]).sum() == 1:
        is_last = np.arange(len(keys.values)) == keys.codes[-1]
        cause = f"the row {{}} looks like a sum of the others; remove it, or keep it with {option('ids', 'text')}"
        table.refuse(keys, matches(keys, _TOTAL) & is_last, cause)
    return as_ids(table, [keys], kind, advice)[0]


def _as_integers(table: Table, keys: Keys, required: bool, advice: str) -> Keys | None:
    """The column as integers, or None if it is text. Mostly integers with a few words is refused."""
    if keys.values.type != pa.string():
        return keys
    cause = "expected an id, found {}, which looks like part of a list"
    table.refuse(keys, matches(keys, _PIECE_OF_A_LIST), cause + advice)
    numeric = matches(keys, "|".join(grammar.pattern for grammar in NUMBER.values()))
    if not required and 2 * numeric[keys.codes].sum() < len(keys.codes):
        return None
    words = keys.words
    values = [to_integer(word) for word in words]
    # Digits too many for int64 are an id all the same.
    odd = [value is None and (required or not re.fullmatch("[0-9]+", word)) for word, value in zip(words, values)]
    table.refuse(keys, odd, "expected a whole number as the id, found {}" + advice)
    if table.job.peek("ids") is None:
        doubtful = matches(keys, INEXACT)
        if not required:
            doubtful |= matches(keys, _ROUNDED) | (matches(keys, _GROUPED) & ~matches(keys, r".*\.000").all())
        cause = "the id {} may have been rounded or grouped by another program; write it in plain digits, or pass "
        table.refuse(keys, doubtful, cause + option("ids", "integer"))
    return None if None in values else Keys(pa.array(values, pa.int64()), keys.codes)


def number(columns: list[Keys], groups: list[Keys] | None = None) -> Numbered:
    """Number the ids of these columns together. With `groups`, such as graphs, each group has ids of its own."""
    merged = Keys.of([keys.values for keys in columns])
    order = pc.sort_indices(merged.values).to_numpy()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    own_ranks = np.split(rank[merged.codes], np.cumsum([len(keys.values) for keys in columns])[:-1])
    ids, places = merged.values.take(order), [np.empty(len(keys.codes), np.int32) for keys in columns]
    for keys, ranks, place in zip(columns, own_ranks, places):
        for part in chunks(len(place)):
            place[part] = ranks[keys.codes[part]]
    if groups is None:
        return Numbered(ids, places)
    owners = number(groups)
    pairs = number([Keys.of([pa.array(pair_keys(*both))]) for both in zip(owners.places, places)])
    distinct = pairs.ids.to_numpy()
    return Numbered(ids.take(distinct & 0xFFFFFFFF), pairs.places, owners.ids, pointers(np.bincount(distinct >> 32)))


def sides(columns: list[Keys], order: Sequence[int] = (0, 1)) -> list[Keys]:
    """Groups for `number` that put each column on a side of a bipartite graph."""
    return [Keys(pa.array([side]), np.broadcast_to(0, len(keys.codes))) for side, keys in zip(order, columns)]


def keys_of(ids: np.ndarray | None, count: int) -> Keys:
    """A `Dataset`'s ids as a column. None stands for 0, 1, 2 and so on."""
    ids = np.arange(count) if ids is None else ids
    is_int64 = ids.dtype.kind in "iu" and ids.max(initial=0) < 2**63
    values = pa.array(ids.astype(np.int64)) if is_int64 else pa.array(map(str, ids.tolist()), pa.string())
    return Keys(values, np.arange(count))


def own_ids(ids: pa.Array) -> np.ndarray | None:
    """The ids as a `Dataset` holds them: None if they are 0, 1, 2 and so on."""
    values = ids.to_numpy(zero_copy_only=False)
    if ids.type != pa.string():
        return None if np.array_equal(values, np.arange(len(values))) else values.astype(np.int64)
    # NumPy pads every string to the longest, so a few long ids would take most of the memory.
    lengths = pc.utf8_length(ids).to_numpy()
    return values.astype(f"U{lengths.max()}") if lengths.max() <= 64 + 4 * lengths.mean() else values
