"""What every back end offers."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnops._dtypes import ITEMSIZE

if TYPE_CHECKING:
    from gnnops._backends.layout import Layout
    from gnnops._library import Array, Library, Shape
    from gnnops._operators.base import Operator, Signature
    from gnnops._topology import Form

#: Takes the addresses and the scratch of `Launch.run`.
Runner = Callable[[list[int], int], None]
#: For sources and for targets: the smallest index if it is negative, and the largest; (0, -1) where there are none.
Ranges = tuple[tuple[int, int], ...]


class Launch:
    """An operator, compiled for one signature."""

    def __init__(self, op: Operator, signature: Signature) -> None:
        self.op, self.signature, self.results = op, signature, op.results(signature)
        #: With no heads or no width there is nothing to launch, and any result with entries is 0.
        self.featureless = 0 in op.widths(signature)
        self.row_bytes = [math.prod(r.tail) * ITEMSIZE[r.dtype] if r else 0 for r in self.results]

    def spans(self, rows: Sequence[int], addresses: list[int], names: Sequence[str]) -> list[tuple[int, int]]:
        """The address and bytes of each of these outputs that is present and not empty."""
        outputs = zip(self.op.outputs, self.results, self.row_bytes, addresses[len(self.op.inputs) :])
        found = ((at, rows[result.rows] * size) for name, result, size, at in outputs if result and name in names)
        return [span for span in found if span[1]]

    def to_clear(self, rows: Sequence[int], addresses: list[int]) -> list[tuple[int, int]]:
        """The outputs that kernels leave gaps in, where edges may have been dropped."""
        return self.spans(rows, addresses, self.op.outputs if self.featureless else self.op.per_edge)

    def scratch(self, topology: Any, xp: Library | None) -> int:
        """Bytes that `run` needs. Without `xp` this is a bound that follows from the graph's sizes alone."""
        return 0

    def run(self, topology: Any, xp: Library, rows: Sequence[int], addresses: list[int], scratch: int) -> None:
        """Fills the outputs. `addresses` holds the inputs' and then the outputs', 0 for the absent ones."""
        raise NotImplementedError

    def on(self, topology: Any, xp: Library, rows: Sequence[int]) -> Runner:
        """`run` for one graph, with all that can be done beforehand done. The caller keeps `topology` alive."""
        return functools.partial(self.run, topology, xp, rows)


class Backend:
    name: str
    #: Whether `Reduce.ordered` is understood.
    reads_row_order = True

    def bind(self, op: Operator, signature: Signature) -> Launch:
        raise NotImplementedError

    def pack(
        self, xp: Library, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        """The edges as int32 `[2, E]`, those out of range as -1; and their ranges, at least if `read`."""
        raise NotImplementedError

    def needs_forms(self, op: Operator, gas: bool) -> bool:
        """Whether `op` reads the sorted edges."""
        return any(step.sorted for step in op.passes())

    def sort_scratch(self, layout: Layout) -> int:
        return 0

    def sort(self, layout: Layout, src: int, dst: int, form: int, scratch: int, labels: int, stream: Any) -> None:
        """Fills `form` with the edges by (target, source, id). With `labels`, rows run label by label."""
        raise NotImplementedError

    def vote(self, xp: Library, form: Form, labels: Array, round: int) -> Array:
        """For each row, the commonest label among a sample of its columns."""
        raise NotImplementedError

    def threads(self) -> int:
        return 1

    def describe(self) -> dict[str, object]:
        return {}


class HostBackend(Backend):
    def pack(
        self, xp: Library, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        edges = xp.empty((2, len(dst)), "int32")
        edges[0], edges[1] = 0 if src is None else src, dst
        ranges = tuple((int(x.min()), int(x.max())) if x is not None and len(x) else (0, -1) for x in (src, dst))
        for x, (low, high), count in zip((src, dst), ranges, sizes):
            if low < 0 or high >= count:
                edges[:, (x < 0) | (x >= np.int64(count))] = -1
        return edges, ranges


def host_view(address: int, shape: Shape, dtype: str) -> Any:
    """Host memory as a NumPy array. bfloat16 comes as its bits."""
    size = math.prod(shape) * ITEMSIZE[dtype]
    dtype = "uint16" if dtype == "bfloat16" else dtype
    if not size:
        return np.empty(shape, dtype)
    memory: Any = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)
