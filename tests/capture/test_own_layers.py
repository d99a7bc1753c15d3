"""Layers written the ways that people write them, and what `accelerate`, `restore` and `describe` do to a model."""

import copy
import gc
import pickle
import subprocess
import sys

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Embedding, Linear
from torch_geometric import EdgeIndex
from torch_geometric.utils import softmax

from gnnops import Graph
from gnnops._structure.edge_list import EdgeList
from gnnops.adapters.torch import accelerate, describe, fuse, restore, scatter
from tests.layers.support import EDGES, NODES, agree, edges, normal, same

from .test_traps import Reversed


class Gated(pyg.MessagePassing):
    """Has its own `aggregate`, on torch_scatter's functions, and keeps a result on `self`."""

    def __init__(self):
        super().__init__()
        self.lin = Linear(4, 4)

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, h=self.lin(x), e=e), self.e

    def message(self, h_i, h_j, e):
        self.e = h_i + h_j + e
        return self.e.sigmoid()

    def aggregate(self, gates, index, x_j, dim_size):
        above, below = (scatter.scatter(rows, index, 0, None, dim_size, "sum") for rows in (gates * x_j, gates))
        return above / (below + 1e-6)


class Attending(pyg.MessagePassing):
    """Scores its edges in `edge_update`, with the heads after the nodes."""

    def __init__(self):
        super().__init__(node_dim=0)

    def forward(self, x, edge_index, e):
        alpha = self.edge_updater(edge_index, x=x)
        return self.propagate(edge_index, x=x.unsqueeze(-1).repeat(1, 1, 2), alpha=alpha)

    def edge_update(self, x_i, x_j, index, ptr, size_i):
        return softmax((x_i + x_j).tanh(), index, ptr, size_i)

    def message(self, x_j, alpha):
        return alpha.unsqueeze(-1) * x_j


class Batched(pyg.MessagePassing):
    """Has the nodes on its second axis, and its edges run backwards."""

    def __init__(self):
        super().__init__("mean", node_dim=1, flow="target_to_source")

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=torch.stack([x, x.sin()]), e=e)

    def message(self, x_i, x_j, e):
        return (x_j * e - x_i).relu()


class Branching(pyg.MessagePassing):
    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, e=e)

    def message(self, x_i, x_j, e):
        return Reversed.apply(x_i, "new") * x_j if (x_i * e).sum() != 0 else x_j


class Molecular(pyg.MessagePassing):
    """Embeds each bond's categories, as OGB's GIN does."""

    def __init__(self):
        super().__init__()
        self.tables = torch.nn.ModuleList(Embedding(2, 4) for _ in range(3))

    def forward(self, x, edge_index, e):
        codes, bonds = (e > 0).long(), 0
        for column, table in enumerate(self.tables):
            bonds += table(codes[:, column])
        return self.propagate(edge_index, x=x, bonds=bonds)

    def message(self, x_j, bonds):
        return (x_j + bonds).relu()


class Plain(torch.nn.Module):
    def forward(self, x, edge_index, e):
        return torch.zeros_like(x).index_add_(0, edge_index[1], x[edge_index[0]] * e)


class Decorated(Plain):
    @fuse
    def forward(self, x, edge_index, e):
        return super().forward(x, edge_index, e)


def arguments():
    return normal(NODES, 4), edges(), normal(EDGES, 4)


def pair(layer):
    return fuse(copy.deepcopy(layer.double())), layer


@pytest.mark.parametrize("kind", [Gated, Attending, Batched, Branching, Molecular, Plain, Decorated])
def test_a_layer_and_its_copies(kind):
    fast, slow = pair(kind())
    for layer in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert repr(layer) == repr(slow) and isinstance(layer, kind)
        agree((layer, slow), *arguments())
        assert describe(layer, *arguments()).rows[0].fused
    assert type(restore(fast)) is kind and vars(fast).keys() == vars(slow).keys()


@pytest.mark.parametrize("order", ["row", "col"])
@pytest.mark.parametrize("kind", [Attending, Molecular, Gated])
def test_a_sorted_edge_index(kind, order):
    x, index, e = arguments()
    index = EdgeIndex(index, sparse_size=(NODES, NODES)).sort_by(order).values
    layers = pair(kind())
    agree(layers, x, index, e)
    assert describe(layers[0], x, index, e).rows[0].fused


@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "std", "softmax", "powermean", "median", ["min", "var"]])
def test_aggregations(aggr):
    agree(pair(pyg.SimpleConv(aggr)), normal(NODES, 4), edges())


@pytest.mark.emulate
@pytest.mark.parametrize("kind", [Molecular, Plain])
def test_on_compiled_kernels(kind, compiled_kernels):
    agree(pair(kind()), *arguments())


def test_a_lazy_size_is_set_in_the_middle_of_a_message():
    layers = pair(pyg.GENConv(4, 4, edge_dim=-1))
    x, index, e = arguments()
    results = []
    for layer in layers:
        torch.manual_seed(0)
        results.append(layer(x, index, e[:, :3]))
    same(*results)


def test_a_graph_serves_as_edge_index():
    fast, slow = pair(pyg.TAGConv(4, 4))
    x, index, _ = arguments()
    same(fast(x, Graph.from_edge_index(index, NODES)), slow(x, index))
    with pytest.raises(ValueError, match="Graph with weights"):
        fast(x, Graph.from_edge_index(index, NODES, weight=normal(EDGES)))


@pytest.mark.emulate
def test_equal_edges_are_sorted_once_and_changed_ones_again(place, monkeypatch):
    gc.collect()  # this test's layers on another back end may hold these edges
    built, original = [], EdgeList.__init__
    monkeypatch.setattr(EdgeList, "__init__", lambda *args, **kwargs: built.append(0) or original(*args, **kwargs))
    fast, slow = pair(pyg.APPNP(3, 0.1))  # which adds loops, and so makes a new tensor, at every call
    x, index, _ = arguments()
    index = index.roll(7, 1)  # in an order that no other test has sorted
    for _ in range(2):
        same(fast(x, index.clone()), slow(x, index))
    assert len(built) == 1
    fast, slow = pair(pyg.SimpleConv())
    for _ in range(2):
        same(fast(x, index), slow(x, index))
        (index.numpy() if place == "host" else index)[1, 0] = NODES - 1


def test_describe():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gcn, self.cheb, self.spare = pyg.GCNConv(4, 4), pyg.ChebConv(4, 4, 2), pyg.LGConv()
            self.edge = pyg.EdgeConv(pyg.MLP([8, 4, 4]))

        def forward(self, x, edge_index):
            return self.edge(self.cheb(self.gcn(x, edge_index), edge_index), edge_index)

    model, given = Net().double(), arguments()[:2]
    assert {row.reason for row in describe(model, *given).rows} == {"it is not accelerated"}
    report = describe(accelerate(model), *given)
    assert [(row.name, row["fused"]) for row in report.rows] == [
        ("gcn", True),
        ("cheb", True),
        ("spare", False),
        ("edge", True),
    ]
    assert "not called" in report.rows[2].reason
    assert "cheb   ChebConv  fused\n" in str(report) and str(report).endswith("3 of 4 fused")


def test_what_fuse_refuses():
    for value in (Plain, 3):
        with pytest.raises(TypeError, match="expected a function or a"):
            fuse(value)
    assert restore(fuse(arguments)) is arguments


@pytest.mark.host_only
def test_fuse_needs_no_pyg():
    code = """
import sys, torch
sys.modules["torch_geometric"] = None
from gnnops.adapters.torch import describe, fuse
x, index = torch.ones(100, 64), torch.arange(40_000) % 100
function = fuse(lambda: torch.zeros_like(x).index_add_(0, index, x[index]))
assert describe(function).rows[0].fused and (function() == 400).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_fused_module_is_described_with_its_pyg_layers_as_one():
    model = fuse(pyg.GraphSAGE(4, 4, 2).double())
    assert [(row.kind, row.fused) for row in describe(model, normal(NODES, 4), edges()).rows] == [("GraphSAGE", True)]


def test_describe_names_the_operation_and_the_line_that_stopped_fusing():
    def function(x, index, e):
        messages = (x[index[0]] * e).cumsum(1)
        return torch.zeros_like(x).index_add_(0, index[1], messages)

    (row,) = describe(fuse(function), *arguments()).rows
    line = function.__code__.co_firstlineno + 1
    assert row.reason == f"cumsum has no fused form for these arguments, at test_own_layers.py:{line}"
