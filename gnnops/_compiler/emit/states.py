"""Each reduction as a state that can be merged. Taking an edge is merging with the state of that edge alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gnnops._compiler.expr import integers, reductions
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import constant, row_number
from gnnops._compiler.expr.nodes import Expr, Operation, Shape
from gnnops._operators.declarations import EDGE


class _Field(Operation):
    """Part of a state. `attr` says whose, which part, and then its shape."""

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        return attr[2:]


# Whose a field is: this state's, that of the one being merged into it, or the sum over the whole graph.
STATE, OTHER, TOTAL = range(3)

field = _Field("field", internal=True)
#: A sum that is fused with a product on its right.
accumulate = ops.Elementwise("accumulate", "{0} + {1}", np.add, internal=True)
#: e^x for x <= 0.
_decay = ops.Elementwise("decay", "math::decay({0})", np.exp, costly=True, internal=True)
#: The row's number of edges.
count = ops.Elementwise("count", "splat(count)", None, internal=True)
_lowest = ops.Elementwise("lowest", "splat(LOWEST)", None, internal=True)
_no_edge = ops.Elementwise("no_edge", "index_cell(-1)", None, internal=True)
_last_edge = ops.Elementwise("last_edge", "index_cell(0x7fffffff)", None, internal=True)
#: Whether a value and its edge beat the best so far and its edge. NaN beats every number, and ties go to the earlier.
_beats = ops.Elementwise(
    "beats",
    "({0} > {2}) | (({0} != {0}) & ({2} == {2})) | ((({0} == {2}) | ({0} != {0})) & (as_index({1}) < as_index({3})))",
    None,
    is_test=True,
    internal=True,
)

_Fields = Sequence[Expr]


class Accumulator(NamedTuple):
    """The state behind some reductions."""

    empty: _Fields
    #: The state of one edge.
    single: _Fields
    merge: Callable[[_Fields, _Fields], _Fields]
    #: The reductions' values, from the merged state.
    finish: Callable[[_Fields], dict[Expr, Expr]]


def accumulators(nodes: Sequence[Expr]) -> list[Accumulator]:
    """What computes these reductions. Those of one argument that can share a state do."""
    groups: dict[tuple[Callable[..., Accumulator], Expr], list[Expr]] = {}
    for node in nodes:
        groups.setdefault((_KINDS[node.op], node.args[0]), []).append(node)
    return [kind(x, members) for (kind, x), members in groups.items()]


def _sum(x: Expr, nodes: list[Expr]) -> Accumulator:
    return Accumulator([constant(0)], [x], lambda a, b: [accumulate(a[0], b[0])], lambda state: {nodes[0]: state[0]})


def _largest(x: Expr, nodes: list[Expr], signed: Callable[[Expr], Expr] = lambda x: x) -> Accumulator:
    names_edge = [node.op in (reductions.argmax_of, reductions.argmin_of) for node in nodes]
    fields = 1 + any(names_edge)

    def merge(a: _Fields, b: _Fields) -> _Fields:
        if fields == 1:
            return [ops.maximum(a[0], b[0])]
        return [ops.where(_beats(*b, *a), new, old) for old, new in zip(a, b)]

    def finish(state: _Fields) -> dict[Expr, Expr]:
        empty = ops.equal(count(), 0)
        return {
            node: ops.where(empty, _no_edge(), state[1]) if is_edge else ops.where(empty, 0, signed(state[0]))
            for node, is_edge in zip(nodes, names_edge)
        }

    empty, single = [constant(-np.inf), _last_edge()], [signed(x), row_number(EDGE)]
    return Accumulator(empty[:fields], single[:fields], merge, finish)


def _smallest(x: Expr, nodes: list[Expr]) -> Accumulator:
    return _largest(x, nodes, ops.neg)


def _largest_and_ties(x: Expr, nodes: list[Expr], signed: Callable[[Expr], Expr] = lambda x: x) -> Accumulator:
    counts = [node.op in (reductions.max_ties_of, reductions.min_ties_of) for node in nodes]
    if not any(counts):
        return _largest(x, nodes, signed)

    def merge(a: _Fields, b: _Fields) -> _Fields:
        ties = ops.add(ops.where(ops.at_most(b[0], a[0]), a[1], 0), ops.where(ops.at_most(a[0], b[0]), b[1], 0))
        return ops.maximum(a[0], b[0]), ties

    def finish(state: _Fields) -> dict[Expr, Expr]:
        extreme = ops.where(ops.equal(count(), 0), 0, signed(state[0]))
        return {node: state[1] if is_count else extreme for node, is_count in zip(nodes, counts)}

    return Accumulator([constant(-np.inf), constant(0)], [signed(x), constant(1)], merge, finish)


def _smallest_and_ties(x: Expr, nodes: list[Expr]) -> Accumulator:
    return _largest_and_ties(x, nodes, ops.neg)


def _integer(how: str, _: Expr, nodes: list[Expr]) -> Accumulator:
    """Two words, and for an extreme a third field that says whether it has taken an edge."""

    def merge(a: _Fields, b: _Fields) -> _Fields:
        old, new = integers.Integer(*a[:2]), integers.Integer(*b[:2])
        if how == "sum":
            return integers.add(old, new)
        beats = integers.less(old, new) if how == "max" else integers.less(new, old)
        return *integers.where(ops.where(a[2], ops.where(b[2], beats, 0), 1), new, old), ops.maximum(a[2], b[2])

    def finish(state: _Fields) -> dict[Expr, Expr]:
        return {node: state[node.op is integers.REDUCTIONS[how][1]] for node in nodes}

    fields = 2 if how == "sum" else 3
    return Accumulator([constant(0)] * fields, [*nodes[0].args, constant(1)][:fields], merge, finish)


def _moments(x: Expr, nodes: list[Expr]) -> Accumulator:
    """The count, the mean and the squared distances from it, which do not cancel as sums of squares would."""

    def merge(a: _Fields, b: _Fields) -> _Fields:
        both = ops.add(a[0], b[0])
        share, gap = ops.ratio(b[0], both), ops.sub(b[1], a[1])
        between = ops.mul(ops.mul(gap, ops.mul(a[0], share)), gap)
        return both, accumulate(a[1], ops.mul(gap, share)), accumulate(accumulate(a[2], b[2]), between)

    def finish(state: _Fields) -> dict[Expr, Expr]:
        return {nodes[0]: ops.add(state[2], ops.sub(state[1], state[1]))}  # NaN if the mean is infinite

    zero = constant(0)
    return Accumulator([zero] * 3, [constant(1), x, zero], merge, finish)


def _softmax(score: Expr, nodes: list[Expr]) -> Accumulator:
    """The largest score, and sums that are scaled to it. Of two states, the one with the lower score shrinks."""
    sums = [node for node in nodes if node.op is reductions.weighted_sum_of]

    def merge(a: _Fields, b: _Fields) -> _Fields:
        rises = ops.less(a[0], b[0])
        shrink = _decay(ops.neg(ops.absolute(ops.sub(b[0], a[0]))))
        old, new = ops.where(rises, shrink, 1), ops.where(rises, 1, shrink)
        merged = (accumulate(ops.mul(old, x), ops.mul(new, y)) for x, y in zip(a[1:], b[1:]))
        return [ops.where(rises, b[0], a[0]), *merged]

    def finish(state: _Fields) -> dict[Expr, Expr]:
        return {**dict.fromkeys(nodes, ops.where(ops.equal(count(), 0), 0, state[0])), **dict(zip(sums, state[1:]))}

    return Accumulator([_lowest(), *[constant(0)] * len(sums)], [score, *(s.args[1] for s in sums)], merge, finish)


_KINDS: dict[Operation, Callable[..., Accumulator]] = {
    reductions.sum_of: _sum,
    reductions.max_of: _largest,
    reductions.argmax_of: _largest,
    reductions.min_of: _smallest,
    reductions.argmin_of: _smallest,
    reductions.shared_max_of: _largest_and_ties,
    reductions.max_ties_of: _largest_and_ties,
    reductions.shared_min_of: _smallest_and_ties,
    reductions.min_ties_of: _smallest_and_ties,
    reductions.squared_deviations_of: _moments,
    reductions.top_of: _softmax,
    reductions.weighted_sum_of: _softmax,
}
for _how, _words in integers.REDUCTIONS.items():
    _KINDS |= dict.fromkeys(_words, functools.partial(_integer, _how))


def field_shapes(accumulator: Accumulator) -> list[Shape]:
    """A field is as large as all that is merged into it."""
    probes = [field.node((), (STATE, at, *x.shape)) for at, x in enumerate(accumulator.single)]
    return [x.shape for x in accumulator.merge(probes, accumulator.single)]
