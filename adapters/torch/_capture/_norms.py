"""Runs PyG's functions for loops and normalisation once for each graph, where a layer repeats them at every call.

For the length of a captured call, the names by which the layer's modules know those functions mean a `_Kept` instead.
`torch.fx` wraps functions in the same way. Any other code that calls one meanwhile is passed straight on.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from .. import _internals
from .._edges.contents import is_constant, known_copy, remember_for, unseen
from . import _state

#: Each takes `edge_index` first, and gives new edges and weights that depend on nothing but its arguments.
_FUNCTIONS = {
    "torch_geometric.nn.conv.gcn_conv.gcn_norm",
    "torch_geometric.utils.laplacian.get_laplacian",
    "torch_geometric.utils.loop.add_self_loops",
    "torch_geometric.utils.loop.add_remaining_self_loops",
    "torch_geometric.utils.loop.remove_self_loops",
}
_OPTION = int | float | str | torch.dtype | None


def _is_plain(x: Any) -> bool:
    return type(x) is Tensor and x.layout is torch.strided and (x.is_cpu or x.is_cuda) and is_constant(x)


class _Kept:
    """Stands in for one of `_FUNCTIONS`. The caller gets copies of what that gave, which it may change."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = None if torch.compiler.is_compiling() else _state.active()
        if scope is not None and args:
            with unseen():
                if kept := self._look_up(scope, args[0], args, kwargs):
                    return kept
        return self.function(*args, **kwargs)

    def _look_up(self, scope: _state.Scope, edge_index: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        others = (*args[1:], *kwargs.values())
        weights = [x for x in others if not isinstance(x, _OPTION)]
        if not (_is_plain(edge_index) and edge_index.shape[:-1] == (2,)):
            return None
        if not all(_is_plain(x) and x.ndim == 1 for x in weights):
            return None

        def make() -> tuple[Tensor | None, Tensor | None]:
            _state.current.scope = None  # these functions call each other
            try:
                index, weight = self.function(*args, **kwargs)
            finally:
                _state.current.scope = scope
            return None if index is edge_index else index, weight  # a memo must not refer to its owner

        options = tuple(x if isinstance(x, _OPTION) else Tensor for x in others)
        types = torch.get_default_dtype(), torch.is_autocast_enabled(edge_index.device.type)
        index, weight = remember_for([edge_index, *weights], (self.function, tuple(kwargs), options, types), make)
        index = edge_index if index is None else known_copy(index)
        scope.edge_counts.add(index.shape[1])
        return index, None if weight is None else weight.clone()


@functools.lru_cache(1024)
def _stand_ins(module: str, size: int) -> dict[str, _Kept]:
    """By the module's names for the functions. `size` is its number of names, which grows as a notebook runs."""
    found = {}
    for name, value in tuple(vars(sys.modules[module]).items()):
        function = value.function if type(value) is _Kept else value
        if type(function) is FunctionType and f"{function.__module__}.{function.__name__}" in _FUNCTIONS:
            found[name] = _Kept(function)
    return found


@contextlib.contextmanager
def keeping_norms(owner: Any, function: Callable[..., Any]) -> Iterator[None]:
    """Puts the stand-ins into the modules that define `function` and the classes of `owner`."""
    modules = {getattr(function, "__module__", ""), *(cls.__module__ for cls in type(owner).__mro__)}
    replaced = []
    if not _internals.dynamo_callback():  # compiled code must keep finding PyG's own functions
        for module in modules & sys.modules.keys():
            names = vars(sys.modules[module])
            for name, kept in _stand_ins(module, len(names)).items():
                if names.get(name) is kept.function:
                    names[name] = kept
                    replaced.append((names, name, kept))
    try:
        yield
    finally:
        for names, name, kept in replaced:
            if names.get(name) is kept:
                names[name] = kept.function
