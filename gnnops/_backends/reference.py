"""The operators in plain NumPy and float64: slow, short, and with a message stored for every edge."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from gnnops._backends.base import HostBackend, Launch, host_view
from gnnops._operators.base import DST, EDGE, EDGE_AND_LOOP, SRC
from gnnops._operators.dropout import dropout_scalars

if TYPE_CHECKING:
    from gnnops._backends.layout import Layout
    from gnnops._library import Array, Library
    from gnnops._operators.base import Operator, Signature
    from gnnops._topology import Form

_GOLDEN = np.uint32(0x9E3779B9)


class _Edges:
    """The edges that were not dropped, with their ids."""

    def __init__(self, src: Array, dst: Array, ids: Array, rows: Sequence[int]) -> None:
        self.src, self.dst, self.ids, self.rows = src, dst, ids, rows

    def sum(self, values: Array, end: int = DST) -> Array:
        index, count = self.dst if end == DST else self.src, len(self.ids)
        incidence = scipy.sparse.csr_array((np.ones(count), (index, np.arange(count))), (self.rows[end], count))
        total = incidence @ values.reshape(count, math.prod(values.shape[1:]))
        return total.reshape(self.rows[end], *values.shape[1:])

    def extreme(self, function: np.ufunc, values: Array, start: float) -> Array:
        result = np.full((self.rows[DST], *values.shape[1:]), start, values.dtype)
        function.at(result, self.dst, values)
        return result

    def spread(self, values: Array, rows: int = EDGE) -> Array:
        result = np.zeros((self.rows[EDGE_AND_LOOP], *values.shape[1:]))
        result[self.ids] = values
        return result[: self.rows[rows]]

    def won(self, op: Any, winner: Array) -> Array:
        return winner is None or winner[self.src if op.winner_at_src else self.dst] == self.ids[:, None, None]

    def softmax(self, scores: Array) -> tuple[Array, Array, Array]:
        top = self.extreme(np.fmax, scores, np.finfo(np.float64).min)
        weights = np.exp(scores - top[self.dst])
        mass = self.sum(weights)
        return weights * np.where(mass == 0, 0, 1 / mass)[self.dst], top, mass

    def looped(self) -> _Edges:
        nodes, kept = np.arange(self.rows[DST]), self.src != self.dst
        parts = (self.src, nodes), (self.dst, nodes), (self.ids, self.rows[EDGE] + nodes)
        src, dst, ids = (np.concatenate([listed[kept], added]) for listed, added in parts)
        return _Edges(src, dst, ids, self.rows)


def _mix(x: Array) -> Array:
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def _kept(seed: Array, ids: Array, heads: int, p: float) -> Array:
    """The hash of `kernels_cu/shared.h`."""
    words = seed.view(np.uint32).reshape(-1, 2)
    run, head = np.divmod(np.arange(heads, dtype=np.uint32), np.uint32(heads // len(words)))
    first = _mix(words[run, 0] + _GOLDEN)
    second = _mix(words[run, 1] ^ first) + head * _GOLDEN
    low, high = (part.astype(np.uint32)[:, None] for part in (ids, ids >> 32))
    return _mix((_mix(low ^ first) ^ high) + second) >> 8 >= dropout_scalars(p)[0]


def _degree(op: Any, edges: _Edges) -> dict[str, Array]:
    return {"count": edges.sum(np.ones((len(edges.ids), 1)))}


def _reduce(op: Any, edges: _Edges, x: Array, weight: Array, edge_x: Array, self_weight: Array, winner: Array) -> Any:
    message = edge_x[edges.ids] if x is None else x[edges.src]
    if x is not None and edge_x is not None:
        message = message + edge_x[edges.ids] if op.combine == "add" else message * edge_x[edges.ids]
    if weight is not None:
        message = message * weight[edges.ids, :, None]
    message = np.where(edges.won(op, winner), np.maximum(message, 0) if op.relu else message, 0)
    count = _degree(op, edges)["count"][:, None]
    if op.reduce in ("sum", "mean"):
        out = edges.sum(message) / (np.maximum(count, 1) if op.reduce == "mean" else 1)
        return {"out": out if self_weight is None else out + self_weight[:, :, None] * x}
    best = edges.extreme(*((np.maximum, message, -np.inf) if op.reduce == "max" else (np.minimum, message, np.inf)))
    wins = (message == best[edges.dst]) | np.isnan(message)
    arg = edges.extreme(np.minimum, np.where(wins, edges.ids[:, None, None], 2**31), 2**31)
    return {"out": np.where(count > 0, best, 0), "arg": np.where(count > 0, arg, -1)}


def _edge_map(op: Any, edges: _Edges, src_x: Array, dst_x: Array, edge_x: Array, winner: Array) -> Any:
    neutral = 1 if op.form in ("mul", "dot", "gate_mul") else 0
    a, b, c = (
        neutral if x is None else x[at] for x, at in ((src_x, edges.src), (dst_x, edges.dst), (edge_x, edges.ids))
    )
    value: Array
    if op.form.startswith("gate"):
        value = np.where((a * c if neutral else a + c) > 0, b, 0)
    else:
        value = a * b * c if neutral else a - b if op.form == "sub" else a + b + c
    value = np.where(edges.won(op, winner), value, 0)
    return {"out": edges.spread(value.sum(-1) if op.form == "dot" else value)}


def _softmax(op: Any, edges: _Edges, scores: Array) -> dict[str, Array]:
    weights, top, mass = edges.softmax(scores[edges.ids])
    return {"out": top + np.log(mass) if op.log else edges.spread(weights)}


def _dropout(op: Any, edges: None, x: Array, seed: Array) -> dict[str, Array]:
    mask = _kept(seed, np.arange(len(x), dtype=np.int64), x.shape[1], op.p)
    return {"out": np.where(mask, x * dropout_scalars(op.p)[1], 0), "mask": mask}


def _attention(op: Any, edges: _Edges, **x: Array) -> dict[str, Array]:
    """Forward, and with `g` backward too. It recomputes rather than read `stats` or `tilt`."""
    edges = edges.looped() if op.self_loops else edges

    def per_edge(values: Array) -> Array:
        if values is None:
            return 0
        return np.concatenate([values, np.zeros((edges.rows[DST], *values.shape[1:]))])[edges.ids]

    q, k, edge_x, edge_score = (
        x["q"][edges.dst],
        x["k"][edges.src],
        per_edge(x["edge_x"]),
        per_edge(x["edge_score"]),
    )
    message = k if op.kind == "gatv2" else edge_x + (0 if x["v"] is None else x["v"][edges.src])
    if op.kind == "dot":
        scores = op.factor * (q * (k + edge_x)).sum(-1) + edge_score
    else:
        inner = q + k + edge_x + edge_score
        slope = np.where(inner > 0, 1, op.factor)
        scores = inner * slope if op.kind == "gat" else (x["att"] * inner * slope).sum(-1)
    attention = edges.softmax(scores)[0]
    scale = _kept(x["seed"], edges.ids, q.shape[1], op.dropout) * dropout_scalars(op.dropout)[1] if op.dropout else 1
    weight = (attention * scale)[..., None]
    if "g" not in x:
        rows = EDGE_AND_LOOP if op.self_loops else EDGE
        return {"out": edges.sum(weight * message), "attention": edges.spread(attention, rows)}
    g = x["g"][edges.dst]
    d_attention = (g * message).sum(-1) * scale + per_edge(x["g_attention"])
    d_score = attention * (d_attention - edges.sum(attention * d_attention)[edges.dst])
    d_message, d_att = weight * g, None
    if op.kind == "gat":
        d_q = d_k = d_edge_x = d_score = d_score * slope
    elif op.kind == "gatv2":
        d_q = d_edge_x = d_score[..., None] * x["att"] * slope
        d_k, d_att = d_q + d_message, (d_score[..., None] * inner * slope).sum(0, keepdims=True)
    else:
        d_q, d_k = (op.factor * d_score[..., None] * other for other in (k + edge_x, q))
        d_edge_x = d_k if x["edge_x"] is None else d_k + d_message
    return {
        "d_q": edges.sum(d_q),
        "d_k": edges.sum(d_k, SRC),
        "d_v": edges.sum(d_message, SRC),
        "d_att": d_att,
        "d_edge_x": edges.spread(d_edge_x) if x["edge_x"] is not None else None,
        "d_edge_score": edges.spread(d_score),
    }


_FUNCTIONS: dict[str, Any] = {
    "degree": _degree,
    "reduce": _reduce,
    "edge_map": _edge_map,
    "softmax": _softmax,
    "dropout": _dropout,
    "attention": _attention,
    "attention_backward": _attention,
}


def _read(address: int, shape: tuple[int, ...], dtype: str) -> Array:
    x = host_view(address, shape, dtype)
    x = (x.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else x
    return x.astype(np.float64) if "float" in dtype else x


def _write(address: int, shape: tuple[int, ...], dtype: str, x: Array) -> None:
    if dtype == "bfloat16":
        bits = np.asarray(x, np.float32).view(np.uint32)
        x = np.where(np.isnan(x), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    host_view(address, shape, dtype)[...] = x


class _Launch(Launch):
    def run(self, topology: Any, xp: Library, rows: Sequence[int], addresses: list[int], scratch: int) -> None:
        op, edges = self.op, None
        if topology is not None:
            src, dst = (host_view(end, (rows[EDGE],), "int32") for end in topology.end_addresses(None))
            ids = np.flatnonzero(dst >= 0)
            edges = _Edges(src[ids], dst[ids], ids, rows)
        kinds = op.input_rows()
        with np.errstate(all="ignore"):
            inputs = {
                name: entry and _read(address, (rows[kinds[name]], *entry[0]), entry[1])
                for name, entry, address in zip(op.inputs, self.signature, addresses)
            }
            outputs = _FUNCTIONS[op.kernel](op, edges, **inputs)
            for name, result, address in zip(op.outputs, self.results, addresses[len(inputs) :]):
                if result:  # what only the compiled kernels read stays 0
                    _write(address, (rows[result.rows], *result.tail), result.dtype, outputs.get(name, 0))


class Reference(HostBackend):
    name = "reference"
    reads_row_order = False

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return _Launch(op, signature)

    def sort(self, layout: Layout, src: int, dst: int, form: int, scratch: int, labels: int, stream: Any) -> None:
        sources, targets = (host_view(end, (layout.edges,), "int32") for end in (src, dst))
        rows = np.where(targets < 0, layout.rows, targets)
        order, words = np.lexsort((sources, rows)), host_view(form, (layout.words,), "int32")
        words[: layout.indptr] = 0
        words[layout.indptr : layout.indices] = np.searchsorted(rows[order], np.arange(layout.rows + 1))
        words[layout.indices : layout.edge_ids], words[layout.edge_ids :] = sources[order], order

    def vote(self, xp: Library, form: Form, labels: Array, round: int) -> Array:
        """This back end has no schedule to improve, so all rows form one community."""
        return np.zeros(form.layout.rows, np.int32)
