"""cuSPARSE's SpMM at its best: row-major, int32, with descriptors, workspace and preprocessing ready.

It is called through ctypes. CuPy's binding has no `cusparseSpMM_preprocess`, and its `spmm` takes only
column-major matrices.
"""

import ctypes
import functools
import weakref
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from gnnops._bench.cases import Entry
from gnnops._bench.inputs.arrays import Plain
from gnnops._bench.inputs.edges import Csr
from gnnops._bench.inputs.problem import Problem

# From cusparse.h and library_types.h.
ALGORITHMS = {"CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12}
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_INDEX_32I, _BASE_ZERO, _ORDER_ROW, _NON_TRANSPOSE = 2, 0, 2, 0
_FAILURES = {2: MemoryError, 10: NotImplementedError}

_P = c_void_p
_SPMM: list[Any] = [_P, c_int, c_int, _P, _P, _P, _P, _P, c_int, c_int, _P]
_SIGNATURES: dict[str, list[Any]] = {
    "Create": [_P],
    "Destroy": [_P],
    "SetStream": [_P, _P],
    "CreateCsr": [_P, c_int64, c_int64, c_int64, _P, _P, _P, c_int, c_int, c_int, c_int],
    "DestroySpMat": [_P],
    "CreateDnMat": [_P, c_int64, c_int64, c_int64, _P, c_int, c_int],
    "DestroyDnMat": [_P],
    "SpMM_bufferSize": _SPMM,
    "SpMM_preprocess": _SPMM,
    "SpMM": _SPMM,
}


def _open() -> ctypes.CDLL:
    """The copy that CuPy uses, found as CuPy finds it."""
    from cuda import pathfinder

    try:
        found = pathfinder.load_nvidia_dynamic_lib("cusparse")
    except pathfinder.DynamicLibNotFoundError:
        raise NotImplementedError("cuSPARSE was not found; CuPy's [ctk] extra installs it") from None
    return ctypes.CDLL(found.abs_path or "libcusparse.so.12")


@functools.cache
def _function(name: str) -> Any:
    function = _open()[f"cusparse{name}"]
    function.argtypes, function.restype = _SIGNATURES[name], c_int
    return function


def _call(name: str, *arguments: Any) -> None:
    if status := _function(name)(*arguments):
        raise _FAILURES.get(status, RuntimeError)(f"cusparse{name} returned status {status}")


class _Product:
    """`A @ x` for one matrix and one `x`, on the stream that is current now."""

    def __init__(self, xp: Any, csr: Csr, values: Any, x: Any, dtype: str, algorithm: int) -> None:
        rows, width = x.shape
        self.out, self._held = xp.empty_like(x), (csr, values, x)
        handle = self._create("Create", "Destroy")
        _call("SetStream", handle, xp.cuda.get_current_stream().ptr)
        pointers = [array.data.ptr for array in (csr.indptr, csr.indices, values)]
        layout = _INDEX_32I, _INDEX_32I, _BASE_ZERO, _TYPES[dtype]
        a = self._create("CreateCsr", "DestroySpMat", rows, rows, len(values), *pointers, *layout)
        b, c = (
            self._create("CreateDnMat", "DestroyDnMat", rows, width, width, m.data.ptr, _TYPES[dtype], _ORDER_ROW)
            for m in (x, self.out)
        )
        scalar, compute = (c_double, "float64") if dtype == "float64" else (c_float, "float32")
        one, zero = byref(scalar(1)), byref(scalar(0))
        common = handle, _NON_TRANSPOSE, _NON_TRANSPOSE, one, a, b, zero, c, _TYPES[compute], algorithm
        size = c_size_t()
        _call("SpMM_bufferSize", *common, byref(size))
        self._workspace = xp.empty(max(size.value, 16), "uint8")
        self._arguments = *common, self._workspace.data.ptr
        self.bytes = self.out.nbytes + size.value
        _call("SpMM_preprocess", *self._arguments)

    def _create(self, create: str, destroy: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        _call(create, byref(made), *arguments)
        weakref.finalize(self, _function(destroy), made).atexit = False  # by then the context may be gone
        return made

    def __call__(self) -> Any:
        _call("SpMM", *self._arguments)
        return self.out


def entry(problem: Problem, algorithm: int) -> Entry:
    xp, edges, dtype = problem.xp, problem.edges, problem.case.dtype

    def product(csr: Csr, name: str) -> _Product:
        values = Plain(xp).put(problem.values(csr), dtype)
        return _Product(xp, csr, values, problem.array(name, "cupy"), dtype, algorithm)

    timed = checked = [product(edges.csr, "x")]
    if problem.case.backward:  # a product is bound to its operand, so the check's gradient gets its own
        timed, checked = ([*timed, product(edges.transposed, name)] for name in ("g", "masked"))
    return Entry(
        run=lambda: [each() for each in timed],
        probe=lambda: [each() for each in checked],
        verify=problem.entry("cupy", lambda g: ()).verify,
        peak=lambda: sum(each.bytes for each in timed),
    )
