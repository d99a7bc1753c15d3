"""Graph isomorphism layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

import gnnops

from .. import _maps
from . import _listed
from ._base import REDUCTIONS, Conv, Features, batch_first, check_positive, dense, rows_first, weight_for
from ._edges import Adjacency, Size, UnsupportedInput
from ._linear import linear
from ._sage import reduce_neighbours


class _Isomorphism(Conv):
    eps: Tensor

    def __init__(self, nn: Callable[[Tensor], Tensor], eps: float, train_eps: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not callable(nn):
            raise TypeError(f"nn is a {type(nn).__name__}; expected a module or a function")
        self.nn = nn
        self.initial_eps = eps
        if train_eps:
            self.eps = Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))

    def reset_parameters(self) -> None:
        """Draws new parameters, those of `nn` included."""
        self._reset_children()
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def _finish(self, neighbours: Tensor, x_dst: Tensor | None) -> Tensor:
        return _maps.call(self.nn, neighbours if x_dst is None else torch.addcmul(neighbours, 1 + self.eps, x_dst))


class GINConv(_Isomorphism):
    """`nn((1 + eps) * x + sum of neighbours)`, as PyG's `GINConv`.

    Args:
        nn: the network applied to each node. Its parameters are drawn anew, as in PyG.
        eps: the extra weight of the node itself.
        train_eps: learn `eps`.
        **kwargs: `flow`, and `aggr` (sum, mean, max or min).
    """

    def __init__(
        self, nn: Callable[[Tensor], Tensor], eps: float = 0.0, train_eps: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.reset_parameters()

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        """Takes `[..., N, F]` features, or a (sources, targets) pair."""
        if size is None and (out := _listed.if_tiny(self, x, edge_index)) is not None:
            return out
        x_src, x_dst, edges = self._inputs(x, edge_index, size)
        weight, reduce = edges.weights(None), REDUCTIONS[self.aggr]
        if x_dst is not x_src or reduce != "sum":
            return self._finish(reduce_neighbours(edges, x_src, weight, reduce), x_dst)
        own = weight_for(x_src, 1 + self.eps)
        weight = None if weight is None else weight.to(own.dtype)
        out = gnnops.spmm(edges.graph, rows_first(dense(x_src)), weight, self_weight=own.expand(x_src.shape[-2]))
        return _maps.call(self.nn, batch_first(out))

    def _without_sorting(self, x: Any, edge_index: Tensor) -> Tensor | None:
        (x_src, x_dst), eps = _listed.pair(x), self.eps
        is_constant = not (eps.requires_grad or torch.compiler.is_compiling())
        own = 1 + eps.item() if x_src is x_dst and is_constant else 0
        edges = _listed.edges_of(edge_index, x, x_src.shape[1], _listed.scaling_of(self), own)
        if edges is None:
            return None
        return self._finish(_listed.sum_over(edges, x_src), None if edges.has_own else x_dst)


class GINEConv(_Isomorphism):
    """`nn((1 + eps) * x + sum of relu(neighbour + edge))`, as PyG's `GINEConv`.

    Args:
        nn: the network applied to each node. Its parameters are drawn anew, as in PyG.
        eps: the extra weight of the node itself.
        train_eps: learn `eps`.
        edge_dim: width of the edge features, which are then mapped to the input width of `nn`.
            Without it they must be as wide as `x`.
        **kwargs: `flow`, and `aggr` (sum, mean, max or min).
    """

    def __init__(
        self,
        nn: torch.nn.Module,
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.lin = None if edge_dim is None else linear(edge_dim, _input_width(nn), bias=True)
        self.reset_parameters()

    def forward(self, x: Features, edge_index: Adjacency, edge_attr: Tensor | None = None, size: Size = None) -> Tensor:
        """Takes `[..., N, F]` features, or a (sources, targets) pair, and `[E, D]` edge features."""
        x_src, x_dst, edges = self._inputs(x, edge_index, size)
        edge_x = edges.features(edge_attr)
        if edge_x is None:
            raise ValueError("edge_attr is None; expected edge features. GINConv needs none")
        if self.lin is not None:
            edge_x = _maps.call(self.lin, edge_x)
        if edge_x.shape[-1] != x_src.shape[-1]:
            raise UnsupportedInput(
                f"edge_attr has {edge_x.shape[-1]} features; expected {x_src.shape[-1]}, as in x. "
                "With edge_dim, the layer maps them to the input width of nn"
            )
        if edge_x.dim() > x_src.dim():
            raise UnsupportedInput(f"edge_attr has shape {list(edge_x.shape)}; expected no more axes than x")
        if x_src.dim() > 2:
            edge_x = edge_x.expand(*x_src.shape[:-2], -1, -1)
        dtype = torch.promote_types(x_src.dtype, edge_x.dtype)  # they differ under autocast
        x_src, edge_x = rows_first(dense(x_src).to(dtype)), rows_first(edge_x.to(dtype))
        out = gnnops.aggregate(edges.graph, x_src, edge_x, activation="relu", reduce=REDUCTIONS[self.aggr])
        return self._finish(batch_first(out), x_dst)


def _input_width(nn: torch.nn.Module) -> int:
    first = nn[0] if isinstance(nn, torch.nn.Sequential) else nn
    width: Any = getattr(first, "in_features", getattr(first, "in_channels", None))
    if width is None:
        raise ValueError(f"nn starts with a {type(first).__name__}; edge_dim needs its in_features or in_channels")
    check_positive(**{"the input width of nn": width})
    return width
