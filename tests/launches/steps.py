"""Training steps of three layers on 100,000 edges, beside PyG's.

`python -m tests.launches.steps [LAYERS [NAME ...]]` prints their counts.
"""

import copy
import itertools

import torch
import torch_geometric.nn as pyg

from gnnops.adapters.torch import accelerate, fuse, nn
from tests import emulator
from tests.emulator.counting import counted

NODES, EDGES, WIDTH, RELATIONS = 10_000, 100_000, 16, 4


def network(*widths):
    steps = [step for pair in itertools.pairwise(widths) for step in (torch.nn.Linear(*pair), torch.nn.SiLU())]
    return torch.nn.Sequential(*steps[:-1])


class EGNN(torch.nn.Module):
    """Satorras and others' layer, on a list of two index vectors."""

    def __init__(self, width=64):
        super().__init__()
        self.embed, self.message = torch.nn.Linear(WIDTH, width), network(2 * width + 1, width, width)
        self.pull, self.update = network(width, width, 1), network(2 * width, width, WIDTH)

    def forward(self, x, edges):
        (row, col), h, position = edges, self.embed(x), x[:, :3]
        offset = position[row] - position[col]
        m = self.message(torch.cat([h[row], h[col], offset.square().sum(1, keepdim=True)], 1))
        m = torch.nn.functional.silu(m)
        moved = position.index_add(0, row, offset * self.pull(m))
        out = self.update(torch.cat([h, torch.zeros_like(h).index_add_(0, row, m)], 1))
        return torch.cat([moved, out[:, 3:]], 1)


#: By name: how to make a layer from a module of layers, and what it takes besides `x` and `edge_index`.
READY_MADE = {
    "GCNConv": (lambda library: library.GCNConv(WIDTH, WIDTH), None),
    "GCNConv with weights": (lambda library: library.GCNConv(WIDTH, WIDTH), "weights"),
    "SAGEConv": (lambda library: library.SAGEConv(WIDTH, WIDTH), None),
    "GraphConv": (lambda library: library.GraphConv(WIDTH, WIDTH), None),
    "GINConv": (lambda library: library.GINConv(network(WIDTH, WIDTH, WIDTH)), None),
    "GINEConv": (lambda library: library.GINEConv(network(WIDTH, WIDTH, WIDTH)), "features"),
    "GATConv": (lambda library: library.GATConv(WIDTH, WIDTH // 2, 2), None),
    "GATConv with features": (lambda library: library.GATConv(WIDTH, WIDTH // 2, 2, edge_dim=WIDTH), "features"),
    "GATv2Conv": (lambda library: library.GATv2Conv(WIDTH, WIDTH // 2, 2), None),
    "TransformerConv": (lambda library: library.TransformerConv(WIDTH, WIDTH // 2, 2), None),
    "RGCNConv": (lambda library: library.RGCNConv(WIDTH, WIDTH, RELATIONS), "types"),
    "RGCNConv with a plan": (lambda library: library.RGCNConv(WIDTH, WIDTH, 20), "types"),
    "FastRGCNConv": (lambda library: library.FastRGCNConv(WIDTH, WIDTH, RELATIONS), "types"),
}
CAPTURED = {
    "APPNP": (lambda library: pyg.APPNP(10, 0.1), None),
    "ResGatedGraphConv": (lambda library: pyg.ResGatedGraphConv(WIDTH, WIDTH), None),
    "GENConv": (lambda library: pyg.GENConv(WIDTH, WIDTH), None),
    "AGNNConv": (lambda library: pyg.AGNNConv(), None),
    "EdgeConv": (lambda library: pyg.EdgeConv(network(2 * WIDTH, WIDTH, WIDTH)), None),
    "EGNN": (lambda library: EGNN(), None),
}
CASES = READY_MADE | CAPTURED
#: Layers that make a second list of edges, with loops.
TWO_LISTS = ("APPNP", "AGNNConv")


def models(name, depth=3):
    """Ours and PyG's."""
    make, _ = CASES[name]
    theirs = torch.nn.ModuleList(make(pyg) for _ in range(1 if name == "APPNP" else depth))
    if name in READY_MADE:
        return torch.nn.ModuleList(make(nn) for _ in theirs), theirs
    ours = copy.deepcopy(theirs)
    return torch.nn.ModuleList(map(fuse, ours)) if name == "EGNN" else accelerate(ours), theirs


def draw(name):
    """The arguments of a layer."""
    edge_index = torch.randint(NODES, (2, EDGES))
    extras = {
        None: lambda: (),
        "weights": lambda: (torch.rand(EDGES),),
        "features": lambda: (torch.randn(EDGES, WIDTH),),
        "types": lambda: (torch.randint(RELATIONS, (EDGES,)),),
    }
    edges = [row.clone() for row in edge_index] if name == "EGNN" else edge_index
    return torch.randn(NODES, WIDTH), edges, *extras[CASES[name][1]]()


def step(model, x, *edges):
    model.zero_grad()
    x = x.detach().requires_grad_(torch.is_grad_enabled())
    for layer in model:
        x = layer(x, *edges).relu()
    if x.requires_grad:
        x.sum().backward()


def count(model, arguments):
    with emulator.configure(runs_operators=False), counted() as counts:
        step(model, *arguments)
    return counts


def fixed_and_new(model, name):
    """The counts of a step on edges that were seen before, and of one on new edges."""
    arguments = draw(name)
    with emulator.configure(runs_operators=False):
        step(model, *arguments)
    return count(model, arguments), count(model, draw(name))


if __name__ == "__main__":
    import collections
    import sys

    from tests.conftest import on_a_small_gpu
    from tests.emulator import pytorch

    emulator.install()
    with pytorch.on_the_emulator(), on_a_small_gpu():
        for name in sys.argv[2:] or CASES:
            ours, theirs = models(name, int(sys.argv[1]) if sys.argv[1:] else 3)
            counts = count(theirs, draw(name)), *fixed_and_new(ours, name)
            cells = (f"{len(one.launches):4} launches, {len(one.waits):2} waits" for one in counts)
            print("{:22} PyG {}   fixed {}   new {}".format(name, *cells))
            for one in counts if sys.argv[2:] else ():
                print(dict(collections.Counter(one.launches)), one.waits)
