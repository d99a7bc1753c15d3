"""Edges and weights held as tensors, which is how they pass through compilers and `vmap`."""

from __future__ import annotations

import torch
from torch import Tensor

from gnnops._arrays.arrays import Array, Arrays
from gnnops._runtime.adapters import library_of
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops.adapters.torch import _device, _modes
from gnnops.adapters.torch._edges import compiled


class Traced(Structure):
    """`packed` is int32 `[2, E]`, and `node_counts` has the number of nodes for each of its two rows."""

    known_at_launch = True

    def __init__(self, packed: Tensor, node_counts: tuple[int, int], gas: bool, flipped: bool) -> None:
        self.packed, self.node_counts, self.gas, self.flipped = packed, node_counts, gas, flipped
        self.num_src, self.num_dst = (node_counts[1], node_counts[0]) if flipped else node_counts
        self.num_edges, self.device = packed.shape[1], _device.name_of(packed.device)

    @property
    def tracer(self) -> Arrays:  # type: ignore[override]
        return library_of(self.packed)

    def reverse(self) -> Traced:
        return Traced(self.packed, self.node_counts, self.gas, not self.flipped)

    def ends(self, xp: Arrays) -> tuple[Array, Array]:
        return self.packed[int(self.flipped)], self.packed[int(not self.flipped)]

    def csr(self, xp: Arrays) -> tuple[Array, Array, Array]:
        return torch.ops.gnnops.csr(*arguments(self, xp))

    def known(self) -> Structure:
        if _modes.is_traced(self.packed):
            return self
        return compiled.topology_of(_modes.peeled(self.packed), *self.node_counts, self.gas, self.flipped)

    def prepare(self, xp: Arrays) -> Structure:
        known = self.known()
        return self if known is self else known.prepare(xp)


def arguments(structure: Structure, xp: Arrays) -> tuple[Tensor, int, int, bool, bool]:
    """Known or traced edges as the registered operators take them."""
    if isinstance(structure, Traced):
        return structure.packed, *structure.node_counts, structure.gas, structure.flipped
    assert isinstance(structure, Topology)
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
    return compiled.topology_of(_modes.peeled(packed), num_src, num_dst, gas, False)  # a subclass unwrapped itself
