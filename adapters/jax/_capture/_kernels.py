"""Decides which values of a jaxpr kernels compute. The rest is left to XLA.

A message that is not stored is computed inside each kernel that reads it. All kernels give an elementwise value the
same bits, but XLA may not, and neither may two kernels that each compute a product or a sum. So a message that XLA
reads is stored for all its readers, and so is a product that several kernels would compute.
"""

from __future__ import annotations

import collections
from typing import NamedTuple

from gnnops._compiler.expr import reductions, shapes
from gnnops._compiler.expr.leaves import lookup
from gnnops._compiler.expr.nodes import Expr, substitute, walk
from gnnops._compiler.expr.products import matmul
from gnnops._operators.declarations import DST, EDGE
from gnnops.adapters.jax._capture._indices import End
from gnnops.adapters.jax._capture._messages import Messages, statements_of
from gnnops.adapters.jax._capture._sizes import NARROW
from gnnops.adapters.jax._capture._steps import Step, Value

#: A message with more operations or statements than this is stored, so that its gradient too compiles in seconds.
_MOST_OPERATIONS, _MOST_STATEMENTS = 300, 1500


class Kernel(NamedTuple):
    """What gives one value: a reduction, or a stored message."""

    expr: Expr
    #: DST or EDGE, and the result's axis for them.
    rows: int
    axis: int
    edges: int
    #: What the reduction goes by, or all those that read the message. The edges that they drop are not computed.
    target: End | None


class Kernels(dict[Value, Kernel]):
    """For the messages whose number of edges is among `sizes`."""

    def __init__(self, messages: Messages, sizes: set[int]) -> None:
        self._messages, self._leaves, self._sizes = messages, messages.leaves, sizes
        self._fused = {y: message for y, message in messages.found.items() if y.shape[message.axis] in sizes}
        #: The values that XLA or the caller reads.
        self._needed = set(messages.outputs)
        #: For a message: the ends that it is reduced by, with None for any other use.
        self._targets: dict[Value, set[End | None]] = collections.defaultdict(set)
        #: For a message: the values through which all of its uses pass.
        self._funnel: dict[Value, set[Value]] = {}
        #: The messages of a maximum or a minimum, whose gradient finds the winners by their bits.
        self._compared: set[Value] = set()
        self._reductions: dict[Value, Kernel] = {}
        #: The expressions of the messages that are not stored, in terms of arrays.
        self._unstored: dict[Value, Expr] = {}
        for step in reversed(messages.steps):
            self._note_reads(step)
        for y in (y for step in messages.steps for y in step.outputs):
            if y in self._reductions:
                self._place_reduction(y)
            elif y in self._fused and y in self._funnel:
                self._place_message(y)

    def _note_reads(self, step: Step) -> None:
        """Records how the step uses its arguments, given how later steps use its results."""
        used = [y for y in step.outputs if y in self._needed or y in self._funnel]
        if used and (kernel := self._reduction(step)):
            self._reductions[used[0]] = kernel
            read = self._read(kernel.expr, {kernel.target}, {used[0]})
            self._compared.update(read if step.name != "scatter-add" else ())
            self._needed.add(step.inputs[0])
            return
        for y in used:
            # With no product to move or to keep in the cache, XLA stores a message as quickly as a kernel.
            if y in self._needed and not (y in self._fused and self._fused[y].has_product):
                self._needed.update(step.inputs)
                if step.name != "gather":  # whose bits are the same wherever it is done
                    self._fused.pop(y, None)
                continue
            if y in self._needed:
                self._targets[y].add(None)
                self._funnel[y] = set()
            if target := self._target_of(y):
                self._fused[y] = self._messages.as_softmax(y, target) or self._fused[y]
            self._read(self._fused[y].expr, self._targets[y], {y} | self._funnel[y])
        self._needed.update(() if step.is_pure() else step.inputs)

    def _read(self, expr: Expr, targets: set[End | None], funnel: set[Value]) -> list[Value]:
        messages = list(self._messages_in(expr).values())
        for x in messages:
            self._targets[x] |= targets
            self._funnel[x] = self._funnel.get(x, funnel) & funnel
        arrays = self._leaves.read_by(expr).items()
        self._needed.update(x for leaf, (x, _) in arrays if leaf not in self._messages_in(expr))
        return messages

    def _messages_in(self, expr: Expr) -> dict[Expr, Value]:
        return {
            leaf: x
            for leaf, (x, axis) in self._leaves.read_by(expr).items()
            if leaf.rows == EDGE and x in self._fused and axis == self._fused[x].axis
        }

    def _target_of(self, value: Value) -> End | None:
        return next(iter(self._targets[value])) if len(self._targets[value]) == 1 else None

    def _reduction(self, step: Step) -> Kernel | None:
        """For a scatter of a message, or a count in many columns. A sum leaves out the array that it is added to."""
        access = self._messages.accesses.get(step)
        if not access or step.name == "gather" or (edges := access.end.edges) not in self._sizes:
            return None
        own, _, updates = step.inputs
        x = self._leaves.operand(updates, access.edge_axis)
        if step.name == "scatter-add" and updates.number == 1 and x.size > 1 and edges <= 2**24:
            expr = shapes.broadcast(reductions.degree(DST), x.shape)
        elif updates not in self._fused or self._fused[updates].axis != access.edge_axis:
            return None
        elif step.name == "scatter-add":
            expr = reductions.sum_of(DST, x)
        else:
            start = self._leaves.operand(own, access.axis, DST)
            expr = reductions.extreme_with_own(x, start, step.name == "scatter-max", True, True)
        return Kernel(expr, DST, access.axis, edges, access.end)

    def _place_reduction(self, y: Value) -> None:
        kernel = self._reductions[y]
        expr = self._written_out(kernel.expr)
        if not (self._leaves.read_by(expr) and self._is_left_to_xla(expr)):  # a count reads nothing
            self[y] = kernel._replace(expr=expr)

    def _place_message(self, y: Value) -> None:
        expr, axis = self._written_out(self._fused[y].expr), self._fused[y].axis
        if self._is_left_to_xla(expr):
            return
        nodes = walk([expr])
        may_differ = any(x.rows == EDGE and x.op in (matmul, reductions.softmax, *shapes.ALONG_AXES) for x in nodes)
        is_long = (
            len(nodes) > _MOST_OPERATIONS or sum(statements_of(x) for x in nodes if x.rows == EDGE) > _MOST_STATEMENTS
        )
        is_shared = not self._funnel[y] or y in self._compared
        if expr.op is lookup or not (y in self._needed or (may_differ and is_shared) or is_long):
            self._unstored[y] = expr
        elif self._target_of(y) or any(x.op is lookup for x in nodes):  # otherwise it has no graph, and XLA stores it
            self[y] = Kernel(expr, EDGE, axis, y.shape[axis], self._target_of(y))

    def _written_out(self, expr: Expr) -> Expr:
        unstored = {leaf: self._unstored[x] for leaf, x in self._messages_in(expr).items() if x in self._unstored}
        return substitute([expr], unstored)[0]

    def _is_left_to_xla(self, expr: Expr) -> bool:
        """Whether it only reads stored arrays, widens no narrow one, and reads none in which edges were left out."""
        stored = [self[x] for x in self._messages_in(expr).values() if x in self]
        saves_memory = any(node.op in (lookup, reductions.softmax) or _widens(node) for node in walk([expr]))
        return not saves_memory and not any(kernel.target for kernel in stored)


def _widens(node: Expr) -> bool:
    """Whether it makes a wide message from narrow ones, as a linear map of distances does."""
    widths = [x.size for x in node.args if x.rows == EDGE]
    return node.rows == EDGE and max(widths, default=NARROW) < NARROW <= node.size
