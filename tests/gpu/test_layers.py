"""Every layer in float32 on the GPU, against PyG's in float64 on the host."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg

from gnnops.adapters.torch import nn
from tests.gpu.support import NODES, assert_close, on_host, random_edges

WIDTH, EDGES = 8, 200
IN_CI = ("GCNConv", "GATConv")
#: The arguments of each layer, and whether it takes edge features.
LAYERS = {
    "GCNConv": (lambda: (WIDTH, WIDTH), False),
    "SAGEConv": (lambda: (WIDTH, WIDTH), False),
    "GraphConv": (lambda: (WIDTH, WIDTH), False),
    "GINConv": (lambda: (torch.nn.Linear(WIDTH, WIDTH),), False),
    "GINEConv": (lambda: (torch.nn.Linear(WIDTH, WIDTH),), True),
    "GATConv": (lambda: (WIDTH, 4, 2), False),
    "GATv2Conv": (lambda: (WIDTH, 4, 2), False),
    "TransformerConv": (lambda: (WIDTH, 4, 2), False),
}


def outcome(layer, x, edges, edge_x, gradient):
    """The result, and the gradients of the inputs and parameters."""
    x, *edge_x = (array.detach().requires_grad_() for array in (x, *edge_x))
    out = layer(x, edges, *edge_x)
    leaves = [x, *edge_x, *(parameter for _, parameter in sorted(layer.named_parameters()))]
    return [out, *torch.autograd.grad(out, leaves, gradient.to(out.dtype), materialize_grads=True)]


def compare(name, device, tolerance, wrap=lambda layer: layer):
    torch.manual_seed(0)
    arguments, takes_edge_x = LAYERS[name]
    ours, theirs = getattr(nn, name)(*arguments()), getattr(pyg, name)(*arguments())
    ours.load_state_dict(theirs.state_dict())
    x, gradient, edges = torch.randn(NODES, WIDTH), torch.randn(NODES, WIDTH), random_edges(EDGES)
    edge_x = [torch.randn(EDGES, WIDTH)] * takes_edge_x
    expected = outcome(theirs.double(), x.double(), edges, on_host(edge_x), gradient)
    moved = x.to(device), edges.to(device), [array.to(device) for array in edge_x], gradient.to(device)
    found = outcome(wrap(ours.to(device)), *moved)
    # Rounding errors are in proportion to the terms of a sum, so each array is measured by its largest entry.
    scales = [max(float(array.detach().abs().max()), 1.0) for array in expected]
    assert_close(*([a / scale for a, scale in zip(arrays, scales)] for arrays in (found, expected)), tolerance)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.emulate] * (name in IN_CI)) for name in LAYERS])
def test_values_and_gradients(torch_device, name):
    compare(name, torch_device, 1e-4)


class Autocast(torch.nn.Module):
    def __init__(self, layer, dtype):
        super().__init__()
        self.layer, self.dtype = layer, dtype

    def forward(self, x, *rest):
        with torch.autocast(x.device.type, self.dtype):
            return self.layer(x, *rest)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 5e-2)], ids=str)
@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "TransformerConv"])
def test_autocast(torch_device, name, dtype, tolerance):
    compare(name, torch_device, tolerance, lambda layer: Autocast(layer, dtype))


def test_distributed_data_parallel(torch_device, place, tmp_path):
    """With one process, which still takes the gradients through NCCL's hooks and stream. The emulator uses Gloo."""
    torch.manual_seed(0)
    theirs, ours = pyg.GATConv(WIDTH, 4, 2), nn.GATConv(WIDTH, 4, 2)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    x, edges = torch.randn(NODES, WIDTH), random_edges(EDGES)
    theirs.double()(x.double(), edges).square().sum().backward()
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("nccl" if place == "cuda" else "gloo", store=store, rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(ours.to(torch_device))
        for _ in range(2):  # the second step has rebuilt its buckets
            model.zero_grad()
            model(x.to(torch_device), edges.to(torch_device)).square().sum().backward()
        found, expected = ([p.grad for _, p in sorted(layer.named_parameters())] for layer in (ours, theirs))
        assert_close(found, expected)
    finally:
        dist.destroy_process_group()
