"""A table's columns as a model can learn from them: numbers scaled, categories one-hot, gaps filled.

An encoding is a list with one dict of plain values for each column, so that a checkpoint can keep it.
"""

import re
import tempfile
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gnnops.data import Dataset
from gnnops.training._inputs import features

Encoding = list[dict[str, Any]]

FEATURE_FIELDS = ("features", "edge_features", "graph_features")
_MOST_CATEGORIES = 256  # of one column
_LARGE = 20  # a column's typical magnitude, past which plain arrays are standardised too
_MOSTLY_ZERO = 0.05  # the share of non-zeros below which a column is not centred, and so stays sparse
_SAMPLE = 1 << 22  # values that show a matrix's scale


class Columns(NamedTuple):
    """One of a data set's feature matrices, with what is known of its columns."""

    values: Any
    names: Sequence[str] | None
    categories: Sequence[Sequence[Any] | None] | None

    @classmethod
    def of(cls, dataset: Dataset, field: str) -> "Columns":
        """`field` is `features`, `edge_features` or `graph_features`."""
        values, stem = getattr(dataset, field), field.removesuffix("s")
        if values is not None and values.ndim == 1:
            values = values[:, None]
        return cls(values, getattr(dataset, f"{stem}_names"), getattr(dataset, f"{stem}_categories"))

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names else f"number {column + 1}"

    def words(self) -> list[list[str] | None]:
        """The categories as plain text."""
        return [None if words is None else list(map(str, words)) for words in self.categories or ()]


def plain(name: object) -> str:
    """A name or category without what does not change its meaning: case, blanks, underscores and a number's zeros."""
    text = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", str(name)).casefold())
    return str(Decimal(text).normalize()) if re.fullmatch(r"[+-]?[0-9]{1,20}(\.[0-9]{0,8})?", text) else text


def places_of(names: Sequence[Any], known: Sequence[Any]) -> np.ndarray:
    """Each name's place among the `known` ones, or -1. The same spelling comes first, then the shortest like it."""
    exact = {str(name): place for place, name in enumerate(known)}
    alike = {plain(name): exact[name] for name in sorted(exact, key=len, reverse=True)}
    return np.array(
        [exact[name] if name in exact else alike.get(plain(name), -1) for name in map(str, names)], np.int32
    )


def is_out_of_scale(values: Any) -> bool:
    """Whether a dense matrix has a column so large that it would drown the others and saturate the model."""
    if scipy.sparse.issparse(values):
        return False
    sample = np.nan_to_num(np.asarray(values[:: 1 + values.size // _SAMPLE], np.float64))
    return bool((np.abs(sample).sum(0) > _LARGE * len(sample)).any())


def fit(table: Columns, rows: np.ndarray, uses: np.ndarray | None = None) -> Encoding:
    """The encoding that suits these rows. Of very many, an even sample is read.

    `uses` says, for each of the table's rows, how many examples can learn from it. The default is one.
    """
    width = table.values.shape[1]
    rows = rows[:: 1 + len(rows) * width // features.MOST_READ]
    chosen = features.checked(table.values[rows], rows) if isinstance(table.values, np.memmap) else table.values[rows]
    encoding = []
    for values, categories in zip(np.asarray(chosen, order="F").T, table.categories or [None] * width):
        is_known = ~np.isnan(values)
        known, weights = values[is_known].astype(np.float64), None if uses is None else uses[rows[is_known]]
        column = _fit_numbers(known) if categories is None else _fit_categories(known, weights, categories)
        encoding.append(column | {"gaps": not is_known.all()})
    return encoding


def _fit_numbers(known: np.ndarray) -> dict[str, Any]:
    if not known.any():
        return {"fill": 0.0, "shift": 0.0, "scale": 1.0}
    mean, largest = float(known.mean()), float(np.abs(known).max())
    is_flag = ((known == 0) | (known == 1)).all()
    if is_flag or np.count_nonzero(known) < _MOSTLY_ZERO * len(known) or known.min() == known.max():
        return {"fill": mean, "shift": 0.0, "scale": largest}
    return {"fill": mean, "shift": mean, "scale": float(known.std())}


def _fit_categories(codes: np.ndarray, uses: np.ndarray | None, categories: Sequence[Any]) -> dict[str, Any]:
    """A category that only one example can learn from, such as its name, could only be memorised."""
    counts = np.bincount(codes.astype(np.int64), uses, minlength=len(categories))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    return {"categories": [str(categories[code]) for code in np.sort(commonest) if counts[code] > 1]}


def width_of(encoding: Encoding) -> int:
    return sum(len(column.get("categories", [0])) + column["gaps"] for column in encoding)


def encode(table: Columns, encoding: Encoding) -> Any:
    """The scaled numbers, then a flag for each column that had gaps, then the one-hot categories.

    The result is sparse if there are categories. A category that the encoding lacks gives zeros.
    """
    numbers = [j for j, column in enumerate(encoding) if "categories" not in column]
    flagged = [j for j, column in enumerate(encoding) if column["gaps"]]
    for j in numbers:
        if table.categories and (words := table.categories[j]):
            word = next((word for word in map(str, words) if not word.lstrip("+-.")[:1].isdigit()), words[0])
            raise ValueError(f"the feature {table.title(j)} held numbers in training, and now holds text: {word!r}")
    fill, shift, scale = (np.array([encoding[j][key] for j in numbers]) for key in ("fill", "shift", "scale"))
    dense = _room(table.values, len(numbers) + len(flagged))
    for start, chunk in features.pieces(table.values):
        values, out = chunk[:, numbers], dense[start : start + len(chunk)]
        out[:, : len(numbers)] = (np.where(np.isnan(values), fill, values) - shift) / scale
        out[:, len(numbers) :] = np.isnan(chunk[:, flagged])
    one_hot = [_one_hot(table, j, column["categories"]) for j, column in enumerate(encoding) if "categories" in column]
    return scipy.sparse.hstack([scipy.sparse.csr_array(dense), *one_hot], format="csr") if one_hot else dense


def _room(values: Any, width: int) -> np.ndarray:
    """What was mapped from a file may not fit in memory, so its encoded form is mapped too."""
    if not isinstance(values, np.memmap) or not width:
        return np.empty((len(values), width), np.float32)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=(len(values), width))


def categories_of(table: Columns, column: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The rows that have a value, their codes, and the words that those stand for."""
    values = table.values[:, column]
    rows = np.flatnonzero(~np.isnan(values))
    if table.categories and (words := table.categories[column]) is not None:
        return rows, values[rows].astype(np.int64), list(map(str, words))
    numbers, codes = np.unique(values[rows], return_inverse=True)  # in new data, the column may hold only digits
    return rows, codes, [np.format_float_positional(number, trim="-") for number in numbers]


def _one_hot(table: Columns, column: int, known: list[str]) -> Any:
    rows, codes, words = categories_of(table, column)
    columns = places_of(words, known)[codes]
    rows, columns = rows[columns >= 0].astype(np.int32), columns[columns >= 0]
    return scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(table.values), len(known)))


def describe(table: Columns, encoding: Encoding) -> str:
    """What the encoding does, in words; empty if it changes nothing."""
    actions = {
        "standardised": lambda column: (column.get("shift", 0), column.get("scale", 1)) != (0, 1),
        "one-hot encoded": lambda column: column.get("categories"),
        "left out, as no value repeats,": lambda column: column.get("categories") == [],
        "filled and flagged the gaps of": lambda column: column["gaps"],
    }
    parts = []
    for action, applies in actions.items():
        if chosen := [j for j, column in enumerate(encoding) if applies(column)]:
            if table.names and len(chosen) <= 6:
                parts.append(f"{action} {', '.join(map(table.title, chosen))}")
            else:
                parts.append(f"{action} {len(chosen):,} of {len(encoding):,} columns")
    return "; ".join(parts)
