"""The layers as PyTorch modules: graphs, lazy sizes, copies, transforms and refusals."""

import contextlib
import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint

from gnnops import Graph
from gnnops.adapters.torch import nn

from .support import (
    ATTENTION,
    EDGES,
    NAMES,
    NODES,
    build,
    edges,
    normal,
    outcome,
    required,
    same,
    twins,
    weights,
)

pytestmark = pytest.mark.usefixtures("both_routes")

LAZY = [name for name in NAMES if not name.startswith("GIN")]


def test_pyg_is_not_imported():
    code = "import sys; from gnnops.adapters.torch import accelerate, fusegnn, nn; "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch_geometric' in sys.modules)"], check=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_a_graph_serves_as_edge_index(name, flow, place):
    ours, theirs = twins(name, flow=flow)
    x, index, extra = normal(NODES, 4), edges(), required(name)
    if name in ATTENTION:
        extra["return_attention_weights"] = True
    expected = outcome(theirs, x, index, **extra)
    for rows in (index, index.int(), *([index.numpy()] if place == "host" else [])):
        same(outcome(ours, x, Graph.from_edge_index(rows, NODES), **extra), expected)


@pytest.mark.parametrize(
    ("name", "options"), [("GCNConv", {"improved": True}), ("GCNConv", {"aggr": "mean"}), ("GraphConv", {})]
)
def test_a_graphs_weights_are_edge_weights(name, options):
    ours, theirs = twins(name, **options)
    x, index, weight = normal(NODES, 4), edges(), weights()
    same(ours(x, Graph.from_edge_index(index, NODES, weight=weight)), theirs(x, index, weight))


@pytest.mark.parametrize("name", LAZY)
def test_lazy_input_size(name):
    x, index = torch.randn(NODES, 16), edges()
    layer = copy.deepcopy(build(nn, name, -1))
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.1)
    with torch.inference_mode():
        first = layer(x, index)
    theirs = build(pyg, name, -1)
    theirs.load_state_dict(layer.state_dict())
    torch.testing.assert_close(first, theirs(x, index))
    loaded = build(nn, name, -1)
    loaded.load_state_dict(theirs.state_dict())
    assert torch.equal(loaded(x, index), first)
    layer(x, index).sum().backward()
    optimiser.step()
    assert not torch.allclose(layer(x, index), first)


@pytest.mark.parametrize("name", NAMES)
def test_copies_after_use(name):
    layer = twins(name, **({"cached": True} if name == "GCNConv" else {}))[0]
    x, index, extra = normal(NODES, 4), edges(), required(name)
    out = layer(x, index, **extra)
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    for twin in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.load(file, weights_only=False),
    ):
        assert torch.equal(twin(x, index, **extra), out)
    extra = {key: value.float() for key, value in extra.items()}
    torch.testing.assert_close(layer.float()(x.float(), index, **extra), out.float())
    assert all(tensor.is_meta for tensor in layer.to("meta").state_dict().values())


@pytest.mark.parametrize("name", NAMES)
def test_reset_draws_every_weight_anew(name):
    layer = twins(name)[0]
    before = copy.deepcopy(dict(layer.named_parameters()))
    layer.reset_parameters()
    assert not any(torch.equal(before[key], value) for key, value in layer.named_parameters())


@pytest.mark.parametrize("name", NAMES)
def test_autocast(name):
    featured = name in (*ATTENTION, "GINEConv")
    ours, theirs = (layer.float() for layer in twins(name, **({"edge_dim": 4} if featured else {})))
    x, index = torch.randn(NODES, 4), edges()
    extra = [torch.randn(EDGES, 4)] if featured else [weights().float()] * (name in ("GCNConv", "GraphConv"))
    with torch.autocast("cpu", torch.bfloat16):
        out = ours(x, index, *extra)
    torch.testing.assert_close(out.float(), theirs(x, index, *extra), rtol=0.05, atol=0.1)
    out.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in ours.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_function_transforms(name):
    ours, theirs = twins(name)
    x, index, extra = normal(2, NODES, 4), edges(), required(name)

    def loss(layer):
        return lambda x, index: layer(x, index, **extra).square().sum()

    expected = torch.stack([torch.autograd.functional.jacobian(lambda x: loss(theirs)(x, index), one) for one in x])
    same(torch.vmap(torch.func.grad(loss(ours)), (0, None))(x, index), expected)
    # What the transforms left in the cache must serve ordinary calls too.
    leaf = x[0].clone().requires_grad_()
    checkpoint(loss(ours), leaf, index, use_reentrant=False).backward()
    same(leaf.grad, expected[0])


@pytest.mark.parametrize("name", NAMES)
def test_twelve_graph_sizes_compile_at_most_twice(name):
    featured = name in ("GATv2Conv", "GINEConv")
    ours, theirs = twins(name, **({"edge_dim": 4} if featured else {}))
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    compiled = torch.compile(ours, backend=backend, fullgraph=True)
    for nodes in range(9, 21):
        x, index = normal(nodes, 4).requires_grad_(), edges(nodes, nodes, 3 * nodes + 2)
        extra = [normal(3 * nodes + 2, 4)] * featured
        found, expected = compiled(x, index, *extra), theirs(x, index, *extra)
        same(found, expected)
        same(torch.autograd.grad(found.square().sum(), x), torch.autograd.grad(expected.square().sum(), x))
    assert 1 <= len(graphs) <= 2


@pytest.mark.parametrize("name", ["lin_l", "lin_r"])
@pytest.mark.parametrize("other", [torch.nn.Identity(), torch.nn.Linear(4, 1, bias=False).double()], ids=str)
def test_a_linear_map_can_be_replaced(name, other):
    layers, x = twins("SAGEConv"), normal(NODES, 4)
    for layer in layers:
        setattr(layer, name, copy.deepcopy(other).to(x.device))
    same(*(layer(x, edges()) for layer in layers))


def test_a_cached_gcn_refuses_another_number_of_nodes():
    layer = nn.GCNConv(4, 4, cached=True).double()
    layer(normal(NODES, 4), edges())
    with pytest.raises(ValueError, match=f"{NODES}"):
        layer(normal(2 * NODES, 4), edges())


@pytest.mark.parametrize("name", ["lin_l", "lin_r"])
@pytest.mark.parametrize("way", ["hook", "forward", "global hook"])
@pytest.mark.parametrize("width", [4, 16])  # the wider rows would be mapped before they are summed
def test_a_change_to_a_linear_map_is_never_bypassed(name, way, width):
    layers, x = twins("SAGEConv", width), normal(NODES, width).requires_grad_()
    maps = [getattr(layer, name) for layer in layers]

    def hook(module, inputs, out):
        return out.tanh() if module in maps else out  # backward reads this result, so nothing may add into it

    with contextlib.ExitStack() as stack:
        if way == "global hook":
            stack.enter_context(torch.nn.modules.module.register_module_forward_hook(hook))
        for lin in maps:
            if way == "hook":
                lin.register_forward_hook(hook)
            elif way == "forward":
                lin.forward = lambda x, forward=lin.forward: forward(x).tanh()
        outs = [layer(x, edges()) for layer in layers]
    same(*outs)
    same(*(torch.autograd.grad(out.square().sum(), x)[0] for out in outs))


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("SAGEConv", {"aggr": "lstm"}, ValueError),
        ("SAGEConv", {"aggr": ["mean", "max"]}, ValueError),
        ("SAGEConv", {"aggr_kwargs": {"t": 1}}, ValueError),
        ("GATConv", {"aggr": "mean"}, ValueError),
        ("GATConv", {"fill_value": "median"}, ValueError),
        ("GATConv", {"heads": 0}, ValueError),
        ("GATv2Conv", {"dropout": 1.5}, ValueError),
        ("GCNConv", {"add_self_loops": True, "normalize": False}, ValueError),
        ("GCNConv", {"in_channels": (4, 4)}, TypeError),
        ("GCNConv", {"node_dim": 0}, ValueError),
        ("GINConv", {"flow": "sideways"}, ValueError),
        ("GraphConv", {"decomposed_layers": 2}, ValueError),
        ("TransformerConv", {"head": 2}, TypeError),
    ],
)
def test_unsupported_options_raise(name, options, error):
    with pytest.raises(error, match=next(iter(options))):
        build(nn, name, **options)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("GCNConv", {"x": (normal(NODES, 4), normal(NODES, 4))}, "x is a pair"),
        ("GCNConv", {"x": normal(NODES, 5)}, "expected 4 features"),
        ("GCNConv", {"x": normal(NODES)}, "x has shape"),
        ("GCNConv", {"edge_weight": weights(3)}, "edge_weight has shape"),
        ("GCNConv", {"edge_index": edges().tolist()}, "edge_index is a list"),
        ("GCNConv", {"edge_index": edges().T}, "edge_index"),
        ("GCNConv", {"edge_index": edges().double()}, "edge_index|src"),
        ("GATConv", {"edge_index": edges() + 5}, "edge_index|src|dst"),
        ("GATConv", {"edge_index": edges() - 1, "return_attention_weights": True}, "edge_index|src|dst"),
        ("GATConv", {"edge_attr": normal(EDGES, 4)}, "edge_dim is None"),
        ("GATv2Conv", {"x": (normal(NODES, 4), None)}, "targets' features"),
        ("SAGEConv", {"size": (NODES, 3)}, "size is"),
        ("SAGEConv", {"edge_index": Graph.from_edge_index(edges(), 20)}, "20 sources"),
        ("GINConv", {"x": normal(NODES, 4).to_sparse()}, "expected a dense"),
        ("GINEConv", {"edge_attr": None}, "edge_attr is None"),
        ("GINEConv", {"edge_attr": normal(EDGES, 3)}, "edge_attr has 3 features"),
        ("GINEConv", {"edge_attr": normal(3, 4)}, "edge_attr has shape"),
        ("GraphConv", {"edge_index": torch.eye(NODES).to_sparse(), "edge_weight": weights(NODES)}, "beside"),
    ],
)
def test_bad_input_raises_and_the_next_call_works(name, change, message):
    ours, theirs = twins(name)
    good = {"x": normal(NODES, 4), "edge_index": edges(), **required(name)}
    with pytest.raises((ValueError, TypeError), match=message):
        ours(**{**good, **change})
    same(ours(**good), theirs(**good))


def test_on_a_tie_the_earliest_edge_takes_the_whole_gradient():
    x = torch.tensor([[4.0], [4.0], [1.0]], dtype=torch.float64).repeat(1, 4).requires_grad_()
    layer = nn.GINConv(lambda out: out, aggr="max")
    layer((x, None), torch.tensor([[1, 0, 2], [0, 0, 0]])).sum().backward()
    assert x.grad[:, 0].tolist() == [0, 1, 0]
