"""Layers that add a linear map of a node to a linear map of its reduced neighbours."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import gnnops

from .. import _device, _maps, _modes
from .._edges.memos import remember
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
from ._edges import Adjacency, Edges, Size, as_tensor
from ._linear import bare_weight, is_bare, linear


class Reduction(NamedTuple):
    #: Reduces the sources' rows into the targets'.
    apply: Callable[[Tensor], Tensor]
    #: None for edges that are not sorted.
    edges: Edges | None = None
    #: Of the edges, if they have any besides those of a `Graph`.
    weight: Tensor | None = None


class _TwoMaps(Conv):
    def _combine(self, x_src: Tensor, x_dst: Tensor | None, num_dst: int, reduction: Reduction) -> Tensor:
        raise NotImplementedError

    def _both_maps(
        self, lin: Any, x: Tensor, root: tuple[Any, Tensor] | None, num_dst: int, reduction: Reduction
    ) -> Tensor:
        """`lin` of the reduced neighbours, plus the root's map of the root's features."""
        matrix = bare_weight(lin, x) if REDUCTIONS[self.aggr] in ("sum", "mean") else None
        mapped = None
        if matrix is not None and _cheaper_mapped(x, matrix.shape[0], num_dst) and not _may_cancel(x, reduction):
            mapped = _mapped_first(x, matrix, reduction.edges, is_saved_anyway=root is not None and root[1] is x)
        if mapped is not None:
            # A sum or mean commutes with the map, so the narrower rows travel.
            out, bias = reduction.apply(mapped), lin.bias
            out = out if bias is None else out + bias.to(out.dtype)
        else:
            neighbours = reduction.apply(x)
            if root is not None and (both := _in_one_pass(lin, neighbours, *root)) is not None:
                return both
            out = _maps.call(lin, neighbours)
        return out if root is None else _add_root(out, lin, *root)

    def _without_sorting(self, x: Any, edge_index: Tensor, edge_weight: Any = None) -> Tensor | None:
        x_src, x_dst = _listed.pair(x)
        edges = _listed.edges_of(edge_index, x, x_src.shape[1], _listed.scaling_of(self), weight=edge_weight)
        if edges is None:
            return None
        reduction = Reduction(lambda rows: _listed.sum_over(edges, rows), weight=edge_weight)
        return self._combine(x_src, x_dst, x_dst.shape[0], reduction)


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
            x_src = _maps.call(self.lin, x_src).relu()
        root = (self.lin_r, x_dst) if self.root_weight and x_dst is not None else None
        out = self._both_maps(self.lin_l, x_src, root, num_dst, reduction)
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
        if size is None and (out := _listed.if_tiny(self, x, edge_index, edge_weight)) is not None:
            return out
        x_src, x_dst, edges = self._inputs(x, edge_index, size)
        return self._combine(x_src, x_dst, edges.graph.num_dst, _reduction(edges, edge_weight, self.aggr))

    def _combine(self, x_src: Tensor, x_dst: Tensor | None, num_dst: int, reduction: Reduction) -> Tensor:
        root = None if x_dst is None else (self.lin_root, x_dst)
        return self._both_maps(self.lin_rel, x_src, root, num_dst, reduction)


def reduce_neighbours(edges: Edges, x: Tensor, weight: Tensor | None, reduce: str) -> Tensor:
    """`spmm` on `[..., N, F]` features."""
    weight = None if weight is None else weight_for(x, weight)
    return batch_first(gnnops.spmm(edges.graph, rows_first(dense(x)), weight, reduce=reduce))


def _reduction(edges: Edges, edge_weight: Tensor | None, aggr: str) -> Reduction:
    weight = edges.weights(edge_weight)
    return Reduction(lambda x: reduce_neighbours(edges, x, weight, REDUCTIONS[aggr]), edges, weight)


def _is_readable(x: Tensor) -> bool:
    """Whether the host can look at the values without waiting or fixing them in a trace."""
    return not torch.compiler.is_compiling() and _modes.is_direct((x,)) and not _device.is_on_gpu(x)


def _has_odd_weight(weight: Any) -> bool:
    """Whether one is negative or infinite."""
    return bool(((weight < 0) | (weight == math.inf)).any())


def _may_cancel(x: Tensor, reduction: Reduction) -> bool:
    """Whether the sum may be far smaller than its terms, and so than the error of mapping each term first.

    Weights of both signs do that to features with a large offset. Under autocast the terms would also become halves.
    An infinite weight gives NaN if the map comes last, and may not if it comes first.
    """
    if x.layout != torch.strided:
        return False
    if torch.is_autocast_enabled(x.device.type):
        return True
    edges, weight = reduction.edges, reduction.weight
    if weight is not None:
        return not _is_readable(weight) or _has_odd_weight(weight)
    if edges is None or edges.graph._weights is None:
        return False
    return not _is_readable(x) or remember(edges.memo, "has odd weight", lambda: _has_odd_weight(edges.graph.weight))


def _mapped_first(x: Tensor, matrix: Tensor, edges: Edges | None, is_saved_anyway: bool) -> Tensor | None:
    """The map of each source, or None where that would change the matrix's gradient.

    That gradient then reads every row of `x`. So a row that no edge reads must not hold NaN, and `x` must be a copy
    unless the root's map saves it too.
    """
    if x.layout != torch.strided or not (torch.is_grad_enabled() and matrix.requires_grad):
        return _maps.linear(x, matrix)
    if is_saved_anyway and _is_readable(x):
        mapped = _maps.linear(x, matrix)
        return mapped if math.isfinite(mapped.detach().sum()) else None
    if edges is None:
        return None
    is_read = remember(edges.memo, "is read", lambda: as_tensor(edges.graph.out_degree).unsqueeze(1) > 0)
    return _maps.linear(torch.where(is_read, x, 0), matrix)


def _in_one_pass(lin: Any, neighbours: Tensor, lin_root: Any, x: Tensor) -> Tensor | None:
    """`lin(neighbours) + lin_root(x)`, or None where the kernel cannot serve or a hook could notice."""
    if not _maps.may_serve(neighbours):
        return None
    weight, root_weight = bare_weight(lin, neighbours), bare_weight(lin_root, x)
    if weight is None or root_weight is None or lin_root.bias is not None:
        return None
    return _maps.sum_of_maps(lin.bias, neighbours, weight, x, root_weight)


def _add_root(out: Tensor, made_by: Any, lin: Any, x: Tensor) -> Tensor:
    """`out + lin(x)`. PyTorch's product adds straight into `out`, unless a hook or a transform could notice."""
    if torch.compiler.is_compiling() or _maps.may_serve(x):
        return out + _maps.call(lin, x)
    matrix = bare_weight(lin, x) if _modes.allows_shortcuts() else None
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
