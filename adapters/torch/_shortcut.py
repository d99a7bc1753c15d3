"""The commonest call of all, `spmm` of a matrix, without the checks and views that it does not need.

On a small graph those cost more than the kernel. Anything unusual or wrong is left to `spmm` itself.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from gnnops._backends import select
from gnnops._execute import bind, read_in_row_order
from gnnops._graph import Graph
from gnnops._libraries import library_of
from gnnops._operators.base import row_counts
from gnnops._operators.reduce import Reduce
from gnnops._topology import Topology
from gnnops._weights import ConstantWeights
from gnnops.adapters.torch._autograd import awaited
from gnnops.adapters.torch._modes import hidden_from_dynamo, is_direct

_OPERATORS = {reduce: Reduce(reduce) for reduce in ("sum", "mean")}
_TYPES = {torch.float32: "float32", torch.float64: "float64"}


@functools.cache
def _plan(reduce: str, by_x: bool, by_weight: bool) -> tuple[tuple[str, ...], bool, bool]:
    """The gradients that are needed, and whether they read `x` and the weights."""
    needs = ("x",) * by_x + ("weight",) * by_weight
    saves = tuple(_OPERATORS[reduce].saves(needs))
    return needs, "x" in saves, "weight" in saves


def _with_head(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.unsqueeze(1)


def _run(call: Any, x: Tensor, weight: Tensor | None) -> Tensor:
    """`execute`, knowing the operands beforehand."""
    xp, op, topology, dtype, width, constant = call
    backend, x = select(xp.device), xp.contiguous(x)
    out = x.new_empty(topology.num_dst, width)
    addresses, weights = [x.data_ptr(), 0, 0, 0, 0, out.data_ptr(), 0], None
    if weight is not None:
        weight, weights = xp.contiguous(weight), ((1,), dtype)
        addresses[1] = weight.data_ptr()
        if constant and backend.reads_row_order:
            op, _held = read_in_row_order(op, topology, xp, weight.unsqueeze(1), addresses)
    launch = bind(backend, op, (((1, width), dtype), weights, None, None, None))
    size = launch.scratch(topology, xp)
    scratch = xp.empty((size,), "uint8") if size else None
    launch.run(topology, xp, row_counts(topology, ()), addresses, xp.address(scratch) if size else 0)
    return out


class Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, x: Tensor, weight: Tensor | None) -> Tensor:
        _, by_x, by_weight = ctx.needs_input_grad
        needs, keep_x, keep_weight = _plan(call[1].reduce, by_x, by_weight)
        ctx.call = call, needs
        if weight is not None:
            ctx.save_for_backward(x if keep_x else None, weight if keep_weight else None)
        return _run(call, x, weight)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (xp, op, topology, *_), needs = ctx.call
        saved = dict(zip(("x", "weight"), map(_with_head, ctx.saved_tensors)))
        found = op.backward(xp, topology, saved, {"out": g.unsqueeze(1)}, awaited(ctx, op, needs))
        return None, *(found[name].squeeze(1) if name in found else None for name in ("x", "weight"))


_apply = super(torch.autograd.Function, Spmm).apply  # type: ignore[misc]


def spmm(graph: Any, x: Tensor, weight: Any, reduce: Any) -> Tensor | None:
    """The result, or None for a call that this does not cover."""
    if type(graph) is not Graph or type(reduce) is not str or not is_direct((x, weight)) or x.is_nested:
        return None
    topology, op, dtype, xp = graph._structure, _OPERATORS.get(reduce), _TYPES.get(x.dtype), library_of(x)
    if op is None or dtype is None or type(topology) is not Topology or topology.device != xp.device:
        return None
    shape = x.shape
    if len(shape) != 2 or shape[0] != topology.num_src:
        return None
    call = xp, op, topology, dtype, shape[1], weight is None
    if weight is not None:
        if weight.is_nested or weight.shape != (topology.num_edges,):
            return None
        if weight.dtype is not x.dtype or library_of(weight) is not xp:
            return None
    elif graph._weights is not None:
        if type(graph._weights) is not ConstantWeights:
            return None
        weight = graph._weights.on(xp, dtype)
    if torch.is_grad_enabled() and (x.requires_grad or (weight is not None and weight.requires_grad)):
        return _apply(call, x, weight)
    return _run(call, x, weight)
