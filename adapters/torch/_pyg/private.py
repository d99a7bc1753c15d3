"""The private parts of PyG that the adapter reads. No other module names one, and this one does not import PyG.

Where a release lacks one, a layer counts as changed, and runs PyG's own code.
"""

import sys
from typing import Any

_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = tuple(f"_{step}_forward{when}_hooks" for step in _STEPS for when in ("_pre", ""))
#: The methods that a layer's result depends on, besides `forward`.
METHODS = (*_STEPS, "update", "edge_updater")


def message_passing() -> Any:
    """PyG's base class, or None if PyG has not been imported."""
    return getattr(sys.modules.get("torch_geometric.nn.conv.message_passing"), "MessagePassing", None)


def is_watched(layer: Any) -> bool:
    """Whether an explainer, a hook or a method of this one object takes part in the layer's messages."""
    state = layer.__dict__
    if state.get("_explain", True):
        return True
    for name in _HOOKS:
        if state.get(name, True):
            return True
    for name in METHODS:
        # PyG itself rebinds `propagate` when an explanation ends.
        if name in state and getattr(state[name], "__func__", None) is not getattr(type(layer), "_jinja_propagate", 0):
            return True
    return False


def is_unsized(linear: Any) -> bool:
    """Whether this is a lazy `Linear` of PyG's that has not been called."""
    return hasattr(linear, "_hook")


def members_of_subclass(original: type) -> dict[str, Any]:
    """What a class needs that takes the place of `original`."""

    def _set_jittable_templates(self: Any, raise_on_error: bool = False) -> None:
        # PyG generates `propagate` for the class of each layer that it makes or copies.
        ours, self.__class__ = type(self), original
        try:
            self._set_jittable_templates(raise_on_error)
        finally:
            self.__class__ = ours

    is_layer = hasattr(original, "_set_jittable_templates")
    return {"_set_jittable_templates": _set_jittable_templates} if is_layer else {}
