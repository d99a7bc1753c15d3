"""Matrix Market files. Entry (i, j) is the edge from j to i, so that aggregation multiplies by the matrix.

SciPy's reader is not used because it allocates whatever the file declares, and reads "2,5" as 2.
"""

import re
from dataclasses import replace

import numpy as np

from .._dataset import DataError, Dataset
from .._edges import pair_keys
from .._io.files import File
from .._io.numbers import read_numbers, refuse_rows
from .._io.text import Text
from .._job import Job, quote
from .matrices import from_entries

_BANNER = re.compile(
    r"%%?\s*matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|unsigned-integer|pattern)\s+"
    r"(general|symmetric|skew-symmetric)"
)


def is_matrix_market(file: File) -> bool:
    start = file.head().replace(b"\0", b"").lower()
    return file.name.lower().endswith(".mtx") or re.search(rb"%\s*matrixmarket\s+matrix", start) is not None


def read_matrix_market(file: File, job: Job) -> Dataset:
    """A symmetric file lists one triangle, and the other is added."""
    lines = Text(file, job).lines()
    line, text = next(lines, (1, ""))
    while text.lstrip().startswith(("%", "#")) and "matrixmarket" not in text.lower():
        line, text = next(lines, (line, ""))
    banner = _BANNER.fullmatch(text.strip().lower())
    if banner is None or (banner[1], banner[2]) == ("array", "pattern"):
        expected = "'%%MatrixMarket matrix coordinate real general', with real, integer or pattern entries"
        raise DataError(f"expected a first line like {expected}, found {quote(text)}", file, line)
    layout, field, symmetry = banner.groups()
    line, text = next((row for row in lines if not row[1].lstrip().startswith(("%", "#"))), (line, ""))
    sizes = text.partition("%")[0].split()
    if len(sizes) != (3 if layout == "coordinate" else 2) or not all(re.fullmatch(r"[0-9]{1,30}", s) for s in sizes):
        raise DataError(f"expected the numbers of rows, columns and entries, found {quote(text)}", file, line)
    size, width = int(sizes[0]), int(sizes[1])
    if size != width and symmetry != "general":
        raise DataError(f"a {symmetry} matrix must be square, found {size:,} by {width:,}", file, line)
    count = int(sizes[2]) if layout == "coordinate" else size * width
    job.check_counts(max(size, width), count, file, line)

    start, weight = line + 1, None
    if layout == "coordinate":
        entries = read_numbers(file, job, np.float64, 2 + (field != "pattern"), count, start=start)
        places = entries[:, :2]
        bad = ((places < 1) | (places > [size, width]) | (places != np.round(places))).any(1)
        refuse_rows(bad, f"expected a row from 1 to {size:,} and a column from 1 to {width:,}", file, job, start)
        row, column = np.ascontiguousarray(places.T - 1, np.int32)
        weight = None if field == "pattern" else entries[:, 2].copy()
    else:
        # Values go down the columns; of a symmetric matrix, down the lower triangle's.
        offset = {"general": -width, "symmetric": 0, "skew-symmetric": 1}[symmetry]
        expected_count = count if symmetry == "general" else size * (size + 1 - 2 * offset) // 2
        values = read_numbers(file, job, np.float64, 1, expected_count, start=start)[:, 0]
        column, row = (index[values != 0].astype(np.int32) for index in np.triu_indices(width, offset, size))
        weight = values[values != 0]
    if symmetry != "general":
        mirrored = row != column
        twice = (row < column) & np.isin(pair_keys(column, row), pair_keys(row, column))
        refuse_rows(twice, f"a {symmetry} file lists one triangle, but this entry is in both", file, job, start)
        row, column = np.concatenate([row, column[mirrored]]), np.concatenate([column, row[mirrored]])
        if weight is not None:
            weight = np.concatenate([weight, weight[mirrored] * (1 if symmetry == "symmetric" else -1)])
    data = from_entries(row, column, (size, width), file, job, line)
    ids = np.arange(size) if data.node_ids is None else data.node_ids
    return replace(data, weight=weight, node_ids=ids + 1)
