"""What PyG asks of pyg-lib: this module is the package, its submodules, and `torch.ops.pyg`."""

import sys

import torch
from torch import Tensor

import gnnops

from .. import cluster
from .._internals import unscripted
from ..cluster import grid_cluster  # noqa: F401
from . import graphs
from .graphs import metis  # noqa: F401
from .names import missing_name
from .samplers import hetero_neighbor_sample, neighbor_sample  # noqa: F401

__version__ = "0.6.0"
__getattr__ = missing_name("pyg_lib")
ops = sampler = partition = sys.modules[__name__]
OPERATORS = "knn radius nearest fps grid_cluster graclus_cluster random_walk neighbor_sample hetero_neighbor_sample"


def _batch(pointers: Tensor | None, points: Tensor) -> Tensor | None:
    return None if pointers is None else graphs.ptr2ind(pointers, points.size(0))


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    if x is y and ptr_x is ptr_y:
        return cluster.knn_graph(x, k, _batch(ptr_x, x), True, "target_to_source", cosine)
    return cluster.knn(x, y, k, _batch(ptr_x, x), _batch(ptr_y, y), cosine)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    batch_x = _batch(ptr_x, x)
    batch_y = batch_x if ptr_x is ptr_y else _batch(ptr_y, y)
    return cluster.radius(x, y, r, batch_x, batch_y, max_num_neighbors, 1, None, ignore_same_index)


def nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None) -> Tensor:
    return cluster.nearest(x, y, _batch(ptr_x, x), _batch(ptr_y, y))


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    return cluster.fps(src, None, ratio, random_start, None, ptr)


def graclus_cluster(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    return graphs.match(graphs.ptr2ind(rowptr, col.size(0)), col, weight, rowptr.size(0) - 1)


def random_walk(rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float = 1.0, q: float = 1.0) -> Tensor:
    return graphs.walk(rowptr, col, seed, walk_length, p, q)[0]


def spline_basis(pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1) -> tuple[Tensor, Tensor]:
    """For each edge, the uniform B-splines that are not 0 at its coordinates: their values and their numbers."""
    place = pseudo * (kernel_size - degree * is_open_spline.long())
    fraction = (place - place.floor()).unsqueeze(2)
    steps = torch.arange(degree + 1, device=pseudo.device)
    values = torch.ones_like(fraction)
    for order in range(1, degree + 1):  # the recursion of Cox and de Boor
        padded = torch.nn.functional.pad(values, [1, 1])
        rising = fraction + (order - steps[: order + 1])
        values = (rising * padded[:, :, :-1] + (order + 1 - rising) * padded[:, :, 1:]) / order
    numbers = (place.long().unsqueeze(2) + steps) % kernel_size.unsqueeze(1)
    numbers = numbers * (kernel_size.cumprod(0) // kernel_size).unsqueeze(1)
    basis, index = values[:, 0], numbers[:, 0]
    for axis in range(1, pseudo.size(1)):
        basis = (values[:, axis].unsqueeze(2) * basis.unsqueeze(1)).flatten(1)
        index = (numbers[:, axis].unsqueeze(2) + index.unsqueeze(1)).flatten(1)
    return basis, index


@unscripted
def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """`out[e] = sum over s of basis[e, s] * x[e] @ weight[weight_index[e, s]]`: R-GCN, on loops of those types."""
    rows = torch.arange(len(x), device=x.device).repeat_interleave(basis.size(1))
    graph = gnnops.Graph(rows, rows, len(x)).with_types(weight_index.flatten(), len(weight))
    return gnnops.rgcn(graph, x, weight, basis.flatten(), reduce="sum")
