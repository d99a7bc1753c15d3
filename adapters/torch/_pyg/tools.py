"""Makes PyG's tools notice our layers, which do not import PyG."""

from typing import Any

import torch
from torch.nn import Module

from . import private


class SeenByPyG(Module):
    """A module that is a `MessagePassing` once PyG has been imported.

    `to_hetero`, `get_num_hops` and the explainers find graph layers by `isinstance`, and pass over any other module in
    silence. They all list a model's modules first, so that is the last moment at which to take that base class.
    """

    #: False makes PyG's explainers skip this layer.
    _is_explained: bool | None = None

    def __init__(self) -> None:
        _inherit_from_pyg()
        Module.__init__(self)

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            _inherit_from_pyg()
        return super().named_modules(*args, **kwargs)

    # PyG's versions need what its constructor makes.
    __setstate__ = Module.__setstate__
    __repr__ = Module.__repr__

    @property
    def explain(self) -> bool | None:
        return self._is_explained

    @explain.setter
    def explain(self, explain: bool | None) -> None:
        if explain:
            raise _no_messages(self, "an explainer to mask")
        self._is_explained = explain

    def register_message_forward_hook(self, hook: Any) -> Any:
        """Refused, and with it `to_hetero_with_bases` and `GraphMaskExplainer`."""
        raise _no_messages(self, "a hook to read")


#: What an accelerated layer takes from PyG's class instead.
REPLACED = ("__init__", "__setstate__", "__repr__", "explain", "register_message_forward_hook")


def _inherit_from_pyg() -> None:
    if SeenByPyG.__base__ is Module and (base := private.message_passing()):
        SeenByPyG.__bases__ = (base,)


def _no_messages(layer: SeenByPyG, purpose: str) -> NotImplementedError:
    return NotImplementedError(
        f"gnnops's {type(layer).__name__} stores no messages for {purpose}. Build the model from PyG's layers, "
        "load the same state_dict, and call gnnops.adapters.torch.accelerate(model)"
    )
