"""The functions of `torch.ops.torch_sparse` that PyG and other programs call."""

import functools
from typing import Any

from torch import Tensor

from .._extensions import graphs, samplers
from . import _matmul
from ._tensor import SparseTensor


def _product(function: Any, rowptr: Tensor, col: Tensor, value: Tensor | None, *rest: Any) -> Any:
    """The dense factor comes last, after lists that only speed up torch_sparse's backward pass."""
    return function(
        SparseTensor(None, rowptr.long(), col.long(), value, (None, rest[-1].size(-2)), True, True), rest[-1]
    )


BY_NAME = {
    "ind2ptr": graphs.ind2ptr,
    "ptr2ind": graphs.ptr2ind,
    "spmm_sum": lambda row, *rest: _product(_matmul.spmm_sum, *rest),
    "spmm_mean": lambda row, *rest: _product(_matmul.spmm_mean, *rest),
    "spmm_min": functools.partial(_product, _matmul.spmm_min),
    "spmm_max": functools.partial(_product, _matmul.spmm_max),
    "partition": lambda rowptr, col, value, parts, recursive: graphs.metis(rowptr, col, parts, None, value, recursive),
    "neighbor_sample": samplers.sparse_neighbor_sample,
    "hetero_neighbor_sample": samplers.sparse_hetero_neighbor_sample,
    "hgt_sample": samplers.hgt_sample,
    "ego_k_hop_sample_adj": samplers.ego_k_hop_sample_adj,
}
