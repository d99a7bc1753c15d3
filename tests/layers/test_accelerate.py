"""`accelerate` on PyG's own layers, models and wrappers."""

import copy
import functools
import pickle
import warnings

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer

from gnnops.adapters.torch import accelerate, nn

from .support import (
    EDGES,
    NAMES,
    NODES,
    accuracy_after_training,
    agree,
    build,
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

pytestmark = pytest.mark.filterwarnings("error:.*(accelerate|slower code)")


def pair(model):
    """An accelerated copy, and the original."""
    return accelerate(copy.deepcopy(model.double())), model


@pytest.mark.parametrize("name", NAMES)
def test_each_layer_and_its_copies(name, builds):
    fast, slow = pair(build(pyg, name))
    assert isinstance(fast, getattr(nn, name)) and isinstance(fast, getattr(pyg, name))
    assert list(fast.state_dict()) == list(slow.state_dict())
    for layer in (accelerate(fast), copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        agree((layer, slow), normal(NODES, 4), edges(), **required(name))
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


def test_it_says_which_layers_it_left_and_why():
    class Mine(pyg.GCNConv):
        pass

    layers = torch.nn.ModuleDict(
        {
            "plain": pyg.GCNConv(4, 4),
            "other": pyg.ChebConv(4, 4, 2),
            "derived": Mine(4, 4),
            "lstm": pyg.SAGEConv(4, 4, aggr="lstm"),
            "axis": pyg.GraphConv(4, 4, node_dim=0),
            "filled": pyg.GATConv(4, 4, edge_dim=4, fill_value="any"),
            "hooked": pyg.GCNConv(4, 4),
            "tapped": pyg.GCNConv(4, 4),
            "patched": pyg.GCNConv(4, 4),
            "swapped": pyg.SAGEConv(4, 4),
            "watched": pyg.SAGEConv(4, 4),
        }
    )
    layers.hooked.register_forward_hook(lambda *args: None)
    layers.tapped.register_message_forward_hook(lambda *args: None)
    layers.patched.message = lambda x_j, edge_weight: -x_j
    layers.swapped.aggr_module = pyg.MaxAggregation()
    layers.watched.aggr_module.register_forward_hook(lambda *args: None)
    with pytest.warns(UserWarning) as caught:
        accelerate(layers)
    assert [name for name, layer in layers.items() if type(layer).__module__.startswith("gnnops")] == ["plain"]
    (report,) = [str(warning.message) for warning in caught]
    assert "plain" not in report
    for line in (
        "other (ChebConv): no fused form",
        "derived (Mine): a subclass of GCNConv",
        "lstm (SAGEConv): aggr is 'lstm'",
        "axis (GraphConv): node_dim is 0",
        "filled (GATConv): fill_value is 'any'",
        "hooked (GCNConv): it has forward hooks",
        "tapped (GCNConv): it has message forward hooks",
        "patched (GCNConv): its message method was replaced",
        "swapped (SAGEConv): its aggr_module is a MaxAggregation",
        "watched (SAGEConv): its aggr_module has hooks",
    ):
        assert line in report


def test_nothing_to_accelerate():
    with pytest.warns(UserWarning, match="no PyG layer"):
        accelerate(torch.nn.Linear(4, 4))
    with pytest.raises(TypeError, match="model is a type"):
        accelerate(pyg.GCN)


@pytest.mark.parametrize("cause", ["hook", "edge_attr", "aggr_module"])
def test_a_call_that_needs_pyg_runs_there_and_says_so_once(cause):
    layers = pair(pyg.GATConv(4, 4))
    extra = {"edge_attr": normal(EDGES, 4)} if cause == "edge_attr" else {}
    for layer in layers if cause == "hook" else ():
        layer.register_message_forward_hook(lambda module, inputs, messages: messages.tanh())
    for layer in layers if cause == "aggr_module" else ():
        layer.aggr_module = pyg.MeanAggregation()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            agree(layers, normal(NODES, 4), edges(), **extra)
    (warning,) = caught
    assert "slower code" in str(warning.message) and cause in str(warning.message)


def test_an_accelerated_model_can_be_explained(builds):
    x, index, masks = torch.randn(NODES, 4), edges(), []
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    slow = pyg.GCN(4, 4, 2)
    fast = copy.deepcopy(accelerate(copy.deepcopy(slow)))
    with pytest.warns(UserWarning, match="being explained"):
        for model in (fast, slow):
            torch.manual_seed(1)
            explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
            masks.append(explainer(x, index, index=3).edge_mask)
    torch.testing.assert_close(*masks, rtol=1e-3, atol=1e-4)
    builds.clear()
    fast(x, edges())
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
