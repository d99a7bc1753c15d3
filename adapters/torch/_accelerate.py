"""Moves existing models and functions onto the fused operators, and back."""

import functools
import warnings
from collections import Counter
from typing import Any, TypeVar

import torch
from torch.nn.utils.parametrize import type_before_parametrizations

from . import _capture, _equivariant, _internals
from ._capture._state import DEEP
from ._pyg import private
from .nn._base import Conv

__all__ = ["accelerate", "fuse", "restore"]

Model = TypeVar("Model", bound=torch.nn.Module)
Fusable = TypeVar("Fusable")


def is_pyg_layer(module: Any) -> bool:
    """Whether `module` is a `MessagePassing`, and not one of the layers in `nn`."""
    if isinstance(module, Conv):
        return _capture.original_class(module) is not None and hasattr(module, "aggr_module")
    return isinstance(module, private.message_passing() or ())


def accelerate(model: Model) -> Model:
    """Makes every `MessagePassing` layer of `model` run on gnnops, in place, and returns `model`.

    Each layer stays the same object with the same parameters, so optimisers, saved weights and other
    references to it keep working. `model` may itself be a layer. Calls that are too small to gain, and
    operations that have no fused form, run the layer's own code. `describe` says which did.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    layers: list[Any] = [module for module in model.modules() if is_pyg_layer(module)]
    for layer in layers:
        if len(layers) > 1:
            vars(layer)[DEEP] = True
        if not _capture.original_class(layer):
            from ._pyg.layers import ACCELERATED
            from ._pyg.typed_linear import accelerate_inside

            accelerate_inside(layer)
            ready_made = ACCELERATED.get(type_before_parametrizations(layer))
            if ready_made and "forward" not in vars(layer):
                _capture.set_class(layer, ready_made)
            else:
                _capture_methods(layer, "propagate")
    is_equivariant = _equivariant.is_equivariant(model)
    if is_equivariant and not _capture.original_class(own := _internals.uncompiled(model)):
        _capture_methods(own)
    scripted = Counter(
        module.original_name
        for module in model.modules()
        if isinstance(module, _internals.SCRIPTED) and hasattr(module, "node_dim")
    )
    if scripted:
        kinds = ", ".join(f"{count} {name}" for name, count in scripted.items())
        warnings.warn(f"accelerate left these layers as they were, since they are TorchScript: {kinds}", stacklevel=2)
    elif not (layers or is_equivariant) and not any(isinstance(module, Conv) for module in model.modules()):
        warnings.warn(
            f"accelerate found no PyG layer in this {type(model).__name__}; fuse takes plain gather and scatter code",
            stacklevel=2,
        )
    return model


def _capture_methods(module: Any, *others: str) -> None:
    entry = "__call__" if "forward" in vars(module) else "forward"  # one set on the instance hides its class's
    _capture.set_class(module, _capture.captured_class(type_before_parametrizations(module), (entry, *others)))


def _repeats_a_layer(model: torch.nn.Module) -> bool:
    """Whether it has several of PyG's layers, or several modules of one class that is neither PyTorch's nor PyG's."""
    kinds = Counter(type(module) for module in model.modules())
    own = [count for kind, count in kinds.items() if not kind.__module__.startswith(("torch.", "torch_geometric."))]
    return max([*own, sum(map(is_pyg_layer, model.modules()))]) > 1


def fuse(function_or_module: Fusable) -> Fusable:
    """Fuses plain PyTorch code that gathers rows by an index, computes with them and scatters the results.

    A module is changed in place and returned. A function is wrapped, so `@fuse` decorates one, or a method.
    """
    target: Any = _internals.uncompiled(function_or_module)
    if isinstance(target, _internals.SCRIPTED):
        raise TypeError("function_or_module is TorchScript, whose operations cannot be seen; expected Python code")
    if isinstance(target, torch.nn.Module):
        if is_pyg_layer(target):
            accelerate(target)
        elif not _capture.original_class(target):
            _capture_methods(target)
            if _repeats_a_layer(target):
                vars(target)[DEEP] = True
        return function_or_module
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"function_or_module is a {type(target).__name__}; expected a function or a torch.nn.Module")

    @functools.wraps(target)
    def fused(*args: Any, **kwargs: Any) -> Any:
        owner = args[0] if args and isinstance(args[0], torch.nn.Module) else fused
        return _capture.run(owner, target, args, kwargs)

    vars(fused)["__prepare_scriptable__"] = lambda: target
    vars(fused)["_gnnops_original"] = target
    return _internals.with_own_code(fused, fused.__name__)


def restore(model: Fusable) -> Fusable:
    """Undoes `accelerate` and `fuse` in place, and returns `model`. For a fused function it returns the original."""
    if not isinstance(model, torch.nn.Module):
        if not callable(model):
            raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module or a function")
        return getattr(model, "_gnnops_original", model)
    for module in model.modules():
        if original := _capture.original_class(module):
            if isinstance(module, Conv) and is_pyg_layer(module):
                from ._pyg.layers import unpin

                unpin(module)
            _capture.set_class(module, original)
            _capture.forget(module)
            vars(module).pop(DEEP, None)
    return model
