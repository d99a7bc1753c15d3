"""Rules for scatters, where an expression is launched."""

from typing import Any

import torch
from torch import Tensor

from .. import _internals
from . import _algebra, _launch, _nodes, _state
from ._arithmetic import ordinary
from ._index import as_vector
from ._launch import End
from ._lazy import Lazy, pending, read
from ._nodes import Node
from ._rules import Declined, axis_of, name_of, require, rule


def _targets(index: Tensor | None, count: int, rows: int) -> End:
    scope = _state.current.scope
    assert scope is not None
    require(index is not None and len(index) == count)
    assert index is not None
    end = End(scope.index(index), rows)
    require(end.rows_of_edges.fits(rows))
    return end


def _scatter(func: Any, input: Any, dim: Any, index: Tensor | None, src: Lazy, how: str, include_self: bool) -> Tensor:
    """Reduces `src` into `input` along `dim`, in place if `func` works in place."""
    require(not isinstance(input, Lazy) and how in ("sum", "mean", "amax", "amin"))
    require(axis_of(dim, src.ndim) == src.axis and ordinary(input).ndim == src.ndim)
    require(src.is_floating_point() and (input.dtype, input.device) == (src.dtype, src.device))
    require(index is not None and index.device == src.device)
    own = input.movedim(src.axis, 0)
    require(own.shape[1:] == src.node.shape)
    dst = _targets(index, src.count, len(own))
    in_place = name_of(func).endswith("_")
    if how == "sum" and include_self:
        sums = _launch.total(read(src), dst).movedim(0, src.axis)
        return input.add_(sums) if in_place else (input + sums).contiguous()
    out = _combined(own, read(src), dst, how, include_self).movedim(0, src.axis)
    return input.copy_(out) if in_place else out.contiguous()


def _degree(dst: End, node: Node) -> Tensor:
    return dst.rows_of_edges.degree(dst.num_rows).view(-1, *[1] * len(node.shape))


def _combined(own: Tensor, node: Node, dst: End, how: str, include_self: bool) -> Tensor:
    if how in ("amax", "amin"):
        return _extreme(own, node, dst, how[1:], include_self)
    degree, sums = _degree(dst, node), _launch.total(node, dst)
    if include_self:
        return (own + sums) / (degree + 1)
    return torch.where(degree > 0, sums / degree.clamp(min=1) if how == "mean" else sums, own)


def widened(node: Node) -> Node:
    """`node` with a result of at least float32, which keeps every bit that a kernel computes."""
    node = _launch.without_large_products(node, exact=True)
    real = torch.promote_types(node.dtype, torch.float32)
    return node if real == node.dtype else _algebra.elementwise("widen", [node], node.shape, real, real)


def _ties(node: Node, best: Tensor, dst: End, how: str) -> Node:
    """Whether each edge's value is its target's `best`.

    It asks whether the value beats the next number, since the reference back end computes in float64
    and rounds only its results. That number is never subnormal, which a GPU would read as 0.
    """
    away = -1 if how == "max" else 1
    bound = best.nextafter(best.new_full((), away * torch.inf)) + away * torch.finfo(best.dtype).tiny
    return Node("gt" if how == "max" else "lt", (node, _nodes.gather(bound, dst.rows_of_edges)), node.shape, torch.bool)


def _extreme(own: Tensor, node: Node, dst: End, how: str, include_self: bool) -> Tensor:
    """A max or min whose gradient is PyTorch's: shared evenly by all that tie, the row's old value included."""
    dtype, node, empty = own.dtype, widened(node), _degree(dst, node) == 0
    own = own.to(node.dtype)
    with torch.no_grad():
        (best,) = _launch.reduce([_nodes.detached(node)], dst, how)
        if include_self:
            best = torch.maximum(best, own) if how == "max" else torch.minimum(best, own)
        best = torch.where(empty, own, best)
    if not torch.is_grad_enabled() or not (own.requires_grad or _nodes.trainable(node)):
        return best.to(dtype)
    ties = _ties(node, best, dst, how)
    tied = Node("where", (ties, node, _nodes.number(0)), node.shape, node.dtype)
    sums, count = _launch.reduce([tied, Node("widen", (ties,), node.shape, node.dtype, node.dtype)], dst, "sum")
    own_ties = own == best
    sharers = count.detach() + own_ties
    if best.is_cpu and node.args and sharers.min() == 0 and ((sharers == 0) & best.isfinite()).any():
        # The two launches rounded differently, as they do if only one fell back on the reference back end.
        return _extreme(own, _nodes.edge(_launch.edge_values(node)), dst, how, include_self).to(dtype)
    if own.requires_grad:
        sums = sums + torch.where(own_ties & (empty | include_self), own, 0)
    return _WithGradientOf.apply(best, sums / sharers.clamp(min=1)).to(dtype)


class _WithGradientOf(torch.autograd.Function):
    """One tensor's values, differentiated as another that equals it but for rounding."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, other: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


@rule("scatter_add", "scatter_add_")
def _scatter_add(func: Any, input: Any, dim: Any, index: Any, src: Any) -> Tensor:
    return _scatter_reduce(func, input, dim, index, src, "sum")


@rule("scatter_reduce", "scatter_reduce_")
def _scatter_reduce(
    func: Any, input: Any, dim: Any, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    require(isinstance(index, Tensor) and index.shape == pending(src).shape)
    return _scatter(func, input, dim, as_vector(index, src.axis), src, reduce, include_self)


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


def winners(src: Any, index: Tensor, dim: int, rows: int, how: str, with_arg: bool) -> tuple[Tensor, Tensor] | None:
    """A pending tensor's max or min, whose earliest edge takes the gradient; and that edge, or -1.

    Without `with_arg` every edge is given as 0. None if the call cannot be fused.
    """
    real = torch.promote_types(src.dtype, torch.float32)
    numbers_fit = src.count <= 1 / torch.finfo(real).eps  # a kernel reduces the edges' numbers as floats
    if not (_state.active() and dim == src.axis and src.is_floating_point() and (numbers_fit or not with_arg)):
        return None
    try:
        dst = _targets(as_vector(index, dim), src.count, rows)
    except Declined:
        return None
    with _internals.no_torch_function():
        node = widened(read(src))
        (best,) = _launch.reduce([node], dst, how)
        arg = torch.zeros_like(best)
        if with_arg:
            node = _nodes.detached(node)
            numbers = torch.arange(src.count, dtype=real, device=best.device).view(-1, *[1] * len(node.shape))
            choices = (_ties(node, best.detach(), dst, how), _nodes.edge(numbers), _nodes.number(src.count))
            (arg,) = _launch.reduce([Node("where", choices, node.shape, real)], dst, "min")
        arg = arg.long().masked_fill(_degree(dst, node) == 0, -1)
    return best.to(src.dtype).movedim(0, dim), arg.movedim(0, dim)


def rows_of_runs(lengths: Tensor, count: int) -> Tensor:
    """The number of the run that each of `count` rows lies in. Declines lengths that do not add up."""
    require(ordinary(lengths).ndim == 1 and as_vector(lengths) is not None)
    require(bool((lengths.sum() == count) & (lengths.min() >= 0)))
    return torch.repeat_interleave(lengths, output_size=count)


@rule("segment_reduce", "_segment_reduce")
def _segment_reduce(
    func: Any, data: Any, reduce: str, *, lengths: Any = None, offsets: Any = None, initial: Any = None
) -> Tensor:
    """What PyG calls for edges that are sorted by target."""
    require(pending(data).axis == 0 and data.is_floating_point() and (lengths is None) != (offsets is None))
    lengths = ordinary(offsets).diff() if lengths is None else lengths
    how = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    # PyTorch's segments share a tie's gradient by a rule of their own.
    require(
        how in ("sum", "mean") or (how in ("amax", "amin") and not (data.requires_grad and torch.is_grad_enabled()))
    )
    require(initial is None or (initial == 0 and how in ("sum", "mean")))
    dst = _targets(rows_of_runs(lengths, data.count), data.count, len(lengths))
    nothing = {"sum": 0, "mean": torch.nan, "amax": -torch.inf, "amin": torch.inf}[how] if initial is None else 0
    own = data.new_full((len(lengths), *data.node.shape), nothing)
    return _combined(own, read(data), dst, how, False)
