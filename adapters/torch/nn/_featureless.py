"""R-GCN on nodes without features, where a message is a row of a parameter rather than a product."""

from typing import NamedTuple

import torch
from torch import Tensor

import gnnops
from gnnops import Graph

from .._edges.memos import remember
from ._base import weight_for
from ._edges import Edges, as_tensor


class _Lookup(NamedTuple):
    """A typed graph's edges as int64 tensors, and where each stands among those of its type and target."""

    src: Tensor
    dst: Tensor
    edge_type: Tensor
    #: The number of its (type, target) pair, and how many edges that pair has.
    pair: Tensor
    pair_size: Tensor


def _look_up(edges: Edges) -> _Lookup:
    src, dst = edges.ends()
    edge_type = as_tensor(edges.graph.edge_type).long()
    key = edge_type * edges.graph.num_dst + dst
    ascending = key.sort().values
    start, stop = (torch.searchsorted(ascending, key, side=side) for side in ("left", "right"))
    new_pair = ascending != torch.cat([ascending[:1], ascending[:-1]])
    return _Lookup(src, dst, edge_type, new_pair.cumsum(0)[start], stop - start)


def _graph(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Graph:
    """Unchecked, since every index is in range but the -1 of an edge that was already dropped."""
    return Graph(src, dst, (num_src, num_dst), validate=False)


def reduce_embeddings(edges: Edges, tables: Tensor, comp: Tensor | None, reduce: str) -> Tensor:
    """`out[i] = sum over r of reduce(tables[r, j], over the edges j→i of type r)`.

    `tables` is `[num_types, num_src, F]`. With `comp`, `[num_types, B]`, it holds the `B` bases of those tables.
    """
    graph, memo = edges.graph, edges.memo
    num_src, num_dst, num_edges, num_types = graph.num_src, graph.num_dst, graph.num_edges, graph.num_types or 0
    at = remember(memo, "typed ends", lambda: _look_up(edges))
    weight = graph.weight
    weight = None if weight is None else weight_for(tables, as_tensor(weight))
    if reduce == "mean":
        share = 1 / at.pair_size.to(torch.promote_types(tables.dtype, torch.float32))
        weight = share if weight is None else weight * share

    if comp is not None and reduce in ("sum", "mean"):
        # Each basis is a head, so the tables, num_types times as large as a basis, are never made.
        def from_types() -> Graph:
            return _graph(at.edge_type, torch.arange(num_edges, device=comp.device), num_types, num_edges)

        coefficients = gnnops.spmm(remember(memo, "from types", from_types), comp, weight)
        return gnnops.spmm(graph, tables.transpose(0, 1), coefficients).sum(1)

    rows = (tables if comp is None else torch.tensordot(comp, tables, 1)).flatten(0, 1)

    def from_rows(dst: Tensor, count: int) -> Graph:
        return _graph(at.edge_type * num_src + at.src, dst, num_types * num_src, count)

    if reduce in ("sum", "mean"):
        return gnnops.spmm(remember(memo, "from rows", lambda: from_rows(at.dst, num_dst)), rows, weight)

    def through_pairs() -> tuple[Graph, Graph]:
        count = num_edges if memo is None or not num_edges or graph.device != "cpu" else int(at.pair.max()) + 1
        targets = at.dst.new_full((count,), -1).scatter(0, at.pair, at.dst)
        return from_rows(at.pair, count), _graph(torch.arange(count, device=rows.device), targets, count, num_dst)

    to_pairs, to_targets = remember(memo, "through pairs", through_pairs)
    return gnnops.spmm(to_targets, gnnops.spmm(to_pairs, rows, weight, reduce=reduce))
