"""A tensor with a row for each edge that is computed only if something reads it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _internals
from .._internals import tree_leaves, tree_map_only
from . import _context, _launch, _nodes, _saved, _state
from ._links import Link, Redirect, Through
from ._nodes import Node
from ._rules import RULES, attempt, axis_of, name_of, require, written_by

_FACTS = {
    *(f"get {name}" for name in ("layout", "requires_grad")),
    *(f"get is_{name}" for name in ("cuda", "cpu", "sparse", "sparse_csr", "meta", "nested", "quantized", "mps")),
    *("size", "ndimension", "numel", "nelement", "len", "element_size", "is_floating_point", "is_complex"),
}
_LONGEST = 256  # operations in one expression


class Lazy(Tensor):
    """Stands for `node`, with the edges along `axis`. Once it has been computed, it stands for that `value`.

    Nodes never change, so an operation in place gives the tensor a new node and leaves its readers alone.
    """

    node: Any
    axis: int
    count: int
    scope: Any
    value: Tensor | None = None
    #: For a view: the tensor that it views, and how.
    origin: tuple[Lazy, Callable[[Tensor], Tensor]] | None = None
    viewed = False
    #: For a view whose axes are out of order in memory: a meta tensor with its strides. PyTorch's results
    #: inherit that order and a later `view` may rely on it, so PyTorch computes them.
    permuted: Tensor | None = None
    #: Whether a gradient flows through its readers without passing it.
    bypassed = False
    #: Whether TorchScript or C++ code computed it, out of autograd's sight.
    unrecorded = False
    link: Any = None

    # These are asked for so often that they answer without a detour through `__torch_function__`.
    shape = property(lambda self: self.declared_shape if self.value is None else self.value.shape)
    ndim = property(lambda self: len(self.shape))
    dtype = property(lambda self: self.declared_dtype)
    device = property(lambda self: self.declared_device)

    def dim(self) -> int:
        return len(self.shape)

    def is_pending(self) -> bool:
        """Whether nothing has been computed that it must share memory with."""
        if self.value is not None or (self.origin and not self.origin[0].is_pending()):
            return False
        if self.scope.saving_hook is not _context.saving_hook():
            return False  # a checkpoint that began since will find it computed when it runs again
        with _internals.no_torch_function():
            return self.grad_fn is self.link

    def inner_axis(self, dim: Any) -> int:
        """Which axis of one edge's value `dim` is. Declines the edges' own axis."""
        axis = axis_of(dim, len(self.node.shape) + 1)
        require(axis != self.axis)
        return axis - (axis > self.axis)

    def empty(self) -> Tensor:
        """Its like with no edges, on which PyTorch works out a result's shape and type at no cost."""
        shape = self.node.shape
        return torch.empty((*shape[: self.axis], 0, *shape[self.axis :]), dtype=self.node.dtype, device=self.device)

    @classmethod
    @_context.outside_dynamo
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        if name in _FACTS and args and args[0].value is None:
            with _internals.no_torch_function():
                return func(*args, **kwargs)
        result = attempt(RULES.get(name), func, args, kwargs)
        return _run_on_values(func, name, args, kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        def plain(lazy: Lazy) -> Tensor:
            if lazy.value is None:
                _compute(lazy, "TorchScript or C++ code reads it", unrecorded=True)
            return lazy.value  # type: ignore[return-value]

        args, kwargs = tree_map_only(Lazy, plain, (args, kwargs or {}))
        return func(*args, **kwargs)


def pending(value: Any) -> Lazy:
    """Declines anything but a lazy tensor that has not been computed."""
    require(isinstance(value, Lazy) and value.is_pending())
    return value


def _run_on_values(func: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name in ("retain_grad", "register_hook"):
        _check_not_bypassed(args[0])
        _nodes.before_write(computed(args[0], "its gradient is asked for"))  # no other tensor may be built on it
    elif name in ("grad", "backward"):
        _check_not_bypassed(args[1] if name == "grad" else kwargs.get("inputs"))
    reason = f"{name.removeprefix('get ')} has no fused form for these arguments"
    plain_args, plain_kwargs = tree_map_only(Lazy, lambda lazy: computed(lazy, reason), (args, kwargs))
    for target in written_by(name, plain_args, plain_kwargs):
        _nodes.before_write(target)
    result = func(*plain_args, **plain_kwargs)
    for target in written_by(name, args, kwargs):
        if isinstance(target, Lazy):
            result = target if result is target.value else result
            _follow_value(target)
    return result


def _check_not_bypassed(tensors: Any) -> None:
    if any(isinstance(tensor, Lazy) and tensor.bypassed for tensor in tree_leaves(tensors)):
        raise RuntimeError(
            "the gradient of a per-edge tensor was asked for after gnnops had fused the operations that read it; "
            "expected retain_grad() on it before its first use, or a model passed through restore()"
        )


def make(node: Node, axis: int, count: int, device: torch.device) -> Lazy:
    """A new lazy tensor, in the gradient mode that is in force."""
    require(node.size <= _LONGEST and node.width)
    shape = (*node.shape[:axis], count, *node.shape[axis:])
    lazy = _internals.tensor_without_memory(Lazy, shape, dtype=node.dtype, device=device)
    lazy.declared_shape, lazy.declared_dtype, lazy.declared_device = torch.Size(shape), node.dtype, device
    lazy.axis, lazy.count, lazy.scope = axis, count, _state.current.scope
    lazy.scope.lazies.append(weakref.ref(lazy))
    # A comparison keeps its operands as they are, so that a kernel computes them once.
    keeps_leaves = torch.is_grad_enabled() and (node.dtype is torch.bool or _nodes.has_gradient(node))
    return assign(lazy, node if keeps_leaves else _nodes.detached(node))


def assign(lazy: Lazy, node: Node) -> Lazy:
    """Makes `lazy` stand for `node`."""
    lazy.node, lazy.bypassed = node, False
    _link(lazy, node)
    return lazy


def read(lazy: Lazy) -> Node:
    """The expression of a pending tensor, for another to be built on."""
    if torch.is_grad_enabled() and lazy.link is not None:
        lazy.bypassed = True
        if lazy.origin:
            read(lazy.origin[0])
    return lazy.node


def _link(lazy: Lazy, node: Node) -> None:
    leaves = _nodes.trainable(node)
    if leaves:
        with _internals.no_torch_function():
            Link.apply(lazy, node, leaves, *(leaf.data for leaf in leaves))
            lazy.link = lazy.grad_fn


def _follow_value(lazy: Lazy) -> None:
    """After a write in place, leads the gradients of `lazy` and of what it views through the new values."""
    if torch.is_grad_enabled() and lazy.value is not None and lazy.value.requires_grad:
        with _internals.no_torch_function():
            Redirect.apply(lazy, lazy.value)
            lazy.link = lazy.grad_fn
        if lazy.origin:
            _follow_value(lazy.origin[0])


def computed(lazy: Lazy, reason: str) -> Tensor:
    """The ordinary tensor that `lazy` stands for."""
    if lazy.value is None:
        _compute(lazy, reason, unrecorded=False)
    with _internals.no_torch_function():
        if lazy.unrecorded or lazy.grad_fn is not lazy.link:  # other code has had a say in its history
            with _nodes.recording(lazy.requires_grad):
                lazy.value = Through.apply(lazy)
            lazy.unrecorded, lazy.link = False, lazy.grad_fn
    return lazy.value  # type: ignore[return-value]


def _narrows(node: Node) -> bool:
    """Whether PyTorch would keep arrays for backward that are much wider than the result."""
    return node.known_value() is None and any(
        inner.args and inner.width >= 4 * node.width for inner in _nodes.walk(node)
    )


def _compute(lazy: Lazy, reason: str, unrecorded: bool) -> None:
    node, lazy.unrecorded = lazy.node, unrecorded
    # A checkpoint that began after the user's operation must not count what that operation saves.
    foreign = _context.saving_hook() not in (None, lazy.scope.saving_hook)
    hooks = (
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x) if foreign else contextlib.nullcontext()
    )
    with (
        hooks,
        _nodes.recording(lazy.link is not None),
        _nodes.without_autocast(lazy.device),
        _internals.no_torch_function(),
    ):
        if lazy.origin:
            base, view = lazy.origin
            if base.value is None:
                _compute(base, reason, unrecorded)
            with torch.set_grad_enabled(lazy.link is not None):
                lazy.value = view(base.value if unrecorded else computed(base, reason))  # type: ignore[arg-type]
            lazy.unrecorded = unrecorded or base.unrecorded
        else:
            _launch.note_repeats([node], lazy.scope)
            rows = _launch.edge_values(node) if _narrows(node) and not unrecorded else _saved.evaluate(node)
            if node.op == "edge" or node.known_value() is not None or node.op in ("reshape", "slice"):
                rows = rows.clone(memory_format=torch.contiguous_format)  # its memory must be its own
            lazy.value = rows.movedim(0, lazy.axis).contiguous() if lazy.axis else rows.contiguous()
            if not unrecorded and node.op != "edge":
                _nodes.store(node, lazy.value.movedim(lazy.axis, 0))
            lazy.scope.note_stored(reason, node.width)
    lazy.node = lazy.scope = None
