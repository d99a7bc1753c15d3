"""A graph's edges as operators see them."""

from __future__ import annotations

from typing import NamedTuple

from gnnops._arrays.arrays import Array, Arrays
from gnnops._structure.layout import Layout


class Sizes(NamedTuple):
    """All that a compiled program knows of a graph."""

    num_src: int
    num_dst: int
    num_edges: int
    gas: bool

    def reverse(self) -> Sizes:
        return self._replace(num_src=self.num_dst, num_dst=self.num_src)

    def layout(self, device: str, transposed: bool) -> Layout:
        """Of the edges sorted by target, or by source if `transposed`."""
        sizes = self.reverse() if transposed else self
        return Layout.of(device, sizes.num_dst, sizes.num_src, sizes.num_edges)


class Structure:
    """Who is joined to whom. `Topology` holds known edges; adapters subclass this for traced ones.

    An edge that was out of range is dropped: both of its ends read -1, it enters no row, and every
    per-edge result for it is 0.
    """

    num_src: int
    num_dst: int
    num_edges: int
    device: str
    #: Whether sums are scattered atomically over unsorted edges. Host back ends sort all the same.
    gas: bool
    #: Whether the host knows that no edge was dropped.
    complete = False
    #: Whether the edges are traced, and if so the library that traces them.
    tracer: Arrays | None = None
    #: Whether traced edges lead back to a `Topology`, and so to its caches, when an operator is launched.
    known_at_launch = False

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.num_src, self.num_dst, self.num_edges, self.gas)

    def reverse(self) -> Structure:
        raise NotImplementedError

    def ends(self, xp: Arrays) -> tuple[Array, Array]:
        """Sources and targets as int32."""
        raise NotImplementedError

    def csr(self, xp: Arrays) -> tuple[Array, Array, Array]:
        """`indptr`, sources and edge ids, by target. Dropped edges follow the last row."""
        raise NotImplementedError

    def known(self) -> Structure:
        """These edges as a `Topology` if their trace has ended, as in a graph that compiled code returned."""
        return self

    def prepare(self, xp: Arrays) -> Structure:
        """These edges, with both directions sorted."""
        return self
