"""Read the headerless files of numbers that the TU, OGB and Planetoid formats are made of."""

from __future__ import annotations

import numpy as np

from ._dataset import DataError
from ._files import File
from ._job import Job
from ._text import Text


def read_numbers(
    file: File,
    job: Job,
    dtype: type,
    width: int | None = None,
    rows: int | None = None,
    missing: bool = False,
) -> np.ndarray:
    """A matrix with one row for each line."""
    parts = [
        np.loadtxt(block.replace(",", " ").split("\n"), dtype, ndmin=2)
        for _, block in Text(file, job).blocks()
    ]
    values = np.concatenate(parts)
    if rows is not None and len(values) != rows:
        raise DataError(f"expected {rows:,} rows, found {len(values):,}", file)
    return values


def refuse_rows(bad: np.ndarray, cause: str, file: File, job: Job) -> None:
    if bad.any():
        raise DataError(cause, file)
