"""The arrays of an .npz file by name, and the sparse matrices that SciPy keeps in them."""

from __future__ import annotations

import numpy as np
import scipy.sparse

from .._dataset import DataError
from .._job import Job
from .files import File, list_zip
from .npy import Array, check_finite


class Members:
    """Arrays by name. Each is handed out once, so that what is left was not used."""

    def __init__(self, files: list[File], source: object, job: Job) -> None:
        self.left = {file.stem.lower(): file for file in files if file.name.lower().endswith(".npy")}
        self.source, self.job = source, job

    def pop(self, *names: str) -> Array | None:
        found = [name for name in names if name in self.left]
        if len(found) > 1:
            raise DataError(f"holds both {found[0]} and {found[1]}; keep one of them", self.source)
        return Array(self.left.pop(found[0]), self.job) if found else None

    def need(self, name: str) -> Array:
        array = self.pop(name)
        if array is None:
            raise DataError(f"expected an array named {name}", self.source)
        return array


def read_sparse(members: Members, prefix: str = "") -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]:
    """Rows, columns, values and shape of what `scipy.sparse.save_npz` writes.

    SciPy's own loader would allocate whatever the headers declare.
    """
    job, source = members.job, members.source
    size = members.need(f"{prefix}shape").read(np.int32)
    stored = members.pop(f"{prefix}format")
    members.left.pop("_is_array", None)
    layout = "csr" if stored is None else "".join(stored.read().astype("U").flat)
    if size.shape != (2,) or layout not in ("coo", "csr", "csc"):
        raise DataError(f"expected a COO, CSR or CSC matrix, found {layout!r} of shape {size.tolist()}", source)
    shape = (int(size[0]), int(size[1]))
    job.check_counts(max(shape), 0, source)
    array = members.need(f"{prefix}data")
    job.check_backed(shape[0], array.size, source)
    values = array.read(np.float32 if array.dtype.kind in "biu" else None)
    if layout == "coo":
        row, column = members.need("row").read(np.int32), members.need("col").read(np.int32)
    else:
        indptr = members.need(f"{prefix}indptr").read(np.int32).ravel()
        column = members.need(f"{prefix}indices").read(np.int32)
        fits = len(indptr) == shape[layout == "csc"] + 1 and indptr[0] == 0 and indptr[-1] == column.size
        if not fits or (np.diff(indptr) < 0).any():
            raise DataError(f"{prefix}indptr does not fit the matrix's shape and indices", source)
        row = np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))
        row, column = (column, row) if layout == "csc" else (row, column)
    if values.dtype.kind != "f" or not row.shape == column.shape == values.shape == (values.size,):
        raise DataError("expected one number for each of the matrix's indices", source)
    if row.max(initial=-1) >= shape[0] or column.max(initial=-1) >= shape[1]:
        raise DataError(f"an entry lies outside the matrix's shape {shape}", source)
    check_finite(values, array.file)
    return row, column, values, shape


def sparse_features(members: Members, prefix: str) -> scipy.sparse.csr_array:
    row, column, values, shape = read_sparse(members, prefix)
    return scipy.sparse.csr_array((values.astype(np.float32), (row, column)), shape)


def read_sparse_features(file: File, job: Job) -> scipy.sparse.csr_array:
    """Features from a file that `scipy.sparse.save_npz` wrote."""
    members = Members(list_zip(file, job), file, job)
    if "shape" not in members.left:
        raise DataError("expected a SciPy sparse matrix; save dense features with numpy.save", file)
    return sparse_features(members, "")
