"""Columns of a table as a matrix of features: numbers, vectors in one field, and codes for text."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import Categories
from .._io.fields import is_missing, is_number, to_float
from .table import Table, as_text

_VECTOR = re.compile(r"[\[({]?[-+\d.eE,;\s]*\d[.\s]*[\])}]?")
_BETWEEN_ELEMENTS = r"[,;\s]+"


class Values(NamedTuple):
    """A float32 matrix, with its columns' names and categories as a `Dataset` holds them."""

    matrix: np.ndarray
    names: tuple[str, ...] | None
    categories: Categories | None

    def fields(self, owner: str = "") -> dict[str, object]:
        """`Dataset` fields for the features of nodes, or with "edge_" or "graph_" of those."""
        return dict(zip((f"{owner}features", f"{owner}feature_names", f"{owner}feature_categories"), self))


def present(table: Table, column: int) -> list[str]:
    """A column's first values that are not gaps."""
    return [value for value in table.sampled(column) if not is_missing(value)]


def holds_vectors(table: Table, column: int) -> bool:
    """Whether the fields are like 0,1,0 or [0.1, 0.2]."""
    values = present(table, column)
    lists = [value for value in values if not is_number(value)]
    elements = (part for value in lists for part in re.split(_BETWEEN_ELEMENTS, value.strip("[](){} ")))
    return bool(lists) and all(map(_VECTOR.fullmatch, values)) and all(map(is_number, elements))


def holds_text(table: Table, column: int) -> bool:
    """Whether most fields are neither numbers nor vectors."""
    values = present(table, column) or [word for word in table.keys(column)[0].words if not is_missing(word)]
    words = sum(not is_number(value) and to_float(value, ".") is None for value in values)
    return 2 * words > len(values) and not holds_vectors(table, column)


def read_values(table: Table, columns: list[int], gaps: bool, text: bool) -> Values:
    """The columns in order. With `gaps` a missing value is NaN, and with `text` words become codes."""
    worded = [column for column in columns if text and holds_text(table, column)]
    blocks = {column: _read_vectors(table, column, gaps) for column in columns if holds_vectors(table, column)}
    names = [f"{table.name(c)}[{i}]" if c in blocks else table.name(c) for c in columns for i in _span(blocks, c)]
    categories = {}
    for column, keys in zip(worded, table.keys(*worded) if worded else []):
        words = keys.words
        categories[column] = tuple(sorted(word for word in words if not is_missing(word)))
        table.job.note_twins(categories[column], "categories")
        codes = pc.index_in(pa.array(words), pa.array(categories[column], pa.string()))
        blocks[column] = codes.to_numpy(zero_copy_only=False).astype(np.float32)[keys.codes, None]
    plain = [column for column in dict.fromkeys(columns) if column not in blocks]
    matrix = table.numbers(*plain, gaps=gaps) if plain else np.empty((0, 0))
    if plain != columns:
        blocks.update({column: matrix[:, place, None] for place, column in enumerate(plain)})
        matrix = np.hstack([blocks[column] for column in columns])
    kinds = tuple(categories.get(column) for column in columns for _ in _span(blocks, column))
    return Values(matrix, tuple(names) if table.names else None, kinds if categories else None)


def _span(blocks: dict[int, np.ndarray], column: int) -> range:
    return range(blocks[column].shape[1] if column in blocks else 1)


def _read_vectors(table: Table, column: int, gaps: bool) -> np.ndarray:
    width = len(re.split(_BETWEEN_ELEMENTS, present(table, column)[0].strip("[](){} ")))
    matrices, count = [], 0
    for (cells,) in table.pieces([column]):
        if not pa.types.is_nested(cells.type):
            text = pc.utf8_trim(as_text(cells), "[](){} ")
            cells = pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), _BETWEEN_ELEMENTS)
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        bad = (lengths != width) & ~(gaps & (lengths == 0))
        table.job.check_size(4 * width * (count + len(cells)), "the vectors", table.file)
        matrix = np.full((len(cells), width), np.nan, np.float32)
        if not bad.any():
            with np.errstate(over="ignore"):
                matrix[lengths > 0] = table.to_floats(cells.flatten()).reshape(-1, width)
            bad = (np.isinf(matrix) if gaps else ~np.isfinite(matrix)).any(1)
        if bad.any():
            cause = f"expected {width} finite numbers in column {table.titles(column)}, as in its first row"
            raise table.error(cause + table.hint, count + int(bad.argmax()))
        matrices.append(matrix)
        count += len(cells)
    return np.concatenate(matrices)
