"""Messages, and code that is captured into them, in float32 on the GPU against float64 on the host."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg

import gnnops
from gnnops._bench.peers import message_peers
from gnnops._bench.works.message_examples import EXAMPLES
from gnnops.adapters.torch import accelerate, describe, fuse, scatter
from tests.gpu.support import NODES, assert_close, on_host, plain_gated
from tests.layers.support import deterministic

WIDTH, EDGES, TYPES = 8, 200, 3
LAYERS = {
    "APPNP": lambda: pyg.APPNP(2, 0.1),
    "ResGatedGraphConv": lambda: pyg.ResGatedGraphConv(WIDTH, WIDTH),
    "GENConv": lambda: pyg.GENConv(WIDTH, WIDTH, norm=None),
    "PNAConv": lambda: pyg.PNAConv(WIDTH, WIDTH, ["mean", "max"], ["identity"], torch.ones(9)),
}


@pytest.fixture
def edges():
    """None is repeated, so that no maximum has a tie."""
    torch.manual_seed(0)
    pairs = torch.randperm(NODES * NODES)[:EDGES]
    return torch.stack([pairs // NODES, pairs % NODES])


def outcome(function, arrays, parameters=()):
    """The results, and the gradients of the arrays and parameters."""
    arrays = [array.detach().requires_grad_() for array in arrays]
    results = function(*arrays)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum(result.sin().sum() for result in results)
    return [*results, *torch.autograd.grad(loss, [*arrays, *parameters], materialize_grads=True)]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(torch_device, edges, name):
    types = torch.randint(TYPES, (EDGES,))
    counts = {"src": (NODES,), "dst": (NODES,), "edge": (EDGES,), "type": (TYPES,), None: ()}
    arrays = [torch.randn((*counts[x.rows], *x.shape)) * x.scale for x in EXAMPLES[name].arguments(WIDTH)]
    plain, peer = message_peers.EdgeTensors(*edges, NODES, types), getattr(message_peers, name)
    expected = outcome(lambda *xs: peer(plain, *xs), on_host(arrays))
    graph = gnnops.Graph.from_edge_index(edges.to(torch_device), NODES).with_types(types.to(torch_device), TYPES)
    found = outcome(lambda *xs: EXAMPLES[name].function(graph, *xs), [x.to(torch_device) for x in arrays])
    assert_close(found, expected, 2e-3)


@pytest.mark.parametrize("name", LAYERS)
def test_a_captured_layer(torch_device, edges, name):
    theirs, x = LAYERS[name](), torch.randn(NODES, WIDTH)
    ours = accelerate(copy.deepcopy(theirs)).to(torch_device)
    expected = outcome(lambda x: theirs(x, edges), [x.double()], list(theirs.double().parameters()))
    x, edges = x.to(torch_device), edges.to(torch_device)
    with deterministic():  # in which no call is too small to be fused
        assert describe(ours, x, edges).rows[0].fused
        assert_close(outcome(lambda x: ours(x, edges), [x], list(ours.parameters())), expected, 1e-3)


def test_fused_code(torch_device, edges):
    arrays = [torch.randn(NODES, WIDTH), torch.randn(NODES, WIDTH), torch.randn(WIDTH)]
    expected = outcome(lambda *xs: plain_gated(edges, *xs), on_host(arrays))
    fused, edges, arrays = fuse(plain_gated), edges.to(torch_device), [x.to(torch_device) for x in arrays]
    with deterministic():
        assert describe(fused, edges, *arrays).rows[0].fused
        assert_close(outcome(lambda *xs: fused(edges, *xs), arrays), expected)


@pytest.mark.parametrize(("reduce", "in_pytorch"), [("sum", "sum"), ("mean", "mean"), ("max", "amax")])
def test_scatter(torch_device, edges, reduce, in_pytorch):
    rows, index = torch.randn(EDGES, WIDTH), edges[1]

    def plain(rows):
        start = rows.new_zeros(NODES, WIDTH)
        return start.scatter_reduce(0, index[:, None].expand_as(rows), rows, in_pytorch, include_self=False)

    def ours(rows):
        return scatter.scatter(rows, index.to(torch_device), 0, dim_size=NODES, reduce=reduce)

    with deterministic():
        assert_close(outcome(ours, [rows.to(torch_device)]), outcome(plain, [rows.double()]))
