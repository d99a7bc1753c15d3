"""Known edges in memory, as listed and as sorted."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.owned import Owned
from gnnops._arrays.streams import Stream
from gnnops._structure.layout import Layout
from gnnops._structure.structure import Structure


class Range(NamedTuple):
    """What packing found at one end of the edges. The defaults are those of no edges."""

    #: The smallest index, if it is negative.
    lowest: int = 0
    highest: int = -1
    #: False if a GPU counted, and no index occurs so often that its row will be split.
    has_long_row: bool = True
    #: On a GPU, a hash of the indices.
    digest: int | None = None


#: Of sources and of targets.
Ranges: TypeAlias = tuple[Range, ...]
#: Edges as int32 `[2, E]`, those out of range as -1; and their ranges, if they were read.
Packed: TypeAlias = tuple[Array, Ranges | None]


class SortJob(NamedTuple):
    """The addresses for sorting edges by (target, source, id)."""

    layout: Layout
    src: int
    dst: int
    out: int
    scratch: int
    #: If given, rows run label by label.
    labels: int = 0
    #: Whether the edges are known to be sorted already.
    is_in_order: bool = False


class SortedEdges(Owned):
    """The edges sorted by one end and planned, in one int32 array that `Layout` describes."""

    def __init__(self, xp: Arrays, array: Array, layout: Layout, has_long_row: bool = True) -> None:
        super().__init__(xp, array)
        self.layout = layout
        #: As in `Range`. Without one, a GPU saves a launch in each pass.
        self.has_long_row = has_long_row

    def csr(self, xp: Arrays) -> tuple[Array, Array, Array]:
        words, at = self.on(xp), self.layout
        return words[at.indptr : at.indices], words[at.indices : at.edge_ids], words[at.edge_ids : at.words]


class Sorter(Protocol):
    """What a graph asks of its back end."""

    def pack(self, xp: Arrays, src: Array, dst: Array, sizes: tuple[int, int], read: bool) -> Packed:
        """Copies the edges. On a GPU, `read` waits for their ranges; the host always gives them."""

    def sorts_both_directions(self, edges: int, sizes: tuple[int, int]) -> bool:
        """Whether the second direction costs nothing beside the first."""

    def sort_scratch(self, layout: Layout) -> int:
        """Bytes of working space for `sort`."""

    def sort(self, jobs: Sequence[SortJob], stream: Stream | None) -> None:
        """Fills each job's `out`. There are two jobs only if it `sorts_both_directions`."""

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
        #: What packing found, or as little as is known without it.
        self.ranges: Ranges = (Range(), Range())
        #: Whether the edges are known to be listed by (target, source), with none dropped.
        self.is_in_order = False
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
