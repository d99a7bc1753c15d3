"""An unchanged `edge_index` is sorted once; a changed one is never served stale."""

import gc
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from gnnops import Graph
from gnnops.adapters.torch import accelerate, fuse, fusegnn, nn
from gnnops.adapters.torch._edges import memos
from gnnops.adapters.torch._edges.index import register

from .support import NAMES, NODES, deterministic, edges, normal, outcome, required, same, sparse, twins, weights

pytestmark = pytest.mark.usefixtures("always_sorted")


def test_all_layers_flows_and_steps_share_one_graph(builds):
    x, index = normal(NODES, 4), edges()
    for name in NAMES:
        for flow in ("source_to_target", "target_to_source"):
            layer = twins(name, flow=flow)[0]
            for _ in range(2):
                layer(x, index, **required(name)).sum().backward()
    assert len(builds) == 1


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
def test_a_change_in_place_is_seen(name, mode, builds, place):
    if place != "host" and mode is torch.inference_mode:
        pytest.skip("PyTorch does not count this write; see tests/gpu/test_changed_edges.py")
    ours, theirs = twins(name)
    with mode():
        x, index = normal(NODES, 4), edges()
        for change in (lambda: index.copy_(edges(seed=1)), lambda: index[0].zero_(), lambda: None):
            same(ours(x, index), theirs(x, index))
            change()
        same(ours(x, index), theirs(x, index))
    assert len(builds) == 3


@pytest.mark.host_only
@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv", "GATConv"])
def test_a_write_that_leaves_the_version_alone_is_seen(name):
    ours, theirs = twins(name)
    x, index = normal(NODES, 4), edges()
    for change in (lambda: index.numpy()[1].put(0, 12), lambda: index.data.copy_(edges(seed=1)), lambda: None):
        same(ours(x, index), theirs(x, index))
        change()


@pytest.mark.host_only
@pytest.mark.parametrize("name", ["GCNConv", "GraphConv"])
def test_a_write_to_the_data_of_weights_or_a_matrix_is_seen(name):
    ours, theirs = twins(name)
    x, index, weight = normal(NODES, 4), edges(), weights()
    adj_t = sparse(index, torch.sparse_coo)
    for _ in range(2):
        same(ours(x, index, weight), theirs(x, index, weight))
        same(ours(x, adj_t), theirs(x, adj_t))
        weight.data.mul_(3)
        adj_t._indices()[1].numpy()[-1] = NODES - 1


@pytest.mark.emulate
@pytest.mark.parametrize("layout", ["rows", "columns", "two vectors"])
def test_layers_capture_and_compiled_code_share_one_graph(builds, layout):
    x, index = normal(NODES, 4), edges(seed=7)
    index = index.T.contiguous().T if layout == "columns" else index
    ends = [row.clone() for row in index] if layout == "two vectors" else index
    sums = fuse(lambda x, ends: torch.zeros_like(x).index_add_(0, ends[0], x[ends[1]]))
    with deterministic():
        same(sums(x, ends), pyg.SimpleConv(flow="target_to_source")(x, index))
        same(accelerate(pyg.SimpleConv())(x, index), pyg.SimpleConv()(x, index))
    ours, theirs = twins("GraphConv")
    for layer in (ours, make_fx(ours)(x, index)):
        same(layer(x, index.clone()), theirs(x, index))
    fusegnn.garGCNConv(4, 4).double()(x, index)
    assert len(builds) == 1


@pytest.mark.emulate
@pytest.mark.parametrize("flipped", [False, True])
def test_a_graph_that_is_registered_serves_its_edge_index(builds, flipped):
    x, graph = normal(NODES, 4), Graph.from_edge_index(edges(seed=8), NODES).prepare()
    graph = graph.reverse() if flipped else graph
    index, (ours, theirs) = graph.edge_index, twins("GraphConv")
    register(index, graph)
    for _ in range(2):
        same(ours(x, index), theirs(x, index))
    assert len(builds) == 1


def test_a_trace_does_not_freeze_a_graph_that_the_cache_has_seen():
    ours, theirs = twins("SAGEConv")
    x, index = normal(NODES, 4), edges()
    ours(x, index)
    same(make_fx(ours)(x, index)(x, edges(seed=1)), theirs(x, edges(seed=1)))


@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv", "GATConv"])
def test_entries_of_a_matrix_at_one_position_are_one_edge(name):
    ours, theirs = twins(name)
    x = normal(NODES, 4)
    adj_t = torch.sparse_coo_tensor(edges(), weights(), (NODES, NODES), check_invariants=True)
    for _ in range(2):
        same(ours(x, adj_t), theirs(x, adj_t.coalesce()))
        adj_t._values()[0] += 1


def test_other_sizes_and_new_storage_are_seen():
    ours, theirs = twins("SAGEConv")
    index = edges()
    for nodes in (NODES, NODES + 2, NODES):
        x = normal(nodes, 4)
        same(ours(x, index), theirs(x, index))
    index.data = edges(seed=1)
    same(ours(x, index), theirs(x, index))


def test_changed_weights_are_seen():
    ours, theirs = twins("GCNConv")
    x, index, weight = normal(NODES, 4), edges(), weights()
    adj_t = sparse(index, torch.sparse_csr)
    for _ in range(2):
        same(ours(x, index, weight), theirs(x, index, weight))
        same(ours(x, adj_t), theirs(x, adj_t))
        weight.mul_(3)
        adj_t.values().mul_(3)


def test_weights_with_a_tangent_are_not_taken_for_constants():
    ours, theirs = twins("GCNConv")
    x, index = normal(NODES, 4), edges().unique(dim=1)
    weight, tangent = weights(index.shape[1]), normal(index.shape[1])
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(ours(x, index, forward_ad.make_dual(weight, tangent))).tangent
    same(found, torch.autograd.functional.jvp(lambda w: theirs(x, index, w), weight, tangent)[1])


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
def test_training_after_a_first_call_in_inference_mode(name):
    ours, theirs = twins(name, **({"edge_dim": 1} if name == "GATConv" else {}))
    x, index, weight = normal(NODES, 4), edges(), weights()
    with torch.inference_mode():
        ours(x, index, weight)
    same(outcome(ours, x, index, weight), outcome(theirs, x, index, weight))


@pytest.mark.parametrize(
    "convert", [lambda i: i, lambda i: Graph.from_edge_index(i, NODES), lambda i: sparse(i, torch.sparse_csr)]
)
def test_the_cache_keeps_nothing_alive(convert):
    gc.collect()
    before = len(memos._memos)
    index = convert(edges())
    for name in ("GCNConv", "GATConv"):
        twins(name)[0](normal(NODES, 4), index)
    assert len(memos._memos) > before
    alive = weakref.ref(index)
    del index
    assert alive() is None
    assert len(memos._memos) == before


def test_cached_gcn_keeps_its_first_graph_until_reset():
    layer = nn.GCNConv(4, 4, cached=True).double()
    x, index, weight = normal(NODES, 4), edges(), weights()
    first = layer(x, index, weight)
    index.copy_(edges(seed=1))
    weight.mul_(2)
    same(layer(x, index, weight), first)
    layer.reset_parameters()
    fresh = nn.GCNConv(4, 4).double()
    fresh.load_state_dict(layer.state_dict())
    same(layer(x, index, weight), fresh(x, index, weight))
