"""The operators' formulas, edge by edge in float64. Each function has its operator's name and arguments.

`kept` stands in for a seed: it is True where dropout keeps an entry.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .calculus import Term, fold, per_row, take
from .graphs import ExampleGraph


def _reduce(messages: Term, index: Any, size: int, reduce: str, return_arg: bool = False) -> Any:
    if reduce == "sum":
        return messages.sum_by(index, size)
    if reduce == "mean":
        count = np.bincount(index[index >= 0], minlength=size)
        return messages.sum_by(index, size) * per_row(1 / np.maximum(count, 1), messages.value)
    if reduce == "logsumexp":
        return messages.softmax_by(index, size)[1]
    values, rows = messages.value, len(index)
    best = fold(np.maximum if reduce == "max" else np.minimum, values, index, size)
    ids = per_row(np.arange(rows), values)
    ties = np.where((values == take(best, index)) | np.isnan(values), ids, rows)
    winner = fold(np.minimum, ties, index, size, -1)
    out = messages.keep(take(winner, index) == ids).sum_by(index, size)
    return (out, winner) if return_arg else out


def _weight(edges: ExampleGraph, given: Term | None) -> Term:
    return given or Term(np.ones(edges.num_edges) if edges.weight is None else edges.weight)


def spmm(
    edges: ExampleGraph,
    x: Term,
    edge_weight: Term | None = None,
    reduce: str = "sum",
    self_weight: Term | None = None,
    return_arg: bool = False,
) -> Any:
    src, dst = edges.ends
    messages = x.take(src) * _weight(edges, edge_weight).widen(len(x.shape))
    out = _reduce(messages, dst, edges.num_dst, reduce, return_arg)
    return out if self_weight is None else out + x * self_weight.widen(len(x.shape))


def aggregate(
    edges: ExampleGraph,
    x: Term | None,
    edge_x: Term,
    combine: str = "add",
    activation: str | None = None,
    reduce: str = "sum",
) -> Term:
    src, dst = edges.ends
    messages = edge_x if x is None else x.take(src) + edge_x if combine == "add" else x.take(src) * edge_x
    if activation == "relu":
        messages = messages.keep(~(messages.value <= 0))
    return _reduce(messages, dst, edges.num_dst, reduce)


def sddmm(edges: ExampleGraph, src_x: Term, dst_x: Term, op: str = "dot") -> Term:
    a, b = src_x.take(edges.ends[0]), dst_x.take(edges.ends[1])
    if op in ("add", "sub"):
        return a + b * (1 if op == "add" else -1)
    return a * b if op == "mul" else (a * b).sum_last()


def edge_softmax(edges: ExampleGraph, scores: Term) -> Term:
    return scores.softmax_by(edges.ends[1], edges.num_dst)[0]


def gcn_norm(
    edges: ExampleGraph,
    edge_weight: Term | None = None,
    self_loops: bool = True,
    improved: bool = False,
    degree: str = "in",
) -> tuple[Term, Term | None]:
    (src, dst), weight = edges.ends, _weight(edges, edge_weight)
    into, out_of = weight.sum_by(dst, edges.num_dst), weight.sum_by(src, edges.num_src)
    added = np.zeros(edges.num_dst)
    if self_loops:
        added[:] = 2 if improved else 1
        added[dst[(src == dst) & (dst >= 0)]] = 0
        into, out_of = into + Term(added), out_of + Term(added)
    at_src = (into if degree == "in" else out_of).rsqrt()
    at_dst = (out_of if degree == "out" else into).rsqrt()
    return at_src.take(src) * weight * at_dst.take(dst), at_src * at_dst * added if edges.square else None


def gcn(edges: ExampleGraph, x: Term, edge_weight: Term | None = None, **options: Any) -> Term:
    weight, self_weight = gcn_norm(edges, edge_weight, **options)
    return spmm(edges, x, weight, self_weight=self_weight if options.get("self_loops", True) else None)


def _attend(
    edges: ExampleGraph,
    score_and_message: Callable[[Any, Any, Callable[[Term, Term | None], Term]], tuple[Term, Term]],
    self_loops: bool = False,
    dropout: float = 0.0,
    kept: Any = None,
    return_attention: bool = False,
) -> Any:
    (src, dst), ids = edges.ends, np.arange(edges.num_edges)
    if self_loops:
        nodes = np.arange(edges.num_dst)
        src, dst = (np.concatenate([np.where(src == dst, -1, end), nodes]) for end in (src, dst))
        ids = np.concatenate([ids, np.full_like(nodes, -1)])
    scores, messages = score_and_message(src, dst, lambda x, term: x + term.take(ids) if term else x)
    attention = scores.softmax_by(dst, edges.num_dst)[0]
    weights = attention if kept is None else _dropped(attention, dropout, kept)
    out = (messages * weights.widen(3)).sum_by(dst, edges.num_dst)
    return (out, attention) if return_attention else out


def gat(
    edges: ExampleGraph,
    x: Term,
    src_score: Term,
    dst_score: Term,
    edge_score: Term | None = None,
    negative_slope: float = 0.2,
    **common: Any,
) -> Any:
    def edge(j: Any, i: Any, plus: Any) -> tuple[Term, Term]:
        return plus(src_score.take(j) + dst_score.take(i), edge_score).leaky(negative_slope), x.take(j)

    return _attend(edges, edge, **common)


def gatv2(
    edges: ExampleGraph,
    src_x: Term,
    dst_x: Term,
    att: Term,
    edge_x: Term | None = None,
    negative_slope: float = 0.2,
    **common: Any,
) -> Any:
    def edge(j: Any, i: Any, plus: Any) -> tuple[Term, Term]:
        hidden = plus(src_x.take(j) + dst_x.take(i), edge_x).leaky(negative_slope)
        return (hidden * att).sum_last(), src_x.take(j)

    return _attend(edges, edge, **common)


def dot_attention(
    edges: ExampleGraph,
    q: Term,
    k: Term,
    v: Term,
    scale: float | None = None,
    edge_x: Term | None = None,
    edge_score: Term | None = None,
    **common: Any,
) -> Any:
    def edge(j: Any, i: Any, plus: Any) -> tuple[Term, Term]:
        dot = (q.take(i) * plus(k.take(j), edge_x)).sum_last()
        return plus(dot * (q.shape[2] ** -0.5 if scale is None else scale), edge_score), plus(v.take(j), edge_x)

    return _attend(edges, edge, **common)


def scatter(edges: ExampleGraph, values: Term, reduce: str = "sum", return_arg: bool = False) -> Any:
    """The index is the edges' targets."""
    index = np.where((edges.dst >= 0) & (edges.dst < edges.num_dst), edges.dst, -1)
    return _reduce(values, index, edges.num_dst, reduce, return_arg)


def _runs(edges: ExampleGraph) -> Any:
    """For each row its run in `edges.indptr`, or -1."""
    index, runs = np.full(edges.num_edges, -1), np.repeat(np.arange(edges.num_dst), np.diff(edges.indptr))
    index[: len(runs)] = runs
    return index


def segment_reduce(edges: ExampleGraph, values: Term, reduce: str = "sum", return_arg: bool = False) -> Any:
    return _reduce(values, _runs(edges), edges.num_dst, reduce, return_arg)


def _times_matrices(rows: Term, matrices: Term) -> Term:
    """Each row times its own matrix, which is `[D, F]` or diagonal blocks."""
    count, (depth, width) = rows.shape[0], matrices.shape[-2:]
    blocks = matrices.shape[1] if len(matrices.shape) == 4 else 1
    columns = matrices.reshape(count, blocks, depth, width).swap_last()
    return (rows.reshape(count, blocks, 1, depth) * columns).sum_last().reshape(count, blocks * width)


def segment_matmul(edges: ExampleGraph, x: Term, weight: Term) -> Term:
    runs = _runs(edges)
    return _times_matrices(x.keep(runs[:, None] >= 0), weight.take(runs))


def rgcn(edges: ExampleGraph, x: Term, weight: Term, edge_weight: Term | None = None, reduce: str = "mean") -> Term:
    """The types are `edges.types`."""
    (src, dst), count = edges.ends, weight.shape[0]
    keys = np.where(dst >= 0, dst * count + edges.types(count), -1)
    pairs = np.unique(keys[keys >= 0])
    messages = x.take(src) * _weight(edges, edge_weight).widen(2)
    rows = _reduce(messages, np.where(keys >= 0, np.searchsorted(pairs, keys), -1), len(pairs), reduce)
    return _times_matrices(rows, weight.take(pairs % count)).sum_by(pairs // count, edges.num_dst)


def _dropped(x: Term, p: float, kept: Any) -> Term:
    return x.keep(kept) * (1 / (1 - p) if p < 1 else 0)


def dropout(edges: ExampleGraph, x: Term, p: float, kept: Any) -> tuple[Term, Any]:
    return _dropped(x, p, kept), kept


def message(edges: ExampleGraph, x: Term, y: Term, edge_x: Term, w: Term) -> tuple[Term, Term]:
    """The one in `message.py`."""
    src, dst = edges.ends
    projected = (edge_x.keep(per_row(dst >= 0, edge_x.value)).widen(3) * w).swap_last().sum_last()
    m = x.take(src) + projected.reshape(edges.num_edges, *x.shape[1:])
    attention = ((m * y.take(dst)).sum_last() * 0.125).softmax_by(dst, edges.num_dst)[0]
    attended = (m * attention.widen(3)).sum_by(dst, edges.num_dst)
    return attended, _reduce(x.take(src) * y.take(dst), dst, edges.num_dst, "max")
