"""The sizes and arrays that a `Graph` hands out."""

from __future__ import annotations

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._graph.types import traced_types
from gnnops._operators.degree import Degree
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._runtime.graph_state import GraphState
from gnnops._structure.structure import Structure
from gnnops._structure.weights import KnownWeights


class GraphMembers(GraphState):
    @property
    def num_src(self) -> int:
        return self._structure.num_src

    @property
    def num_dst(self) -> int:
        return self._structure.num_dst

    @property
    def num_nodes(self) -> int:
        """Of a square graph."""
        if self.num_src != self.num_dst:
            raise ValueError(f"num_nodes was read on the bipartite {self!r}; expected num_src or num_dst")
        return self.num_dst

    @property
    def shape(self) -> tuple[int, int]:
        """`(num_dst, num_src)`: that of the matrix in `graph @ x`."""
        return self.num_dst, self.num_src

    @property
    def num_edges(self) -> int:
        return self._structure.num_edges

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self._structure.device

    @property
    def strategy(self) -> str:
        return "gas" if self._structure.gas else "gar"

    def _hand_out(self, indices: Array) -> Array:
        xp = self._library
        return xp.copy(indices) if xp.dtype(indices) == xp.index_type else xp.astype(indices, xp.index_type)

    @property
    @entry
    def src(self) -> Array:
        return self._hand_out(self._structure.ends(self._library)[0])

    @property
    @entry
    def dst(self) -> Array:
        return self._hand_out(self._structure.ends(self._library)[1])

    @property
    @entry
    def edge_index(self) -> Array:
        """`[2, E]`, as in PyG: the sources, and then the targets."""
        xp = self._library
        return self._hand_out(xp.reshape(xp.concat(list(self._structure.ends(xp))), (2, self.num_edges)))

    @property
    @entry
    def weight(self) -> Array:
        """The constant edge weights, or None."""
        weights = self._weights
        if weights is None:
            return None
        xp = self._library
        if not isinstance(weights, KnownWeights):
            xp, _ = checks.arrays(self._structure, {"weight": weights.array})
        return xp.copy(xp.astype(weights.on(xp, accumulator(weights.dtype)), weights.dtype))

    @property
    @entry
    def edge_type(self) -> Array:
        """Each edge's type, or None."""
        if self._types is None:
            return None
        traced = traced_types(self)
        xp = self._library if traced is None else checks.arrays(self._structure, {"edge_type": traced})[0]
        return xp.copy(xp.astype(self._types.on(xp), xp.index_type))

    @property
    def num_types(self) -> int | None:
        """None for a graph without types."""
        return None if self._types is None else self._types.count

    def _degree(self, structure: Structure) -> Array:
        xp = self._library
        return self._hand_out(xp.reshape(Degree()(xp, structure), (structure.num_dst,)))

    @property
    @entry
    def in_degree(self) -> Array:
        """How many edges enter each target."""
        return self._degree(self._structure)

    @property
    @entry
    def out_degree(self) -> Array:
        """How many edges leave each source."""
        return self._degree(self._structure.reverse())

    @property
    @entry
    def node_ptr(self) -> Array:
        """Where each graph of a batch starts among the nodes, and where the last ends; None outside a batch."""
        return self._pointers and self._hand_out(self._pointers[0])

    @property
    @entry
    def edge_ptr(self) -> Array:
        """The same among the edges."""
        return self._pointers and self._hand_out(self._pointers[1])

    def _sorted(self, structure: Structure) -> tuple[Array, Array, Array]:
        indptr, indices, edge_ids = map(self._hand_out, structure.csr(self._library))
        return indptr, indices, edge_ids

    @entry
    def csr(self) -> tuple[Array, Array, Array]:
        """`(indptr, indices, edge_ids)` by target, each row ordered by source and then by edge id."""
        return self._sorted(self._structure)

    @entry
    def csc(self) -> tuple[Array, Array, Array]:
        """The same by source."""
        return self._sorted(self._structure.reverse())
