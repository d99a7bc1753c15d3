"""The node models. Their layers are those of `gnnops.adapters.torch.nn`, so the weights fit PyG's too."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

import gnnops
from gnnops import Graph
from gnnops.adapters.torch import _maps, nn
from gnnops.sampling._checks import integer
from gnnops.training._inputs.features import Features, SparseFeatures, dropout
from gnnops.training._model.hops import Hop, WholeHop
from gnnops.training._model.partition import PartitionedGraph

# A node model runs its layers' parameters through the functions below, not through their `forward`.
# The linear maps come first and apart: that lets the input be sparse, and lets processes exchange the
# narrow projected rows in place of the features.


def project(x: Features, layer: Any, rows: int | None = None) -> torch.Tensor:
    """The layer applied to the first `rows` rows."""
    whole = rows is None or rows == x.shape[0]
    if not isinstance(x, SparseFeatures):
        return _maps.linear(x if whole else x[:rows], layer.weight, layer.bias)
    out = x @ layer.weight.T
    out = out if whole else out[:rows]
    return out if layer.bias is None else out + layer.bias


def _by_head(x: torch.Tensor, conv: Any) -> torch.Tensor:
    return x.view(len(x), conv.heads, conv.out_channels)


def _edge_term(conv: Any, edge_x: torch.Tensor | None) -> torch.Tensor | None:
    return None if edge_x is None else _by_head(conv.lin_edge(edge_x), conv)


def _gcn(conv: Any, x: Features, hop: Hop, edge_x: Any, p: float) -> torch.Tensor:
    return hop.gcn(hop.sources(project(x, conv.lin))) + conv.bias


def _sage(conv: Any, x: Features, hop: Hop, edge_x: Any, p: float) -> torch.Tensor:
    weight, root = conv.lin_l.weight, project(x, conv.lin_r, hop.num_dst)
    # Averaging first is cheaper if the input is the narrower, or if it leaves far fewer rows to project.
    if isinstance(x, torch.Tensor) and (x.shape[1] <= len(weight) or 2 * hop.num_dst < len(x)):
        return project(gnnops.spmm(hop.graph, hop.sources(x), reduce="mean"), conv.lin_l) + root
    return gnnops.spmm(hop.graph, hop.sources(x @ weight.T), reduce="mean") + conv.lin_l.bias + root


def _gat(conv: Any, x: Features, hop: Hop, edge_x: Any, p: float) -> torch.Tensor:
    h = _by_head(hop.sources(project(x, conv.lin)), conv)
    src_score, dst_score = (h * conv.att_src).sum(-1), (h[: hop.num_dst] * conv.att_dst).sum(-1)
    edge_score = None
    if edge_x is not None:  # the two maps are joined first, so that an edge holds one number for each head
        weight = conv.lin_edge.weight.view(conv.heads, conv.out_channels, -1)
        edge_score = edge_x @ (weight * conv.att_edge[0, :, :, None]).sum(1).T
    out = hop.attend(gnnops.gat, h, src_score, dst_score, edge_score=edge_score, dropout=p)
    return out.flatten(1) + conv.bias


def _gatv2(conv: Any, x: Features, hop: Hop, edge_x: Any, p: float) -> torch.Tensor:
    src_x = _by_head(hop.sources(project(x, conv.lin_l)), conv)
    dst_x = _by_head(project(x, conv.lin_r, hop.num_dst), conv)
    out = hop.attend(gnnops.gatv2, src_x, dst_x, conv.att[0], edge_x=_edge_term(conv, edge_x), dropout=p)
    return out.flatten(1) + conv.bias


def _transformer(conv: Any, x: Features, hop: Hop, edge_x: Any, p: float) -> torch.Tensor:
    q = _by_head(project(x, conv.lin_query, hop.num_dst), conv)
    k, v = (_by_head(hop.sources(project(x, layer)), conv) for layer in (conv.lin_key, conv.lin_value))
    out = gnnops.dot_attention(hop.graph, q, k, v, edge_x=_edge_term(conv, edge_x), dropout=p)
    return out.flatten(1) + project(x, conv.lin_skip, hop.num_dst)


_NODE_LAYERS: dict[str, tuple[Any, Any, bool]] = {  # the layer, its function, whether it attends
    "gcn": (nn.GCNConv, _gcn, False),
    "sage": (nn.SAGEConv, _sage, False),
    "gat": (nn.GATConv, _gat, True),
    "gatv2": (nn.GATv2Conv, _gatv2, True),
    "transformer": (nn.TransformerConv, _transformer, True),
}


def check_model(kind: str, kinds: Any, p: float, **counts: int) -> None:
    if kind not in kinds:
        raise ValueError(f"kind must be one of {', '.join(kinds)}, found {kind!r}")
    if not 0 <= p < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, found {p}")
    for name, count in counts.items():
        integer(name, count, 1)


def check_given(name: str, features: Any, width: int | None) -> None:
    """Optional features are used or refused."""
    if (features is None) != (width is None):
        expected = "none" if width is None else f"rows of {width}"
        raise ValueError(f"{name} is {'missing' if features is None else 'given'}; the model was built for {expected}")


def edge_options(kind: str, edge_dim: int | None) -> dict[str, Any]:
    """The arguments with which an attention layer reads edge features. The loops that it adds have none."""
    if edge_dim is None:
        return {}
    return {"edge_dim": edge_dim} | ({} if kind == "transformer" else {"fill_value": 0.0})


class BatchNorm(torch.nn.BatchNorm1d):
    """The models' batch normalisation, which also takes a single row."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if len(input) > 1:
            return super().forward(input)
        # A batch may end up as one graph of one node, which has no statistics of its own.
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)


class NodeClassifier(torch.nn.Module):
    """A stack of `gcn`, `sage`, `gat`, `gatv2` or `transformer` layers that gives `num_classes` outputs for each node.

    `hidden` is the width of one head; the last layer has one head. Dropout acts on every layer's input and
    on the attention. Between layers comes ReLU, or ELU with attention. `gcn` and `sage` use edge weights.

    Args:
        edge_dim: the width of the edge features, for the models with attention.
        residual: adds each layer's input to its output, through a linear map where their widths differ.
        norm: `"layer"` or `"batch"` normalises before each activation.
    """

    def __init__(
        self,
        kind: str,
        num_features: int,
        hidden: int,
        num_classes: int,
        *,
        layers: int = 2,
        heads: int = 1,
        dropout: float = 0.5,
        edge_dim: int | None = None,
        residual: bool = False,
        norm: str | None = None,
    ) -> None:
        super().__init__()
        sizes = {"num_features": num_features, "hidden": hidden, "num_classes": num_classes}
        check_model(kind, _NODE_LAYERS, dropout, layers=layers, heads=heads, **sizes)
        layer, _, attends = _NODE_LAYERS[kind]
        if heads != 1 and not attends:
            raise ValueError(f"heads must be 1, since {kind} has no attention; found {heads}")
        if edge_dim is not None and not attends:
            raise ValueError(f"edge_dim must be None, since {kind} uses no edge features; found {edge_dim}")
        if norm not in (None, "layer", "batch"):
            raise ValueError(f"norm must be layer, batch or None, found {norm!r}")
        self.kind, self.dropout, self.edge_dim = kind, dropout, edge_dim
        widths = [num_features] + [hidden * heads] * (layers - 1)
        edges = edge_options(kind, edge_dim)
        options = {"heads": heads} if attends else {}
        self.convs = torch.nn.ModuleList(layer(width, hidden, **options, **edges) for width in widths[:-1])
        self.convs.append(layer(widths[-1], num_classes, **edges))
        if residual:
            self.skips = torch.nn.ModuleList(
                torch.nn.Identity() if depth and before == after else torch.nn.Linear(before, after, bias=False)
                for depth, (before, after) in enumerate(zip(widths, [*widths[1:], num_classes]))
            )
        if norm:
            normalise = torch.nn.LayerNorm if norm == "layer" else BatchNorm
            self.norms = torch.nn.ModuleList(normalise(width) for width in widths[1:])

    def forward(self, x: Features, graph: Graph | PartitionedGraph | Sequence[Any], edge_x: Any = None) -> torch.Tensor:
        """Outputs for a `Graph`'s nodes, a `PartitionedGraph`'s own nodes, or a `NeighborLoader`'s batch.

        `edge_x` has a row for each edge; for a batch, it is a list with those of each hop.
        """
        return self._run(x, self._hops(graph), edge_x, len(self.convs))

    def embed(self, x: Features, graph: Graph | PartitionedGraph | Sequence[Any], edge_x: Any = None) -> torch.Tensor:
        """The same nodes' last hidden vectors, which the last layer reads."""
        if len(self.convs) == 1:
            raise ValueError("a model of one layer has no hidden vectors; train with at least 2 layers")
        hops = self._hops(graph)
        return self._run(x, hops, edge_x, len(hops) - 1)[: hops[-1].num_dst]

    def _run(self, x: Any, hops: Sequence[Hop], edge_x: Any, layers: int) -> torch.Tensor:
        check_given("edge_x", edge_x, self.edge_dim)
        _, apply, attends = _NODE_LAYERS[self.kind]
        activation: Any = functional.elu if attends else functional.relu
        p = self.dropout if self.training else 0.0
        for depth, (conv, hop) in enumerate(zip(self.convs, hops[:layers])):
            dropped = dropout(x, p, self.training)
            out = apply(conv, dropped, hop, edge_x[depth] if isinstance(edge_x, Sequence) else edge_x, p)
            if hasattr(self, "skips"):
                skip = self.skips[depth]
                out = out + (project(dropped, skip, hop.num_dst) if hasattr(skip, "weight") else x[: hop.num_dst])
            if depth == len(self.convs) - 1:
                return out
            x = activation(self.norms[depth](out) if hasattr(self, "norms") else out)
        return x

    def _hops(self, graph: Any) -> Sequence[Hop]:
        if isinstance(graph, Graph):
            return [WholeHop(graph)] * len(self.convs)
        if isinstance(graph, PartitionedGraph):
            return [graph._hop] * len(self.convs)
        if not isinstance(graph, Sequence) or not all(isinstance(hop, Hop) for hop in graph):
            raise TypeError(
                f"graph must be a Graph, a PartitionedGraph or a NeighborLoader's hops, found {type(graph).__name__}"
            )
        if len(graph) != len(self.convs):
            raise ValueError(f"graph must have a hop for each of {len(self.convs)} layers, found {len(graph)}")
        return graph
