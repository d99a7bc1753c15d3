"""A graph's edges as operators see them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gnnops._library import Array, Library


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
    #: The library that traces the edges; None where they are known.
    tracer: Library | None = None

    def reverse(self) -> Structure:
        raise NotImplementedError

    def ends(self, xp: Library) -> tuple[Array, Array]:
        """Sources and targets as int32."""
        raise NotImplementedError

    def csr(self, xp: Library) -> tuple[Array, Array, Array]:
        """`indptr`, sources and edge ids, by target. Dropped edges follow the last row."""
        raise NotImplementedError

    def prepare(self, xp: Library) -> None:
        """Sorts both directions now."""

    def clustered(self, xp: Library) -> Structure:
        raise ValueError("clustered() was called on traced edges; expected a graph built outside the trace")

    def with_loops(self, xp: Library) -> Structure:
        """The edges with their loops dropped, followed by one loop for each node."""
        xp = xp.base
        src, dst = self.ends(xp)
        nodes = xp.arange(self.num_dst)
        src, dst = xp.concat([xp.where(src != dst, src, -1), nodes]), xp.concat([dst, nodes])
        return xp.structure(src, dst, self.num_src, self.num_dst, self.gas, False)
