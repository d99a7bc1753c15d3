"""fuseGNN's functions. Indices come back in the type that they came in."""

import torch
from torch import Tensor

import gnnops

from ..nn._base import check_probability, weight_for
from ..nn._edges import Edges
from ._graphs import attention, check_pointer, check_tensors, column, from_coo, from_csr, looped, normalise


def coo2csr(
    src_index: Tensor,
    tar_index: Tensor,
    num_node: int,
    edge_weight: Tensor | None = None,
    sorted: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Returns `src_index, tar_index, tar_ptr, edge_weight`, sorted by target.

    With `sorted=True` the edges must already be sorted by target, and keep their order.
    """
    graph = from_coo(src_index, tar_index, num_node).graph
    if edge_weight is not None:
        column("edge_weight", edge_weight, graph.num_edges)
    if sorted:
        if (tar_index[1:] < tar_index[:-1]).any():
            raise ValueError("tar_index decreases somewhere; expected ascending targets, since sorted=True")
        nodes = torch.arange(num_node + 1, dtype=tar_index.dtype, device=tar_index.device)
        ptr = torch.searchsorted(tar_index.contiguous(), nodes)
        return src_index, tar_index, ptr.to(tar_index.dtype), edge_weight
    ptr, _, order = graph.csr()
    weight = None if edge_weight is None else edge_weight[order]
    return src_index[order], tar_index[order], ptr.to(tar_index.dtype), weight


def csr2csc(ptr: Tensor, ind: Tensor, val: Tensor | None, num_row: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns `ptr, ind, val` of the transpose of a square CSR matrix with `num_row` rows."""
    check_pointer("ptr", ptr, num_row)
    check_tensors(ind=ind)
    graph = from_csr(ptr, ind).graph
    if val is not None:
        column("val", val, graph.num_edges)
    new_ptr, new_ind, order = graph.csc()
    return new_ptr.to(ptr.dtype), new_ind.to(ind.dtype), None if val is None else val[order]


def gcn_gar_edge_weight(
    src_index: Tensor,
    tar_ptr: Tensor,
    tar_index: Tensor,
    num_nodes: int,
    edge_weight: Tensor | None,
    flow: str,
) -> tuple[Tensor, Tensor]:
    """`gcn_gas_edge_weight`, for edges sorted by target."""
    check_pointer("tar_ptr", tar_ptr, num_nodes)
    check_tensors(src_index=src_index)
    column("tar_index", tar_index, src_index.shape[0])
    return normalise(from_csr(tar_ptr, src_index), edge_weight, flow, _float_on(src_index))


def gcn_gas_edge_weight(
    src_index: Tensor, tar_index: Tensor, num_nodes: int, edge_weight: Tensor | None, flow: str
) -> tuple[Tensor, Tensor]:
    """Returns `w / sqrt(d[src] * d[tar])` and `1 / d`, differentiably.

    `d` is 1 plus the weights summed by target (`flow="target_to_source"`) or by source.
    """
    return normalise(from_coo(src_index, tar_index, num_nodes, "gas"), edge_weight, flow, _float_on(src_index))


def gat_gar_edge_weight(
    e_pre: Tensor, src_ptr: Tensor, tar_index: Tensor, src_index: Tensor, negative_slope: float
) -> tuple[Tensor, Tensor]:
    """`gat_gas_edge_weight`, for edges sorted by source."""
    check_pointer("src_ptr", src_ptr, _scored_nodes(e_pre))
    return _attention(e_pre, src_index, tar_index, negative_slope, "gar")


def gat_gas_edge_weight(
    e_pre: Tensor, src_index: Tensor, tar_index: Tensor, negative_slope: float
) -> tuple[Tensor, Tensor]:
    """Returns `alpha_self, alpha`, `[N, 1]` and `[E, 1]`.

    They are each target's softmax of `leaky(e_pre[src, 0] + e_pre[tar, 1])`, over its edges and its loop.
    """
    return _attention(e_pre, src_index, tar_index, negative_slope, "gas")


def fused_gar_agg(
    feature: Tensor,
    src_index: Tensor,
    tar_ptr: Tensor,
    edge_weight_f: Tensor,
    self_edge_weight: Tensor,
    tar_index: Tensor,
    src_ptr: Tensor,
    edge_weight_b: Tensor,
    require_edge_weight: bool = False,
) -> Tensor:
    """Each node's weighted sum of neighbours, plus `self_edge_weight` times its own row.

    The edges come twice, and both forms must agree: by target (`src_index`, `tar_ptr`, `edge_weight_f`)
    and by source (`tar_index`, `src_ptr`, `edge_weight_b`). With `require_edge_weight`, gradients reach
    `edge_weight_b` and `self_edge_weight`.
    """
    check_tensors(feature=feature)
    forms = (src_index, tar_ptr, edge_weight_f, tar_index, src_ptr, edge_weight_b)
    edges, weight = either_form(feature.shape[0], *forms, by_source=require_edge_weight)
    return _aggregate(edges, feature, weight, self_edge_weight, require_edge_weight)


def fused_gas_agg(
    feature: Tensor,
    src_index: Tensor,
    tar_index: Tensor,
    edge_weight: Tensor,
    self_edge_weight: Tensor,
    require_edge_weight: bool = False,
) -> Tensor:
    """`fused_gar_agg` for unsorted edges. With `require_edge_weight`, gradients reach both weights."""
    check_tensors(feature=feature)
    edges = from_coo(src_index, tar_index, feature.shape[0], "gas")
    weight = column("edge_weight", edge_weight, edges.graph.num_edges)
    return _aggregate(edges, feature, weight, self_edge_weight, require_edge_weight)


def dropout(input: Tensor, rate: float, training: bool) -> tuple[Tensor, Tensor]:
    """Returns `out, mask`. The mask is True at the kept elements, which grow by `1 / (1 - rate)`."""
    check_tensors(input=input)
    check_probability("rate", rate)
    if not training or rate == 0:
        return input, torch.ones_like(input, dtype=torch.bool)
    return gnnops.dropout(input, rate)


def either_form(
    num_nodes: int,
    src_index: Tensor,
    tar_ptr: Tensor,
    edge_weight_f: Tensor,
    tar_index: Tensor,
    src_ptr: Tensor,
    edge_weight_b: Tensor,
    *,
    by_source: bool,
) -> tuple[Edges, Tensor]:
    """The edges and weights of one of GAR's two forms. A graph serves both directions, so one is enough."""
    check_pointer("tar_ptr", tar_ptr, num_nodes)
    check_pointer("src_ptr", src_ptr, num_nodes)
    check_tensors(src_index=src_index)
    count = src_index.shape[0]
    column("tar_index", tar_index, count)
    forward, backward = (
        column("edge_weight_f", edge_weight_f, count),
        column("edge_weight_b", edge_weight_b, count),
    )
    if by_source:
        return from_csr(src_ptr, tar_index, rows_are_sources=True), backward
    return from_csr(tar_ptr, src_index), forward


def _aggregate(edges: Edges, feature: Tensor, weight: Tensor, self_weight: Tensor, learnable: bool) -> Tensor:
    self_weight = column("self_edge_weight", self_weight, feature.shape[0])
    if not learnable:
        weight, self_weight = weight.detach(), self_weight.detach()
    weight = weight_for(feature, weight)
    return gnnops.spmm(edges.graph, feature, weight, self_weight=self_weight.to(weight.dtype))


def _attention(
    e_pre: Tensor, src_index: Tensor, tar_index: Tensor, negative_slope: float, strategy: str
) -> tuple[Tensor, Tensor]:
    edges = from_coo(src_index, tar_index, _scored_nodes(e_pre), strategy)
    alpha = attention(looped(edges, strategy), e_pre, negative_slope)
    return alpha[edges.graph.num_edges :], alpha[: edges.graph.num_edges]


def _scored_nodes(e_pre: Tensor) -> int:
    check_tensors(e_pre=e_pre)
    if e_pre.dim() != 2 or e_pre.shape[1] != 2:
        raise ValueError(f"e_pre has shape {list(e_pre.shape)}; expected [nodes, 2]")
    return e_pre.shape[0]


def _float_on(index: Tensor) -> Tensor:
    return index.new_empty(0, dtype=torch.float32)
