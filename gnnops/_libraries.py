"""NumPy and CuPy as libraries, and finding the library of an array."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gnnops._dtypes import ITEMSIZE
from gnnops._library import Array, Library, Shape

_NAMES: dict[Any, str] = {}  # `dtype.name` takes microseconds


class _NumPyLike(Library):
    def dtype(self, x: Array) -> str:
        return _NAMES.get(x.dtype) or _NAMES.setdefault(x.dtype, x.dtype.name)

    def native(self, dtype: str) -> Any:
        return np.dtype(dtype)  # whoever made a bfloat16 array has registered the name


class NumPy(_NumPyLike):
    name, device, module = "NumPy", "cpu", np

    def address(self, x: Array) -> int:
        return x.ctypes.data

    def contiguous(self, x: Array) -> Array:
        flags = x.flags
        if flags.c_contiguous and flags.aligned and x.dtype.isnative:
            return x
        return np.array(x, x.dtype.newbyteorder("="), order="C")

    def empty(self, shape: Shape, dtype: str) -> Array:
        size = math.prod(shape) * ITEMSIZE[dtype]
        if size < 1 << 16:
            return np.empty(shape, dtype)
        # Rows that start on a cache line are gathered faster, and JAX views them without a copy.
        block = np.empty(size + 64, np.uint8)
        return np.ndarray(shape, dtype, block, -block.ctypes.data % 64)

    def adopt(self, x: Array) -> Array:
        return library_of(x).to_numpy(x)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return np.asarray(x).reshape(shape)  # np.matrix would stay two-dimensional

    def rsqrt(self, x: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return super().rsqrt(x)

    def draw_seed(self) -> Array:
        return np.random.randint(0, 2**63 - 1, (1, 1), np.int64)


class CuPy(_NumPyLike):
    name = "CuPy"

    def __init__(self, module: Any, index: int) -> None:
        self.module, self.index, self.device = module, index, f"cuda:{index}"

    def plain(self) -> contextlib.AbstractContextManager[Any]:
        return self.module.cuda.Device(self.index)

    def stream(self) -> Any:
        return self.module.cuda.get_current_stream(self.index)

    def address(self, x: Array) -> int:
        return x.data.ptr

    def contiguous(self, x: Array) -> Array:
        return x if x.flags.c_contiguous and x.data.ptr % 16 == 0 else x.copy(order="C")

    def adopt(self, x: Array) -> Array:
        return x if isinstance(x, self.module.ndarray) else self.module.from_dlpack(x)

    def to_numpy(self, x: Array) -> Array:
        return x.get()

    def draw_seed(self) -> Array:
        if self.stream().is_capturing():
            raise ValueError(
                "seed is None during CUDA graph capture, where CuPy's generator would repeat itself on every "
                "replay; expected a one-element CuPy array that you change between replays"
            )
        # Unlike randint, this does not wait for the device.
        return (self.module.random.random((1, 1)) * 2.0**53).astype(np.int64)


NUMPY = NumPy()


@functools.cache
def _cupy_library(module: Any, index: int) -> CuPy:
    return CuPy(module, index)


def cupy_library(index: int) -> CuPy:
    from gnnops._backends.cuda.runtime import import_cupy

    return _cupy_library(import_cupy(), index)


#: For each array type met so far, how to get an array's library.
FINDERS: dict[type, Callable[[Array], Library]] = {np.ndarray: lambda x: NUMPY}


def _finder(x: Array) -> Callable[[Array], Library] | None:
    if isinstance(x, np.ndarray) and not isinstance(x, np.ma.MaskedArray):
        return FINDERS[np.ndarray]
    # An array cannot come from a library that nobody has imported.
    cupy, torch, jax = (sys.modules.get(name) for name in ("cupy", "torch", "jax"))
    if cupy and isinstance(x, cupy.ndarray):
        return lambda x: _cupy_library(cupy, x.device.id)
    if torch and isinstance(x, torch.Tensor):
        from gnnops.adapters.torch._library import library_of as of_tensor

        return of_tensor
    if jax and isinstance(x, jax.Array):
        from gnnops.adapters.jax._library import library_of as of_jax_array

        return of_jax_array
    return None


@functools.cache
def register_with_jax() -> None:
    """Makes `Graph` a pytree. For use once JAX is loaded: `jit` may get a graph before gnnops sees a JAX array."""
    # A JAX too old for the adapter must not stop other libraries' users. Its own get the error on first use.
    with contextlib.suppress(ImportError, AttributeError):
        import gnnops.adapters.jax  # noqa: F401


def library_of(x: Array, name: str = "the argument") -> Library:
    find = FINDERS.get(type(x))
    if find is None:
        find = _finder(x)
        if find is None:
            raise TypeError(f"{name} is of type {type(x).__name__}; expected a NumPy, CuPy, PyTorch or JAX array")
        FINDERS[type(x)] = find
    return find(x)
