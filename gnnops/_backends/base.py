"""What every back end offers. A back end sees addresses and streams, never an array library's own calls."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gnnops._arrays.arrays import Array, Arrays, Shape
from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._arrays.streams import Stream
from gnnops._operators.base import Operator
from gnnops._operators.declarations import EDGE, EDGE_AND_LOOP, Signature
from gnnops._structure.edge_list import EdgeList, Packed, Range, Sorter
from gnnops._structure.layout import Layout
from gnnops._structure.structure import Sizes
from gnnops._structure.topology import Topology


class SortedAt(NamedTuple):
    """Where one direction of sorted edges lies."""

    layout: Layout
    address: int
    #: False if the host knows that no row is split into pieces.
    has_long_row: bool = True


class GraphAt(NamedTuple):
    """Where a graph lies. Whoever launches keeps that memory alive, and orders the stream after its writes."""

    sizes: Sizes
    src: int
    dst: int
    #: By target and by source. Only the directions that `Launch.directions` names need to be there.
    sorted: tuple[SortedAt | None, ...]
    #: Whether no edge was dropped.
    complete: bool = False
    clustered: bool = False


class Schedule(NamedTuple):
    """A launch on one graph."""

    #: Takes the addresses of the inputs and then the outputs that are present, the scratch, and the stream.
    run: Callable[[list[int], int, Stream | None], None]
    #: Bytes. Host kernels allocate their own.
    scratch: int = 0


class Span(NamedTuple):
    """An output's place among a schedule's addresses, and its bytes."""

    position: int
    size: int


class Launch:
    """An operator for one signature, on graphs of any size."""

    def __init__(self, op: Operator, signature: Signature) -> None:
        self.op, self.signature = op, signature
        results = op.results(signature)
        #: The inputs that are present, and the outputs that are made.
        self.inputs = {name: entry for name, entry in zip(op.input_names, signature) if entry}
        self.outputs = {name: result for name, result in zip(op.output_names, results) if result}
        self.positions = {name: position for position, name in enumerate((*self.inputs, *self.outputs))}
        #: With no heads or no width there is nothing to launch, and any result with entries is 0.
        self.featureless = 0 in op.widths(signature)
        self._sorted = frozenset(step.transposed for step in op.passes(signature) if step.sorted)

    def directions(self, gas: bool) -> frozenset[bool]:
        """The sorted edges that it reads, each as whether its rows are sources."""
        return self._sorted

    def span(self, name: str, rows: Sequence[int]) -> Span:
        result = self.outputs[name]
        return Span(self.positions[name], rows[result.rows] * math.prod(result.tail) * ITEMSIZE[result.dtype])

    def to_clear(self, graph: GraphAt | None, rows: Sequence[int]) -> list[Span]:
        """The outputs that kernels may leave gaps in: no kernel visits a dropped edge."""
        if self.featureless:
            names = list(self.outputs)
        elif graph is None or graph.complete:
            return []
        else:
            names = [name for name, result in self.outputs.items() if result.rows in (EDGE, EDGE_AND_LOOP)]
        return [span for name in names if (span := self.span(name, rows)).size]

    def scratch_bound(self, sizes: Sizes) -> int:
        """Bytes that are enough for any graph of these sizes."""
        return 0

    def compile(self) -> None:
        """Builds ahead of time the kernel that a small graph would take. Any thread may call this."""

    def schedule(self, graph: GraphAt | None, rows: Sequence[int]) -> Schedule:
        """Compiles if need be. `rows` is what `row_counts` gives."""
        raise NotImplementedError


class Backend(Sorter):
    name: str
    #: Whether it runs the operators of `Operator.in_row_order`.
    reads_row_order: bool

    def bind(self, op: Operator, signature: Signature) -> Launch:
        raise NotImplementedError

    def pack_all(
        self, xp: Arrays, lists: Sequence[tuple[Array, Array]], sizes: tuple[int, int], read: bool
    ) -> list[Packed]:
        """`pack` for several (sources, targets). A GPU is waited for only once."""
        return [self.pack(xp, src, dst, sizes, read) for src, dst in lists]

    def join(self, members: Sequence[Topology]) -> EdgeList | None:
        """The union of square graphs that have dropped no edge; None if this back end has no kernel for it."""
        return None


class HostBackend(Backend):
    reads_row_order = True

    def pack(self, xp: Arrays, src: Array, dst: Array, sizes: tuple[int, int], read: bool) -> Packed:
        edges = xp.empty((2, len(dst)), "int32")
        edges[0] = 0 if src is None else src
        edges[1] = dst
        ranges = tuple(Range(int(x.min()), int(x.max())) if x is not None and len(x) else Range() for x in (src, dst))
        for x, (low, high, *_), count in zip((src, dst), ranges, sizes):
            if low < 0 or high >= count:
                edges[:, (x < 0) | (x >= np.int64(count))] = -1
        return edges, ranges

    def sort_scratch(self, layout: Layout) -> int:
        return 0

    def sorts_both_directions(self, edges: int, sizes: tuple[int, int]) -> bool:
        return False

    def threads(self) -> int:
        return 1

    def describe(self) -> dict[str, object]:
        return {}


def host_view(address: int, shape: Shape, dtype: str) -> Array:
    """Host memory as a NumPy array. bfloat16 comes as its bits."""
    size = math.prod(shape) * ITEMSIZE[dtype]
    dtype = "uint16" if dtype == "bfloat16" else dtype
    if not size:
        return np.empty(shape, dtype)
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)
