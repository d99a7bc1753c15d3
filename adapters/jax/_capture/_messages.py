"""Finds the messages of a jaxpr: the values for each edge that steps with rules compute from a gather."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from gnnops._arrays.dtypes import FLOATS, WIDEST_HEAD
from gnnops._compiler.expr.leaves import PLACE, REAL, lookup, read
from gnnops._compiler.expr.nodes import TABLE, Expr, walk
from gnnops._compiler.expr.reductions import MASKED_IS_NAN, softmax
from gnnops._operators.declarations import EDGE
from gnnops.adapters.jax._capture import _rules
from gnnops.adapters.jax._capture._indices import IDENTITIES, Access, End, access_of
from gnnops.adapters.jax._capture._rules import Declined, require
from gnnops.adapters.jax._capture._steps import Listing, Step, Value

#: This many statements for one operation still compile quickly.
_MOST_ROWS = 64


class Message(NamedTuple):
    #: In terms of its step's arguments.
    expr: Expr
    #: Of the edges.
    axis: int
    is_double: bool
    #: Whether a product or a sum comes before it.
    has_product: bool = False


class Messages(Listing):
    def __init__(self, jaxpr: Any, is_linear: bool) -> None:
        #: Every message, whatever its size.
        self.found: dict[Value, Message] = {}
        #: The gathers and scatters that kernels can do.
        self.accesses: dict[Step, Access] = {}
        #: For each leaf that is a table or an index, the gather that reads it.
        self.gathers: dict[Expr, Step] = {}
        self.leaves = _rules.Leaves()
        super().__init__(jaxpr, is_linear)

    def is_inlined(self, equation: Any, inputs: Sequence[Value]) -> bool:
        """A `checkpoint` of part of a layer is written out, or the messages that enter or leave it would be stored.

        Kernels compute those again in any case. One that may hold a whole layer is kept, and fused inside.
        """
        if equation.primitive.name != "remat2":
            return super().is_inlined(equation, inputs)
        inner = Messages(equation.params["jaxpr"], False)
        names = {step.name for step in inner.steps if any(y.dtype in FLOATS for y in step.outputs)}
        if names & {"scan", "while", "cond", "remat2"}:
            return False
        if "gather" in names:
            return names.isdisjoint(IDENTITIES) and all(y in inner.found for y in inner.outputs)
        return any(x in self.found for x in inputs)

    def visit(self, step: Step) -> None:
        if step.name in ("gather", *IDENTITIES):
            (y,) = step.outputs
            if access := access_of(step):
                self.accesses[step] = access
                if step.name == "gather" and y.dtype in FLOATS and _fits(row := self._lookup(step)):
                    self.found[y] = Message(row, access.edge_axis, y.dtype == "float64")
        elif step.outputs and (read := [x for x in step.inputs if x in self.found]):
            with contextlib.suppress(Declined):
                self.found |= zip(step.outputs, self._derived(step, read))

    def _lookup(self, step: Step) -> Expr:
        (end, axis, edge_axis, bounds), table = self.accesses[step], step.inputs[0]
        shape = _rules.without(step.outputs[0].shape, edge_axis)
        slot = self.leaves.slot((table, axis, end, bounds, shape, step.params["mode"], repr(step.params["fill_value"])))
        rows = read(slot, TABLE, REAL, shape)
        index = read(self.leaves.slot(end), EDGE, PLACE, ())
        self.leaves.meanings |= {rows: (table, axis), index: (end.ids, 0)}
        self.gathers |= {rows: step, index: step}
        return lookup(rows, index)

    def _derived(self, step: Step, read: Sequence[Value]) -> list[Message]:
        lead = self.found[read[0]]
        terms = _rules.terms_of(step, step.inputs.index(read[0]), lead.axis, self.leaves)
        require(all(_fits(term.expr) for term in terms))
        for value, axis in (meaning for term in terms for meaning in self.leaves.read_by(term.expr).values()):
            require(value not in self.found or self.found[value].axis == axis)
        # A kernel has one precision, and a float32 value that it computed in float64 would have other bits.
        precisions = {x.dtype == "float64" for x in (*step.inputs, *step.outputs) if x.dtype in FLOATS}
        require(len(precisions | {self.found[x].is_double for x in read}) == 1)
        has_product = step.name in _rules.PRODUCTS or any(self.found[x].has_product for x in read)
        return [Message(*term, lead.is_double, has_product) for term in terms]

    def as_softmax(self, value: Value, target: End) -> Message | None:
        """`value` as one operation, if it is a softmax over each target's edges, as `jraph.segment_softmax` spells it.

        That is `e / sum(e)[i]` with `e = exp(x - max(x)[i])`. The sum is at least 1, so a tiny addend changes nothing.
        """
        division = value.made_by("div")
        exp = division and division.inputs[0].made_by("exp")
        shift = exp and exp.inputs[0].made_by("sub")
        if not (division and shift):
            return None
        (weights, mass), (score, top) = division.inputs, shift.inputs
        if self._reduced(mass, "scatter-add", target) is weights and self._reduced(top, "scatter-max", target) is score:
            message = self.found[value]
            expr = softmax.node([self.leaves.operand(score, message.axis)], MASKED_IS_NAN)
            return message._replace(expr=_rules.rounded(expr, value.dtype), has_product=True)
        return None

    def _reduced(self, value: Value, how: str, target: End) -> Value | None:
        """`x`, if `value` is its reduction by `target`, gathered back to the edges."""
        gather = _unchanged(value, how).made_by("gather")
        scatter = gather and _unchanged(gather.inputs[0], how).made_by(how)
        if gather not in self.accesses or scatter not in self.accesses:
            return None
        there, back = self.accesses[scatter], self.accesses[gather]
        is_round_trip = there.end == target and back.end.is_target_of(target) and there[1:] == back[1:]
        return scatter.inputs[2] if is_round_trip and scatter.inputs[0].number == IDENTITIES[how] else None


def _unchanged(value: Value, how: str) -> Value:
    """Looks behind what a softmax may do to its maximum or to its sum, with no effect."""
    if how == "scatter-max":
        step = value.made_by("stop_gradient")
        return step.inputs[0] if step else value
    step = value.made_by("add")
    addend = step.inputs[1].number if step else None
    return step.inputs[0] if step and addend is not None and value.aval.dtype.type(1 + addend) == 1 else value


def _fits(expr: Expr) -> bool:
    return all(0 < x.size <= WIDEST_HEAD and statements_of(x) <= _MOST_ROWS for x in walk([expr]) if x.rows == EDGE)


def statements_of(node: Expr) -> int:
    """At most. A kernel loops along one axis, and has a statement for each place along the others."""
    return node.size // max(1, *node.shape, 1)
