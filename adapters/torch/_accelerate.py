"""Moves a PyG model onto the fused operators."""

import sys
import warnings
from typing import TypeVar

import torch

from .nn._base import Conv

__all__ = ["accelerate"]

Model = TypeVar("Model", bound=torch.nn.Module)


def accelerate(model: Model) -> Model:
    """Makes the supported PyG layers of `model` run on gnnops, in place, and returns `model`.

    Each layer stays the same object with the same parameters, so optimisers, saved weights and other
    references to it keep working. It becomes an instance of the `gnnops.adapters.torch.nn` class of its
    name, and remains one of PyG's. `model` may itself be a layer.

    One warning names every layer that was left alone, and why: another kind of layer, a subclass, a
    hook, or an unsupported option.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    obstacles = {}
    if "torch_geometric" in sys.modules:  # otherwise the model holds none of its layers
        from .nn import _pyg

        for name, module in model.named_modules():
            if isinstance(module, _pyg.pyg.MessagePassing) and not isinstance(module, Conv):
                if obstacle := _pyg.obstacle(module):
                    obstacles[f"{name or 'the model itself'} ({type(module).__name__})"] = obstacle
                else:
                    module.__class__ = _pyg.ACCELERATED[type(module)]
    if obstacles:
        lines = "".join(f"\n  {layer}: {obstacle}" for layer, obstacle in obstacles.items())
        warnings.warn(f"accelerate left these layers as they were:{lines}", stacklevel=2)
    elif not any(isinstance(module, Conv) for module in model.modules()):
        warnings.warn(f"accelerate found no PyG layer in this {type(model).__name__}", stacklevel=2)
    return model
