"""Guards the borrowed tensors that a launch saves for backward, and that the user's own code may not have saved."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _device, _internals
from .._edges.contents import digest
from . import _context, _state, _terms
from ._terms import Leaf

#: On the host, a wider tensor is not copied. Its checksum shows a write that PyTorch does not count.
_WIDEST_COPY = 16


class _Saved:
    """One saved tensor. `hooks` are those of a checkpoint or the like, under which PyTorch notices no write."""

    def __init__(self, leaves: dict[Any, Leaf], hooks: Any, tensor: Tensor) -> None:
        self.shape, self.version, self.checksum = list(tensor.shape), _context.version(tensor), None
        self.original = tensor.detach()
        self.unpack_theirs = functools.partial(hooks[1], hooks[0](tensor)) if hooks else None
        source = leaves.get(_context.memory(tensor))
        if source is not None and not (hooks or source.is_private or source.is_kept_by_pytorch):
            if _device.is_on_gpu(tensor) or tensor.numel() <= _WIDEST_COPY * len(tensor):
                self.original = self.original.clone()
                self.version = _context.version(self.original)
            else:
                self.checksum = digest(self.original)
        if source is not None:
            source.is_saved = True
        self.leaf = _terms.borrowed(self.original)  # which gets a copy before any write that can be watched
        if hooks and _state.current.scope:
            _state.current.scope.held.append(self.original)

    def unpack(self) -> Tensor:
        if self.leaf.data is not self.original:
            return self.leaf.data
        is_changed = _context.version(self.original) != self.version
        if is_changed or (self.checksum is not None and digest(self.original) != self.checksum):
            raise RuntimeError(
                f"a tensor of shape {self.shape} was changed in place after a fused call that needs it for backward; "
                "expected the change to be made out of place, as in e = e + update"
            )
        return self.unpack_theirs() if self.unpack_theirs else self.original


@contextlib.contextmanager
def guarded(leaves: Sequence[Leaf]) -> Iterator[None]:
    """What is saved within outlasts a write by captured code. After any other, it is a copy or backward raises."""
    borrowed = {_context.memory(leaf.data): leaf for leaf in leaves if leaf.version is not None}
    if not borrowed or not torch.is_grad_enabled():
        yield
        return
    outer = _internals.saved_tensor_hooks(True)
    pack: Any = functools.partial(_Saved, borrowed, outer)
    pack.allows_shortcuts = not outer
    with torch.autograd.graph.saved_tensors_hooks(pack, _Saved.unpack):
        yield
    borrowed.clear()  # autograd keeps the hook


def release(scope: _state.Scope) -> None:
    """Frees the memory that a checkpoint does not keep. Each tensor goes on counting the writes to it."""
    while scope.held:
        tensor = scope.held.pop()
        tensor.data = tensor.new_empty(0)
