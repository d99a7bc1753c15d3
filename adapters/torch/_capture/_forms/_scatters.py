"""Rules for scatters, where a term is launched. A sum has PyTorch's terms in another order, in at least float32."""

import functools
from typing import Any

import torch
from torch import Tensor

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import reductions
from gnnops._compiler.expr.nodes import Expr
from gnnops._operators.declarations import DST

from ... import _internals
from .. import _sharing, _state, _terms
from .._index import End, as_vector, end_by
from .._launch import Goal
from .._lazy import Lazy, computed, pending, read
from .._rules import Declined, axis_of, name_of, require, rule
from .._terms import Leaf, Term
from ._arithmetic import ordinary, rows_by_position


def targets_of(index: Any, count: int, rows: int, may_wrap: bool = False) -> End:
    require(index is not None and index.shape[0] == count)
    return end_by(index, rows, may_wrap)


def _messages(src: Lazy, is_extreme: bool) -> Term:
    """What a scatter reduces. An extreme's gradient finds the winners by their bits, which must then not change."""
    if not is_extreme or _sharing.is_reproducible(src.term, src.edges()):
        return read(src)
    return _terms.edge(src.frame.rows_of(computed(src, "it is read again by the maximum's gradient")))


def _launch(src: Lazy, term: Term, dst: End, *results: tuple[Expr, torch.dtype], is_extreme: bool) -> list[Tensor]:
    _state.scope().launches += 1
    with _internals.no_torch_function():
        goals = [Goal(expr, DST, dtype) for expr, dtype in results]
        return _sharing.run(goals, term, src.edges()._replace(targets=dst), shows_bits=is_extreme)


def _reduced(src: Lazy, dst: End, how: str, own: Tensor | None = None, include_self: bool = False) -> Tensor:
    """`[targets, *shape]`. A target without edges keeps its row of `own`, or gets 0."""
    is_extreme = how in ("amax", "amin")
    term = _messages(src, is_extreme)
    if own is not None and (term.has_gradient or own.requires_grad):
        own = own.clone()  # backward reads it, after the result has been written over it
    start = _terms.number(0) if own is None else _terms.of_leaf(Leaf(own), DST, own.shape[1:])
    build = functools.partial(_reduction, how=how, has_own=own is not None, include_self=include_self)
    term = _terms.combined(build, term, start)
    return _launch(src, term, dst, (term.expr, src.dtype), is_extreme=is_extreme)[0]


@functools.lru_cache(maxsize=4096)
def _reduction(x: Expr, own: Expr, how: str, has_own: bool, include_self: bool) -> Expr:
    degree = reductions.degree(DST)
    if how in ("amax", "amin"):
        return reductions.extreme_with_own(x, own, how == "amax", has_own, include_self)
    total = reductions.sum_of(DST, x)
    if include_self:
        return ops.div(ops.add(own, total), ops.add(degree, 1))
    result = ops.ratio(total, degree) if how == "mean" else total
    return ops.where(degree, result, own) if has_own else result


def takes(input: Any, src: Tensor, axis: int) -> bool:
    """Whether `src` can be reduced into `input` along this axis."""
    around = [(x.shape[:axis], x.shape[axis + 1 :], x.ndim, x.dtype, x.device) for x in (ordinary(input), src)]
    return src.is_floating_point() and around[0] == around[1]


def _scatter(func: Any, input: Any, dim: Any, index: Tensor | None, src: Lazy, how: str, include_self: bool) -> Tensor:
    """Reduces `src` into `input` along `dim`, in place if `func` works in place."""
    require(not isinstance(input, Lazy) and how in ("sum", "mean", "amax", "amin"))
    frame, in_place = src.frame, name_of(func).endswith("_")
    require(list(frame.axes) == [axis_of(dim, src.ndim)] and takes(input, src, frame.axis))
    require(index is not None and index.device == src.device)
    dst = targets_of(index, frame.size, input.shape[frame.axis], name_of(func).startswith("index_put"))
    if how == "sum" and include_self:
        sums = frame.tensor_of(_reduced(src, dst, how))
        return input.add_(sums) if in_place else (input + sums).contiguous()
    out = frame.tensor_of(_reduced(src, dst, how, frame.rows_of(input), include_self))
    return input.copy_(out) if in_place else out.contiguous()


@rule("scatter_add", "scatter_add_")
def _scatter_add(func: Any, input: Any, dim: Any, index: Any, src: Any) -> Tensor:
    return _scatter_reduce(func, input, dim, index, src, "sum")


@rule("scatter_reduce", "scatter_reduce_")
def _scatter_reduce(
    func: Any, input: Any, dim: Any, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    require(isinstance(index, Tensor) and index.shape == pending(src).shape)
    return _scatter(func, input, dim, as_vector(index, src.frame.axis), src, reduce, include_self)


@rule("index_add", "index_add_")
def _index_add(func: Any, input: Any, dim: Any, index: Any, source: Any, *, alpha: float = 1) -> Tensor:
    return _index_reduce(func, input, dim, index, pending(source) if alpha == 1 else source * alpha, "sum")


@rule("index_reduce", "index_reduce_")
def _index_reduce(
    func: Any, input: Any, dim: Any, index: Any, source: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    require(isinstance(index, Tensor) and index.ndim == 1)
    return _scatter(func, input, dim, as_vector(index), pending(source), reduce, include_self)


@rule("index_put", "index_put_")
def _index_put(func: Any, input: Any, indices: Any, values: Any, accumulate: bool = False) -> Tensor:
    require(accumulate and isinstance(indices, tuple | list) and len(indices) == 1)
    return _index_reduce(func, input, 0, indices[0], values, "sum")


def _neighbourhoods(src: Lazy, dim: Any) -> tuple[End, list[int]]:
    """For one of several axes of edges: the targets that reducing along it gives, and their axes."""
    frame, axis = src.frame, axis_of(dim, src.ndim)
    require(len(frame.edges) > 1 and axis in frame.axes and src.is_floating_point() and src.permuted is None)
    kept = [1 if other == axis else size for other, size in zip(frame.axes, frame.edges)]
    return rows_by_position(kept, frame, src.device), kept


def along_neighbours(src: Lazy, dim: Any, keepdim: bool, how: str) -> Tensor:
    """The sum, mean, amax or amin along one axis of a dense list of neighbours."""
    require(not torch.is_autocast_enabled("cuda") or src.dtype not in _terms.ROUNDINGS)  # its sums are float32
    dst, kept = _neighbourhoods(src, dim)
    out = src.frame.tensor_of(_reduced(src, dst, how), kept).contiguous()
    return out if keepdim else out.squeeze(dim)


@rule("amax", "amin")
def _amax(func: Any, input: Any, dim: Any, keepdim: bool = False) -> Tensor:
    return along_neighbours(pending(input), dim, keepdim, name_of(func))


@rule("max", "min")
def _max(func: Any, input: Any, dim: Any, keepdim: bool = False) -> Any:
    (dst, kept), frame = _neighbourhoods(pending(input), dim), input.frame
    best, edge = _winners(input, dst, name_of(func))
    place = edge // frame.edges_after(dim % input.ndim) % input.shape[dim]
    results = [frame.tensor_of(x, kept).contiguous() for x in (best, place)]
    return getattr(torch.return_types, name_of(func))([x if keepdim else x.squeeze(dim) for x in results])


def _winners(src: Lazy, dst: End, how: str) -> list[Tensor]:
    """A max or min whose earliest edge takes the gradient; and that edge, or -1."""
    term = read(src)
    best = (reductions.max_of if how == "max" else reductions.min_of)(DST, term.expr)
    (edge,) = reductions.companions(best)
    return _launch(src, term, dst, (best, src.dtype), (edge, torch.int64), is_extreme=True)


def winners(src: Any, index: Tensor, dim: int, rows: int, how: str, with_arg: bool) -> tuple[Tensor, Tensor] | None:
    """`_winners` for torch_scatter's functions. None if the call cannot be fused."""
    if not (_state.active() and src.is_pending() and list(src.frame.axes) == [dim] and src.is_floating_point()):
        return None
    try:
        dst = targets_of(as_vector(index, dim), src.frame.size, rows)
    except Declined:
        return None
    best, edge = map(src.frame.tensor_of, _winners(src, dst, how))
    return best, edge


def rows_of_runs(lengths: Tensor, count: int) -> Tensor:
    """The number of the run that each of `count` rows lies in. Declines lengths that do not add up."""
    require(ordinary(lengths).ndim == 1 and as_vector(lengths) is not None)
    require(not _state.can_read(lengths) or bool((lengths.sum() == count) & (lengths.min() >= 0)))
    return torch.repeat_interleave(lengths, output_size=count)


@rule("segment_reduce", "_segment_reduce")
def _segment_reduce(
    func: Any, data: Any, reduce: str, *, lengths: Any = None, offsets: Any = None, initial: Any = None
) -> Tensor:
    """What PyG calls for edges that are sorted by target."""
    require(
        list(pending(data).frame.axes) == [0] and data.is_floating_point() and (lengths is None) != (offsets is None)
    )
    lengths = ordinary(offsets).diff() if lengths is None else lengths
    how = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    # PyTorch's segments share a tie's gradient by a rule of their own.
    require(
        how in ("sum", "mean") or (how in ("amax", "amin") and not (data.requires_grad and torch.is_grad_enabled()))
    )
    require(initial is None or (initial == 0 and how in ("sum", "mean")))
    dst = targets_of(rows_of_runs(lengths, data.shape[0]), data.shape[0], lengths.shape[0])
    if initial is not None or how == "sum":
        return _reduced(data, dst, how)
    nothing = {"mean": torch.nan, "amax": -torch.inf, "amin": torch.inf}[how]
    return _reduced(data, dst, how, data.new_full((lengths.shape[0], *data.shape[1:]), nothing))
