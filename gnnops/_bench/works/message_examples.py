"""Layers from the literature as messages. `message_peers.py` has each in plain PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gnnops import messages as M
from gnnops._messages import message

CUTOFF = 5.0
HEADS = 4


@message
def gated(k: M.Dst, q: M.Src, v: M.Src) -> Any:
    return M.reduce(M.sigmoid(k + q) * v, "sum")


@message
def gated_gcn(d: M.Dst, e: M.Src, b: M.Src, c: M.Edge) -> Any:
    gate = M.sigmoid(d + e + c)
    return M.reduce(gate * b, "sum") / (M.reduce(gate, "sum") + 1e-6), d + e + c


@message
def res_gated(k: M.Dst, q: M.Src, v: M.Src, edge_x: M.Edge, w_gate: M.Shared, w_value: M.Shared) -> Any:
    return M.reduce(M.sigmoid(k + q + edge_x @ w_gate) * (v + edge_x @ w_value), "sum")


@message
def cgconv(x_i: M.Dst, x_j: M.Src, edge_x: M.Edge, w_f: M.Shared, b_f: M.Shared, w_s: M.Shared, b_s: M.Shared) -> Any:
    z = M.concat([x_i, x_j, edge_x])
    return M.reduce(M.sigmoid(z @ w_f + b_f) * M.softplus(z @ w_s + b_s), "sum")


@message
def genconv(x: M.Src, temperature: M.Shared) -> Any:
    m = M.relu(x) + 1e-7
    return M.reduce(M.softmax(m * temperature) * m, "sum")


@message
def pna(x_i: M.Dst, x_j: M.Src, w: M.Shared, b: M.Shared) -> Any:
    m = M.concat([x_i, x_j]) @ w + b
    return tuple(M.reduce(m, how) for how in ("sum", "mean", "max", "min", "std"))


@message
def painn(x: M.Src, mu: M.Src, pos_i: M.Dst, pos_j: M.Src, frequencies: M.Shared, w: M.Shared) -> Any:
    r = pos_j - pos_i
    d = M.sqrt((r * r).sum() + 1e-6)
    cutoff = 0.5 * (M.cos(d * (math.pi / CUTOFF)) + 1) * (d < CUTOFF)
    scalar, along_r, along_mu = (x * ((M.sin(frequencies * d) * (cutoff / d)) @ w)).reshape(3, -1)
    return M.reduce(scalar, "sum"), M.reduce(along_r * (r / d)[:, None] + along_mu * mu, "sum")


@message
def exphormer(q: M.Dst, k: M.Src, v: M.Src, edge_x: M.Edge, w: M.Shared) -> Any:
    score = (q * k * (edge_x @ w).reshape(k.shape)).sum(-1, keepdims=True) / math.sqrt(k.shape[-1])
    weight = M.exp(M.clip(score, -5, 5))
    return M.reduce(weight * v, "sum") / (M.reduce(weight, "sum") + 1e-6)


@message
def gmm(x: M.Src, u: M.Edge, mu: M.Shared, sigma: M.Shared) -> Any:
    weight = M.exp((-0.5 * (u - mu) ** 2 / (sigma**2 + 1e-15)).sum(-1, keepdims=True))
    return M.reduce((x * weight).sum(0), "mean")


@message
def egnn(
    h_i: M.Dst, h_j: M.Src, pos_i: M.Dst, pos_j: M.Src, w1: M.Shared, w2: M.Shared, w3: M.Shared, w4: M.Shared
) -> Any:
    r = pos_i - pos_j
    m = M.silu(M.silu(M.concat([h_i, h_j, (r * r).sum(keepdims=True)]) @ w1) @ w2)
    return M.reduce(m, "sum"), M.reduce(r * (M.silu(m @ w3) @ w4), "mean")


@message
def spmm(x: M.Src, weight: M.Edge) -> Any:
    return M.reduce(weight * x, "sum")


@message
def gat(x: M.Src, src_score: M.Src, dst_score: M.Dst) -> Any:
    return M.reduce(M.softmax(M.leaky_relu(src_score + dst_score, 0.2))[:, None] * x, "sum")


@message
def nbfnet(x: M.Src, relation: M.PerType) -> Any:
    return M.reduce(x * relation, "sum")


class Argument(NamedTuple):
    #: "src", "dst", "edge" or "type"; None for a Shared one.
    rows: str | None
    shape: tuple[int, ...]
    #: Of its random entries.
    scale: float = 1.0
    #: Whether training would ask for its gradient.
    learned: bool = True


class Example(NamedTuple):
    function: Any
    #: From the width.
    arguments: Callable[[int], list[Argument]]
    #: The results that have a row for each edge.
    edge_results: tuple[int, ...] = ()


def _rows(rows: str, *shape: int) -> Argument:
    return Argument(rows, shape)


def _data(rows: str | None, *shape: int) -> Argument:
    return Argument(rows, shape, learned=False)


def _weight(*shape: int) -> Argument:
    return Argument(None, shape, shape[0] ** -0.5 if shape else 1.0)


def _by_head(rows: str, width: int) -> Argument:
    return _rows(rows, HEADS, width // HEADS)


#: Edge features are 8 wide, as in OGB's proteins. PaiNN has 20 radial functions, and GMM 3 kernels in 2 dimensions.
EXAMPLES = {
    "gated": Example(gated, lambda d: [_rows("dst", d), _rows("src", d), _rows("src", d)]),
    "gated_gcn": Example(
        gated_gcn, lambda d: [_rows("dst", d), _rows("src", d), _rows("src", d), _rows("edge", d)], (1,)
    ),
    "res_gated": Example(
        res_gated,
        lambda d: [_rows("dst", d), _rows("src", d), _rows("src", d), _data("edge", 8), _weight(8, d), _weight(8, d)],
    ),
    "cgconv": Example(
        cgconv, lambda d: [_rows("dst", d), _rows("src", d), _data("edge", 8), *[_weight(2 * d + 8, d), _weight(d)] * 2]
    ),
    "genconv": Example(genconv, lambda d: [_rows("src", d), _weight()]),
    "pna": Example(pna, lambda d: [_rows("dst", d), _rows("src", d), _weight(2 * d, d), _weight(d)]),
    "painn": Example(
        painn,
        lambda d: [
            *(_rows("src", 3 * d), _rows("src", 3, d), _rows("dst", 3), _rows("src", 3)),
            *(_data(None, 20), _weight(20, 3 * d)),
        ],
    ),
    "exphormer": Example(
        exphormer,
        lambda d: [_by_head("dst", d), _by_head("src", d), _by_head("src", d), _data("edge", 8), _weight(8, d)],
    ),
    "gmm": Example(gmm, lambda d: [_rows("src", 3, d), _data("edge", 2), _weight(3, 2), Argument(None, (3, 2), 4.0)]),
    "egnn": Example(
        egnn,
        lambda d: [
            *(_rows("dst", d), _rows("src", d), _rows("dst", 3), _rows("src", 3)),
            *(_weight(2 * d + 1, d), _weight(d, d), _weight(d, d), _weight(d, 1)),
        ],
    ),
    "spmm": Example(spmm, lambda d: [_rows("src", d), _data("edge")]),
    "gat": Example(gat, lambda d: [_by_head("src", d), _rows("src", HEADS), _rows("dst", HEADS)]),
    "nbfnet": Example(nbfnet, lambda d: [_rows("src", d), _rows("type", d)]),
}
