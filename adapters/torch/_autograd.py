"""Operators as autograd Functions: a short one for plain eager calls, and one for everything else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Library, Operator
from gnnops._runtime.execute import PreparedLaunch, all_outputs, launch_for, present
from gnnops._runtime.gradients import Recorded, gradients, input_gradients
from gnnops._structure.topology import Topology
from gnnops.adapters.torch import _internals, _modes
from gnnops.adapters.torch._compile import batching, ops
from gnnops.adapters.torch._compile.traced import Traced

_is_grad_enabled = torch.is_grad_enabled


def _awaited(ctx: Any, recorded: Recorded) -> str:
    """The inputs whose gradients this pass wants. `autograd.grad` and `backward(inputs=...)` may want only some."""
    needs = recorded.setup.needs
    if len(needs) == 1:
        return needs[0]
    nodes = zip(recorded.launch.bound.inputs, ctx.next_functions)
    return " ".join([name for name, (node, _) in nodes if name in needs and _internals.is_awaited(node)])


class GraphOperator(torch.autograd.Function):
    """Goes straight to the kernels. Its tensors have the caller's shapes, so autograd records no reshapes.

    Autograd takes microseconds for each result. So this returns only the outputs that have gradients, and leaves
    all of them in the list `made`.
    """

    @staticmethod
    def forward(ctx: Any, context: Any, *inputs: Array) -> Any:
        launch, setup, topology, addresses, made = context
        made += launch.run_at(topology, addresses) if addresses else launch.run(topology, inputs)
        ctx.recorded = Recorded(launch, setup, topology)
        if setup.saved_names:
            ctx.save_for_backward(*setup.pick_saved((*inputs, *made)))
        if len(setup.tracked_positions) == 1:
            return made[setup.tracked_positions[0]]
        ctx.set_materialize_grads(False)
        return tuple(map(made.__getitem__, setup.tracked_positions))

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, *grads: Array) -> tuple[Array, ...]:
        recorded = ctx.recorded
        return None, *input_gradients(recorded, _awaited(ctx, recorded), *ctx.saved_tensors, *grads)


_apply_directly = _internals.direct_apply(GraphOperator)


def launch_directly(launch: PreparedLaunch, topology: Topology | None, inputs: Sequence[Array]) -> Any:
    """`EagerLibrary.launch`. It reads each tensor's properties in one loop, since that is much of a small call."""
    xp: Any = launch.xp
    device, address_of, on_host = xp.torch_device, xp.address, launch.on_host
    addresses, tracked, in_place = [], [], launch.takes_addresses
    try:
        for x in inputs:
            address = address_of(x)  # null for a tensor that only stands for zeros
            if not (x.is_cpu if on_host else x.device == device):
                return None
            if not address or address % 16 or x.is_neg() or not x.is_contiguous():
                in_place = False
            addresses.append(address)
            tracked.append(x.requires_grad)
    except RuntimeError:  # a sparse or batched tensor has no address
        return None
    recorded = True in tracked and _is_grad_enabled() and launch.for_gradients(tuple(tracked))
    if not recorded:
        return launch.run_at(topology, addresses) if in_place else launch.run(topology, inputs)
    launch, setup = recorded
    made: list[Array] = []
    context = launch, setup, topology, addresses if in_place else None, made
    _apply_directly(context, *inputs)  # fills `made`, and attaches autograd to its tensors
    return made if setup.asked_positions is None else list(map(made.__getitem__, setup.asked_positions))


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
        found = gradients(xp, op, graph, dict(zip(ctx.names, saved)), named, ctx.needs)
        return None, None, *map(found.get, op.input_names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        xp, op, (packed, *operands) = ctx.context.xp, ctx.context.op, ctx.saved_tensors
        structure = ctx.context.structure(packed)
        moving = {n: t for n, t in zip(op.input_names, tangents[2:]) if t is not None and n in op.differentiable}
        # PyTorch turns forward mode off here, for outer levels too, which would make their tangents 0.
        with _internals.set_forward_mode(True):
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
        launch = launch_for(xp, op, structure, inputs)
        return all_outputs(launch, launch_directly(launch, structure, present(inputs)))
    if torch.is_grad_enabled() or _internals.transforming():
        given = [(n, x) for n, x in zip(op.input_names, inputs) if x is not None and n in op.differentiable]
        needs = [name for name, x in given if _modes.requires_grad(x)]
        op = op.for_gradients(needs) if needs else op
    packed = structure.packed if isinstance(structure, Traced) else None
    return TransformedGraphOperator.apply(_Context(xp, op, structure), packed, *inputs)
