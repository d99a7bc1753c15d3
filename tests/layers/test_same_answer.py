"""`accelerate` changes no result or gradient of the layers that have ready-made operators, but for rounding."""

import copy
import functools
import math
import warnings

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.utils import parametrize
from torch_geometric.nn.conv import gat_conv, gcn_conv
from torch_geometric.nn.dense.linear import Linear

from gnnops import Graph
from gnnops.adapters._reports import warn_of_slower_code
from gnnops.adapters.torch import accelerate, describe, fuse, restore

from .support import (
    ATTENTION,
    EDGES,
    NAMES,
    NODES,
    agree,
    build,
    deterministic,
    edges,
    normal,
    outcome,
    required,
    same,
    seeded,
)


@pytest.fixture(autouse=True)
def _no_call_is_too_small(reference_backend):
    with deterministic():
        yield


def pair(layer):
    return accelerate(copy.deepcopy(layer)), layer


@pytest.mark.parametrize("aggr", ["max", "min"])
@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv", "GCNConv", "GINConv", "GINEConv", "RGCNConv"])
def test_edges_that_tie_share_the_gradient(name, aggr):
    is_typed = name == "RGCNConv"
    layers = pair(build(pyg, name, aggr=aggr, **({"num_relations": 2} if is_typed else {})).double())
    extra = (
        {"edge_type": torch.randint(2, (EDGES,))} if is_typed else {key: e.sign() for key, e in required(name).items()}
    )
    x = normal(NODES, 4).sign()
    agree(layers, x, edges(), **extra)
    same(outcome(layers[0], x, Graph.from_edge_index(edges(), NODES), **extra), outcome(layers[1], x, edges(), **extra))
    assert describe(layers[0], x, edges(), **extra).rows[0].fused


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", ATTENTION)
def test_a_row_whose_scores_are_all_minus_infinity_is_nan(name, backend, monkeypatch):
    monkeypatch.setenv("GNNOPS_BACKEND", backend)
    layer = build(pyg, name, **({"root_weight": False} if name == "TransformerConv" else {"add_self_loops": False}))
    for parameter in layer.parameters():
        torch.nn.init.constant_(parameter, 0.5)
    x = torch.rand(NODES, 4), torch.rand(NODES, 4).index_fill(0, torch.tensor([3, NODES - 1]), -math.inf)
    found, expected = (one(x, edges()) for one in pair(layer))
    assert expected[3].isnan().all() and expected[NODES - 1].isfinite().all()
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("given", ["one tensor", "a pair"])
@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv"])
@pytest.mark.parametrize("sorts", [False, True])
def test_nan_in_a_row_that_no_edge_reads(name, given, sorts):
    layers, x = pair(getattr(pyg, name)(16, 2).double()), normal(NODES, 16)
    x[-1] = math.nan
    with deterministic(sorts):
        found, expected = (
            outcome(layer, x if given == "one tensor" else (x, x.nan_to_num()), edges()) for layer in layers
        )
    assert expected["lin_l.weight" if name == "SAGEConv" else "lin_rel.weight"].isfinite().all()
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_nan_on_a_loop_that_is_replaced(name):
    index, edge_attr = edges(), normal(EDGES, 3)
    edge_attr[index[0] == index[1]] = math.nan
    agree(pair(build(pyg, name, edge_dim=3).double()), normal(NODES, 4), index, edge_attr)


@pytest.mark.host_only
@pytest.mark.parametrize(
    "make", [lambda: pyg.SAGEConv(16, 2, root_weight=False), lambda: pyg.GINEConv(torch.nn.Linear(16, 2))]
)
def test_inputs_that_pyg_does_not_save_may_be_overwritten_before_backward(make):
    gradients = []
    for layer in pair(make().double()):
        torch.manual_seed(0)
        x, edge_attr = normal(NODES, 16).requires_grad_(), normal(EDGES, 16)
        out = layer(x, edges(), *([edge_attr] if isinstance(layer, pyg.GINEConv) else []))
        for array in (x.detach().numpy(), edge_attr.numpy()):
            array *= -1
        gradients.append(torch.autograd.grad(out.square().sum(), [x, *layer.parameters()]))
    same(*gradients)


def _weighted(name):
    """Weights of both signs, which cancel an offset, as a Laplacian's do."""
    return {"edge_weight": torch.tensor([1.0, -1.0]).repeat(1000)} if name == "GraphConv" else {}


@pytest.mark.parametrize("offset", [0, 30, 1000])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
@pytest.mark.parametrize("name", [*NAMES, "RGCNConv"])
def test_no_further_from_float64_than_pyg(name, precision, offset, place):
    if place == "cuda" and precision == "float32" and offset:
        pytest.skip("at this offset, the order of a sum and the near ties of a softmax decide the error")
    extra = _weighted(name) | {key: e.float() for key, e in required(name, 2000).items()}
    if name == "RGCNConv":
        layer, extra = pyg.RGCNConv(16, 4, 3), {"edge_type": torch.randint(3, (2000,))}
    elif name.startswith("GIN"):
        layer = getattr(pyg, name)(torch.nn.Linear(16, 4), **({"edge_dim": 4} if extra else {}))
    else:
        layer = getattr(pyg, name)(16, 4, bias=False)
    index = torch.stack([torch.randint(100, (2000,)), torch.arange(2000) // 20])
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    layer, x = layer.to(dtype), (torch.randn(100, 16) + offset * (1000 if precision == "float32" else 0.1)).to(dtype)

    def run(layer, dtype, autocast):
        typed = {key: value.to(dtype) if value.is_floating_point() else value for key, value in extra.items()}
        forward = torch.autocast(x.device.type, torch.bfloat16, autocast)(layer)
        return _outcome(layer, forward, x.to(dtype), index, typed)

    exact = run(copy.deepcopy(layer).double(), torch.float64, False)
    found, theirs = (run(one, dtype, precision == "autocast") for one in pair(layer))
    for ours, pygs, answer in zip(found, theirs, exact):
        assert ours.dtype == pygs.dtype
        rounding = torch.finfo(torch.float32 if precision == "float32" else torch.bfloat16).eps * answer.norm()
        assert (ours - answer).norm().item() <= 4 * ((pygs - answer).norm() + rounding).item()


def _outcome(layer, forward, x, index, extra):
    x = x.detach().requires_grad_()
    out = forward(x, index, **extra)
    direction = torch.randn(out.shape, generator=seeded(1)).bfloat16().to(out.dtype)
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], direction, materialize_grads=True)]


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return (result[0], 2 * result[1]) if isinstance(result, tuple) else 2 * result

    return wrapper


REPLACEMENTS = {
    "message": ("SAGEConv", pyg.SAGEConv, "message"),
    "forward": ("SAGEConv", pyg.SAGEConv, "forward"),
    "the base class's update": ("GraphConv", pyg.MessagePassing, "update"),
    "edge_update": ("GATConv", pyg.GATConv, "edge_update"),
    "the aggregation's forward": ("SAGEConv", pyg.MeanAggregation, "forward"),
    "Linear.forward": ("SAGEConv", Linear, "forward"),
    "gcn_norm": ("GCNConv", gcn_conv, "gcn_norm"),
    "softmax": ("GATConv", gat_conv, "softmax"),
}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
@pytest.mark.parametrize("sorts", [False, True])
def test_code_that_is_replaced_on_a_class_or_a_module_runs(replacement, sorts, monkeypatch):
    name, owner, attribute = REPLACEMENTS[replacement]
    layers, x = pair(build(pyg, name, 16).double()), normal(NODES, 16)
    with deterministic(sorts):
        before = layers[0](x, edges())
        with monkeypatch.context() as patch:
            patch.setattr(owner, attribute, doubled(getattr(owner, attribute)))
            agree(layers, x, edges())
            assert not torch.allclose(layers[0](x, edges()), before)
        after = layers[0](x, edges())
        same(after, before)
        assert x.is_cuda or torch.equal(after, before)  # on a GPU, PyG's code adds in any order


def test_a_method_that_is_replaced_on_the_accelerated_class_runs(monkeypatch):
    layers = pair(pyg.SAGEConv(4, 4).double())
    monkeypatch.setattr(type(layers[0]), "message", lambda self, x_j: -x_j)
    layers[1].message = lambda x_j: -x_j
    agree(layers, normal(NODES, 4), edges())


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.ResGatedGraphConv])
@pytest.mark.parametrize("order", ["parametrized first", "accelerated first"])
@pytest.mark.parametrize("undone_first", ["the parametrization", "accelerate"])
def test_a_parametrization_comes_and_goes(kind, order, undone_first):
    theirs, x = kind(4, 4).double(), normal(NODES, 4)
    ours = copy.deepcopy(theirs) if order == "parametrized first" else accelerate(copy.deepcopy(theirs))
    for layer in (ours, theirs):
        parametrize.register_parametrization(layer, "bias", torch.nn.Sigmoid())
    agree((accelerate(ours), theirs), x, edges())
    assert describe(ours, x, edges()).rows[0].fused
    if undone_first == "accelerate":
        agree((restore(ours), theirs), x, edges())
    for layer in (ours, theirs):
        parametrize.remove_parametrizations(layer, "bias")
    agree((ours, theirs), x, edges())
    assert describe(ours, x, edges()).rows[0].fused == (undone_first != "accelerate")
    assert type(restore(ours)) is kind


class Summing(torch.nn.Module):
    def forward(self, x, edge_index):
        return torch.zeros_like(x).index_add_(0, edge_index[1], x[edge_index[0]])


class LazySumming(torch.nn.modules.lazy.LazyModuleMixin, Summing):
    cls_to_become = Summing

    def initialize_parameters(self, x, edge_index):
        pass


def test_a_lazy_module_stays_fused_when_it_changes_its_class():
    module = fuse(LazySumming())
    for _ in range(2):
        assert describe(module, normal(NODES, 4), edges()).rows[0].fused
    assert type(restore(module)) is Summing


@pytest.mark.parametrize("make", [lambda: accelerate(pyg.SimpleConv()), lambda: fuse(Summing().forward)])
def test_captured_code_compiles_without_a_warning(make):
    layer, x = make(), normal(NODES, 4)
    warn_of_slower_code.cache_clear()
    torch.compiler.reset()
    with warnings.catch_warnings(record=True, action="always") as caught:
        same(torch.compile(layer, backend="eager", fullgraph=True)(x, edges()), Summing()(x, edges()))
    assert not any("slower code" in str(warning.message) for warning in caught)
