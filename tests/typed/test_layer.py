"""`nn.RGCNConv`, and `accelerate` on PyG's two R-GCN layers, against PyG in values and every gradient."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from gnnops import Graph
from gnnops._graph import relation_plan
from gnnops.adapters.torch import accelerate, nn
from tests.conftest import use_backend
from tests.layers.support import agree, normal, outcome, same

from .support import NUM_DST, NUM_SRC, TYPES, typed_edges

pytestmark = pytest.mark.usefixtures("default_torch_device")

SHARING = [{}, {"num_bases": 3}, {"num_blocks": 2}]


@pytest.fixture(autouse=True)
def _nothing_to_compile(place):
    torch.manual_seed(0)
    with use_backend("reference"):
        yield


def edges(num_dst=NUM_SRC):
    src, dst, edge_type = map(torch.tensor, typed_edges(num_dst=num_dst))
    return torch.stack([src, dst]), edge_type


def twins(in_channels=4, name="RGCNConv", **options):
    ours, theirs = (getattr(library, name)(in_channels, 6, TYPES, **options).double() for library in (nn, pyg))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("aggr", ["add", "mean", "max", "min"])
@pytest.mark.parametrize("sharing", SHARING, ids=str)
def test_features(aggr, sharing):
    agree(twins(aggr=aggr, **sharing), normal(NUM_SRC, 4), *edges())


@pytest.mark.parametrize("options", [{"root_weight": False, "bias": False}, {"flow": "target_to_source"}], ids=str)
def test_options(options):
    agree(twins(**options), normal(NUM_SRC, 4), *edges())


@pytest.mark.parametrize("sharing", SHARING, ids=str)
def test_two_kinds_of_node(sharing):
    agree(twins((4, 3), **sharing), (normal(NUM_SRC, 4), normal(NUM_DST, 3)), *edges(NUM_DST))


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("sharing", SHARING[:2], ids=str)
def test_featureless_nodes(aggr, sharing):
    agree(twins(NUM_SRC, aggr=aggr, **sharing), None, *edges())
    agree(twins(20, aggr=aggr, **sharing), torch.randperm(20)[:NUM_SRC], *edges())
    agree(twins((NUM_SRC, 12), aggr=aggr, **sharing), (None, torch.randperm(12)[:NUM_DST]), *edges(NUM_DST))


@pytest.mark.parametrize(
    "x", [None, torch.ones(NUM_SRC, NUM_SRC, dtype=torch.float64)], ids=["featureless", "features"]
)
@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_no_edges(x, aggr, torch_device):
    none = torch.zeros((2, 0), dtype=torch.long)
    agree(twins(NUM_SRC, aggr=aggr), None if x is None else x.to(torch_device), none, none[0])


@pytest.mark.parametrize("name", ["RGCNConv", "FastRGCNConv"])
@pytest.mark.parametrize("sharing", SHARING, ids=str)
def test_accelerate(name, sharing, monkeypatch):
    _, theirs = twins(10, name, **sharing)
    fast = accelerate(copy.deepcopy(theirs))
    assert isinstance(fast, getattr(nn, name)) and isinstance(fast, getattr(pyg, name))
    fast = pickle.loads(pickle.dumps(fast))
    monkeypatch.setattr(type(fast), "_least_edges", 0)
    monkeypatch.setattr("gnnops.adapters.torch._pyg.layers._pygs_way", None)  # falling back would fail
    for x in (normal(NUM_SRC, 10), *([] if "num_blocks" in sharing else [None, torch.randperm(10)])):
        same(outcome(fast, x, *edges()), outcome(theirs, x, *edges()))


def test_a_seed_draws_parameters_of_pygs_size():
    ours, theirs = (library.RGCNConv(200, 100, 50, num_bases=20) for library in (nn, pyg))
    assert repr(ours) == repr(theirs)
    for (name, found), expected in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert_close(found.abs().max(), expected.abs().max(), rtol=0.02, atol=0, msg=name)


@pytest.fixture
def made(monkeypatch):
    """Grows by one for each plan that is made."""
    plans, make = [], relation_plan._make
    monkeypatch.setattr(relation_plan, "_make", lambda *args, exact: plans.append(exact) or make(*args, exact))
    return plans


@pytest.mark.host_only  # a GPU goes by the sizes alone
@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("typed_by", [None, 0, 1], ids=["nothing", "source", "target"])
def test_a_plan_is_made_only_if_it_saves_half_the_rows(typed_by, aggr, made):
    edge_index, edge_type = edges()
    edge_type = edge_type if typed_by is None else edge_index[typed_by] % TYPES
    agree(twins(aggr=aggr), normal(NUM_SRC, 4), edge_index, edge_type)
    assert bool(made) == (typed_by is not None)


def test_vmap_over_the_features():
    (ours, theirs), xs, given = twins(), normal(3, NUM_SRC, 4), edges()
    same(torch.vmap(lambda x: ours(x, *given))(xs), torch.stack([theirs(x, *given) for x in xs]))


@pytest.mark.host_only  # a GPU multiplies empty rows
def test_the_fast_layer_ignores_the_matrix_of_an_unused_relation():
    layers = twins(name="FastRGCNConv")
    for layer in layers:
        layer.weight.data[1] = torch.nan
    agree(layers, normal(NUM_SRC, 4), *edges())


def test_a_dropped_edge_joins_no_relation():
    (ours, theirs), (edge_index, edge_type), x = twins(), edges(), normal(NUM_SRC, 4)
    padded = edge_index.index_fill(1, torch.arange(5), -1)
    graph = Graph.from_edge_index(padded, NUM_SRC, validate=False).with_types(edge_type, TYPES)
    same(ours(x, graph), theirs(x, edge_index[:, 5:], edge_type[5:]))


@pytest.mark.host_only  # a GPU needs no plan for so few relations
def test_layers_and_steps_share_one_plan_until_the_types_change(made):
    x, (edge_index, _) = normal(NUM_SRC, 4), edges()
    edge_type = edge_index[1] % TYPES
    first, second = twins(), twins(num_bases=2)
    for layer in (first[0], second[0]) * 2:
        layer(x, edge_index, edge_type)
    assert made == [True]
    edge_type[:30] = 1
    same(first[0](x, edge_index, edge_type), first[1](x, edge_index, edge_type))


def test_a_typed_graph_needs_no_edge_type():
    (ours, theirs), (edge_index, edge_type) = twins(NUM_SRC), edges()
    graph = Graph.from_edge_index(edge_index, NUM_SRC).with_types(edge_type, TYPES)
    for x in (None, normal(NUM_SRC, NUM_SRC)):
        same(ours(x, graph), theirs(x, edge_index, edge_type))


@pytest.mark.parametrize(("featureless", "options"), [(False, {}), (True, {"num_bases": 2}), (True, {"aggr": "max"})])
def test_it_compiles_without_a_break(featureless, options):
    ours, theirs = twins(NUM_SRC, **options)
    ours.compile(backend="aot_eager", fullgraph=True)
    agree((ours, theirs), None if featureless else normal(NUM_SRC, NUM_SRC), *edges())


def test_bad_arguments():
    layer, x, (edge_index, edge_type) = twins()[0], normal(NUM_SRC, 4), edges()
    calls = {
        "edge_type holds 5; expected types of at least 0 and below num_types = 5": (x, edge_index, edge_type + 1),
        r"edge_type has shape \(59,\)": (x, edge_index, edge_type[1:]),
        "edge_type is None, and edge_index has no types": (x, edge_index),
        r"weight has shape \(5, 4, 6\); expected .* = \[5, 3, any\]": (x[:, :3], edge_index, edge_type),
        r"x has shape \[9\] and type torch.float64": (x[:, 0], edge_index, edge_type),
    }
    for message, arguments in calls.items():
        with pytest.raises(ValueError, match=message):
            layer(*arguments)
    with pytest.raises(ValueError, match="num_blocks is 2 with featureless nodes"):
        nn.RGCNConv(10, 6, TYPES, num_blocks=2)(None, edge_index, edge_type)
    with pytest.raises(ValueError, match="num_blocks is 4; expected a divisor of both widths, 4 and 6"):
        nn.RGCNConv(4, 6, TYPES, num_blocks=4)
    with pytest.raises(ValueError, match="expected at most one of them"):
        nn.RGCNConv(4, 6, TYPES, num_bases=2, num_blocks=2)
