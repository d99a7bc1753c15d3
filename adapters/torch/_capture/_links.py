"""Keeps lazy tensors in the autograd graph, for code that takes them without asking: a custom Function, say."""

from typing import Any

import torch
from torch import Tensor

from gnnops._compiler.expr.nodes import Expr
from gnnops._operators.declarations import EDGE

from . import _launch
from ._terms import Leaf


class Link(torch.autograd.Function):
    """Passes a lazy tensor's gradient to the leaves in `tracked`, by computing its term again."""

    @staticmethod
    def forward(ctx: Any, lazy: Any, tracked: list[Expr], *data: Tensor) -> Tensor:
        ctx.term, ctx.frame, ctx.tracked = lazy.term, lazy.frame, tracked
        ctx.mark_dirty(lazy)
        ctx.set_materialize_grads(False)
        return lazy

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * (2 + len(ctx.tracked))
        higher_order, leaves = torch.is_grad_enabled(), ctx.term.leaves
        with torch.enable_grad():
            # Through aliases, or a leaf that another was computed from would get that one's gradient twice.
            aliases = {node: Leaf(leaves[node].current().view_as(leaves[node].data)) for node in ctx.tracked}
            goal, edges = _launch.Goal(ctx.term.expr, EDGE, grad.dtype), _launch.Edges(ctx.frame.size, grad.device)
            value = ctx.frame.tensor_of(_launch.run([goal], {**leaves, **aliases}, edges)[0])
        inputs = [alias.data for alias in aliases.values()]
        return None, None, *torch.autograd.grad(value, inputs, grad, create_graph=higher_order, allow_unused=True)


class LinkToPieces(torch.autograd.Function):
    """Passes a lazy tensor's gradient to the pieces that it is made of."""

    @staticmethod
    def forward(ctx: Any, lazy: Any, *pieces: Tensor) -> Tensor:
        ctx.form = lazy.form
        ctx.mark_dirty(lazy)
        return lazy

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.form.split(grad)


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
