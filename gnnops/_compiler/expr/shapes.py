"""The operations that move or add a row's elements. All are linear, so each states only its transpose.

Kernels need no C++ for them: `runs.py` applies the NumPy form to the elements' positions, and loads or picks by those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gnnops._compiler.expr.leaves import constant, number
from gnnops._compiler.expr.nodes import Expr, Operation, Shape


class Linear(Operation):
    """`numpy(attr, *arrays)` acts on arrays with a first axis of rows; `transposed(node, g)` gives the gradients."""

    def __init__(
        self, name: str, numpy: Callable[..., Any], transposed: Callable[[Expr, Expr], Sequence[Expr | None]]
    ) -> None:
        super().__init__(name)
        self.numpy, self.transposed = numpy, transposed

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        # Elements of no bytes make NumPy check the shapes without allocating.
        return self.numpy(attr, *(np.empty((1, *arg.shape), "V0") for arg in args)).shape[1:]

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return any(arg.is_word for arg in args)

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return self.numpy(node.attr, *edges.aligned(node, values))

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return self.build([t or zeros(arg.shape) for t, arg in zip(tangents, node.args)], node.attr)

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        return self.transposed(node, gradient)


class _Reshape(Linear):
    def build(self, args: Sequence[Expr], attr: Shape) -> Expr:
        (x,) = args
        x = x.args[0] if x.op is self else x
        return x if x.shape == attr else self.node((x,), attr)


class _Broadcast(Linear):
    def build(self, args: Sequence[Expr], attr: Shape) -> Expr:
        (x,) = args
        spread = self.node((x.args[0] if x.op is self else x,), attr)
        return reshape(x, attr) if spread.size == x.size else spread


class _Sum(Linear):
    """Over the axes in `attr`, which stay with a length of 1."""

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        (x,) = args
        if sorted(set(attr)) != list(attr) or not set(attr) <= set(range(len(x.shape))):
            raise ValueError(f"axes {attr} cannot be summed in the shape {x.shape}")
        return tuple(1 if axis in attr else size for axis, size in enumerate(x.shape))

    def build(self, args: Sequence[Expr], attr: Shape) -> Expr:
        axes = [axis for axis in attr if args[0].shape[axis] != 1]
        return self.node(args, axes) if axes else args[0]


class _Largest(_Sum):
    """The largest element along the axes. It serves as the shift of a softmax, which cancels, so it is a constant."""

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return None


def _along(axis: int, *bounds: int) -> tuple[slice, ...]:
    """From the start, step and count of a slice."""
    start, step, count = bounds
    stop = start + step * count
    return *[slice(None)] * (axis + 1), slice(start, stop if stop >= 0 else None, step)


def _broadcast(shape: Shape, x: Any) -> Any:
    padded = x.reshape(len(x), *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:])
    return np.broadcast_to(padded, (len(x), *shape))


def _scatter(attr: Shape, x: Any) -> Any:
    axis, *bounds, length = attr
    out = np.zeros((*x.shape[: axis + 1], length, *x.shape[axis + 2 :]), x.dtype)
    out[_along(axis, *bounds)] = x
    return out


def _split(node: Expr, g: Expr) -> list[Expr]:
    (axis,) = node.attr
    starts = np.cumsum([0, *(arg.shape[axis] for arg in node.args)]).tolist()
    return [part(g, axis, start, 1, arg.shape[axis]) for start, arg in zip(starts, node.args)]


RESHAPE = _Reshape(
    "reshape",
    lambda shape, x: x.reshape(len(x), *shape),
    lambda node, g: [reshape(g, node.args[0].shape)],
)
BROADCAST = _Broadcast("broadcast", _broadcast, lambda node, g: [sum_to(g, node.args[0].shape)])
TRANSPOSE = Linear(
    "transpose",
    lambda order, x: x.transpose(0, *(axis + 1 for axis in order)),
    lambda node, g: [transpose(g, np.argsort(node.attr).tolist())],
)
SLICE: Linear = Linear(
    "slice",
    lambda attr, x: x[_along(*attr)],
    lambda node, g: [UNSLICE.node((g,), (*node.attr, node.args[0].shape[node.attr[0]]))],
)
#: A slice put back in its place, among zeros.
UNSLICE: Linear = Linear("unslice", _scatter, lambda node, g: [part(g, *node.attr[:4])])
CONCAT = Linear("concat", lambda attr, *parts: np.concatenate(parts, attr[0] + 1), _split)
SUM = _Sum(
    "sum",
    lambda axes, x: x.sum(tuple(axis + 1 for axis in axes), keepdims=True),
    lambda node, g: [broadcast(g, node.args[0].shape)],
)
LARGEST = _Largest(
    "largest",
    lambda axes, x: np.fmax.reduce(x, tuple(axis + 1 for axis in axes), keepdims=True),
    lambda node, g: [None],
)
#: Those that combine the elements along some axes.
ALONG_AXES = (SUM, LARGEST)


def reshape(x: Expr, shape: Sequence[int]) -> Expr:
    return RESHAPE.build((x,), tuple(shape))


def unshaped(x: Expr) -> Expr:
    """`x` without a reshape, which moves no element."""
    return unshaped(x.args[0]) if x.op is RESHAPE else x


def broadcast(x: Expr, shape: Sequence[int]) -> Expr:
    return x if x.shape == tuple(shape) else BROADCAST.build((x,), tuple(shape))


def transpose(x: Expr, order: Sequence[int]) -> Expr:
    """Joins two transposes into one, and makes one that moves only axes of length 1 a reshape."""
    shape = [x.shape[axis] for axis in order]
    long_axes = _long_axes(x.shape)
    moves = [long_axes.index(axis) for axis in order if axis in long_axes]
    inner = unshaped(x)
    if inner.op is TRANSPOSE and _lengths(inner.shape) == _lengths(x.shape):
        x = inner.args[0]
        earlier = [_long_axes(x.shape).index(axis) for axis in inner.attr if x.shape[axis] != 1]
        moves = [earlier[axis] for axis in moves]
    if moves != sorted(moves):
        x = TRANSPOSE.node((reshape(x, _lengths(x.shape)),), moves)
    return reshape(x, shape)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _lengths(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def with_axes(x: Expr, count: int) -> Expr:
    """`x` with axes of length 1 in front, as broadcasting adds them."""
    return reshape(x, (1,) * (count - len(x.shape)) + x.shape)


def part(x: Expr, axis: int, start: int, step: int, count: int) -> Expr:
    if x.op is BROADCAST and axis in broadcast_axes(x.args[0].shape, x.shape):
        return broadcast(x.args[0], (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    whole = (start, step, count) == (0, 1, x.shape[axis])
    return x if whole else SLICE.node((x,), (axis, start, step, count))


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    return parts[0] if len(parts) == 1 else CONCAT.node(parts, (axis,))


def sum_over(x: Expr, axes: Iterable[int]) -> Expr:
    return SUM.build((x,), tuple(sorted(axes)))


def broadcast_axes(small: Shape, large: Shape) -> list[int]:
    """The axes of `large` along which an array of the shape `small` repeats."""
    padded = (1,) * (len(large) - len(small)) + small
    return [axis for axis, size in enumerate(large) if padded[axis] != size]


def sum_to(x: Expr, shape: Shape) -> Expr:
    """The transpose of broadcasting from `shape`."""
    return reshape(sum_over(x, broadcast_axes(shape, x.shape)), shape)


def zeros(shape: Shape) -> Expr:
    return broadcast(constant(0), shape)


def filled_with(x: Expr) -> float | None:
    """The number in every element of `x`, if it is a constant one."""
    while x.op in (RESHAPE, BROADCAST):
        x = x.args[0]
    return number(x)


def flat(x: Expr) -> Expr:
    return reshape(x, (math.prod(x.shape),))
