"""The layers give the same results under every way of running them as in plain eager mode."""

import copy
import pickle

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.func import functional_call, grad, jvp, vmap
from torch.utils.checkpoint import checkpoint

from gnnops.adapters.torch import nn
from tests.torch_adapter import cases
from tests.torch_adapter.cases import EDGES, E, N, close, randn

# For each layer, how to make it and the shape of its per-edge argument.
LAYERS = {
    "gcn": (lambda: nn.GCNConv(4, 4), None),
    "gcn weighted": (lambda: nn.GCNConv(4, 4, improved=True, flow="target_to_source"), (E,)),
    "gat": (lambda: nn.GATConv(4, 4, heads=2), None),
    "gat edges": (lambda: nn.GATConv(4, 4, edge_dim=3), (E, 3)),
    "gatv2": (lambda: nn.GATv2Conv(4, 4, heads=2), None),
    "transformer": (lambda: nn.TransformerConv(4, 4, edge_dim=3, beta=True), (E, 3)),
    "sage": (lambda: nn.SAGEConv(4, 4, aggr="max"), None),
    "gin": (lambda: nn.GINConv(torch.nn.Linear(4, 4), train_eps=True), None),
    "gine": (lambda: nn.GINEConv(torch.nn.Linear(4, 4)), (E, 4)),
    "graph": (lambda: nn.GraphConv(4, 4, aggr="mean"), (E,)),
}


@pytest.fixture(params=LAYERS)
def layer_and_extras(request):
    make, shape = LAYERS[request.param]
    return make().double(), () if shape is None else (randn(*shape).abs(),)


def step(run, layer, x, *args):
    x = x.detach().requires_grad_()
    out = run(x, *args)
    return out, torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])


def test_compiled(layer_and_extras):
    layer, extras = layer_and_extras
    x, fast = randn(N, 4), torch.compile(layer, backend="aot_eager", fullgraph=True)
    edges = cases.graph() if extras else EDGES
    close(step(fast, layer, x, edges, *extras), step(layer, layer, x, edges, *extras))


def test_transformed(layer_and_extras):
    layer, extras = layer_and_extras
    batch, edges, parameters = randn(3, N, 4), EDGES.clone(), dict(layer.named_parameters())

    def loss(parameters, x):
        return functional_call(layer, parameters, (x, edges, *extras)).sin().sum()

    each = vmap(grad(loss), (None, 0))(parameters, batch)
    value, tangent = jvp(lambda x: loss(parameters, x), (batch[1],), (batch[0],))
    out, (by_x, *by_parameter) = step(layer, layer, batch[1], edges, *extras)
    close([gradient[1] for gradient in each.values()], by_parameter)
    close((value, tangent), (out.sin().sum(), (by_x * batch[0]).sum()))


def test_checkpointed_copied_and_in_inference_mode(layer_and_extras):
    layer, extras = layer_and_extras
    x, args = randn(N, 4), (EDGES.clone(), *extras)
    with torch.inference_mode():
        inferred = layer(x, *args)
    expected = step(layer, layer, x, *args)
    close(inferred, expected[0])
    close(step(lambda *a: checkpoint(layer, *a, use_reentrant=False), layer, x, *args), expected)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        close(step(other, other, x, *args), expected)


def test_autocast(layer_and_extras):
    layer, extras = layer_and_extras
    x = randn(N, 4)
    expected = layer(x, EDGES, *extras)
    with torch.autocast(x.device.type, torch.bfloat16):
        out = layer.float()(x.float(), EDGES, *(extra.float() for extra in extras))
    close(out.double(), expected, 5e-2)
    out.sum().backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in layer.parameters())


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([nn.GCNConv(4, 4), nn.GATConv(4, 4), nn.SAGEConv(4, 4)])

    def forward(self, x, edges):
        for layer in self.layers:
            x = layer(x, edges).tanh()
        return x


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=cases.slow)])
def test_a_model_compiles_twice_for_twelve_sizes_and_sorts_each_once(backend, sorts):
    model, counter = Model(), CompileCounterWithBackend(backend)
    fast = torch.compile(model, backend=counter, fullgraph=True)
    for nodes in range(5, 41, 3):
        x, edges = torch.randn(nodes, 4), cases.random_edges(nodes, 3 * nodes + 1)
        sorts.clear()
        expected = step(model, model, x, edges)
        for _ in range(2):
            close(step(fast, model, x, edges), expected, 1e-4)
        assert len(sorts) == 2  # by target and by source, for eager and compiled code together
    assert counter.frame_count <= 2


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.SAGEConv, nn.GraphConv])
def test_a_checkpoint_can_be_recomputed_under_vmap(kind):
    # As many features as nodes: tensors saved in another order then have the right shapes, and raise no error.
    layer, x, cotangents = kind(N, N).double(), randn(N, N).requires_grad_(), randn(2, N, N)

    def gradients(out):
        return vmap(lambda g: torch.autograd.grad(out, x, g, retain_graph=True))(cotangents)

    close(gradients(checkpoint(layer, x, EDGES, use_reentrant=False)), gradients(layer(x, EDGES)))
