"""What the attention layers share: heads, batch axes, and returned attention."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnops._backends.cuda import policy

from ._base import Channels, Conv, check_positive, check_probability
from ._edges import Adjacency, Edges, UnsupportedInput

Attended = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]


class Attention(Conv):
    """A layer with heads. Leading batch axes become more heads, so that one graph and launch serve all."""

    _reductions = ("sum",)
    _node_dim = 0

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int,
        concat: bool,
        dropout: float,
        edge_dim: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(out_channels=out_channels, heads=heads)
        check_probability("dropout", dropout)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.dropout = dropout
        self.edge_dim = edge_dim

    @property
    def _least_edges(self) -> int:  # type: ignore[override]
        return 384 if self.edge_dim is None else 1024

    def _unfused_work(self, width: int) -> int:
        return policy.COSTLY_MESSAGES * super()._unfused_work(self.heads * self.out_channels)

    def _split(self, x: Tensor, batch: torch.Size, name: str = "x") -> Tensor:
        """`[..., rows, heads * C]` as `[rows, batch * heads, C]`."""
        rows, width = x.shape[-2], x.shape[-1] // self.heads
        if x.dim() > 2 and x.shape[:-2] != batch:
            raise UnsupportedInput(
                f"{name} has batch axes {list(x.shape[:-2])}; expected the sources' {list(batch)} or none"
            )
        if not batch:
            return x.reshape(rows, self.heads, width)
        return x.expand(*batch, -1, -1).movedim(-2, 0).reshape(rows, math.prod(batch) * self.heads, width)

    def _unbatch(self, x: Tensor, batch: torch.Size) -> Tensor:
        """`[rows, batch * heads, ...]` as `[*batch, rows, heads, ...]`."""
        return torch.unflatten(x, 1, (*batch, self.heads)).movedim(0, len(batch)).contiguous() if batch else x

    def _merge(self, out: Tensor, batch: torch.Size) -> Tensor:
        """Joins or averages the heads."""
        out = self._unbatch(out, batch)
        return out.flatten(-2) if self.concat or self.heads == 1 else out.mean(-2)

    def _edge_features(self, edges: Edges, edge_attr: Tensor | None) -> Tensor | None:
        edge_attr = edges.features(edge_attr)
        if edge_attr is not None and self.lin_edge is None:
            raise UnsupportedInput("got edge_attr, but edge_dim is None; expected both or neither")
        return edge_attr

    def _listed(self, edge_index: Adjacency, edges: Edges) -> Tensor:
        """The edges as the caller's tensor, or as a new `[2, E]` one in place of a `Graph`."""
        return edge_index if isinstance(edge_index, Tensor) else self._stacked(*edges.ends())

    def _stacked(self, src: Tensor, dst: Tensor) -> Tensor:
        return torch.stack([src, dst] if self.flow == "source_to_target" else [dst, src])
