"""Known edges in memory, and their sorted forms."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from gnnops import _backends
from gnnops._backends.layout import Layout
from gnnops._dtypes import LIMIT
from gnnops._owned import Owned, capturing
from gnnops._structure import Structure

if TYPE_CHECKING:
    from gnnops._library import Array, Library

_ROUNDS = 4  # of label propagation


class IndexRangeError(ValueError):
    """An index names no node. Callers restate it in terms of their own arguments."""

    def __init__(self, name: str, found: int, count: int) -> None:
        expected = "2^31" if count >= LIMIT - 1 else count
        super().__init__(f"{name} holds {found}; expected indices of at least 0 and below {expected}")
        self.name, self.found, self.count = name, found, count

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.found, self.count)


class Form(Owned):
    """The edges sorted by one end and planned, in one int32 array that `Layout` describes."""

    def __init__(self, xp: Library, array: Array, layout: Layout, counts: tuple[int, ...] | None) -> None:
        super().__init__(xp, array)
        self.layout = layout
        #: The plan's header, where the host has read it. It makes grids exact and saves a launch.
        self.counts = counts

    def csr(self, xp: Library) -> tuple[Array, Array, Array]:
        words, at = self.on(xp), self.layout
        return words[at.indptr : at.indices], words[at.indices : at.edge_ids], words[at.edge_ids : at.words]


class Edges(Owned):
    """Sources and targets as int32 `[2, E]`, with all that both directions share."""

    def __init__(self, xp: Library, array: Array, sizes: tuple[int, int], complete: bool) -> None:
        super().__init__(xp, array)
        self.sizes = sizes
        #: Whether the host knows that no edge was dropped. On a GPU that took a wait, so more are allowed.
        self.complete = complete
        self.forms: dict[bool, Form] = {}
        #: What launches have worked out for each direction and strategy, for as long as they live.
        self.schedules: dict[tuple[bool, bool], weakref.WeakKeyDictionary[Any, Any]] = {}
        self.looped: dict[bool, Structure] = {}
        #: For clustered edges, the same edges with rows in their natural order.
        self.natural: Edges | None = None
        if array.shape[1]:
            EDGES[self.address] = self


#: Live edge lists by address, for adapters that can pass only arrays to their operators.
EDGES: weakref.WeakValueDictionary[int, Edges] = weakref.WeakValueDictionary()


class Topology(Structure):
    """One direction of an `Edges`."""

    def __init__(self, edges: Edges, gas: bool, flipped: bool = False) -> None:
        self.edges, self.gas, self.flipped = edges, gas, flipped
        self.num_src, self.num_dst = edges.sizes[flipped], edges.sizes[not flipped]
        self.num_edges, self.device = edges.array.shape[1], edges.library.device
        self.complete, self.is_clustered = edges.complete, edges.natural is not None

    @classmethod
    def build(
        cls,
        xp: Library,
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
        array, ranges = _backends.select(xp.device).pack(xp, src, dst, sizes, validate or inferred)
        complete = ranges is not None
        for name, (low, high), count in zip(("src", "dst"), ranges or (), sizes):
            if low < 0 or high >= count:
                if validate or (inferred and high >= count):
                    raise IndexRangeError(name, low if low < 0 else high, count)
                complete = False
        if inferred:
            assert ranges is not None
            count = max(ranges[0][1], ranges[1][1], -1) + 1
            sizes = (1 if src is None else count, count)
        return cls(Edges(xp, array, sizes, complete), gas)

    @property
    def schedules(self) -> weakref.WeakKeyDictionary[Any, Any]:
        kept, key = self.edges.schedules, (self.flipped, self.gas)
        return kept[key] if key in kept else kept.setdefault(key, weakref.WeakKeyDictionary())

    def reverse(self) -> Topology:
        return Topology(self.edges, self.gas, not self.flipped)

    def ends(self, xp: Library) -> tuple[Array, Array]:
        array = self.edges.on(xp)
        return array[int(self.flipped)], array[int(not self.flipped)]

    def end_addresses(self, stream: Any) -> tuple[int, int]:
        first = self.edges.read_on(stream)
        second = first + 4 * self.num_edges
        return (second, first) if self.flipped else (first, second)

    def form(self, xp: Library, transposed: bool = False) -> Form:
        """The edges sorted by target, or by source if `transposed`. Sorts on first use."""
        by_source = self.flipped != transposed
        form = self.edges.forms.get(by_source)
        if form is None:
            # Threads that race here sort twice and then agree on one result.
            form = Topology(self.edges, self.gas, by_source)._sort(xp.storage, None)
            form = self.edges.forms.setdefault(by_source, form)
        return form

    def _sort(self, xp: Library, labels: Array) -> Form:
        if capturing(xp) and not self.edges.captured:
            raise ValueError(
                "graph is not sorted yet, and a CUDA graph is being captured; expected graph.prepare() to be "
                "called before the capture"
            )
        backend, stream = _backends.select(self.device), xp.stream()
        layout = Layout.of(self.device, self.num_dst, self.num_src, self.num_edges)
        with xp.plain():
            words = xp.empty((layout.words,), "int32")
            scratch = xp.empty((backend.sort_scratch(layout),), "uint8")
            addresses = xp.address(words), xp.address(scratch), 0 if labels is None else xp.address(labels)
            backend.sort(layout, *self.end_addresses(stream), *addresses, stream)
            # A wait, once for each direction, and only where validation has already cost one.
            read = stream is not None and self.complete
            counts = tuple(words[: layout.plan].tolist()) if read else None
        return Form(xp, words, layout, counts)

    def csr(self, xp: Library) -> tuple[Array, Array, Array]:
        return Topology(self.edges.natural or self.edges, self.gas, self.flipped).form(xp).csr(xp)

    def prepare(self, xp: Library) -> None:
        self.form(xp)
        self.form(xp, transposed=True)

    def clustered(self, xp: Library) -> Topology:
        xp, natural = xp.storage, Topology(self.edges.natural or self.edges, self.gas)
        backend = _backends.select(self.device)

        def vote(labels: Array, transposed: bool, round: int) -> Array:
            form = natural.form(xp, transposed)
            form.read_on(xp.stream())
            return backend.vote(xp, form, labels, round)

        with xp.plain():
            sources = xp.arange(natural.num_src)
            for round in range(_ROUNDS):
                targets = vote(sources, False, round)
                sources = targets if self.num_src == self.num_dst else vote(targets, True, round)
            edges = Edges(xp, xp.copy(natural.edges.on(xp)), natural.edges.sizes, self.complete)
            edges.natural = natural.edges
            for by_source, labels in ((False, targets), (True, sources)):
                edges.forms[by_source] = Topology(edges, self.gas, by_source)._sort(xp, labels)
        return Topology(edges, self.gas, self.flipped)

    def with_loops(self, xp: Library) -> Structure:
        storage = xp.base.storage
        looped = self.edges.looped.get(self.gas)
        if looped is None:
            with storage.plain():
                looped = Structure.with_loops(Topology(self.edges, self.gas), storage)
            if not capturing(storage):
                self.edges.looped[self.gas] = looped
        return looped.reverse() if self.flipped else looped
