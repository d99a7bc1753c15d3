"""Says which layers of a model were fused, and why the others were not."""

from typing import Any

import torch

from .._reports import Report, Row
from . import _capture
from ._accelerate import is_pyg_layer
from ._capture._state import current
from .nn._base import Conv

__all__ = ["describe"]


def describe(model: Any, *args: Any, **kwargs: Any) -> Report:
    """Runs `model(*args, **kwargs)` once, and reports what became of each graph layer and fused function."""
    if not callable(model):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module or a function")
    outcomes: dict[Any, list[Any]] = {}
    outer, current.outcomes = current.outcomes, outcomes
    try:
        model(*args, **kwargs)
    finally:
        current.outcomes = outer
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    # PyG's own layers inside a module that `fuse` changed are captured with it, and its row speaks for them.
    inside = {part for owner in outcomes if isinstance(owner, torch.nn.Module) for part in owner.modules()}
    names = {
        module: name
        for name, module in modules
        if module in outcomes
        or isinstance(module, Conv)
        or (is_pyg_layer(module) and (module not in inside or _capture.original_class(module)))
    }
    names |= {owner: getattr(owner, "__name__", type(owner).__name__) for owner in outcomes if owner not in names}
    return Report([_row(name, owner, outcomes.get(owner, [])) for owner, name in names.items()])


def _row(name: str, owner: Any, outcomes: list[Any]) -> Row:
    kind = type(owner).__name__
    if any(outcome.fused for outcome in outcomes):
        return Row(name, kind, True, note=next((outcome.reason for outcome in outcomes if outcome.stores), None))
    if outcomes:
        return Row(name, kind, False, outcomes[0].reason)
    if _capture.original_class(owner):
        return Row(name, kind, False, "it was not called, or only in code that was compiled before")
    return Row(name, kind, True) if isinstance(owner, Conv) else Row(name, kind, False, "it is not accelerated")
