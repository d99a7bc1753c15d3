"""The forms that research code takes: pieces along the edges, batch normalisation, checkpoints and other methods."""

import copy
import functools
import gc
import pickle
from unittest import mock

import pytest
import torch
import torch.utils.checkpoint
import torch_geometric.nn as pyg
from torch.nn import functional as F
from torch.overrides import _get_current_function_mode_stack
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import scatter

from gnnops._compiler.expr.nodes import walk
from gnnops._compiler.expr.products import matmul
from gnnops.adapters.torch import accelerate, describe, fuse, restore
from gnnops.adapters.torch import scatter as ts
from gnnops.adapters.torch._capture import _launch, _sharing
from gnnops.adapters.torch._capture._forms import _gathers
from gnnops.adapters.torch._edges.index import Index
from tests.layers.support import NODES, deterministic, edges

from .support import WIDTH, assert_same, inputs, outcome, reduced, report, total

pytestmark = pytest.mark.filterwarnings("ignore:.*slower code")
STORED_CHECKPOINT = functools.partial(checkpoint, use_reentrant=False)


def with_loops(g):
    return torch.cat([g.x[g.src] * g.y[g.dst], g.y]), torch.cat([g.dst, torch.arange(NODES)])


def weighted_loops(g):
    (m, index), weights = with_loops(g), torch.cat([g.w, g.x[:, :1]])
    return g.x.index_add(0, index, (m * weights).tanh() * m + g.v)


def both_directions(g):
    m = torch.concat([g.x[g.src] * g.e, g.y[g.dst].sin()], dim=-2)
    return ts.scatter(m**2, torch.cat([g.dst, g.src]), 0, dim_size=NODES)


def after_a_batch_axis(g):
    x = torch.stack([g.x, g.y])
    m = torch.cat([x[:, g.src] * x.index_select(1, g.kind), x], 1)
    return ts.scatter_mean(m, with_loops(g)[1], 1)


@pytest.mark.parametrize(
    "function",
    [weighted_loops, both_directions, after_a_batch_axis, lambda g: scatter(*with_loops(g), 0, NODES, "mean")],
)
def test_a_cat_along_the_edges_is_not_stored(function):
    row = report(function)
    assert row.fused and row.note is None
    assert_same(function, order=2)


@pytest.mark.parametrize("has_forces", [False, True])
def test_a_wide_filter_is_stored_for_forces(has_forces):
    network = torch.nn.Sequential(torch.nn.Linear(4, 96), torch.nn.Tanh(), torch.nn.Linear(96, 96)).double()
    (src, dst), x = edges(), torch.randn(NODES, 96, dtype=torch.float64)
    basis = torch.randn(len(src), 4, dtype=torch.float64, requires_grad=has_forces)

    def convolution():
        return x.index_add(0, dst, x[src] * network(basis))

    def gradients(function):
        loss = function().square().sum()
        if has_forces:
            loss = torch.autograd.grad(loss, basis, create_graph=True)[0].square().sum()
        return torch.autograd.grad(loss, list(network.parameters()))

    with mock.patch.object(_sharing, "_run_after_storing", wraps=_sharing._run_after_storing) as stores:
        assert_close(gradients(fuse(convolution)), gradients(convolution))
    assert stores.called == has_forces


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def a_piece_changes_afterwards(g):
    y, first = g.y.clone(), g.x[g.src] + g.e
    m = torch.cat([first, y])
    y.mul_(2), first.add_(1)
    return g.x.index_add(0, with_loops(g)[1], m)


@pytest.mark.parametrize(
    "function",
    [
        a_piece_changes_afterwards,
        lambda g: with_loops(g)[0],
        lambda g: Doubled.apply(with_loops(g)[0]),
        lambda g: with_loops(g)[0].mul_(2)[3:] @ g.m,
        lambda g: scatter(*with_loops(g), 0, NODES, "max"),
        lambda g: ts.scatter_max(*with_loops(g), 0)[0],
        lambda g: with_loops(g)[0] * torch.cat([g.y, g.x[g.src]]),
        lambda g: torch.cat([g.x[g.src], g.y.float()]),
    ],
)
def test_any_other_use_of_it_is_pytorchs(function):
    assert_same(function)


@pytest.mark.emulate
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("message", [lambda g: g.x[g.src] * g.y[g.dst], lambda g: (g.x[g.src] + g.e) @ g.m])
def test_batch_normalisation(message, training):
    def function(g):
        statistics = g.m[0].detach().clone(), g.m[1].detach().abs()
        normalised = F.batch_norm(message(g), *statistics, g.v, g.m[2], training, 0.3)
        return (
            total(g, normalised.tanh()),
            reduced(g, F.batch_norm(message(g), None, None, training=True), "mean"),
            statistics,
        )

    row = report(function)
    assert row.fused and row.note is None
    assert_same(function, order=2)


def neighbourhoods(g):
    """`[2, 5, 4, WIDTH]`: two clouds of five points, each with four neighbours."""
    return g.x[g.src[:40]].view(2, 5, 4, WIDTH) - g.y[:10].view(2, 5, 1, WIDTH)


def edge_convolution(g, arrange=lambda m: m.permute(0, 3, 1, 2).contiguous()):
    m = F.conv2d(arrange(neighbourhoods(g)), g.m[:5, :, None, None], g.v[:5])
    m = F.leaky_relu(F.batch_norm(m, None, None, g.v[:5], training=True), 0.2, inplace=True)
    return F.conv2d(m, g.m[:, :5, None, None]).tanh()


@pytest.mark.parametrize(
    "function",
    [
        lambda g: tuple(edge_convolution(g).max(dim=-1)),
        lambda g: torch.max(edge_convolution(g, lambda m: m.permute(0, 3, 2, 1)), 2)[0],
        lambda g: edge_convolution(g, lambda m: m.movedim(3, 1)).mul(2).relu_().mean(3, keepdim=True),
    ],
)
def test_channels_before_the_neighbours(function):
    row = report(function)
    assert row.fused and row.note is None
    assert_same(function, order=2)


def a_write_through_the_permuted_view(g):
    m = neighbourhoods(g)
    m.permute(0, 3, 1, 2).relu_()
    return m.sum(2)


@pytest.mark.host_only  # the views need the order in memory that the host's convolution gives
@pytest.mark.parametrize(
    "function",
    [
        a_write_through_the_permuted_view,
        lambda g: edge_convolution(g).view(2, WIDTH, -1),
        lambda g: edge_convolution(g, lambda m: m.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).view(-1, WIDTH),
        lambda g: Doubled.apply(edge_convolution(g)),
        lambda g: edge_convolution(g).sum(1) + (edge_convolution(g) * g.v[:4]).amax(1),
        lambda g: F.conv2d(edge_convolution(g), g.m.view(2, WIDTH, 2, 2)),
        lambda g: F.conv2d(edge_convolution(g), g.m[..., None, None], stride=2),
        lambda g: ts.scatter(edge_convolution(g), g.kind[:4], 3),
    ],
)
def test_any_other_use_of_such_channels_is_pytorchs(function):
    assert_same(function)


def checkpointed(g, reentrant, call):
    def block(x, y):
        return total(g, F.dropout(x[g.src] * y[g.dst]).tanh())

    out = call(block, block(g.x, g.y), g.y, use_reentrant=reentrant)
    (out * out).sum().backward()
    return out.detach(), g.x.grad, g.y.grad


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize(
    "call", [lambda *a, **k: checkpoint(*a, **k), lambda *a, **k: torch.utils.checkpoint.checkpoint(*a, **k)]
)
def test_a_checkpoint_is_fused_both_times(reentrant, call):
    with torch.profiler.profile() as profile:
        found = outcome(fuse(lambda g: checkpointed(g, reentrant, call)))
    assert not [event for event in profile.events() if "index_add" in event.name or "index_put" in event.name]
    assert_close(found, outcome(lambda g: checkpointed(g, reentrant, call)))
    assert type(checkpoint) is type(torch.utils.checkpoint.checkpoint) is type(checkpointed)


def test_a_checkpoint_alone_counts_as_fused():
    assert report(lambda g: checkpoint(lambda x: total(g, x[g.src] * g.e), g.x, use_reentrant=False)).fused


class Recommender(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(NODES, WIDTH))

    def forward(self, index):
        self.modes = len(_get_current_function_mode_stack())
        return self.propagated(index)

    def propagated(self, index):
        return torch.zeros_like(self.table).index_add_(0, index[1], self.table[index[0]])

    def loss(self, index):
        return self.propagated(index).square().sum()

    def fit(self, batches, step):
        return [step(self, batch).sum().item() for batch in batches]

    @staticmethod
    def name():
        return "recommender"


@pytest.mark.parametrize("copied", [lambda model: model, lambda model: pickle.loads(pickle.dumps(model))])
def test_the_other_methods_of_a_fused_module(copied):
    slow = Recommender()
    fast = copied(fuse(copy.deepcopy(slow)))
    assert describe(fast.loss, edges()).rows[0].fused and fast.name() == "recommender"
    assert_close(*(torch.autograd.grad(model.loss(edges()), model.table) for model in (fast, slow)))
    assert not describe(restore(fast).loss, edges()).rows


def test_a_method_that_loops_over_batches_keeps_few_of_them(monkeypatch):
    def alive():
        gc.collect()
        return sum(type(x) is Index for x in gc.get_objects())

    monkeypatch.setattr("gnnops.adapters.torch._capture._state._MOST_INDICES", 4)
    model, before = fuse(Recommender()), alive()
    model.fit((edges(seed=seed) for seed in range(20)), type(model).loss)
    assert alive() - before <= 6


def test_a_small_forward_inside_another_method_runs_under_no_mode():
    model, outside = fuse(Recommender()), len(_get_current_function_mode_stack())
    with deterministic(False):
        model.fit([edges()] * 2, type(model).__call__)
    assert model.modes == outside == len(_get_current_function_mode_stack())


@pytest.mark.host_only
@pytest.mark.parametrize(("width", "is_fused"), [(16, False), (300, True)])
def test_few_edges_are_fused_if_their_maps_are_wide(width, is_fused):
    layer = accelerate(pyg.EdgeConv(pyg.MLP([2 * width, width, width], norm=None), "sum"))
    with deterministic(False):
        assert describe(layer, torch.randn(1000, width), torch.randint(1000, (2, 2500))).rows[0].fused == is_fused


@pytest.mark.host_only
def test_describe_says_what_a_call_without_a_scatter_gains():
    x, index, linear = torch.randn(2000, 16), torch.randint(2000, (2, 20_000)), torch.nn.Linear(16, 16)
    (for_each_edge,) = describe(fuse(lambda index: (x[index[0]] * x[index[1]]).tanh()), index).rows
    (for_each_node,) = describe(fuse(lambda index: linear(x)), index.repeat(1, 3)).rows
    assert for_each_edge.fused and not for_each_node.fused
    assert for_each_node.reason.endswith("its linear maps still run on gnnops's kernel")


def test_describe_counts_a_score_for_each_edge_as_fused():
    assert report(lambda g: (g.x[g.src] * g.y[g.dst]).sum(-1).sigmoid()).fused


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda g: total(g, g.x[g.src - NODES]), "getitem has no fused form"),
        (lambda g: total(g, g.x.take_along_dim(g.src[:, None], 0)), "take_along_dim has no fused form"),
        (lambda g: STORED_CHECKPOINT(lambda x: total(g, x[g.src]), g.x), "getitem runs inside a checkpoint"),
    ],
)
def test_describe_names_a_gather_that_was_not_fused(function, reason):
    row = report(function)
    assert not row.fused and row.reason.startswith(reason) and "test_forms.py" in row.reason


def test_describe_tells_of_a_layer_that_was_fused_in_only_one_of_its_calls():
    layer = fuse(lambda g, function: total(g, function(g.x[g.src].repeat(1, 4) * g.w)))
    (row,) = describe(lambda g: [layer(g, torch.tanh), layer(g, torch.floor)], inputs()).rows
    assert row.fused and row.note.startswith("floor has no fused form")


@pytest.mark.parametrize("product", [F.linear, torch.matmul])
def test_a_map_of_stored_messages_takes_the_route_of_any_tensor(product):
    weight, messages = torch.nn.Parameter(torch.randn(64, 64)), torch.randn(1000, 64)
    index = torch.randint(1000, (20_000,))

    def mapped(table, index):
        stored = table[index].tanh()
        return stored.cumsum(0), product(stored, weight)

    with deterministic(False), mock.patch.object(_gathers, "_RULES", dict(_gathers._RULES)) as rules:
        rule = rules[product.__name__] = mock.Mock(wraps=rules[product.__name__])
        assert_close(fuse(mapped)(messages, index), mapped(messages, index), rtol=1e-3, atol=1e-3)
    assert any(call.args[1].shape == (20_000, 64) for call in rule.call_args_list)


def four_neighbours(g):
    return g.x[g.src[:40].view(10, 4)]


def written_through_an_einsum(g):
    neighbours = four_neighbours(g) * 2
    torch.einsum("nkd->knd", neighbours).zero_()
    return neighbours.sum(1)


@pytest.mark.parametrize(
    "function",
    [
        written_through_an_einsum,
        lambda g: torch.einsum("n,nkd->nd", torch.full([10], torch.inf, dtype=g.x.dtype), four_neighbours(g).detach()),
        lambda g: g.x[:, None, :0].expand(-1, 4, -1).gather(0, g.src[:40].view(10, 4, 1).expand(-1, -1, 0)),
    ],
)
def test_dense_forms_that_pytorch_must_run(function):
    assert_same(function)


def test_bmm_does_not_broadcast():
    with pytest.raises(RuntimeError, match="batch2"):
        fuse(lambda g: torch.bmm(g.y[:1, None, :4], four_neighbours(g)))(inputs())


@pytest.mark.parametrize("equation", ["nk,nkd->nd", "nk,nkd,d->nk"])
def test_an_einsum_under_autocast_has_pytorchs_type(equation):
    operands = torch.randn(10, 4), torch.randn(NODES, WIDTH), torch.randn(WIDTH)
    lists = edges()[0][:40].view(10, 4)

    def product(w, x, v):
        return torch.einsum(equation, *(w, x[lists], v)[: equation.count(",") + 1])

    with torch.autocast(lists.device.type, torch.bfloat16):
        assert_close(fuse(product)(*operands), product(*operands))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_matrix_that_changes_before_backward_is_noticed(layout):
    matrix, x = torch.rand(6, 6).to_sparse(layout=layout), torch.randn(6, 4, requires_grad=True)
    out = fuse(lambda: matrix @ x)()
    matrix.neg_()
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_each_large_map_of_a_network_with_several_readers_runs_once(monkeypatch):
    def layer(g):
        u = ((g.x[g.src] * g.y[g.dst] @ g.big).tanh() @ g.big.T.repeat(1, 9)).tanh()
        return total(g, u * g.w), total(g, u.sin()), u + g.e.repeat(1, 9)

    products = []

    def counted(goals, *others, run=_launch.run):
        products.extend(node.args[1].shape for node in walk(goal.expr for goal in goals) if node.op is matmul)
        return run(goals, *others)

    monkeypatch.setattr(_sharing, "_LARGEST_REPEATED", 0)
    monkeypatch.setattr(_launch, "run", counted)
    fuse(layer)(inputs())
    assert products == [(8, 1100), (1100, 72)]
    assert_same(layer, order=2)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("product", [torch.sparse.mm, torch.mm])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_learned_sparse_matrix_gets_pytorchs_kind_of_gradient(layout, product):
    matrix, x = torch.randn(6, 6).relu().to_sparse(layout=layout).requires_grad_(), torch.randn(6, 4)
    outs = fuse(lambda: product(matrix, x))(), product(matrix, x)
    assert_close(*(torch.autograd.grad(out.square().sum(), matrix) for out in outs))
