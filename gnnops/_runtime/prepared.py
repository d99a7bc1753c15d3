"""Prepared calls. On a small graph a function's checks and reshapes cost more than its kernel, so a graph
remembers what they came to for each combination of shapes, types and options.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import capturing
from gnnops._runtime.adapters import DESCRIBERS, FINDERS, library_of
from gnnops._runtime.binding import picker
from gnnops._runtime.execute import keep, prepare_launch
from gnnops._runtime.graph_state import GraphState
from gnnops._runtime.libraries import EagerLibrary
from gnnops._runtime.rehearsal import LibraryStep, OperatorStep, Rehearsal, UnpreparableError

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MOST_CALLS = 64  # that a graph keeps
_UNSEEN = object()


class _Action(NamedTuple):
    #: Takes the arrays that `pick` gives. A launch gives None for those that it does not fit after all.
    run: Callable[[Sequence[Array]], Any]
    pick: Callable[[Sequence[Array]], Sequence[Array]]
    #: The slot of its array, or those of its arrays.
    place: int | slice


class PreparedCall:
    """A public function as its launches, and the library calls between them."""

    def __init__(self, xp: EagerLibrary, rehearsal: Rehearsal, result: Any, arguments: int) -> None:
        self._xp = xp
        self._is_tuple = type(result) is tuple
        returned = result if self._is_tuple else (result,)
        results = [rehearsal.add_slot(None) if x is None else rehearsal.slot_of(x) for x in returned]
        read = {slot for step in rehearsal.steps if isinstance(step, LibraryStep) for slot in step.inputs}
        #: The arguments that may reach no launch, which would check their device.
        self._unchecked = [slot for slot in read.union(results) if slot < arguments]
        self._pick_results = picker(results) if self._is_tuple else operator.itemgetter(*results)
        self._steps = [_bound(xp, rehearsal, step) for step in rehearsal.steps]
        self._owned = rehearsal.constants
        #: What the slots after the arguments hold at first.
        self._rest = tuple(
            self._owned[slot].on(xp) if slot in self._owned else None
            for slot in range(arguments, len(rehearsal.shapes))
        )
        places = [step.place for step in self._steps]
        is_usual = len(places) == 1 and isinstance(places[0], slice) and places[0].start == results[0]
        #: The usual call is one launch, and gives its first output.
        self._only_step = self._steps[0] if is_usual and not self._is_tuple else None

    def run(self, arguments: tuple[Any, ...]) -> Any:
        """Takes all the function's arguments, in the order given. Gives None where the function has to run."""
        if not self._xp.can_launch():
            return None
        if self._only_step:
            run, pick, _ = self._only_step
            made = run(pick(arguments + self._rest))
            return made and made[0]
        for position in self._unchecked:
            x = arguments[position]
            if FINDERS[type(x)](x) is not self._xp:
                return None
        slots = [*arguments, *self._rest]
        for run, pick, place in self._steps:
            made = run(pick(slots))
            if made is None:
                return None
            slots[place] = made
        return tuple(self._pick_results(slots)) if self._is_tuple else self._pick_results(slots)


def _bound(xp: EagerLibrary, rehearsal: Rehearsal, step: LibraryStep | OperatorStep) -> _Action:
    if isinstance(step, LibraryStep):
        return _Action(step.function, picker(step.inputs), step.output)
    operands = {name: rehearsal.shapes[slot] for name, slot in (step.inputs | step.outputs).items()}
    shapes = {name: shape for name, shape in operands.items() if shape is not None}
    launch = prepare_launch(xp, rehearsal.backend, step.op, step.topology, step.signature, shapes)
    launch.backward_calls = {}
    first = min(step.outputs.values())
    run = functools.partial(xp.launch, launch, step.topology)
    return _Action(run, picker(list(step.inputs.values())), slice(first, first + len(step.outputs)))


def _prepare(
    function: Callable[..., Any], xp: EagerLibrary, arguments: Sequence[Any], keywords: Sequence[str]
) -> PreparedCall:
    rehearsal = Rehearsal(xp, len(arguments))
    placeholders = [rehearsal.argument(x, at) if type(x) in FINDERS else x for at, x in enumerate(arguments)]
    positional = len(placeholders) - len(keywords)
    result = function(*placeholders[:positional], **dict(zip(keywords, placeholders[positional:])))
    return PreparedCall(xp, rehearsal, result, len(arguments))


def prepared(function: _Function) -> _Function:
    """For a function whose first argument is a graph. Calls that a rehearsal cannot follow run as they are."""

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
