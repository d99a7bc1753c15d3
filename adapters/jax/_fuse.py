"""`fuse` and `describe`."""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from gnnops.adapters._reports import Report, Row, warn_of_slower_code
from gnnops.adapters.jax._capture._program import Program
from gnnops.adapters.jax._capture._report import rows_of
from gnnops.adapters.jax._internals import eval_jaxpr
from gnnops.adapters.jax._library import default_library

_Function = TypeVar("_Function", bound=Callable[..., Any])
#: While `describe` runs, the rows that fused functions have reported.
_described: contextvars.ContextVar[list[Row] | None] = contextvars.ContextVar("described", default=None)


def fuse(function: _Function) -> _Function:
    """The same function, with its gathers and segment reductions fused. Also a decorator.

    It is traced at each call, so put `jax.jit` and `jax.grad` around it. Its arguments reach it as they are.
    """
    if not callable(function):
        raise TypeError(f"function is a {type(function).__name__}; expected a function, such as a Flax model's apply")

    @functools.wraps(function, updated=())
    def fused(*args: Any, **kwargs: Any) -> Any:
        # A method's object is an argument like any other.
        call = (
            (function.__func__, (function.__self__, *args), kwargs)
            if inspect.ismethod(function)
            else (function, args, kwargs)
        )
        nnx = sys.modules.get("flax.nnx")
        return _with_nnx_state(nnx, call) if nnx else _run(lambda: function(*args, **kwargs))

    return fused  # type: ignore[return-value]


def describe(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Report:
    """Calls `fuse(function)` once, and reports what became of each reduction."""
    rows: list[Row] = []
    token = _described.set(rows)
    try:
        fuse(function)(*args, **kwargs)
    finally:
        _described.reset(token)
    return Report(rows)


def _run(call: Callable[[], Any]) -> Any:
    """The arrays that `call` closes over become the constants of its jaxpr, and its other results pass by."""
    traced: list[Any] = []

    def arrays() -> list[Any]:
        leaves, tree = jax.tree.flatten(call())
        # No tracer may outlive its trace, and no leaf is None.
        traced.extend(([None if isinstance(x, jax.Array) else x for x in leaves], tree))
        return [x for x in leaves if isinstance(x, jax.Array)]

    closed = jax.make_jaxpr(arrays)()
    program = Program(closed, default_library())
    _report(program)
    made = iter(program.run() if program.fuses else eval_jaxpr(closed.jaxpr, closed.consts))
    leaves, tree = traced
    return tree.unflatten([next(made) if x is None else x for x in leaves])


def _report(program: Program) -> None:
    described = _described.get()
    inner = {(row.name, row.kind) for row in described or ()}  # a fused function inside this one spoke for these
    for row, is_loss in rows_of(program):
        if described is not None and (row.name, row.kind) not in inner:
            described.append(row)
        elif described is None and is_loss:
            warn_of_slower_code(f"the {row.kind} at {row.name}", row.reason or row.note)


def _with_nnx_state(nnx: Any, call: Any) -> Any:
    """An NNX object may change only in the trace that made it. So the function gets copies, as in `nnx.jit`."""

    def is_object(x: Any) -> bool:
        return isinstance(x, nnx.Pytree | nnx.Variable)

    tree: Any
    leaves, tree = jax.tree.flatten(call, is_object)
    objects = list(filter(is_object, leaves))
    definition, state = nnx.split(objects)

    def arrays_in(variable: Any) -> list[int]:
        return list(map(id, jax.tree.leaves(variable)))

    old = {path: arrays_in(variable) for path, variable in nnx.to_flat_state(state)}

    def with_copies() -> Any:
        copies = nnx.merge(definition, state, copy=True)
        each = iter(copies)
        function, args, kwargs = (
            tree.unflatten([next(each) if is_object(x) else x for x in leaves]) if objects else call
        )
        result = function(*args, **kwargs)
        return result, nnx.state(copies, lambda path, variable: arrays_in(variable) != old.get(path))

    result, changed = _run(with_copies)
    nnx.update(objects, changed)
    return result
