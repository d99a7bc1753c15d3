"""Layers on a small graph on the host, which they sum over without sorting it."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

import gnnops
from gnnops.adapters.torch import accelerate, describe, nn, restore

pytestmark = pytest.mark.host_only
NODES, WIDTH = 40, 7
LAYERS = {
    "gcn": lambda layers: layers.GCNConv(WIDTH, 3, improved=True),
    "gin": lambda layers: layers.GINConv(torch.nn.Linear(WIDTH, 3), eps=0.5),
    "gin that learns eps": lambda layers: layers.GINConv(
        torch.nn.Linear(WIDTH, 3), eps=0.5, train_eps=True, aggr="mean"
    ),
    "sage": lambda layers: layers.SAGEConv(WIDTH, 3),
    "projecting sage": lambda layers: layers.SAGEConv(WIDTH, 9, project=True, normalize=True),
    "graph": lambda layers: layers.GraphConv(WIDTH, 9),
    "narrowing graph with a mean": lambda layers: layers.GraphConv(WIDTH, 3, aggr="mean"),
}


def edges(count=300, targets=NODES - 5, sources=NODES):
    """With repeated edges, repeated loops, and nodes that nothing enters."""
    index = torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])
    return torch.cat([index, torch.tensor([[3, 3], [3, 3]])], 1)


@pytest.fixture(params=["accelerated", "direct"])
def pair(request):
    """Makes PyG's layer of a kind, and ours with the same weights."""

    def make(kind):
        theirs = LAYERS[kind](pyg).double()
        if request.param == "accelerated":
            return theirs, accelerate(copy.deepcopy(theirs))
        ours = LAYERS[kind](nn).double()
        ours.load_state_dict(theirs.state_dict())
        return theirs, ours

    return make


def features(rows=NODES):
    return torch.randn(rows, WIDTH, dtype=torch.float64, requires_grad=True)


def derivatives(layer, x, edge_index, *weight):
    leaves = [*(x if isinstance(x, tuple) else [x]), *layer.parameters()]
    out = layer(x, edge_index, *weight)
    first = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
    return out, first, torch.autograd.grad(first[0].square().sum(), leaves, materialize_grads=True)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("layout", ["plain", "sorted", "transposed", "trimmed", "empty"])
def test_values_and_two_derivatives_match_pyg(kind, layout, builds, pair):
    (theirs, ours), x, index = pair(kind), features(), edges()
    index = {
        "plain": index,
        "sorted": index[:, index[1].argsort()],
        "transposed": index.T.contiguous().T,
        "trimmed": index[:, 20:200],
        "empty": index[:, :0],
    }[layout]
    assert_close(derivatives(ours, x, index), derivatives(theirs, x, index))
    assert describe(ours, x, index).rows[0].fused and not builds


WEIGHTED = ["gcn", "graph", "narrowing graph with a mean"]


@pytest.mark.parametrize("kind", WEIGHTED)
def test_constant_weights_match_pyg(kind, builds, pair):
    """They are not compact, some are negative, and one node has only a loop of weight 0."""
    (theirs, ours), x = pair(kind), features()
    index = torch.cat([edges(), torch.full((2, 1), NODES - 1)], 1)
    weight = (torch.rand(index.shape[1], 2, dtype=torch.float64) - 0.02)[:, 0]
    weight[index[0] == index[1]] += 0.5
    weight[-1] = 0
    assert_close(derivatives(ours, x, index, weight), derivatives(theirs, x, index, weight))
    assert describe(ours, x, index, edge_weight=weight).rows[0].fused and not builds


@pytest.mark.parametrize("kind", WEIGHTED)
def test_learned_weights_get_their_gradient(kind, pair):
    layers, x, index = pair(kind), features(), edges()
    weight = torch.rand(index.shape[1], dtype=torch.float64, requires_grad=True)
    assert_close(*(torch.autograd.grad(layer(x, index, weight).sin().sum(), weight) for layer in layers))


@pytest.mark.parametrize(("aggr", "is_learned"), [("sum", True), ("max", False)])
def test_a_small_call_that_pyg_runs_is_not_called_fused(aggr, is_learned):
    layer, index = accelerate(pyg.GraphConv(WIDTH, 3, aggr=aggr).double()), edges()
    weight = torch.rand(index.shape[1], dtype=torch.float64, requires_grad=True) if is_learned else None
    assert describe(layer, features(), index, weight).rows[0].reason == "the call is too small to gain"


@pytest.mark.parametrize("count", [1, 140_000])  # without a sort, and with one
def test_an_infinite_weight_gives_pygs_nan(count, pair):
    (theirs, ours), x, index = pair("narrowing graph with a mean"), features(), edges(count)
    weight = torch.ones(index.shape[1], dtype=torch.float64)
    weight[0] = torch.inf
    assert_close(ours(x, index, weight), theirs(x, index, weight), equal_nan=True)


def test_a_negative_degree_gives_pygs_nan_or_our_error():
    theirs, x, index = pyg.GCNConv(WIDTH, 3).double(), features(), edges()
    weight = torch.where(index[1] == 5, -1.0, 1.0).double()
    assert_close(accelerate(copy.deepcopy(theirs))(x, index, weight), theirs(x, index, weight), equal_nan=True)
    with pytest.raises(ValueError, match="negative"):
        nn.GCNConv(WIDTH, 3).double()(x, index, weight)


@pytest.mark.parametrize("kind", ["gin", "sage", "graph"])
def test_a_sampled_block(kind, builds, pair):
    (theirs, ours), x, index = pair(kind), (features(), features(10)), edges(targets=9)
    assert_close(derivatives(ours, x, index), derivatives(theirs, x, index))
    assert describe(ours, x, index).rows[0].fused and not builds


@pytest.mark.parametrize("by_target", [False, True])
def test_float32_repeats_at_any_thread_count(by_target):
    layer, x, index = pyg.GINConv(torch.nn.Identity()), torch.randn(500, 83), edges(4000, 500, 500)
    index = index[:, index[1].argsort()] if by_target else index
    want, found = layer(x.double(), index), []
    try:
        for threads in (1, 3):
            gnnops.set_num_threads(threads)
            found.append(accelerate(layer)(x, index))
    finally:
        gnnops.set_num_threads(None)
    assert torch.equal(*found)
    assert_close(found[0].double(), want, rtol=1e-5, atol=1e-5)


def test_a_cached_gcn_keeps_its_first_edges(builds):
    theirs, x, index = pyg.GCNConv(WIDTH, 3, cached=True).double(), features(), edges()
    ours = accelerate(copy.deepcopy(theirs))
    want, first = derivatives(theirs, x, index), derivatives(ours, x, index)
    assert_close(first, want)
    index.zero_()
    assert_close(derivatives(ours, x, index), first, rtol=0, atol=0)
    assert not builds
    assert_close(derivatives(restore(ours), x, index), want)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_cached_gcn_gives_later_nodes_no_loops(weighted):
    theirs, index = pyg.GCNConv(WIDTH, 3, cached=True).double(), edges()
    ours, weight = accelerate(copy.deepcopy(theirs)), torch.rand(index.shape[1], dtype=torch.float64)
    assert_close(*(layer(torch.ones(NODES, WIDTH).double(), index) for layer in (ours, theirs)))
    arguments = features(NODES + 5), index, weight if weighted else None
    assert_close(ours(*arguments), theirs(*arguments))


def test_backward_reads_the_edges_as_they_were(pair):
    (theirs, ours), x, index = pair("gcn"), features(), edges()
    want, out = torch.autograd.grad(theirs(x, index).square().sum(), x), ours(x, index)
    index.zero_()
    assert_close(torch.autograd.grad(out.square().sum(), x), want)


@pytest.mark.parametrize("kind", ["gcn", "sage"])
def test_a_jacobian_of_batched_gradients(kind, pair):
    x, index = features(), edges()
    want, found = (
        torch.autograd.functional.jacobian(lambda x, f=f: f(x, index), x, vectorize=True) for f in pair(kind)
    )
    assert_close(found, want)


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("bad", [-1, NODES, 2**32])
def test_an_index_out_of_range_is_an_error(end, bad, pair):
    index = edges()
    index[end, 5] = bad
    with pytest.raises((IndexError, RuntimeError, ValueError)):
        pair("sage")[1](features(), index)


@pytest.mark.parametrize("kind", ["gcn", "graph"])
def test_edge_weights_are_honoured(kind, pair):
    layers, x, index = pair(kind), features(), edges()
    weight = torch.rand(index.shape[1], dtype=torch.float64)
    assert_close(*(layer(x, index, edge_weight=weight) for layer in layers))


def test_a_layer_used_directly_sorts_a_larger_graph_once(builds):
    theirs, ours, x, index = pyg.SAGEConv(WIDTH, 3).double(), nn.SAGEConv(WIDTH, 3).double(), features(), edges(8190)
    ours.load_state_dict(theirs.state_dict())
    for _ in range(2):
        assert_close(ours(x, index), theirs(x, index))
    assert len(builds) == 1


def test_hooks_are_honoured():
    theirs, x, index = pyg.GraphConv(WIDTH, 9).double(), features(), edges()
    layers = theirs, accelerate(copy.deepcopy(theirs))
    for layer in layers:
        layer.register_message_forward_hook(lambda module, inputs, message: message.tanh())
    assert_close(*(layer(x, index) for layer in layers))
