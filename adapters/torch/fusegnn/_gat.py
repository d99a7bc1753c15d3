"""fuseGNN's GAT layers. All heads share one attention, so that saved weights keep their meaning."""

from typing import Any

import torch
from torch import Tensor

import gnnops

from .._edges.memos import lasting_copy
from ..nn._base import changeable, check_probability, weight_for
from ..nn._linear import glorot_
from ._functional import coo2csr
from ._graphs import attention, check_pointer, column, from_coo, looped
from ._layer import Exposed, Layer, Structure, is_prepared

Masked = Tensor | tuple[Tensor, Tensor | None, Tensor | None]


class _GATLayer(Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0,
        bias: bool = True,
        flow: str = "target_to_source",
        return_mask: bool = False,
        cached: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, cached, bias, flow)
        check_probability("dropout", dropout)
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.return_mask = return_mask
        self.att = torch.nn.Parameter(torch.empty(heads * out_channels, 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new parameters and forgets a cached graph."""
        super().reset_parameters()
        glorot_(self.dense.weight)
        glorot_(self.att)

    def _given_mask(self, h: Tensor, count: int, mask: Tensor | None, mask_self: Tensor | None) -> Tensor | None:
        """The caller's masks for `count` edges and then the loops, as one column. None outside training."""
        if mask is None and mask_self is None:
            return None
        masks = column("dp_mask", mask, count), column("dp_mask_self", mask_self, h.shape[0])
        return torch.cat(masks).unsqueeze(1) if self.training else None

    def _finish(self, out: Tensor, mask: Tensor | None, mask_self: Tensor | None) -> Masked:
        if not self.concat:
            out = torch.unflatten(out, 1, (self.heads, self.out_channels)).mean(1)
        return (out, mask, mask_self) if self.return_mask else out


class refGATConv(_GATLayer):
    """GAT in plain PyTorch, which stores a message per edge.

    Args:
        in_channels: width of the input.
        out_channels: width of one head.
        heads: number of heads. They share one attention; `gnnops.adapters.torch.nn.GATConv` has true heads.
        concat: join the heads; otherwise average them.
        negative_slope: of the LeakyReLU on the scores.
        dropout: the share of attention weights dropped in training.
        bias: add a bias, before aggregation.
        flow: with `"target_to_source"`, row 0 of `edge_index` holds the targets.
        return_mask: return `out, mask, mask_self`: the masks given, or else those that this layer drew.
        cached: keep the first call's graph.
    """

    _first: tuple[Tensor, Tensor] | None = None

    def reset_parameters(self) -> None:
        """Draws new parameters and forgets a cached graph."""
        super().reset_parameters()
        self._first = None

    def forward(
        self, x: Tensor, edge_index: Tensor, dp_mask: Tensor | None = None, dp_mask_self: Tensor | None = None
    ) -> Masked:
        """In training, the masks multiply the attention, unscaled, in place of dropout."""
        h = self._map(x)
        src, tar = self._unfused_ends(edge_index, h)
        if self.cached:
            self._first = self._first or (lasting_copy(src), lasting_copy(tar))
            src, tar = (index.to(h.device) for index in self._first)
        count, nodes = len(src), torch.arange(len(h), device=h.device)
        src, tar = torch.cat([src, nodes]), torch.cat([tar, nodes])
        e_pre = (h @ self.att).to(torch.promote_types(h.dtype, torch.float32))
        scores = torch.nn.functional.leaky_relu(e_pre[src, 0] + e_pre[tar, 1], self.negative_slope)
        highest = scores.new_zeros(len(h)).scatter_reduce(0, tar, scores.detach(), "amax", include_self=False)
        mass = (scores - highest[tar]).exp()
        alpha = (mass / mass.new_zeros(len(h)).index_add(0, tar, mass)[tar]).unsqueeze(1)
        factor = self._given_mask(h, count, dp_mask, dp_mask_self)
        if dp_mask is None:
            factor = torch.nn.functional.dropout(torch.ones_like(alpha), self.dropout, self.training)
            dp_mask, dp_mask_self = factor[:count] != 0, factor[count:] != 0
        messages = h.index_select(0, src) * (alpha if factor is None else alpha * factor)
        out = messages.new_zeros(h.shape).index_add(0, tar, messages)
        return self._finish(out.to(h.dtype), dp_mask, dp_mask_self)


class _FusedGAT(_GATLayer):
    def _attend(self, h: Tensor, structure: Structure, mask: Tensor | None, mask_self: Tensor | None) -> Masked:
        graph = looped(structure.edges, self._strategy)
        e_pre = h @ self.att
        factor = self._given_mask(h, structure.edges.graph.num_edges, mask, mask_self)
        if factor is None:
            options: dict[str, Any] = {
                "negative_slope": self.negative_slope,
                "dropout": self.dropout if self.training else 0.0,
            }
            out = changeable(gnnops.gat(graph, h.unsqueeze(1), e_pre[:, :1], e_pre[:, 1:], **options).squeeze(1))
        else:
            alpha = attention(graph, e_pre, self.negative_slope) * factor
            out = gnnops.spmm(graph, h, weight_for(h, alpha.squeeze(1)))
        self._structure = structure
        return self._finish(out, mask, mask_self)


class garGATConv(_FusedGAT):
    """`refGATConv`, fused over sorted edges. It draws no mask array, so `return_mask` gives those passed in.

    In place of `edge_index` it takes a prepared structure by keyword, such as another layer's `cached_*`.
    """

    cached_tar_index_b = Exposed()
    cached_src_index_b = Exposed()
    cached_src_ptr = Exposed()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        dp_mask: Tensor | None = None,
        dp_mask_self: Tensor | None = None,
        tar_index_b: Tensor | None = None,
        src_index_b: Tensor | None = None,
        src_ptr: Tensor | None = None,
    ) -> Masked:
        """As `refGATConv.forward`. `dp_mask` is in the order of the edges given."""
        h = self._map(x)
        arrays: dict[str, Any] = {"tar_index_b": tar_index_b, "src_index_b": src_index_b, "src_ptr": src_ptr}
        prepared = is_prepared(edge_index, **arrays)
        structure = self._kept(h)
        if structure is None and prepared:
            check_pointer("src_ptr", arrays["src_ptr"], h.shape[0])
            structure = Structure(from_coo(arrays["src_index_b"], arrays["tar_index_b"], h.shape[0]), arrays=arrays)
        return self._attend(h, structure or Structure(self._edges(edge_index, h)), dp_mask, dp_mask_self)

    def _arrays(self, structure: Structure) -> dict[str, Any]:
        src, tar = (index.int() for index in structure.edges.ends())
        return dict(zip(("tar_index_b", "src_index_b", "src_ptr"), coo2csr(tar, src, structure.edges.graph.num_dst)))


class gasGATConv(_FusedGAT):
    """`garGATConv`, over unsorted edges."""

    _strategy = "gas"

    cached_src_index = Exposed()
    cached_tar_index = Exposed()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        dp_mask: Tensor | None = None,
        dp_mask_self: Tensor | None = None,
        src_index: Tensor | None = None,
        tar_index: Tensor | None = None,
    ) -> Masked:
        """As `refGATConv.forward`. `dp_mask` is in the order of the edges given."""
        h = self._map(x)
        arrays: dict[str, Any] = {"src_index": src_index, "tar_index": tar_index}
        prepared = is_prepared(edge_index, **arrays)
        structure = self._kept(h)
        if structure is None and prepared:
            structure = Structure(from_coo(**arrays, num_nodes=h.shape[0], strategy="gas"), arrays=arrays)
        return self._attend(h, structure or Structure(self._edges(edge_index, h)), dp_mask, dp_mask_self)

    def _arrays(self, structure: Structure) -> dict[str, Any]:
        src, tar = structure.edges.ends()
        return {"src_index": src.int(), "tar_index": tar.int()}
