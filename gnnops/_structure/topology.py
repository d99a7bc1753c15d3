"""One direction of a list of known edges: building it, sorting it and clustering it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.dtypes import LIMIT
from gnnops._arrays.owned import capturing
from gnnops._arrays.streams import Stream
from gnnops._structure.edge_list import EdgeList, SortedEdges, Sorter, SortJob
from gnnops._structure.layout import Layout
from gnnops._structure.structure import Structure

_ROUNDS = 4  # of label propagation


class IndexRangeError(ValueError):
    """An index names no node. Callers restate it in terms of their own arguments."""

    def __init__(self, name: str, found: int, count: int) -> None:
        expected = "2^31" if count >= LIMIT - 1 else count
        super().__init__(f"{name} holds {found}; expected indices of at least 0 and below {expected}")
        self.name, self.found, self.count = name, found, count

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.found, self.count)


class Topology(Structure):
    """An `EdgeList`, or with `flipped` its reverse."""

    def __init__(self, edges: EdgeList, gas: bool, flipped: bool = False) -> None:
        self.edges, self.gas, self.flipped = edges, gas, flipped
        # Dynamo traces this, and in PyTorch 2.11 it cannot index a tuple by a bool.
        self.num_src, self.num_dst = edges.sizes[::-1] if flipped else edges.sizes
        self.num_edges, self.device = edges.array.shape[1], edges.library.device
        self.complete = edges.complete

    @classmethod
    def build(
        cls,
        xp: Arrays,
        sorter: Sorter,
        src: Array,
        dst: Array,
        num_src: int | None,
        num_dst: int | None,
        gas: bool,
        validate: bool,
    ) -> Topology:
        """See `Library.structure`. Inferred sizes make a square graph unless there is no `src`."""
        inferred = num_dst is None
        sizes = (LIMIT - 1 if num_src is None else num_src, LIMIT - 1 if num_dst is None else num_dst)
        if (validate or inferred) and capturing(xp):
            raise ValueError(
                "the indices cannot be read during CUDA graph capture; expected a graph built beforehand, or "
                "validate=False together with the number of nodes"
            )
        array, ranges = sorter.pack(xp, src, dst, sizes, validate or inferred)
        complete = ranges is not None
        for name, (low, high, *_), count in zip(("src", "dst"), ranges or (), sizes):
            if low < 0 or high >= count:
                if validate or (inferred and high >= count):
                    raise IndexRangeError(name, low if low < 0 else high, count)
                complete = False
        if inferred:
            assert ranges is not None
            count = max(ranges[0].highest, ranges[1].highest, -1) + 1
            sizes = (1 if src is None else count, count)
        edges = EdgeList(xp, sorter, array, sizes, complete)
        edges.ranges = ranges or edges.ranges
        return cls(edges, gas)

    def reverse(self) -> Topology:
        return Topology(self.edges, self.gas, not self.flipped)

    def ends(self, xp: Arrays) -> tuple[Array, Array]:
        array = self.edges.on(xp)
        return array[int(self.flipped)], array[int(not self.flipped)]

    def end_addresses(self, stream: Stream | None) -> tuple[int, int]:
        first = self.edges.read_on(stream)
        second = first + 4 * self.num_edges
        return (second, first) if self.flipped else (first, second)

    def sorted_edges(self, xp: Arrays, transposed: bool = False) -> SortedEdges:
        """The edges sorted by target, or by source if `transposed`. Sorts on first use."""
        edges, by_source = self.edges, self.flipped != transposed
        if by_source not in edges.sorted:
            both = not edges.sorted and edges.sorter.sorts_both_directions(self.num_edges, edges.sizes)
            directions = (False, True) if both else (by_source,)
            for direction, found in zip(directions, _sort(xp.storage, edges, directions)):
                edges.sorted.setdefault(direction, found)  # threads that race here agree on one result
        return edges.sorted[by_source]

    def csr(self, xp: Arrays) -> tuple[Array, Array, Array]:
        return Topology(self.edges.natural or self.edges, self.gas, self.flipped).sorted_edges(xp).csr(xp)

    def prepare(self, xp: Arrays) -> Topology:
        self.sorted_edges(xp)
        self.sorted_edges(xp, transposed=True)
        return self

    def clustered(self, xp: Arrays) -> Topology:
        """The same edges, with rows that share neighbours scheduled next to each other."""
        xp, natural = xp.storage, Topology(self.edges.natural or self.edges, self.gas)
        sorter = self.edges.sorter

        def vote(labels: Array, transposed: bool, round: int) -> Array:
            edges = natural.sorted_edges(xp, transposed)
            edges.read_on(xp.stream())
            return sorter.vote(xp, edges, labels, round)

        with xp.untraced():
            sources = xp.arange(natural.num_src)
            for round in range(_ROUNDS):
                targets = vote(sources, False, round)
                sources = targets if self.num_src == self.num_dst else vote(targets, True, round)
            edges = EdgeList(xp, sorter, xp.copy(natural.edges.on(xp)), natural.edges.sizes, self.complete)
            edges.natural, edges.ranges = natural.edges, natural.edges.ranges
            for by_source, labels in ((False, targets), (True, sources)):
                edges.sorted[by_source] = _sort(xp, edges, (by_source,), labels)[0]
        return Topology(edges, self.gas, self.flipped)


def _sort(xp: Arrays, edges: EdgeList, directions: Sequence[bool], labels: Array = None) -> list[SortedEdges]:
    """Each of `directions` is whether rows are sources."""
    if capturing(xp) and not edges.captured:
        raise ValueError(
            "graph is not sorted yet, and a CUDA graph is being captured; expected graph.prepare() to be "
            "called before the capture"
        )
    stream, jobs, outs, scratches = xp.stream(), [], [], []
    with xp.untraced():
        for by_source in directions:
            topology = Topology(edges, False, by_source)
            layout = Layout.of(xp.device, topology.num_dst, topology.num_src, topology.num_edges)
            outs.append(xp.empty((layout.words,), "int32"))
            scratches.append(xp.empty((edges.sorter.sort_scratch(layout),), "uint8"))
            addresses = xp.address(outs[-1]), xp.address(scratches[-1]), 0 if labels is None else xp.address(labels)
            is_in_order = edges.is_in_order and not by_source
            jobs.append(SortJob(layout, *topology.end_addresses(stream), *addresses, is_in_order))
        edges.sorter.sort(jobs, stream)
    long_rows = [edges.ranges[not by_source].has_long_row for by_source in directions]
    return [SortedEdges(xp, out, job.layout, has_long_row) for out, job, has_long_row in zip(outs, jobs, long_rows)]
