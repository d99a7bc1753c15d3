"""Graphs from fuseGNN's loose arrays, built once while those arrays stay unchanged."""

from typing import Any

import torch
from torch import Tensor

import gnnops
from gnnops import Graph

from .._edges.index import graph_of_rows
from .._edges.memos import memo_of, remember
from .._modes import is_traced
from ..nn._base import check_flow
from ..nn._edges import Edges, shared
from ..nn._gcn import scale_by_degree


def check_tensors(**arrays: Any) -> None:
    """Refuses any of `arrays` that is missing or no tensor."""
    for name, array in arrays.items():
        if not isinstance(array, Tensor):
            raise TypeError(f"{name} is {'None' if array is None else type(array).__name__}; expected a tensor")


def check_pointer(name: str, ptr: Tensor, num_nodes: int) -> None:
    """Refuses a row pointer for another number of nodes."""
    check_tensors(**{name: ptr})
    if ptr.shape != (num_nodes + 1,):
        raise ValueError(f"{name} has shape {list(ptr.shape)}; expected [{num_nodes + 1}], one more than the nodes")


def column(name: str, values: Any, count: int) -> Tensor:
    """`[count]` or `[count, 1]` values as `[count]`."""
    check_tensors(**{name: values})
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} has shape {list(values.shape)}; expected [{count}] or [{count}, 1]")
    return values if values.dim() == 1 else values.squeeze(1)


def from_coo(src_index: Tensor, tar_index: Tensor, num_nodes: int, strategy: str = "gar") -> Edges:
    """The edges `src_index[e]` to `tar_index[e]`."""
    check_tensors(src_index=src_index, tar_index=tar_index)

    def build(validate: bool) -> Graph:
        return Graph(src_index, tar_index, num_nodes, strategy=strategy, validate=validate)

    return shared((src_index, tar_index), (num_nodes, num_nodes), build, strategy, None)


def from_csr(ptr: Tensor, ind: Tensor, *, rows_are_sources: bool = False) -> Edges:
    """The edges of a square CSR matrix, in its order."""
    graph = graph_of_rows(ptr, ind, ptr.shape[0] - 1, ptr)
    if torch.compiler.is_compiling() or is_traced(ind):
        return Edges(graph.reverse() if rows_are_sources else graph, None)
    graph = remember(memo_of(graph), "by source", graph.reverse) if rows_are_sources else graph
    return Edges(graph, memo_of(graph))


def normalise(edges: Edges, edge_weight: Tensor | None, flow: str, like: Tensor) -> tuple[Tensor, Tensor]:
    """GCN's edge and self weights. Absent weights are ones of the type and device of `like`."""
    check_flow(flow)
    graph = edges.graph
    if edge_weight is None:
        edge_weight = like.new_ones(graph.num_edges)
    # The degree always belongs to the end that row 0 of edge_index names.
    counted = graph if flow == "target_to_source" else remember(edges.memo, "by source", graph.reverse)
    weight, degree = scale_by_degree(counted, column("edge_weight", edge_weight, graph.num_edges), 1)
    return weight, degree.reciprocal()


def looped(edges: Edges, strategy: str) -> Graph:
    """The edges and then one more loop per node. The operators' own loops would replace the listed ones."""

    def build() -> Graph:
        src, dst = edges.ends()
        nodes = torch.arange(edges.graph.num_dst, device=src.device)
        src, dst = torch.cat([src, nodes]), torch.cat([dst, nodes])
        return Graph(src, dst, edges.graph.num_dst, strategy=strategy, validate=False)

    return remember(edges.memo, ("extra loops", strategy), build)


def attention(graph: Graph, e_pre: Tensor, negative_slope: float) -> Tensor:
    """The `[E, 1]` softmax of `leaky(e_pre[src, 0] + e_pre[tar, 1])`."""
    scores = gnnops.sddmm(graph, e_pre[:, :1], e_pre[:, 1:], "add")
    return gnnops.edge_softmax(graph, torch.nn.functional.leaky_relu(scores, negative_slope))
