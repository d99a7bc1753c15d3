"""Turn the labels that a source holds into class numbers or float targets."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._dataset import DataError


def classes(values: np.ndarray, known: np.ndarray | None = None) -> dict[str, Any]:
    """`Dataset` fields for these labels: classes in sorted order, and -1 where not `known`."""
    known = np.ones(len(values), bool) if known is None else known
    names, numbers = np.unique(values[known], return_inverse=True)
    labels = np.full(len(values), -1, np.int64)
    labels[known] = numbers
    plain = names.dtype.kind in "iu" and np.array_equal(names, np.arange(len(names)))
    return {"labels": labels, "class_names": None if plain else tuple(names.tolist())}


def interpret(values: np.ndarray, file: object) -> dict[str, Any]:
    """`Dataset` fields for an array of classes, one-hot rows or float targets."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1 and values.dtype.kind in "US":
        values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return classes(values, values != "")
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
        raise DataError(f"expected labels of shape [N] or [N, K], found {values.dtype} {values.shape}", file)
    if values.ndim == 2:
        if ((values == 0) | (values == 1)).all() and (values.sum(1) <= 1).all():
            labels = np.where(values.any(1), values.argmax(1), -1)
            return {"labels": labels.astype(np.int64), "class_names": None}
        return {"labels": as_float(values), "class_names": None}
    known = values == values
    if values.dtype.kind == "f":
        present = values[known].astype(np.float64)
        if (present != np.round(present)).any() or (np.abs(present) > 2**53).any():
            return {"labels": values, "class_names": None}
    whole = np.where(known, values, 0).astype(np.int64)
    # -1 means "no label", unless it is one of the two signs or sits on a scale with other negative labels.
    found = np.unique(whole[known])
    if found.tolist() != [-1, 1] and found.min(initial=0) == -1:
        known &= whole != -1
    return classes(whole, known)


def as_float(values: np.ndarray) -> np.ndarray:
    """Floats keep their type; anything else becomes float32."""
    return values if values.dtype.kind == "f" else values.astype(np.float32)
