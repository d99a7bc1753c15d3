"""The three attention functions."""

from __future__ import annotations

from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import WIDEST_HEAD
from gnnops._graph.graph import Graph, structure_of
from gnnops._operators.attention import Attention
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._runtime.prepared import prepared


def _attend(
    xp: Library,
    graph: Graph,
    kind: str,
    factor: float,
    dtype: str,
    common: tuple[Any, ...],
    **inputs: Array,
) -> Array:
    self_loops, dropout, seed, return_attention, masked_is_nan = common
    structure = graph._structure
    checks.flags(self_loops=self_loops, return_attention=return_attention, masked_is_nan=masked_is_nan)
    dropout = checks.number("dropout", dropout, 0, 1)
    if self_loops and structure.num_src != structure.num_dst:
        raise ValueError(f"self_loops is True on the bipartite {graph!r}; expected a square graph")
    inputs["seed"] = checks.seed(xp, seed, used=dropout > 0)
    op = Attention(kind, factor, bool(self_loops), dropout, bool(return_attention), False, bool(masked_is_nan))
    if structure.gas and xp.device != "cpu" and kind == "gat" and not masked_is_nan:
        unfused = op.unfused(xp, structure, inputs)  # needs no sort
        out, attention = unfused["out"], unfused["attention"]
    else:
        out, _, _, attention = xp.apply(op, structure, *map(inputs.get, op.input_names))
    return (out, xp.astype(attention, dtype)) if return_attention else out


def _heads(name: str, x: Array, meaning: str, rows: int, heads: int | None = None) -> tuple[int, int]:
    checks.shape(name, x, f"[{meaning}, heads, width]", rows, heads, None)
    if x.shape[1] == 0 or x.shape[2] == 0:
        raise ValueError(f"{name} has shape {tuple(x.shape)}; expected at least one head and a width of at least 1")
    if x.shape[2] > WIDEST_HEAD:
        raise ValueError(f"{name} has heads of width {x.shape[2]}; expected at most {WIDEST_HEAD}")
    return x.shape[1], x.shape[2]


@entry
@prepared
def gat(
    graph: Graph,
    x: Array,
    src_score: Array,
    dst_score: Array,
    *,
    edge_score: Array = None,
    negative_slope: float = 0.2,
    self_loops: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    return_attention: bool = False,
    masked_is_nan: bool = False,
) -> Array:
    """The sum of `x[j]`, weighted by the softmax of `leaky(src_score[j] + dst_score[i] + edge_score[e])`.

    Args:
        x: `[num_src, H, D]`.
        src_score, dst_score, edge_score: `[num_src, H]`, `[num_dst, H]` and `[E, H]`.
        self_loops: mask the listed loops, and give every node one implicit loop with no edge term.
        dropout: the share of attention weights to drop after the softmax.
        seed: an int, a one-element array or a JAX key. By default it comes from the array library's generator.
        return_attention: also return the attention before dropout, `[E, H]`, followed by the implicit loops'.
        masked_is_nan: a row whose scores are all -inf gives NaN, as a dense softmax does, and not zeros.
    """
    structure = structure_of(graph)
    checks.given(x=x, src_score=src_score, dst_score=dst_score)
    named = {"x": x, "src_score": src_score, "dst_score": dst_score, "edge_score": edge_score}
    xp, (x, *scores) = checks.arrays(structure, named)
    dtype, _ = checks.features(xp, {"x": x})
    heads, _ = _heads("x", x, "num_src", structure.num_src)
    for at, (name, rows) in enumerate(
        (("src_score", "num_src"), ("dst_score", "num_dst"), ("edge_score", "num_edges"))
    ):
        checks.shape(name, scores[at], f"[{rows}, heads]", getattr(structure, rows), heads)
        scores[at] = checks.weights(xp, name, scores[at], dtype)
    slope = checks.number("negative_slope", negative_slope)
    common = self_loops, dropout, seed, return_attention, masked_is_nan
    return _attend(xp, graph, "gat", slope, dtype, common, q=scores[1], k=scores[0], v=x, edge_score=scores[2])


@entry
@prepared
def gatv2(
    graph: Graph,
    src_x: Array,
    dst_x: Array,
    att: Array,
    *,
    edge_x: Array = None,
    negative_slope: float = 0.2,
    self_loops: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    return_attention: bool = False,
    masked_is_nan: bool = False,
) -> Array:
    """The sum of `src_x[j]`, weighted by the softmax of `att . leaky(src_x[j] + dst_x[i] + edge_x[e])`.

    Args:
        src_x, dst_x, edge_x: `[num_src, H, D]`, `[num_dst, H, D]` and `[E, H, D]`.
        att: `[H, D]`.
        self_loops, dropout, seed, return_attention, masked_is_nan: as in `gat`.
    """
    structure = structure_of(graph)
    checks.given(src_x=src_x, dst_x=dst_x, att=att)
    named = {"src_x": src_x, "dst_x": dst_x, "edge_x": edge_x, "att": att}
    xp, (k, q, edge_x, att) = checks.arrays(structure, named)
    dtype, (k, q, edge_x) = checks.features(xp, {"src_x": k, "dst_x": q, "edge_x": edge_x})
    tail = _heads("src_x", k, "num_src", structure.num_src)
    checks.shape("dst_x", q, "[num_dst, heads, width]", structure.num_dst, *tail)
    checks.shape("edge_x", edge_x, "[num_edges, heads, width]", structure.num_edges, *tail)
    checks.shape("att", att, "[heads, width]", *tail)
    att = xp.reshape(checks.weights(xp, "att", att, dtype), (1, *tail))
    slope = checks.number("negative_slope", negative_slope)
    common = self_loops, dropout, seed, return_attention, masked_is_nan
    return _attend(xp, graph, "gatv2", slope, dtype, common, q=q, k=k, att=att, edge_x=edge_x)


@entry
@prepared
def dot_attention(
    graph: Graph,
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    edge_x: Array = None,
    edge_score: Array = None,
    self_loops: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    return_attention: bool = False,
    masked_is_nan: bool = False,
) -> Array:
    """The sum of `v[j] + edge_x[e]`, weighted by the softmax of `scale * q[i] . (k[j] + edge_x[e]) + edge_score[e]`.

    Args:
        q, k, v: `[num_dst, H, D]`, `[num_src, H, D]` and `[num_src, H, any width]`.
        scale: `D ** -0.5` by default.
        edge_x: `[E, H, D]`. With it, `v` has width `D` too.
        edge_score: `[E, H]`.
        self_loops, dropout, seed, return_attention, masked_is_nan: as in `gat`.
    """
    structure = structure_of(graph)
    checks.given(q=q, k=k, v=v)
    named = {"q": q, "k": k, "v": v, "edge_x": edge_x, "edge_score": edge_score}
    xp, (q, k, v, edge_x, edge_score) = checks.arrays(structure, named)
    dtype, (q, k, v, edge_x) = checks.features(xp, {"q": q, "k": k, "v": v, "edge_x": edge_x})
    heads, width = _heads("q", q, "num_dst", structure.num_dst)
    checks.shape("k", k, "[num_src, heads, width]", structure.num_src, heads, width)
    _heads("v", v, "num_src", structure.num_src, heads)
    if edge_x is not None:
        checks.shape("edge_x", edge_x, "[num_edges, heads, width]", structure.num_edges, heads, width)
        checks.shape("v", v, "(since edge_x is added to it) [num_src, heads, width]", structure.num_src, heads, width)
    checks.shape("edge_score", edge_score, "[num_edges, heads]", structure.num_edges, heads)
    edge_score = checks.weights(xp, "edge_score", edge_score, dtype)
    scale = int(width) ** -0.5 if scale is None else checks.number("scale", scale)
    common = self_loops, dropout, seed, return_attention, masked_is_nan
    return _attend(xp, graph, "dot", scale, dtype, common, q=q, k=k, v=v, edge_x=edge_x, edge_score=edge_score)
