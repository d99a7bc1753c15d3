"""Products with one matrix for each type of edge, or for each run of rows."""

from __future__ import annotations

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._graph.constructors import checked_indptr
from gnnops._graph.graph import Graph, structure_of
from gnnops._graph.reductions import REDUCTIONS, factor, one_head
from gnnops._graph.relation_plan import Plan, plan_for
from gnnops._graph.relation_tiles import Tiles, lay_out, multiply
from gnnops._graph.types import traced_types, types_of
from gnnops._graph.weights import given_or_traced, own_weights
from gnnops._operators.base import Library
from gnnops._operators.reduce import SUM, Reduce
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._structure.structure import Structure
from gnnops._structure.weights import Weights

#: The reductions that do not commute with a product, and so have to come before it.
NONLINEAR = ("max", "min")


def _result_width(x: Array, weight: Array, meaning: str, count: int) -> int:
    """Checks `weight`, which has `count` matrices, against `x`."""
    if len(weight.shape) != 4:
        checks.shape("weight", weight, f"[{meaning}, width of x, width of the result]", count, x.shape[1], None)
        return weight.shape[2]
    checks.shape("weight", weight, f"[{meaning}, blocks, block rows, block columns]", count, None, None, None)
    _, blocks, depth, width = weight.shape
    if blocks * depth != x.shape[1]:
        raise ValueError(f"weight has {blocks} blocks of {depth} rows; expected {x.shape[1]} in all, the width of x")
    return blocks * width


def _column(xp: Library, weights: Weights, dtype: str) -> Array:
    array = own_weights(xp, weights, dtype)
    return xp.reshape(array, (array.shape[0], 1))


def _edge_factors(xp: Library, plan: Plan, edge_weight: Array, reduce: str, dtype: str) -> tuple[Array, Array]:
    """The weights of the edges to the rows and of those to the targets: `[E, 1]`, or None for 1."""
    before, after = edge_weight, None
    if edge_weight is not None and plan.by_source is not None:
        # An edge's own weight belongs on the side where its pair keeps all its edges.
        by_source = _column(xp.base, plan.by_source, "float32") > 0
        before, after = xp.where(~by_source, edge_weight, 1), xp.where(by_source, edge_weight, 1)
    if reduce == "mean":
        shares = _column(xp, plan.shares[dtype], dtype)
        after = shares if after is None else xp.mul(after, shares)
    return before, after


@entry
def rgcn(graph: Graph, x: Array, weight: Array, edge_weight: Array = None, *, reduce: str = "mean") -> Array:
    """`out[i] = sum over r of reduce(w[e] * x[src[e]], over the edges of type r that enter i) @ weight[r]`.

    Args:
        graph: has types; see `Graph.with_types`.
        x: `[num_src, D]`.
        weight: `[num_types, D, F]`, or `[num_types, B, D/B, F/B]` for `B` diagonal blocks.
        edge_weight: `[E]`. By default the graph's weights, or 1.
        reduce: "sum", "mean" (by the count of those edges), "max" or "min".
    """
    structure, types = structure_of(graph), types_of(graph, "rgcn")
    checks.choice("reduce", reduce, REDUCTIONS)
    checks.given(x=x, weight=weight)
    named = {"x": x, "weight": weight, "edge_weight": given_or_traced(graph, edge_weight)}
    xp, (x, weight, given, _) = checks.arrays(structure, {**named, "edge_type": traced_types(graph)})
    dtype, (x, weight) = checks.features(xp, {"x": x, "weight": weight})
    checks.shape("x", x, "[num_src, width]", structure.num_src, None)
    width, wide = _result_width(x, weight, "num_types", types.count), accumulator(dtype)
    if edge_weight is not None:
        edge_weight = factor(xp, "edge_weight", given, "num_edges", structure.num_edges, None, dtype)
    elif graph._weights is not None:
        edge_weight = _column(xp, graph._weights, wide)

    plan = plan_for(xp, structure, types, reduce in NONLINEAR, wide)
    before, after = _edge_factors(xp, plan, edge_weight, reduce, wide)
    gather = Reduce(reduce) if reduce in NONLINEAR else SUM
    rows = gather(xp, plan.to_rows, x=one_head(xp, xp.astype(x, wide)), weight=before)
    out = SUM(xp, plan.to_targets, x=multiply(xp, plan.tiles, rows, xp.astype(weight, wide)), weight=after)
    return xp.astype(xp.reshape(out, (structure.num_dst, width)), dtype)


def _padding(xp: Library, indptr: Array, entries: int) -> tuple[Tiles, Structure]:
    """The tiles for the runs of `indptr`, and an edge from each entry to its padded row."""
    indptr, entry = xp.astype(indptr.clip(0, entries), "int32"), xp.arange(entries)
    tiles, first_row = lay_out(xp, indptr[1:] - indptr[:-1], entries, exact=False)
    run = xp.searchsorted(indptr, entry) - 1
    row = xp.where((run >= 0) & (run < tiles.runs.num_src), (first_row - indptr)[run] + entry, -1)
    return tiles, xp.structure(entry, row, entries, tiles.num_rows, False, False)


def _known_padding(xp: Library, indptr: Array, entries: int) -> tuple[Tiles, Structure]:
    """The same outside any trace, so that compiled code does not repeat the work."""
    storage = xp.storage
    with xp.untraced(), storage.untraced():
        padding = _padding(storage, storage.adopt(xp.copy(indptr)), entries)
        xp.wait_for_storage()
    return padding


@entry
def segment_matmul(x: Array, indptr: Array, weight: Array, *, validate: bool = True) -> Array:
    """`out[indptr[r]:indptr[r + 1]] = x[indptr[r]:indptr[r + 1]] @ weight[r]`, for every `r`.

    Args:
        x: `[rows, D]`.
        indptr: starts at 0, never decreases, and ends at `len(x)`.
        weight: `[len(indptr) - 1, D, F]`, or diagonal blocks as in `rgcn`.
        validate: False skips the check of `indptr` and its wait for the device. Rows outside it give 0.
    """
    checks.flags(validate=validate)
    checks.given(x=x, indptr=indptr, weight=weight)
    indptr = checks.listed_beside(indptr, "x", x)
    xp, (x, indptr, weight) = checks.arrays(None, {"x": x, "indptr": indptr, "weight": weight})
    dtype, (x, weight) = checks.features(xp, {"x": x, "weight": weight})
    checks.shape("x", x, "[rows, width]", None, None)
    indptr = checked_indptr(xp.base, indptr, x.shape[0], validate)
    width, wide = _result_width(x, weight, "len(indptr) - 1", indptr.shape[0] - 1), accumulator(dtype)

    tiles, to_rows = (_padding if xp.base.is_traced(indptr) else _known_padding)(xp.base, indptr, x.shape[0])
    rows = SUM(xp, to_rows, x=one_head(xp, xp.astype(x, wide)))
    out = SUM(xp, to_rows.reverse(), x=multiply(xp, tiles, rows, xp.astype(weight, wide)))
    return xp.astype(xp.reshape(out, (x.shape[0], width)), dtype)
