"""The classes that `accelerate` gives to those of PyG's layers that `nn` also has.

Each inherits from our layer and from PyG's. The first supplies `forward`. The second serves the calls that ours cannot,
or for which ours would give another result or gradient.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from gnnops import Graph
from gnnops._migrations.names import stored

from .. import _capture, _device, _gpu_limits, _internals, _modes, nn
from .._compile.sizes import is_known
from ..nn import _listed
from ..nn._base import REDUCTIONS
from ..nn._edges import UnsupportedInput
from ..nn._gcn import Pinned
from ..nn._loops import fill_value_problem
from . import private, tools

#: The functions that these layers' modules call, and that users are known to replace there.
_HELPERS = ("gcn_norm", "softmax", "add_self_loops", "remove_self_loops")
_SHARED_MODULES = (pyg.MessagePassing.__module__, "torch_geometric.nn.aggr.", "torch_geometric.utils.")
_AGGREGATIONS = {
    "sum": pyg.SumAggregation,
    "mean": pyg.MeanAggregation,
    "max": pyg.MaxAggregation,
    "min": pyg.MinAggregation,
}

#: Their third argument is `edge_weight`.
_WEIGHTED = pyg.GCNConv, pyg.GraphConv

_PYG_VERSION = tuple(map(int, torch_geometric.__version__.split(".")[:2]))

ACCELERATED: dict[type, type] = {}


def is_pygs_own(function: Any, name: str, original: type) -> bool:
    """Whether `function` is what PyG defines under `name` for this class of layer."""
    is_in_place = getattr(function, "__name__", "") == name and not hasattr(function, "__wrapped__")
    return is_in_place and (function.__module__ or "").startswith((original.__module__, *_SHARED_MODULES))


def _functions_of(layer: Any, original: Any) -> list[Any]:
    """All of PyG's code that our `forward` stands in for, in the order of `_FUNCTION_NAMES`."""
    cls, aggregation, helpers = type(layer), type(layer.aggr_module), sys.modules[original.__module__].__dict__
    found = [original.forward, aggregation.forward, aggregation.reduce]
    found += [getattr(cls, name) for name in private.METHODS]
    return found + [getattr(helper, "stands_for", helper) for helper in map(helpers.get, _HELPERS)]  # see `_stand_ins`


#: Dynamo cannot look at this function, since `_compile/norms.py` substitutes for it.
_OWN_NORM = gcn_norm if is_pygs_own(gcn_norm, "gcn_norm", pyg.GCNConv) else None
_FUNCTION_NAMES = ("forward", "forward", "reduce", *private.METHODS, *_HELPERS)
#: The functions that were last found to be PyG's own, by the class of layer.
_verified: dict[type, list[Any]] = {}


def _runs_pygs_code(layer: Any, original: type) -> bool:
    """Whether no method was replaced on a class, nor a function in the layer's module."""
    functions, is_eager = _functions_of(layer, original), not torch.compiler.is_compiling()
    if is_eager and _verified.get(original) == functions:
        return True
    for name, function in zip(_FUNCTION_NAMES, functions):
        if function is not None and function is not _OWN_NORM and not is_pygs_own(function, name, original):
            return False
    if is_eager:
        _verified[original] = functions
    return True


def _is_ordinary(layer: Any, original: type) -> bool:
    """Whether `layer` computes what our layer of its name does: nothing is hooked, replaced or unusual."""
    if private.is_watched(layer) or layer._unsupported(layer.aggr, None, layer.node_dim, layer.decomposed_layers):
        return False
    module = layer.aggr_module  # which PyG reduces with, whatever `aggr` says
    if type(module) is not _AGGREGATIONS.get(REDUCTIONS.get(str(layer.aggr), "")):
        return False
    if _internals.has_hooks(module) or "forward" in module.__dict__ or "reduce" in module.__dict__:
        return False
    return not fill_value_problem(layer.__dict__.get("fill_value")) and _runs_pygs_code(layer, original)


def _has_other_gradient(layer: Any, edge_index: Any) -> bool:
    """Whether a gradient may be taken, and only capture gives PyG's.

    PyG shares the gradient of a max or min among the edges that tie. And its `GINEConv` saves neither `x` nor
    `edge_attr`, so they may be overwritten before backward.
    """
    if not torch.is_grad_enabled() or (isinstance(edge_index, Graph) and edge_index._weights is not None):
        return False  # PyG's code cannot take a graph with weights
    is_eager_gine = isinstance(layer, nn.GINEConv) and not (torch.compiler.is_compiling() or _capture.obstacle())
    return is_eager_gine or REDUCTIONS.get(str(layer.aggr)) in ("max", "min")


@torch.compiler.assume_constant_result
def _least_compiled_work(device: torch.device) -> int:
    """Every compiled call is fused on the host, and on the side stream of a CUDA graph."""
    if device.type == "meta" or _device.name_of(device) == "cpu" or _gpu_limits.is_on_side_stream(device):
        return 0
    _internals.recompile_if(functools.partial(_gpu_limits.may_be_warming_up, device))
    return _gpu_limits.least_elements(device, True)


def _unfused_work(layer: Any, x: Any, edges: int) -> int:
    x = x[0] if isinstance(x, tuple) else x
    return edges * layer._unfused_work(x.shape[-1] if isinstance(x, Tensor) and x.ndim else 0)


def _is_small_to_compile(layer: Any, x: Any, edge_index: Any) -> bool:
    """Whether Inductor's kernels for PyG's code are the faster for this call on a GPU. Dynamo traces this."""
    if type(edge_index) is not Tensor or edge_index.layout is not torch.strided or not _modes.is_only_compiled():
        return False
    least = _least_compiled_work(edge_index.device)
    if not least or torch.are_deterministic_algorithms_enabled():
        return False
    if type(layer) is AcceleratedRGCNConv:  # PyG's code cannot be compiled into one graph
        return False
    if _is_pinned(layer) or not _suits_pyg(layer, x):
        return False
    return is_known(_unfused_work(layer, x, edge_index.shape[-1]) < least)


def _suits_pyg(layer: Any, x: Any) -> bool:
    """Our layers also take sparse features, and the attention layers batches of them."""
    x = x[0] if isinstance(x, tuple) else x
    return not isinstance(x, Tensor) or (x.layout is torch.strided and (x.ndim == 2 or layer.node_dim != 0))


def _gains_on(gpu: torch.device, layer: Any, work: int) -> bool:
    """A CUDA graph is fused at any size, since it cannot hold the waits in PyG's code."""
    return work >= _gpu_limits.least_elements(gpu, False) or _gpu_limits.may_be_replayed(gpu, layer)


def _is_small(layer: Any, x: Any, edge_index: Any) -> bool:
    """Whether PyG's code is the faster for this call, and can take it."""
    if not isinstance(edge_index, Tensor) or torch.are_deterministic_algorithms_enabled():
        return False
    layout = edge_index.layout
    count = edge_index.numel() // 2 if layout is torch.strided else _internals.entry_count(edge_index)
    if _device.is_on_gpu(edge_index):
        is_large = _gains_on(edge_index.device, layer, _unfused_work(layer, x, count))
    else:
        is_large = count >= layer._least_edges
    return not (is_large or layout is torch.sparse_csc or _is_pinned(layer)) and _suits_pyg(layer, x)


def _follows_other_rules(layer: Any, x: Any, others: tuple[Any, ...]) -> bool:
    """Whether PyG's result for these arguments has another size or type than ours, or other loops."""
    if _is_pinned(layer) and isinstance(x, Tensor) and x.ndim > 1:
        cached_nodes = layer._cached_edge_index.num_nodes
        if cached_nodes is not None and cached_nodes != x.shape[-2]:
            return True
    if isinstance(x, tuple | list):
        rows = {part.shape[-2:-1] if isinstance(part, Tensor) else None for part in x}
        if layer.flow == "target_to_source" and len(rows) > 1:
            return True
        x = x[0]
    doubles = any(isinstance(other, Tensor) and other.dtype is torch.float64 for other in others)
    return doubles and isinstance(x, Tensor) and x.dtype is not torch.float64


def _is_pinned(layer: Any) -> bool:
    return isinstance(layer.__dict__.get("_cached_edge_index"), Pinned)


def unpin(layer: Any) -> None:
    """Puts the graph that our `GCNConv` cached into the form that PyG's reads."""
    if _is_pinned(layer):
        edge_index, weight, num_nodes = layer._cached_edge_index
        with _modes.suspended():
            if isinstance(edge_index, Graph):
                weight = edge_index.weight if weight is None else weight
                weight = None if weight is None else torch.as_tensor(weight)
                num_nodes = edge_index.num_dst
                edge_index = _capture.edge_index_of(edge_index)
            options = (layer.improved, layer.add_self_loops, layer.flow, layer.lin.weight.dtype)
            layer._cached_edge_index = gcn_norm(edge_index, weight, num_nodes, *options)


@_internals.passed_through
def _pygs_way(layer: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Runs PyG's own code, captured where it can be."""
    if not _is_pinned(layer):
        return _capture.run_layer(layer, forward, args, kwargs)
    pinned = layer._cached_edge_index
    unpin(layer)
    try:
        return _capture.run_layer(layer, forward, args, kwargs)
    finally:
        layer._cached_edge_index = pinned


def _without_sorting(layer: Any, original: type, x: Any, edge_index: Any, args: Any, kwargs: Any) -> Any:
    """The result of the layer's `_without_sorting`, or None where that cannot serve."""
    weight = args[2] if len(args) > 2 else kwargs.get("edge_weight")
    taken = (x, edge_index) if weight is None or original not in _WEIGHTED else (x, edge_index, weight)
    given = sum(argument is not None for argument in (*args, *kwargs.values()))
    if given != len(taken) or not _listed.fits(layer, x, edge_index) or not _is_ordinary(layer, original):
        return None
    return _capture.run_fused(layer, type(layer)._without_sorting, taken, {})


def _accelerated(cls: type) -> type:
    fused: Any
    original: Any
    fused, original = cls.__bases__
    listed = hasattr(fused, "_without_sorting")

    @functools.wraps(fused.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("x")
        edge_index = args[1] if len(args) > 1 else kwargs.get("edge_index")
        if listed and (out := _without_sorting(self, original, x, edge_index, args, kwargs)) is not None:
            return out
        if torch.compiler.is_compiling():
            if _is_small_to_compile(self, x, edge_index):
                _capture.report(self, False, _capture.TOO_SMALL)
                return original.forward(self, *args, **kwargs)
            is_left_to_pyg = torch.onnx.is_in_onnx_export()
        elif _internals.jit_tracing() or _modes.is_functionalizing():
            is_left_to_pyg = True
        elif _is_small(self, x, edge_index):
            _capture.report(self, False, _capture.TOO_SMALL)
            return original.forward(self, *args, **kwargs)
        else:
            is_left_to_pyg = isinstance(edge_index, Tensor) and (edge_index.is_meta or _modes.is_symbolic(edge_index))
        differs = not isinstance(edge_index, Graph) and _follows_other_rules(self, x, (*args[2:], *kwargs.values()))
        if not (is_left_to_pyg or differs or _has_other_gradient(self, edge_index)) and _is_ordinary(self, original):
            try:
                return _capture.run_fused(self, fused.forward, args, kwargs)
            except (ValueError, TypeError) as error:  # PyG decides what is an error, and how it reads
                if isinstance(edge_index, Graph) and not isinstance(error, UnsupportedInput):
                    raise
        return _pygs_way(self, original.forward, args, kwargs)

    members = {
        **_capture.members_for(original),
        "forward": _internals.with_own_code(forward, original.__name__),
        **{name: getattr(original, name) for name in tools.REPLACED},
        "_is_accelerated": True,
        "_false_returns_attention": _PYG_VERSION < (2, 8),
        "reset_parameters": original.reset_parameters,  # a seed draws what it did before
    }
    for name, member in members.items():
        setattr(cls, name, member)
    cls.__name__ = original.__name__
    ACCELERATED[original] = cls
    return stored(cls)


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
