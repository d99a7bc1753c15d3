"""PyG's normalisations as operators, so that compiled layers on the host run them once for each graph."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _internals
from .._capture._norms import remembered
from . import ops
from .sizes import is_certain

#: By module: the function's name, and its arguments after `edge_index` and `edge_weight`.
_FUNCTIONS = {
    "torch_geometric.nn.conv.gcn_conv": (
        "gcn_norm",
        "SymInt num_nodes, bool improved, bool add_self_loops, str flow, ScalarType? dtype",
    ),
    "torch_geometric.utils.laplacian": ("get_laplacian", "str? normalization, ScalarType? dtype, SymInt num_nodes"),
}


def substitute(is_captured: Callable[[], bool]) -> None:
    """From now on Dynamo traces the operators in place of PyG's functions, wherever `is_captured` says so."""
    for module in _FUNCTIONS.keys() & sys.modules.keys():
        name, arguments = _FUNCTIONS.pop(module)
        _substitute(getattr(sys.modules[module], name), name, arguments, is_captured)


def _substitute(function: Any, name: str, arguments: str, is_captured: Callable[[], bool]) -> None:
    function = getattr(function, "stands_for", function)
    if getattr(function, "__name__", None) != name or hasattr(function, "__wrapped__"):
        return  # a user has replaced it
    defaults = {key: parameter.default for key, parameter in inspect.signature(function).parameters.items()}
    # A copy to fall back on. Dynamo would replace a call of the function itself with `traced` again.
    twin = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)

    def real(*args: Any) -> tuple[Tensor, Tensor]:
        index, weight = remembered(function, args, {}) or function(*args)
        index = index.clone() if index is args[0] else index
        return index.contiguous(), weight.contiguous()  # as `_fake` promises

    schema = f"(Tensor edge_index, Tensor? edge_weight, {arguments}) -> (Tensor, Tensor)"
    operator = ops.define(name, schema, real, functools.partial(_fake, list(defaults)), None)

    @torch.compiler.substitute_in_graph(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **dict(zip(defaults, args)), **kwargs}
        if not (is_captured() and _is_usual(**given)):
            return twin(*args, **kwargs)
        return operator(*given.values())


def _is_usual(edge_index: Any, edge_weight: Any, num_nodes: Any, **others: Any) -> bool:
    """Whether the operator takes these arguments. Never on a GPU, where recognising the edges would take a wait."""
    if type(edge_index) is not Tensor or edge_index.layout != torch.strided or not edge_index.is_cpu:
        return False
    if edge_weight is not None and (edge_weight.requires_grad or not edge_weight.is_floating_point()):
        return False
    is_watched = _internals.is_exporting() or _internals.transforming()
    return not is_watched and num_nodes is not None and (edge_weight is None or edge_weight.ndim == 1)


def _fake(names: list[str], edge_index: Tensor, weight: Tensor | None, *args: Any) -> tuple[Tensor, Tensor]:
    options = dict(zip(names[2:], args))
    count = edge_index.shape[1]
    if options.get("add_self_loops", True):
        count = _internals.size_from_data(least=2 if is_certain(options["num_nodes"] > 1) else 0)
    dtype = (options["dtype"] or torch.get_default_dtype()) if weight is None else weight.dtype
    return edge_index.new_empty(2, count), edge_index.new_empty(count, dtype=dtype)
