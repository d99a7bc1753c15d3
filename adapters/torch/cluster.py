"""torch_cluster's functions, with its arguments and results, and nothing to build.

`num_workers` and `batch_size` only tuned torch_cluster, and change no result.
"""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

import gnnops
from gnnops.adapters.torch._extensions import graphs
from gnnops.adapters.torch._extensions.names import missing_name
from gnnops.adapters.torch._internals import unscripted

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "nearest",
    "neighbor_sampler",
    "radius",
    "radius_graph",
    "random_walk",
]

#: The release of torch_cluster that this module stands in for.
__version__ = "1.6.3"
__getattr__ = missing_name("torch_cluster")
_DEFAULT_CAP = 32
_has_warned = False


def _points(x: Tensor) -> Tensor:
    x = x[:, None] if x.dim() == 1 else x.flatten(1)
    return x if x.is_floating_point() else x.double()


def _options(x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None, loop: bool) -> dict[str, Any]:
    """Without `y`, the points of `x` are the targets too. A side that has no batch is all in group 0."""
    if y is None:
        return {"batch": batch_x, "loop": loop}
    if (batch_x is None) != (batch_y is None):
        sides = (x, batch_x), (y, batch_y)
        batch_x, batch_y = (z.new_zeros(len(z), dtype=torch.int64) if own is None else own for z, own in sides)
    return {"batch": batch_x, "query": _points(y), "query_batch": batch_y}


def _edge_index(graph: gnnops.Graph, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow is {flow!r}; expected 'source_to_target' or 'target_to_source'")
    return (graph if flow == "source_to_target" else graph.reverse()).edge_index


@unscripted
def _nearest(
    x: Tensor,
    y: Tensor | None,
    k: int,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    loop: bool,
    cosine: bool,
    flow: str,
) -> Tensor:
    return _edge_index(gnnops.knn_graph(_points(x), k, cosine=cosine, **_options(x, y, batch_x, batch_y, loop)), flow)


@unscripted
def _within(
    x: Tensor,
    y: Tensor | None,
    r: float,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    loop: bool,
    cap: int,
    flow: str,
) -> Tensor:
    global _has_warned
    options, cap = _options(x, y, batch_x, batch_y, loop), min(int(cap), len(x))
    if cap == _DEFAULT_CAP and not _has_warned:
        graph = gnnops.radius_graph(_points(x), float(r), max_neighbors=cap + 1, **options)
        targets = graph.dst
        if not (targets[cap:] == targets[:-cap]).any():
            return _edge_index(graph, flow)
        _has_warned = True
        warnings.warn(
            f"a point has more than {cap} neighbours within {r}, so only the nearest {cap} are kept. "
            "Raise max_num_neighbors to keep them all.",
            stacklevel=3,
        )
    return _edge_index(gnnops.radius_graph(_points(x), float(r), max_neighbors=cap, **options), flow)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Rows (y, x): for each point of `y`, its `k` nearest in `x`, nearest first."""
    return _nearest(x, y, k, batch_x, batch_y, False, cosine, "target_to_source")


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """The edges to each point from its `k` nearest."""
    return _nearest(x, None, k, batch, None, loop, cosine, flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Rows (y, x): for each point of `y`, the nearest `max_num_neighbors` of `x` that are within `r`."""
    if ignore_same_index and x is y and batch_x is batch_y:
        return _within(x, None, r, batch_x, None, False, max_num_neighbors, "target_to_source")
    pairs = _within(x, y, r, batch_x, batch_y, False, max_num_neighbors, "target_to_source")
    return pairs[:, pairs[0] != pairs[1]] if ignore_same_index else pairs


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """The edges to each point from the nearest `max_num_neighbors` that are within `r`."""
    return _within(x, None, r, batch, None, loop, max_num_neighbors, flow)


def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """For each point of `x`, the nearest of `y`."""
    for batch in [batch_x, batch_y]:
        if batch is not None and bool((batch.diff() < 0).any()):
            raise ValueError("a batch is not sorted; expected ascending groups")
    pairs = knn(y, x, 1, batch_y, batch_x)
    if pairs.size(1) < x.size(0):
        raise ValueError("a group of batch_x has no point in y; expected at least one")
    return pairs[1]


@unscripted
def _farthest(src: Tensor, batch: Tensor | None, ratio: Any, random_start: bool, ptr: Any) -> Tensor:
    if ptr is not None:
        batch = graphs.ptr2ind(torch.as_tensor(ptr, device=src.device), len(src))
    groups = torch.zeros(len(src), dtype=torch.int64) if batch is None else batch.cpu()
    sizes = groups.bincount()
    # torch_cluster multiplies in the points' type, where 0.07 * 100 is 7 and not just above it.
    dtype = torch.promote_types(src.dtype, torch.float32)
    counts = (sizes * torch.as_tensor(0.5 if ratio is None else ratio, dtype=dtype).cpu()).ceil()
    start = None
    if random_start and len(src):
        places = sizes.cumsum(0) - sizes + torch.randint_like(sizes, 2**31 - 1) % sizes.clamp(min=1)
        start = groups.argsort(stable=True)[places[sizes > 0]]
    shares = (counts.double() - 0.5).clamp(min=0) / sizes.clamp(min=1)
    return gnnops.farthest_points(_points(src), shares, batch=batch, start=start)


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """The farthest points of each group: `ratio` of them, by default half."""
    return _farthest(src, batch, ratio, random_start, ptr)


def grid_cluster(pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None) -> Tensor:
    """The number of each point's voxel, with the first axis counting fastest."""
    pos = pos.reshape(pos.size(0), size.numel())
    low, high = pos.amin(0) if start is None else start, pos.amax(0) if end is None else end
    voxels = ((high - low) / size).long() + 1
    return (((pos - low) / size).long() * (voxels.cumprod(0) // voxels)).sum(1)


def graclus_cluster(row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None) -> Tensor:
    """Pairs nodes greedily along heavy edges. Each node gets the lower id of its pair."""
    return graphs.match(row, col, weight, int(torch.cat([row, col]).max()) + 1 if num_nodes is None else num_nodes)


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """node2vec's walks from `start`. Edges are numbered in sorted order; without `coalesced` they must be sorted."""
    count = int(torch.cat([row, col, start]).max()) + 1 if num_nodes is None else num_nodes
    if coalesced:
        order = (row * count + col).argsort()
        row, col = row[order], col[order]
    nodes, edges = graphs.walk(graphs.ind2ptr(row, count), col, start, walk_length, p, q)
    if return_edge_indices:
        return nodes, edges
    return nodes


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """Places of `size` edges of each row in `start`; of that share of them, if `size` is at most 1."""
    drawn = [start.new_empty(0)]
    for first, end in zip(rowptr[start].tolist(), rowptr[start + 1].tolist()):
        drawn.append(first + torch.randperm(end - first)[: int(size) if size > 1 else math.ceil(size * (end - first))])
    return torch.cat(drawn)
