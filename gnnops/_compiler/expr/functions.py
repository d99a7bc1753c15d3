"""The functions that front ends offer, under PyTorch's names.

Each entry of `FUNCTIONS` is a function of `gnnops.messages`, and capture fuses PyTorch's function of that name. It
takes expressions, and after them its options. A new one is an entry here, or a `_function` row of `operations.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.operations import FUNCTIONS

_Option = Expr | float
#: Whole powers up to this one are written out as products.
MOST_FACTORS = 8


def _offered(function: Callable[..., Expr]) -> Callable[..., Expr]:
    FUNCTIONS[function.__name__] = function
    return function


@_offered
def square(m: Expr) -> Expr:
    """`m * m`."""
    return ops.mul(m, m)


@_offered
def reciprocal(m: Expr) -> Expr:
    """`1 / m`."""
    return ops.div(1, m)


@_offered
def leaky_relu(m: Expr, negative_slope: _Option = 0.01) -> Expr:
    """`m` where it is positive, and otherwise `negative_slope * m`."""
    return ops.mul(m, ops.where(ops.less(0, m), 1, negative_slope))


@_offered
def elu(m: Expr, alpha: _Option = 1.0) -> Expr:
    """`m` where it is positive, and otherwise `alpha * (e ** m - 1)`."""
    positive = ops.less(0, m)
    return ops.where(positive, m, ops.mul(alpha, ops.expm1(ops.where(positive, 0, m))))


@_offered
def silu(m: Expr) -> Expr:
    """`m * sigmoid(m)`."""
    return ops.mul(m, ops.sigmoid(m))


@_offered
def softplus(m: Expr, beta: _Option = 1.0, threshold: _Option = math.inf) -> Expr:
    """`log(1 + e ** (beta * m)) / beta`, or `m` where `beta * m` is above `threshold`."""
    scaled = ops.mul(m, beta)
    smooth = ops.softplus(m) if scaled is m else ops.div(ops.softplus(scaled), beta)
    return smooth if threshold == math.inf else ops.where(ops.less(threshold, scaled), m, smooth)


@_offered
def gelu(m: Expr, approximate: bool | str = False) -> Expr:
    """`m` times the normal distribution function of `m`; with `approximate` (True or "tanh"), its form with tanh."""
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; expected True, False, 'tanh' or 'none'")
    if approximate in (True, "tanh"):
        cubic = ops.add(m, ops.mul(0.044715, power(m, 3)))
        return ops.mul(m, ops.sigmoid(ops.mul(math.sqrt(8 / math.pi), cubic)))
    return ops.mul(m, ops.mul(0.5, ops.erfc(ops.mul(m, -math.sqrt(0.5)))))


def is_written_out(exponent: object) -> bool:
    """Whether `power` takes this exponent as it is, and not as an input of the kernel."""
    return type(exponent) is int and abs(exponent) <= MOST_FACTORS


def power(base: Expr, exponent: Expr | int) -> Expr:
    if isinstance(exponent, Expr):
        return (ops.power_by if exponent.size == 1 else ops.power)(base, exponent)
    if exponent == 0:
        return ops.power_by(base, 0)
    whole = ops.product([base] * abs(exponent))
    return whole if exponent > 0 else ops.div(1, whole)
