"""Libraries whose arrays can be launched on, and NumPy and CuPy as two of them."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.owned import Owned, capturing
from gnnops._arrays.streams import Stream
from gnnops._backends.cpu import pages
from gnnops._backends.cuda.runtime import import_cupy
from gnnops._backends.selection import select
from gnnops._operators.base import Library, Operator
from gnnops._runtime.adapters import Adapter, library_of, register, register_graph_with_jax
from gnnops._runtime.execute import PreparedLaunch, execute
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology

_NAMES: dict[Any, str] = {}  # `dtype.name` takes microseconds


class EagerLibrary(Library):
    """Launches at once on known edges. An adapter overrides what its framework has to see."""

    def apply(self, op: Operator, graph: Structure | None, *inputs: Array) -> tuple[Array, ...]:
        assert graph is None or isinstance(graph, Topology)
        return execute(op, graph, self, inputs)

    def launch(self, prepared: PreparedLaunch, topology: Topology, inputs: Sequence[Array]) -> Sequence[Array] | None:
        """The outputs of `prepared`; or None for inputs that it does not fit after all."""
        return prepared.run(topology, inputs)

    def can_launch(self) -> bool:
        """False while the framework has to see every step of a function."""
        return True

    def number(self, value: float, dtype: str) -> Array:
        """Filling it anew would cost a launch. A CUDA graph must own its copy, and a tracer must see it made."""
        if self.storage.module is not self.module or type(value) not in (int, float):
            return super().number(value, dtype)
        if not self.can_launch() or capturing(self):
            return super().number(value, dtype)
        return _kept_number(self, repr(value), dtype).on(self)

    def structure(
        self, src: Array, dst: Array, num_src: int | None, num_dst: int | None, gas: bool, validate: bool
    ) -> Structure:
        register_graph_with_jax()
        storage = self.storage
        with storage.untraced():
            src, dst = None if src is None else storage.adopt(src), storage.adopt(dst)
            built = Topology.build(storage, select(self.device), src, dst, num_src, num_dst, gas, validate)
            self.wait_for_storage()
            return built


@functools.lru_cache(maxsize=1024)
def _kept_number(xp: Library, written: str, dtype: str) -> Owned:
    """Keyed by the number's text, which tells 0 from -0 and makes NaN equal itself."""
    with xp.untraced():
        return Owned(xp, xp.full((1, 1, 1), float(written), dtype))


class _NumPyLike(EagerLibrary):
    def dtype(self, x: Array) -> str:
        return _NAMES.get(x.dtype) or _NAMES.setdefault(x.dtype, x.dtype.name)

    def native(self, dtype: str) -> Any:
        return np.dtype(dtype)  # whoever made a bfloat16 array has registered the name


class NumPy(_NumPyLike):
    name, device, module = "NumPy", "cpu", np

    def address(self, x: Array) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.from_buffer(x))  # four times as quick as `x.ctypes`
        except (TypeError, ValueError, BufferError):  # read-only, empty, strided, or of a type that has no buffer
            return x.ctypes.data

    def contiguous(self, x: Array) -> Array:
        flags = x.flags
        if flags.c_contiguous and flags.aligned and x.dtype.isnative:
            return x
        return np.array(x, x.dtype.newbyteorder("="), order="C")

    empty = staticmethod(pages.aligned)  # type: ignore[assignment]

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
        #: Freed memory that another stream may still be reading.
        self._lent: collections.deque[tuple[Any, Stream, Stream]] = collections.deque()

    def untraced(self) -> contextlib.AbstractContextManager[Any]:
        return self.module.cuda.Device(self.index)

    def stream(self) -> Stream:
        return self.module.cuda.get_current_stream(self.index)

    def address(self, x: Array) -> int:
        return x.data.ptr

    def contiguous(self, x: Array) -> Array:
        return x if x.flags.c_contiguous and x.data.ptr % 16 == 0 else x.copy(order="C")

    def adopt(self, x: Array) -> Array:
        return x if isinstance(x, self.module.ndarray) else self.module.from_dlpack(library_of(x).exportable(x))

    def to_numpy(self, x: Array) -> Array:
        return x.get()

    def matmul(self, a: Array, b: Array) -> Array:
        if self.stream().is_capturing():
            raise ValueError(
                "this call needs a matrix product, which CuPy cannot record in a CUDA graph; expected the call outside "
                "the capture, or PyTorch tensors"
            )
        return a @ b

    def keep_for(self, x: Array, stream: Stream, own_stream: Stream) -> None:
        """CuPy's pool gives freed memory to later work on its own stream, so that stream waits when `x` is freed."""
        weakref.finalize(x, self._hand_back, x.data, stream, own_stream).atexit = False

    def _hand_back(self, memory: Any, stream: Stream, own_stream: Stream) -> None:
        self._lent.append((memory, stream, own_stream))
        with self.untraced():
            for _ in range(len(self._lent)):
                _, stream, own_stream = loan = self._lent.popleft()
                if stream.is_capturing() or own_stream.is_capturing():  # the wait would spoil the capture
                    self._lent.append(loan)
                else:
                    own_stream.wait_event(stream.record())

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
    return _cupy_library(import_cupy(), index)


def plain_library(device: str) -> EagerLibrary:
    """NumPy on the host, and CuPy on a GPU."""
    return NUMPY if device == "cpu" else cupy_library(int(device.partition(":")[2]))


def _is_cupy(x: Array) -> bool:
    cupy = sys.modules.get("cupy")  # an array cannot come from a library that nobody has imported
    return cupy is not None and isinstance(x, cupy.ndarray)


register(
    Adapter(
        "NumPy",
        is_array=lambda x: isinstance(x, np.ndarray) and not isinstance(x, np.ma.MaskedArray),
        library_of=lambda x: NUMPY,
        library_on=plain_library,
        describer=lambda x: operator.attrgetter("shape", "dtype") if type(x) is np.ndarray else None,
    )
)
register(
    Adapter(
        "CuPy",
        is_array=_is_cupy,
        library_of=lambda x: cupy_library(x.device.id),
        library_on=plain_library,
        describer=lambda x: operator.attrgetter("shape", "dtype", "device.id"),
    )
)
