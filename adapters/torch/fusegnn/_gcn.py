"""fuseGNN's GCN layers."""

from typing import Any

import torch
from torch import Tensor

import gnnops

from .._edges.contents import is_constant, remember_for
from .._edges.memos import lasting_copy, remember
from ..nn._base import weight_for
from ..nn._edges import Edges
from ._functional import coo2csr, csr2csc, either_form
from ._graphs import column, from_coo, normalise
from ._layer import Exposed, Layer, Structure, is_prepared


class _GCNLayer(Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        cached: bool = False,
        bias: bool = True,
        flow: str = "target_to_source",
    ) -> None:
        super().__init__(in_channels, out_channels, 1, cached, bias, flow)


class refGCNConv(_GCNLayer):
    """GCN in plain PyTorch, which stores a message per edge.

    Args:
        in_channels: width of the input.
        out_channels: width of the result.
        cached: keep the first call's graph and normalised weights. Weights that need a gradient are
            normalised at every call all the same.
        bias: add a bias, before aggregation.
        flow: with `"target_to_source"`, row 0 of `edge_index` holds the targets. Degrees always count row 0.
    """

    _first: tuple[Tensor, Tensor, Tensor] | None = None

    def reset_parameters(self) -> None:
        """Draws new parameters and forgets a cached graph."""
        super().reset_parameters()
        self._first = None

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Maps `[N, in_channels]` to `[N, out_channels]`."""
        h = self._map(x)
        src, tar = self._unfused_ends(edge_index, h)
        weight = h.new_ones(src.shape) if edge_weight is None else column("edge_weight", edge_weight, len(src))
        if self.cached:
            if self._first is None:
                self._first = (lasting_copy(src), lasting_copy(tar), lasting_copy(weight.detach()))
            if len(src) != len(self._first[0]):
                raise ValueError(f"edge_index has {len(src)} edges; expected the {len(self._first[0])} cached")
            src, tar, first_weight = (tensor.to(h.device) for tensor in self._first)
            weight = weight if weight.requires_grad else first_weight
        weight = weight.to(torch.promote_types(h.dtype, torch.float32))
        degree = weight.new_ones(len(h)).index_add(0, src if self.flow == "source_to_target" else tar, weight)
        scale = torch.where(degree == 0, 0, degree.rsqrt())
        messages = h.index_select(0, src) * (scale[src] * weight * scale[tar]).unsqueeze(1)
        return (h / degree.unsqueeze(1)).index_add(0, tar, messages).to(h.dtype)


class _FusedGCN(_GCNLayer):
    def _from_edges(self, h: Tensor, edge_index: Tensor | None, edge_weight: Tensor | None) -> Structure:
        kept = self._kept(h)
        learnable = edge_weight is not None and edge_weight.requires_grad
        if kept is None:
            return self._normalised(self._edges(edge_index, h), edge_weight, h)
        return self._normalised(kept.edges, edge_weight, h) if learnable else _spent(kept)

    def _normalised(self, edges: Edges, edge_weight: Tensor | None, h: Tensor) -> Structure:
        like = h.new_empty(0, dtype=torch.promote_types(h.dtype, torch.float32))

        def weights() -> tuple[Tensor, Tensor]:
            return normalise(edges, None if edge_weight is None else edge_weight.to(like.dtype), self.flow, like)

        def constants() -> tuple[Tensor, Tensor, gnnops.Graph]:
            weight, self_weight = weights()
            return weight, self_weight, edges.graph.with_weight(weight)

        memo, key = edges.memo, ("fusegnn", self.flow, like.dtype, edge_weight is None)
        if memo is None or (edge_weight is not None and not is_constant(edge_weight)):
            return Structure(edges, *weights())
        if edge_weight is None:
            return Structure(edges, *remember(memo, key, constants))
        return Structure(edges, *remember_for([edge_weight], key, constants, memo))

    def _from_arrays(self, h: Tensor, edges: Edges, weight: Tensor, arrays: dict[str, Any]) -> Structure:
        self_weight = column("self_edge_weight", arrays["self_edge_weight"], h.shape[0])
        kept = self._kept(h)
        if kept is not None and not (weight.requires_grad or self_weight.requires_grad):
            return _spent(kept)
        return Structure(edges, weight, self_weight, arrays=arrays)

    def _aggregate(self, h: Tensor, structure: Structure) -> Tensor:
        assert structure.weight is not None and structure.self_weight is not None
        weight = weight_for(h, structure.weight)
        self_weight = structure.self_weight.to(weight.dtype)
        if structure.weighted is not None and weight is structure.weight:
            out = gnnops.spmm(structure.weighted, h, self_weight=self_weight)
        else:
            out = gnnops.spmm(structure.edges.graph, h, weight, self_weight=self_weight)
        if structure is not self._structure:
            self._structure = structure.lasting() if self.cached else structure
        return out


def _spent(kept: Structure) -> Structure:
    """A kept structure for another step: the history of its weights belonged to an earlier one."""
    return kept.constant() if any(w is not None and w.requires_grad for w in (kept.weight, kept.self_weight)) else kept


class garGCNConv(_FusedGCN):
    """`refGCNConv`, fused over sorted edges.

    In place of `edge_index` it takes a prepared structure by keyword, such as another layer's `cached_*`.
    """

    cached_edge_weight_f = Exposed()
    cached_self_edge_weight = Exposed()
    cached_tar_ptr = Exposed()
    cached_src_index = Exposed()
    cached_src_ptr = Exposed()
    cached_tar_index = Exposed()
    cached_edge_weight_b = Exposed()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        self_edge_weight: Tensor | None = None,
        tar_ptr: Tensor | None = None,
        src_index: Tensor | None = None,
        src_ptr: Tensor | None = None,
        tar_index: Tensor | None = None,
        edge_weight_b: Tensor | None = None,
    ) -> Tensor:
        """Maps `[N, in_channels]` to `[N, out_channels]`. Prepared weights are already normalised."""
        h = self._map(x)
        forms: dict[str, Any] = {
            "src_index": src_index,
            "tar_ptr": tar_ptr,
            "tar_index": tar_index,
            "src_ptr": src_ptr,
            "edge_weight_b": edge_weight_b,
        }
        if not is_prepared(edge_index, self_edge_weight=self_edge_weight, **forms):
            return self._aggregate(h, self._from_edges(h, edge_index, edge_weight))
        forms["edge_weight_f"] = edge_weight
        edges, weight = either_form(h.shape[0], **forms, by_source=forms["edge_weight_b"].requires_grad)
        forms["self_edge_weight"] = self_edge_weight
        return self._aggregate(h, self._from_arrays(h, edges, weight, forms))

    def _arrays(self, structure: Structure) -> dict[str, Any]:
        count = structure.edges.graph.num_dst
        src, tar = (index.int() for index in structure.edges.ends())
        src_index, _, tar_ptr, forward = coo2csr(src, tar, count, structure.weight)
        src_ptr, tar_index, backward = csr2csc(tar_ptr, src_index, forward, count)
        assert structure.self_weight is not None
        return {
            "src_index": src_index,
            "tar_ptr": tar_ptr,
            "edge_weight_f": forward,
            "tar_index": tar_index,
            "src_ptr": src_ptr,
            "edge_weight_b": backward,
            "self_edge_weight": structure.self_weight.clone(),
        }


class gasGCNConv(_FusedGCN):
    """`refGCNConv`, fused over unsorted edges.

    In place of `edge_index` it takes a prepared structure by keyword, such as another layer's `cached_*`.
    """

    _strategy = "gas"

    cached_edge_weight = Exposed()
    cached_self_edge_weight = Exposed()
    cached_src_index = Exposed()
    cached_tar_index = Exposed()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        src_index: Tensor | None = None,
        tar_index: Tensor | None = None,
        self_edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Maps `[N, in_channels]` to `[N, out_channels]`. Prepared weights are already normalised."""
        h = self._map(x)
        arrays: dict[str, Any] = {
            "src_index": src_index,
            "tar_index": tar_index,
            "self_edge_weight": self_edge_weight,
        }
        if not is_prepared(edge_index, **arrays):
            return self._aggregate(h, self._from_edges(h, edge_index, edge_weight))
        edges = from_coo(arrays["src_index"], arrays["tar_index"], h.shape[0], "gas")
        weight = column("edge_weight", edge_weight, edges.graph.num_edges)
        return self._aggregate(h, self._from_arrays(h, edges, weight, {**arrays, "edge_weight": edge_weight}))

    def _arrays(self, structure: Structure) -> dict[str, Any]:
        src, tar = structure.edges.ends()
        assert structure.weight is not None and structure.self_weight is not None
        return {
            "src_index": src.int(),
            "tar_index": tar.int(),
            # Copies, since other layers share these weights.
            "edge_weight": structure.weight.clone(),
            "self_edge_weight": structure.self_weight.clone(),
        }
