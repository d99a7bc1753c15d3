"""Decides whether a call is captured, and runs it."""

import contextlib
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._reports import warn_of_slower_code
from .. import _equivariant, _internals, _modes
from .._edges.contents import one_call, outside_call
from .._internals import tree_leaves, tree_map_only
from . import _context, _saved, _sharing, _state
from ._forms._gathers import Capture
from ._history import Rest, edge_counts, history_of, tensors_in
from ._lazy import Lazy, all_computed, computed
from ._stand_ins import standing_in, stands_in_for
from ._state import Scope, current

TOO_SMALL = "the call is too small to gain"
NO_GRAPH_WORK = "it gathers no features along edges that outnumber the nodes"
KEPT = "a per-edge result is kept or returned"
_WIDE = 16  # a stored array of this many features or fewer is not reported
#: Stands for the owner while one of a module's other methods runs.
_BESIDE = object()
#: For the report of `gnnops run`: the names of what was fused while `describe` was not running, and where.
FUSED_UNDESCRIBED: dict[str, str] = {}


class Outcome(NamedTuple):
    """What one call did, for `describe`."""

    fused: bool
    reason: str | None
    #: Whether `reason` says why a wide array was stored for each edge.
    stores: bool


def obstacle() -> str | None:
    """Why no call can be captured now."""
    if _internals.jit_tracing() or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()):
        return "torch.jit or ONNX export is tracing it"
    if _internals.no_torch_function is contextlib.nullcontext:
        return "this release of PyTorch lacks a part that capture needs"
    if _modes.is_unobserved():
        return None
    if torch.compiler.is_exporting():
        is_plain = _context.setting() == _context.Setting()
        return None if is_plain else "torch.export is tracing it under autocast or a transform"
    if not _internals.transforms() or _modes.is_functionalizing() or _internals.dispatch_mode_count():
        return "a tracer, a dispatch mode, functionalize or forward_ad is in force"
    return None


def report(owner: Any, fused: bool, reason: str | None = None, stores: bool = False) -> None:
    """Tells `describe`, if it is running, what a call did."""
    if torch.compiler.is_dynamo_compiling():
        _context.regions().report(owner, fused, reason)
    elif current.outcomes is not None:
        current.outcomes.setdefault(owner, []).append(Outcome(fused, reason, stores))


def _name_of(owner: Any) -> str:
    return type(owner).__name__ if isinstance(owner, torch.nn.Module) else getattr(owner, "__name__", "a function")


def warn_once(owner: Any, reason: str) -> None:
    """Says that a call took the slower way, unless `describe` is about to."""
    if current.outcomes is None:
        warn_of_slower_code(_name_of(owner), reason)


def run_region(owner: Any, function: Callable[..., Any], args: Any, kwargs: Any, kept: str = KEPT) -> Any:
    """Captures a part of compiled code. `kept` is the reason for storing what outlives it."""
    if torch.compiler.is_exporting() and (reason := obstacle()):
        warn_once(owner, reason)
        return function(*args, **kwargs)
    tensors = tensors_in(kwargs.values(), tensors_in(args, []))
    scope = Scope(owner, tensors, edge_counts(tensors), history_of(owner).maps(owner))
    outer, current.owner = current.owner, owner
    try:
        result = _captured(scope, function, args, kwargs, kept)
    finally:
        current.owner = outer
    if scope.launches and current.outcomes is None:
        FUSED_UNDESCRIBED[_name_of(owner)] = "a compiled function"
    _conclude(scope)
    return result


@_internals.passed_through
def run(owner: Any, function: Callable[..., Any], args: Any, kwargs: Any, is_beside: bool = False) -> Any:
    """Calls `function`, a method of `owner` or `owner` itself, and fuses what it can.

    `is_beside` is for a module's methods other than `forward`. Such a one may be a whole loop over batches, so the
    captured calls inside it go their own way.
    """
    if torch.compiler.is_dynamo_compiling():
        return _context.regions().call(owner, function, args, kwargs)
    if callable(callback := _internals.dynamo_callback()):  # Dynamo met a graph break in `function`
        return _context.regions().call_with_breaks(owner, function, args, kwargs, callback)
    if _state.is_running(owner):
        return function(*args, **kwargs)
    if current.owner is _BESIDE and current.scope is not None and not _sharing.pending.lazies:
        with paused():
            return run(owner, function, args, kwargs)
    outer, current.owner = current.owner, _BESIDE if is_beside else owner
    try:
        history, tensors = history_of(owner), tensors_in(kwargs.values(), tensors_in(args, []))
        key = (function, getattr(owner, "training", False))
        if (rest := history.rests.get(key)) and not _modes.is_tracing() and rest.covers(tensors):
            return function(*args, **kwargs)
        if reason := obstacle():
            report(owner, False, reason)
            if not is_beside:
                warn_once(owner, reason)
            return function(*args, **kwargs)
        scope = Scope(owner, tensors, edge_counts(tensors), history.maps(owner))
        result = _captured(scope, function, args, kwargs)
        if not scope.is_opaque:
            history.indices[key] = scope.indices
        if not (scope.is_traced or scope.is_opaque):
            has_gained = scope.has_kernels or scope.has_mapped or scope.has_selected
            history.rests[key] = None if has_gained else Rest(scope, tensors)
        if is_beside and scope.launches and current.outcomes is None:
            FUSED_UNDESCRIBED[_name_of(owner)] = "methods other than forward"
        _conclude(scope)
        return result
    finally:
        current.owner = outer


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Ends the capture that is running, and takes it up again afterwards."""
    mode = next(reversed(_internals.function_modes()), None)
    scope, current.scope = current.scope, None
    with contextlib.ExitStack() as later, outside_call():
        later.callback(setattr, current, "scope", scope)
        if isinstance(mode, Capture):
            mode.__exit__(None, None, None)
            later.callback(mode.__enter__)
        yield


@stands_in_for("torch.utils.checkpoint.checkpoint", *_internals.TRANSFORMS)
def _as_own_call(runner: Callable[..., Any], /, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function` is captured as a call of its own. A checkpoint runs it again, and a transform wraps its tensors."""
    outer = _state.scope()
    owner, counts, maps, parent = outer.owner, set(outer.edge_counts), outer.maps, weakref.ref(outer)
    models = outer.models

    def captured(*args: Any, **kwargs: Any) -> Any:
        if reason := obstacle():
            warn_once(owner, reason)
            if (whole := parent()) is not None:
                whole.note_stored(reason, 1)
            return function(*args, **kwargs)
        tensors = tensors_in(kwargs.values(), tensors_in(args, []))
        scope = Scope(owner, tensors, counts | edge_counts(tensors), maps)
        scope.models = models
        before, current.owner = current.owner, owner
        try:
            return _captured(scope, function, args, kwargs)
        finally:
            current.owner = before
            if (whole := parent()) is not None:
                whole.include(scope)

    args = _replaced(args, lambda lazy: computed(lazy, "a checkpoint or a transform is given it"))
    return runner(captured, *args, **kwargs)


@stands_in_for("torch._functorch.utils.unwrap_dead_wrappers")
def _before_custom_function(unwrap: Callable[..., Any], /, args: Any) -> Any:
    """`Function.apply` calls this on its arguments. In a traced call, only computed ones have a gradient."""
    return unwrap(all_computed(args, "a custom Function reads it"))


def _modules_for_stand_ins(scope: Scope, function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of the Python modules that get stand-ins while `function` runs."""
    called = getattr(function, "func", function)
    if called is _internals.call_with_dynamo:
        return ()  # Dynamo knows `checkpoint` and the transforms only as themselves
    modules = (*history_of(scope.owner).sources, getattr(called, "__module__", ""))
    return (*modules, "torch._functorch.utils") if scope.is_traced else modules


def _captured(scope: Scope, function: Callable[..., Any], args: Any, kwargs: Any, kept: str = KEPT) -> Any:
    _internals.unscript_for(Lazy)
    modules = _modules_for_stand_ins(scope, function)
    outer, current.scope = current.scope, scope
    try:
        with one_call(), standing_in(modules), _equivariant.recognising(scope, function, args, kwargs):
            with contextlib.nullcontext() if _context.in_force(Capture) else Capture():
                result = function(*args, **kwargs)
            # What outlives the call is computed now, while nothing that it reads can have changed.
            for reference in scope.lazies.valuerefs():
                if (lazy := reference()) is not None and lazy.value is None:
                    computed(lazy, kept)
    finally:
        current.scope = outer
        _saved.release(scope)
    if scope.lazies:
        if isinstance(scope.owner, torch.nn.Module):
            state = vars(scope.owner)
            state.update({name: _settled(value) for name, value in state.items() if isinstance(value, Lazy)})
        result = _replaced(result, _settled)
    return result


def _replaced(values: Any, function: Callable[[Lazy], Tensor]) -> Any:
    """Replaces each lazy tensor by `function` of it. Lists and dicts change in place, since the user may hold them."""

    def is_visited(x: Any) -> bool:
        return type(x) in (Lazy, list, dict, OrderedDict, defaultdict)

    def visited(x: Any) -> Any:
        if type(x) is Lazy:
            return function(x)
        for key, item in list(enumerate(x) if type(x) is list else x.items()):
            if any(type(leaf) is Lazy for leaf in tree_leaves(item)):
                x[key] = _replaced(item, function)
        return x

    return tree_map_only(is_visited, visited, values, is_leaf=is_visited)


def _settled(lazy: Lazy) -> Tensor:
    """The ordinary tensor, unless the lazy one must stay to refuse a request for its gradient."""
    return lazy if (lazy.bypassed and lazy.grad_mode is None) or lazy.value is None else computed(lazy, "")


def _conclude(scope: Scope) -> None:
    widest = max(scope.stored, key=scope.stored.__getitem__, default=None)
    stores = widest is not None and scope.stored[widest] > _WIDE
    if scope.launches or (scope.has_kernels and widest in (KEPT, None)):
        return report(scope.owner, True, widest if stores else None, stores)
    if widest and scope.work >= _state.LEAST_WORK:
        warn_once(scope.owner, widest)
    if widest or scope.work or scope.indices:
        reason = widest or ("it scatters nothing that it gathered" if scope.indices or scope.opaque else TOO_SMALL)
    else:
        reason = NO_GRAPH_WORK
    gain = "; its linear maps still run on gnnops's kernel" if scope.has_mapped else ""
    report(scope.owner, False, reason + gain, stores)


def run_fused(layer: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls a `forward` that is already written on the operators, and so has nothing to capture.

    It may give None, for a call that it cannot serve.
    """
    if torch.compiler.is_dynamo_compiling():
        report(layer, True)
        return forward(layer, *args, **kwargs)
    outer, current.scope = current.scope, None
    try:
        result = forward(layer, *args, **kwargs)
    finally:
        current.scope = outer
    if result is not None:
        report(layer, True)
    return result
