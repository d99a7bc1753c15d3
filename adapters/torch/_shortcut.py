"""The commonest call of all, `spmm` of a matrix, as a launch that the graph keeps ready.

On a small graph the checks and views of the general path cost more than the kernel. Anything unusual or wrong is
left to `spmm` itself.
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
from gnnops._library import Library
from gnnops._operators.base import row_counts
from gnnops._operators.reduce import Reduce
from gnnops._owned import capturing
from gnnops._topology import Topology
from gnnops._weights import ConstantWeights
from gnnops.adapters.torch._autograd import awaited
from gnnops.adapters.torch._modes import hidden_from_dynamo, is_direct

_OPERATORS = {reduce: Reduce(reduce) for reduce in ("sum", "mean")}
_TYPES = {torch.float32: "float32", torch.float64: "float64"}
_MOST_CALLS = 64  # that a graph keeps


@functools.cache
def _plan(reduce: str, by_x: bool, by_weight: bool) -> tuple[tuple[str, ...], bool, bool]:
    """The gradients that are needed, and whether they read `x` and the weights."""
    needs = ("x",) * by_x + ("weight",) * by_weight
    saves = tuple(_OPERATORS[reduce].saves(needs))
    return needs, "x" in saves, "weight" in saves


def _with_head(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.unsqueeze(1)


class _Call:
    """`execute`, with all that does not depend on the operands' addresses done beforehand."""

    def __init__(self, xp: Library, graph: Graph, op: Reduce, dtype: str, width: int, given_weight: bool) -> None:
        self.xp, self.op, self.topology, self._shape = xp, op, graph._structure, (graph.num_dst, width)
        #: The graph's own weights, if they are the ones in use.
        self.constant = None if given_weight or graph._weights is None else graph._weights.on(xp, dtype)
        backend, addresses = select(xp.device), [0, 0 if self.constant is None else self.constant.data_ptr()]
        self._ordered = None
        if self.constant is not None and backend.reads_row_order:
            op, self._ordered = read_in_row_order(op, self.topology, xp, self.constant.unsqueeze(1), addresses)
        self._weight_address = addresses[1]
        weights = ((1,), dtype) if given_weight or self.constant is not None else None
        launch = bind(backend, op, (((1, width), dtype), weights, None, None, None))
        self._scratch = launch.scratch(self.topology, xp)
        self._run = launch.on(self.topology, xp, row_counts(self.topology, ()))

    def __call__(self, x: Tensor, weight: Tensor | None) -> Tensor:
        xp, address = self.xp, self._weight_address
        x, out = xp.contiguous(x), x.new_empty(*self._shape)
        if weight is not None:
            weight = xp.contiguous(weight)
            address = weight.data_ptr()
        elif self._ordered is not None and not x.is_cpu:
            self._ordered.read_on(xp.stream())
        scratch = xp.empty((self._scratch,), "uint8") if self._scratch else None
        self._run([x.data_ptr(), address, 0, 0, 0, out.data_ptr(), 0], 0 if scratch is None else scratch.data_ptr())
        return out


class Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, weight: Tensor | None) -> Tensor:
        _, by_x, by_weight = ctx.needs_input_grad
        needs, keep_x, keep_weight = _plan(call.op.reduce, by_x, by_weight)
        ctx.call = call, needs
        if weight is not None:
            ctx.save_for_backward(x if keep_x else None, weight if keep_weight else None)
        return call(x, weight)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        call, needs = ctx.call
        saved = dict(zip(("x", "weight"), map(_with_head, ctx.saved_tensors or (None, call.constant))))
        found = call.op.backward(call.xp, call.topology, saved, {"out": g.unsqueeze(1)}, awaited(ctx, call.op, needs))
        return None, *(found[name].squeeze(1) if name in found else None for name in ("x", "weight"))


_apply = super(torch.autograd.Function, Spmm).apply  # type: ignore[misc]


def _prepare(graph: Graph, x: Tensor, given_weight: bool, reduce: str, key: Any) -> _Call | None:
    xp, topology, op, dtype = library_of(x), graph._structure, _OPERATORS.get(reduce), _TYPES.get(x.dtype)
    if op is None or dtype is None or type(topology) is not Topology or topology.device != xp.device:
        return None
    if len(x.shape) != 2 or x.shape[0] != topology.num_src or capturing(xp):
        return None
    # Scattered sums read the weights where they lie, which the general path orders across streams.
    if graph._weights is not None and (type(graph._weights) is not ConstantWeights or topology.gas):
        return None
    if len(graph._calls) >= _MOST_CALLS:
        graph._calls.clear()
    return graph._calls.setdefault(key, _Call(xp, graph, op, dtype, x.shape[1], given_weight))


def spmm(graph: Any, x: Tensor, weight: Any, reduce: Any) -> Tensor | None:
    """The result, or None for a call that this does not cover."""
    if type(graph) is not Graph or type(reduce) is not str or not is_direct((x, weight)) or x.is_nested:
        return None
    xp = library_of(x)
    key = select(xp.device), xp, x.shape, x.dtype, reduce, weight is None
    call = graph._calls.get(key) or _prepare(graph, x, weight is not None, reduce, key)
    if call is None:
        return None
    if weight is not None:
        if weight.is_nested or weight.shape != (graph.num_edges,):
            return None
        if weight.dtype is not x.dtype or library_of(weight) is not xp:
            return None
    if torch.is_grad_enabled() and (x.requires_grad or (weight is not None and weight.requires_grad)):
        return _apply(call, x, weight)
    return call(x, weight)
