"""Fuses each model of a program under `gnnops run` when it is first used, and notes what came of that."""

import contextlib
import copyreg
import functools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from torch.nn import Module

from .. import _capture
from .._accelerate import accelerate, fuse, is_pyg_layer, restore
from .._describe import Row, describe
from .._internals import (
    call_with_dynamo,
    dynamo_callback,
    is_exporting,
    jit_tracing,
    passed_through,
    uncompiled,
    with_own_code,
)


class _Thread(threading.local):
    is_in_model = False


_thread = _Thread()
#: How often each outermost module has been called since it was fused.
_calls: weakref.WeakKeyDictionary[Module, int] = weakref.WeakKeyDictionary()
#: For each class of model, the rows of the call in which most was fused.
_rows: dict[str, list[Row]] = {}

passed_through(Module.__call__)  # which all modules share, and Dynamo compiles one function only eight times


@passed_through
def call(plain_call: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
    """`module(*args, **kwargs)`. A model is the outermost module of a call that is not one of PyTorch's own."""
    if callable(callback := dynamo_callback()):  # at a graph break: Dynamo is to compile the model, and not this code
        return call_with_dynamo(
            None, call, functools.partial(call_with_dynamo, callback, plain_call), module, args, kwargs
        )
    model = uncompiled(module)
    kind = type(model)
    if not _is_model(kind):
        if kind.__name__ == "RecursiveScriptModule":
            _rows.setdefault(kind.__name__, [Row("", kind.__name__, False, "it is TorchScript")])
        return plain_call(module, *args, **kwargs)
    if jit_tracing():
        return call_unfused(plain_call, (module, *args), kwargs)
    with _in_model():
        count = _calls[model] = _calls.get(model, 0) + 1
        if count == 1:
            _fuse(model)
        if count & (count - 1):
            return plain_call(module, *args, **kwargs)
        results = []  # the first calls may be too small to fuse, so calls 1, 2, 4, 8 and so on are described
        rows = describe(lambda: results.append(plain_call(module, *args, **kwargs))).rows
        known = _rows.get(kind.__name__, [])
        _rows[kind.__name__] = max(rows, known, key=lambda own: (sum(row.fused for row in own), len(own)))
        return results.pop()


@contextlib.contextmanager
def _in_model() -> Iterator[None]:
    """Within it, a module is a part of a model, and not a model by itself."""
    before, _thread.is_in_model = _thread.is_in_model, True
    try:
        yield
    finally:
        _thread.is_in_model = before


def _is_model(kind: type) -> bool:
    # A module that hashes by its state, as a metric may, cannot be remembered.
    return not (_thread.is_in_model or kind.__module__.startswith("torch.")) and kind.__hash__ is Module.__hash__


def call_while_compiling(plain_call: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
    """`call` inside a compiled function, where no class can change. The model is captured whole."""
    if not _is_model(type(module)):
        return plain_call(module, *args, **kwargs)
    return _capture.run(module, plain_call, (module, *args), kwargs)


def fused_method(method: MethodType) -> Callable[..., Any]:
    """A bound method, fused if it is a model's own. The model's class stays as it is."""
    model, function = method.__self__, method.__func__
    is_pytorchs = str(getattr(function, "__module__", "")).startswith("torch.")
    if is_pytorchs or not (isinstance(model, Module) and _is_model(type(model))):
        return method
    return MethodType(_fused_unless_exported(function), model)


@functools.cache  # Dynamo would compile each new wrapper again
def _fused_unless_exported(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(model: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_exporting():
            return function(model, *args, **kwargs)
        return _capture.run(model, function, (model, *args), kwargs)

    return with_own_code(method, method.__name__)


def train(plain_train: Callable[..., Any], module: Module, mode: bool) -> Any:
    """`module.train(mode)`, which `eval` calls too. It finds a model that is used only through other methods."""
    if not _is_model(type(module)):
        return plain_train(module, mode)
    if not _capture.original_class(module):
        _fuse(module)
    with _in_model():
        return plain_train(module, mode)


def call_unfused(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """For a function that exports a model among its arguments. The result must not need gnnops."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, Module):
            _restored(value)
    with _in_model():
        return function(*args, **kwargs)


def _fuse(model: Module) -> None:
    before = [(module, type(module)) for module in model.modules()]
    try:
        if any(is_pyg_layer(module) for module, _ in before):
            accelerate(model)
        fuse(model)
    except Exception as error:  # a class that refuses a subclass, for one, must not stop the program
        name = type(model).__name__
        _rows[name] = [Row("", name, False, f"{type(error).__name__}: {error}")]
    for module, original in before:
        if (fused := type(module)) is not original:
            # What is saved, copied or scripted is the program's own model. Its next call fuses it again.
            copyreg.pickle(fused, lambda module: _restored(module).__reduce_ex__(2))
            fused.__prepare_scriptable__ = _restored  # type: ignore[attr-defined]


def _restored(module: Module) -> Module:
    _calls.clear()  # any model may hold this module
    return restore(module)


def report() -> str:
    """A line for each kind of layer of each model. Beside a fused model, those without graph work are left out."""
    lines = []
    fused = {name for model, rows in _rows.items() for row in rows if row.fused for name in (model, row.kind)}
    for model, rows in _rows.items():
        if fused and all((row.reason or "").startswith(_capture.NO_GRAPH_WORK) for row in rows):
            continue
        rows = [row for row in rows if row.fused or row.kind != model] or rows  # its layers speak for it
        for (kind, reason), count in Counter((row.kind, row.reason) for row in rows).items():
            name = model if kind == model else f"{model}: {count} x {kind}"
            lines.append(f"  {name}: {f'not fused: {reason}' if reason else 'fused'}")
    lines += [f"  {name}: fused in {place}" for name, place in _capture.FUSED_UNDESCRIBED.items() if name not in fused]
    return "\n".join(["gnnops run:", *(lines or ["  no model had graph work to fuse"])])
