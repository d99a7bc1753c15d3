"""How `rgcn` keeps its matrices out of the traversal: each (relation, node) pair that occurs gets a row.

A relation *paired by target* reduces its edges into the rows, multiplies them, and adds each row to its target.
One *paired by source* copies each source to its row, multiplies, and then sums along its edges. Each relation
takes the way with fewer rows. In a knowledge graph most relations are many-to-one or one-to-many, so that
choice saves most of the products.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import capturing
from gnnops._backends.cuda import policy
from gnnops._graph.relation_tiles import Tiles, lay_out, running_total
from gnnops._operators.base import Library
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops._structure.types import EdgeTypes, KnownTypes, PlanSlot
from gnnops._structure.weights import KnownWeights, Weights

#: A traced graph of this size is more likely a fixed one than a batch, which has to be planned anew anyway.
_MANY_EDGES = 100_000


class Plan(NamedTuple):
    """Both structures list the graph's edges in their order. At its paired end, a pair keeps only its first edge."""

    #: From sources to rows.
    to_rows: Structure
    tiles: Tiles
    #: From rows to targets.
    to_targets: Structure
    #: By float type: each edge's share in a mean, which is 1 over the edges of its type that enter its target.
    shares: Mapping[str, Weights]
    #: 1 for an edge that is paired by source and 0 for the others, in float32. None if all are paired by target.
    by_source: Weights | None


class _Pairs:
    """The distinct (type, node) pairs among the edges. What it says of a dropped edge means nothing."""

    def __init__(self, xp: Library, nodes: Array, num_nodes: int, types: EdgeTypes) -> None:
        edge_type, num_edges = types.on(xp), nodes.shape[0]
        type_ptr, sorted_nodes, edge_ids = xp.structure(nodes, edge_type, num_nodes, types.count, False, False).csr(xp)
        _, _, position = xp.structure(None, edge_ids, 1, num_edges, False, False).csr(xp)  # inverts the order

        def changes(x: Array) -> Array:
            return x != xp.concat([xp.full((1,), -1, "int32"), x])[:-1]

        kept = xp.arange(num_edges) < type_ptr[-1:]  # dropped edges come last, and must join no pair
        starts_pair = changes(xp.where(kept, sorted_nodes, -1)) | changes(edge_type[edge_ids])
        #: For each position among the sorted edges, how many pairs start before it.
        self._started = running_total(xp, starts_pair)
        self._pair = self._started[1:][position] - 1
        first_pair = self._started[type_ptr]

        #: For each type, how many pairs it has.
        self.counts = first_pair[1:] - first_pair[:-1]
        #: For each edge, its pair's number within its type, and whether it is the pair's first edge.
        self.number, self.is_first = self._pair - first_pair[edge_type], starts_pair[position]

    def sizes(self, xp: Library) -> Array:
        """For each edge, how many edges its pair has."""
        start = xp.searchsorted(self._started, xp.arange(self._started.shape[0]))
        return (start[1:] - start[:-1])[self._pair]


def _make(xp: Library, graph: Structure, types: EdgeTypes, by_target: bool, dtype: str, exact: bool) -> Plan:
    """With `exact`, sizes are read from the device. Otherwise they are bounds, and none depends on the data."""
    (src, dst), edge_type = graph.ends(xp), types.on(xp)
    at_dst = _Pairs(xp, dst, graph.num_dst, types)
    counts, number, by_source = at_dst.counts, at_dst.number, None
    src_kept, dst_kept = src, xp.where(at_dst.is_first, dst, -1)
    if not by_target:
        at_src = _Pairs(xp, src, graph.num_src, types)
        fewer = at_src.counts < counts
        by_source = fewer[edge_type]
        counts, number = xp.where(fewer, at_src.counts, counts), xp.where(by_source, at_src.number, number)
        src_kept, dst_kept = xp.where(~by_source | at_src.is_first, src, -1), xp.where(by_source, dst, dst_kept)

    bound = min(graph.num_edges, graph.num_dst * types.count)
    tiles, first_row = lay_out(xp, counts, int(counts.sum()) if exact else bound, exact)
    row = first_row[edge_type] + number
    sizes = xp.astype(at_dst.sizes(xp), dtype)
    return Plan(
        xp.structure(src_kept, row, graph.num_src, tiles.num_rows, False, False),
        tiles,
        xp.structure(row, dst_kept, tiles.num_rows, graph.num_dst, False, False),
        {dtype: Weights(1 / xp.where(sizes > 0, sizes, 1), dtype)},
        None if by_source is None else Weights(xp.astype(by_source, "float32"), "float32"),
    )


def known_plan(slot: PlanSlot) -> Plan:
    """Made on first use, by the library that holds the types."""
    if slot.plan is None:
        storage = slot.types.library
        assert isinstance(storage, Library)
        if capturing(storage):
            raise ValueError(
                "graph has no plan for its types yet, and a CUDA graph is being captured; expected graph.prepare() "
                "to be called before the capture"
            )
        with storage.untraced():
            types = EdgeTypes(slot.types.on(storage), slot.count)
            exact = storage.device == "cpu" or policy.waits_for_exact_sizes(slot.topology.num_edges)
            # Fewer pairs would not lower a bound, so the choice of ends is then not worth its sorts.
            plan = _make(storage, slot.topology, types, slot.by_target or not exact, "float64", exact=exact)
            shares = KnownWeights(storage, plan.shares["float64"].array, "float64")
            by_source = plan.by_source and KnownWeights(storage, plan.by_source.array, "float32")
        slot.plan = plan._replace(shares={"float32": shares, "float64": shares}, by_source=by_source)
    return slot.plan


def plan_for(xp: Library, graph: Structure, types: EdgeTypes, by_target: bool, dtype: str) -> Plan:
    """With `by_target`, every relation is paired by target. The plan has shares in `dtype` at least."""
    if isinstance(types, KnownTypes) and isinstance(graph, Topology):
        return known_plan(types.slots[graph.flipped][by_target])
    if types.plan is not None:
        return types.plan
    if graph.num_edges >= _MANY_EDGES:
        warnings.warn(
            "rgcn plans a traced or captured graph on every call, which takes about ten times as long. If the graph "
            "is fixed, build it beforehand with Graph.with_types; under jax.jit, close over it too",
            stacklevel=2,
        )
    return _make(xp.base, graph, types, True, dtype, exact=False)


def prepare_plans(xp: Library, graph: Topology, types: KnownTypes) -> None:
    """Does all that `rgcn` would otherwise wait for on first use, whatever its arguments."""
    for plan in map(known_plan, types.slots[graph.flipped]):
        for structure in (plan.to_rows, plan.tiles.runs, plan.to_targets):
            structure.prepare(xp)
