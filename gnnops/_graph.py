"""The public `Graph`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from gnnops import _checks, _conversions
from gnnops._dtypes import accumulator
from gnnops._entry import entry
from gnnops._libraries import register_with_jax
from gnnops._library import Array, Library
from gnnops._operators.reduce import Degree
from gnnops._structure import Structure
from gnnops._topology import Topology
from gnnops._weights import ConstantWeights, Weights, hold


class Graph:
    """An immutable directed graph. Edge `e` runs from `src[e]` to `dst[e]`.

    It copies its arguments, sorts on first use, and serves every kind of array on its device. What it
    hands out are copies, of the kind of array that it was built from.

    Args:
        src, dst: integer arrays of one length.
        num_nodes: a count, or `(num_src, num_dst)` for a bipartite graph. By default the largest index plus 1.
        weight: constant edge weights, for `spmm`, `gcn_norm` and `gcn` where they get no `edge_weight`.
        strategy: `"gar"` sorts once and repeats bit for bit. `"gas"` adds atomically over unsorted edges
            on a GPU, for a graph that is used once.
        validate: False skips the range check and its wait for the device. Edges out of range are then
            dropped: their ends read -1 and their per-edge results are 0.
    """

    _library: Library
    _structure: Structure
    _weights: Weights | None
    #: `node_ptr` and `edge_ptr` of a batch.
    _pointers: tuple[Array, Array] | None
    #: GCN's constant weights, by options and type.
    _norms: dict[Any, Any]
    #: Launches that an adapter has made ready for this graph.
    _calls: dict[Any, Any]

    @entry
    def __init__(
        self,
        src: Array,
        dst: Array,
        num_nodes: int | tuple[int, int] | None = None,
        *,
        weight: Array = None,
        strategy: str = "gar",
        validate: bool = True,
    ) -> None:
        _checks.choice("strategy", strategy, ("gar", "gas"))
        _checks.flags(validate=validate)
        _checks.given(src=src, dst=dst)
        xp, (src, dst) = _checks.arrays(None, {"src": _checks.listed(src), "dst": _checks.listed(dst)})
        _checks.indices(xp, "src", src)
        _checks.indices(xp, "dst", dst)
        _checks.shape("dst", dst, "the shape of src", src.shape[0])
        structure = xp.structure(src, dst, *_sizes(num_nodes), strategy == "gas", bool(validate))
        self._fill(xp, structure, hold(xp, structure, weight), None)

    def _fill(self, xp: Library, structure: Structure, weights: Weights | None, pointers: Any) -> Graph:
        self._library, self._structure, self._weights, self._pointers = xp, structure, weights, pointers
        self._norms, self._calls = {}, {}
        if "jax" in sys.modules and "gnnops.adapters.jax" not in sys.modules:
            register_with_jax()
        return self

    @classmethod
    def _of(cls, xp: Library, structure: Structure, weights: Weights | None = None, pointers: Any = None) -> Graph:
        return cls.__new__(cls)._fill(xp, structure, weights, pointers)

    # Other layouts.

    @classmethod
    @entry
    def from_edge_index(
        cls, edge_index: Array, num_nodes: Any = None, *, flow: str = "source_to_target", **options: Any
    ) -> Graph:
        """From PyG's `[2, E]` layout. Row 0 sends to row 1, or the reverse with `flow="target_to_source"`.

        A pair of sizes is always `(num_src, num_dst)`. `options` are the constructor's.
        """
        return _conversions.from_edge_index(cls, edge_index, num_nodes, flow, options)

    @classmethod
    @entry
    def from_csr(cls, indptr: Array, indices: Array, num_src: int | None = None, **options: Any) -> Graph:
        """From rows of targets that list their sources. It is square unless `num_src` says otherwise."""
        return _conversions.from_csr(cls, indptr, indices, num_src, options)

    @classmethod
    @entry
    def from_scipy(cls, A: Any, **options: Any) -> Graph:
        """From a SciPy or CuPy sparse matrix, so that `spmm(graph, x)` is `A @ x`: `A[i, j]` is the edge j→i."""
        return _conversions.from_scipy(cls, A, options)

    @entry
    def to_scipy(self) -> Any:
        """The CSR matrix of `from_scipy`, SciPy's on the host and CuPy's on a GPU. Duplicate edges add up."""
        return _conversions.to_scipy(self)

    @classmethod
    @entry
    def batch(cls, graphs: Iterable[Graph]) -> Graph:
        """The disjoint union of square graphs, with `node_ptr` and `edge_ptr`."""
        return _conversions.batch(cls, graphs)

    # Sizes and arrays.

    @property
    def num_src(self) -> int:
        return self._structure.num_src

    @property
    def num_dst(self) -> int:
        return self._structure.num_dst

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

    def _hand_out(self, x: Array, dtype: str | None = None) -> Array:
        xp = self._library
        dtype = dtype or xp.index_type
        return xp.copy(x) if xp.dtype(x) == dtype else xp.astype(x, dtype)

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
    def weight(self) -> Array:
        """The constant edge weights, or None."""
        held = self._weights
        if held is None:
            return None
        xp = self._library
        if not isinstance(held, ConstantWeights):
            xp, _ = _checks.arrays(self._structure, {"weight": held.array})
        return xp.copy(xp.astype(held.on(xp, accumulator(held.dtype)), held.dtype))

    @property
    @entry
    def in_degree(self) -> Array:
        """How many edges enter each target."""
        xp = self._library
        return self._hand_out(xp.reshape(Degree()(xp, self._structure), (self.num_dst,)))

    @property
    @entry
    def out_degree(self) -> Array:
        """How many edges leave each source."""
        return self.reverse().in_degree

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

    @entry
    def csr(self) -> tuple[Array, Array, Array]:
        """`(indptr, indices, edge_ids)` by target, each row ordered by source and then by edge id."""
        indptr, indices, edge_ids = map(self._hand_out, self._structure.csr(self._library))
        return indptr, indices, edge_ids

    @entry
    def csc(self) -> tuple[Array, Array, Array]:
        """The same by source."""
        return self.reverse().csr()

    # Related graphs.

    @entry
    def reverse(self) -> Graph:
        """Every edge turned round. Shares the sorted forms."""
        return self._of(self._library, self._structure.reverse(), self._weights, self._pointers)

    @entry
    def with_weight(self, weight: Array) -> Graph:
        """The same edges with other constant weights, or with none. Shares the sorted forms."""
        weights = hold(self._library, self._structure, weight)
        return self._of(self._library, self._structure, weights, self._pointers)

    @entry
    def to(self, device: Any) -> Graph:
        """This graph on `"cpu"`, `"cuda"` or `"cuda:N"`. NumPy and CuPy graphs turn into each other."""
        return _conversions.move(self, device)

    @entry
    def prepare(self) -> Graph:
        """Sorts and plans both directions now, so that no later call waits for the device. Returns the graph."""
        _conversions.settle(self)
        xp, structure, weights = self._library, self._structure, self._weights
        structure.prepare(xp)
        if isinstance(weights, ConstantWeights) and isinstance(structure, Topology) and self.device != "cpu":
            weights.any_negative(xp)
            for transposed in (False, True):
                weights.first.in_row_order(structure.form(xp, transposed), xp)
        return self

    @entry
    def clustered(self) -> Graph:
        """The same graph and numbering, with rows scheduled by community so that gathers hit the cache."""
        _conversions.settle(self)
        return self._of(self._library, self._structure.clustered(self._library), self._weights, self._pointers)

    def __reduce__(self) -> tuple[Any, ...]:
        return _conversions.reduce(self)

    def __copy__(self) -> Graph:
        return self

    def __deepcopy__(self, memo: Any) -> Graph:
        return self  # nothing about it can change

    def __repr__(self) -> str:
        nodes = self.num_dst if self.num_src == self.num_dst else (self.num_src, self.num_dst)
        weighted = "" if self._weights is None else ", weighted"
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}{weighted}, device={self.device!r})"


def _sizes(num_nodes: Any) -> tuple[int | None, int | None]:
    if num_nodes is None:
        return None, None
    if not isinstance(num_nodes, tuple | list):
        count = _checks.count("num_nodes", num_nodes)
        return count, count
    if len(num_nodes) != 2:
        raise ValueError(f"num_nodes is {num_nodes!r}; expected a count or (num_src, num_dst)")
    return _checks.count("num_nodes[0]", num_nodes[0]), _checks.count("num_nodes[1]", num_nodes[1])


def structure_of(graph: Any) -> Structure:
    if not isinstance(graph, Graph):
        raise TypeError(f"graph is of type {type(graph).__name__}; expected a gnnops.Graph (see Graph.from_edge_index)")
    return graph._structure


def held_weight(graph: Graph, given: Array) -> Array:
    """The graph's weights if they are traced and will be used, so that their library has a say in the call."""
    held = graph._weights
    return held.array if given is None and type(held) is Weights else given
