"""Read Planetoid's pickles without running anything that they name.

Even NumPy's own constructors are unsafe on a stranger's arguments (an object array can be laid over
chosen bytes), so the permitted names resolve to inert records, and the arrays are built here.
"""

import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy as np
import scipy.sparse

from .._dataset import DataError
from .._job import Job, quote
from .files import File


class _Record:
    """The state that the pickle would have given to an object."""

    __slots__ = ("arguments", "state")

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


# Nothing is imported, so the module in which a version of Python, NumPy or SciPy keeps a name does not matter.
_PERMITTED = ("_reconstruct", "ndarray", "dtype", "csr_matrix", "defaultdict", "list")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PERMITTED:
            raise pickle.UnpicklingError(
                f"it names {quote(f'{module}.{name}')}, which is not allowed: "
                "only NumPy arrays, CSR matrices, dicts and lists are loaded"
            )
        if name == "defaultdict":
            return lambda *_: {}
        # A class of its own each time, because a pickle can set attributes on whatever it is handed.
        return type(name, (_Record,), {})


def read_pickle(file: File, job: Job) -> Any:
    """A numeric array, a CSR array or a dict."""
    job.check_size(file.size, "this pickle", file)
    contents = b"".join(file.chunks(job))
    try:
        # The unpickler allocates for a declared length or memo slot before it looks at the data.
        for opcode, argument, _ in pickletools.genops(io.BytesIO(contents)):
            if opcode.name.endswith(("PUT", "FRAME")) and argument > len(contents):  # type: ignore[operator]
                raise ValueError("it declares more than it holds")
        found = _Unpickler(io.BytesIO(contents), encoding="latin1").load()
        if isinstance(found, dict):
            return found
        return _matrix(found) if type(found).__name__ == "csr_matrix" else _array(found)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"is not a Planetoid pickle: {error}", file) from error


def _array(record: Any) -> np.ndarray:
    if type(record).__name__ != "_reconstruct":
        raise ValueError(f"expected an array, found {type(record).__name__}")
    _, shape, dtype, fortran, raw = record.state
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if not re.fullmatch(r"[<>|=][biuf][1248]", byte_order + code):
        raise ValueError(f"expected an array of numbers, found type {quote(code)}")
    values = np.frombuffer(raw.encode("latin1") if isinstance(raw, str) else raw, byte_order + code)
    if not all(isinstance(n, int) and n >= 0 for n in shape) or math.prod(shape) != len(values):
        raise ValueError(f"an array declares shape {quote(shape)} but holds {len(values):,} values")
    return values.reshape(shape, order="F" if fortran else "C").astype(code)


def _matrix(record: Any) -> scipy.sparse.csr_array:
    parts = tuple(_array(record.state[name]) for name in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_array(parts, shape=record.state["_shape"])
    matrix.check_format(full_check=True)
    return matrix
