"""The public `Graph`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._graph import constructors, pickling
from gnnops._graph.members import GraphMembers
from gnnops._graph.reductions import reduce_neighbours
from gnnops._graph.relation_plan import prepare_plans
from gnnops._graph.types import copied_types
from gnnops._graph.weights import copied_weights, with_structure
from gnnops._migrations.names import stored
from gnnops._runtime import checks
from gnnops._runtime.adapters import adapter_named
from gnnops._runtime.entry import entry
from gnnops._runtime.prepared import prepared
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops._structure.types import KnownTypes
from gnnops._structure.weights import KnownWeights


class Graph(GraphMembers):
    """An immutable directed graph. Edge `e` runs from `src[e]` to `dst[e]`.

    It copies its arguments, sorts on first use, and serves every kind of array on its device. What it
    hands out are copies, of the kind of array that it was built from.

    Args:
        src, dst: integer arrays of one length.
        num_nodes: a count, or `(num_src, num_dst)` for a bipartite graph. By default the largest index plus 1.
        weight: constant edge weights, for `spmm`, `gcn_norm`, `gcn` and `rgcn` where they get no `edge_weight`.
        strategy: `"gar"` sorts once and repeats bit for bit. `"gas"` adds atomically over unsorted edges
            on a GPU, for a graph that is used once.
        validate: False skips the range check and its wait for the device. Edges out of range are then
            dropped: their ends read -1 and their per-edge results are 0.
    """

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
        checks.choice("strategy", strategy, ("gar", "gas"))
        checks.flags(validate=validate)
        checks.given(src=src, dst=dst)
        xp, (src, dst) = checks.arrays(None, {"src": checks.listed(src), "dst": checks.listed(dst)})
        checks.indices(xp, "src", src)
        checks.indices(xp, "dst", dst)
        checks.shape("dst", dst, "the shape of src", src.shape[0])
        structure = xp.structure(src, dst, *_sizes(num_nodes), strategy == "gas", bool(validate))
        self._fill(xp, structure, copied_weights(xp, structure, weight), None, None)

    # Other layouts.

    @classmethod
    @entry
    def from_edge_index(
        cls, edge_index: Array, num_nodes: Any = None, *, flow: str = "source_to_target", **options: Any
    ) -> Graph:
        """From PyG's `[2, E]` layout. Row 0 sends to row 1, or the reverse with `flow="target_to_source"`.

        A pair of sizes is always `(num_src, num_dst)`. `options` are the constructor's.
        """
        return constructors.from_edge_index(cls, edge_index, num_nodes, flow, options)

    @classmethod
    @entry
    def from_csr(cls, indptr: Array, indices: Array, num_src: int | None = None, **options: Any) -> Graph:
        """From rows of targets that list their sources. It is square unless `num_src` says otherwise."""
        return constructors.from_csr(cls, indptr, indices, num_src, options)

    @classmethod
    @entry
    def from_scipy(cls, A: Any, **options: Any) -> Graph:
        """From a SciPy or CuPy sparse matrix, so that `spmm(graph, x)` is `A @ x`: `A[i, j]` is the edge j→i."""
        return constructors.from_scipy(cls, A, options)

    @classmethod
    @entry
    def from_networkx(cls, G: Any, weight: str | None = None, **options: Any) -> Graph:
        """From any NetworkX graph, as NumPy arrays. `u→v` stays `u→v`, and an undirected edge runs both ways.

        Nodes that are the integers 0 to N - 1 keep their numbers. Any others are numbered in the order of
        `G.nodes`. `weight` names an edge attribute, which is 1 where an edge lacks it.
        """
        return constructors.from_networkx(cls, G, weight, options)

    @entry
    def to_scipy(self) -> Any:
        """The CSR matrix of `from_scipy`, SciPy's on the host and CuPy's on a GPU. Duplicate edges add up."""
        return constructors.to_scipy(self)

    @classmethod
    @entry
    def batch(cls, graphs: Iterable[Graph]) -> Graph:
        """The disjoint union of square graphs, with `node_ptr` and `edge_ptr`."""
        return constructors.batch(cls, graphs)

    # Related graphs.

    @entry
    def reverse(self) -> Graph:
        """Every edge turned round. Shares the sorted edges."""
        return self._of(self._library, self._structure.reverse(), self._weights, self._pointers, self._types)

    @property
    def T(self) -> Graph:
        """`reverse()`."""
        return self.reverse()

    @entry
    def with_weight(self, weight: Array) -> Graph:
        """The same edges with other constant weights, or with none. Shares the sorted edges."""
        weights = copied_weights(self._library, self._structure, weight)
        return self._of(self._library, self._structure, weights, self._pointers, self._types)

    @entry
    def with_types(self, edge_type: Array, num_types: int | None = None) -> Graph:
        """The same edges with a type each, or with none. Shares the sorted edges.

        `edge_type` holds integers below `num_types`, which is by default the largest of them plus 1.
        """
        structure, types = copied_types(self._library, self._structure, edge_type, num_types)
        xp: Any = structure.tracer or self._library
        return self._of(xp, structure, self._weights, self._pointers, types)

    @entry
    def to(self, device: Any) -> Graph:
        """This graph on `"cpu"`, `"cuda"` or `"cuda:N"`. NumPy and CuPy graphs turn into each other."""
        return pickling.move(self, device)

    @entry
    def prepare(self) -> Graph:
        """Sorts and plans both directions now, so that no later call waits for the device. Returns the graph."""
        with_structure(self, self._structure.prepare(self._library))
        xp, topology, weights = self._library, self._structure, self._weights
        if isinstance(weights, KnownWeights) and isinstance(topology, Topology) and self.device != "cpu":
            weights.constant.any_negative(xp)
            for transposed in (False, True):
                weights.constant.in_row_order(xp, topology.sorted_edges(xp, transposed))
        if isinstance(self._types, KnownTypes) and isinstance(topology, Topology) and self.device != "cpu":
            prepare_plans(xp, topology, self._types)
        return self

    @entry
    def clustered(self) -> Graph:
        """The same graph and numbering, with rows scheduled by community so that gathers hit the cache."""
        topology = constructors.known_edges(self, "clustered()").clustered(self._library)
        return self._of(self._library, topology, self._weights, self._pointers, self._types)

    @entry
    @prepared
    def __matmul__(self, x: Array) -> Array:
        """`spmm(graph, x)`."""
        return reduce_neighbours(self, x)

    __array_ufunc__ = None  # or NumPy would take the graph in `x @ graph` for an array of one object

    def __reduce__(self) -> tuple[Any, ...]:
        saved = pickling.state(self)
        reduce = adapter_named(saved["library"]).reduce_graph
        return reduce(saved) if reduce else (restore, (saved,))

    def __copy__(self) -> Graph:
        return self

    def __deepcopy__(self, memo: Any) -> Graph:
        return self  # nothing about it can change

    def __repr__(self) -> str:
        nodes = self.num_dst if self.num_src == self.num_dst else (self.num_src, self.num_dst)
        weighted = "" if self._weights is None else ", weighted"
        typed = "" if self._types is None else f", num_types={self.num_types}"
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}{typed}{weighted}, device={self.device!r})"


def _sizes(num_nodes: Any) -> tuple[int | None, int | None]:
    if num_nodes is None:
        return None, None
    if not isinstance(num_nodes, tuple | list):
        count = checks.count("num_nodes", num_nodes)
        return count, count
    if len(num_nodes) != 2:
        raise ValueError(f"num_nodes is {num_nodes!r}; expected a count or (num_src, num_dst)")
    return checks.count("num_nodes[0]", num_nodes[0]), checks.count("num_nodes[1]", num_nodes[1])


def structure_of(graph: Any) -> Structure:
    if not isinstance(graph, Graph):
        raise TypeError(f"graph is of type {type(graph).__name__}; expected a gnnops.Graph (see Graph.from_edge_index)")
    return graph._structure


@stored
def restore(saved: dict[str, Any]) -> Graph:
    """Unpickles a graph."""
    return pickling.load(Graph, saved)
