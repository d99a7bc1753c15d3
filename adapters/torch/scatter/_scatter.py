"""Reductions by an index in any order."""

from torch import Tensor

from .._axes import axis_of, broadcast
from . import _groups


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the elements of `src` that `index` puts in one group. An empty group gives 0, or 1 for `mul`.

    Args:
        index: each element's group. A 1-D index lies along `dim`; any other is broadcast to `src`.
        out: changed in place and returned. Its old values join the reduction.
        dim_size: the number of groups. By default that of `out`, or the largest index plus 1.
        reduce: "sum" or "add", "mul", "mean", "min" or "max".
    """
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    return _groups.reduce_by_name(src, index, dim, out, dim_size, reduce, "floor")


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with a sum."""
    return _groups.add(src, index, dim, out, dim_size)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with a product. An element that is 0 gets no gradient, and an empty `src` gives zeros."""
    shape = _groups.result_shape(src, index, axis_of(src, dim), out, dim_size)
    start = src.new_full(shape, int(src.numel() > 0 or out is not None))
    product = start.scatter_reduce(dim, broadcast(index, src, dim), src.masked_fill(src == 0, 0), "prod")
    return product if out is None else out.mul_(product)


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with a mean. Integers round down."""
    return _groups.mean(src, index, dim, out, dim_size, "floor")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`, for the least element."""
    return _groups.extreme(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's greatest element and its position, which is `src.size(dim)` if no element wins.

    NaN is skipped. The first of equal elements wins, and takes the whole gradient.
    """
    return _groups.extreme(src, index, dim, out, dim_size, "max")
