"""Each operation that has a rule fuses, and gives PyTorch's values and derivatives."""

import pytest
import torch
from torch.nn import functional as F

from gnnops.adapters.torch import fuse
from gnnops.adapters.torch import scatter as ts
from tests.layers.support import EDGES, NODES

from .support import WIDTH, assert_same, inputs, reduced, report, total

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

#: Functions of the sum `a` of both ends' rows, of the source's row `s`, and of the other inputs.
MESSAGES = {
    "arithmetic": lambda a, s, g: (1 - a) * 2 / (3 + s * s) - g.e + 2 / (a.square() + 1) + (-a) ** 3,
    "smooth": lambda a, s, g: a.sigmoid() + a.tanh() * a.sin() + torch.cos(a).exp() + a.erf() + F.silu(a) + a.expm1(),
    "roots": lambda a, s, g: (p := a * a + 1).sqrt() + p.rsqrt() + p.log() + p.log1p() + p.reciprocal() + p**0.3,
    "kinks": lambda a, s, g: (
        a.relu() + F.leaky_relu(a, 0.3) * a.abs() + a.clamp(-1, 1) + a.clamp_min(0) + F.elu(a, 2.0)
    ),
    "gelu and softplus": lambda a, s, g: F.gelu(a) + F.gelu(a, approximate="tanh") + F.softplus(a, 2, 3),
    "extremes": lambda a, s, g: torch.maximum(a, s) + torch.minimum(a, g.e),
    "choices": lambda a, s, g: torch.where(a > 0, a, s) + a.where(s <= a, 2.0) + a.masked_fill(g.e < 0, 3) * (a != s),
    "in place": lambda a, s, g: F.relu(a.mul_(g.w.detach()).add_(g.e).clamp_(max=2), inplace=True),
    "weights": lambda a, s, g: g.w * s * g.w.detach(),
    "weights by head": lambda a, s, g: (s.view(-1, 2, 4) * g.e[:, :2, None]).flatten(1),
    "shared": lambda a, s, g: a * g.v + g.v[0] + g.m[:1],
    "integer factors": lambda a, s, g: a * g.kind.view(-1, 1),
    "slices": lambda a, s, g: torch.cat([a[:, 4:], s[..., :2], g.e[:, :2]], 1) * a[:, 0, None],
    "pieces": lambda a, s, g: torch.stack([*a.chunk(2, -1), *s.split(4, 1), a.narrow(1, 2, 4)], 1).unbind(1)[1],
    "copies": lambda a, s, g: a.unsqueeze(1).expand(-1, 3, -1) * s.repeat(1, 3).view(-1, 3, WIDTH),
    "outer product": lambda a, s, g: (a.unsqueeze(2) * s.unsqueeze(1)).mean(1),
    "transposed": lambda a, s, g: (s.view(-1, 2, 4).transpose(1, 2).reshape(-1, WIDTH) + a).T.t(),
    "dot": lambda a, s, g: (s * g.y[g.dst]).sum(-1, keepdim=True) * s + (a * g.e).sum(1)[:, None],
    "norms": lambda a, s, g: (
        F.normalize(s + 0.5) * (s + 0.25).norm(dim=1, keepdim=True) * torch.linalg.norm(a, dim=1, keepdim=True)
        + a.norm(dim=1)[:, None]
    ),
    "on the nodes": lambda a, s, g: (
        s.softmax(-1) + F.layer_norm(s, [WIDTH], g.v) * F.mish(s) + s.abs() ** g.v[0].abs().add(1)
    ),
    "small map": lambda a, s, g: (a.tanh() @ g.m).sigmoid(),
    "map of a join": lambda a, s, g: F.linear(torch.cat([s, a - s, g.e], -1), g.big[:, : 3 * WIDTH], g.v).relu(),
    "last map": lambda a, s, g: g.w * F.linear(a.relu(), g.big.T, g.big[0]),
    "map of the edges": lambda a, s, g: (s + F.linear(g.e[:, :3], g.m[:, :3], g.v) @ g.m).relu(),
    "inner map": lambda a, s, g: (a.relu() @ g.big).tanh()[:, :WIDTH] * s,
    "vector product": lambda a, s, g: (a @ g.v).unsqueeze(1) * s,
    "tables": lambda a, s, g: (a + F.embedding(g.kind, g.m) * g.y[g.kind // 2]).relu(),
    "small tables": lambda a, s, g: (F.embedding(g.kind % 2, g.m[:2]) + g.y[:2][g.src % 2] + s).relu(),
    "dropout": lambda a, s, g: F.dropout(a, 0.5) * F.dropout(s, 0.5, training=False),
    "detached": lambda a, s, g: a * a.detach() * s.data.clone(),
    "layer norm": lambda a, s, g: (
        F.layer_norm(a, [WIDTH], g.v, g.m[0]) * F.layer_norm(a.view(-1, 2, 4), [2, 4]).flatten(1)
    ),
    "softmax": lambda a, s, g: a.softmax(-1) * F.log_softmax(a.view(-1, 2, 4), dim=1).flatten(1),
    "einsum": lambda a, s, g: (
        torch.einsum("ei,ej,jk->eki", a, g.e, g.m) + torch.einsum("ei,ei->e", a, s)[:, None, None]
    ),
    "a matrix for each edge": lambda a, s, g: s.view(-1, 2, 4) @ a.repeat(1, 2).view(-1, 4, 4).transpose(1, 2),
    "cross": lambda a, s, g: torch.cross(a[:, :6].view(-1, 2, 3), g.e[:, None, :3].expand(-1, 2, -1), dim=-1),
    "map after a transpose": lambda a, s, g: a.view(-1, 4, 2).transpose(1, 2) @ g.m[:4],
    "powers": lambda a, s, g: (a.abs() + 1) ** 2.0 + (a.abs() + 1) ** g.e + (a * a + 1) ** -1 * a.sign() + a**0,
    "large map": lambda a, s, g: ((a.tanh() @ g.big).sin() @ g.big.T.repeat(1, 8) / 100).tanh(),
    "network": lambda a, s, g: g.e + F.layer_norm(F.gelu(a.repeat(1, 5) @ g.m.repeat(5, 5)) @ g.m.repeat(5, 1), [8]),
    "target alone": lambda a, s, g: g.y[g.dst] * g.e,
}


def summed(message):
    return lambda g: total(g, message(g.x[g.src] + g.y[g.dst], g.x[g.src], g))


@pytest.mark.parametrize("name", MESSAGES)
def test_messages(name):
    function = summed(MESSAGES[name])
    assert report(function).fused
    assert_same(function, order=2)
    assert_same(function, whole_numbers=True)


def matrix(g, layout, weights=None):
    values = (g.w.detach() if weights is None else weights)[:, 0]
    coo = torch.sparse_coo_tensor(torch.stack([g.dst, g.src]), values, (NODES, NODES), check_invariants=True)
    return coo if layout == "coo" else coo.to_sparse_csr()


def by_runs(g, how):
    order = g.dst.argsort()
    lengths = g.dst.bincount(minlength=NODES)
    messages = g.x[g.src[order]] * g.y.repeat_interleave(lengths, dim=0, output_size=EDGES)
    return torch.segment_reduce(messages, how, lengths=lengths)


def neighbours(g):
    """Two graphs of five nodes, with four neighbours for each node."""
    return g.x[:10].view(2, 5, WIDTH), (g.src[:40] % 5).view(2, 5, 4), g.e[:40].view(2, 5, 4, WIDTH)


def gathered(x, lists):
    return x.gather(1, lists.flatten(1)[..., None].expand(-1, -1, WIDTH)).view(*lists.shape, WIDTH)


def dense_layer(g, batches):
    x, lists, e = (tensor[:batches] for tensor in neighbours(g))
    joined = torch.cat([x.unsqueeze(-2).expand(-1, -1, 4, -1), gathered(x, lists), e], -1)
    return (F.linear(joined, g.big[:, : 3 * WIDTH]).tanh() * (lists > 0).unsqueeze(-1) * x[:, :, None]).sum(-2)


def from_expanded(x, lists, dim):
    """The neighbours, gathered along `dim` of a table that is expanded along the lists' other axis."""
    table = x.unsqueeze(-2 if dim == -3 else -3)
    table = table.expand(*x.shape[:-2], *((-1, 4) if dim == -3 else (5, -1)), -1)
    return table.gather(dim, lists[..., None].expand(*lists.shape, WIDTH))


def dense_attention(g):
    x, lists, e = neighbours(g)
    keys = (gathered(x, lists) + e).view(2, 5, 4, 2, 4)
    weights = torch.einsum("bnhd,bnkhd->bnhk", x.view(2, 5, 2, 4), keys).softmax(-1)
    return torch.einsum("...hk,...khd->...hd", weights, keys.tanh())


def _scripted_sum(messages: torch.Tensor, index: torch.Tensor, rows: int) -> torch.Tensor:
    return torch.zeros([rows, messages.shape[1]], dtype=messages.dtype, device=messages.device).index_add(
        0, index, messages
    )


SCATTERS = {
    "dense neighbours": lambda g: g.x[g.src[:40].view(10, 4)].sum(1),
    "their mean": lambda g: (g.x[g.src[:40].view(10, 4)] - g.y[:10, None]).tanh().mean(-2, keepdim=True),
    "their amax": lambda g: (g.x[g.src[:40].view(4, 10)] * g.y[:10]).amax(0),
    "their max": lambda g: tuple((g.x[g.src[:40].view(10, 4)] * g.y[:10, None]).max(1)),
    "a batch of them": lambda g: dense_layer(g, 2),
    "a batch of one": lambda g: dense_layer(g, 1),
    "batch and index": lambda g: neighbours(g)[0][torch.arange(2).view(2, 1, 1), neighbours(g)[1], :].sin().sum(2),
    "expanded nodes": lambda g: (
        torch.cat([neighbours(g)[0][:, :, None].expand(-1, -1, 4, -1), neighbours(g)[2]], -1) @ g.m.repeat(2, 1)
    ).sum(2),
    "an expanded table": lambda g: from_expanded(g.x[:5], neighbours(g)[1][0], -3).sin().sum(1),
    "a batch of those": lambda g: from_expanded(*neighbours(g)[:2], -3).sin().sum(2),
    "a table for each node": lambda g: from_expanded(*neighbours(g)[:2], -2).sin().sum(2),
    "weights times neighbours": lambda g: g.e[:40, :3].reshape(10, 3, 4) @ g.x[g.src[:40].view(10, 4)],
    "a node times its neighbours": lambda g: (g.x[g.src[:40].view(10, 4)] @ g.y[:10, :, None] * g.v).amax(1),
    "attention by einsum": dense_attention,
    "einsum along the first axis": lambda g: torch.einsum("nkc,nd->dkc", g.x[g.src[:40].view(10, 4)], g.y[:10, :3]),
    "a matrix of one row": lambda g: total(g, torch.einsum("ed,dz->ez", g.x[g.src] * g.y[g.dst], g.m[:1])),
    "broadcast together": lambda g: (
        torch.cat(torch.broadcast_tensors(g.y[:10, None], g.x[g.src[:40].view(10, 4)]), -1).sin().sum(1)
    ),
    "from messages": lambda g: total(g, (g.x[g.src] * g.e)[g.kind * 2].sin()),
    "scripted": lambda g: torch.jit.script(_scripted_sum)(g.x[g.src] * g.y[g.dst], g.dst, NODES),
    "index_add": lambda g: g.y.index_add(0, g.dst, g.x.index_select(0, g.src), alpha=2),
    "scatter_add_": lambda g: g.y.clone().scatter_add_(0, g.dst[:, None].repeat(1, WIDTH), g.x[g.src, :]),
    "gather": lambda g: total(g, g.x.gather(0, g.src[:, None].expand(-1, WIDTH))),
    "index_put_": lambda g: g.y.clone().index_put_((g.dst,), g.x[g.src], accumulate=True),
    "index_reduce": lambda g: g.y.index_reduce(0, g.dst, g.x[g.src], "mean"),
    "another axis": lambda g: g.y.T.index_add(1, g.dst.int(), g.x.T[:, g.src] * g.w.T),
    "into its own table": lambda g: (h := g.x.clone()).index_add_(0, g.dst, h[g.src] * h[g.dst]),
    "other sizes": lambda g: g.x.new_zeros(20, WIDTH).index_add_(0, g.dst, g.x[g.src] * g.y[g.dst]),
    "coo": lambda g: torch.sparse.mm(matrix(g, "coo"), g.x),
    "coo with a gradient": lambda g: torch.sparse.mm(matrix(g, "coo", g.w), g.x),
    "csr with a gradient": lambda g: torch.sparse.mm(matrix(g, "csr", g.w), g.x),
    "csr": lambda g: matrix(g, "csr") @ g.x,
    "mean of csr": lambda g: torch.sparse.mm(matrix(g, "csr"), g.x, "mean"),
    "coo with other sizes": lambda g: matrix(g, "coo").narrow_copy(0, 2, 5) @ g.x,
    "coo, changed in place": lambda g: torch.sparse.mm(matrix(g, "coo"), h := g.x.clone()).add_(h.mul_(2)).relu_(),
    "runs": lambda g: by_runs(g, "sum"),
    "mean of runs": lambda g: by_runs(g, "mean")[:-1],
    "torch_scatter's sum": lambda g: ts.scatter(g.x[g.src] * g.y[g.dst], g.dst, 0, None, NODES),
    "torch_scatter's mean": lambda g: ts.scatter_mean(g.x[g.src], g.dst, dim=-2),
    "torch_scatter's max": lambda g: ts.scatter_max(g.x[g.src] + g.y[g.dst], g.dst, 0, dim_size=NODES),
    "torch_scatter's min": lambda g: ts.scatter(g.x[g.src], g.dst, 0, reduce="min"),
    "torch_scatter's softmax": lambda g: total(g, ts.scatter_softmax(g.x[g.src] * g.e, g.dst, 0) * g.y[g.src]),
    "torch_scatter's runs": lambda g: ts.segment_csr(g.x[g.src], torch.tensor([2, 9, 9, 40])),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_gathers_and_scatters(name):
    assert report(SCATTERS[name]).fused
    assert_same(SCATTERS[name])
    assert_same(SCATTERS[name], whole_numbers=True)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("how", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize("start", [lambda g: None, lambda g: g.y])
def test_reductions_share_ties_as_pytorch_does(how, include_self, start):
    def function(g):
        return reduced(g, g.x[g.src] * g.w + g.y[g.dst], how, start(g), include_self=include_self)

    assert report(function).fused
    assert_same(function, order=2)
    assert_same(function, whole_numbers=True)


@pytest.mark.emulate
@pytest.mark.parametrize("kernels", ["reference", "cpu"])
def test_a_float32_maximum_is_found_again_for_its_gradient(kernels, monkeypatch):
    """The second launch compares with the first's result, so both must round a product and a sum alike."""

    def gradient(wrap):
        g = inputs()
        x, y, w, e, m = (value.float() for value in (g.x, g.y, g.w, g.e, g.m))
        best = wrap(lambda: reduced(g, x[g.src] * w + y[g.dst] + F.linear(e[:, :3], m[:, :3]), "amax"))()
        return torch.autograd.grad(best.sum(), g.x)

    monkeypatch.setenv("GNNOPS_BACKEND", kernels)
    torch.testing.assert_close(gradient(fuse), gradient(lambda function: function), rtol=1e-5, atol=1e-5)
