"""Columns of a table as a matrix of features: numbers, vectors in one field, and codes for text."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._io.fields import MISSING_WORDS, is_missing, is_number, to_float
from .._io.numbers import narrow_floats
from .._job import option
from .table import Table, as_text, is_bad_number

_ELEMENTS = r"[-+\d.eE,;\s]*\d[.\s]*"
# The brackets must match: (0, 10] is the name of a range.
_VECTOR = re.compile(rf"{_ELEMENTS}|\[{_ELEMENTS}\]|\({_ELEMENTS}\)|\{{{_ELEMENTS}\}}")
_BETWEEN_ELEMENTS = r"[,;\s]+"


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
    """Whether most fields are neither numbers nor vectors. Beside a word, digits such as 01 are text too."""
    values = present(table, column) or [word for word in table.keys(column)[0].words if not is_missing(word)]
    words = sum(not is_number(value) and to_float(value, ".") is None for value in values)
    has_codes = words > 0 and any(re.fullmatch(r"0\d+", value) for value in values)
    return (has_codes or 2 * words > len(values)) and not (column in table.times or holds_vectors(table, column))


def listed_categories(table: Table, columns: list[int], owner: str = "") -> set[int]:
    """Those of the columns whose name or number is in `category_columns`."""
    listed: set[int] = set()
    for name in table.job.peek("category_columns") or ():
        named, text = table.called(name), str(name).lower()
        if found := {c for c in columns if c in named or text in (str(c + 1), _category_name(table, c, owner).lower())}:
            table.job.categories.add(name)
            listed |= found
    return listed


def _category_name(table: Table, column: int, owner: str) -> str:
    """A name that cannot be taken for a column of another table."""
    return f"{owner}features.{table.name(column) or column + 1}"


def read_values(table: Table, columns: list[int], owner: str = "") -> dict[str, Any]:
    """`Dataset` fields for the features of nodes or, with the `owner` "edge_" or "graph_", of those."""
    is_mixed = bool(table.job.take("mixed_features"))
    listed = listed_categories(table, columns, owner)
    worded = [c for c in columns if c in listed or (is_mixed and holds_text(table, c))]
    table.job.categories.update(_category_name(table, column, owner) for column in worded)
    table.hint += f"; if the column holds categories, name it in {option('category_columns')}"
    codes, categories = {}, {}
    for column, keys in zip(worded, table.keys(*worded) if worded else []):
        categories[column] = _categories(keys.words, table.job.take("missing"))
        table.job.note_twins(categories[column], "categories")
        places = pc.index_in(keys.values.cast(pa.string()), pa.array(categories[column], pa.string()))
        codes[column] = places.to_numpy(zero_copy_only=False).astype(np.float32)[keys.codes, None]
    matrix, names, origins = read_matrix(table, columns, is_mixed, codes)
    kinds = tuple(map(categories.get, origins)) if categories else None
    return {f"{owner}features": matrix, f"{owner}feature_names": names, f"{owner}feature_categories": kinds}


def _categories(words: list[str], marker: str | None) -> tuple[str, ...]:
    """The words that are no gaps, in order. Among codes such as EU and US, NA is one too."""
    marker = None if marker and is_number(marker) else marker  # A number such as -1 is meant for the labels.
    values = set(words) - (MISSING_WORDS if marker is None else {"", marker})
    if marker is None and "NA" in words and any(re.fullmatch("[A-Z]{2}", value) for value in values):
        values.add("NA")
    return tuple(sorted(values))


def read_matrix(
    table: Table, columns: list[int], gaps: bool, ready: dict[int, np.ndarray]
) -> tuple[np.ndarray, tuple[str, ...] | None, list[int]]:
    """The columns side by side, with a name and the table's column for each. With `gaps`, a missing value is NaN."""
    listed = [column for column in columns if column not in ready and holds_vectors(table, column)]
    vectors = {column: _read_vectors(table, column, gaps) for column in listed}
    blocks = {**ready, **vectors}
    plain = [column for column in dict.fromkeys(columns) if column not in blocks]
    matrix = table.numbers(*plain, gaps=gaps) if plain else np.empty((0, 0))
    blocks.update({column: matrix[:, place, None] for place, column in enumerate(plain)})
    if plain != columns:
        matrix = np.hstack([blocks[column] for column in columns])
    places = [(column, place) for column in columns for place in range(blocks[column].shape[1])]
    names = tuple(table.name(column) + f"[{place}]" * (column in vectors) for column, place in places)
    return matrix, names if table.names else None, [column for column, _ in places]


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
        matrix = np.full((len(cells), width), np.nan)
        if not bad.any():
            matrix[lengths > 0] = table.to_floats(cells.flatten()).reshape(-1, width)
            bad = is_bad_number(matrix, gaps).any(1)
        if bad.any():
            cause = f"expected {width} finite numbers in column {table.titles(column)}, as in its first row"
            raise table.error(cause + table.hint, count + int(bad.argmax()))
        matrices.append(narrow_floats(matrix))
        count += len(cells)
    return np.concatenate(matrices)
