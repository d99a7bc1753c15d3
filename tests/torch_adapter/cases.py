"""Each operator beside a twin in plain float64 PyTorch, which PyTorch itself differentiates and batches."""

import os
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.nn.functional import leaky_relu

import gnnops

# Loops, a duplicate, a node that nothing enters (5) and an isolated one (6).
EDGES = torch.tensor([[0, 1, 2, 2, 3, 4, 4, 5, 0, 3, 1], [1, 2, 0, 0, 3, 0, 2, 4, 2, 1, 1]])
S, D = EDGES
N, E = 7, EDGES.shape[1]
POINTER = torch.tensor([0, 3, 3, 7, E])


def graph(**options):
    return gnnops.Graph.from_edge_index(EDGES, N, **options)


def random_edges(nodes, edges):
    return torch.randint(nodes, (2, edges))


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def close(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def reduced(messages, dst=D, size=N, reduce="sum"):
    member = (dst == torch.arange(size)[:, None]).reshape(size, -1, *[1] * (messages.dim() - 1))
    count = member.sum(1)
    if reduce == "max":
        return torch.where(count > 0, torch.where(member, messages, -1e30).max(1).values, 0)
    return (member * messages).sum(1) / (count.clamp(min=1) if reduce == "mean" else 1)


def softmax(scores, dst=D):
    return scores.exp() / reduced(scores.exp(), dst)[dst]


def gcn_weights(w, edges=EDGES, size=N):
    src, dst = edges
    loop = (reduced((src == dst).double(), dst, size) == 0).double()
    scale = (reduced(w, dst, size) + loop).rsqrt()
    return w * scale[src] * scale[dst], loop * scale * scale


def gcn(x, w, edges=EDGES):
    w, own = gcn_weights(w, edges, len(x))
    return reduced(w[:, None] * x[edges[0]], edges[1], len(x)) + own[:, None] * x


LOOPED = torch.cat([EDGES[:, S != D], torch.arange(N).expand(2, N)], 1)
KEPT = gnnops.dropout(torch.ones(N, 4), 0.5, seed=3)[1]


def _gat(x, a, b):
    src, dst = LOOPED
    return reduced(softmax(leaky_relu(a[src] + b[dst], 0.2), dst)[..., None] * x[src], dst)


def _gatv2(left, right, att):
    alpha = softmax((leaky_relu(left[S] + right[D], 0.2) * att).sum(-1))
    return reduced(alpha[..., None] * left[S]), alpha


def _dot(q, k, v, e):
    return reduced(softmax((q[D] * (k[S] + e)).sum(-1) / 2)[..., None] * (v[S] + e))


class Case(NamedTuple):
    ours: Callable
    twin: Callable
    shapes: tuple

    def inputs(self, *batch):
        """Those with one axis are weights, and positive."""
        return tuple(randn(*batch, *s).abs() + 0.1 if len(s) == 1 else randn(*batch, *s) for s in self.shapes)

    def pair(self, g=None):
        """Both as functions of the float inputs that return one vector."""
        g = graph() if g is None else g
        return lambda *x: joined(self.ours(g, *x)), lambda *x: joined(self.twin(*x))


def joined(result):
    return torch.cat([part.flatten() for part in (result if isinstance(result, tuple) else (result,))])


_NODES, _HEADS = (N, 4), (N, 2, 4)
_SEGMENTS = torch.repeat_interleave(POINTER.diff())
#: The fixtures move these to each test's device.
CONSTANTS = EDGES, S, D, POINTER, LOOPED, KEPT, _SEGMENTS
CASES = {
    "spmm": Case(
        lambda g, x, w, own: gnnops.spmm(g, x, w, self_weight=own),
        lambda x, w, own: reduced(w[:, None] * x[S]) + own[:, None] * x,
        (_NODES, (E,), (N,)),
    ),
    "weighted": Case(gnnops.spmm, lambda x, w: reduced(w[:, None] * x[S]), (_NODES, (E,))),
    "mean": Case(lambda g, x: gnnops.spmm(g, x, reduce="mean"), lambda x: reduced(x[S], reduce="mean"), (_NODES,)),
    "max": Case(
        lambda g, x, w: gnnops.spmm(g, x, w, reduce="max"),
        lambda x, w: reduced(w[:, None] * x[S], reduce="max"),
        (_NODES, (E,)),
    ),
    "aggregate": Case(
        lambda g, x, e: gnnops.aggregate(g, x, e, activation="relu"),
        lambda x, e: reduced((x[S] + e).relu()),
        (_NODES, (E, 4)),
    ),
    "sddmm": Case(gnnops.sddmm, lambda a, b: (a[S] * b[D]).sum(-1), (_NODES, _NODES)),
    "edge_softmax": Case(gnnops.edge_softmax, softmax, ((E, 4),)),
    "gcn_norm": Case(gnnops.gcn_norm, gcn_weights, ((E,),)),
    "gcn": Case(gnnops.gcn, lambda x: gcn(x, torch.ones(E, dtype=torch.float64)), (_NODES,)),
    "gat": Case(lambda g, *x: gnnops.gat(g, *x, self_loops=True), _gat, (_HEADS, (N, 2), (N, 2))),
    "gatv2": Case(lambda g, *x: gnnops.gatv2(g, *x, return_attention=True), _gatv2, (_HEADS, _HEADS, (2, 4))),
    "dot_attention": Case(
        lambda g, q, k, v, e: gnnops.dot_attention(g, q, k, v, edge_x=e),
        _dot,
        (_HEADS, _HEADS, _HEADS, (E, 2, 4)),
    ),
    "scatter": Case(
        lambda g, v: gnnops.scatter(v, D, 5, reduce="logsumexp"),
        lambda v: reduced(v.exp(), size=5).log(),
        ((E, 4),),
    ),
    "segment_reduce": Case(
        lambda g, v: gnnops.segment_reduce(v, POINTER, reduce="mean"),
        lambda v: reduced(v, _SEGMENTS, 4, "mean"),
        ((E, 4),),
    ),
    "dropout": Case(lambda g, x: gnnops.dropout(x, 0.5, seed=3)[0], lambda x: 2 * x * KEPT, (_NODES,)),
}
# Inductor spends minutes in the C++ compiler on the code between our operators.
slow = pytest.mark.skipif(not os.environ.get("GNNOPS_SLOW_TESTS"), reason="set GNNOPS_SLOW_TESTS=1")
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def scalar(function):
    """A loss whose second derivative is not 0, even for a linear operator."""
    return lambda *x: function(*x).sin().sum()


def value_and_gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    return out.detach(), torch.autograd.grad(out.sin().sum(), inputs)
