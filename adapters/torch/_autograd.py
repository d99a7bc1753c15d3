"""Operators as autograd Functions: a short one for plain eager calls, and one for everything else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from gnnops._execute import execute
from gnnops._library import Array, Library
from gnnops._operators.base import Named, Operator
from gnnops._operators.reduce import Reduce
from gnnops._topology import Topology
from gnnops.adapters.torch import _batching, _modes
from gnnops.adapters.torch._ops import REGISTERED
from gnnops.adapters.torch._traced import Traced


def _save(
    ctx: Any,
    op: Operator,
    needs: Sequence[str],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    *more: Array,
) -> None:
    """Keeps what the gradients of `needs` read, and then `more`."""
    values = dict(zip((*op.inputs, *op.outputs), (*inputs, *outputs)))
    ctx.names = names = [name for name in op.saves(needs) if values[name] is not None] if needs else []
    ctx.save_for_backward(*[values[name] for name in names], *more)
    constant = [y for name, y in zip(op.outputs, outputs) if y is not None and name not in op.differentiable]
    if constant:
        ctx.mark_non_differentiable(*constant)
    ctx.set_materialize_grads(False)


def _gradients(
    xp: Library, op: Operator, structure: Any, saved: Named, grads: Sequence[Array], needs: Sequence[str]
) -> list[Array]:
    named = {name: g for name, g in zip(op.outputs, grads) if g is not None and name in op.differentiable}
    found = op.backward(xp, structure, saved, named, needs) if named and needs else {}
    return [found.get(name) for name in op.inputs]


def _is_awaited(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # the answer for a leaf that `autograd.grad` asked for, or outside a backward pass
        return True


def awaited(ctx: Any, op: Operator, needs: Sequence[str]) -> Sequence[str]:
    """Those of `needs` that this pass wants: `autograd.grad` and `backward(inputs=...)` may want fewer."""
    if len(needs) == 1:
        return needs
    nodes = [node for node, _ in ctx.next_functions if node is not None]
    tracked = [name for name, wanted in zip(op.inputs, ctx.needs_input_grad[1:]) if wanted]
    return [name for name, node in zip(tracked, nodes) if name in needs and _is_awaited(node)]


class GraphOperator(torch.autograd.Function):
    """Goes straight to the kernels. The sorted edges stay alive on `ctx`."""

    @staticmethod
    def forward(ctx: Any, call: Any, *inputs: Array) -> tuple[Array, ...]:
        xp, op, structure, needs = ctx.call = call
        outputs = execute(op, structure, xp, inputs)
        _save(ctx, op, needs, inputs, outputs)
        return outputs

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, *grads: Array) -> tuple[Array, ...]:
        xp, op, structure, needs = ctx.call
        needs = awaited(ctx, op, needs)
        return None, *_gradients(xp, op, structure, dict(zip(ctx.names, ctx.saved_tensors)), grads, needs)


# Skips the Python layer of `Function.apply`, whose questions `is_direct` has just asked.
_apply_directly = super(torch.autograd.Function, GraphOperator).apply  # type: ignore[misc]


class _Call:
    """All of a call but its tensors. Not a tuple, which `torch.func` would take apart."""

    def __init__(self, xp: Library, op: Operator, structure: Any) -> None:
        self.xp, self.op = xp, op
        traced = isinstance(structure, Traced)
        self._known = None if traced else structure
        self._layout: Any = (structure.sizes, structure.gas, structure.flipped) if traced else None

    def structure(self, packed: Array) -> Any:
        """Transforms rewrap traced edges at every level, so those travel as an argument."""
        return self._known if packed is None else Traced(packed, *self._layout)


class TransformedGraphOperator(torch.autograd.Function):
    """Goes through the registered operator, and has rules for forward mode and `vmap`."""

    @staticmethod
    def forward(call: _Call, packed: Array, *inputs: Array) -> tuple[Array, ...]:
        return REGISTERED[type(call.op)](call.xp, call.op, call.structure(packed), inputs)

    @staticmethod
    def setup_context(ctx: Any, args: Sequence[Any], outputs: Sequence[Array]) -> None:
        call, packed, *inputs = args
        op, ctx.call = call.op, call
        ctx.needs = [n for n, wanted in zip(op.inputs, ctx.needs_input_grad[2:]) if wanted and n in op.differentiable]
        _save(ctx, op, ctx.needs, inputs, outputs, packed)
        ctx.save_for_forward(packed, *inputs, *outputs)  # released when this call returns

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, *grads: Array) -> tuple[Array, ...]:
        call, (*saved, packed) = ctx.call, ctx.saved_tensors
        named = dict(zip(ctx.names, saved))
        return None, None, *_gradients(call.xp, call.op, call.structure(packed), named, grads, ctx.needs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        xp, op, (packed, *operands) = ctx.call.xp, ctx.call.op, ctx.saved_tensors
        structure = ctx.call.structure(packed)
        moving = {n: t for n, t in zip(op.inputs, tangents[2:]) if t is not None and n in op.differentiable}
        # PyTorch turns forward mode off here, for outer levels too, which would make their tangents 0.
        with forward_ad._set_fwd_grad_enabled(True):
            operands = [x if x is None or not x.is_floating_point() else _primal(x) for x in operands]
            inputs, outputs = operands[: len(op.inputs)], operands[len(op.inputs) :]
            values = dict(zip((*op.inputs, *op.outputs), operands))
            if moving and isinstance(op, Reduce) and (fuller := op.for_gradients(moving)) != op:
                values["arg"] = xp.apply(fuller, structure, *inputs)[1]
            moved = op.tangent(xp, structure, values, moving) if moving else {}
            return tuple(
                _or_zeros(moved.get(name), y) if y is not None and name in op.differentiable else None
                for name, y in zip(op.outputs, outputs)
            )

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: _Call, *args: Array) -> _batching.Batched:
        def run(packed: Array, *inputs: Array) -> tuple[Array, ...]:
            return apply(call.xp, call.op, call.structure(packed), inputs)

        return _batching.batch(call.xp, call.op, run, info.batch_size, axes[1:], args)


def _primal(x: Array) -> Array:
    return forward_ad.unpack_dual(x, level=0).primal


def _or_zeros(tangent: Array, like: Array) -> Array:
    return torch.zeros_like(like) if tangent is None else tangent


def apply(xp: Library, op: Operator, structure: Any, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """`Library.apply`."""
    if (type(structure) is Topology or structure is None) and _modes.is_direct(inputs):
        if torch.is_grad_enabled():
            wanted = op.differentiable
            needs = [n for n, x in zip(op.inputs, inputs) if x is not None and x.requires_grad and n in wanted]
            if needs:
                return _apply_directly((xp, op.for_gradients(needs), structure, needs), *inputs)
        return execute(op, structure, xp, inputs)
    if torch.is_grad_enabled() or _modes.transforming():
        given = [(n, x) for n, x in zip(op.inputs, inputs) if x is not None and n in op.differentiable]
        needs = [name for name, x in given if _modes.requires_grad(x)]
        op = op.for_gradients(needs) if needs else op
    packed = structure.packed if isinstance(structure, Traced) else None
    return TransformedGraphOperator.apply(_Call(xp, op, structure), packed, *inputs)
