"""Guards what an expression saves for backward: edge features that the user's own code may not have saved."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

from .. import _internals
from . import _context, _nodes, _state
from ._nodes import Node


class _Saved:
    """One saved tensor. `hooks` are those of a checkpoint or the like, under which PyTorch notices no write."""

    def __init__(self, held: list[Tensor], hooks: Any, tensor: Tensor) -> None:
        self.shape, self.version = list(tensor.shape), _context.version(tensor)
        self.original = tensor.detach()
        self.leaf = _nodes.edge(self.original)  # which gets a copy before any write that can be watched
        self.unpack_theirs = functools.partial(hooks[1], hooks[0](tensor)) if hooks else None
        if hooks:
            held.append(self.original)

    def unpack(self) -> Tensor:
        if self.leaf.data is not self.original:
            return self.leaf.data
        if _context.version(self.original) != self.version:
            raise RuntimeError(
                f"a tensor of shape {self.shape} was changed in place after a fused call that needs it for backward; "
                "expected the change to be made out of place, as in e = e + update"
            )
        return self.unpack_theirs() if self.unpack_theirs else self.original


def guarded() -> contextlib.AbstractContextManager[Any]:
    """What is saved within outlasts a write by captured code. After any other write, backward raises."""
    scope = _state.active()
    if scope is None or not torch.is_grad_enabled():
        return contextlib.nullcontext()
    pack = functools.partial(_Saved, scope.held, _internals.saved_tensor_hooks(True))
    return torch.autograd.graph.saved_tensors_hooks(pack, _Saved.unpack)


def evaluate(node: Node, done: dict[Node, Any] | None = None) -> Tensor:
    """`_nodes.evaluate`, guarded: a linear map of a concatenation saves its parts, where the user's saved the whole."""
    borrows = any(leaf.op == "edge" for leaf in _nodes.walk(node))
    with guarded() if borrows else contextlib.nullcontext():
        return _nodes.evaluate(node, done)


def release(scope: _state.Scope) -> None:
    """Frees the memory that a checkpoint does not keep. Each tensor goes on counting the writes to it."""
    while scope.held:
        tensor = scope.held.pop()
        tensor.data = tensor.new_empty(0)
