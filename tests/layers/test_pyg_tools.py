"""The `nn` layers under PyG's tools, and beside PyG's earlier versions."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import get_embeddings, get_num_hops

from gnnops.adapters.torch import accelerate, nn
from tests.backends.test_host import finish, start

from .support import NODES, deterministic, edges, normal, same

METADATA = (["user"], [("user", "follows", "user"), ("user", "blocks", "user")])


class Net(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.first, self.second = library.SAGEConv(4, 4), library.GraphConv(4, 4)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def test_to_hetero_sums_the_relations():
    ours, theirs = (pyg.to_hetero(Net(library), METADATA).double() for library in (nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    x, index = {"user": normal(NODES, 4)}, {key: edges(seed=seed) for seed, key in enumerate(METADATA[1])}
    same(ours(x, index), theirs(x, index))


def test_hops_and_embeddings_are_found():
    model = Net(nn)
    assert get_num_hops(model) == len(get_embeddings(model, torch.randn(NODES, 4), edges())) == 2
    assert model.first.__class__ is nn.SAGEConv and accelerate(model) is model and type(model.first) is nn.SAGEConv


@pytest.mark.host_only
def test_layers_that_were_made_before_pyg_was_imported_are_found():
    program = """
import copy, sys, torch
from gnnops.adapters.torch import nn
model = torch.nn.Sequential(nn.SAGEConv(4, 4), nn.GCNConv(4, 4))
text = repr(model)
assert "torch_geometric" not in sys.modules
from torch_geometric.utils import get_num_hops
print(get_num_hops(model), repr(copy.deepcopy(model)) == text)
"""
    assert finish(start(program))[0] == "2 True"


def test_what_needs_messages_points_to_accelerate():
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(Net(nn), GNNExplainer(epochs=1), "model", config, edge_mask_type="object")
    with pytest.raises(NotImplementedError, match=r"explainer.*accelerate"):
        explainer(torch.randn(NODES, 4), edges())
    with pytest.raises(NotImplementedError, match="accelerate"):
        pyg.to_hetero_with_bases(Net(nn), METADATA, num_bases=2)


def test_a_transformer_saved_by_pyg_2_6_keeps_its_three_biases():
    theirs = pyg.TransformerConv(4, 4).double()
    theirs.lin_skip.bias = None
    ours = nn.TransformerConv(4, 4, bias=False).double()
    ours.load_state_dict(theirs.state_dict())
    x = normal(NODES, 4)
    same(ours(x, edges()), theirs(x, edges()))


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv])
def test_false_returns_attention_only_beside_a_pyg_that_did(kind, monkeypatch):
    layer, x = kind(4, 4).double(), normal(NODES, 4)
    for_false, for_true = (layer(x, edges(), return_attention_weights=value) for value in (False, True))
    with deterministic():
        same(accelerate(layer)(x, edges(), return_attention_weights=False), for_false)
        monkeypatch.setattr(type(layer), "_false_returns_attention", True)
        same(layer(x, edges(), return_attention_weights=False), for_true)


def test_size_may_be_a_tensor():
    layer, x = nn.SAGEConv(4, 4), torch.randn(NODES, 4)
    for size in (torch.tensor([NODES, 20]), (torch.tensor(NODES), torch.tensor(20))):
        same(layer((x, None), edges(), size), layer((x, None), edges(), (NODES, 20)))
