"""Prepared calls. On a small graph a function's checks and reshapes cost more than its kernel, so a graph
remembers what they came to for each combination of shapes, types and options.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import capturing
from gnnops._backends.selection import host_choice
from gnnops._graph.topology import Topology
from gnnops._operators.base import Named
from gnnops._runtime.adapters import DESCRIBERS, FINDERS
from gnnops._runtime.execute import prepare_launch
from gnnops._runtime.graph_state import GraphState
from gnnops._runtime.libraries import EagerLibrary
from gnnops._runtime.planner import Placeholder, Planner, UnplannableError

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MOST_CALLS = 64  # that a graph keeps
_UNSEEN = object()


class PreparedCall:
    """A public function as one launch. It takes the function's arguments after the graph, in the order given."""

    def __init__(self, xp: EagerLibrary, planner: Planner, result: Any) -> None:
        self._is_tuple = type(result) is tuple
        results = result if self._is_tuple else (result,)
        names = {x.source for x in results if type(x) is Placeholder and isinstance(x.source, str)}
        if planner.applied is None or len(names) != len(results):
            raise UnplannableError("a result that is not an output of the operator")
        op, topology, inputs, signature = planner.applied
        if not isinstance(topology, Topology):
            raise UnplannableError("an operator without a graph")
        self._xp, self._topology = xp, topology
        self._launch = prepare_launch(xp, op, topology, signature, {x.source: x.shape for x in results})
        # Placeholders refer to their planner, which refers to them. Only plain values are kept.
        self._inputs = [(x.source, x.dtype if x.is_cast else None) for x in inputs if x is not None]
        self._results = [(x.source, x.shape, x.dtype if x.is_cast else None) for x in results]

    def __call__(self, arguments: Sequence[Any]) -> Any:
        xp, inputs = self._xp, []
        for source, dtype in self._inputs:
            x = arguments[source] if type(source) is int else source()  # type: ignore[operator]
            inputs.append(x if dtype is None else xp.astype(x, dtype))
        outputs = xp.launch(self._launch, self._topology, inputs) or self._apply(inputs)
        results = [outputs[name] if to is None else xp.astype(outputs[name], to) for name, _, to in self._results]
        return tuple(results) if self._is_tuple else results[0]

    def _apply(self, inputs: Sequence[Array]) -> Named:
        """For a framework that has to see the operator and its operands' own shapes."""
        xp, launch = self._xp, self._launch
        named = {name: xp.reshape(x, launch.operand_shape(name)) for name, x in zip(launch.bound.inputs, inputs)}
        outputs = xp.apply(launch.op, self._topology, *map(named.get, launch.op.input_names))
        by_name = dict(zip(launch.op.output_names, outputs))
        return {name: xp.reshape(by_name[name], shape) for name, shape, _ in self._results}


def _prepare(
    function: Callable[..., Any], xp: EagerLibrary, graph: GraphState, arguments: Sequence[Any], keywords: Sequence[str]
) -> PreparedCall:
    planner = Planner(xp)
    planned = [planner.placeholder(x, at) if type(x) in FINDERS else x for at, x in enumerate(arguments)]
    positional = len(planned) - len(keywords)
    try:
        result = function(graph, *planned[:positional], **dict(zip(keywords, planned[positional:])))
        return PreparedCall(xp, planner, result)
    finally:
        planner.applied = None  # breaks the cycle between the planner and its placeholders


def prepared(function: _Function) -> _Function:
    """For a function whose first argument is a graph. Calls that are not one operator run as they are."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            calls = args[0]._calls
            arguments = (*args[1:], *kwargs.values())
            key = (function, host_choice(), *kwargs, *[DESCRIBERS[type(x)](x) for x in arguments])
            ready = calls.get(key, _UNSEEN)
        except (IndexError, AttributeError, KeyError, RuntimeError):  # no known graph, or an unusual argument
            ready = None
        if ready is _UNSEEN:
            ready = _first_call(function, args[0], key, arguments, tuple(kwargs))
        return function(*args, **kwargs) if ready is None else ready(arguments)

    return cast(_Function, call)


def _first_call(
    function: Callable[..., Any], graph: GraphState, key: Any, arguments: Sequence[Any], keywords: Sequence[str]
) -> PreparedCall | None:
    libraries = {FINDERS[type(x)](x) for x in arguments if type(x) in FINDERS}
    xp = libraries.pop() if len(libraries) == 1 else None
    # What a function derives from the graph during a capture is valid only inside that capture.
    if not isinstance(xp, EagerLibrary) or capturing(xp):
        return None
    try:
        ready = _prepare(function, xp, graph, arguments, keywords)
    except (TypeError, ValueError):
        return None  # the function raises this again, about the real arguments
    except UnplannableError:
        ready = None
    assert graph._calls is not None
    if len(graph._calls) >= _MOST_CALLS:
        graph._calls.clear()
    graph._calls[key] = ready
    return ready
