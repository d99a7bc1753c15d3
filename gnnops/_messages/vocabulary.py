"""The functions that a message is written with. Each takes a message's values or numbers."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import reductions, shapes
from gnnops._compiler.expr.leaves import SEED, positions, read, row_number
from gnnops._compiler.expr.nodes import Expr, walk
from gnnops._functions import checks
from gnnops._messages.feeds import Seed
from gnnops._messages.values import Value, current_trace, expr_of
from gnnops._operators.declarations import DST, EDGE, ONE
from gnnops._operators.dropout import dropout_scalars

_Operand = Value | float


def _unary(op: ops.Elementwise, meaning: str) -> Callable[[_Operand], Value]:
    def function(m: _Operand) -> Value:
        return Value(op(expr_of(m)))

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Elementwise: {meaning}."
    return function


exp = _unary(ops.exp, "`e ** m`")
expm1 = _unary(ops.expm1, "`e ** m - 1`, exact near 0")
log = _unary(ops.log, "the natural logarithm")
log1p = _unary(ops.log1p, "`log(1 + m)`, exact near 0")
sqrt = _unary(ops.sqrt, "the square root")
rsqrt = _unary(ops.rsqrt, "`1 / sqrt(m)`")
sin = _unary(ops.sin, "the sine")
cos = _unary(ops.cos, "the cosine")
tanh = _unary(ops.tanh, "the hyperbolic tangent")
erf = _unary(ops.erf, "the error function")
sign = _unary(ops.sign, "-1, 0 or 1")
sigmoid = _unary(ops.sigmoid, "`1 / (1 + e ** -m)`")
softplus = _unary(ops.softplus, "`log(1 + e ** m)`")
relu = _unary(ops.relu, "`maximum(m, 0)`, with gradient 0 at 0")
stop_gradient = _unary(ops.stop_gradient, "`m`, as a constant for derivatives")


def where(condition: _Operand, a: _Operand, b: _Operand) -> Value:
    """`a` where `condition` is not 0, and otherwise `b`. The other one gets a gradient of 0."""
    return Value(ops.where(expr_of(condition), expr_of(a), expr_of(b)))


def maximum(a: _Operand, b: _Operand) -> Value:
    """Elementwise. On a tie each gets half of the gradient."""
    return Value(ops.maximum(expr_of(a), expr_of(b)))


def minimum(a: _Operand, b: _Operand) -> Value:
    """Elementwise. On a tie each gets half of the gradient."""
    return Value(ops.minimum(expr_of(a), expr_of(b)))


def clip(m: Value, low: _Operand | None = None, high: _Operand | None = None) -> Value:
    """`m`, kept between the bounds that are given. On a bound it keeps its gradient."""
    m = m if low is None else where(m < low, low, m)
    return m if high is None else where(m > high, high, m)


def leaky_relu(m: Value, negative_slope: _Operand = 0.01) -> Value:
    """`m` where it is positive, and otherwise `negative_slope * m`."""
    return m * where(m > 0, 1, negative_slope)


def elu(m: Value, alpha: _Operand = 1.0) -> Value:
    """`m` where it is positive, and otherwise `alpha * (e ** m - 1)`."""
    return where(m > 0, m, alpha * expm1(where(m > 0, 0, m)))


def silu(m: Value) -> Value:
    """`m * sigmoid(m)`."""
    return m * sigmoid(m)


def gelu(m: Value, approximate: bool | str = False) -> Value:
    """`m` times the normal distribution function of `m`; with `approximate` (True or "tanh"), its form with tanh."""
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; expected True, False, 'tanh' or 'none'")
    if approximate in (True, "tanh"):
        return m * sigmoid(math.sqrt(8 / math.pi) * (m + 0.044715 * m**3))
    return m * (0.5 * Value(ops.erfc(expr_of(m * -math.sqrt(0.5)))))


def dropout(m: Value, p: float, seed: Value | int | None = None) -> Value:
    """Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`.

    Each edge has its own mask; a reduced value has one for each target.

    Args:
        seed: a Shared argument that holds an int, a one-element integer array or a JAX key. An int that is written
            here is the same at every call. Without one, each call draws a seed from the array library's generator.
    """
    x, p = expr_of(m), checks.number("p", p, 0, 1)
    if isinstance(seed, Value) and seed._argument is not None:
        feed = Seed(position=seed._argument)
    elif seed is None or (isinstance(seed, numbers.Integral) and not isinstance(seed, bool)):
        feed = Seed(value=None if seed is None else int(seed))
    else:
        raise TypeError(f"seed is {seed!r}; expected an int, or a Shared argument that holds an integer or a JAX key")
    if p == 0:
        return m
    feeds = current_trace().feeds
    words = read(len(feeds), ONE, SEED, (2,))
    feeds.append(feed)
    low, high = (shapes.reshape(shapes.part(words, 0, at, 1, 1), ()) for at in range(2))
    noise = ops.noise(low, high, row_number(rows_of(x)), positions.node((), x.shape))
    threshold, scale = dropout_scalars(p).values()
    return Value(ops.mul(x, ops.where(ops.less(noise, threshold), 0, scale)))


def rows_of(x: Expr) -> int:
    """A reduced value has a row for each target. Any other has one for each edge."""
    return DST if x.rows == DST and any(map(reductions.is_reduction, walk([x]))) else EDGE


def broadcast_to(m: _Operand, shape: Sequence[int]) -> Value:
    """`m`, repeated as NumPy would to fill `shape`."""
    return Value(shapes.broadcast(expr_of(m), np.broadcast_shapes(shape)))  # type: ignore[arg-type]


def concat(values: Sequence[Value], axis: int = -1) -> Value:
    """Joins values along an axis, by default the last."""
    parts = _parts(values)
    return Value(shapes.concat(parts, normalize_axis_index(axis, len(parts[0].shape))))


def stack(values: Sequence[_Operand], axis: int = 0) -> Value:
    """Joins values of one shape along a new axis, by default the first."""
    parts = _parts(values)
    axis = normalize_axis_index(axis, len(parts[0].shape) + 1)
    return Value(shapes.concat([shapes.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis))


def _parts(values: Any) -> list[Expr]:
    if not isinstance(values, list | tuple) or not values:
        raise TypeError(f"values is {values!r}; expected a list or a tuple of at least one value")
    return [expr_of(value) for value in values]


def degree() -> Value:
    """The number of edges that enter the target. It is a reduced value."""
    return Value(reductions.degree(DST))


def softmax(s: Value) -> Value:
    """Over each target's edges, for each element by itself. A score of -inf gets weight 0."""
    return Value(reductions.softmax.node((expr_of(s),)))


def reduce(m: _Operand, how: str = "sum", initial: _Operand | None = None) -> Value:
    """Reduces `m` over each target's edges. A target with none gets 0, or -inf from "logsumexp".

    Args:
        how: "sum", "mean", "max", "min", "var", "std" or "logsumexp". The earliest edge wins a tie, and takes the
            whole gradient. "var" and "std" are those of the population, and "std" has gradient 0 where it is 0.
        initial: with "max" and "min", a number or a value of the target that joins the reduction. It wins ties.
    """
    checks.choice("how", how, tuple(_REDUCTIONS))
    reduced = _REDUCTIONS[how](expr_of(m))
    if initial is None:
        return Value(reduced)
    if how not in ("max", "min"):
        raise ValueError(f"initial was given with how={how!r}; expected 'max' or 'min'")
    first = expr_of(initial)
    if first.rows not in (DST, ONE):
        raise ValueError("initial differs from edge to edge; expected a number, or a Shared, Dst or reduced value")
    stands = ops.at_most(reduced, first) if how == "max" else ops.at_most(first, reduced)
    contested = ops.where(ops.equal(first, first), ops.where(stands, first, reduced), first)
    return Value(ops.where(ops.less(0, reductions.degree(DST)), contested, first))


def _variance(x: Expr) -> Expr:
    return ops.ratio(reductions.scatter_of(DST, x), reductions.degree(DST))


def _deviation(x: Expr) -> Expr:
    return ops.root(_variance(x))


def _logsumexp(x: Expr) -> Expr:
    mass = reductions.mass_of(x)
    empty = ops.equal(mass, 0)
    return ops.where(empty, -math.inf, ops.add(reductions.top_of(DST, x), ops.log(ops.where(empty, 1, mass))))


_REDUCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "sum": lambda x: reductions.sum_of(DST, x),
    "mean": lambda x: reductions.mean_of(DST, x),
    "max": lambda x: reductions.max_of(DST, x),
    "min": lambda x: reductions.min_of(DST, x),
    "var": _variance,
    "std": _deviation,
    "logsumexp": _logsumexp,
}
