"""PyG's normalisations, which a captured layer computes once for each graph."""

import copy
import gc
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.nn.conv.gcn_conv import gcn_norm as normalised
from torch_geometric.utils import laplacian

from gnnops.adapters.torch import accelerate, fuse
from tests.layers.support import NODES, edges, normal, same, weights

calls = 0


class Scaling(pyg.MessagePassing):
    """Changes what the normalisation gave it."""

    def forward(self, x, edge_index, edge_weight=None):
        edge_index, norm = normalised(edge_index, edge_weight=edge_weight, num_nodes=len(x), dtype=x.dtype)
        edge_index[0] = edge_index[0].roll(1)
        return self.propagate(edge_index, x=x, norm=norm.mul_(2))

    def message(self, x_j, norm):
        return x_j * norm.view(-1, 1)


LAYERS = {
    "APPNP": lambda: pyg.APPNP(2, 0.1),
    "LGConv": pyg.LGConv,
    "ChebConv": lambda: pyg.ChebConv(4, 4, 2),
    "a user's": Scaling,
}


@pytest.fixture
def degrees(monkeypatch):
    """Grows by one for each normalisation that is computed."""
    found, scatter = [], gcn_conv.scatter
    for module in (gcn_conv, laplacian):
        monkeypatch.setattr(module, "scatter", lambda *args, **kwargs: found.append(0) or scatter(*args, **kwargs))
    return found


@pytest.mark.parametrize("name", LAYERS)
def test_only_new_contents_are_normalised_again(name, degrees):
    slow = LAYERS[name]().double()
    fast, x, weight = accelerate(copy.deepcopy(slow)), normal(NODES, 4), weights().detach()
    index = edges(seed=100 + list(LAYERS).index(name))  # equal edges of another test would be recognised

    def computed(*given):
        expected = slow(*given)
        degrees.clear()
        same(fast(*given), expected)
        return len(degrees)

    with torch.inference_mode():
        assert computed(x, index) == 1
    assert computed(x, index) == 0
    assert computed(x, index, weight) == 1
    assert computed(x, index, weight) == 0
    weight[0] += 1
    assert computed(x, index, weight) == 1
    index[1] = index[1].roll(1)
    assert computed(x, index) == 1
    assert computed(normal(NODES + 1, 4), index) == 1


def test_weights_that_are_trained_get_their_gradient_at_every_call():
    layers, x, index = (accelerate(pyg.LGConv()), pyg.LGConv()), normal(NODES, 4), edges()
    weight = weights().detach().requires_grad_()
    for _ in range(2):
        same(*(torch.autograd.grad(layer(x, index, weight).square().sum(), weight) for layer in layers))


def test_a_normalisation_does_not_keep_its_edges_alive():
    layer, index = accelerate(pyg.LGConv()), edges()
    layer(normal(NODES, 4), index)
    reference = weakref.ref(index)
    gc.disable()
    del index
    alive = reference() is not None
    gc.enable()
    assert not alive


def test_a_function_that_normalises_still_shares_its_globals():
    def count():
        global calls
        calls += 1

    def reads(index):
        count()
        return normalised(index), calls

    def writes(index):
        global calls
        calls += 1
        return normalised(index), calls

    for function in (reads, writes):
        before = calls
        assert fuse(function)(edges())[1] == calls == before + 1
