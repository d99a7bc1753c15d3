"""A table's columns as a model can learn from them: numbers scaled, categories one-hot, gaps filled.

An encoding is a list with one dict of plain values for each column, so that a checkpoint can keep it.
"""

import re
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gnnops.data import Dataset

Encoding = list[dict[str, Any]]

_MOST_CATEGORIES = 256  # of one column
_LARGE = 20  # a column's typical magnitude, past which plain arrays are standardised too
_MOSTLY_ZERO = 0.05  # the share of non-zeros below which a column is not centred, and so stays sparse
_CHUNK = 1 << 22  # values converted at a time
_MOST_FITTED = 1 << 26  # values read to fit an encoding


class Table(NamedTuple):
    """One of a data set's feature matrices, with what is known of its columns."""

    values: Any
    names: Sequence[str] | None
    categories: Sequence[Sequence[Any] | None] | None

    @classmethod
    def of(cls, dataset: Dataset, field: str) -> "Table":
        """`field` is `features`, `edge_features` or `graph_features`."""
        values, stem = getattr(dataset, field), field.removesuffix("s")
        if values is not None and values.ndim == 1:
            values = values[:, None]
        return cls(values, getattr(dataset, f"{stem}_names"), getattr(dataset, f"{stem}_categories"))

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names else f"number {column + 1}"

    def in_order(self, trained: Sequence[str] | None, source: str) -> "Table":
        """The columns in the order of the names that a model was trained on."""
        if not trained or not self.names or list(trained) == list(self.names):
            return self
        places = {name: place for place, name in enumerate(self.names)}
        if missing := [name for name in trained if name not in places]:
            raise ValueError(f"the model was trained on a feature named {missing[0]!r}, which {source} lacks")
        if len(places) != len(self.names) or len(set(trained)) != len(trained):
            raise ValueError(f"the features of {source} repeat a name, and are not in the order that the model knows")
        order = [places[name] for name in trained]
        return Table(self.values[:, order], trained, self.categories and [self.categories[j] for j in order])


def is_out_of_scale(values: Any) -> bool:
    """Whether a dense matrix has a column so large that it would drown the others and saturate the model."""
    if scipy.sparse.issparse(values):
        return False
    sample = np.nan_to_num(np.asarray(values[:: 1 + values.size // _CHUNK], np.float64))
    return bool((np.abs(sample).sum(0) > _LARGE * len(sample)).any())


def fit(table: Table, rows: np.ndarray) -> Encoding:
    """The encoding that suits these rows. Of very many, an even sample is read."""
    width = table.values.shape[1]
    chosen = np.asarray(table.values[rows[:: 1 + len(rows) * width // _MOST_FITTED]], order="F")
    encoding = []
    for values, categories in zip(chosen.T, table.categories or [None] * width):
        known = values[~np.isnan(values)].astype(np.float64)
        column = _fit_numbers(known) if categories is None else _fit_categories(known, categories)
        encoding.append(column | {"gaps": len(known) < len(values)})
    return encoding


def _fit_numbers(known: np.ndarray) -> dict[str, Any]:
    if not known.any():
        return {"fill": 0.0, "shift": 0.0, "scale": 1.0}
    mean, largest = float(known.mean()), float(np.abs(known).max())
    is_flag = ((known == 0) | (known == 1)).all()
    if is_flag or np.count_nonzero(known) < _MOSTLY_ZERO * len(known) or known.min() == known.max():
        return {"fill": mean, "shift": 0.0, "scale": largest}
    return {"fill": mean, "shift": mean, "scale": float(known.std())}


def _fit_categories(codes: np.ndarray, categories: Sequence[Any]) -> dict[str, Any]:
    """A category that occurs once, such as a name, could only be memorised."""
    counts = np.bincount(codes.astype(np.int64), minlength=len(categories))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    return {"categories": [str(categories[code]) for code in np.sort(commonest) if counts[code] > 1]}


def width_of(encoding: Encoding) -> int:
    return sum(len(column.get("categories", [0])) + column["gaps"] for column in encoding)


def encode(table: Table, encoding: Encoding) -> Any:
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
    step = max(1, _CHUNK // len(encoding))
    for start in range(0, len(dense), step):
        chunk, out = table.values[start : start + step], dense[start : start + step]
        values = chunk[:, numbers]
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


def _one_hot(table: Table, column: int, known: list[str]) -> Any:
    values = table.values[:, column]
    rows = np.flatnonzero(~np.isnan(values))
    if table.categories and (categories := table.categories[column]) is not None:
        names, codes = [str(name) for name in categories], values[rows].astype(np.int64)
    else:  # new data in which this column happens to hold only digits
        distinct, codes = np.unique(values[rows], return_inverse=True)
        spellings = _spellings(known, values.dtype)
        names = [spellings.get(value, "") for value in distinct]
    places = {name: place for place, name in enumerate(known)}
    columns = np.array([places.get(name, -1) for name in names], np.int32)[codes]
    rows, columns = rows[columns >= 0].astype(np.int32), columns[columns >= 0]
    return scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(values), len(known)))


def _spellings(categories: list[str], dtype: Any) -> dict[Any, str]:
    """The categories that read as numbers, such as 007, by their values. The shortest wins a tie."""
    spellings = {}
    for name in sorted(categories, key=len, reverse=True):
        if re.fullmatch(r"[+-]?[0-9]{1,30}(\.[0-9]*)?", name):
            spellings[dtype.type(name)] = name
    return spellings


def describe(table: Table, encoding: Encoding) -> str:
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
