"""Decides whether a call is captured, and runs it."""

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._reports import warn_of_slower_code
from .. import _device, _internals, _modes
from .._edges.contents import one_call
from .._internals import tree_map_only
from . import _context, _saved, _state
from ._gathers import Capture
from ._lazy import Lazy, computed
from ._norms import keeping_norms
from ._state import Scope, current

TOO_SMALL = "the call is too small to gain"
_WIDE = 16  # a stored array of this many features or fewer is not reported


class Outcome(NamedTuple):
    """What one call did, for `describe`."""

    fused: bool
    reason: str | None


class _Rest:
    """After a call that fused nothing, the next hundred skip capture unless their arguments are larger."""

    def __init__(self, scope: Scope, tensors: list[Tensor]) -> None:
        growth = max(_state.LEAST_WORK / scope.work if scope.work else 0, 1.25)
        self.most_integers, self.most_floats = (size * growth for size in _sizes(tensors))
        #: Whether more edges could not bring the host's kernel for linear maps into play.
        self.is_settled, self.calls_left = scope.is_large or scope.is_on_gpu, 100

    def covers(self, tensors: list[Tensor]) -> bool:
        """Whether a call on these skips capture. A checkpoint's never does, since it must run the same way twice."""
        if current.outcomes is not None or torch.are_deterministic_algorithms_enabled() or _context.saving_hook():
            return False
        self.calls_left -= 1
        integers, floats = _sizes(tensors)
        if self.calls_left < 0 or integers > self.most_integers or floats > self.most_floats:
            return False
        return self.is_settled or not (_state.is_large({integers}) and _state.is_large(_edge_counts(tensors)))


class _History:
    """What the last call of each of an owner's methods left behind, in training and in evaluation."""

    def __init__(self) -> None:
        self.indices: dict[Any, Any] = {}
        self.rests: dict[Any, _Rest | None] = {}


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def obstacle() -> str | None:
    """Why no call can be captured now."""
    if _internals.jit_tracing():
        return "torch.jit or ONNX export is tracing it"
    if _internals.no_torch_function is contextlib.nullcontext:
        return "this release of PyTorch lacks a part that capture needs"
    if not _modes.is_direct(()):
        return "a tracer, a dispatch mode or a torch.func transform is in force"
    return "a CUDA graph is being recorded" if _device.is_capturing() else None


def report(owner: Any, fused: bool, reason: str | None = None) -> None:
    """Tells `describe`, if it is running, what a call did."""
    if current.outcomes is not None:
        current.outcomes.setdefault(owner, []).append(Outcome(fused, reason))


def _name_of(owner: Any) -> str:
    return type(owner).__name__ if isinstance(owner, torch.nn.Module) else getattr(owner, "__name__", "a function")


def warn_once(owner: Any, reason: str) -> None:
    """Says that a call took the slower way, unless `describe` is about to."""
    if current.outcomes is None:
        warn_of_slower_code(_name_of(owner), reason)


def warn_of_compiler(owner: Any) -> None:
    from .._compile import dynamo  # which imports Dynamo, and so must wait until that is in use

    dynamo.warn_while_compiling(_name_of(owner), "torch.compile or torch.export is tracing it")


def forget(owner: Any) -> None:
    """Frees the graphs that were kept for `owner`."""
    _histories.pop(owner, None)


def _tensors(values: Iterable[Any], found: list[Tensor]) -> list[Tensor]:
    """The tensors among a call's arguments, inside containers and PyG's `Data` too."""
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, dict):
            _tensors(value.values(), found)
        elif isinstance(value, tuple | list):
            _tensors(value, found)
        elif hasattr(type(value), "stores"):
            _tensors((item for store in value.stores for item in store.values()), found)
    return found


def _sizes(tensors: list[Tensor]) -> tuple[int, int]:
    integers = floats = 0
    for tensor in tensors:
        if tensor.is_floating_point():
            floats += tensor.numel()
        else:
            integers += tensor.numel()
    return integers, floats


def _edge_counts(tensors: list[Tensor]) -> set[int]:
    """The lengths of the edge lists among `tensors`, or else that of the longest index."""
    shapes = [tensor.shape for tensor in tensors if tensor.dtype in (torch.int64, torch.int32)]
    counts = {shape[1] for shape in shapes if len(shape) == 2 and shape[0] == 2}
    return counts or {max((shape[0] for shape in shapes if len(shape) == 1), default=0)}


def run(owner: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls `function`, a method of `owner` or `owner` itself, and fuses what it can."""
    if torch.compiler.is_compiling():
        warn_of_compiler(owner)
        return function(*args, **kwargs)
    if _state.is_running(owner):
        return function(*args, **kwargs)
    outer, current.owner = current.owner, owner
    try:
        history = _histories.get(owner) or _histories.setdefault(owner, _History())
        tensors = _tensors(kwargs.values(), _tensors(args, []))
        key = (function, getattr(owner, "training", False))
        if (rest := history.rests.get(key)) and rest.covers(tensors):
            return function(*args, **kwargs)
        if reason := obstacle():
            report(owner, False, reason)
            warn_once(owner, reason)
            return function(*args, **kwargs)
        scope = Scope(owner, tensors, _edge_counts(tensors))
        with one_call(), keeping_norms(owner, function):
            result = _captured(scope, function, args, kwargs)
        history.indices[key] = scope.indices
        history.rests[key] = None if scope.launches or scope.has_mapped else _Rest(scope, tensors)
        _conclude(scope)
        return result
    finally:
        current.owner = outer


def _captured(scope: Scope, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    _internals.unscript_for(Lazy)
    outer, current.scope = current.scope, scope
    try:
        with contextlib.nullcontext() if _context.in_force(Capture) else Capture():
            result = function(*args, **kwargs)
        # What outlives the call is computed now, while nothing that it reads can have changed.
        for reference in scope.lazies:
            if (lazy := reference()) is not None and lazy.value is None:
                computed(lazy, "a per-edge result is kept or returned")
    finally:
        current.scope = outer
        _saved.release(scope)
    if any(reference() is not None for reference in scope.lazies):
        if isinstance(scope.owner, torch.nn.Module):
            state = vars(scope.owner)
            state.update({name: _settled(value) for name, value in state.items() if isinstance(value, Lazy)})
        result = tree_map_only(Lazy, _settled, result)
    return result


def _settled(lazy: Lazy) -> Tensor:
    """The ordinary tensor, unless the lazy one must stay to refuse a request for its gradient."""
    return lazy if lazy.bypassed or lazy.value is None else computed(lazy, "")


def _conclude(scope: Scope) -> None:
    widest = max(scope.stored, key=scope.stored.__getitem__, default=None)
    if scope.launches:
        report(scope.owner, True, widest if widest and scope.stored[widest] > _WIDE else None)
    elif widest:
        report(scope.owner, False, widest)
        if scope.work >= _state.LEAST_WORK:
            warn_once(scope.owner, widest)
    elif scope.work or scope.indices:
        report(scope.owner, False, "it scatters nothing that it gathered" if scope.indices else TOO_SMALL)
    else:
        report(scope.owner, False, "it gathers no features along edges that outnumber the nodes")


def run_fused(layer: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls a `forward` that is already written on the operators, and so has nothing to capture."""
    if torch.compiler.is_compiling():
        return forward(layer, *args, **kwargs)
    outer, current.scope = current.scope, None
    try:
        result = forward(layer, *args, **kwargs)
    finally:
        current.scope = outer
    report(layer, True)
    return result
