"""What the core asks of an array library. Code above the back ends touches arrays only through this."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from gnnops._arrays.streams import Stream

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


class Arrays:
    """One array library on one device. The defaults suit a module with NumPy's interface."""

    name: str
    device: str
    module: Any
    #: Where libraries meet in one call, the highest rank decides, and `accept` converts or refuses the rest.
    rank = 0
    #: The type of the indices and counts that users get back.
    index_type = "int64"
    #: Whether compiled code can raise an error that depends on an array's values.
    checks_when_compiled = True

    # Seeds and checks.

    def seed(self, seed: Any) -> Array:
        """A private copy of a user's seed, as int64 `[1, 1]` or as two 32-bit words `[1, 1, 2]`, low first."""
        if seed is None:
            return self.draw_seed()
        if isinstance(seed, int):
            return self.full((1, 1), (seed + 2**63) % 2**64 - 2**63, "int64")
        return self.copy(self.astype(self.reshape(seed, (1, 1)), "int64"))

    def draw_seed(self) -> Array:
        raise NotImplementedError

    def require(self, condition: Array, message: str) -> None:
        """Raises unless `condition` holds everywhere. Waits for the device."""
        if not bool(condition.all()):
            raise ValueError(message)

    # What an array is.

    def accept(self, array: Array, library: Arrays) -> Array | None:
        """An array of another library as one of this library, or None if the two do not mix."""
        return None

    def dtype(self, x: Array) -> str:
        raise NotImplementedError

    def native(self, dtype: str) -> Any:
        raise NotImplementedError

    def is_traced(self, x: Array) -> bool:
        """Whether `x` stands for values that are not known yet."""
        return False

    def needs_gradient(self, x: Array) -> bool:
        """Whether taking `x` as a constant would lose a gradient."""
        return False

    def detached(self, x: Array) -> Array:
        """`x` as a constant of every derivative."""
        return x

    def mixes_precision(self) -> bool:
        """Whether arrays of different float types are promoted rather than refused, as under autocast."""
        return False

    def own_precision(self) -> contextlib.AbstractContextManager[Any]:
        """A context without autocast, in which a matrix product has the precision of its factors."""
        return contextlib.nullcontext()

    def raw(self, x: Array) -> Array:
        """`x` as an array that can be compared. Only the recorders of `_operators.recorders` have anything to strip."""
        return x

    @property
    def base(self) -> Arrays:
        """The library of the arrays that `raw` returns."""
        return self

    # Memory and streams.

    @property
    def storage(self) -> Arrays:
        """The library that allocates what a graph keeps."""
        return self

    def wait_for_storage(self) -> None:
        """Call after `storage` has read this library's arrays. Their owner knows nothing of another library's
        stream, and could reuse them too early."""
        stream = None if self.storage is self else self.storage.stream()
        if stream is not None:
            stream.synchronize()

    def untraced(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which new arrays are ordinary and on this device, whatever transform is running."""
        return contextlib.nullcontext()

    def stream(self) -> Stream | None:
        """The caller's CUDA stream as a CuPy stream; None on the host."""
        return None

    def keep_for(self, x: Array, stream: Stream, own_stream: Stream) -> None:
        """Once `x`, which was made on `own_stream`, is freed, its memory must wait for the work on `stream`."""
        raise NotImplementedError

    def exportable(self, x: Array) -> Array:
        """`x` in a form that another library can take by DLPack."""
        return x

    def address(self, x: Array) -> int:
        raise NotImplementedError

    def contiguous(self, x: Array) -> Array:
        """`x`, or a copy if kernels cannot read it in place: they want rows compact and aligned."""
        raise NotImplementedError

    def adopt(self, x: Array) -> Array:
        """A view of an index, float32 or float64 array of any library on this device."""
        raise NotImplementedError

    def to_numpy(self, x: Array) -> Array:
        raise NotImplementedError

    def from_numpy(self, x: Array) -> Array:
        return self.module.asarray(x)

    # New arrays.

    def empty(self, shape: Shape, dtype: str) -> Array:
        return self.module.empty(shape, self.native(dtype))

    def allocator(self, shape: Shape, dtype: str) -> Callable[[], Array]:
        """`empty`, with all that can be done beforehand done."""
        return functools.partial(self.empty, shape, dtype)

    def full(self, shape: Shape, value: float, dtype: str) -> Array:
        return self.module.full(shape, value, self.native(dtype))

    def number(self, value: float, dtype: str) -> Array:
        """One number as a `[1, 1, 1]` input of a kernel. It may be shared, so it must not reach a user."""
        return self.full((1, 1, 1), value, dtype)

    def arange(self, count: int) -> Array:
        return self.module.arange(count, dtype=self.native("int32"))

    def copy(self, x: Array) -> Array:
        return x.copy()

    def copy_into(self, targets: list[Array], sources: list[Array]) -> None:
        for target, source in zip(targets, sources):
            target[...] = source

    def searchsorted(self, ascending: Array, values: Array) -> Array:
        """How many entries of `ascending` are at most each value."""
        return self.module.searchsorted(ascending, values, side="right")

    # Arithmetic that gradient rules may use; `_operators.recorders` has a rule for each. `b` may be a Python number.

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x if x.shape == shape else x.reshape(shape)

    def astype(self, x: Array, dtype: str) -> Array:
        return x if self.dtype(x) == dtype else x.astype(self.native(dtype))

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        return self.module.broadcast_to(x, shape)

    def moveaxis(self, x: Array, source: int, destination: int) -> Array:
        return self.module.moveaxis(x, source, destination)

    def matmul(self, a: Array, b: Array) -> Array:
        """Of two matrices, or of two equal stacks of them."""
        return a @ b

    def add(self, a: Array, b: Array) -> Array:
        return a + b

    def mul(self, a: Array, b: Array) -> Array:
        return a * b

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return self.astype(self.module.where(condition, a, b), self.dtype(a))

    def sum(self, x: Array, axis: int) -> Array:
        return x.sum(axis)

    def rsqrt(self, x: Array) -> Array:
        return 1 / self.module.sqrt(x)

    def concat(self, arrays: list[Array], axis: int = 0) -> Array:
        return self.module.concatenate(arrays, axis)

    def rows(self, x: Array, start: int, stop: int) -> Array:
        return x[start:stop]
