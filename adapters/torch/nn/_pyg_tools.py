"""Makes PyG's tools notice our layers, which do not import PyG."""

import functools
import sys
from typing import Any

import torch


class SeenByPyG(torch.nn.Module):
    """A module that PyG's own code, and no other, takes for a `MessagePassing`.

    `to_hetero`, `get_num_hops` and the explainers find graph layers by `isinstance`, and pass over any
    other module in silence. `isinstance` falls back on `__class__`, the only place to answer them.
    """

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        cls: type = type(self)
        return _as_message_passing(cls) if caller.startswith("torch_geometric.") else cls

    @__class__.setter
    def __class__(self, cls: type) -> None:
        vars(object)["__class__"].__set__(self, cls)

    @property
    def explain(self) -> bool | None:
        """False makes PyG's explainers skip this layer. They cannot mask its edges."""
        return vars(self).get("_explain")

    @explain.setter
    def explain(self, explain: bool | None) -> None:
        if explain:
            raise _no_messages(self, "an explainer to mask")
        self._explain = explain

    def register_message_forward_hook(self, hook: Any) -> Any:
        """Refused, and with it `to_hetero_with_bases` and `GraphMaskExplainer`."""
        raise _no_messages(self, "a hook to read")


def _no_messages(layer: SeenByPyG, purpose: str) -> NotImplementedError:
    return NotImplementedError(
        f"gnnops's {type(layer).__name__} stores no messages for {purpose}. Build the model from PyG's layers, "
        "load the same state_dict, and call gnnops.adapters.torch.accelerate(model)"
    )


@functools.cache
def _as_message_passing(cls: type) -> type:
    base = sys.modules["torch_geometric.nn.conv.message_passing"].MessagePassing
    return cls if issubclass(cls, base) else type(cls.__name__, (base,), {})
