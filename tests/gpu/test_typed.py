"""`RGCNConv` in float32 on the GPU, against PyG's in float64 on the host."""

import pytest
import torch
import torch_geometric.nn as pyg

import gnnops
from gnnops.adapters.torch import accelerate, nn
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


def on_a_graph_with_two_edges(device):
    plain = gnnops.Graph(*torch.tensor([[0, 1], [1, 1]], device=device))
    x, weight = torch.tensor([[1.0], [10.0]], device=device), torch.tensor([[[2.0]], [[3.0]]], device=device)
    return plain, torch.zeros(2, dtype=torch.int64, device=device), x, weight


@pytest.mark.emulate
def test_a_capture_needs_a_plan_that_was_prepared(torch_device, cuda):
    plain, edge_type, x, weight = on_a_graph_with_two_edges(torch_device)
    unprepared, refused = plain.with_types(edge_type, 2), pytest.raises(ValueError, match=r"no plan.*prepare\(\)")
    with cuda.graph(cuda.CUDAGraph(), stream=cuda.Stream()), refused:
        gnnops.rgcn(unprepared, x, weight)


@pytest.mark.real_gpu  # the emulator does not record PyTorch's operators
def test_a_capture_may_give_a_graph_its_types(torch_device, cuda):
    plain, edge_type, x, weight = on_a_graph_with_two_edges(torch_device)
    gnnops.rgcn(plain.with_types(edge_type, 2), x, weight)  # compiles
    with cuda.graph(recording := cuda.CUDAGraph(), stream=cuda.Stream()):
        out = gnnops.rgcn(plain.with_types(edge_type, 2), x, weight)
    for types, expected in (([0, 0], 11), ([0, 1], 32), ([2, 1], 30)):  # the last drops an edge
        edge_type.copy_(torch.tensor(types))
        recording.replay()
        assert out.tolist() == [[0], [expected]]


def test_a_compiled_hgt_layer_takes_types_from_the_host():
    relations = [("a", "to", "a"), ("a", "from", "a")]
    plain = pyg.HGTConv(8, 8, (["a"], relations), heads=2).cuda().double()
    x = {"a": torch.randn(50, 8, dtype=torch.float64, device="cuda")}
    edges = {relation: torch.randint(50, (2, 300), device="cuda") for relation in relations}
    expected = plain(x, edges)
    torch.testing.assert_close(torch.compile(accelerate(plain), backend="aot_eager")(x, edges), expected)
