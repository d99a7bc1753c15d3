"""Graph attention, in its first and second form."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

import gnnops

from .. import _maps
from .._compile.sizes import is_certain
from .._modes import is_only_compiled, is_symbolic
from ._attention import Attended, Attention
from ._base import Channels, Features, changeable, channel_pair, weight_for
from ._edges import Adjacency, Edges, Size
from ._linear import bare_weight, glorot_, linear
from ._loops import append_loop_features, as_matrix, check_fill_value

#: Within these, GAT's scores are a matrix product, which reads the features once and makes no array of their size.
_MOST_PRODUCT_HEADS, _LEAST_PRODUCT_ENTRIES = 16, 2**16


class _LoopedAttention(Attention):
    """Attention that replaces a graph's loops with one per node."""

    #: Before 2.8, PyG also returned attention for `return_attention_weights=False`.
    _false_returns_attention = False

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str | None = "mean",
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, **kwargs)
        check_fill_value(fill_value)
        self.negative_slope = negative_slope
        self.add_self_loops = add_self_loops
        self.fill_value = fill_value
        self.residual = residual

    def _map(self, in_channels: int, bias: bool = False) -> torch.nn.Module:
        return linear(in_channels, self.heads * self.out_channels, bias=bias, glorot=True)

    def _vector(self) -> Parameter:
        return Parameter(torch.empty(1, self.heads, self.out_channels))

    def _add_last_parameters(self, bias: bool) -> None:
        width = self.out_channels * (self.heads if self.concat else 1)
        dst_channels = channel_pair(self.in_channels)[1]
        self.lin_edge = None if self.edge_dim is None else self._map(self.edge_dim)
        self.res = linear(dst_channels, width, bias=False, glorot=True) if self.residual else None
        self.bias = Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new parameters."""
        self._reset_children()
        for name, parameter in self.named_parameters(recurse=False):
            if name.startswith("att"):
                glorot_(parameter)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def _attend(
        self,
        attend: Callable[..., Any],
        messages: Tensor,
        x_dst: Tensor | None,
        batch: torch.Size,
        edge_index: Adjacency,
        edges: Edges,
        edge_attr: Tensor | None,
        return_attention: bool | None,
    ) -> Attended:
        """Calls `attend(graph, edge_attr, **options)` with PyG's loops, and finishes the layer."""
        graph, implicit = edges.graph, self.add_self_loops
        if self._false_returns_attention:
            return_attention = isinstance(return_attention, bool)
        # The operators' implicit loop needs a square graph and carries no edge features.
        if implicit and (edge_attr is not None or return_attention or graph.num_src != graph.num_dst):
            count = min(graph.num_src, graph.num_dst)
            graph, implicit = edges.with_loops(count).graph, False
            if edge_attr is not None:
                edge_attr = append_loop_features(edges, edge_attr, count, self.fill_value, self.flow)
        dropout = self.dropout if self.training else 0.0
        attend = functools.partial(attend, masked_is_nan=True) if self._is_accelerated else attend
        if not return_attention:
            out = attend(graph, edge_attr, self_loops=implicit, dropout=dropout)
        else:
            out, alpha = attend(graph, edge_attr, return_attention=True)
            if dropout:  # PyG returns attention after dropout, the operators before it
                alpha = torch.nn.functional.dropout(alpha, dropout)
                out = gnnops.spmm(graph, messages, alpha)
        out = self._merge(out, batch)
        res, bias = self.res, self.bias
        if res is not None and x_dst is not None:
            out = out + res(x_dst)
        elif bias is None:
            out = changeable(out)
        if bias is not None:
            out = out + bias
        return (out, self._with_edges(alpha, batch, edge_index, edges)) if return_attention else out

    def _with_edges(
        self, alpha: Tensor, batch: torch.Size, edge_index: Adjacency, edges: Edges
    ) -> tuple[Tensor, Tensor]:
        """Attention beside its edges, in PyG's order: the given edges but for loops, then the new loops."""
        if not self.add_self_loops and edges.adj_t is None:
            return self._listed(edge_index, edges), self._unbatch(alpha, batch)
        src, dst = edges.ends()
        if self.add_self_loops:
            nodes = torch.arange(alpha.shape[0] - src.shape[0], device=src.device)
            keep = torch.cat([src != dst, torch.ones_like(nodes, dtype=torch.bool)])
            src, dst, alpha = torch.cat([src, nodes])[keep], torch.cat([dst, nodes])[keep], alpha[keep]
        if edges.adj_t is None:
            return self._stacked(src, dst), self._unbatch(alpha, batch)
        matrix, values = as_matrix(src, dst, alpha, edges.adj_t)
        return matrix, self._unbatch(values, batch)


class GATConv(_LoopedAttention):
    """Graph attention, as PyG's `GATConv`. Without edge features it stores nothing per edge.

    Args:
        in_channels: width of the input, a (sources, targets) pair, or -1 to take it from the first call.
        out_channels: width of one head.
        heads: number of heads.
        concat: join the heads; otherwise average them.
        negative_slope: of the LeakyReLU on the scores.
        dropout: the share of attention weights dropped in training.
        add_self_loops: replace the graph's loops with one per node.
        edge_dim: width of the edge features, if there are any.
        fill_value: the new loops' features: a number, a tensor, or the sum, mean, max, min or
            product (`"mul"`) over the node's edges.
        bias: learn an additive bias.
        residual: add a linear map of the target's input.
        **kwargs: `flow`.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str | None = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        shared = (heads, concat, negative_slope, dropout, add_self_loops, edge_dim, fill_value, residual)
        super().__init__(in_channels, out_channels, *shared, **kwargs)
        src_channels, dst_channels = channel_pair(in_channels)
        paired = isinstance(in_channels, (tuple, list))
        self.lin: Any = None if paired else self._map(src_channels)
        self.lin_src: Any = self._map(src_channels) if paired else None
        self.lin_dst: Any = self._map(dst_channels) if paired else None
        self.att_src = self._vector()
        self.att_dst = self._vector()
        self.att_edge: Any = None if edge_dim is None else self._vector()
        self._add_last_parameters(bias)

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        """Takes `[..., N, in_channels]`, or a (sources, targets) pair.

        With `return_attention_weights`, returns `out, (edge_index, attention)`: the edges with the new
        loops, and their `[..., E, heads]` attention after dropout.
        """
        x_src, x_dst, edges = self._inputs(x, edge_index, size)
        edge_attr = self._edge_features(edges, edge_attr)
        batch, lin = x_src.shape[:-2], self.lin
        h_src = self._split(_maps.call(self.lin_src if lin is None else lin, x_src), batch)
        h_src = self._widened(h_src, self.att_src.dtype)
        if x_dst is x_src and lin is not None:
            src_score, dst_score = self._both_scores(h_src)
        elif x_dst is None:
            src_score = self._score(h_src, self.att_src)
            dst_score = src_score.new_zeros(edges.graph.num_dst, src_score.shape[1])
        else:
            h_dst = self._split(_maps.call(self.lin_dst if lin is None else lin, x_dst), batch)
            src_score, dst_score = self._score(h_src, self.att_src), self._score(h_dst, self.att_dst)

        def attend(graph: gnnops.Graph, edge_attr: Tensor | None, **options: Any) -> Any:
            if edge_attr is not None:
                options["edge_score"] = self._edge_score(edge_attr, batch).to(src_score.dtype)
            return gnnops.gat(graph, h_src, src_score, dst_score, negative_slope=self.negative_slope, **options)

        return self._attend(attend, h_src, x_dst, batch, edge_index, edges, edge_attr, return_attention_weights)

    def _score(self, h: Tensor, att: Tensor) -> Tensor:
        if h.shape[1] != self.heads:
            att = att.repeat(1, h.shape[1] // self.heads, 1)
        return weight_for(h, (h * att).sum(-1))

    def _both_scores(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's score as a source and as a target."""
        if not self._product_pays(h):
            return self._score(h, self.att_src), self._score(h, self.att_dst)
        # One matrix product, in which each head's vector is padded by zeros for the other heads.
        own_head = torch.eye(self.heads, dtype=h.dtype, device=h.device).unsqueeze(-1)
        blocks = torch.cat([self.att_src, self.att_dst]).unsqueeze(1) * own_head
        scores = _maps.linear(h.flatten(1), blocks.reshape(2 * self.heads, -1))
        return scores[:, : self.heads], scores[:, self.heads :]

    def _product_pays(self, h: Tensor) -> bool:
        """A GPU's compiler fuses the elementwise way well, and a product of halves would round the scores."""
        is_traced = torch.compiler.is_compiling() or is_symbolic(h)
        if (is_traced and not (h.is_cpu and is_only_compiled())) or torch.is_autocast_enabled(h.device.type):
            return False
        is_exact = h.dtype in (torch.float32, torch.float64) and h.dtype == self.att_src.dtype
        is_small = is_certain(h.numel() < _LEAST_PRODUCT_ENTRIES)
        return is_exact and h.shape[1] == self.heads <= _MOST_PRODUCT_HEADS and not is_small

    def _edge_score(self, edge_attr: Tensor, batch: torch.Size) -> Tensor:
        lin: Any = self.lin_edge
        weight = bare_weight(lin, edge_attr)
        if weight is None:
            return self._score(self._split(lin(edge_attr), batch, "edge_attr"), self.att_edge)
        # Both steps are linear; joined, they never make an array of edges by heads by channels.
        per_head = (torch.unflatten(weight, 0, (self.heads, -1)) * self.att_edge[0].unsqueeze(-1)).sum(1)
        return self._split(torch.nn.functional.linear(edge_attr, per_head), batch, "edge_attr").squeeze(-1)


class GATv2Conv(_LoopedAttention):
    """Graph attention with the LeakyReLU inside the score, as PyG's `GATv2Conv`.

    The arguments are those of `GATConv`. `share_weights` maps sources and targets with one matrix.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str | None = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        shared = (heads, concat, negative_slope, dropout, add_self_loops, edge_dim, fill_value, residual)
        super().__init__(in_channels, out_channels, *shared, **kwargs)
        src_channels, dst_channels = channel_pair(in_channels)
        self.share_weights = share_weights
        self.lin_l = self._map(src_channels, bias)
        self.lin_r = self.lin_l if share_weights else self._map(dst_channels, bias)
        self.att = self._vector()
        self._add_last_parameters(bias)

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        """As `GATConv.forward`, except that a pair must hold the targets' features."""
        x_src, x_dst, edges = self._inputs(x, edge_index)
        if x_dst is None:
            raise ValueError("x[1] is None; expected the targets' features")
        edge_attr = self._edge_features(edges, edge_attr)
        batch = x_src.shape[:-2]
        h_src = self._split(_maps.call(self.lin_l, x_src), batch)
        h_dst = h_src if self.share_weights and x_dst is x_src else self._split(_maps.call(self.lin_r, x_dst), batch)
        h_src, h_dst = self._widened(h_src, self.att.dtype), self._widened(h_dst, self.att.dtype)
        att = weight_for(h_src, self.att[0])
        if batch:
            att = att.repeat(h_src.shape[1] // self.heads, 1)

        def attend(graph: gnnops.Graph, edge_attr: Tensor | None, **options: Any) -> Any:
            if edge_attr is not None:
                assert self.lin_edge is not None
                options["edge_x"] = self._split(_maps.call(self.lin_edge, edge_attr), batch, "edge_attr")
            return gnnops.gatv2(graph, h_src, h_dst, att, negative_slope=self.negative_slope, **options)

        return self._attend(attend, h_src, x_dst, batch, edge_index, edges, edge_attr, return_attention_weights)
