"""`RGCNConv` in float32 on the GPU, against PyG's in float64 on the host."""

import pytest
import torch
import torch_geometric.nn as pyg

from gnnops.adapters.torch import nn
from tests.gpu.support import NODES, assert_close, random_edges

EDGES, TYPES, WIDTH = 400, 5, 16


def outcome(layer, x, edges, edge_type, gradient):
    out = layer(x, edges, edge_type)
    return [out, *torch.autograd.grad(out, list(layer.parameters()), gradient.to(out.dtype))]


@pytest.mark.parametrize(
    ("featureless", "options"),
    [
        pytest.param(False, {}, marks=pytest.mark.emulate),
        (False, {"num_blocks": 4, "aggr": "max"}),
        (True, {"num_bases": 2}),
        (True, {"aggr": "max"}),
    ],
)
def test_values_and_gradients(torch_device, featureless, options):
    torch.manual_seed(0)
    ours, theirs = (kind.RGCNConv(NODES if featureless else WIDTH, WIDTH, TYPES, **options) for kind in (nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    x = torch.arange(NODES) if featureless else torch.randn(NODES, WIDTH)
    others = random_edges(EDGES), torch.randint(TYPES, (EDGES,)), torch.randn(NODES, WIDTH)
    expected = outcome(theirs.double(), x if featureless else x.double(), *others)
    assert_close(outcome(ours.to(torch_device), *(array.to(torch_device) for array in (x, *others))), expected)
