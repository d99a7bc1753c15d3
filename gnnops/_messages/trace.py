"""Runs a message's function on symbolic values, and turns what it did into a plan."""

from __future__ import annotations

import functools
import inspect
import linecache
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gnnops._compiler.expr.integers import Integer
from gnnops._compiler.expr.leaves import INDEX, PLACE, STORED, lookup, read, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, Shape, Unsupported, walk
from gnnops._compiler.expr.products import store
from gnnops._compiler.schedule.fused import plan_of
from gnnops._compiler.schedule.steps import Plan
from gnnops._messages.feeds import Argument, Feed, Index, Word
from gnnops._messages.operands import TRACE, Trace, expr_of, needs_digits
from gnnops._messages.values import Dst, Edge, Lookup, PerType, Shared, Src, Value
from gnnops._messages.vocabulary import rows_of
from gnnops._operators.declarations import DST, EDGE, ONE, SRC
from gnnops._runtime.adapters import DESCRIBERS

Role = type[Value] | Lookup

ROWS: dict[Any, int] = {Src: SRC, Dst: DST, Edge: EDGE, Shared: ONE}


class Seen(NamedTuple):
    """All that a trace knows of an argument."""

    shape: Shape
    kind: int
    #: An array's type; or "int", "float" or "bool" for a number.
    dtype: str


class Situation(NamedTuple):
    """All that a trace knows of a call."""

    #: None for an argument that is None.
    arguments: tuple[Seen | None, ...]
    #: The features' type.
    dtype: str
    on_gpu: bool


class Result(NamedTuple):
    shape: Shape
    #: None for an integer, which the plan gives as two words.
    dtype: str | None


class Traced(NamedTuple):
    """Two runs of the function give equal ones unless a Python value that it reads has changed."""

    plan: Plan
    feeds: tuple[Feed, ...]
    results: tuple[Result, ...]
    is_tuple: bool
    #: The type in which the plan takes its features.
    dtype: str


DESCRIBERS[Traced] = lambda traced: traced


def trace(function: Callable[..., Any], roles: Sequence[Role], situation: Situation) -> Traced:
    state = Trace([Argument(position, role is Shared) for position, role in enumerate(roles)])
    token = TRACE.set(state)
    try:
        values = [seen and _value(state, at, roles[at], seen) for at, seen in enumerate(situation.arguments)]
        returned = function(*values)
        outcomes = tuple([(expr_of(value), value._integer) for value in _as_values(returned)])
        plan, results, has_float64 = _planned(outcomes, situation)
    except RecursionError:
        raise Unsupported("the message is nested too deeply for Python's recursion limit") from None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        if "'Value' does not support ufuncs" in str(error):
            error.args = ("the message calls a function of NumPy's; use the functions of gnnops.messages",)
        _locate(error, function)
        raise
    finally:
        TRACE.reset(token)
    if any(state.wholes.values()):
        roots = tuple(x for floats, integer in outcomes for x in integer or (floats,))
        state.needs_float64 |= needs_digits(roots, tuple(state.wholes.items()))
    dtype = "float64" if has_float64 or state.needs_float64 else situation.dtype
    return Traced(plan, tuple(state.feeds), results, isinstance(returned, tuple | list), dtype)


@functools.lru_cache(maxsize=4096)
def _planned(
    outcomes: tuple[tuple[Expr, Integer | None], ...], situation: Situation
) -> tuple[Plan, tuple[Result, ...], bool]:
    """The plan, its results, and whether it reads float64."""
    stores = []
    for floats, integer in outcomes:
        rows = rows_of(floats)
        stores += [store(word, rows, INDEX) for word in integer] if integer else [store(floats, rows, STORED)]

    def float_types(roots: Sequence[Expr], enters: Callable[[Expr], bool] = lambda node: True) -> set[str]:
        slots = {slot_of(node) for node in walk(roots, enters) if node.op is read}
        arguments = (seen for slot, seen in enumerate(situation.arguments) if seen and slot in slots)
        return {seen.dtype for seen in arguments if "float" in seen.dtype and seen.dtype != "float"}

    def result(floats: Expr, integer: Integer | None) -> Result:
        is_float64 = float_types([floats], lambda node: not getattr(node.op, "is_test", False)) == {"float64"}
        return Result(floats.shape, None if integer else "float64" if is_float64 else situation.dtype)

    results = tuple(result(*outcome) for outcome in outcomes)
    return plan_of(tuple(stores), situation.on_gpu), results, "float64" in float_types(stores)


def _value(state: Trace, position: int, role: Role, seen: Seen) -> Value:
    rows, index = ROWS.get(role, TABLE), None
    if rows == TABLE:
        feed = Index() if role is PerType else Index(role.position)  # type: ignore[union-attr]
        slots = [slot for slot, other in enumerate(state.feeds) if type(other) is Index and other == feed]
        index = read(slots[0], EDGE, PLACE, ()) if slots else state.input(feed, EDGE, PLACE)

    def at_edge(array: Expr) -> Expr:
        return lookup(array, index) if index else array

    floats = at_edge(read(position, rows, seen.kind, seen.shape))
    if seen.dtype in ("int", "float"):
        state.numbers.add(position)
    if "int" in seen.dtype or seen.dtype == "bool":
        state.wholes[position] = seen.dtype not in ("int", "bool")
    if "int" not in seen.dtype and not seen.dtype.startswith("key"):
        return Value(floats, is_flag=seen.dtype == "bool")
    words = (state.input(Word(is_high, position, role is Shared), rows, INDEX, seen.shape) for is_high in (False, True))
    value = Value(Integer(*map(at_edge, words)), floats)
    value._argument = position if role is Shared else None
    return value


def _as_values(returned: Any) -> Sequence[Value]:
    values = returned if isinstance(returned, tuple | list) else (returned,)
    if not values or not all(isinstance(value, Value) for value in values):
        raise TypeError(f"the message returns {returned!r}; expected one of its values, or a tuple of them")
    return values


def _locate(error: Exception, function: Callable[..., Any]) -> None:
    """Adds the user's last line in the traceback to the error's message, or else where the function starts."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return
    line = next((line for name, line in reversed(frames) if name == code.co_filename), code.co_firstlineno)
    place = (
        f'  File "{code.co_filename}", line {line}\n    {linecache.getline(code.co_filename, line).strip()}'.rstrip()
    )
    if error.args == (str(error),):
        error.args = (f"{error}\n{place}",)
    else:
        error.add_note(place)
