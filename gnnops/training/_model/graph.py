"""The model of whole graphs."""

from typing import Any

import torch

import gnnops
from gnnops import Graph
from gnnops.adapters.torch import nn
from gnnops.training._model.node import BatchNorm, check_given, check_model, edge_options
from gnnops.training._transfers import may_wait

_ATTENTION = {"gat": nn.GATConv, "gatv2": nn.GATv2Conv, "transformer": nn.TransformerConv}


class GraphClassifier(torch.nn.Module):
    """A stack of layers, a pool over each graph's nodes, and a perceptron that gives `num_classes` outputs.

    The layers are `gin`, `gine`, `gcn`, `gat`, `gatv2` or `transformer`; `hidden` is the width of one head.
    Each is followed by batch normalisation and ReLU. The pools of all layers feed the perceptron, which has
    the dropout.

    Args:
        edge_dim: the width of the edge features, for any kind but `gcn`. With it, `gin` is `gine`.
        graph_dim: the width of the graphs' own features, which join the pools.
        pooling: `"sum"` or `"mean"`.
        graph_size: divides the pools. With the graphs' mean number of nodes, sums keep their sense of size
            and yet start near 1; unscaled, they can saturate the perceptron for good.
    """

    def __init__(
        self,
        kind: str,
        num_features: int,
        hidden: int,
        num_classes: int,
        *,
        layers: int = 3,
        dropout: float = 0.5,
        heads: int = 1,
        edge_dim: int | None = None,
        graph_dim: int | None = None,
        pooling: str = "sum",
        graph_size: float = 1.0,
    ) -> None:
        super().__init__()
        sizes = {"num_features": num_features, "hidden": hidden, "num_classes": num_classes}
        check_model(kind, ("gin", "gine", "gcn", *_ATTENTION), dropout, layers=layers, heads=heads, **sizes)
        if heads != 1 and kind not in _ATTENTION:
            raise ValueError(f"heads must be 1, since {kind} has no attention; found {heads}")
        if kind == ("gine" if edge_dim is None else "gcn"):
            raise ValueError(f"edge_dim is {edge_dim}, but gine needs edge features and gcn uses none")
        if pooling not in ("sum", "mean"):
            raise ValueError(f"pooling must be sum or mean, found {pooling!r}")
        if not graph_size > 0:
            raise ValueError(f"graph_size must be positive, found {graph_size}")
        self.edge_dim, self.graph_dim, self.pooling, self.graph_size = edge_dim, graph_dim, pooling, graph_size
        linear, width = torch.nn.Linear, hidden * heads
        if edge_dim is not None:  # GINE adds edges to nodes, so both need room. This embeds one-hot codes.
            self.lift = linear(num_features, width)
        widths = [num_features if edge_dim is None else width] + [width] * (layers - 1)
        self.convs = torch.nn.ModuleList(_layer(kind, before, hidden, heads, edge_dim) for before in widths)
        self.norms = torch.nn.ModuleList(BatchNorm(width) for _ in range(layers))
        self.head = torch.nn.Sequential(
            linear(width * layers + (graph_dim or 0), width),
            torch.nn.ReLU(),
            torch.nn.Dropout(dropout),
            linear(width, num_classes),
        )

    def forward(
        self, x: torch.Tensor, graph: Graph, node_ptr: torch.Tensor, edge_x: Any = None, graph_x: Any = None
    ) -> torch.Tensor:
        """Outputs for each graph of a batch, whose nodes are `node_ptr[i]` to `node_ptr[i + 1]`."""
        return self.head[-1](self.embed(x, graph, node_ptr, edge_x, graph_x))

    def embed(
        self, x: torch.Tensor, graph: Graph, node_ptr: torch.Tensor, edge_x: Any = None, graph_x: Any = None
    ) -> torch.Tensor:
        """Each graph's last hidden vector, which the last linear map reads."""
        check_given("edge_x", edge_x, self.edge_dim)
        check_given("graph_x", graph_x, self.graph_dim)
        edges: tuple[Any, ...] = (graph,)
        if edge_x is not None:
            x, edges = self.lift(x), (graph, edge_x)
        pools = []
        for conv, norm in zip(self.convs, self.norms):
            x = norm(conv(x, *edges)).relu()
            pools.append(gnnops.segment_reduce(x, node_ptr, reduce=self.pooling, validate=may_wait()))
        vectors = torch.cat(pools, dim=1) / self.graph_size
        if graph_x is not None:
            vectors = torch.cat([vectors, graph_x], dim=1)
        for layer in list(self.head)[:-1]:
            vectors = layer(vectors)
        return vectors


def _layer(kind: str, width: int, hidden: int, heads: int, edge_dim: int | None) -> torch.nn.Module:
    if kind == "gcn":
        return nn.GCNConv(width, hidden)
    if kind in _ATTENTION:
        return _ATTENTION[kind](width, hidden, heads=heads, **edge_options(kind, edge_dim))
    linear = torch.nn.Linear
    perceptron = torch.nn.Sequential(linear(width, hidden), BatchNorm(hidden), torch.nn.ReLU(), linear(hidden, hidden))
    return nn.GINConv(perceptron) if edge_dim is None else nn.GINEConv(perceptron, edge_dim=edge_dim)
