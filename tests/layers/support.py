"""Awkward graphs, and the comparison of a layer with PyG's in values and every gradient."""

import contextlib
import copy

import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from gnnops.adapters.torch import nn

NODES, EDGES = 13, 46
NAMES = ["GATConv", "GATv2Conv", "GCNConv", "GINConv", "GINEConv", "GraphConv", "SAGEConv", "TransformerConv"]
ATTENTION = ["GATConv", "GATv2Conv", "TransformerConv"]
BIPARTITE = [name for name in NAMES if name != "GCNConv"]


@contextlib.contextmanager
def deterministic(enabled=True):
    """PyTorch's deterministic mode, in which no call is too small to be fused."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(enabled, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def seeded(seed):
    return torch.Generator(torch.get_default_device()).manual_seed(seed)


def edges(num_src=NODES, num_dst=NODES, count=EDGES, seed=0):
    """Shuffled directed edges with duplicates, single and repeated loops, and an isolated last node."""
    generator = seeded(seed)
    fixed = torch.tensor([[0, 1, 1, 1, 2, 2], [0, 1, 1, 1, 3, 3]])
    rows = [torch.randint(size - 1, (count - 6,), generator=generator) for size in (num_src, num_dst)]
    return torch.cat([fixed, torch.stack(rows)], 1)[:, torch.randperm(count, generator=generator)]


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def weights(count=EDGES):
    return torch.rand(count, dtype=torch.float64) + 0.5


def build(library, name, in_channels=4, **options):
    """A layer of either library, four wide for each head."""
    if name.startswith("GIN"):
        network = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
        return getattr(library, name)(network, **options)
    if name in ATTENTION:
        options.setdefault("heads", 2)
    return getattr(library, name)(in_channels, 4, **options)


def twins(name, in_channels=4, **options):
    """Our layer and PyG's in float64, with equal parameters, none of them zero."""
    ours, theirs = (build(library, name, in_channels, **options).double() for library in (nn, pyg))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    if name == "GCNConv" and torch.get_default_device().type == "cuda":
        # Otherwise a race decides which of a node's repeated loops PyG keeps.
        theirs.forward = deterministic()(theirs.forward)
    return ours, theirs


def required(name, count=EDGES):
    """The keyword arguments without which the layer cannot run."""
    return {"edge_attr": normal(count, 4)} if name == "GINEConv" else {}


def sparse(edge_index, layout, size=(NODES, NODES)):
    """A weighted `adj_t`."""
    values = weights(edge_index.shape[1])
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), values, size, check_invariants=True).coalesce()
    return matrix if layout == torch.sparse_coo else matrix.to_sparse(layout=layout)


def outcome(layer, *args, **kwargs):
    """The results, and the gradients of a fixed random projection of them to every input and parameter."""
    inputs = []

    def fresh(value):
        if isinstance(value, tuple):
            return tuple(map(fresh, value))
        if torch.is_tensor(value) and value.is_floating_point() and value.layout == torch.strided:
            inputs.append(value.detach().clone().requires_grad_())
            return inputs[-1]
        return value

    results = flatten(layer(*fresh(args), **{name: fresh(value) for name, value in kwargs.items()}))
    results = [result if result.layout == torch.strided else result.detach().to_dense() for result in results]
    generator = seeded(1)
    loss = sum(
        (result * torch.randn(result.shape, generator=generator).to(result.dtype)).sum()
        for result in results
        if result.is_floating_point()
    )
    leaves = {f"input {i}": leaf for i, leaf in enumerate(inputs)} | dict(layer.named_parameters())
    gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    return {"results": results, **dict(zip(leaves, gradients))}


def flatten(result):
    return [leaf for part in result for leaf in flatten(part)] if isinstance(result, tuple) else [result]


def same(found, expected):
    assert_close(found, expected, rtol=1e-9, atol=1e-10)


def agree(layers, *args, **kwargs):
    """Asserts that two layers give the same results and gradients."""
    ours, theirs = layers
    same(outcome(ours, *args, **kwargs), outcome(theirs, *copy.deepcopy(args), **kwargs))


def accuracy_after_training(model, predict, data, epochs=40):
    """Trains on a data set's training nodes and returns the accuracy on its test nodes."""
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    model.train()
    torch.manual_seed(0)
    for _ in range(epochs):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(predict()[data.train_nodes], data.y[data.train_nodes]).backward()
        optimiser.step()
    model.eval()
    return (predict().argmax(1) == data.y)[data.test_nodes].float().mean().item()
