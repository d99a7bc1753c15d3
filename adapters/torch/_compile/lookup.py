"""From the tensors that a registered operator is given back to edges that are already sorted.

Compiled code reuses and overwrites its buffers without a version bump, so neither the identity nor the
version of an index tensor says that it is unchanged. Indices are recognised by their contents instead,
and sorted edges never share memory with a tensor that compiled code may write to.
"""

from __future__ import annotations

import weakref

import torch
from torch import Tensor, UntypedStorage

from gnnops._arrays.owned import capturing
from gnnops._graph.edge_list import EDGE_LISTS, EdgeList
from gnnops._graph.topology import IndexRangeError, Topology
from gnnops._operators.base import Library
from gnnops._runtime.adapters import library_of
from gnnops._runtime.libraries import EagerLibrary

_KEPT = 4  # edge lists, for each index tensor and among the recent ones
_RECENT_EDGES = 2**24

#: What each living result of `pack` is a copy of.
_copies: weakref.WeakKeyDictionary[UntypedStorage, EdgeList] = weakref.WeakKeyDictionary()
#: What was built from each living index tensor, newest first.
_built: weakref.WeakKeyDictionary[UntypedStorage, list[EdgeList]] = weakref.WeakKeyDictionary()
#: For indices that compiled code computes afresh, and the same, at every step.
_recent: list[EdgeList] = []


def _recognise(xp: Library, src: Tensor | None, dst: Tensor, sizes: tuple[int, int], validate: bool) -> EdgeList:
    """These edges, as an earlier call built them if one did."""
    # A replay may find other indices in the same memory, so it must repeat the sort.
    recording = capturing(xp)
    built = EagerLibrary.structure(xp, src, dst, *sizes, False, validate and not recording)  # type: ignore[arg-type]
    assert isinstance(built, Topology)
    fresh = built.edges
    if recording or not (validate or xp.device == "cpu"):
        return fresh  # comparing would wait for the device
    source = dst.untyped_storage()
    own = _built.get(source, [])
    edges = next((old for old in dict.fromkeys((*own, *_recent)) if _equal(xp, old, fresh)), fresh)
    _built[source] = _promoted(edges, own)
    recent = _promoted(edges, _recent)
    while sum(kept.array.shape[1] for kept in recent) > _RECENT_EDGES:
        recent.pop()
    _recent[:] = recent
    return edges


def _equal(xp: Library, old: EdgeList, new: EdgeList) -> bool:
    if (old.library, old.sizes, old.array.shape) != (new.library, new.sizes, new.array.shape):
        return False
    return bool((old.on(xp.storage) == new.array).all())


def _promoted(edges: EdgeList, kept: list[EdgeList]) -> list[EdgeList]:
    return [edges, *(other for other in kept if other is not edges)][:_KEPT]


def pack(src: Tensor | None, dst: Tensor, num_src: int, num_dst: int, validate: bool) -> Tensor:
    """A new int32 `[2, E]` tensor of these edges, which `topology_of` knows for as long as it lives."""
    xp = library_of(dst)
    try:
        edges = _recognise(xp, src, dst, (num_src, num_dst), validate)
    except IndexRangeError as error:  # the function that would have restated it returned while tracing
        raise IndexRangeError("index" if src is None else error.name, error.found, error.count) from None
    packed = torch.clone(edges.on(xp))
    _copies[packed.untyped_storage()] = edges
    return packed


def topology_of(packed: Tensor, num_src: int, num_dst: int, gas: bool, flipped: bool) -> Topology:
    """The sizes are those of the rows of `packed` as they lie, whatever `flipped` says."""
    sizes = num_src, num_dst
    edges = EDGE_LISTS.get(packed.data_ptr()) or _copies.get(packed.untyped_storage())
    if edges is None or (edges.sizes, edges.array.shape) != (sizes, packed.shape) or not packed.is_contiguous():
        # The graph has died, or the tensor was copied: by offloading, saving or `vmap`.
        edges = _recognise(library_of(packed), packed[0], packed[1], sizes, False)
    return Topology(edges, gas, flipped)
