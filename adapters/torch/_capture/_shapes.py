"""Rules that rearrange the axes of lazy tensors, or need only their shapes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _algebra, _nodes
from ._arithmetic import is_pending, ordinary
from ._lazy import Lazy, make, pending, read
from ._nodes import Node
from ._rules import Declined, axis_of, name_of, require, rule

_MOST_COPIES = 16  # of an expression along one axis


def _view(base: Lazy, node: Node, axis: int, how: Callable[[Tensor], Tensor], reorders: bool = False) -> Lazy:
    """If either tensor is ever computed, `how` makes the view again, and the two share their memory."""
    view = make(node, axis, base.count, base.device)
    view.origin, base.viewed = (base, how), True
    if reorders or base.permuted is not None:
        like = how(_shape_only(base) if base.permuted is None else base.permuted)
        view.permuted = None if like.is_contiguous() else like
    return view


def _shape_only(value: Any) -> Any:
    return torch.empty(value.shape, device="meta") if isinstance(value, Tensor) and value.ndim else value


def _on_shapes(func: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return func(*map(_shape_only, args), **kwargs)
    except (RuntimeError, IndexError, TypeError, ValueError):
        raise Declined from None  # so that the user gets PyTorch's own error


@rule("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
def _new(func: Any, input: Any, *args: Any, **kwargs: Any) -> Tensor:
    return func(pending(input).empty(), *args, **kwargs)


@rule("zeros_like", "ones_like", "full_like", "empty_like", "rand_like", "randn_like")
def _like(func: Any, input: Any, *args: Any, **kwargs: Any) -> Tensor:
    return func(pending(input).empty().new_empty(()).expand(input.shape), *args, **kwargs)


@rule("expand_as", "view_as", "reshape_as")
def _as_other(func: Any, input: Any, other: Any) -> Tensor:
    require(isinstance(other, Tensor))
    return getattr(input, name_of(func).removesuffix("_as"))(other.shape)


@rule("contiguous")
def _contiguous(func: Any, input: Any) -> Lazy:
    return input if pending(input).origin is None else _view(input, input.node, input.axis, func)


@rule("clone")
def _clone(func: Any, input: Any) -> Lazy:
    require(pending(input).permuted is None)
    return make(read(input), input.axis, input.count, input.device)


@rule("detach", "get data")
def _detach(func: Any, input: Any) -> Lazy:
    return _view(input, _nodes.detached(pending(input).node), input.axis, func)


@rule("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    like = _on_shapes(func, pending(input), *args, **kwargs)
    require(not any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values())))
    shape, before = tuple(like.shape), math.prod(input.shape[: input.axis])
    axes = [axis for axis, size in enumerate(shape) if size == input.count and math.prod(shape[:axis]) == before]
    require(axes)
    node = _algebra.reshape(input.node, shape[: axes[0]] + shape[axes[0] + 1 :])
    return _view(input, node, axes[0], lambda value: func(value, *args, **kwargs))


@rule("transpose", "permute", "movedim", "swapaxes", "t", "get T", "get mT")
def _permute(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    # With a different length for each axis, the result's shape spells out the new order.
    marked = torch.empty(tuple(range(2, pending(input).ndim + 2)), device="meta")
    order = [size - 2 for size in _on_shapes(func, marked, *args, **kwargs).shape]
    node, inner = input.node, [input.inner_axis(axis) for axis in order if axis != input.axis]
    if inner != sorted(inner):
        require(node.op == "gather")
        node = _nodes.with_data(node, node.data.permute(0, *(axis + 1 for axis in inner)))
    return _view(input, node, order.index(input.axis), lambda value: func(value, *args, **kwargs), reorders=True)


@rule("expand", "broadcast_to", "repeat")
def _repeat(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    shape = list(_on_shapes(func, pending(input), *args, **kwargs).shape)
    added = len(shape) - input.ndim
    axis = input.axis + added
    require(shape.pop(axis) == input.count)
    node = _algebra.reshape(input.node, (1,) * added + input.node.shape)
    copies = [new // old for new, old in zip(shape, node.shape)]
    require(all(copies))
    if node.op == "gather":
        node = _nodes.with_data(node, node.data.repeat(1, *copies))
    else:
        require(math.prod(copies) <= _MOST_COPIES)
        for along, count in enumerate(copies):
            node = _algebra.concat([node] * count, along, node.dtype)
    if name_of(func) != "repeat":
        return _view(input, node, axis, lambda value: func(value, *args, **kwargs))
    read(input)
    return make(node, axis, input.count, input.device)


def spelled_out(key: Any, ndim: int) -> list[Any]:
    """A subscript with one entry for each axis, besides its Nones."""
    items = list(key) if isinstance(key, tuple) else [key]
    missing = ndim - sum(item is not None and item is not Ellipsis for item in items)
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    require(missing >= 0 and len(dots) <= 1)
    place = dots[0] if dots else len(items)
    return [*items[:place], *[slice(None)] * missing, *items[place + 1 :]]


@rule("getitem")
def _subscript(func: Any, input: Any, key: Any) -> Lazy:
    node, dim, axis = pending(input).node, 0, 0
    shape: list[int] = []
    for item in spelled_out(key, input.ndim):
        if item is None:
            shape.append(1)
            continue
        size = input.shape[dim]
        if isinstance(item, slice):
            require(all(part is None or type(part) is int for part in (item.start, item.stop, item.step)))
            start, stop, step = item.indices(size)
            require(step == 1 and start < stop)
        else:
            start = axis_of(item, size)
            stop = start + 1
        if dim == input.axis:
            require(stop - start == size)
            axis = len(shape)
        else:
            node = _algebra.narrow(node, input.inner_axis(dim), start, stop - start)
            shape += [stop - start] if isinstance(item, slice) else []
        dim += 1
    return _view(input, _algebra.reshape(node, tuple(shape)), axis, lambda value: value[key])


def _along(input: Lazy, dim: Any, item: int | slice) -> Lazy:
    input.inner_axis(dim)
    return _subscript(None, input, (*[slice(None)] * (dim % input.ndim), item))


@rule("select")
def _select(func: Any, input: Any, dim: int, index: int) -> Lazy:
    return _along(pending(input), dim, index)


@rule("narrow")
def _narrow(func: Any, input: Any, dim: int, start: int, length: int) -> Lazy:
    _on_shapes(func, pending(input), dim, start, length)
    require(type(start) is int and start >= 0)
    return _along(input, dim, slice(start, start + length))


@rule("unbind")
def _unbind(func: Any, input: Any, dim: int = 0) -> tuple[Lazy, ...]:
    return tuple(_along(input, dim, index) for index in range(pending(input).node.shape[input.inner_axis(dim)]))


@rule("split", "chunk", "split_with_sizes", "tensor_split")
def _split(func: Any, input: Any, sections: Any, dim: int = 0) -> tuple[Lazy, ...]:
    pending(input).inner_axis(dim)
    pieces, start = [], 0
    for like in _on_shapes(func, input, sections, dim):
        pieces.append(_along(input, dim, slice(start, start + like.shape[dim])))
        start += like.shape[dim]
    require(start == input.shape[dim])
    return tuple(pieces)


@rule("cat", "concat", "concatenate")
def _cat(func: Any, tensors: Any, dim: int = 0) -> Lazy:
    lazies = [tensor for tensor in tensors if is_pending(tensor)]
    require(lazies)
    lead, parts, likes = lazies[0], [], []
    along = lead.inner_axis(dim)
    for tensor in tensors:
        require(tensor.ndim == lead.ndim and tensor.shape[lead.axis] == lead.count and tensor.is_floating_point())
        if is_pending(tensor):
            require(tensor.axis == lead.axis)
            parts.append(tensor.node)
            likes.append(tensor.empty())
        else:
            parts.append(_nodes.edge(ordinary(tensor).movedim(lead.axis, 0)))
            likes.append(tensor.detach().narrow(lead.axis, 0, 0))
        require(parts[-1].width and tensor.device == lead.device)
        require(_algebra.resized(parts[-1].shape, along, 1) == _algebra.resized(lead.node.shape, along, 1))
    result = make(_algebra.concat(parts, along, torch.cat(likes, dim).dtype), lead.axis, lead.count, lead.device)
    for lazy in lazies:
        read(lazy)
    return result


@rule("stack")
def _stack(func: Any, tensors: Any, dim: int = 0) -> Lazy:
    axis = axis_of(dim, tensors[0].ndim + 1)
    return _cat(func, [tensor.unsqueeze(axis) for tensor in tensors], axis)
