"""Vectors of indices, and the graphs between them. Equal vectors share one `Index`, and so its sorted edges."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops import Graph
from gnnops._arrays.dtypes import INTEGERS, LIMIT
from gnnops._arrays.owned import Owned
from gnnops._backends.selection import select
from gnnops._graph.constructors import rows_of
from gnnops._runtime.adapters import adapter_named, library_of
from gnnops._structure.edge_list import EdgeList, Range
from gnnops._structure.topology import Topology
from gnnops._structure.types import KnownTypes

from .. import _device, _modes
from . import contents
from .contents import Contents, unseen
from .memos import Memo, memo_of, recorded, remember

_TYPES = {getattr(torch, name) for name in INTEGERS}
#: An index may outlive the tensors that held it, and then be met again. On a GPU, packing gives the digest.
_by_digest: weakref.WeakValueDictionary[Hashable, Index] = weakref.WeakValueDictionary()


class Index:
    """A private copy of one row number for each edge: row `row` of the int32 matrix `copy`."""

    def __init__(self, copy: Owned, row: int, found: Range) -> None:
        self._copy, self._row, self._range = copy, row, found
        self._library = adapter_named("PyTorch").library_on(copy.library.device)
        self.count = copy.array.shape[1]
        self._memo: Memo = {}
        self._with: weakref.WeakKeyDictionary[Index | Graph, Memo] = weakref.WeakKeyDictionary()

    @property
    def values(self) -> Tensor:
        """As int32. They must not reach a user."""
        matrix = self._copy.on(self._library)
        return remember(self._memo, "values", lambda: matrix[self._row])

    def memo_with(self, other: Index | Graph) -> Memo:
        """For what also depends on a second index, or on a graph."""
        return self._with.setdefault(other, {})

    def current(self) -> Tensor:
        """As int64, for PyTorch to gather by. On a GPU it prefers the user's own, which are never out of date."""
        vector = contents.unchanged_vector(self)
        return (self.values if vector is None else vector).long()

    def fits(self, rows: int) -> bool:
        """Whether every entry names one of `rows` rows, counting from the start."""
        return self._range.lowest >= 0 and self._range.highest < rows < LIMIT

    def degree(self, rows: int) -> Tensor:
        """How often each row is named."""

        def make() -> Tensor:
            if not _device.is_on_gpu(self.values):
                return torch.bincount(self.values, minlength=rows)
            one = self.values.new_ones(1, dtype=torch.int64)  # `bincount` would wait for the device
            return one.new_zeros(rows).index_add_(0, self.values, one.expand(self.count))

        return remember(self._memo, ("degree", rows), make)

    def with_stand_ins(self, table: Tensor) -> Tensor:
        """`table`, with a named row in the place of those that are never named."""
        rows = len(table)

        def make() -> Tensor | None:
            is_named = self.degree(rows) > 0
            if not _device.is_on_gpu(is_named) and is_named.all():
                return None
            return torch.where(is_named, torch.arange(rows, device=is_named.device), self.values[0])

        chosen = remember(self._memo, ("stand-ins", rows), make)
        return table if chosen is None else table.index_select(0, chosen)

    def paired_with(self, other: Index, other_rows: int) -> Index:
        """Each edge's row in a table that has one for every pair of rows."""

        def make() -> Index:
            storage, pairs = self._library.storage, torch.add(other.values, self.values, alpha=other_rows)
            highest = self._range.highest * other_rows + other._range.highest
            return Index(Owned(storage, storage.adopt(pairs[None])), 0, Range(0, highest, self._range.has_long_row))

        return remember(self.memo_with(other), ("pairs", other_rows), make)

    def graph_from(self, src: Index, num_src: int, num_dst: int) -> Graph:
        """The edges from `src` to these targets. Both must fit."""
        return remember(self.memo_with(src), (num_src, num_dst), lambda: self._graph(src, num_src, num_dst))

    def _graph(self, src: Index, num_src: int, num_dst: int) -> Graph:
        xp, are_packed = self._library, src._copy is self._copy and src is not self
        if (are_packed and self._row == 0) or (num_dst, num_src) in src._with.get(self, {}):
            return src.graph_from(self, num_dst, num_src).reverse()
        storage, backend, sizes = xp.storage, select(xp.device), (num_src, num_dst)
        if are_packed:
            array = self._copy.on(storage)
        else:
            with storage.untraced():
                ends = (end._copy.on(storage)[end._row] for end in (src, self))
                array, _ = backend.pack(storage, *ends, sizes, False)  # type: ignore[call-arg]
        edges = EdgeList(storage, backend, array, sizes, complete=True)
        edges.ranges = src._range, self._range
        return Graph._of(xp, Topology(edges, False))

    def has_graph_from(self, src: Index) -> bool:
        """Whether `graph_from(src, ...)` was asked for before."""
        return any(isinstance(kept, Graph) for kept in self._with.get(src, {}).values())

    def as_types_of(self, graph: Graph, count: int) -> Graph:
        """`graph`, which has dropped no edge, with these rows as its edges' types. They must fit `count`."""

        def make() -> Graph:
            storage, topology = self._library.storage, graph._structure
            assert isinstance(topology, Topology)
            types = KnownTypes(storage, topology, storage.adopt(self.values.clone()), count)
            return graph._of(graph._library, topology, graph._weights, graph._pointers, types)

        return remember(self.memo_with(graph), count, make)


def _read(vectors: Sequence[Tensor]) -> list[Index]:
    """Copies the vectors, two at a time as the ends of a list of edges. On a GPU it waits once for their ranges."""
    xp = library_of(vectors[0])
    storage, found = xp.storage, []
    with storage.untraced():
        arrays = [storage.adopt(vector) for vector in vectors]
        lists = [*zip(arrays[::2], arrays[1::2]), *[(None, arrays[-1])] * (len(arrays) % 2)]
        for ends, (packed, ranges) in zip(lists, select(xp.device).pack_all(storage, lists, (LIMIT - 1,) * 2, True)):
            assert ranges is not None
            if any(end.lowest < 0 or end.highest >= LIMIT - 1 for end in ranges):  # which dropped the edge at both ends
                packed[0], packed[1] = 0 if ends[0] is None else ends[0], ends[1]
                ranges = tuple(end._replace(has_long_row=True) for end in ranges)
            copy = Owned(storage, packed)
            found += [Index(copy, row, ranges[row]) for row in (0, 1) if ends[row] is not None]
    if xp.device == "cpu":
        return found
    errors = contents.watch_of(vectors[0]).errors
    return [_by_digest.setdefault((xp, errors, index.count, index._range.digest), index) for index in found]


def indices_of(vectors: Sequence[Tensor], owner: object = None, trusts_versions: bool = True) -> list[Index]:
    """The `Index` of each integer vector. It lasts as long as `owner`, by default the vector's memory.

    Call it within `unseen`. Without `trusts_versions`, vectors on a GPU are always read, which waits.
    """
    if not trusts_versions and _device.is_on_gpu(vectors[0]):
        indices = _read(vectors)
        for vector, index in zip(vectors, indices):
            contents.hold(None, vector, index)
        return indices
    found = [contents.find(vector, owner) for vector in vectors]
    for met in filter(None, found):
        met.index = met.index or _by_digest.get(met.digest)
    if all(known and known.index for known in found):
        return [known.index for known in found]  # type: ignore[union-attr]
    indices = []
    for vector, known, index in zip(vectors, found, _read(vectors)):
        if known is None:
            known = Contents(index._copy, index._row)
            if index.fits(LIMIT - 1):  # or else the copy would not compare equal
                contents.note(vector, known, owner)
        known.index = known.index or index
        if known.digest is not None:
            _by_digest[known.digest] = known.index
        indices.append(known.index)
    return indices


def index_of(vector: Tensor, others: Sequence[Tensor] = ()) -> Index:
    """The `Index` of a vector that may be one end of a list of edges.

    The other end is read or compared along with it: the other half of its memory, or else one of `others`.
    """
    with unseen():
        known = contents.find(vector)
        if known and known.index and not _device.is_on_gpu(vector):
            return known.index
        ends = _both_rows(vector) or [x for x in others if is_vector(x, vector)][:4]
        if known and known.index:
            for end in ends:
                contents.find(end)
            return known.index
        at = next((at for at, end in enumerate(ends) if end.is_set_to(vector)), None)
        return indices_of(ends)[at] if at is not None else indices_of([vector, *ends])[0]


def _both_rows(vector: Tensor) -> Sequence[Tensor]:
    """The rows of the `[2, E]` or `[E, 2]` tensor that fills the memory of `vector`, if it is one of them."""
    count, step = len(vector), vector.stride(0)
    gap = count if step == 1 else 1
    is_half = vector.untyped_storage().nbytes() == 2 * vector.nbytes
    if not (is_half and step in (1, 2) and vector.storage_offset() in (0, gap)):
        return ()
    return vector.as_strided((2, count), (gap, step), 0).unbind()


def is_vector(x: Any, like: Tensor) -> bool:
    """Whether `x` is a plain vector of integers, of the length and on the device of `like`."""
    if type(x) is not Tensor or x.layout is not torch.strided or x.dtype not in _TYPES:
        return False
    return x.shape == (like.shape[-1],) and x.device == like.device


@_modes.hidden_from_dynamo
def graph_of(
    ends: Any,
    sizes: tuple[int, int],
    build: Callable[[bool], Graph],
    owner: Any = None,
    types: Tensor | None = None,
) -> Graph | None:
    """The shared graph of `ends`, a `[2, E]` tensor or a pair of vectors; None if they are traced or malformed.

    `build(validate)` makes a graph that is not shared. It serves to word the error for an index out of range, and
    during the capture of a CUDA graph, which cannot read the indices. `types` are read along with the ends.
    """
    if not (ends is owner and ends.is_cpu and _modes.is_direct((ends,))) or _device.is_on_gpu(ends):
        return _graph_of(ends, sizes, build, owner, types)
    # The usual call on the host is the same tensor again. One hash is then all that a small layer can afford.
    memo, now = memo_of(owner), (sizes, contents.digest(ends))
    seen, graph = memo.get("latest", (None, None))
    if seen != now:
        graph = _graph_of(ends, sizes, build, owner, types)
        memo["latest"] = now, graph
    return graph


def _graph_of(ends: Any, sizes: tuple[int, int], build: Callable[[bool], Graph], owner: object, types: Any) -> Any:
    tensors = [ends] if isinstance(ends, Tensor) else ends
    if any(map(_modes.is_traced, tensors)) or (isinstance(ends, Tensor) and ends.shape[:-1] != (2,)):
        return None
    with unseen():
        src, dst = _modes.peeled(ends).unbind() if isinstance(ends, Tensor) else map(_modes.peeled, ends)
        if not (dst.ndim == 1 and is_vector(src, dst) and is_vector(dst, src)):
            return None
        if (during_capture := recorded()) is None:
            beside = [types] if _device.is_on_gpu(dst) and is_vector(types, dst) and contents.is_constant(types) else []
            sources, targets, *_ = indices_of([src, dst, *beside], owner)
            if sources.fits(sizes[0]) and targets.fits(sizes[1]):
                return targets.graph_from(sources, *sizes)
    if during_capture is None:
        return build(True)
    return contents.remember_for([src, dst], sizes, lambda: build(False))


def graph_of_rows(indptr: Tensor, indices: Tensor, num_src: int, owner: object) -> Graph:
    """The shared graph of a CSR matrix whose rows are targets."""

    def build(validate: bool) -> Graph:
        return Graph.from_csr(indptr, indices, num_src, validate=validate)

    def make() -> Graph:
        if recorded() is not None:
            return build(False)
        rows = rows_of(library_of(indptr), indptr, len(indices), True)
        return graph_of((indices, rows), (num_src, len(indptr) - 1), build, owner) or build(True)

    is_traced = torch.compiler.is_compiling() or not (contents.is_constant(indptr) and contents.is_constant(indices))
    return build(True) if is_traced else contents.remember_for([indices, indptr], ("rows", num_src), make)


def register(edge_index: Tensor, graph: Graph) -> None:
    """Makes `graph`, which has dropped no edge and may be sorted already, the shared graph of an equal `edge_index`.

    It does not wait for the device.
    """
    topology = graph._structure
    assert isinstance(topology, Topology) and topology.complete
    edges, rows = topology.edges, (1, 0) if topology.flipped else (0, 1)
    ends = [Index(edges, row, edges.ranges[row]._replace(highest=edges.sizes[row] - 1)) for row in rows]
    with unseen():
        for at, vector in enumerate(edge_index.unbind()):
            known = contents.find(vector) or contents.note(vector, Contents(edges, rows[at]))
            ends[at] = known.index = known.index or ends[at]
    shared = Graph._of(ends[1]._library, Topology(edges, False, topology.flipped))
    ends[1].memo_with(ends[0]).setdefault((graph.num_src, graph.num_dst), shared)
