"""Rules that rearrange the axes of lazy tensors, or need only their shapes."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.nodes import Expr

from ... import _internals
from ..._compile.sizes import is_certain
from .. import _expansions, _terms
from .._frame import Frame
from .._lazy import Lazy, is_pending, make, pending, read
from .._rules import Declined, attempt, axis_of, name_of, require, rule
from .._terms import Term
from . import _channels, _pieces
from ._arithmetic import derived, like_result, on_nodes, operand, rows_written_out, runs_on_nodes


def _as_view(view: Lazy, base: Lazy, how: Callable[[Tensor], Tensor]) -> Lazy:
    """If either tensor is ever computed, `how` makes the view again, and the two share their memory."""
    view.origin, base.views = (base, how), (*base.views, weakref.ref(view))
    return view


def _view(base: Lazy, term: Term, frame: Frame, how: Callable[[Tensor], Tensor], reorders: bool = False) -> Lazy:
    view = _as_view(make(term, base.dtype, frame, base.device), base, how)
    if reorders or base.permuted is not None:
        like = how(_shape_only(base) if base.permuted is None else base.permuted)
        view.permuted = None if _is_in_order(like) else like
    return view


def _is_in_order(like: Tensor) -> bool:
    """`is_contiguous`, which would fail on a size that only the data tell."""
    axes = zip(like.shape, like.stride(), _shape_only(like).stride())
    return all(is_certain((size == 1) | (stride == in_order)) for size, stride, in_order in axes)


def _moved(term: Term, function: Callable[..., Expr], *settings: Any, length: int = 0) -> Term:
    return _terms.combined(lambda x: function(x, *settings), term, length=length)


def _shape_only(value: Any) -> Any:
    return torch.empty(value.shape, device="meta") if isinstance(value, Tensor) and value.ndim else value


def _on_shapes(func: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return func(*map(_shape_only, args), **kwargs)
    except (RuntimeError, IndexError, TypeError, ValueError):
        raise Declined from None  # so that the user gets PyTorch's own error


@rule("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
def _new(func: Any, input: Any, *args: Any, **kwargs: Any) -> Tensor:
    return func(pending(input).scalar(), *args, **kwargs)


@rule("zeros_like", "ones_like", "full_like", "empty_like", "rand_like", "randn_like")
def _like(func: Any, input: Any, *args: Any, **kwargs: Any) -> Tensor:
    require(pending(input).permuted is None)
    return func(input.scalar().expand(input.shape), *args, **kwargs)


@rule("expand_as", "view_as", "reshape_as")
@rule("expand_as", table=_pieces.Appended.rules)
def _as_other(func: Any, input: Any, other: Any) -> Tensor:
    require(isinstance(other, Tensor))
    return getattr(input, name_of(func).removesuffix("_as"))(other.shape)


@rule("broadcast_tensors")
def _broadcast_together(func: Any, *tensors: Any) -> tuple[Tensor, ...]:
    shape = _on_shapes(func, *tensors)[0].shape

    def expanded(x: Tensor) -> Tensor:
        noted = None if isinstance(x, Lazy) else attempt(_expansions.noted, Tensor.expand, (x, shape), {})
        return x.expand(shape) if noted is None else noted

    return tuple(x if x.shape == shape else expanded(x) for x in tensors)


@rule("contiguous")
def _contiguous(func: Any, input: Any) -> Lazy:
    return input if pending(input).origin is None else _view(input, input.term, input.frame, func)


@rule("clone")
def _clone(func: Any, input: Any) -> Lazy:
    require(pending(input).permuted is None)
    return derived(input.term, input.dtype, input.frame, input)


@rule("detach", "get data")
def _detach(func: Any, input: Any) -> Lazy:
    require(name_of(func) == "detach" or not _internals.transforming())  # `data` is detached from one transform only
    return _view(input, _terms.detached(pending(input).term), input.frame, func)


def _reshaped(input: Lazy, term: Term, shape: Sequence[int], how: Callable[[Tensor], Tensor]) -> Lazy:
    """The view of this shape, whose elements are those of `term` in order."""
    frame = Frame.within(shape, math.prod(term.expr.shape[: input.frame.axis]), input.frame.size)
    return _view(input, _moved(term, shapes.reshape, frame.inner(shape)), frame, how)


@rule("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    like = _on_shapes(func, pending(input), *args, **kwargs)
    require(not any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values())))
    return _reshaped(input, input.term, like.shape, lambda value: func(value, *args, **kwargs))


@rule("transpose", "permute", "movedim", "swapaxes", "t", "get T", "get mT")
def _permute(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    # With a different length for each axis, the result's shape spells out the new order.
    marked = torch.empty(tuple(range(2, pending(input).ndim + 2)), device="meta")
    order = [size - 2 for size in _on_shapes(func, marked, *args, **kwargs).shape]
    frame = Frame(order.index(input.frame.axis), input.frame.edges)
    if order[frame.axis : frame.axes.stop] != list(input.frame.axes):
        return _as_view(_channels.permuted(input, order), input, lambda value: func(value, *args, **kwargs))
    inner = [input.inner_axis(axis) for axis in frame.inner(order)]
    term = _moved(input.term, shapes.transpose, inner)
    return _view(input, term, frame, lambda value: func(value, *args, **kwargs), reorders=True)


@rule("expand", "broadcast_to", "repeat")
def _repeat(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    shape = _on_shapes(func, pending(input), *args, **kwargs).shape
    frame = input.frame.shifted(len(shape) - input.ndim)
    new = frame.inner(shape)
    require(shape == frame.around(new, frame.edges) and all(new))
    old = (1,) * (len(shape) - input.ndim) + input.term.expr.shape

    def repeated(x: Expr) -> Expr:
        if all(length in (1, total) for length, total in zip(old, new)):
            return shapes.broadcast(x, new)
        # Each axis gets one in front of it, along which it is broadcast.
        paired = shapes.reshape(x, [size for length in old for size in (1, length)])
        spread = [size for length, total in zip(old, new) for size in (total // length, length)]
        return shapes.reshape(shapes.broadcast(paired, spread), new)

    term = _moved(input.term, repeated, length=rows_written_out([*old, math.prod(new) // math.prod(old)]))
    if name_of(func) != "repeat":
        return _view(input, term, frame, lambda value: func(value, *args, **kwargs))
    return derived(term, input.dtype, frame, input)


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
    term, dim = pending(input).term, 0
    shape: list[int] = []
    for item in spelled_out(key, input.ndim):
        if item is None:
            shape.append(1)
            continue
        size = input.shape[dim]
        if type(size) is not int and dim in input.frame.axes:  # slicing would fix the symbol's value
            require(isinstance(item, slice) and item.start is item.stop is item.step is None)
            shape.append(size)
            dim += 1
            continue
        size = int(size)
        if isinstance(item, slice):
            require(all(part is None or type(part) is int for part in (item.start, item.stop, item.step)))
            start, stop, step = item.indices(size)
            require(step == 1 and start < stop)
            shape.append(stop - start)
        else:
            start = axis_of(item, size)
            stop = start + 1
        if stop - start != size:
            rows = rows_written_out(term.expr.shape)
            term = _moved(term, shapes.part, input.inner_axis(dim), start, 1, stop - start, length=rows)
        dim += 1
    return _reshaped(input, term, shape, lambda value: value[key])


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
    pending(input).inner_axis(dim)
    return tuple(_along(input, dim, index) for index in range(input.shape[dim]))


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
    if list(lazies[0].frame.axes) == [axis := axis_of(dim, lazies[0].ndim)]:
        return _pieces.along_edges(tensors, axis)
    return joined(tensors, dim, lazies[0].frame)


def joined(tensors: Sequence[Any], dim: int, frame: Frame) -> Lazy:
    """`cat` along an inner axis."""
    ndim, device = tensors[0].ndim, tensors[0].device
    along = frame.inner_axis(dim, ndim)
    require(all(x.ndim == ndim and x.is_floating_point() and x.device == device for x in tensors))
    require(all(x.shape[frame.axis : frame.axes.stop] == frame.edges for x in tensors))
    require(not any(is_certain(x.numel() == 0) for x in tensors))
    terms, likes = zip(*(operand(tensor, frame, ndim, device) for tensor in tensors))
    like = like_result(functools.partial(torch.cat, dim=dim), likes)
    if all(map(_terms.end_of, terms)) and runs_on_nodes(*terms, dtype=torch.float32):
        term, _ = on_nodes(lambda *tables: torch.cat(tables, dim), frame, *terms)
    else:
        require(all(term.is_double() == (like.dtype is torch.float64) for term in terms))
        rows = rows_written_out(terms[0].expr.shape) if along else 1
        term = _terms.combined(lambda *parts: shapes.concat(parts, along), *terms, length=rows * len(terms))
    result = make(term, like.dtype, frame, device)
    for lazy in filter(is_pending, tensors):
        read(lazy)
    return result


@rule("stack")
def _stack(func: Any, tensors: Any, dim: int = 0) -> Lazy:
    axis = axis_of(dim, tensors[0].ndim + 1)
    return _cat(func, [tensor.unsqueeze(axis) for tensor in tensors], axis)
