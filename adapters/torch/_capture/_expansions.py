"""Finds what a tensor was expanded from, so that a node's row is read once and not for each of its neighbours.

The gradient then skips the `expand`, and nothing else. A view's base would not do: the views in between may have
hooks, or be the result of a custom Function that changes the gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _internals
from .._compile.sizes import is_certain
from . import _context, _state
from ._rules import require


@dataclass
class _Expansion:
    source: Tensor
    #: The result's `grad_fn`, which a write in place replaces.
    node: Any
    #: Tells the checkpoint that it was made in. When another one runs again, it may be given a copy of the result.
    saving_hook: Any
    is_bypassed: bool = False


_expansions: Any = WeakIdKeyDictionary()


def noted(func: Any, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The rule for `expand` and its other spellings."""
    require(not _state.scope().is_traced and input.requires_grad and torch.is_grad_enabled())
    result = func(input, *args, **kwargs)
    if result is not input:
        _expansions[result] = _Expansion(input, result.grad_fn, _context.saving_hook())
    return result


def is_bypassed(tensor: Tensor) -> bool:
    """Whether a gradient goes past `tensor`, to what it was expanded from."""
    return tensor in _expansions and _expansions[tensor].is_bypassed


def unexpanded(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    """`tensor` with length 1 along those of `axes` that `expand` made, unless the gradient must pass through it."""
    expanded = [axis for axis in axes if is_certain(tensor.stride(axis) == 0)]
    if not expanded:
        return tensor
    # In a traced call, the gradient of `tensor` itself cannot be asked for.
    if _state.scope().is_traced or not (tensor.requires_grad and torch.is_grad_enabled()):
        return tensor[tuple(slice(1 if axis in expanded else None) for axis in range(tensor.ndim))]
    known = _expansions.get(tensor)
    if not known or known.node is not tensor.grad_fn or known.saving_hook is not _context.saving_hook():
        return tensor
    if tensor.retains_grad or _internals.backward_hooks(tensor):
        return tensor
    known.is_bypassed = True
    before = (1,) * (tensor.ndim - known.source.ndim) + known.source.shape
    return known.source.expand([before[axis] if axis in expanded else size for axis, size in enumerate(tensor.shape)])
