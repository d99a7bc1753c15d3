"""Models of PyG's layers that gnnops has no code for: `accelerate` captures them."""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import ELU, Embedding, Linear, ModuleList, Sequential, functional

_BOND_CATEGORIES = (5, 6, 2)  # of each of a bond's three features, as in OGB's molecules


class BondGIN(pyg.MessagePassing):
    """GIN as OGB's examples have it: each layer embeds the bonds' categories and adds them to its messages."""

    def __init__(self, width: int, num_edges: int) -> None:
        super().__init__()
        self.tables = ModuleList(Embedding(count, width) for count in _BOND_CATEGORIES)
        self.mlp = Sequential(Linear(width, 2 * width), ELU(), Linear(2 * width, width))
        self.bonds: Tensor
        self.register_buffer(
            "bonds", torch.stack([torch.randint(count, (num_edges,)) for count in _BOND_CATEGORIES], 1)
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edge_attr = sum(table(self.bonds[:, column]) for column, table in enumerate(self.tables))
        return self.mlp(x + self.propagate(edge_index, x=x, edge_attr=edge_attr))

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return (x_j + edge_attr).relu()


def _gated(width: int, largest_degree: int) -> Any:
    """Its values start small. A hub's sum would saturate the next layer's gates, and float32 lose their gradient."""
    conv = pyg.ResGatedGraphConv(width, width)
    with torch.no_grad():
        for parameter in conv.lin_value.parameters():
            parameter /= max(largest_degree, 1)
    return conv


def _layers(kind: str, width: int, edge_index: Tensor) -> list[Any]:
    if kind == "appnp":
        return [pyg.APPNP(10, 0.1)]
    if kind == "lightgcn":
        return [pyg.LGConv() for _ in range(3)]
    degrees = edge_index[1].bincount().bincount()
    make: dict[str, Callable[[], Any]] = {
        "gcn2": lambda: pyg.GCN2Conv(width, 0.1),
        "cheb": lambda: pyg.ChebConv(width, width, 3),
        "tag": lambda: pyg.TAGConv(width, width),
        "resgated": lambda: _gated(width, largest_degree=len(degrees) - 1),
        "gen": lambda: pyg.GENConv(width, width, norm="layer"),
        "pna": lambda: pyg.PNAConv(
            width, width, ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"], degrees
        ),
        "ogb-gin": lambda: BondGIN(width, edge_index.shape[1]),
    }
    return [make[kind]() for _ in range(2)]


class CapturedModel(torch.nn.Module):
    """A linear map to `width`, graph layers with their default options, and a linear head."""

    def __init__(self, kind: str, features: int, width: int, classes: int, edge_index: Tensor) -> None:
        super().__init__()
        self.kind = kind
        self.stem, self.head = Linear(features, width), Linear(width, classes)
        self.convs = ModuleList(_layers(kind, width, edge_index))

    def forward(self, batch: Any) -> Tensor:
        x = first = self.stem(batch.x)
        for conv in self.convs:
            x = conv(x, first, batch.edge_index) if self.kind == "gcn2" else conv(x, batch.edge_index)
            x = x if self.kind == "lightgcn" else functional.elu(x)
        return self.head(x)
