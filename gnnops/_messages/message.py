"""`gnnops.message`: a function of one edge as an operator on a graph."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import numbers
import re
import typing
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.dtypes import FLOATS, INTEGERS, accumulator
from gnnops._compiler.expr.leaves import REAL, STORED
from gnnops._compiler.schedule.steps import Context
from gnnops._functions import checks, derivatives
from gnnops._functions.graph import Graph, structure_of
from gnnops._functions.graph_types import own_types, traced_types, types_of
from gnnops._messages import description
from gnnops._messages.feeds import Argument, Index
from gnnops._messages.trace import Role, Seen, Traced, trace
from gnnops._messages.values import Dst, Edge, Lookup, PerType, Shared, Src
from gnnops._operators.base import Library
from gnnops._runtime.entry import FUNCTIONS, entry
from gnnops._runtime.prepared import prepared

_ROLES = {role.__name__: role for role in (Src, Dst, Edge, PerType, Shared)}
_COUNTS: dict[Any, str] = {Src: "num_src", Dst: "num_dst", Edge: "num_edges"}
_HALVES = ("float16", "bfloat16")
_serial = itertools.count()


class Message(Protocol):
    """What `message` returns."""

    def __call__(self, graph: Graph, /, *args: Any, **kwargs: Any) -> Any: ...

    def describe(self, graph: Graph, /, *args: Any, **kwargs: Any) -> str:
        """The passes of this call, what backward keeps, and whatever is stored for each edge. It runs nothing."""

    def stored(self, graph: Graph, /, *args: Any, **kwargs: Any) -> tuple[tuple[Shape, str], ...]:
        """The shape and the reason of each value that this call stores for an edge and does not return."""


def message(function: Callable[..., Any]) -> Message:
    """Compiles a function of one edge into an operator, `op(graph, *arguments)`.

    Each parameter is annotated `Src`, `Dst`, `Edge`, `PerType` or `Shared`, from `gnnops.messages`, and the function
    computes with that module. A reduced result is `[num_dst, ...]`, and any other is `[E, ...]`. The function is traced
    once for each combination of trailing shapes and types, so the Python values that it reads are fixed then.
    """
    if not callable(function):
        raise TypeError(f"function is {function!r}; expected a function, as in @gnnops.message")
    parameters = list(inspect.signature(function).parameters.values())
    roles = [_role_of(parameter) for parameter in parameters]
    by_name = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    @functools.wraps(function)
    def positional(*values: Any) -> Any:
        count = len(values) - len(by_name)
        return function(*values[:count], **dict(zip(by_name, values[count:])))

    return _operator(_Definition(positional if by_name else function, parameters, roles))


def define(function: Callable[..., Any], roles: Sequence[Role]) -> Message:
    """`message` for a function of `*values` with no annotations."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return _operator(
        _Definition(function, [inspect.Parameter(f"argument{at}", kind) for at in range(len(roles))], roles)
    )


def _role_of(parameter: inspect.Parameter) -> Role:
    if parameter.name == "graph" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"the message has the parameter {parameter}; expected named ones, and the graph only in calls")
    if parameter.name == "self":
        raise TypeError("the message is a method; expected a function, which takes a module's parameters as Shared")
    given = parameter.annotation
    if isinstance(given, str):  # as under `from __future__ import annotations`
        roles = [_ROLES[word] for word in re.findall(r"\w+", given) if word in _ROLES]
    else:
        roles = [role for role in _ROLES.values() if role is given or role in typing.get_args(given)]
    if len(roles) != 1:
        found = "no annotation" if given is parameter.empty else f"the annotation {given!r}"
        raise TypeError(
            f"the parameter {parameter.name} has {found}; expected one of gnnops.messages' {', '.join(_ROLES)}"
        )
    return roles[0]


def _is_number(x: Any) -> bool:
    return isinstance(x, numbers.Real | np.bool_) or type(x).__name__ == "SymInt"


class _Definition:
    def __init__(
        self, function: Callable[..., Any], parameters: list[inspect.Parameter], roles: Sequence[Role]
    ) -> None:
        self.function, self.roles, self.names = function, tuple(roles), [parameter.name for parameter in parameters]
        graph = inspect.Parameter("graph", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        loosened = [p.replace(kind=max(p.kind, graph.kind), annotation=p.empty) for p in parameters]
        self.signature = inspect.Signature([graph, *loosened])
        self._takes_all_by_position = all(p.kind is graph.kind for p in loosened)
        self._traced = functools.cache(functools.partial(trace, function, self.roles))

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Context, Traced, list[Any]]:
        """Checks a call. Its arguments come back in order, with the arrays as those of one library."""
        if kwargs or len(args) != len(self.names) + 1 or not self._takes_all_by_position:
            if args:  # if the graph was left out, or a module took its place, that is the mistake to name
                structure_of(args[0])
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = list(bound.arguments.values())
        graph, *arguments = args
        structure = structure_of(graph)
        named = {
            name: None if role is Shared and _is_number(x) else x
            for name, role, x in zip(self.names, self.roles, arguments)
        }
        arrays = {**named, "the graph's types": traced_types(graph) if PerType in self.roles else None}
        xp = graph._library
        if any(x is not None for x in arrays.values()):
            xp, accepted = checks.arrays(structure, arrays)
            arguments = [given if x is None else x for given, x in zip(arguments, accepted)]
        types = [None if named[name] is None else xp.dtype(x) for name, x in zip(self.names, arguments)]
        dtype = self._dtype(types)
        seen = tuple([self._seen(graph, at, arguments, types[at], dtype) for at in range(len(arguments))])
        return Context(xp, structure, dtype), self._traced(seen), arguments

    def _dtype(self, types: Sequence[str | None]) -> str:
        """The type of the results: that of the features. Weights, scores and parameters may have another."""
        floats = [(name, role, dtype) for name, role, dtype in zip(self.names, self.roles, types) if dtype in FLOATS]
        with_rows = [found for found in floats if found[1] is not Shared]
        for first, _, half in (found for found in with_rows if found[2] in _HALVES):
            for name, _, dtype in with_rows:
                if dtype not in (half, "float32"):
                    raise TypeError(f"{name} has type {dtype}; expected {half}, like {first}, or float32")
            return half
        deciding = [found for found in with_rows if found[1] is not Edge] or with_rows or floats
        return "float64" if any(dtype == "float64" for _, _, dtype in deciding) else "float32"

    def _seen(self, graph: Graph, at: int, arguments: Sequence[Any], found: str | None, dtype: str) -> Seen | None:
        name, role, x = self.names[at], self.roles[at], arguments[at]
        if found is None:
            return None if x is None else Seen((), REAL, not isinstance(x, float | np.floating | bool))
        is_integer = found in INTEGERS or (role is Shared and found.startswith("key"))
        if not (is_integer or found in FLOATS or found == "bool"):
            raise TypeError(f"{name} has type {found}; expected floats, integers or booleans")
        if role in _COUNTS:
            checks.shape(name, x, f"[{_COUNTS[role]}, ...]", getattr(graph, _COUNTS[role]), ...)
        elif role is PerType:
            checks.shape(name, x, "[num_types, ...]", types_of(graph, f"the PerType argument {name}").count, ...)
        elif isinstance(role, Lookup):
            checks.shape(name, x, "[rows, ...]", None, ...)
        shape = tuple(map(int, x.shape if role is Shared else x.shape[1:]))
        is_stored = role is not Shared and (found == dtype or dtype not in _HALVES)
        return Seen(shape, STORED if is_stored else REAL, is_integer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context, traced, arguments = self.bind(args, kwargs)
        graph = args[0] if args else kwargs["graph"]
        arrays = {slot: self._fed(context, graph, traced.feeds[slot], arguments) for slot in traced.plan.inputs}
        made = traced.plan.run(context, arrays)
        results = [context.xp.reshape(x, (x.shape[0], *y.shape)) for x, y in zip(made, traced.results)]
        return tuple(results) if traced.is_tuple else results[0]

    def _fed(self, context: Context, graph: Graph, feed: Any, arguments: Sequence[Any]) -> Array:
        """An array as plans take it."""
        xp = context.xp
        x: Array = None if feed.position is None else arguments[feed.position]
        if type(feed) is Index:
            return xp.reshape(self._index(xp, graph, feed, x), (context.graph.num_edges, 1, 1))
        if type(feed) is not Argument:
            return checks.seed(xp, feed.value if x is None else x)
        wide = accumulator(context.dtype)
        if _is_number(x):
            return xp.full((1, 1, 1), x, wide)
        if self.roles[feed.position] is Shared:
            return xp.reshape(xp.astype(x, wide), (1, 1, math.prod(x.shape)))
        x = x if xp.dtype(x) == context.dtype else xp.astype(x, wide)
        return xp.reshape(x, (x.shape[0], 1, math.prod(x.shape[1:])))

    def _index(self, xp: Library, graph: Graph, feed: Index, x: Array) -> Array:
        if feed.position is None:
            return own_types(xp, types_of(graph, "a PerType argument"))
        checks.indices(xp, self.names[feed.position], x)
        return xp.astype(x, "int32")


def _operator(definition: _Definition) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return definition(*args, **kwargs)

    def describe(*args: Any, **kwargs: Any) -> str:
        context, traced, _ = definition.bind(args, kwargs)
        return description.describe(context, traced, definition.names)

    def stored(*args: Any, **kwargs: Any) -> tuple[tuple[Shape, str], ...]:
        return description.stored(*definition.bind(args, kwargs)[:2])

    functools.update_wrapper(call, definition.function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    name = f"{call.__qualname__}#{next(_serial)}"
    operator: Any = entry(prepared(call), name)
    weakref.finalize(operator, FUNCTIONS.pop, name)
    operator.__signature__, operator.describe, operator.stored = definition.signature, describe, stored
    derivatives.admit(operator)
    return operator
