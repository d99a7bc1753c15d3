"""Edges and weights held as tensors, which is how they pass through compilers and `vmap`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gnnops._libraries import library_of
from gnnops._library import Array, Library
from gnnops._structure import Structure
from gnnops._weights import Weights, hold
from gnnops.adapters.torch import _lookup, _modes
from gnnops.adapters.torch._normalised import Normalised

if TYPE_CHECKING:
    from gnnops._graph import Graph


class Lent(Weights):
    """A known graph's constant weights inside compiled code. Operators know them again by their address."""


class Traced(Structure):
    """`packed` is int32 `[2, E]`, and `sizes` counts the nodes that its two rows name."""

    def __init__(self, packed: Tensor, sizes: tuple[int, int], gas: bool, flipped: bool) -> None:
        self.packed, self.sizes, self.gas, self.flipped = packed, sizes, gas, flipped
        self.num_src, self.num_dst = (sizes[1], sizes[0]) if flipped else sizes
        self.num_edges, self.device = packed.shape[1], str(packed.device)

    @property
    def tracer(self) -> Library:  # type: ignore[override]
        return library_of(self.packed)

    def reverse(self) -> Traced:
        return Traced(self.packed, self.sizes, self.gas, not self.flipped)

    def ends(self, xp: Library) -> tuple[Array, Array]:
        return self.packed[int(self.flipped)], self.packed[int(not self.flipped)]

    def csr(self, xp: Library) -> tuple[Array, Array, Array]:
        return torch.ops.gnnops.csr(*arguments(self, xp))

    def gcn_operator(self, held: Weights | None, options: tuple[bool, bool, str]) -> Normalised | None:
        """The operator that finds GCN's weights at run time, if the graph's own are absent or constant."""
        return Normalised(*options) if held is None or isinstance(held, Lent) else None

    def settle(self, graph: Graph) -> None:
        """Makes an ordinary graph of one that compiled code has returned."""
        if not _modes.is_traced(self.packed):
            xp, held = self.tracer, graph._weights
            known = _lookup.topology_of(_modes.peeled(self.packed), *self.sizes, self.gas, self.flipped)
            weights = held and hold(xp, known, xp.astype(held.array, held.dtype))
            graph._fill(xp, known, weights, graph._pointers)


def arguments(structure: Any, xp: Library) -> tuple[Tensor, int, int, bool, bool]:
    """Known or traced edges as the registered operators take them."""
    if isinstance(structure, Traced):
        return structure.packed, *structure.sizes, structure.gas, structure.flipped
    return structure.edges.on(xp), *structure.edges.sizes, structure.gas, structure.flipped


def build(
    src: Tensor | None, dst: Tensor, num_src: int | None, num_dst: int | None, gas: bool, validate: bool
) -> Structure:
    """`Library.structure` for indices that only an operator may read."""
    if num_src is None or num_dst is None:
        ends = [dst] if src is None else [src, dst]
        if any(map(_modes.is_symbolic, ends)):
            name = "size" if src is None else "num_nodes"
            raise ValueError(f"{name} is None with indices that are traced or batched; expected a count")
        num_dst = max([0, *(int(end.max()) + 1 for end in ends if len(end))])
        num_src = 1 if src is None else num_dst
    packed = torch.ops.gnnops.pack(src, dst, num_src, num_dst, validate)
    if _modes.is_traced(packed):
        return Traced(packed, (num_src, num_dst), gas, False)
    return _lookup.topology_of(_modes.peeled(packed), num_src, num_dst, gas, False)  # a subclass unwrapped itself
