"""Operators as autograd Functions: a short one for plain eager calls, and one for everything else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from gnnops._arrays.arrays import Array
from gnnops._graph.topology import Topology
from gnnops._operators.base import Library, Named, Operator
from gnnops._runtime.execute import PreparedLaunch, launch_for, present
from gnnops.adapters.torch import _modes
from gnnops.adapters.torch._compile import batching, ops
from gnnops.adapters.torch._compile.traced import Traced


def _is_awaited(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # the answer for a leaf that `autograd.grad` asked for, or outside a backward pass
        return True


def _awaited(ctx: Any, names: Sequence[str], needs: Sequence[str]) -> Sequence[str]:
    """Those of `needs` that this pass wants: `autograd.grad` and `backward(inputs=...)` may want fewer."""
    if len(needs) == 1:
        return needs
    return [name for name, (node, _) in zip(names, ctx.next_functions) if name in needs and _is_awaited(node)]


class GraphOperator(torch.autograd.Function):
    """Goes straight to the kernels. Its tensors have the caller's shapes, so autograd records no reshapes."""

    @staticmethod
    def forward(ctx: Any, context: Any, *inputs: Array) -> tuple[Array, ...]:
        (launch, plan), topology = ctx.context = context
        outputs = launch(topology, inputs)
        if plan.saved_positions:
            operands = (*inputs, *outputs)
            ctx.save_for_backward(*[operands[position] for position in plan.saved_positions])
        if len(outputs) > 1:
            ctx.mark_non_differentiable(*[outputs[position] for position in plan.constant_outputs])
        ctx.input_shapes = [x.shape for x in inputs]
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, *grads: Array) -> tuple[Array, ...]:
        (launch, plan), topology = ctx.context
        xp, op, names = launch.xp, launch.op, tuple(launch.bound.inputs)

        def as_operands(names: Any, tensors: Sequence[Array]) -> dict[str, Array]:
            return {n: xp.reshape(x, launch.operand_shape(n)) for n, x in zip(names, tensors) if x is not None}

        saved = as_operands(plan.saved_names, ctx.saved_tensors)
        needs = _awaited(ctx, names, plan.needs)
        found = _gradients(xp, op, topology, saved, as_operands(launch.bound.outputs, grads), needs)
        gradients = map(found.get, names)
        return None, *(g if g is None else xp.reshape(g, shape) for g, shape in zip(gradients, ctx.input_shapes))


# Skips the Python layer of `Function.apply`, whose questions `is_direct` has just asked.
_apply_directly = super(torch.autograd.Function, GraphOperator).apply  # type: ignore[misc]


def _gradients(xp: Library, op: Operator, graph: Any, saved: Named, grads: Named, needs: Sequence[str]) -> Named:
    grads = {name: g for name, g in grads.items() if g is not None and name in op.differentiable}
    return op.backward(xp, graph, saved, grads, needs) if grads and needs else {}


def launch_directly(launch: PreparedLaunch, topology: Topology | None, inputs: Sequence[Array]) -> Named:
    """For inputs that `is_direct` has accepted."""
    if torch.is_grad_enabled():
        recorded = launch.for_gradients(tuple([x.requires_grad for x in inputs]))
        if recorded is not None:
            return dict(zip(recorded[0].bound.outputs, _apply_directly((recorded, topology), *inputs)))
    return dict(zip(launch.bound.outputs, launch(topology, inputs)))


class _Context:
    """All of a call but its tensors. Not a tuple, which `torch.func` would take apart."""

    def __init__(self, xp: Library, op: Operator, structure: Any) -> None:
        self.xp, self.op = xp, op
        traced = isinstance(structure, Traced)
        self._known = None if traced else structure
        self._layout: Any = (structure.node_counts, structure.gas, structure.flipped) if traced else None

    def structure(self, packed: Array) -> Any:
        """Transforms rewrap traced edges at every level, so those travel as an argument."""
        return self._known if packed is None else Traced(packed, *self._layout)


class TransformedGraphOperator(torch.autograd.Function):
    """Goes through the registered operator, and has rules for forward mode and `vmap`."""

    @staticmethod
    def forward(context: _Context, packed: Array, *inputs: Array) -> tuple[Array, ...]:
        return ops.apply(context.xp, context.op, context.structure(packed), inputs)

    @staticmethod
    def setup_context(ctx: Any, args: Sequence[Any], outputs: Sequence[Array]) -> None:
        ctx.context, packed, *inputs = args
        op = ctx.context.op
        tracked = zip(op.input_names, ctx.needs_input_grad[2:])
        ctx.needs = [name for name, wanted in tracked if wanted and name in op.differentiable]
        values = dict(zip((*op.input_names, *op.output_names), (*inputs, *outputs)))
        ctx.names = [name for name in op.saves(ctx.needs) if values[name] is not None] if ctx.needs else []
        ctx.save_for_backward(*[values[name] for name in ctx.names], packed)
        ctx.save_for_forward(packed, *inputs, *outputs)  # released when this call returns
        constant = (values[name] for name in op.output_names if name not in op.differentiable)
        ctx.mark_non_differentiable(*present(list(constant)))
        ctx.set_materialize_grads(False)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, *grads: Array) -> tuple[Array, ...]:
        xp, op, (*saved, packed) = ctx.context.xp, ctx.context.op, ctx.saved_tensors
        graph, named = ctx.context.structure(packed), dict(zip(op.output_names, grads))
        found = _gradients(xp, op, graph, dict(zip(ctx.names, saved)), named, ctx.needs)
        return None, None, *map(found.get, op.input_names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        xp, op, (packed, *operands) = ctx.context.xp, ctx.context.op, ctx.saved_tensors
        structure = ctx.context.structure(packed)
        moving = {n: t for n, t in zip(op.input_names, tangents[2:]) if t is not None and n in op.differentiable}
        # PyTorch turns forward mode off here, for outer levels too, which would make their tangents 0.
        with forward_ad._set_fwd_grad_enabled(True):
            operands = [x if x is None or not x.is_floating_point() else _primal(x) for x in operands]
            inputs, outputs = operands[: len(op.inputs)], operands[len(op.inputs) :]
            values = dict(zip((*op.input_names, *op.output_names), operands))
            if moving and (fuller := op.for_tangents(moving)) != op:
                values.update(zip(op.output_names, xp.apply(fuller, structure, *inputs)))
            moved = op.tangent(xp, structure, values, moving) if moving else {}
            return tuple(
                _or_zeros(moved.get(name), y) if y is not None and name in op.differentiable else None
                for name, y in zip(op.output_names, outputs)
            )

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], context: _Context, *args: Array) -> batching.Batched:
        def run(packed: Array, *inputs: Array) -> tuple[Array, ...]:
            return apply(context.xp, context.op, context.structure(packed), inputs)

        return batching.batch(context.xp, context.op, run, info.batch_size, axes[1:], args)


def _primal(x: Array) -> Array:
    return forward_ad.unpack_dual(x, level=0).primal


def _or_zeros(tangent: Array, like: Array) -> Array:
    return torch.zeros_like(like) if tangent is None else tangent


def apply(xp: Library, op: Operator, structure: Any, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """`Library.apply`."""
    if (type(structure) is Topology or structure is None) and _modes.is_direct(inputs):
        outputs = launch_directly(launch_for(xp, op, structure, inputs), structure, present(inputs))
        return tuple(map(outputs.get, op.output_names))
    if torch.is_grad_enabled() or _modes.transforming():
        given = [(n, x) for n, x in zip(op.input_names, inputs) if x is not None and n in op.differentiable]
        needs = [name for name, x in given if _modes.requires_grad(x)]
        op = op.for_gradients(needs) if needs else op
    packed = structure.packed if isinstance(structure, Traced) else None
    return TransformedGraphOperator.apply(_Context(xp, op, structure), packed, *inputs)
