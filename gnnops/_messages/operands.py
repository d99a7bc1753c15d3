"""The operands of a message while its function runs, and the types that operations give them.

An operand is a float, or an integer that stays exact. It is a float as soon as it meets one.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from gnnops._compiler.expr import integers
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.integers import Integer
from gnnops._compiler.expr.leaves import INDEX, REAL, constant, lookup, read, slot_of
from gnnops._compiler.expr.nodes import Expr, Shape, Unsupported, walk
from gnnops._messages.feeds import Feed, Number, Word
from gnnops._operators.declarations import ONE

#: The most operations in a message, and the most elements of a value.
MOST_OPERATIONS, MOST_ELEMENTS = 1000, 2**24
#: These show the rounding of two large numbers that are close.
_CANCELLING = {ops.add, ops.sub, ops.less, ops.at_most, ops.equal, ops.unequal}
#: The elementwise operations that give whole numbers for whole numbers.
_KEEPING_WHOLE = {ops.add, ops.sub, ops.mul, ops.neg, ops.absolute, ops.sign, ops.relu}
_KEEPING_WHOLE |= {ops.maximum, ops.minimum, ops.where, ops.stop_gradient}


@dataclasses.dataclass
class Trace:
    """One run of a message's function."""

    #: For each slot, what fills it.
    feeds: list[Feed]
    #: The slots that hold Python's numbers.
    numbers: set[int] = dataclasses.field(default_factory=set)
    #: The slots that hold integers or booleans, and for each whether it is an array of integers, which may be large.
    wholes: dict[int, bool] = dataclasses.field(default_factory=dict)
    operations: int = 0
    #: Whether an integer met one of Python's floats, which float32 would round.
    needs_float64: bool = False

    def input(self, feed: Feed, rows: int, kind: int, shape: Shape = ()) -> Expr:
        self.feeds.append(feed)
        return read(len(self.feeds) - 1, rows, kind, shape)

    def number(self, value: float) -> Expr:
        self.numbers.add(len(self.feeds))
        if isinstance(value, int | np.integer):
            self.wholes[len(self.feeds)] = False
        return self.input(Number(float(value)), ONE, REAL)


TRACE: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


def current_trace() -> Trace:
    trace = TRACE.get()
    if trace is None:
        raise TypeError("a function of gnnops.messages was called outside a message; expected it under @gnnops.message")
    return trace


class Operand:
    """What `Value` holds: an expression of floats and, if the value is an integer, its exact form as well."""

    def __init__(self, value: Expr | Integer, floats: Expr | None = None, is_flag: bool = False) -> None:
        """An integer's `floats` are the nearest ones by default. A flag is a float that is 1 or 0."""
        self._integer = value if isinstance(value, Integer) else None
        self._expr: Expr = value if isinstance(value, Expr) else floats or integers.nearest_float(*value)
        self._is_flag = is_flag or getattr(self._expr.op, "is_test", False)
        self._trace = current_trace()
        self._trace.operations += 1
        if self._trace.operations > MOST_OPERATIONS:
            raise Unsupported(f"the message has more than {MOST_OPERATIONS} operations; expected at most that many")
        if self._expr.size > MOST_ELEMENTS:
            raise Unsupported(f"a value has the shape {self._expr.shape}; expected at most 2^24 elements for each edge")


def expr_of(x: Any) -> Expr:
    """A value or a number, as floats."""
    if isinstance(x, Operand):
        if x._trace is not TRACE.get():
            raise TypeError("a value of another call of a message is used here; expected one of this call's own")
        return x._expr
    if isinstance(x, int | np.bool_) and x in (0, 1):  # these simplify the expression, as in a sum that starts at 0
        return constant(float(x))
    if isinstance(x, numbers.Real):
        return current_trace().number(x)  # type: ignore[arg-type]
    if hasattr(x, "shape") or isinstance(x, list | tuple):
        current_trace()
        raise TypeError(
            f"the message uses an array ({type(x).__name__}) that is not one of its arguments; pass it as an argument "
            "annotated gnnops.messages.Shared"
        )
    raise TypeError(f"the message computes with {x!r}; expected one of its values or a number")


def _integer_of(x: Any) -> Integer | None:
    if isinstance(x, Operand):
        if x._integer or not x._is_flag:
            return x._integer
        return integers.where(x._expr, _integer_constant(1), _integer_constant(0))
    return _integer_constant(int(x)) if isinstance(x, numbers.Integral) and -(2**63) <= int(x) < 2**63 else None


def _integer_constant(value: int) -> Integer:
    low, high = (current_trace().input(Word(is_high, value=value), ONE, INDEX) for is_high in (False, True))
    return Integer(low, high)


def applied(
    function: Callable[..., Expr], *operands: Any, exact: Callable[..., Integer | Expr] | None = None
) -> Integer | Expr:
    """`function` of the operands as floats; or its `exact` form, if it has one and they are integers."""
    floats = [expr_of(x) for x in operands]
    exact = exact or integers.EXACT.get(function)
    if exact and any(isinstance(x, Operand) and x._integer for x in operands):
        whole = [_integer_of(x) for x in operands]
        if all(whole):
            return exact(*whole)
        if function is not ops.mul and any(map(_is_made_of_numbers, (x for x, n in zip(floats, whole) if not n))):
            current_trace().needs_float64 = True
    return function(*floats)


def moved(function: Callable[..., Expr], *operands: Any) -> Integer | Expr:
    """A `function` that only moves or picks elements, and so does the same to an integer's words."""

    def word_by_word(*whole: Integer) -> Integer:
        return Integer(*(function(*words) for words in zip(*whole)))

    return applied(function, *operands, exact=word_by_word)


def _is_made_of_numbers(x: Expr) -> bool:
    return all(slot_of(node) in current_trace().numbers for node in walk([x]) if node.op is read)


@functools.lru_cache(maxsize=4096)
def needs_digits(roots: tuple[Expr, ...], wholes: tuple[tuple[int, bool], ...]) -> bool:
    """Whether integers that had to become floats, as in `t.sum()`, are then added to others or compared with them.

    `wholes` are the items of `Trace.wholes`.
    """
    slots = dict(wholes)
    is_large: dict[Expr, bool] = {}  # has only the nodes that are whole numbers
    for node in walk(roots):
        args = node.args[1:] if node.op is ops.where else node.args[:1] if node.op is lookup else node.args
        takes_wholes = all(arg in is_large for arg in args)
        takes_large = takes_wholes and any(is_large[arg] for arg in args)
        if node.op in _CANCELLING and takes_large and constant(0) not in args:
            return True
        if node.op is read:
            if slot_of(node) in slots:
                is_large[node] = slots[slot_of(node)]
        elif node.op is integers.nearest_float or getattr(node.op, "is_test", False):
            is_large[node] = node.op is integers.nearest_float
        elif takes_wholes and (node.op in _KEEPING_WHOLE or not isinstance(node.op, ops.Elementwise)):
            is_large[node] = takes_large
    return False
