"""From the tensors that a registered operator is given back to the shared graphs.

Compiled code overwrites its buffers without counting the write. So indices are recognised here by their values alone,
and a graph never shares memory with a tensor that compiled code may write to.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from gnnops._arrays.owned import capturing
from gnnops._runtime.adapters import library_of
from gnnops._runtime.libraries import EagerLibrary
from gnnops._structure.edge_list import EDGE_LISTS
from gnnops._structure.topology import IndexRangeError, Topology

from .contents import unseen
from .index import Index, indices_of
from .memos import remember

_RECENT_LISTS, _RECENT_EDGES = 4, 2**24

#: What each living result of `pack` is a copy of.
_copies: weakref.WeakKeyDictionary[UntypedStorage, Topology] = weakref.WeakKeyDictionary()
#: Keeps the indices that compiled code computes afresh, and the same, at every step. The newest come first.
_recent: list[list[Index]] = []


def _recognise(src: Tensor | None, dst: Tensor, sizes: tuple[int, int], validate: bool) -> Topology:
    xp: Any = library_of(dst)

    def build(validate: bool) -> Any:
        return EagerLibrary.structure(xp, src, dst, *sizes, False, validate)

    # A replay may find other indices in the same memory, and reading them on a GPU waits for the device.
    if capturing(xp) or not (validate or xp.device == "cpu"):
        return build(False)
    with unseen():
        ends = indices_of([dst] if src is None else [src, dst], trusts_versions=False)
    recent = [ends, *(other for other in _recent if other != ends)][:_RECENT_LISTS]
    while sum(other[0].count for other in recent) > _RECENT_EDGES:
        recent.pop()
    _recent[:] = recent
    fits = all(end.fits(size) for end, size in zip(ends[::-1], sizes[::-1]))
    if fits and src is not None:
        return ends[1].graph_from(ends[0], *sizes)._structure  # type: ignore[return-value]
    if validate and not fits:
        return build(True)  # which raises
    return remember(ends[-1].memo_with(ends[0]), (src is None, sizes), lambda: build(False))


def pack(src: Tensor | None, dst: Tensor, num_src: int, num_dst: int, validate: bool) -> Tensor:
    """A new int32 `[2, E]` tensor of these edges, which `topology_of` knows for as long as it lives."""
    try:
        topology = _recognise(src, dst, (num_src, num_dst), validate)
    except IndexRangeError as error:  # the function that would have restated it returned while tracing
        raise IndexRangeError("index" if src is None else error.name, error.found, error.count) from None
    packed = torch.stack(topology.ends(library_of(dst)))
    _copies[packed.untyped_storage()] = topology
    return packed


def topology_of(packed: Tensor, num_src: int, num_dst: int, gas: bool, flipped: bool) -> Topology:
    """The sizes are those of the rows of `packed` as they lie, whatever `flipped` says."""
    edges = EDGE_LISTS.get(packed.data_ptr())
    known = Topology(edges, gas) if edges else _copies.get(packed.untyped_storage())
    if known is None or known.sizes[:3] != (num_src, num_dst, packed.shape[1]) or not packed.is_contiguous():
        # The graph has died, or the tensor was copied: by offloading, saving or `vmap`.
        known = _recognise(packed[0], packed[1], (num_src, num_dst), False)
    return Topology(known.edges, gas, known.flipped != flipped)
