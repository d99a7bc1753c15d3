"""The node model of a graph whose edges have types."""

from typing import Any

import numpy as np
import torch

from gnnops import Graph
from gnnops.adapters.torch import nn
from gnnops.data import Dataset
from gnnops.training._inputs.features import Features, dropout
from gnnops.training._model.node import project
from gnnops.training._transfers import Device, make_graph, to_device

_BLOCK = 16  # the width of a relation's diagonal blocks


def relational_graph(dataset: Dataset, device: Device) -> Graph:
    """Every edge, and its reverse under a type of its own."""
    data: Any = dataset
    graph = make_graph(np.r_[data.src, data.dst], np.r_[data.dst, data.src], data.num_nodes, device)
    types = np.r_[data.edge_type, data.edge_type + data.num_types]
    return graph.with_types(to_device(types, device), 2 * data.num_types)


class RelationalModel(torch.nn.Module):
    """A linear map to `hidden`, then R-GCN layers that each add to their input, then a linear map if `outputs`.

    Without features the first map is each node's own vector. A relation's matrix is block-diagonal where
    `hidden` allows it, since most relations have too few edges to fill a full one.
    """

    def __init__(
        self, num_features: int, hidden: int, outputs: int | None, num_types: int, *, layers: int, dropout: float
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.lift = torch.nn.Linear(num_features, hidden, bias=False)
        blocks = hidden // _BLOCK if hidden > _BLOCK and hidden % _BLOCK == 0 else None
        self.convs = torch.nn.ModuleList(
            nn.RGCNConv(hidden, hidden, 2 * num_types, num_blocks=blocks, root_weight=False) for _ in range(layers)
        )
        self.head = None if outputs is None else torch.nn.Linear(hidden, outputs)

    def forward(self, x: Features, graph: Graph) -> torch.Tensor:
        vectors = self.embed(x, graph)
        return vectors if self.head is None else self.head(dropout(vectors.relu(), self.dropout, self.training))

    def embed(self, x: Features, graph: Graph) -> torch.Tensor:
        vectors = project(x, self.lift)
        for depth, conv in enumerate(self.convs):
            vectors = vectors + conv(dropout(vectors.relu() if depth else vectors, self.dropout, self.training), graph)
        return vectors
