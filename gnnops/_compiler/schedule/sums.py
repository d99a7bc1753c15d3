"""Gives a plain or weighted sum to `Reduce`, which is tuned by hand and needs no kernel of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gnnops._arrays.arrays import Array
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import REAL, kind_of, read, slot_of
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.reductions import sum_of
from gnnops._compiler.schedule.steps import Context, Sweep, run_into
from gnnops._operators.declarations import DST, EDGE, SRC
from gnnops._operators.reduce import SUM


def hand_tuned(sweep: Sweep, stores: Sequence[Expr]) -> Sweep:
    """`sweep`, which computes `stores`, or its like on `Reduce`."""
    total = shapes.unshaped(stores[0].args[0])
    if len(stores) > 1 or total.op is not sum_of or not total.size:
        return sweep
    term, far_end = shapes.unshaped(total.args[0]), SRC if total.rows == DST else DST
    if term.op is read and term.rows in (far_end, EDGE):
        return _Sum(sweep, term, None)
    for x, weight in (term.args, term.args[::-1]) if term.op is ops.mul else ():
        gathered, weights = shapes.unshaped(x), shapes.unshaped(weight)
        are_arrays = gathered.op is weights.op is read and (gathered.rows, weights.rows) == (far_end, EDGE)
        if are_arrays and x.size == term.size and _is_for_each_head(weight, term):
            return _Sum(sweep, gathered, weights)
    return sweep


def _is_for_each_head(weight: Expr, term: Expr) -> bool:
    """Whether the weights vary along the leading axes alone."""
    shape, spread = shapes.with_axes(weight, len(term.shape)).shape, shapes.broadcast_axes(weight.shape, term.shape)
    return weight.size == 1 or (bool(spread) and set(shape[spread[0] :]) == {1})


class _Sum(Sweep):
    def __init__(self, generated: Sweep, x: Expr, weight: Expr | None) -> None:
        super().__init__(generated.make, generated.inputs, generated.reverse)
        self._x, self._weight = x, weight

    def _serves(self, context: Context) -> bool:
        """`Reduce` gives the type that it reads."""
        return context.dtype_of(kind_of(self._x)) == context.dtype_of(kind_of(self.outputs[0]))

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        if not self._serves(context):
            return super().run(context, arrays)
        xp, graph = context.xp, context.graph.reverse() if self.reverse else context.graph
        given = dict(zip(self.inputs, arrays))
        x, weight = given[self._x], None
        if self._weight:
            heads = context.heads * self._weight.size
            x = xp.reshape(x, (x.shape[0], heads, self._x.size // self._weight.size))
            weight = xp.reshape(xp.astype(given[self._weight], context.dtype_of(REAL)), (graph.num_edges, heads))
        operands = {"edge_x": x} if self._x.rows == EDGE else {"x": x, "weight": weight}
        destination = context.destinations.get(slot_of(self.outputs[0]))
        if destination is not None and weight is None:
            return run_into(xp, SUM, graph, list(map(operands.get, SUM.input_names)), [destination])
        total = SUM(xp, graph, **operands)
        return [xp.reshape(total, (graph.num_dst, context.heads, self._x.size))]

    def compilations(self, context: Context) -> list[Callable[[], object]]:
        return [] if self._serves(context) else super().compilations(context)
