"""Computes PyG's normalisations once for each graph, where a layer would repeat them at every call.

No module of PyG's is patched. A captured function that names one runs as a copy, in which that name means `_kept`.
"""

import dis
import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor

from .. import _internals
from .._cache import is_constant, memo_of_tensor, remember, remember_for
from . import _state

#: Each takes `(edge_index, edge_weight, *options)`, and gives new edges and weights that depend on nothing else.
_NORMS = {("torch_geometric.nn.conv.gcn_conv", "gcn_norm"), ("torch_geometric.utils.laplacian", "get_laplacian")}
_OPTION = int | float | str | torch.dtype | None


class _Globals(dict[str, Any]):
    """A few names in front of a module's own."""

    behind: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.behind[name]


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*dis.get_instructions(code), *(step for other in inner for step in _instructions(other))]


@functools.lru_cache(1024)
def _globals_read_by(code: CodeType) -> frozenset[str]:
    """Empty if `code` may write a global, since a copy would write it to the wrong place."""
    steps = _instructions(code)
    if any(step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") or step.argval in ("globals", "eval") for step in steps):
        return frozenset()
    return frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")


def norms_in(function: Any) -> dict[str, FunctionType]:
    """The normalisations that `function` calls, by its names for them."""
    if type(function) is not FunctionType:
        return {}
    return {
        name: value
        for name in _globals_read_by(function.__code__)
        if type(value := function.__globals__.get(name)) is FunctionType
        and (value.__module__, value.__name__) in _NORMS
    }


def keeping_norms(function: Any) -> Callable[..., Any]:
    """`function`, or a copy of it whose normalisations are kept from call to call."""
    norms = norms_in(function)
    if not norms or _internals.dynamo_callback():  # Dynamo would put its compiled code among the copy's globals
        return function
    names = _Globals({name: functools.partial(_kept, norm) for name, norm in norms.items()})
    names.behind = function.__globals__
    names["__name__"] = names.behind.get("__name__")  # which warnings and imports read past `__missing__`
    names["__package__"] = names.behind.get("__package__")
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _is_plain(tensor: Any) -> bool:
    return type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_meta


def _kept(norm: Callable[..., Any], edge_index: Any, edge_weight: Any = None, *args: Any, **kwargs: Any) -> Any:
    """What `norm` gives. The caller gets copies, which it may change."""
    if not (
        _state.active()
        and _is_plain(edge_index)
        and (edge_weight is None or (_is_plain(edge_weight) and is_constant(edge_weight)))
        and all(isinstance(option, _OPTION) for option in (*args, *kwargs.values()))
    ):
        return norm(edge_index, edge_weight, *args, **kwargs)

    def make() -> tuple[Tensor | None, Tensor]:
        index, weight = norm(edge_index, edge_weight, *args, **kwargs)
        return None if index is edge_index else index, weight  # a memo must not refer to its owner

    with _internals.no_torch_function():
        memo = memo_of_tensor(edge_index, (edge_index,))
        types = torch.get_default_dtype(), torch.is_autocast_enabled(edge_index.device.type)
        key = (norm, edge_weight is None, args, tuple(kwargs.items()), types)
        index, weight = remember(memo, key, make) if edge_weight is None else remember_for(memo, key, edge_weight, make)
        return edge_index if index is None else index.clone(), weight.clone()
