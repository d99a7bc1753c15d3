"""`gnnops.message`: a function of one edge as an operator on a graph."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import typing
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.dtypes import FLOATS, INTEGERS
from gnnops._compiler.expr.leaves import REAL, STORED
from gnnops._compiler.schedule.steps import Context
from gnnops._functions import derivatives
from gnnops._graph.graph import Graph, structure_of
from gnnops._graph.types import traced_types, types_of
from gnnops._messages import description
from gnnops._messages.feeds import Call, is_number
from gnnops._messages.trace import Role, Seen, Situation, Traced, trace
from gnnops._messages.values import Dst, Edge, Lookup, PerType, Shared, Src
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.adapters import DESCRIBERS
from gnnops._runtime.entry import FUNCTIONS, WATCHED, Watched, entry
from gnnops._runtime.execute import keep
from gnnops._runtime.prepared import prepared
from gnnops._structure.topology import Topology

_ROLES = {role.__name__: role for role in (Src, Dst, Edge, PerType, Shared)}
_COUNTS: dict[Any, str] = {Src: "num_src", Dst: "num_dst", Edge: "num_edges"}
_HALVES = ("float16", "bfloat16")
_MOST_REMEMBERED = 256  # kinds of call, for each message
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
    computes with that module. A reduced result is `[num_dst, ...]`, and any other is `[E, ...]`. The function runs at
    every call, on values without contents, so it follows the Python values that it reads.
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


class _Definition:
    def __init__(
        self, function: Callable[..., Any], parameters: list[inspect.Parameter], roles: Sequence[Role]
    ) -> None:
        self.function, self.roles, self.names = function, tuple(roles), [parameter.name for parameter in parameters]
        graph = inspect.Parameter("graph", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        loosened = [p.replace(kind=max(p.kind, graph.kind), annotation=p.empty) for p in parameters]
        self.signature = inspect.Signature([graph, *loosened])
        self._takes_all_by_position = all(p.kind is graph.kind for p in loosened)
        #: What `_checked` found, by the arguments' shapes and types.
        self._checked_before: dict[Hashable, tuple[Library, Situation]] = {}
        #: For each situation met by a compiler, the different traces that it has given.
        self._compiled: dict[Situation, list[Traced]] = {}
        self._run = prepared(self._unprepared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        graph, *arguments = self._in_order(args, kwargs)
        try:
            key: Any = graph._structure.device, *[DESCRIBERS[type(x)](x) for x in arguments]
        except (KeyError, AttributeError, RuntimeError):  # no graph, or a traced or unusual array
            key = None
        if key not in self._checked_before:
            xp, arguments, situation = self._checked(graph, arguments)
            if key:
                keep(self._checked_before, key, (xp, situation), _MOST_REMEMBERED)
        else:
            xp, situation = self._checked_before[key]
        traced = trace(self.function, self.roles, situation)
        if not (key and isinstance(graph._structure, Topology)) and xp.name == "PyTorch":
            self._compiled.setdefault(situation, [traced])
        with xp.own_precision():
            return self._run(graph, traced, *arguments)

    def changes(self) -> str:
        """Tells apart the states of the Python values that compiled calls have read, for a compiler to guard."""
        found = []
        for at, (situation, traces) in enumerate(list(self._compiled.items())):
            traced = trace(self.function, self.roles, situation)
            traces += [] if traced in traces else [traced]
            found += [(at, traces.index(traced))] if traced != traces[0] else []
        return str(found)

    def planned(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Context, Traced]:
        graph, *arguments = self._in_order(args, kwargs)
        xp, _, situation = self._checked(graph, arguments)
        traced = trace(self.function, self.roles, situation)
        return Context(xp, graph._structure, traced.dtype), traced

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        if not kwargs and len(args) == len(self.names) + 1 and self._takes_all_by_position:
            return args
        if args:  # if the graph was left out, or a module took its place, that is the mistake to name
            structure_of(args[0])
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return list(bound.arguments.values())

    def _checked(self, graph: Graph, arguments: Sequence[Any]) -> tuple[Library, list[Any], Situation]:
        """The call's library, its arguments as that library's, and what the function will see of them."""
        structure = structure_of(graph)
        named = {
            name: None if role is Shared and is_number(x) else x
            for name, role, x in zip(self.names, self.roles, arguments)
        }
        arrays = {**named, "the graph's types": traced_types(graph) if PerType in self.roles else None}
        xp, arguments = graph._library, list(arguments)
        if any(x is not None for x in arrays.values()):
            xp, accepted = checks.arrays(structure, arrays)
            arguments = [given if x is None else x for given, x in zip(arguments, accepted)]
        types = [None if named[name] is None else xp.dtype(x) for name, x in zip(self.names, arguments)]
        dtype = self._dtype(types)
        seen = tuple([self._seen(graph, at, arguments, types[at], dtype) for at in range(len(arguments))])
        return xp, arguments, Situation(seen, dtype, xp.device != "cpu")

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
            return None if x is None else Seen((), REAL, _type_of_number(x))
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
        return Seen(shape, STORED if is_stored else REAL, found)

    def _unprepared(self, graph: Graph, traced: Traced, *given: Any) -> Any:
        xp, arguments, _ = self._checked(graph, given)
        has_float64 = xp.name != "JAX" or xp.index_type == "int64"
        context = Context(xp, graph._structure, traced.dtype if has_float64 else traced.dtype.replace("64", "32"))
        call = Call(context, graph, arguments, self.names)
        made = iter(traced.plan.run(context, {slot: traced.feeds[slot].array(call) for slot in traced.plan.inputs}))
        results = []
        for shape, dtype in traced.results:
            x = xp.astype(next(made), dtype) if dtype else _joined(xp.base, next(made), next(made))
            results.append((xp if dtype else xp.base).reshape(x, (x.shape[0], *shape)))
        return tuple(results) if traced.is_tuple else results[0]


def _type_of_number(x: Any) -> str:
    if isinstance(x, bool | np.bool_):
        return "bool"
    is_float = isinstance(x, float | np.floating) or (isinstance(x, int | np.uint64) and not -(2**63) <= x < 2**63)
    return "float" if is_float else "int"


def _joined(xp: Library, low: Array, high: Array) -> Array:
    """Integers from their words. JAX without 64-bit types keeps the low one, as its own arithmetic would."""
    if xp.index_type == "int32":
        return low
    return xp.astype(high, "int64") << 32 | xp.astype(low, "int64") & 0xFFFFFFFF


def _operator(definition: _Definition) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return definition(*args, **kwargs)

    def describe(*args: Any, **kwargs: Any) -> str:
        return description.describe(*definition.planned(args, kwargs), definition.names)

    def stored(*args: Any, **kwargs: Any) -> tuple[tuple[Shape, str], ...]:
        return description.stored(*definition.planned(args, kwargs))

    functools.update_wrapper(call, definition.function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    name = f"{call.__qualname__}#{next(_serial)}"
    operator: Any = entry(call, name)
    WATCHED[name] = Watched(definition.changes)
    weakref.finalize(operator, WATCHED.pop, name)
    weakref.finalize(operator, FUNCTIONS.pop, name)
    operator.__signature__, operator.describe, operator.stored = definition.signature, describe, stored
    derivatives.admit(operator)
    return operator
