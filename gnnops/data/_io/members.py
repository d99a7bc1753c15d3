"""The arrays of an .npz file by name, and the sparse matrices that SciPy keeps in them."""

import numpy as np
import scipy.sparse

from .._dataset import DataError
from .._job import BYTES_PER_NODE, Job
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


def read_sparse(members: Members, prefix: str = "") -> scipy.sparse.coo_array:
    """What `scipy.sparse.save_npz` writes. SciPy's own loader would allocate whatever the headers declare."""
    job, source = members.job, members.source
    shape = members.need(f"{prefix}shape").read(np.int32).tolist()
    stored = members.pop(f"{prefix}format")
    members.left.pop("_is_array", None)
    layout = "csr" if stored is None else "".join(stored.read().astype("U").flat)
    if np.shape(shape) != (2,) or layout not in ("coo", "csr", "csc"):
        raise DataError(f"expected a COO, CSR or CSC matrix, found {layout!r} of shape {shape}", source)
    array = members.need(f"{prefix}data")
    job.check_counts(shape[0], 0, source, rows=array.size)
    job.check_size(BYTES_PER_NODE * shape[1], f"{shape[1]:,} columns", source)
    array.expect("a matrix of numbers", array.is_numeric)
    values = array.read(np.float64 if array.dtype.kind == "f" and array.dtype.itemsize > 4 else np.float32)
    names = ("row", "col") if layout == "coo" else (f"{prefix}indices", f"{prefix}indptr")
    indices = [members.need(name).read(np.int32) for name in names]
    try:
        if layout == "coo":
            matrix = scipy.sparse.coo_array((values, indices), tuple(shape))
        else:
            matrix = getattr(scipy.sparse, f"{layout}_array")((values, *indices), tuple(shape))
            matrix.check_format(full_check=True)
    except (ValueError, TypeError) as error:
        raise DataError(f"is not a valid sparse matrix: {error}", source) from error
    check_finite(values, array.file)
    return matrix.tocoo(copy=False)


def read_sparse_features(file: File, job: Job) -> scipy.sparse.csr_array:
    """Features from a file that `scipy.sparse.save_npz` wrote."""
    members = Members(list_zip(file, job), file, job)
    if "shape" not in members.left:
        raise DataError("expected a SciPy sparse matrix; save dense features with numpy.save", file)
    return read_sparse(members).tocsr().astype(np.float32, copy=False)
