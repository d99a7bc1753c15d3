"""Runs PyG's functions for loops and normalisation once for each graph, where a layer repeats them at every call."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _device, _modes
from .._edges.contents import from_warm_up, is_constant, known_copy, remember_for, unseen
from . import _state
from ._stand_ins import stands_in_for

_OPTION = int | float | str | torch.dtype | None


def _is_plain(x: Any) -> bool:
    return type(x) is Tensor and x.layout is torch.strided and (x.is_cpu or x.is_cuda) and is_constant(x)


@stands_in_for(
    "torch_geometric.nn.conv.gcn_conv.gcn_norm",
    "torch_geometric.utils.laplacian.get_laplacian",
    "torch_geometric.utils.loop.add_self_loops",
    "torch_geometric.utils.loop.add_remaining_self_loops",
    "torch_geometric.utils.loop.remove_self_loops",
)
def _once_for_each_graph(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Each takes `edge_index` first, and gives new edges and weights that depend on nothing but its arguments."""
    if not args or (kept := remembered(function, args, kwargs)) is None:
        return function(*args, **kwargs)
    _state.scope().edge_counts.add(kept[0].shape[1])
    return kept


def remembered(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    """Copies of what `function` gave, which the caller may change. None unless the arguments are plain constants."""
    if _modes.is_tracing():
        return None
    with unseen():
        return _look_up(function, args[0], args, kwargs)


def _drops_loops(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """Whether the edges decide the result's size, so that a CUDA graph cannot record the call."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    return function.__name__ != "add_self_loops" and given.get("add_self_loops", True)


def _look_up(function: Callable[..., Any], edge_index: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    scope, others = _state.current.scope, (*args[1:], *kwargs.values())
    weights = [x for x in others if not isinstance(x, _OPTION)]
    if not (_is_plain(edge_index) and edge_index.shape[:-1] == (2,)):
        return None
    if not all(_is_plain(x) and x.ndim == 1 for x in weights):
        return None

    def make() -> tuple[Tensor | None, Tensor | None]:
        _state.current.scope = None  # these functions call each other
        try:
            index, weight = function(*args, **kwargs)
        finally:
            _state.current.scope = scope
        return None if index is edge_index else index, weight  # a memo must not refer to its owner

    options = tuple(x if isinstance(x, _OPTION) else Tensor for x in others)
    types = torch.get_default_dtype(), torch.is_autocast_enabled(edge_index.device.type)
    tensors, key = [edge_index, *weights], (function, tuple(kwargs), options, types)
    kept = from_warm_up(tensors, key) if _device.is_capturing() and _drops_loops(function, args, kwargs) else None
    index, weight = kept or remember_for(tensors, key, make)
    index = edge_index if index is None else known_copy(index)
    return index, None if weight is None else weight.clone()
