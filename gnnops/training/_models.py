"""The classifiers. Their layers are those of `gnnops.adapters.torch.nn`, so the weights fit PyG's too."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

import gnnops
from gnnops import Graph
from gnnops.adapters.torch import nn
from gnnops.sampling._checks import integer
from gnnops.training._features import Features, SparseFeatures, dropout
from gnnops.training._hops import Hop, WholeHop
from gnnops.training._partition import PartitionedGraph

# A node classifier runs its layers' parameters through the functions below, not through their `forward`.
# The linear maps come first and apart: that lets the input be sparse, and lets processes exchange the
# narrow projected rows in place of the features.


def _linear(x: Features, layer: Any, rows: int | None = None) -> torch.Tensor:
    """The layer applied to the first `rows` rows."""
    whole = rows is None or rows == x.shape[0]
    if not isinstance(x, SparseFeatures):
        return functional.linear(x if whole else x[:rows], layer.weight, layer.bias)
    out = x @ layer.weight.T
    out = out if whole else out[:rows]
    return out if layer.bias is None else out + layer.bias


def _by_head(x: torch.Tensor, conv: Any) -> torch.Tensor:
    return x.view(len(x), conv.heads, conv.out_channels)


def _gcn(conv: Any, x: Features, hop: Hop, p: float) -> torch.Tensor:
    return hop.gcn(hop.sources(_linear(x, conv.lin))) + conv.bias


def _sage(conv: Any, x: Features, hop: Hop, p: float) -> torch.Tensor:
    weight, root = conv.lin_l.weight, _linear(x, conv.lin_r, hop.num_dst)
    # Averaging first is cheaper if the input is the narrower, or if it leaves far fewer rows to project.
    if isinstance(x, torch.Tensor) and (x.shape[1] <= len(weight) or 2 * hop.num_dst < len(x)):
        return _linear(gnnops.spmm(hop.graph, hop.sources(x), reduce="mean"), conv.lin_l) + root
    return gnnops.spmm(hop.graph, hop.sources(x @ weight.T), reduce="mean") + conv.lin_l.bias + root


def _gat(conv: Any, x: Features, hop: Hop, p: float) -> torch.Tensor:
    h = _by_head(hop.sources(_linear(x, conv.lin)), conv)
    src_score, dst_score = (h * conv.att_src).sum(-1), (h[: hop.num_dst] * conv.att_dst).sum(-1)
    return hop.attend(gnnops.gat, h, src_score, dst_score, dropout=p).flatten(1) + conv.bias


def _gatv2(conv: Any, x: Features, hop: Hop, p: float) -> torch.Tensor:
    src_x = _by_head(hop.sources(_linear(x, conv.lin_l)), conv)
    dst_x = _by_head(_linear(x, conv.lin_r, hop.num_dst), conv)
    return hop.attend(gnnops.gatv2, src_x, dst_x, conv.att[0], dropout=p).flatten(1) + conv.bias


def _transformer(conv: Any, x: Features, hop: Hop, p: float) -> torch.Tensor:
    q = _by_head(_linear(x, conv.lin_query, hop.num_dst), conv)
    k, v = (_by_head(hop.sources(_linear(x, layer)), conv) for layer in (conv.lin_key, conv.lin_value))
    out = gnnops.dot_attention(hop.graph, q, k, v, dropout=p)
    return out.flatten(1) + _linear(x, conv.lin_skip, hop.num_dst)


_NODE_LAYERS: dict[str, tuple[Any, Any, bool]] = {  # the layer, its function, whether it attends
    "gcn": (nn.GCNConv, _gcn, False),
    "sage": (nn.SAGEConv, _sage, False),
    "gat": (nn.GATConv, _gat, True),
    "gatv2": (nn.GATv2Conv, _gatv2, True),
    "transformer": (nn.TransformerConv, _transformer, True),
}


def _check(kind: str, kinds: Any, p: float, **counts: int) -> None:
    if kind not in kinds:
        raise ValueError(f"kind must be one of {', '.join(kinds)}, found {kind!r}")
    if not 0 <= p < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, found {p}")
    for name, count in counts.items():
        integer(name, count, 1)


class NodeClassifier(torch.nn.Module):
    """A stack of `gcn`, `sage`, `gat`, `gatv2` or `transformer` layers that gives each node's logits.

    `hidden` is the width of one head; the last layer has one head. Dropout acts on every layer's input and
    on the attention. Between layers comes ReLU, or ELU with attention. `gcn` and `sage` use edge weights.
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
    ) -> None:
        super().__init__()
        sizes = {"num_features": num_features, "hidden": hidden, "num_classes": num_classes}
        _check(kind, _NODE_LAYERS, dropout, layers=layers, heads=heads, **sizes)
        layer, _, attends = _NODE_LAYERS[kind]
        if heads != 1 and not attends:
            raise ValueError(f"heads must be 1, since {kind} has no attention; found {heads}")
        self.kind, self.dropout = kind, dropout
        widths = [num_features] + [hidden * heads] * (layers - 1)
        options = {"heads": heads} if attends else {}
        self.convs = torch.nn.ModuleList(layer(width, hidden, **options) for width in widths[:-1])
        self.convs.append(layer(widths[-1], num_classes))

    def forward(self, x: Features, graph: Graph | PartitionedGraph | Sequence[Any]) -> torch.Tensor:
        """Logits for a `Graph`'s nodes, a `PartitionedGraph`'s own nodes, or a `NeighborLoader`'s batch."""
        _, apply, attends = _NODE_LAYERS[self.kind]
        activation: Any = functional.elu if attends else functional.relu
        p = self.dropout if self.training else 0.0
        out: Any = x
        for depth, (conv, hop) in enumerate(zip(self.convs, self._hops(graph))):
            out = apply(conv, dropout(activation(out) if depth else out, p, self.training), hop, p)
        return out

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


class _BatchNorm(torch.nn.BatchNorm1d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if len(input) > 1:
            return super().forward(input)
        # A batch may end up as one graph of one node, which has no statistics of its own.
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)


class GraphClassifier(torch.nn.Module):
    """A stack of `gin` or `gcn` layers, a sum over each graph's nodes, and a perceptron that gives logits.

    Each layer is followed by batch normalisation and ReLU. The sums of all layers feed the perceptron,
    which has the dropout.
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
    ) -> None:
        super().__init__()
        sizes = {"num_features": num_features, "hidden": hidden, "num_classes": num_classes}
        _check(kind, ("gin", "gcn"), dropout, layers=layers, **sizes)
        linear, relu, chain = torch.nn.Linear, torch.nn.ReLU, torch.nn.Sequential
        self.convs = torch.nn.ModuleList(
            nn.GINConv(chain(linear(width, hidden), _BatchNorm(hidden), relu(), linear(hidden, hidden)))
            if kind == "gin"
            else nn.GCNConv(width, hidden)
            for width in itertools.chain([num_features], [hidden] * (layers - 1))
        )
        self.norms = torch.nn.ModuleList(_BatchNorm(hidden) for _ in range(layers))
        self.head = chain(
            linear(hidden * layers, hidden), relu(), torch.nn.Dropout(dropout), linear(hidden, num_classes)
        )

    def forward(self, x: torch.Tensor, graph: Graph, node_ptr: torch.Tensor) -> torch.Tensor:
        """Logits for each graph of a batch, whose nodes are `node_ptr[i]` to `node_ptr[i + 1]`."""
        sums = []
        for conv, norm in zip(self.convs, self.norms):
            x = norm(conv(x, graph)).relu()
            sums.append(gnnops.segment_reduce(x, node_ptr))
        return self.head(torch.cat(sums, dim=1))
