"""Read the headerless files of numbers that TU, OGB, Planetoid and Matrix Market data are made of."""

from __future__ import annotations

import itertools
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._dataset import DataError
from .._job import Job, quote
from .fields import CELL_ERROR, is_missing, to_float, to_integer
from .files import File
from .text import Text

_COMMENT = re.compile(rf"(?!{CELL_ERROR.pattern})[#%].*")
_FIELD = re.compile(r'(?:^|\s*[,;]\s*|\s+)(?:"([^"]*)"|([^\s,;]*))')


def _parse_block(block: str, dtype: Any) -> np.ndarray | None:
    """A block of clean lines through NumPy's compiled parser, or None if it needs a closer look."""
    with warnings.catch_warnings():
        # NumPy before 2.3 only warns when it cuts a float down to an integer.
        warnings.simplefilter("error")
        try:
            return np.loadtxt(block.split("\n"), dtype, delimiter="," if "," in block else None, comments=None, ndmin=2)
        except (ValueError, OverflowError, Warning):
            return None


def _split(first: int, block: str, missing: bool) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(block.split("\n"), first):
        line = _COMMENT.sub("", line).strip()
        if not missing:
            line = line.rstrip(",; \t")
        if line:
            yield number, [(quoted or bare).strip() for quoted, bare in _FIELD.findall(line)]


def read_numbers(
    file: File,
    job: Job,
    dtype: Any,
    width: int | None = None,
    rows: int | None = None,
    missing: bool = False,
    start: int = 1,
) -> np.ndarray:
    """A matrix with a row for each line from `start` on. With `missing`, empty fields are NaN."""
    parts, size = [], 0
    for first, block in Text(file, job).blocks(start):
        part = _parse_block(block, dtype)
        if part is None or part.shape[1] != (width or part.shape[1]) or not np.isfinite(part).all():
            parsed = []
            for line, fields in _split(first, block, missing):
                width = width or len(fields)
                if len(fields) != width:
                    raise DataError(f"expected {width} numbers, found {quote(' '.join(fields))}", file, line)
                parsed.append([_parse(field, dtype, missing, file, line) for field in fields])
            part = np.array(parsed, dtype)
        if len(part):
            parts.append(part)
            width, size = part.shape[1], size + part.nbytes
            job.check_size(size, "the numbers", file)
    values = np.concatenate(parts) if parts else np.empty((0, width or 1), dtype)
    if rows is not None and len(values) != rows:
        extra = line_of_row(rows, file, job, start) if len(values) > rows else None
        raise DataError(f"expected {rows:,} rows of numbers, found {len(values):,}", file, extra)
    return values


def _parse(field: str, dtype: Any, missing: bool, file: File, line: int) -> float:
    if missing and is_missing(field):
        return math.nan
    whole = np.dtype(dtype).kind == "i"
    # Fortran writes an exponent as D+00.
    value = to_integer(field) if whole else to_float(field.lower().replace("d", "e"), ".")
    if value is None or not (whole or abs(value) <= float(np.finfo(dtype).max)):
        raise DataError(f"expected {'a whole' if whole else 'a finite'} number, found {quote(field)}", file, line)
    return value


def line_of_row(row: int, file: File, job: Job, start: int = 1) -> int | None:
    """The line that a row of `read_numbers` came from."""
    lines = (n for first, block in Text(file, job).blocks(start) for n, _ in _split(first, block, False))
    return next(itertools.islice(lines, row, None), None)


def refuse_rows(bad: np.ndarray, cause: str, file: File, job: Job, start: int = 1) -> None:
    """Raise `cause` at the line of the first bad row, if there is one."""
    if bad.any():
        line = line_of_row(int(bad.argmax()), file, job, start)
        found = next((text for number, text in Text(file, job).lines() if number == line), "")
        raise DataError(f"{cause}, found {quote(found.strip())}", file, line)
