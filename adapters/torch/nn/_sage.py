"""Layers that add a linear map of a node to a linear map of its reduced neighbours."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import gnnops

from .. import _internals, _modes
from . import _listed
from ._base import (
    REDUCTIONS,
    Channels,
    Conv,
    Features,
    batch_first,
    channel_pair,
    check_positive,
    dense,
    rows_first,
    weight_for,
)
from ._edges import Adjacency, Edges, Size
from ._linear import bare_weight, is_bare, linear

#: Reduces the sources' rows into the targets'.
Reduction = Callable[[Tensor], Tensor]


class _TwoMaps(Conv):
    def _combine(self, x_src: Tensor, x_dst: Tensor | None, num_dst: int, reduction: Reduction) -> Tensor:
        raise NotImplementedError

    def _without_sorting(self, x: Any, edge_index: Tensor) -> Tensor | None:
        x_src, x_dst = _listed.pair(x)
        edges = _listed.edges_of(edge_index, x_src, x_dst, x_src.shape[1], _listed.scaling_of(self))
        if edges is None:
            return None
        return self._combine(x_src, x_dst, x_dst.shape[0], lambda rows: _listed.sum_over(edges, rows))


class SAGEConv(_TwoMaps):
    """GraphSAGE: `lin_l(mean of neighbours) + lin_r(x)`, as PyG's `SAGEConv`.

    Args:
        in_channels: width of the input, a (sources, targets) pair, or -1 to take it from the first call.
        out_channels: width of the result.
        aggr: sum, mean, max or min.
        normalize: scale each row of the result to length 1.
        root_weight: add the term for the node itself.
        project: first pass the sources through a linear map and a ReLU.
        bias: learn an additive bias.
        **kwargs: `flow`.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        check_positive(out_channels=out_channels)
        src_channels, dst_channels = channel_pair(in_channels)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.normalize = normalize
        self.root_weight = root_weight
        self.project = project
        if project:
            if src_channels <= 0:
                raise ValueError(f"in_channels is {in_channels}; expected a known width with project=True")
            self.lin = linear(src_channels, src_channels, bias=True)
        self.lin_l = linear(src_channels, out_channels, bias=bias)
        if root_weight:
            self.lin_r = linear(dst_channels, out_channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new parameters."""
        self._reset_children()

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        """Maps `[..., N, in_channels]`, or a (sources, targets) pair, to `[..., N, out_channels]`."""
        if size is None and (out := _listed.if_tiny(self, x, edge_index)) is not None:
            return out
        x_src, x_dst, edges = self._inputs(x, edge_index, size)
        return self._combine(x_src, x_dst, edges.graph.num_dst, _reduction(edges, None, self.aggr))

    def _combine(self, x_src: Tensor, x_dst: Tensor | None, num_dst: int, reduction: Reduction) -> Tensor:
        if self.project:
            x_src = self.lin(x_src).relu()
        out = _map_neighbours(self.lin_l, x_src, num_dst, reduction, self.aggr)
        if self.root_weight and x_dst is not None:
            out = _add_root(out, self.lin_l, self.lin_r, x_dst)
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out


class GraphConv(_TwoMaps):
    """`lin_rel(weighted sum of neighbours) + lin_root(x)`, as PyG's `GraphConv`.

    Args:
        in_channels: width of the input, a (sources, targets) pair, or -1 to take it from the first call.
        out_channels: width of the result.
        aggr: sum, mean, max or min. A mean divides by the number of edges.
        bias: learn an additive bias.
        **kwargs: `flow`.
    """

    def __init__(
        self, in_channels: Channels, out_channels: int, aggr: str = "add", bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(aggr, **kwargs)
        check_positive(out_channels=out_channels)
        src_channels, dst_channels = channel_pair(in_channels)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin_rel = linear(src_channels, out_channels, bias=bias)
        self.lin_root = linear(dst_channels, out_channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new parameters."""
        self._reset_children()

    def forward(
        self, x: Features, edge_index: Adjacency, edge_weight: Tensor | None = None, size: Size = None
    ) -> Tensor:
        """Maps `[..., N, in_channels]`, or a (sources, targets) pair, to `[..., N, out_channels]`."""
        if edge_weight is None and size is None and (out := _listed.if_tiny(self, x, edge_index)) is not None:
            return out
        x_src, x_dst, edges = self._inputs(x, edge_index, size)
        return self._combine(x_src, x_dst, edges.graph.num_dst, _reduction(edges, edge_weight, self.aggr))

    def _combine(self, x_src: Tensor, x_dst: Tensor | None, num_dst: int, reduction: Reduction) -> Tensor:
        out = _map_neighbours(self.lin_rel, x_src, num_dst, reduction, self.aggr)
        return out if x_dst is None else _add_root(out, self.lin_rel, self.lin_root, x_dst)


def reduce_neighbours(edges: Edges, x: Tensor, weight: Tensor | None, reduce: str) -> Tensor:
    """`spmm` on `[..., N, F]` features."""
    weight = None if weight is None else weight_for(x, weight)
    return batch_first(gnnops.spmm(edges.graph, rows_first(dense(x)), weight, reduce=reduce))


def _reduction(edges: Edges, edge_weight: Tensor | None, aggr: str) -> Reduction:
    weight = edges.weights(edge_weight)
    return lambda x: reduce_neighbours(edges, x, weight, REDUCTIONS[aggr])


def _map_neighbours(lin: Any, x: Tensor, num_dst: int, reduction: Reduction, aggr: str) -> Tensor:
    """`lin` of the reduced neighbours. A sum or mean commutes with it, so the narrower rows travel."""
    matrix = bare_weight(lin, x) if REDUCTIONS[aggr] in ("sum", "mean") else None
    if matrix is None or not _cheaper_mapped(x, matrix.shape[0], num_dst):
        return lin(reduction(x))
    out = reduction(torch.nn.functional.linear(x, matrix))
    bias = lin.bias
    return out if bias is None else out + bias.to(out.dtype)


def _add_root(out: Tensor, made_by: Any, lin: Any, x: Tensor) -> Tensor:
    """`out + lin(x)`. The product adds straight into `out`, unless a hook or a transform could notice."""
    is_watched = torch.compiler.is_compiling() or not _modes.allows_shortcuts() or _internals.has_global_hooks()
    matrix = None if is_watched else bare_weight(lin, x)
    if matrix is None or lin.bias is not None or not is_bare(made_by):
        return out + lin(x)
    fits = x.layout is torch.strided and x.dim() == 2 and out.shape == (x.shape[0], matrix.shape[0])
    if not fits or {x.dtype, matrix.dtype} != {out.dtype} or not _modes.is_direct((out, x, matrix)):
        return out + lin(x)
    return out.addmm_(x, matrix.T)


def _cheaper_mapped(x: Tensor, out_channels: int, num_dst: int) -> bool:
    if x.layout != torch.strided:
        return True
    # Mapped rows always cross the edges again in backward; the raw ones only if they need a gradient.
    crossings = 1 if x.requires_grad else 2
    # A sampled block has many more sources than targets, and mapping them all would cost more.
    return crossings * out_channels < x.shape[-1] and x.shape[-2] <= num_dst
