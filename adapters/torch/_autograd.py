"""Operators as autograd Functions."""

from __future__ import annotations

from typing import Any

import torch

from gnnops._execute import execute
from gnnops._library import Array, Library
from gnnops._operators.base import Operator


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, *inputs: Array) -> tuple[Array, ...]:
        xp, op, structure, needs = ctx.call = call
        outputs = execute(op, structure, xp, inputs)
        values = dict(zip((*op.inputs, *op.outputs), (*inputs, *outputs)))
        ctx.names = [name for name in op.saves(needs) if values[name] is not None]
        ctx.save_for_backward(*(values[name] for name in ctx.names))
        ctx.mark_non_differentiable(
            *(y for n, y in zip(op.outputs, outputs) if y is not None and n not in op.differentiable)
        )
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> tuple[Array, ...]:
        xp, op, structure, needs = ctx.call
        named = {name: g for name, g in zip(op.outputs, grads) if g is not None}
        found = (
            op.backward(xp, structure, dict(zip(ctx.names, ctx.saved_tensors)), named, needs) if named else {}
        )
        return None, *map(found.get, op.inputs)


def apply(xp: Library, op: Operator, structure: Any, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    needs = [
        n for n, x in zip(op.inputs, inputs) if x is not None and x.requires_grad and n in op.differentiable
    ]
    if not needs or not torch.is_grad_enabled():
        return execute(op, structure, xp, inputs)
    return _Apply.apply((xp, op.for_gradients(needs), structure, needs), *inputs)
