"""Reductions by a sorted index, along its last axis."""

from torch import Tensor

from . import _groups


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` along the last axis of `index`. There is no `mul`, and an integer mean rounds toward zero."""
    return _groups.reduce_by_name(src, index, index.dim() - 1, out, dim_size, reduce, "trunc")


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """`segment_coo` with a sum."""
    return segment_coo(src, index, out, dim_size, "sum")


segment_add_coo = segment_sum_coo


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """`segment_coo` with a mean."""
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min` along the last axis of `index`."""
    return _groups.extreme(src, index, index.dim() - 1, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max` along the last axis of `index`."""
    return _groups.extreme(src, index, index.dim() - 1, out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each group's row of `src` for its members."""
    dim = index.dim() - 1
    shape = _groups.result_shape(src, index, dim, None, index.size(dim))
    rows = _groups.spread(src, index, index.new_empty([]).expand(shape), dim)
    return rows if out is None else out.copy_(rows)
