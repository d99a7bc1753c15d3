"""The classes that `accelerate` gives to PyG's layers. No other module here imports PyG.

Each inherits from our layer and from PyG's. The first supplies `forward`. The second keeps the layer
a `MessagePassing`, which `to_hetero` and the explainers look for, and serves the calls that need
real messages. Pickled models refer to these classes by module and name, so neither may change.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch_geometric
import torch_geometric.nn as pyg

from .. import nn
from ._base import REDUCTIONS
from ._edges import UnsupportedInput
from ._gcn import Pinned
from ._loops import fill_value_problem

_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_STEP_HOOKS = tuple(f"_{step}_forward{when}_hooks" for step in _STEPS for when in ("_pre", ""))
_METHODS = (*_STEPS, "forward", "update", "edge_updater")
_AGGREGATIONS = {
    "sum": pyg.SumAggregation,
    "mean": pyg.MeanAggregation,
    "max": pyg.MaxAggregation,
    "min": pyg.MinAggregation,
}

_PYG_VERSION = tuple(map(int, torch_geometric.__version__.split(".")[:2]))

ACCELERATED: dict[type, type] = {}


def _aggregation_problem(layer: Any) -> str | None:
    """PyG reduces with `aggr_module`, which need not be what `aggr` names any longer."""
    module = layer.aggr_module
    if type(module) is not _AGGREGATIONS.get(REDUCTIONS.get(str(layer.aggr), "")):
        return f"its aggr_module is a {type(module).__name__}, although aggr is {layer.aggr!r}"
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return "its aggr_module has hooks"
    return None


def obstacle(layer: Any) -> str | None:
    """Why `layer` must stay as it is, or None if it can be accelerated."""
    kind = type(layer)
    if kind not in ACCELERATED:
        base = next((base for base in kind.__mro__ if base in ACCELERATED), None)
        return f"a subclass of {base.__name__}, which may compute something else" if base else "no fused form"
    state = vars(layer)
    if hooks := [name for name, value in state.items() if name.endswith("_hooks") and value]:
        return f"it has {hooks[0].strip('_').replace('_', ' ')}"
    if layer.explain:
        return "it is being explained"
    fused: Any = ACCELERATED[kind]
    problem = fused._unsupported(layer.aggr, None, layer.node_dim, layer.decomposed_layers)
    if problem := problem or fill_value_problem(state.get("fill_value")) or _aggregation_problem(layer):
        return problem
    # PyG itself rebinds `propagate` when an explanation ends.
    own = (None, getattr(kind, "_jinja_propagate", None), getattr(kind, "_orig_propagate", None))
    for name in _METHODS:
        if name in state and getattr(state[name], "__func__", state[name]) not in own:
            return f"its {name} method was replaced"
    return None


def _accelerated(cls: type) -> type:
    fused: Any
    original: Any
    fused, original = cls.__bases__
    fused_forward = fused.forward

    @functools.wraps(fused_forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._explain:
            return _unfused(self, original.forward, "it is being explained", args, kwargs)
        for name in _STEP_HOOKS:
            if getattr(self, name):
                return _unfused(self, original.forward, "a hook reads its messages", args, kwargs)
        if problem := _aggregation_problem(self):
            return _unfused(self, original.forward, problem, args, kwargs)
        try:
            return fused_forward(self, *args, **kwargs)
        except UnsupportedInput as error:
            return _unfused(self, original.forward, str(error), args, kwargs)

    members = {
        "forward": forward,
        "explain": original.explain,
        "register_message_forward_hook": original.register_message_forward_hook,
        "_false_returns_attention": _PYG_VERSION < (2, 8),
        "__init__": original.__init__,
        "reset_parameters": original.reset_parameters,  # a seed draws what it did before
        # PyG would generate code for this class on every copy, and in doing so lose what explains a layer.
        "_set_jittable_templates": lambda self, raise_on_error=False: None,
    }
    for name, member in members.items():
        setattr(cls, name, member)
    ACCELERATED[original] = cls
    return cls


def _unfused(layer: Any, forward: Callable[..., Any], reason: str, args: Any, kwargs: Any) -> Any:
    """Runs PyG's own code, and says so the first time."""
    if isinstance(getattr(layer, "_cached_edge_index", None), Pinned):
        layer._cached_edge_index = None
    out = forward(layer, *args, **kwargs)
    if not getattr(layer, "_warned", False):
        layer._warned = True
        warnings.warn(f"{type(layer).__name__} ran PyG's slower code: {reason}", stacklevel=2)
    return out


@_accelerated
class AcceleratedGCNConv(nn.GCNConv, pyg.GCNConv):
    """PyG's `GCNConv` on gnnops."""


@_accelerated
class AcceleratedGATConv(nn.GATConv, pyg.GATConv):
    """PyG's `GATConv` on gnnops."""


@_accelerated
class AcceleratedGATv2Conv(nn.GATv2Conv, pyg.GATv2Conv):
    """PyG's `GATv2Conv` on gnnops."""


@_accelerated
class AcceleratedTransformerConv(nn.TransformerConv, pyg.TransformerConv):
    """PyG's `TransformerConv` on gnnops."""


@_accelerated
class AcceleratedSAGEConv(nn.SAGEConv, pyg.SAGEConv):
    """PyG's `SAGEConv` on gnnops."""


@_accelerated
class AcceleratedGraphConv(nn.GraphConv, pyg.GraphConv):
    """PyG's `GraphConv` on gnnops."""


@_accelerated
class AcceleratedGINConv(nn.GINConv, pyg.GINConv):
    """PyG's `GINConv` on gnnops."""


@_accelerated
class AcceleratedGINEConv(nn.GINEConv, pyg.GINEConv):
    """PyG's `GINEConv` on gnnops."""


@_accelerated
class AcceleratedRGCNConv(nn.RGCNConv, pyg.RGCNConv):
    """PyG's `RGCNConv` on gnnops."""


@_accelerated
class AcceleratedFastRGCNConv(nn.FastRGCNConv, pyg.FastRGCNConv):
    """PyG's `FastRGCNConv` on gnnops."""
