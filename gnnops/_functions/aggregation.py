"""Message passing without attention."""

from __future__ import annotations

import math

from gnnops._arrays.arrays import Array
from gnnops._graph.graph import Graph, structure_of
from gnnops._graph.reductions import REDUCTIONS, one_head, reduce_neighbours, reduced
from gnnops._operators.reduce import EdgeMap, Reduce
from gnnops._operators.softmax import Softmax
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._runtime.prepared import prepared


@entry
@prepared
def spmm(
    graph: Graph,
    x: Array,
    edge_weight: Array = None,
    *,
    reduce: str = "sum",
    self_weight: Array = None,
    return_arg: bool = False,
    initial: float | None = None,
) -> Array:
    """`out[i] = reduce(w[e] * x[src[e]]) + self_weight[i] * x[i]`, over the edges that enter `i`.

    Args:
        x: `[num_src, ...]`. Sum, max and min also take int32 and int64, exactly.
        edge_weight: `[E]`, or `[E, H]` with `x` of `[num_src, H, D]`. By default the graph's weights, or 1.
        reduce: "sum", "mean" (by the edge count), "max" or "min". A row without edges gives 0.
        self_weight: `[N]` or `[N, H]`. Goes with a sum on a square graph.
        return_arg: also return the winning edge of a max or min: the earliest on a tie, -1 in an empty row.
        initial: joins every row's max or min, so an empty row gives it. It wins ties, and its winning edge is -1.
    """
    structure_of(graph)
    return reduce_neighbours(graph, x, edge_weight, reduce, self_weight, return_arg, initial)


@entry
@prepared
def aggregate(
    graph: Graph,
    x: Array,
    edge_x: Array,
    *,
    combine: str = "add",
    activation: str | None = None,
    reduce: str = "sum",
    initial: float | None = None,
) -> Array:
    """`out[i] = reduce(activation(x[src[e]] + edge_x[e]))`, as in GINE and SchNet.

    Args:
        x: `[num_src, ...]`, or None to reduce `edge_x` alone.
        edge_x: `[E, ...]`, with the trailing shape of `x`.
        combine: "add", or "mul" for the product.
        activation: None or "relu".
        reduce: "sum", "mean", "max" or "min". All but the mean also take int32 and int64.
        initial: as in `spmm`.
    """
    structure = structure_of(graph)
    checks.choice("combine", combine, ("add", "mul"))
    checks.choice("activation", activation, (None, "relu"))
    checks.choice("reduce", reduce, REDUCTIONS)
    checks.given(edge_x=edge_x)
    xp, (x, edge_x) = checks.arrays(structure, {"x": x, "edge_x": edge_x})
    dtype, (x, edge_x) = checks.features(xp, {"x": x, "edge_x": edge_x}, reduce)
    checks.shape("x", x, "[num_src, ...]", structure.num_src, ...)
    checks.shape("edge_x", edge_x, "[num_edges, ...]", structure.num_edges, *([...] if x is None else x.shape[1:]))
    op = Reduce(
        reduce, "mul" if x is None else combine, activation == "relu", initial=checks.initial(initial, reduce, dtype)
    )
    return reduced(xp, op, structure, tuple(edge_x.shape[1:]), one_head(xp, x), None, one_head(xp, edge_x), None)


@entry
@prepared
def sddmm(graph: Graph, src_x: Array, dst_x: Array, op: str = "dot") -> Array:
    """`out[e] = op(src_x[src[e]], dst_x[dst[e]])`, in the caller's edge order.

    Args:
        src_x, dst_x: `[num_src, ...]` and `[num_dst, ...]`, with one trailing shape.
        op: "dot" over the last axis, or "add", "sub" or "mul".
    """
    structure = structure_of(graph)
    checks.choice("op", op, ("dot", "add", "sub", "mul"))
    checks.given(src_x=src_x, dst_x=dst_x)
    xp, (src_x, dst_x) = checks.arrays(structure, {"src_x": src_x, "dst_x": dst_x})
    dtype, (src_x, dst_x) = checks.features(xp, {"src_x": src_x, "dst_x": dst_x})
    checks.shape("src_x", src_x, "[num_src, ...]", structure.num_src, *([None] if op == "dot" else []), ...)
    tail = tuple(src_x.shape[1:])
    checks.shape("dst_x", dst_x, "[num_dst, ...]", structure.num_dst, *tail)
    heads = (math.prod(tail[:-1]), tail[-1]) if op == "dot" else (1, math.prod(tail))
    src_x, dst_x = (xp.reshape(x, (x.shape[0], *heads)) for x in (src_x, dst_x))
    out = EdgeMap(op)(xp, structure, src_x=src_x, dst_x=dst_x)
    return xp.astype(xp.reshape(out, (structure.num_edges, *(tail[:-1] if op == "dot" else tail))), dtype)


@entry
@prepared
def edge_softmax(graph: Graph, scores: Array) -> Array:
    """The softmax of `scores`, `[E, ...]`, over each target's edges.

    A score of -inf gets weight 0, and a row of nothing but -inf gives zeros.
    """
    structure = structure_of(graph)
    xp, (scores,) = checks.arrays(structure, {"scores": scores})
    checks.features(xp, {"scores": scores})
    checks.shape("scores", scores, "[num_edges, ...]", structure.num_edges, ...)
    return xp.reshape(Softmax()(xp, structure, scores=one_head(xp, scores)), tuple(scores.shape))
