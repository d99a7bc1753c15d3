"""Dot-product attention over a graph's edges."""

from typing import Any

import torch
from torch import Tensor

import gnnops

from .. import _maps
from ._attention import Attended, Attention
from ._base import Channels, Features, changeable, channel_pair
from ._edges import Adjacency
from ._linear import linear


class TransformerConv(Attention):
    """Scaled dot-product attention over each node's edges, as PyG's `TransformerConv`. It adds no loops.

    Args:
        in_channels: width of the input, a (sources, targets) pair, or -1 to take it from the first call.
        out_channels: width of one head.
        heads: number of heads.
        concat: join the heads; otherwise average them.
        beta: mix the node's own term with its neighbours' through a learned gate.
        dropout: the share of attention weights dropped in training.
        edge_dim: width of the edge features, which are mapped and added to keys and values.
        bias: learn additive biases.
        root_weight: add a linear map of the node itself.
        **kwargs: `flow`.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, **kwargs)
        src_channels, dst_channels = channel_pair(in_channels)
        joined = heads * out_channels
        width = joined if concat else out_channels
        self.beta = beta and root_weight
        self.root_weight = root_weight
        self.lin_key = linear(src_channels, joined, bias=bias)
        self.lin_query = linear(dst_channels, joined, bias=bias)
        self.lin_value = linear(src_channels, joined, bias=bias)
        self.lin_edge = None if edge_dim is None else linear(edge_dim, joined, bias=False)
        self.lin_skip = linear(dst_channels, width, bias=bias)  # PyG saves it even without root_weight
        self.lin_beta = linear(3 * width, 1, bias=False) if self.beta else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new parameters."""
        self._reset_children()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Up to PyG 2.6, these maps had biases even with bias=False.
        for name in ("lin_key", "lin_query", "lin_value"):
            lin, saved = getattr(self, name), state_dict.get(f"{prefix}{name}.bias")
            if saved is not None and lin.bias is None and f"{prefix}lin_skip.bias" not in state_dict:
                lin.bias = torch.nn.Parameter(saved.new_empty(lin.out_channels).to(lin.weight.device, lin.weight.dtype))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        """Takes `[..., N, in_channels]`, or a (sources, targets) pair.

        If `return_attention_weights` is a bool (as in PyG, even False), returns
        `out, (edge_index, attention)`, with `[..., E, heads]` attention before dropout.
        """
        x_src, x_dst, edges = self._inputs(x, edge_index)
        if x_dst is None:
            raise ValueError("x[1] is None; expected the targets' features")
        edge_attr = self._edge_features(edges, edge_attr)
        batch, edge_x = x_src.shape[:-2], None
        if self.lin_edge is not None:
            if edge_attr is None:
                raise ValueError(f"edge_attr is None; expected edge features, since edge_dim={self.edge_dim}")
            edge_x = self._split(_maps.call(self.lin_edge, edge_attr), batch, "edge_attr")
        return_attention = isinstance(return_attention_weights, bool)
        values = self._split(_maps.call(self.lin_value, x_src), batch)
        if values.is_cuda and torch.is_autocast_enabled("cuda"):  # under which PyTorch sums PyG's scores in float32
            values = self._widened(values, torch.float32)
        result = gnnops.dot_attention(
            edges.graph,
            self._split(_maps.call(self.lin_query, x_dst), batch),
            self._split(_maps.call(self.lin_key, x_src), batch),
            values,
            edge_x=edge_x,
            dropout=self.dropout if self.training else 0.0,
            return_attention=return_attention,
            masked_is_nan=self._is_accelerated,
        )
        out = self._merge(result[0] if return_attention else result, batch)
        out = self._with_root(out, _maps.call(self.lin_skip, x_dst)) if self.root_weight else changeable(out)
        if return_attention:
            return out, (self._listed(edge_index, edges), self._unbatch(result[1], batch))
        return out

    def _with_root(self, out: Tensor, root: Tensor) -> Tensor:
        if self.lin_beta is None:
            return out + root
        root = root.expand_as(out)
        gate = self.lin_beta(torch.cat([out, root, out - root], dim=-1)).sigmoid()
        return torch.lerp(out, root, gate)
