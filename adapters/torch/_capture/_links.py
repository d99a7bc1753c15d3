"""Keeps lazy tensors in the autograd graph, for code that takes them without asking: a custom Function, say."""

from typing import Any

import torch
from torch import Tensor

from . import _nodes
from ._nodes import Node


class Link(torch.autograd.Function):
    """Passes a lazy tensor's gradient to its expression's leaves, by computing the expression again."""

    @staticmethod
    def forward(ctx: Any, lazy: Any, node: Node, leaves: list[Node], *data: Tensor) -> Tensor:
        ctx.node, ctx.leaves, ctx.axis = node, leaves, lazy.axis
        ctx.mark_dirty(lazy)
        ctx.set_materialize_grads(False)
        return lazy

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * (3 + len(ctx.leaves))
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad(), _nodes.without_autocast(grad.device):
            # Through aliases, or a leaf that another was computed from would get that one's gradient twice.
            aliases = {leaf: _nodes.with_data(leaf, _nodes.data_of(leaf).view_as(leaf.data)) for leaf in ctx.leaves}
            value = _nodes.evaluate(_nodes.substitute(ctx.node, aliases)).movedim(0, ctx.axis)
        inputs = [alias.data for alias in aliases.values()]
        return None, None, None, *torch.autograd.grad(value, inputs, grad, create_graph=higher_order, allow_unused=True)


class Redirect(torch.autograd.Function):
    """Passes a lazy tensor's gradient to its value."""

    @staticmethod
    def forward(ctx: Any, lazy: Any, value: Tensor) -> Tensor:
        ctx.mark_dirty(lazy)
        return lazy

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


class Through(torch.autograd.Function):
    """Passes a value's gradient to its lazy tensor."""

    @staticmethod
    def forward(ctx: Any, lazy: Any) -> Tensor:
        return lazy.value.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad
