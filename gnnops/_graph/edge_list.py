"""Known edges in memory, as listed and as sorted."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol, TypeAlias

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.owned import Owned
from gnnops._arrays.streams import Stream
from gnnops._graph.layout import Counts, Layout
from gnnops._graph.structure import Structure


class Range(NamedTuple):
    """What packing found at one end of the edges. The defaults are those of no edges."""

    #: The smallest index, if it is negative.
    lowest: int = 0
    highest: int = -1
    #: No index occurs more often than this. Only a GPU counts, and only for a small graph.
    degree_bound: int | None = None


#: Of sources and of targets.
Ranges: TypeAlias = tuple[Range, ...]


class SortedEdges(Owned):
    """The edges sorted by one end and planned, in one int32 array that `Layout` describes."""

    def __init__(self, xp: Arrays, array: Array, layout: Layout, counts: Counts) -> None:
        super().__init__(xp, array)
        self.layout = layout
        #: Knowing them makes grids exact, and saves a launch if there are no pieces.
        self.counts = counts

    def csr(self, xp: Arrays) -> tuple[Array, Array, Array]:
        words, at = self.on(xp), self.layout
        return words[at.indptr : at.indices], words[at.indices : at.edge_ids], words[at.edge_ids : at.words]


class Sorter(Protocol):
    """What a graph asks of its back end."""

    def pack(
        self, xp: Arrays, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        """The edges as int32 `[2, E]`, those out of range as -1; and their ranges, at least if `read`."""

    def sort_scratch(self, layout: Layout) -> int:
        """Bytes of working space for `sort`."""

    def sort(
        self, layout: Layout, src: int, dst: int, out: int, scratch: int, labels: int, stream: Stream | None
    ) -> None:
        """Fills `out` with the edges by (target, source, id). With `labels`, rows run label by label."""

    def vote(self, xp: Arrays, edges: SortedEdges, labels: Array, round: int) -> Array:
        """For each row, the commonest label among a sample of its columns."""


class EdgeList(Owned):
    """Sources and targets as int32 `[2, E]`, and all that is derived from them.

    Nothing that it keeps refers back to it, so its memory is freed as soon as its last graph is.
    """

    def __init__(self, xp: Arrays, sorter: Sorter, array: Array, sizes: tuple[int, int], complete: bool) -> None:
        super().__init__(xp, array)
        self.sorter, self.sizes = sorter, sizes
        #: Whether the host knows that no edge was dropped. On a GPU, finding out took a wait for the device.
        self.complete = complete
        #: `Range.degree_bound` of sources and of targets.
        self.degree_bounds: tuple[int | None, ...] = (None, None)
        #: By whether rows are sources.
        self.sorted: dict[bool, SortedEdges] = {}
        #: `_runtime/execute.py` keeps its prepared launches here.
        self.launches: dict[Hashable, Any] = {}
        #: `_functions/normalisation.py` keeps GCN's weights here, for a graph without weights of its own.
        self.normalised: dict[Hashable, Any] = {}
        #: `_compiler/schedule/chunks.py` keeps runs of these edges here, as structures of their own.
        self.chunks: dict[Hashable, Structure] = {}
        #: The edges with one loop at each node, by strategy.
        self.looped: dict[bool, Structure] = {}
        #: For clustered edges, the same edges with rows in their natural order.
        self.natural: EdgeList | None = None
        if array.shape[1]:
            EDGE_LISTS[self.address] = self


#: Live edge lists by address, for adapters that can pass only arrays to their operators.
EDGE_LISTS: weakref.WeakValueDictionary[int, EdgeList] = weakref.WeakValueDictionary()
