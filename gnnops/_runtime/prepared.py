"""Prepared calls. On a small graph a function's checks and reshapes cost more than its kernel, so a graph
remembers what they came to for each combination of shapes, types and options.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import Owned, capturing
from gnnops._graph.topology import Topology
from gnnops._runtime.adapters import DESCRIBERS, FINDERS, library_of
from gnnops._runtime.binding import picker
from gnnops._runtime.execute import keep, prepare_launch
from gnnops._runtime.graph_state import GraphState
from gnnops._runtime.libraries import EagerLibrary
from gnnops._runtime.rehearsal import Placeholder, Rehearsal, UnpreparableError

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MOST_CALLS = 64  # that a graph keeps
_UNSEEN = object()


class PreparedCall:
    """A public function as one launch."""

    def __init__(self, xp: EagerLibrary, rehearsal: Rehearsal, result: Any, arguments: int) -> None:
        self._is_tuple = type(result) is tuple
        results = result if self._is_tuple else (result,)
        names = {x.source for x in results if type(x) is Placeholder and isinstance(x.source, str)}
        if rehearsal.applied is None or len(names) != len(results):
            raise UnpreparableError("a result that is not an output of the operator")
        op, topology, inputs, signature = rehearsal.applied
        if not isinstance(topology, Topology):
            raise UnpreparableError("an operator without a graph")
        self._xp, self._topology = xp, topology
        given = {name: x for name, x in zip(op.input_names, inputs) if x is not None}
        shapes = {name: x.source_shape for name, x in given.items()} | {x.source: x.shape for x in results}
        self._launch = prepare_launch(xp, rehearsal.backend, op, topology, signature, shapes)
        # An input is picked from the arguments, followed by the constants, followed by what the makers give.
        # On a GPU an array of the graph's is not among the constants, as each call's stream has to wait for it.
        self._owned: list[Any] = [x.source for x in given.values() if _is_host_constant(x)]
        self._constants = tuple(owned.on(xp) for owned in self._owned)
        self._makers: list[Callable[[Sequence[Any]], Array]] = []
        positions = []
        for x in given.values():
            if isinstance(x.source, int) and not x.is_cast:
                positions.append(x.source)
            elif _is_host_constant(x):
                positions.append(arguments + self._owned.index(x.source))
            else:
                positions.append(arguments + len(self._constants) + len(self._makers))
                self._makers.append(_maker(xp, x.source, x.dtype if x.is_cast else None))
        self._inputs = picker(positions)
        outputs = list(self._launch.bound.outputs)
        #: Each result's position among the outputs, and the type to cast it to.
        self._results = [(outputs.index(x.source), x.dtype if x.is_cast else None) for x in results]
        self._is_first_output = not self._is_tuple and self._results == [(0, None)]

    def run(self, arguments: tuple[Any, ...]) -> Any:
        """Takes all the function's arguments, in the order given. Gives None where the function has to run."""
        xp = self._xp
        if not xp.can_launch():
            return None
        arguments += self._constants
        for make in self._makers:
            arguments = (*arguments, make(arguments))
        outputs = xp.launch(self._launch, self._topology, self._inputs(arguments))
        if outputs is None:
            return None
        if self._is_first_output:
            return outputs[0]
        results = [outputs[at] if dtype is None else xp.astype(outputs[at], dtype) for at, dtype in self._results]
        return tuple(results) if self._is_tuple else results[0]


def _is_host_constant(x: Placeholder) -> bool:
    return isinstance(x.source, Owned) and x.source.library.device == "cpu" and not x.is_cast


def _maker(xp: EagerLibrary, source: Any, dtype: str | None) -> Callable[[Sequence[Any]], Array]:
    def make(arguments: Sequence[Any]) -> Array:
        if isinstance(source, int):
            x = arguments[source]
        elif isinstance(source, Owned):
            x = source.on(xp)
        else:
            x = source()
        return x if dtype is None else xp.astype(x, dtype)

    return make


def _prepare(
    function: Callable[..., Any], xp: EagerLibrary, arguments: Sequence[Any], keywords: Sequence[str]
) -> PreparedCall:
    rehearsal = Rehearsal(xp)
    placeholders = [rehearsal.placeholder(x, at) if type(x) in FINDERS else x for at, x in enumerate(arguments)]
    positional = len(placeholders) - len(keywords)
    try:
        result = function(*placeholders[:positional], **dict(zip(keywords, placeholders[positional:])))
        return PreparedCall(xp, rehearsal, result, len(arguments))
    finally:
        rehearsal.applied = None  # breaks the cycle between the rehearsal and its placeholders


def prepared(function: _Function) -> _Function:
    """For a function whose first argument is a graph. Calls that are not one operator run as they are."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values()) if kwargs else args
        try:
            described = [function, *kwargs]
            for x in arguments[1:]:
                described.append(DESCRIBERS[type(x)](x))
            key = tuple(described)
            ready = args[0]._calls.get(key, _UNSEEN)
        except KeyError:
            # A call must take the same route the first time as later, or `checkpoint` would find other tensors saved.
            return (call if _can_describe(arguments[1:]) else function)(*args, **kwargs)
        except (IndexError, AttributeError, RuntimeError):  # no known graph, or a tensor without a shape
            ready = None
        if ready is _UNSEEN:
            ready = _first_call(function, args[0], key, arguments, tuple(kwargs))
        result = None if ready is None else ready.run(arguments)
        return function(*args, **kwargs) if result is None else result

    return cast(_Function, call)


def _can_describe(arguments: Sequence[Any]) -> bool:
    """Introduces any new type of array to its adapter first."""
    for x in arguments:
        if type(x) not in DESCRIBERS and type(x) not in FINDERS:
            with contextlib.suppress(TypeError, ValueError):  # the function refuses these under their own names
                library_of(x)
    return all(type(x) in DESCRIBERS for x in arguments)


def _first_call(
    function: Callable[..., Any], graph: GraphState, key: Any, arguments: Sequence[Any], keywords: Sequence[str]
) -> PreparedCall | None:
    libraries = {FINDERS[type(x)](x) for x in arguments if type(x) in FINDERS}
    xp = libraries.pop() if len(libraries) == 1 else None
    if not isinstance(xp, EagerLibrary) or xp.device != graph._structure.device or not xp.can_launch():
        return None
    if capturing(xp):  # what a function derives from the graph then is valid only inside that capture
        return None
    try:
        ready = _prepare(function, xp, arguments, keywords)
    except (TypeError, ValueError):
        return None  # the function raises this again, about the real arguments
    except (UnpreparableError, AttributeError):
        ready = None
    assert graph._calls is not None
    keep(graph._calls, key, ready, _MOST_CALLS)
    return ready
