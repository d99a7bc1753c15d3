"""How `rgcn` keeps its matrices out of the traversal: each (relation, node) pair that occurs gets a row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import capturing
from gnnops._functions.tiles import Tiles, lay_out, running_total
from gnnops._graph.structure import Structure
from gnnops._graph.topology import Topology
from gnnops._graph.types import EdgeTypes, KnownTypes, PlanSlot
from gnnops._graph.weights import KnownWeights, Weights
from gnnops._operators.base import Library


class Plan(NamedTuple):
    #: Whether a pair's node is the source of its edges rather than their target.
    by_source: bool
    #: The graph's edges, in their order, with the paired end replaced by the pair's row.
    edges: Structure
    #: For each pair, an edge from its row to its node.
    pairs: Structure
    tiles: Tiles
    #: By float type: each edge's share in a mean, which is 1 over the edges of its type that enter its target.
    shares: Mapping[str, Weights]


class _Pairs:
    """The distinct (type, node) pairs among the edges, numbered in that order.

    No size here depends on the data but `count`, which is read from the device if `exact` and is otherwise a bound.
    """

    def __init__(self, xp: Library, nodes: Array, num_nodes: int, types: EdgeTypes, exact: bool) -> None:
        self._xp, edge_type, num_edges = xp, types.on(xp), nodes.shape[0]
        by_type = xp.structure(nodes, edge_type, num_nodes, types.count, False, False)
        type_ptr, self._nodes, self._edge_ids = by_type.csr(xp)
        self._num_kept = type_ptr[-1:]

        def changes(x: Array) -> Array:
            return x != xp.concat([xp.full((1,), -1, "int32"), x])[:-1]

        is_first = changes(self._nodes) | changes(edge_type[self._edge_ids])
        #: For each position among the sorted edges, how many pairs start before it.
        self._started = running_total(xp, is_first & (xp.arange(num_edges) < self._num_kept))
        #: Where each type starts among the pairs.
        self.indptr = self._started[type_ptr]
        self.count = int(self.indptr[-1]) if exact else min(num_edges, num_nodes * types.count)

    def of_edges(self) -> Array:
        """Each edge's pair, in the caller's order. For a dropped edge it is the last pair, or -1."""
        xp, num_edges = self._xp, self._edge_ids.shape[0]
        _, _, position = xp.structure(None, self._edge_ids, 1, num_edges, False, False).csr(xp)  # the inverse order
        return self._started[1:][position] - 1

    def nodes_and_sizes(self) -> tuple[Array, Array]:
        """Each pair's node and its number of edges. A spare pair has no edges, and any node."""
        xp = self._xp
        start = xp.astype(xp.searchsorted(self._started, xp.arange(self.count + 1)) - 1, "int32")
        start = xp.where(start < self._num_kept, start, self._num_kept)
        return _padded(xp, self._nodes)[start[:-1]], start[1:] - start[:-1]


def _padded(xp: Library, x: Array) -> Array:
    """`x` and then -1, so that even an empty `x` can be read at its length and at -1."""
    return xp.concat([x, xp.full((1,), -1, xp.dtype(x))])


def _make(xp: Library, graph: Structure, types: EdgeTypes, by_target: bool, dtype: str, exact: bool) -> Plan:
    src, dst = graph.ends(xp)
    pairs = _Pairs(xp, dst, graph.num_dst, types, exact)
    pair_of_edge = pairs.of_edges()
    nodes, sizes = pairs.nodes_and_sizes()
    shares = 1 / xp.astype(_padded(xp, xp.where(sizes > 0, sizes, 1))[pair_of_edge], dtype)

    others = pairs if by_target else _Pairs(xp, src, graph.num_src, types, exact)
    by_source = bool(others.count < pairs.count)
    if by_source:
        pairs, pair_of_edge, (nodes, _) = others, others.of_edges(), others.nodes_and_sizes()

    tiles, row_of_pair = lay_out(xp, pairs.indptr, pairs.count, exact)
    row, num_rows = _padded(xp, row_of_pair)[pair_of_edge], tiles.num_rows
    complete = exact and graph.complete  # a dropped edge keeps an end of -1, and so is dropped again
    if by_source:
        edges = xp.structure(row, dst, num_rows, graph.num_dst, False, complete)
    else:
        edges = xp.structure(src, row, graph.num_src, num_rows, False, complete)
    to_nodes = xp.structure(row_of_pair, nodes, num_rows, graph.num_src if by_source else graph.num_dst, False, exact)
    return Plan(by_source, edges, to_nodes, tiles, {dtype: Weights(shares, dtype)})


def known_plan(slot: PlanSlot) -> Plan:
    """Made on first use, by the library that holds the types."""
    if slot.plan is None:
        storage = slot.types.library
        if capturing(storage):
            raise ValueError(
                "graph has no plan for its types yet, and a CUDA graph is being captured; expected graph.prepare() "
                "to be called before the capture"
            )
        assert isinstance(storage, Library)
        with storage.untraced():
            types = EdgeTypes(slot.types.on(storage), slot.count)
            plan = _make(storage, slot.topology, types, slot.by_target, "float64", exact=True)
            shares = KnownWeights(storage, plan.shares["float64"].array, "float64")
        slot.plan = plan._replace(shares={"float32": shares, "float64": shares})
    return slot.plan


def plan_for(xp: Library, graph: Structure, types: EdgeTypes, by_target: bool, dtype: str) -> Plan:
    """Pairs by whichever end gives fewer rows, unless `by_target` is set. Shares are needed in `dtype`."""
    if isinstance(types, KnownTypes) and isinstance(graph, Topology):
        return known_plan(types.slots[graph.flipped][by_target])
    return types.plan or _make(xp.base, graph, types, by_target, dtype, exact=False)


def prepare_plans(xp: Library, graph: Topology, types: KnownTypes) -> None:
    """Does all that `rgcn` would otherwise wait for on first use, whatever its arguments."""
    for plan in map(known_plan, types.slots[graph.flipped]):
        for structure in (plan.edges, plan.pairs, plan.tiles.runs):
            structure.prepare(xp)
