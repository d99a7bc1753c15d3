"""What the functions that reduce have in common, and the work of `spmm`, which `graph @ x` needs too."""

from __future__ import annotations

import math

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.dtypes import EXACT, accumulator
from gnnops._graph.weights import given_or_traced, own_weights
from gnnops._operators.base import Library
from gnnops._operators.reduce import Reduce
from gnnops._runtime import checks
from gnnops._runtime.graph_state import GraphState
from gnnops._structure.structure import Structure

REDUCTIONS = ("sum", "mean", "max", "min")


def reduction(reduce: str, return_arg: bool, initial: float | None, dtype: str) -> Reduce:
    checks.flags(return_arg=return_arg)
    if return_arg and reduce not in ("max", "min"):
        raise ValueError(f"return_arg is True with reduce={reduce!r}; expected 'max' or 'min'")
    return Reduce(reduce, arg=bool(return_arg), initial=checks.initial(initial, reduce, dtype))


def one_head(xp: Library, x: Array) -> Array:
    """`[rows, ...]` as `[rows, 1, width]`."""
    return None if x is None else xp.reshape(x, (x.shape[0], 1, math.prod(x.shape[1:])))


def reduced(xp: Library, op: Reduce, structure: Structure, tail: Shape, *inputs: Array) -> Array:
    """`op`'s result as `[num_dst, *tail]`, with the winning edges if it was asked for them."""
    out, arg = xp.apply(op, structure, *inputs, None)
    shape = (structure.num_dst, *tail)
    out = xp.reshape(out, shape)
    return (out, xp.astype(xp.reshape(arg, shape), xp.index_type)) if op.arg else out


def factor(xp: Library, name: str, w: Array, meaning: str, rows: int, heads: int | None, dtype: str) -> Array:
    """Weights as `[rows, 1]` or `[rows, heads]`. They may come with a trailing axis of 1."""
    w = checks.weights(xp, name, w, dtype, wide=True)
    shape = tuple(w.shape)
    if shape in ((rows,), (rows, 1), (rows, 1, 1)):
        return xp.reshape(w, (rows, 1))
    if heads is not None and shape in ((rows, heads), (rows, heads, 1)):
        return xp.reshape(w, (rows, heads))
    for_each_head = "; one for each head needs features of [N, H, D]"
    if heads is not None:
        for_each_head = f" or [{meaning}, heads] = [{rows}, {heads}]"
    raise ValueError(f"{name} has shape {shape}; expected [{meaning}] = [{rows}]{for_each_head}")


def reduce_neighbours(
    graph: GraphState,
    x: Array,
    edge_weight: Array = None,
    reduce: str = "sum",
    self_weight: Array = None,
    return_arg: bool = False,
    initial: float | None = None,
) -> Array:
    """See `spmm`."""
    structure = graph._structure
    checks.choice("reduce", reduce, REDUCTIONS)
    checks.given(x=x)
    named = {"x": x, "edge_weight": given_or_traced(graph, edge_weight), "self_weight": self_weight}
    xp, (x, weight, self_weight) = checks.arrays(structure, named)
    dtype, _ = checks.features(xp, {"x": x}, reduce)
    op = reduction(reduce, return_arg, initial, dtype)
    checks.shape("x", x, "[num_src, ...]", structure.num_src, ...)
    heads = x.shape[1] if len(x.shape) == 3 else None
    if self_weight is not None:
        if reduce != "sum":
            raise ValueError(f"self_weight was given with reduce={reduce!r}; expected reduce='sum'")
        if structure.num_src != structure.num_dst:
            raise ValueError(f"self_weight was given with the bipartite {graph!r}; expected a square graph")
        self_weight = factor(xp, "self_weight", self_weight, "num_dst", structure.num_dst, heads, dtype)
    if edge_weight is not None:
        weight = factor(xp, "edge_weight", weight, "num_edges", structure.num_edges, heads, dtype)
    elif graph._weights is not None:
        if dtype in EXACT:
            raise TypeError(
                f"x has type {dtype}, and graph has weights, which are floats; expected float features, an "
                f"edge_weight of {dtype}, or graph.with_weight(None)"
            )
        weight = xp.reshape(own_weights(xp, graph._weights, accumulator(dtype)), (structure.num_edges, 1))
    tail = tuple(x.shape[1:])
    if (weight is None or weight.shape[1] == 1) and (self_weight is None or self_weight.shape[1] == 1):
        x = one_head(xp, x)
    else:
        weight, self_weight = (
            w if w is None or w.shape[1] == tail[0] else xp.broadcast_to(w, (w.shape[0], tail[0]))
            for w in (weight, self_weight)
        )
    return reduced(xp, op, structure, tail, x, weight, None, self_weight)
