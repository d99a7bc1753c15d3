"""The reductions that every public function is built from. TorchScript compiles all but their kernel calls."""

import torch
from torch import Tensor

from .._axes import axis_of, broadcast
from .._internals import is_scripting
from . import _host, _kernels


def result_shape(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> list[int]:
    shape = list(src.shape)
    if out is not None:
        shape[dim] = out.size(dim)
    elif dim_size is not None:
        shape[dim] = int(dim_size) if isinstance(dim_size, Tensor) else dim_size
    else:
        shape[dim] = int(index.max()) + 1 if index.numel() > 0 else 0
    return shape


def spread(groups: Tensor, index: Tensor, like: Tensor, dim: int) -> Tensor:
    """Each element's group's value."""
    return groups.index_select(dim, index) if index.dim() == 1 else groups.gather(dim, broadcast(index, like, dim))


def add(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> Tensor:
    dim = axis_of(src, dim)
    if not is_scripting():
        found = None if out is not None else _host.reduce(src, index, dim, dim_size, "sum", False)
        if found is not None:
            return found[0]
    shape = result_shape(src, index, dim, out, dim_size)
    index = broadcast(index, src, dim)
    if not is_scripting():
        fits = out is None or (list(out.shape), out.dtype) == (shape, src.dtype)
        sums = _kernels.sums(src, index, dim, shape[dim]) if fits else None
        if sums is not None:
            return sums.contiguous() if out is None else out.add_(sums)
    if out is None:
        out = src.new_zeros(shape)
    return out.scatter_add_(dim, index, src)


def count(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The groups' sizes, but at least 1, in a shape that broadcasts with their sums."""
    dim = axis_of(src, dim)
    shape = [1] * dim + [-1] if index.dim() == 1 else list(index.shape)
    index = index.reshape(shape + [1] * (src.dim() - len(shape)))
    shape = list(index.shape)
    shape[dim] = src.size(dim)
    index = index.expand(shape)
    return add(torch.ones_like(index), index, dim, None, size).clamp(min=1)


def mean(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, rounding: str) -> Tensor:
    """`rounding` applies to integers."""
    if not is_scripting():
        found = None if out is not None else _host.reduce(src, index, axis_of(src, dim), dim_size, "mean", False)
        if found is not None:
            return found[0]
    sums = add(src, index, dim, out, dim_size)
    sizes = count(src, index, dim, sums.size(dim))
    if sums.is_floating_point():
        return sums.div_(sizes)
    return sums.copy_(torch.div(sums, sizes, rounding_mode=rounding))


def _within_limits(values: Tensor, how: str) -> Tensor:
    """Where `values` beat the last finite number of their type, which a search starts from."""
    if values.is_floating_point():
        limit = 65504.0 if values.dtype == torch.float16 else 1.7976931348623157e308
        if values.dtype == torch.float32:
            limit = 3.4028234663852886e38
        if values.dtype == torch.bfloat16:
            limit = 3.3895313892515355e38
        return values > -limit if how == "max" else values < limit
    if values.dtype == torch.uint8:
        return values > 0 if how == "max" else values < 255
    half = 1 << (8 * values.element_size() - 2)
    return values > -half - half if how == "max" else values < half - 1 + half


def search(src: Tensor, index: Tensor, dim: int, shape: list[int], how: str, with_arg: bool) -> tuple[Tensor, Tensor]:
    """Each group's best value and its first position, which is negative in an empty group."""
    length = src.size(dim)
    if src.numel() == 0:
        zeros = src.new_zeros(shape) + src.sum()  # through which a gradient reaches src
        return zeros, index.new_full(shape, -1, dtype=torch.int64)
    if not is_scripting():
        found = _kernels.extremes(src, index, dim, shape[dim], how, with_arg)
        if found is not None:
            return found
    values = src.detach()
    best = values.new_zeros(shape).scatter_reduce_(dim, index, values, "a" + how, include_self=False)
    positions = broadcast(torch.arange(length, device=src.device), src, dim)
    candidates = positions.masked_fill(values != best.gather(dim, index), length)
    arg = positions.new_full(shape, -1).scatter_reduce_(dim, index, candidates, "amin", include_self=False)
    return src.gather(dim, arg.clamp(min=0)), arg


def extreme(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str, with_arg: bool = True
) -> tuple[Tensor, Tensor]:
    """The "max" or "min", which skips NaN, and its position. Without `with_arg` the position may be wrong."""
    dim = axis_of(src, dim)
    if not is_scripting():
        found = None if out is not None else _host.reduce(src, index, dim, dim_size, how, with_arg)
        if found is not None:
            return found
    shape = result_shape(src, index, dim, out, dim_size)
    if src.is_floating_point():
        src = src.masked_fill(src != src, float("-inf") if how == "max" else float("inf"))
    values, arg = search(src, broadcast(index, src, dim), dim, shape, how, with_arg)
    if out is None:
        lost = (arg < 0) | ~_within_limits(values, how)
        out = values.masked_fill(lost, 0).contiguous()
    else:
        lost = (arg < 0) | ~(values > out if how == "max" else values < out)
        out.copy_(torch.where(lost, out, values))
    return out, arg.masked_fill(lost, src.size(dim)).contiguous()


def reduce_by_name(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str, rounding: str
) -> Tensor:
    if reduce in ["sum", "add"]:
        return add(src, index, dim, out, dim_size)
    if reduce == "mean":
        return mean(src, index, dim, out, dim_size, rounding)
    if reduce in ["min", "max"]:
        return extreme(src, index, dim, out, dim_size, reduce, False)[0]
    raise ValueError(f"reduce is '{reduce}'; expected sum, add, mean, min or max, or for scatter also mul")
