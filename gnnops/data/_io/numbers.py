"""Read the headerless files of numbers that TU, OGB, Planetoid and Matrix Market data are made of."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._dataset import DataError
from .._job import Job, option, quote
from .fields import CELL_ERROR, EXACT, is_missing, to_float, to_integer
from .files import File
from .text import Text

_COMMENT = re.compile(rf"(?!{CELL_ERROR.pattern})[#%].*")
_FIELD = r'(?:^|\s*{0}\s*|\s+)(?:"([^"]*)"|([^\s{0}]*))'
_TOLERANCE = 1e-4  # the rounding that float32 may add to a column, in standard deviations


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
    text, parts, size = Text(file, job), [], 0
    for first, block in text.blocks(start):
        part = _parse_block(block, dtype)
        if part is None or part.shape[1] != (width or part.shape[1]) or not np.isfinite(part).all():
            parsed = []
            for line, row in _rows([(first, block)], missing):
                pattern = _FIELD.format(";" if ";" in row else ",")  # Between semicolons, 1,5 is not two numbers.
                fields = [(quoted or bare).strip() for quoted, bare in re.findall(pattern, row)]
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
        extra, _ = next(itertools.islice(_rows(text.blocks(start), missing), rows, None), (None, ""))
        raise DataError(f"expected {rows:,} rows of numbers, found {len(values):,}", file, extra)
    # A separator at the end of every line makes no column.
    return values[:, :-1] if missing and width == 2 and np.isnan(values[:, 1]).all() else values


def as_float(values: np.ndarray, file: object) -> np.ndarray:
    """Floats of up to 64 bits keep their type; anything else becomes such floats."""
    if values.dtype.kind == "f" and values.itemsize <= 8:
        return values
    floats = narrow_floats(values)
    refuse_merged(floats, lambda column: values.reshape(len(values), -1)[:, column], file)
    return floats


def refuse_merged(floats: np.ndarray, exact: Callable[[int], np.ndarray], file: object) -> None:
    """Refuse a column that even float64 blurs. `exact` gives a column in a form that keeps its values apart."""
    matrix = floats[:, None] if floats.ndim == 1 else floats
    largest = np.fmax(np.fmax.reduce(matrix, initial=0), -np.fmin.reduce(matrix, initial=0)).astype(np.float64)
    for column in np.flatnonzero(largest >= EXACT).tolist():
        known = ~np.isnan(matrix[:, column])
        values = matrix[known, column].astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            is_blurred = np.spacing(largest[column]) > _TOLERANCE * values.std()
        if is_blurred and len(np.unique(values)) < len(np.unique(exact(column)[known])):
            cause = f"numbers near {values[0]:.0f} differ by less than float64 can hold; subtract an offset from them"
            raise DataError(f"{cause} or, if they are a table's codes, see {option('category_columns')}", file)


def narrow_floats(values: np.ndarray) -> np.ndarray:
    """The columns as float32, or as float64 if rounding would blur one of them, as it does a column of Unix times."""
    with np.errstate(over="ignore", invalid="ignore"), warnings.catch_warnings(action="ignore"):
        narrow = values.astype(np.float32)
        error = np.fmax.reduce(np.abs(narrow.astype(np.float64) - values), initial=0)
        spread = np.nanstd(values, axis=0) if error.any() else 0
    # A constant column has nothing to blur. Its deviation is not quite 0, but is far below the error.
    is_blurred = (error >= 0.5) | ((spread > error / 1000) & (error > _TOLERANCE * spread))
    return values.astype(np.float64) if is_blurred.any() else narrow


def refuse_rows(bad: np.ndarray, cause: str, file: File, job: Job, start: int = 1) -> None:
    """Raise `cause` at the line of the first bad row, if there is one."""
    if bad.any():
        line, row = next(itertools.islice(_rows(Text(file, job).blocks(start)), int(bad.argmax()), None), (None, ""))
        raise DataError(f"{cause}, found {quote(row)}", file, line)


def _parse_block(block: str, dtype: Any) -> np.ndarray | None:
    """A block of clean lines through NumPy's compiled parser, or None if it needs a closer look."""
    # NumPy before 2.3 only warns when it cuts a float down to an integer.
    with warnings.catch_warnings(action="error"):
        try:
            return np.loadtxt(block.split("\n"), dtype, delimiter="," if "," in block else None, comments=None, ndmin=2)
        except (ValueError, OverflowError, Warning):
            return None


def _rows(blocks: Iterable[tuple[int, str]], missing: bool = False) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold more than a comment."""
    for first, block in blocks:
        for number, line in enumerate(block.split("\n"), first):
            if row := _COMMENT.sub("", line).strip().rstrip("" if missing else ",; \t"):
                yield number, row


def _parse(field: str, dtype: Any, missing: bool, file: File, line: int) -> float:
    if missing and is_missing(field):
        return math.nan
    whole = np.dtype(dtype).kind == "i"
    # Fortran writes an exponent as D+00.
    value = to_integer(field) if whole else to_float(field.lower().replace("d", "e"), ".")
    if value is None or not (whole or abs(value) <= float(np.finfo(dtype).max)):
        raise DataError(f"expected {'a whole' if whole else 'a finite'} number, found {quote(field)}", file, line)
    return value
