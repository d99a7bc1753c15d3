"""Walks, matchings and partitions of a CSR matrix. All but METIS run in PyTorch, on any device."""

from typing import Any

import torch
from torch import Tensor

from gnnops.sampling._subgraphs import bisect

from .._internals import unscripted


def ind2ptr(index: Tensor, size: int) -> Tensor:
    """The pointers of a sorted index."""
    return torch.searchsorted(index.contiguous(), torch.arange(size + 1, device=index.device))


def ptr2ind(pointers: Tensor, length: int) -> Tensor:
    return torch.repeat_interleave(pointers.diff(), output_size=length)


@unscripted
def walk(rowptr: Tensor, col: Tensor, start: Tensor, length: int, p: float, q: float) -> tuple[Tensor, Tensor]:
    """The nodes and edges of node2vec's walks. A walk stays at a node with no edges, by edge -1.

    Rows must be sorted, unless `p` and `q` are 1.
    """
    nodes, edges, most = [start], [start.new_empty(len(start), 0)], max(1 / p, 1, 1 / q)
    col = col if len(col) else col.new_zeros(1)

    def step(at: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        first = rowptr[at]
        degree = rowptr[at + 1] - first
        edge = torch.where(degree > 0, first + (draws.double() * degree).long(), -1)
        return torch.where(degree > 0, col[edge], at), edge

    def is_edge(rows: Tensor, columns: Tensor) -> Tensor:
        place = bisect(lambda places: col[places] < columns, rowptr[rows], rowptr[rows + 1])
        return (place < rowptr[rows + 1]) & (col[place.clamp(max=len(col) - 1)] == columns)

    for done, draws in enumerate(torch.rand(len(start), length, device=start.device).unbind(1)):
        node, edge = step(nodes[-1], draws)
        unsure = torch.arange(len(start) if done and not p == q == 1 else 0, device=start.device)
        while len(unsure):  # a step is accepted by its chance, or else drawn again
            tried, at, before = node[unsure], nodes[-1][unsure], nodes[-2][unsure]
            chance = torch.where(tried == before, 1 / p, torch.where(is_edge(tried, before), 1.0, 1 / q))
            unsure = unsure[(torch.rand_like(chance) * most >= chance) & (rowptr[at + 1] - rowptr[at] > 1)]
            node[unsure], edge[unsure] = step(nodes[-1][unsure], torch.rand(len(unsure), device=start.device))
        nodes.append(node)
        edges.append(edge[:, None])
    return torch.stack(nodes, 1), torch.cat(edges, 1)


@unscripted
def match(row: Tensor, col: Tensor, weight: Tensor | None, count: int) -> Tensor:
    """Graclus's pairs: in a random order, each free node takes its heaviest free neighbour. Both get the lower id."""
    cluster = torch.arange(count, device=row.device)
    is_free = torch.ones_like(cluster, dtype=torch.bool)
    order = torch.randperm(len(row), device=row.device)
    order = order if weight is None else order[weight[order].argsort(stable=True)]
    row, col = row[order], col[order]  # a node prefers its later edges
    while (is_left := is_free[row] & is_free[col] & (row != col)).any():
        row, col = row[is_left], col[is_left]
        best = torch.full_like(cluster, -1).scatter_reduce_(0, row, torch.arange(len(row), device=row.device), "amax")
        offers = best[best >= 0]
        ends, turn = torch.stack([row[offers], col[offers]]), torch.randperm(len(offers), device=row.device)
        first = torch.full_like(cluster, count).scatter_reduce_(0, ends.flatten(), turn.repeat(2), "amin")
        pairs = ends[:, (first[ends] == turn).all(0)]  # the offers that come first at both their ends
        cluster[pairs], is_free[pairs] = pairs.amin(0), False
    return cluster


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """Each node's part. METIS needs an undirected graph without loops, so it gets the matrix made symmetric."""
    try:
        import pymetis
    except ImportError as error:
        raise ImportError("partitioning a graph needs METIS: pip install 'gnnops[metis]', or pymetis") from error
    import scipy.sparse

    def whole(weights: Tensor) -> Any:
        """METIS takes positive integers."""
        if weights.is_floating_point():
            weights = weights - weights.min().clamp(max=0)
            weights = weights * (1000 / weights.max().clamp(min=1e-30))
        return weights.flatten().long().clamp(min=1).numpy(force=True)

    count, weights = len(rowptr) - 1, whole(torch.ones_like(col) if edge_weight is None else edge_weight)
    matrix = scipy.sparse.csr_array((weights, col.numpy(force=True), rowptr.numpy(force=True)), (count, count))
    matrix.check_format()
    upper = scipy.sparse.triu(matrix.maximum(matrix.T), 1)
    matrix = (upper + upper.T).tocsr()
    adjacency = pymetis.CSRAdjacency(matrix.indptr, matrix.indices)
    options = {"vweights": None if node_weight is None else whole(node_weight), "eweights": matrix.data}
    _, parts = pymetis.part_graph(num_partitions, adjacency, recursive=recursive, **options)
    return torch.tensor(parts, dtype=torch.int64, device=col.device)
