"""The elementwise functions of an expression: how PyTorch computes each, and how a message does."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from gnnops import messages as M

from .. import _modes


class Function(NamedTuple):
    """Both take the operands, and then the options. In a message, truth is 1 and falsehood 0."""

    in_torch: Callable[..., Any]
    in_message: Callable[..., Any]


def _truth(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: M.where(test(a, b), 1.0, 0.0)


def _has_gradient_at_bound() -> bool:
    """Whether `clamp` gives a gradient to a value that equals its bound. PyTorch 2.13 does, and 2.16 does not."""
    with _modes.suspended(), torch.enable_grad():
        clamped: Any = torch.zeros((), device="cpu", requires_grad=True).clamp_min(0)
        return bool(clamped.grad_fn(torch.ones_like(clamped)))  # `backward` would start autograd's threads


_is_clamped = operator.lt if _has_gradient_at_bound() else operator.le


def _elu(x: Any, alpha: float) -> Any:
    return M.where(x > 0, x, alpha * M.expm1(M.where(x > 0, 0.0, x)))


def _softplus(x: Any, beta: float, threshold: float) -> Any:
    return M.where(x * beta > threshold, x, M.softplus(x * beta) / beta)


COMPARISONS = {
    "gt": Function(torch.gt, _truth(lambda a, b: a > b)),
    "ge": Function(torch.ge, _truth(lambda a, b: a >= b)),
    "lt": Function(torch.lt, _truth(lambda a, b: a < b)),
    "le": Function(torch.le, _truth(lambda a, b: a <= b)),
    "eq": Function(torch.eq, _truth(lambda a, b: a == b)),
    "ne": Function(torch.ne, _truth(lambda a, b: a != b)),
}

UNARY = {
    "neg": Function(torch.neg, lambda x: -x),
    "abs": Function(torch.abs, abs),
    "square": Function(torch.square, lambda x: x * x),
    "reciprocal": Function(torch.reciprocal, lambda x: 1 / x),
    "silu": Function(functional.silu, M.silu),
    **{
        name: Function(getattr(torch, name), getattr(M, name))
        for name in "exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid erf relu".split()  # noqa: SIM905
    },
}

FUNCTIONS = {
    **COMPARISONS,
    **UNARY,
    "add": Function(lambda a, b: a + b, lambda a, b: a + b),
    "sub": Function(lambda a, b: a - b, lambda a, b: a - b),
    "mul": Function(lambda a, b: a * b, lambda a, b: a * b),
    "div": Function(lambda a, b: a / b, lambda a, b: a / b),
    "power": Function(torch.pow, lambda x, exponent: x**exponent),
    "maximum": Function(torch.maximum, M.maximum),
    "minimum": Function(torch.minimum, M.minimum),
    "at_least": Function(torch.clamp_min, lambda x, low: M.where(_is_clamped(x, low), low, x)),
    "at_most": Function(torch.clamp_max, lambda x, high: M.where(_is_clamped(high, x), high, x)),
    "where": Function(torch.where, lambda test, a, b: M.where(test != 0, a, b)),
    "leaky_relu": Function(functional.leaky_relu, lambda x, slope: M.where(x > 0, x, x * slope)),
    "elu": Function(functional.elu, _elu),
    "softplus": Function(functional.softplus, _softplus),
    "gelu": Function(lambda x, how: functional.gelu(x, approximate=how), lambda x, how: M.gelu(x, approximate=how)),
    "widen": Function(lambda x, dtype: x.to(dtype), lambda x, dtype: x),
}
