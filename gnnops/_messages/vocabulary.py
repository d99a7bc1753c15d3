"""The functions that a message is written with. Each takes a message's values or numbers."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gnnops._compiler.expr import axes, integers, reductions, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.functions import FUNCTIONS
from gnnops._compiler.expr.leaves import SEED, positions, row_number
from gnnops._compiler.expr.nodes import Expr, walk
from gnnops._messages.feeds import Seed
from gnnops._messages.operands import applied, current_trace, expr_of, moved
from gnnops._messages.values import Value
from gnnops._operators.declarations import DST, EDGE, ONE
from gnnops._operators.dropout import dropout_scalars
from gnnops._runtime import checks

_Operand = Value | float


def _on_values(name: str) -> Callable[..., Value]:
    build = FUNCTIONS[name]

    def option(x: Any) -> Any:
        return x if x is None or isinstance(x, bool | str) else expr_of(x)

    def function(m: _Operand, *args: Any, **kwargs: Any) -> Value:
        return Value(build(expr_of(m), *map(option, args), **{key: option(x) for key, x in kwargs.items()}))

    if isinstance(build, ops.Elementwise):
        function.__name__ = function.__qualname__ = name
        function.__doc__ = f"Elementwise, as PyTorch's `{name}`."
        return function
    return functools.wraps(build)(function)


#: `exp`, `relu`, `gelu` and the others that the compiler offers, by name.
OFFERED = {name: _on_values(name) for name in FUNCTIONS}


def stop_gradient(m: _Operand) -> Value:
    """`m`, as a constant for derivatives."""
    return Value(moved(ops.stop_gradient, m))


def where(condition: _Operand, a: _Operand, b: _Operand) -> Value:
    """`a` where `condition` is not 0, and otherwise `b`. The other one gets a gradient of 0."""
    return Value(moved(functools.partial(ops.where, expr_of(condition)), a, b))


def maximum(a: _Operand, b: _Operand) -> Value:
    """Elementwise. On a tie each gets half of the gradient."""
    return Value(applied(ops.maximum, a, b))


def minimum(a: _Operand, b: _Operand) -> Value:
    """Elementwise. On a tie each gets half of the gradient."""
    return Value(applied(ops.minimum, a, b))


def clip(m: Value, low: _Operand | None = None, high: _Operand | None = None) -> Value:
    """`m`, kept between the bounds that are given. On a bound it keeps its gradient."""
    m = m if low is None else where(m < low, low, m)
    return m if high is None else where(m > high, high, m)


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
    words = current_trace().input(feed, ONE, SEED, (2,))
    low, high = (shapes.reshape(shapes.part(words, 0, at, 1, 1), ()) for at in range(2))
    noise = ops.noise(low, high, row_number(rows_of(x)), positions.node((), x.shape))
    threshold, scale = map(expr_of, dropout_scalars(p).values())
    return Value(ops.mul(x, ops.where(ops.less(noise, threshold), 0, scale)))


@functools.lru_cache(maxsize=4096)
def rows_of(x: Expr) -> int:
    """A reduced value has a row for each target. Any other has one for each edge."""
    return DST if x.rows == DST and any(map(reductions.is_reduction, walk([x]))) else EDGE


def broadcast_to(m: _Operand, shape: Sequence[int]) -> Value:
    """`m`, repeated as NumPy would to fill `shape`."""
    return Value(moved(lambda x: shapes.broadcast(x, np.broadcast_shapes(shape)), m))  # type: ignore[arg-type]


def concat(values: Sequence[Value], axis: int = -1) -> Value:
    """Joins values along an axis, by default the last."""

    def joined(*parts: Expr) -> Expr:
        return shapes.concat(parts, normalize_axis_index(axis, len(parts[0].shape)))

    return Value(moved(joined, *_listed(values)))


def stack(values: Sequence[_Operand], axis: int = 0) -> Value:
    """Joins values of one shape along a new axis, by default the first."""

    def stacked(*parts: Expr) -> Expr:
        new = normalize_axis_index(axis, len(parts[0].shape) + 1)
        return shapes.concat([shapes.reshape(x, (*x.shape[:new], 1, *x.shape[new:])) for x in parts], new)

    return Value(moved(stacked, *_listed(values)))


def _listed(values: Any) -> Sequence[Any]:
    if not isinstance(values, list | tuple) or not values:
        raise TypeError(f"values is {values!r}; expected a list or a tuple of at least one value")
    return values


def degree() -> Value:
    """The number of edges that enter the target. It is a reduced value."""
    return Value(reductions.degree(DST))


def softmax(s: Value, axis: int | None = None) -> Value:
    """Over each target's edges, for each element by itself, where a score of -inf gets weight 0; or along `axis`."""
    if axis is None:
        return Value(reductions.softmax.node((expr_of(s),)))
    return Value(axes.softmax(expr_of(s), normalize_axis_index(axis, s.ndim)))


def layer_norm(m: Value, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5) -> Value:
    """Centres `m` and divides it by its deviation, along the last axis. Then it scales and shifts it."""
    normalize_axis_index(-1, m.ndim)
    scale, shift = (None if x is None else expr_of(x) for x in (weight, bias))
    return Value(axes.layer_norm(expr_of(m), scale, shift, expr_of(eps)))


def cross(a: Value, b: Value, axis: int = -1) -> Value:
    """The cross product of the 3-vectors along `axis`."""
    count = max(a.ndim, b.ndim)
    left, right = (shapes.with_axes(expr_of(x), count) for x in (a, b))
    return Value(axes.cross(left, right, normalize_axis_index(axis, count)))


def einsum(subscripts: str, *operands: Value | np.ndarray) -> Value:
    """NumPy's `einsum` within one edge. One operand may be a NumPy array: a constant, whose zeros cost nothing."""
    values = tuple(_Constant.of(x) if isinstance(x, np.ndarray) else expr_of(x) for x in operands)
    return Value(_einsum(subscripts, values))


class _Constant(NamedTuple):
    """A NumPy array by its contents, since the function runs again at every call."""

    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, x: np.ndarray) -> _Constant:
        if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
            raise ValueError(f"the constant of an einsum has type {x.dtype} or is not finite; expected finite reals")
        return cls(x.shape, x.astype(np.float64).tobytes())


@functools.lru_cache(maxsize=256)
def _einsum(subscripts: str, operands: tuple[Any, ...]) -> Expr:
    inputs, output = axes.subscripts_of(subscripts, [len(x.shape) for x in operands])
    constants = [at for at, x in enumerate(operands) if isinstance(x, _Constant)]
    if not constants:
        return axes.einsum(inputs, output, *operands)
    if len(constants) > 1:
        raise ValueError(f"an einsum has {len(constants)} NumPy operands; expected one, such as their np.einsum")
    (at,) = constants
    table = np.frombuffer(operands[at].data).reshape(operands[at].shape)
    return axes.sparse_einsum([inputs.pop(at), *inputs], output, table, *operands[:at], *operands[at + 1 :])


def reduce(m: _Operand, how: str = "sum", initial: _Operand | None = None) -> Value:
    """Reduces `m` over each target's edges. A target with none gets 0, or -inf from "logsumexp".

    Args:
        how: "sum", "mean", "max", "min", "var", "std" or "logsumexp". The earliest edge wins a tie, and takes the
            whole gradient. "var" and "std" are those of the population, and "std" has gradient 0 where it is 0.
        initial: with "max" and "min", a number or a value of the target that joins the reduction. It wins ties.
    """
    checks.choice("how", how, tuple(_REDUCTIONS))
    reduced = Value(applied(_REDUCTIONS[how], m, exact=_exactly(how)))
    if initial is None:
        return reduced
    if how not in ("max", "min"):
        raise ValueError(f"initial was given with how={how!r}; expected 'max' or 'min'")
    if expr_of(initial).rows not in (DST, ONE):
        raise ValueError("initial differs from edge to edge; expected a number, or a Shared, Dst or reduced value")
    stands = reduced <= initial if how == "max" else reduced >= initial
    is_nan = Value(applied(ops.unequal, initial, initial))
    return where(stands | is_nan | (degree() == 0), initial, reduced)


def _exactly(how: str) -> Callable[[integers.Integer], integers.Integer] | None:
    words = integers.REDUCTIONS.get(how)
    return words and (lambda x: integers.Integer(*(word(DST, *x) for word in words)))  # type: ignore[return-value]


def _variance(x: Expr) -> Expr:
    return ops.ratio(reductions.squared_deviations_of(DST, x), reductions.degree(DST))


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
