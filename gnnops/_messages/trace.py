"""Runs a message's function on symbolic values, and turns what it did into a plan."""

from __future__ import annotations

import inspect
import linecache
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gnnops._compiler.expr.leaves import PLACE, STORED, lookup, read
from gnnops._compiler.expr.nodes import TABLE, Expr, Shape, Unsupported
from gnnops._compiler.expr.products import store
from gnnops._compiler.rewrite import rewrites
from gnnops._compiler.schedule.fused import operator_for
from gnnops._compiler.schedule.scheduler import schedule
from gnnops._compiler.schedule.steps import Plan
from gnnops._messages.feeds import Argument, Feed, Index
from gnnops._messages.values import TRACE, Dst, Edge, Lookup, PerType, Shared, Src, Trace, Value, expr_of
from gnnops._messages.vocabulary import rows_of
from gnnops._operators.declarations import DST, EDGE, ONE, SRC

Role = type[Value] | Lookup

ROWS: dict[Any, int] = {Src: SRC, Dst: DST, Edge: EDGE, Shared: ONE}


class Seen(NamedTuple):
    """All that a trace knows of an argument."""

    shape: Shape
    kind: int
    #: Whether it could be a seed.
    is_integer: bool


class Traced(NamedTuple):
    plan: Plan
    feeds: Sequence[Feed]
    #: `store`s, before any rewrite.
    results: Sequence[Expr]
    is_tuple: bool


def trace(function: Callable[..., Any], roles: Sequence[Role], arguments: Sequence[Seen | None]) -> Traced:
    """An argument that is None reaches the function as None."""
    state = Trace([Argument(position) for position in range(len(roles))])
    token = TRACE.set(state)
    try:
        values = [seen and _value(state, at, role, seen) for at, (role, seen) in enumerate(zip(roles, arguments))]
        returned = function(*values)
        exprs = list(map(expr_of, _as_values(returned)))
        results = [store(x, rows_of(x), STORED) for x in exprs]
        plan = schedule(rewrites.rewrite(results), operator_for)
    except RecursionError:
        raise Unsupported("the message is nested too deeply for Python's recursion limit") from None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        if "'Value' does not support ufuncs" in str(error):
            error.args = ("the message calls a function of NumPy's; use the functions of gnnops.messages",)
        _locate(error, function)
        raise
    finally:
        TRACE.reset(token)
    return Traced(plan, state.feeds, results, isinstance(returned, tuple | list))


def _value(state: Trace, position: int, role: Role, seen: Seen) -> Value:
    if role in ROWS:
        is_seed = role is Shared and seen.is_integer
        return Value(read(position, ROWS[role], seen.kind, seen.shape), position if is_seed else None)
    feed = Index() if role is PerType else Index(role.position)  # type: ignore[union-attr]
    slots = [slot for slot, other in enumerate(state.feeds) if type(other) is Index and other == feed]
    if not slots:
        slots.append(len(state.feeds))
        state.feeds.append(feed)
    return Value(lookup(read(position, TABLE, seen.kind, seen.shape), read(slots[0], EDGE, PLACE, ())))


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
