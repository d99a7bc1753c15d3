"""Exact integers. Kernels compute in floats, so an integer is a pair of words, with int64's arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.reductions import Reduction


class Integer(NamedTuple):
    low: Expr
    high: Expr


def _joined(low: Any, high: Any) -> Any:
    return np.int64(high) << 32 | np.int64(low) & 0xFFFFFFFF


def _on_pairs(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The NumPy form of a function of two integers, which takes their four words."""
    return lambda *words: function(_joined(*words[:2]), _joined(*words[2:]))


#: For each word: its name, and how NumPy takes it from an int64.
_WORDS: dict[str, Callable[[Any], Any]] = {"low": lambda x: x.astype(np.int32), "high": lambda x: x >> 32}


def _arithmetic(name: str, symbol: str, function: Callable[[Any, Any], Any]) -> Callable[[Integer, Integer], Integer]:
    def row(word: str) -> ops.Elementwise:
        cpp = f"{word}_word(joined({{0}}, {{1}}) {symbol} joined({{2}}, {{3}}))"
        numpy = _on_pairs(lambda a, b: _WORDS[word](function(a, b)))
        return ops.Elementwise(f"{name}_{word}", cpp, numpy, is_word=True)

    low, high = map(row, _WORDS)
    return lambda a, b: Integer(low(*a, *b), high(*a, *b))


add = _arithmetic("integer_add", "+", operator.add)
sub = _arithmetic("integer_sub", "-", operator.sub)
mul = _arithmetic("integer_mul", "*", operator.mul)

_less = ops.Elementwise(
    "integer_less",
    "(as_index({1}) < as_index({3})) | "
    "((as_index({1}) == as_index({3})) & (unsigned_order({0}) < unsigned_order({2})))",
    _on_pairs(operator.lt),
    is_test=True,
)
_equal = ops.Elementwise(
    "integer_equal",
    "(as_index({0}) == as_index({2})) & (as_index({1}) == as_index({3}))",
    _on_pairs(operator.eq),
    is_test=True,
)
nearest_float = ops.Elementwise("nearest_float", "nearest_float({0}, {1})", _joined)


def less(a: Integer, b: Integer) -> Expr:
    return _less(*a, *b)


def equal(a: Integer, b: Integer) -> Expr:
    return _equal(*a, *b)


def where(condition: Expr, a: Integer, b: Integer) -> Integer:
    return Integer(ops.where(condition, a.low, b.low), ops.where(condition, a.high, b.high))


def _reduction(how: str, function: np.ufunc, word: str) -> Reduction:
    def numpy(groups: Any, low: Any, high: Any) -> Any:
        return _WORDS[word](groups.exactly(function, _joined(low, high)))

    return Reduction(f"integer_{how}_{word}", 2, numpy, is_word=True)


#: Each as the reductions that give its low and its high word. A row without edges gives 0.
REDUCTIONS = {
    how: [_reduction(how, function, word) for word in _WORDS]
    for how, function in (("sum", np.add), ("max", np.maximum), ("min", np.minimum))
}

#: The operations on floats that integers have an exact form of.
EXACT: dict[Callable[..., Expr], Callable[..., Integer | Expr]] = {
    ops.add: add,
    ops.sub: sub,
    ops.mul: mul,
    ops.less: less,
    ops.at_most: lambda a, b: ops.equal(less(b, a), 0),
    ops.equal: equal,
    ops.unequal: lambda a, b: ops.equal(equal(a, b), 0),
    ops.maximum: lambda a, b: where(less(a, b), b, a),
    ops.minimum: lambda a, b: where(less(b, a), b, a),
}
