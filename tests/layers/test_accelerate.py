"""`accelerate` on PyG's own layers, models and wrappers."""

import copy
import functools
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer

from gnnops.adapters.torch import accelerate, describe, nn

from .support import (
    EDGES,
    NAMES,
    NODES,
    accuracy_after_training,
    agree,
    build,
    deterministic,
    edges,
    normal,
    outcome,
    required,
    same,
    weights,
)

MODELS = {"GCN": {}, "GAT": {"heads": 2}, "GraphSAGE": {}, "GIN": {}}
TYPES = [("user", "follows", "user"), ("user", "buys", "item"), ("item", "sold_to", "user")]
METADATA = (["user", "item"], TYPES)

pytestmark = pytest.mark.filterwarnings("error:.*(accelerate\\b|slower code)")


@pytest.fixture(autouse=True)
def _no_call_is_too_small():
    with deterministic():
        yield


def pair(model):
    """An accelerated copy, and the original."""
    return accelerate(copy.deepcopy(model.double())), model


@pytest.mark.parametrize("name", NAMES)
def test_each_layer_and_its_copies(name, builds):
    fast, slow = pair(build(pyg, name))
    assert isinstance(fast, getattr(nn, name)) and isinstance(fast, getattr(pyg, name))
    assert repr(fast) == repr(slow)
    assert list(fast.state_dict()) == list(slow.state_dict())
    for seed, layer in enumerate((accelerate(fast), copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)))):
        agree((layer, slow), normal(NODES, 4), edges(seed=seed), **required(name))
    assert len(builds) == 3
    for layer in (fast, slow):
        torch.manual_seed(3)
        layer.reset_parameters()
    same(fast.state_dict(), slow.state_dict())


@pytest.mark.parametrize("jk", [None, "cat"])
@pytest.mark.parametrize(
    ("name", "options"), [*MODELS.items(), ("GAT", {"v2": True, "edge_dim": 4}), ("GAT", {"edge_dim": 4})]
)
def test_pyg_models(name, options, jk):
    models = pair(getattr(pyg, name)(4, 8, 3, 4, jk=jk, norm="batch_norm", **options))
    extra = {"edge_attr": normal(EDGES, 4)} if "edge_dim" in options else {"edge_weight": weights()}
    agree(models, normal(NODES, 4), edges(), **extra)


@pytest.mark.parametrize("name", MODELS)
def test_pyg_models_train_on_cora(name, cora):
    slow = getattr(pyg, name)(64, 16, 2, 7, dropout=0.5).eval()
    fast = accelerate(copy.deepcopy(slow))
    runs = [(model, functools.partial(model, cora.x, cora.edge_index)) for model in (fast, slow)]
    torch.testing.assert_close(*(predict() for _, predict in runs), rtol=1e-4, atol=1e-4)
    found, expected = (accuracy_after_training(*run, cora) for run in runs)
    assert found > max(0.65, expected - 0.04)


def test_an_earlier_optimiser_continues_and_saved_weights_load():
    slow = pyg.GAT(4, 8, 2, heads=2).double()
    fast = copy.deepcopy(slow)
    x, index = normal(NODES, 4), edges()
    for model in (fast, slow):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for step in range(4):
            if step == 2 and model is fast:
                accelerate(model)
            optimiser.zero_grad()
            model(x, index).square().sum().backward()
            optimiser.step()
    same(fast.state_dict(), slow.state_dict())
    slow.reset_parameters()
    fast.load_state_dict(slow.state_dict())
    same(fast(x, index), slow(x, index))


@pytest.mark.parametrize("name", NAMES)
def test_a_result_may_be_changed_in_place(name):
    options = {} if name.startswith("GIN") else {"bias": False}
    options |= {"root_weight": False} if name in ("TransformerConv", "SAGEConv") else {}
    layers = pair(build(pyg, name, **options))
    for layer in layers:
        if name.startswith("GIN"):
            layer.nn = torch.nn.Identity()
        layer.register_forward_hook(lambda module, inputs, out: out.relu_())
    agree(layers, normal(NODES, 4), edges(), **required(name))


def test_a_graph_that_pyg_cached_is_kept():
    layer = pyg.GCNConv(4, 4, cached=True).double()
    x = normal(NODES, 4)
    first = layer(x, edges(), weights())
    same(accelerate(layer)(x, edges(seed=1)), first)


class Typed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = pyg.SAGEConv((-1, -1), 4)
        self.second = pyg.GATConv((-1, -1), 4, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def typed_graph():
    sizes = {"user": 13, "item": 7}
    x = {"user": normal(13, 4), "item": normal(7, 8)}
    return x, {key: edges(sizes[key[0]], sizes[key[2]], seed=seed) for seed, key in enumerate(TYPES)}


def assert_typed_models_agree(fast, slow):
    x, index = typed_graph()
    outs = [slow.double()(x, index)]
    fast.double().load_state_dict(slow.state_dict())
    outs.append(fast(x, index))
    same(*outs)
    for out in outs:
        sum(rows.square().sum() for rows in out.values()).backward()
    same(*({key: value.grad for key, value in model.named_parameters()} for model in (fast, slow)))


@pytest.mark.parametrize("accelerated", ["before", "after"])
def test_to_hetero(accelerated, builds):
    if accelerated == "before":
        fast = pyg.to_hetero(accelerate(Typed()), METADATA)
    else:
        fast = accelerate(pyg.to_hetero(Typed(), METADATA))
    assert_typed_models_agree(fast, pyg.to_hetero(Typed(), METADATA))
    assert len(builds) == len(TYPES)

    x, index = typed_graph()
    optimiser, losses = torch.optim.Adam(fast.parameters(), lr=0.02), []
    for _ in range(30):
        optimiser.zero_grad()
        losses.append((fast(x, index)["item"] - 1).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 4


def test_hetero_conv():
    def model():
        layers = [pyg.GCNConv(-1, 4), pyg.GraphConv((-1, -1), 4), pyg.TransformerConv((-1, -1), 4)]
        return pyg.HeteroConv(dict(zip(TYPES, layers)))

    assert_typed_models_agree(accelerate(model()), model())


def test_sequential_with_a_shared_layer(builds):
    layer = pyg.SAGEConv(4, 4, aggr=pyg.MaxAggregation())
    step = (layer, "x, edge_index -> x")
    model = pyg.Sequential("x, edge_index", [step, torch.nn.Tanh(), step]).double()
    x = normal(NODES, 4)
    expected = outcome(model, x, edges())
    same(outcome(accelerate(model), x, edges()), expected)
    assert len(builds) == 1


CHANGES = {
    "subclass": lambda layer: setattr(layer, "__class__", Doubled),
    "aggr": lambda layer: layer.__init__(4, 4, aggr="softmax"),
    "node_dim": lambda layer: setattr(layer, "node_dim", 0),
    "message hook": lambda layer: layer.register_message_forward_hook(lambda module, inputs, out: out.tanh()),
    "message": lambda layer: setattr(layer, "message", lambda x_j: -x_j),
    "forward": lambda layer: setattr(layer, "forward", functools.partial(pyg.SAGEConv.forward, layer)),
    "aggr_module": lambda layer: setattr(layer, "aggr_module", pyg.MaxAggregation()),
    "aggr_module hook": lambda layer: layer.aggr_module.register_forward_hook(lambda module, inputs, out: -out),
}


class Doubled(pyg.SAGEConv):
    def message(self, x_j):
        return 2 * x_j


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_layer_that_computes_something_else_is_captured(change, when, reference_backend):
    layers = [pyg.SAGEConv(4, 4) for _ in range(2)]
    if when == "after" and change not in ("subclass", "forward"):
        accelerate(layers[0])
    for layer in layers:
        CHANGES[change](layer)
        layer.double().load_state_dict(layers[0].state_dict())
    accelerate(layers[0])
    agree(layers, normal(NODES, 4), edges())
    assert describe(layers[0], normal(NODES, 4), edges()).rows[0].fused


def test_nothing_to_accelerate():
    with pytest.warns(UserWarning, match="no PyG layer"):
        accelerate(torch.nn.Linear(4, 4))
    with pytest.raises(TypeError, match="model is a type"):
        accelerate(pyg.GCN)


def test_arguments_that_pyg_treats_in_its_own_way(reference_backend):
    agree(pair(pyg.GATConv(4, 4)), normal(NODES, 4), edges(), edge_attr=normal(EDGES, 4))
    flipped = pair(pyg.SAGEConv(4, 4, flow="target_to_source", root_weight=False))
    agree(flipped, (normal(NODES, 4), normal(7, 4)), edges(NODES, 7))
    layer = accelerate(pyg.GCNConv(4, 4))
    assert layer(torch.randn(NODES, 4), edges(), weights()).dtype == torch.float64
    assert layer(torch.randn(NODES, 4), edges(), -weights().float()).isnan().any()


def test_an_accelerated_model_can_be_explained(builds):
    x, index, masks = torch.randn(NODES, 4), edges(), []
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    slow = pyg.GCN(4, 4, 2)
    fast = copy.deepcopy(accelerate(copy.deepcopy(slow)))
    for model in (fast, slow):
        torch.manual_seed(1)
        explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
        masks.append(explainer(x, index, index=3).edge_mask)
    torch.testing.assert_close(*masks, rtol=1e-3, atol=1e-4)
    builds.clear()
    fast(x, edges(seed=1))
    assert len(builds) == 1


def test_gat_stores_nothing_per_edge():
    def saved_bytes(model, count):
        sizes = []
        index = edges(100, 100, count)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes * t.is_floating_point()), id):
            model(torch.ones(100, 4), index)
        return sum(sizes)

    slow = pyg.GAT(4, 8, 2, dropout=0.5, heads=2)
    fast = accelerate(copy.deepcopy(slow))
    assert saved_bytes(fast, 3000) == saved_bytes(fast, 300) > 0
    assert saved_bytes(slow, 3000) > saved_bytes(slow, 300)


def test_an_accelerated_model_compiles_whole():
    fast, slow = pair(pyg.GCN(4, 4, 2, cached=True))
    torch.compiler.reset()
    compiled = torch.compile(fast, backend="aot_eager", fullgraph=True)
    for seed in range(2):
        x = normal(NODES, 4)
        same(compiled(x, edges(seed=seed)), slow(x, edges(seed=seed)))
