"""Fuses equivariant models: e3nn's tensor products, and MACE's symmetric contraction. Neither package is imported.

For the length of a captured call, each such module has a `forward` that builds the compiler's contractions. So nothing
of it is left in a copy or a checkpoint of the model.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch.nn import Module

from ..._reports import warn_of_slower_code
from .._capture._state import Scope, active
from . import _symmetric, _tensor_products

__all__ = ["is_equivariant", "recognising"]


class _Forward(functools.partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle that is made during the call gets the module's own method."""
        return getattr, (self.args[0], "forward")


def is_equivariant(model: Module) -> bool:
    return any(map(_fused_forward, model.modules()))


def _fused_forward(module: Module) -> Callable[..., Any] | None:
    if _tensor_products.is_one(module):
        return _tensor_products.forward
    return _symmetric.forward if _symmetric.is_one(module) else None


def _forward_unless_traced(module: Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (scope := active()) and scope.is_traced:
        warn_of_slower_code(type(module).__name__, "torch.export or torch.func is tracing it")
        forward = type(module).forward
    return forward(module, *args, **kwargs)


def _models(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Module]:
    """The modules that a call is given, that its function names, or that a method's object holds."""
    holder = getattr(function, "__self__", None)
    values = [*args, *kwargs.values(), holder, *getattr(holder, "__dict__", {}).values()]
    if inspect.isfunction(function) and not (args and isinstance(args[0], Module)):
        with contextlib.suppress(ValueError):  # a variable of its closure has no value yet
            names = inspect.getclosurevars(function)
            values += [*names.nonlocals.values(), *names.globals.values()]
    return [value for value in values if isinstance(value, Module)]


@contextlib.contextmanager
def recognising(scope: Scope, function: Callable[..., Any], args: Any, kwargs: Any) -> Iterator[None]:
    """Gives the call's equivariant modules their fused `forward`, and tells `scope` which arrays they read."""
    replaced = []
    if not scope.models and "e3nn.o3" in sys.modules:
        scope.models = _models(function, args, kwargs)
    for module in (module for model in scope.models for module in model.modules()):
        forward = _fused_forward(module)
        if forward is _tensor_products.forward and not scope.is_traced:
            _tensor_products.expect(module, scope)
        if forward and getattr(module.forward, "__func__", None) is type(module).forward:
            vars(module)["forward"] = _Forward(_forward_unless_traced, module, forward)
            replaced.append(module)
    try:
        yield
    finally:
        for module in replaced:
            vars(module).pop("forward", None)
