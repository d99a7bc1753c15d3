"""The layers of `message_examples.py` in plain PyTorch, as their authors write them: gather, compute, scatter."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnnops._bench.works.message_examples import CUTOFF


class EdgeTensors(NamedTuple):
    src: Tensor
    dst: Tensor
    num_dst: int
    types: Any = None

    def j(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.src)

    def i(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.dst)

    def _index(self, m: Tensor) -> Tensor:
        return self.dst.view(-1, *[1] * (m.ndim - 1)).expand_as(m)

    def sum(self, m: Tensor) -> Tensor:
        return m.new_zeros(self.num_dst, *m.shape[1:]).scatter_add_(0, self._index(m), m)

    def mean(self, m: Tensor) -> Tensor:
        return self.sum(m) / self.sum(m.new_ones(len(m), *[1] * (m.ndim - 1))).clamp(min=1)

    def extreme(self, m: Tensor, how: str) -> Tensor:
        return m.new_zeros(self.num_dst, *m.shape[1:]).scatter_reduce_(0, self._index(m), m, how, include_self=False)

    def softmax(self, s: Tensor) -> Tensor:
        weight = (s - self.i(self.extreme(s.detach(), "amax"))).exp()
        return weight / self.i(self.sum(weight))


def gated(g: EdgeTensors, k: Tensor, q: Tensor, v: Tensor) -> Any:
    return g.sum(torch.sigmoid(g.i(k) + g.j(q)) * g.j(v))


def gated_gcn(g: EdgeTensors, d: Tensor, e: Tensor, b: Tensor, c: Tensor) -> Any:
    z = g.i(d) + g.j(e) + c
    gate = torch.sigmoid(z)
    return g.sum(gate * g.j(b)) / (g.sum(gate) + 1e-6), z


def res_gated(g: EdgeTensors, k: Tensor, q: Tensor, v: Tensor, edge_x: Tensor, w_gate: Tensor, w_value: Tensor) -> Any:
    return g.sum(torch.sigmoid(g.i(k) + g.j(q) + edge_x @ w_gate) * (g.j(v) + edge_x @ w_value))


def cgconv(
    g: EdgeTensors, x_i: Tensor, x_j: Tensor, edge_x: Tensor, w_f: Tensor, b_f: Tensor, w_s: Tensor, b_s: Tensor
) -> Any:
    z = torch.cat([g.i(x_i), g.j(x_j), edge_x], -1)
    return g.sum(torch.sigmoid(torch.addmm(b_f, z, w_f)) * functional.softplus(torch.addmm(b_s, z, w_s), threshold=40))


def genconv(g: EdgeTensors, x: Tensor, temperature: Tensor) -> Any:
    m = g.j(x).relu() + 1e-7
    return g.sum(g.softmax(m * temperature) * m)


def pna(g: EdgeTensors, x_i: Tensor, x_j: Tensor, w: Tensor, b: Tensor) -> Any:
    m = torch.addmm(b, torch.cat([g.i(x_i), g.j(x_j)], -1), w)
    mean = g.mean(m)
    variance = g.mean((m - g.i(mean)) ** 2)  # a difference of squares would fail the check in float32
    std = torch.where(variance > 1e-12, variance.clamp(min=1e-12).sqrt(), 0)
    return g.sum(m), mean, g.extreme(m, "amax"), g.extreme(m, "amin"), std


def painn(g: EdgeTensors, x: Tensor, mu: Tensor, pos_i: Tensor, pos_j: Tensor, frequencies: Tensor, w: Tensor) -> Any:
    r = g.j(pos_j) - g.i(pos_i)
    d = ((r * r).sum(-1, keepdim=True) + 1e-6).sqrt()
    cutoff = 0.5 * (torch.cos(d * (math.pi / CUTOFF)) + 1) * (d < CUTOFF)
    scalar, along_r, along_mu = (g.j(x) * ((torch.sin(frequencies * d) * (cutoff / d)) @ w)).chunk(3, -1)
    return g.sum(scalar), g.sum(along_r[:, None] * (r / d)[..., None] + along_mu[:, None] * g.j(mu))


def exphormer(g: EdgeTensors, q: Tensor, k: Tensor, v: Tensor, edge_x: Tensor, w: Tensor) -> Any:
    score = (g.i(q) * g.j(k) * (edge_x @ w).view(-1, *k.shape[1:])).sum(-1, keepdim=True) / math.sqrt(k.shape[-1])
    weight = score.clamp(-5, 5).exp()
    return g.sum(weight * g.j(v)) / (g.sum(weight) + 1e-6)


def gmm(g: EdgeTensors, x: Tensor, u: Tensor, mu: Tensor, sigma: Tensor) -> Any:
    weight = (-0.5 * (u[:, None] - mu) ** 2 / (sigma**2 + 1e-15)).sum(-1, keepdim=True).exp()
    return g.mean((g.j(x) * weight).sum(1))


def egnn(g: EdgeTensors, h_i: Tensor, h_j: Tensor, pos_i: Tensor, pos_j: Tensor, *w: Tensor) -> Any:
    r = g.i(pos_i) - g.j(pos_j)
    joined = torch.cat([g.i(h_i), g.j(h_j), (r * r).sum(-1, keepdim=True)], -1)
    m = functional.silu(functional.silu(joined @ w[0]) @ w[1])
    return g.sum(m), g.mean(r * (functional.silu(m @ w[2]) @ w[3]))


def spmm(g: EdgeTensors, x: Tensor, weight: Tensor) -> Any:
    return g.sum(weight[:, None] * g.j(x))


def gat(g: EdgeTensors, x: Tensor, src_score: Tensor, dst_score: Tensor) -> Any:
    return g.sum(g.softmax(functional.leaky_relu(g.j(src_score) + g.i(dst_score), 0.2))[..., None] * g.j(x))


def nbfnet(g: EdgeTensors, x: Tensor, relation: Tensor) -> Any:
    return g.sum(g.j(x) * relation.index_select(0, g.types))
