"""The operations across rows: reductions over each node's edges, and sums over the whole graph.

A reduction's first setting is the end whose edges it reduces. Its C++ is a state that can be merged (`states.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import constant, lookup, row_number
from gnnops._compiler.expr.nodes import TABLE, Expr, Operation, Shape
from gnnops._operators.declarations import DST, EDGE, ONE, SRC


class Reduction(Operation):
    """`numpy` takes a `reference.Groups` and the arguments for each edge.

    `derivative` is like an elementwise one, and gives terms for each edge. The tangent is their sum over the edges.
    """

    def __init__(
        self,
        name: str,
        arity: int,
        numpy: Callable[..., Any],
        derivative: Callable[..., Sequence[Expr | None]] | None = None,
        is_word: bool = False,
    ) -> None:
        super().__init__(name)
        self.arity, self.numpy, self.derivative, self.is_word = arity, numpy, derivative, is_word

    def __call__(self, end: int, *args: Expr) -> Expr:
        return self.node(args, (end,))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        if len(args) != self.arity or attr not in ((SRC,), (DST,)):
            raise ValueError(f"{self.name} has {len(args)} arguments and the settings {attr}")
        return np.broadcast_shapes(*(arg.shape for arg in args))

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return attr[0]

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return self.is_word

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        per_edge = (shapes.BROADCAST.numpy(node.shape, edges.of(arg, x)) for arg, x in zip(node.args, values))
        return self.numpy(edges.groups(node.rows), *per_edge)

    def _terms(self, node: Expr, t: Expr) -> Sequence[Expr | None]:
        return self.derivative(t, node.rows, *node.args) if self.derivative else [None] * self.arity

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        moved = ops.total(t and self._terms(node, t)[at] for at, t in enumerate(tangents))
        return moved and sum_of(node.rows, shapes.broadcast(moved, node.shape))

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        return ops.summed_to_arguments(node, self._terms(node, gradient))


def mean_of(end: int, x: Expr) -> Expr:
    return ops.ratio(sum_of(end, x), degree(end))


def weight(end: int, score: Expr) -> Expr:
    """An edge's weight in a softmax, before it is divided by the row's mass."""
    return ops.exp(ops.sub(score, top_of(end, score)))


def mass_of(score: Expr) -> Expr:
    """The sum of the weights of a target's edges."""
    return weighted_sum_of(DST, score, constant(1))


def _to_winner(winner: Reduction) -> Callable[..., Sequence[Expr]]:
    return lambda t, end, x: [ops.where(ops.same_index(winner(end, x), row_number(EDGE)), t, 0)]


def _to_ties(extreme: Callable[[], Reduction], ties: Reduction) -> Callable[..., Sequence[Expr]]:
    """Backward computes each edge's value again and compares it, so it relies on getting the same bits."""
    return lambda t, end, x: [ops.where(ops.equal(x, extreme()(end, x)), ops.ratio(t, ties(end, x)), 0)]


def _weighted_slopes(t: Expr, end: int, score: Expr, x: Expr) -> tuple[Expr, Expr]:
    share = weight(end, score)
    return ops.mul(ops.mul(t, x), share), ops.scaled(t, share)


degree = Reduction("degree", 0, lambda groups: groups.count)
sum_of = Reduction("sum_of", 1, lambda groups, x: groups.sum(x), lambda t, end, x: [t])
#: The earliest edge that has the largest or the smallest value, as an index. It is -1 where there is no edge.
argmax_of = Reduction("argmax_of", 1, lambda groups, x: groups.winner(x), is_word=True)
argmin_of = Reduction("argmin_of", 1, lambda groups, x: groups.winner(-x), is_word=True)
#: 0 where there is no edge.
max_of = Reduction("max_of", 1, lambda groups, x: groups.max(x), _to_winner(argmax_of))
min_of = Reduction("min_of", 1, lambda groups, x: 0 - groups.max(-x), _to_winner(argmin_of))
#: How many edges have the largest or the smallest value.
max_ties_of = Reduction("max_ties_of", 1, lambda groups, x: groups.ties(x))
min_ties_of = Reduction("min_ties_of", 1, lambda groups, x: groups.ties(-x))
#: The same extremes, whose gradient all those edges share evenly, as in PyTorch and JAX.
shared_max_of: Reduction = Reduction("shared_max_of", 1, max_of.numpy, _to_ties(lambda: shared_max_of, max_ties_of))
shared_min_of: Reduction = Reduction("shared_min_of", 1, min_of.numpy, _to_ties(lambda: shared_min_of, min_ties_of))
#: The sum of squared distances from the mean.
squared_deviations_of = Reduction(
    "scatter_of",  # its name in stored programs
    1,
    lambda groups, x: groups.sum(groups.centred(x) ** 2),
    lambda t, end, x: [ops.mul(t, ops.mul(ops.sub(x, mean_of(end, x)), 2))],
)
#: The reference score of a softmax: the largest, or any finite number if that is -inf. It cancels in the result,
#: so it counts as a constant.
top_of = Reduction("top_of", 1, lambda groups, score: groups.top(score))
#: The sum of `weight(score) * x`, in the same pass that finds the reference score.
weighted_sum_of = Reduction(
    "weighted_sum_of",
    2,
    lambda groups, score, x: groups.sum(np.exp(score - groups.top(score)[groups.index]) * x),
    _weighted_slopes,
)


class _Total(Operation):
    """The sum over all edges, or over all nodes of one end."""

    def __call__(self, rows: int, x: Expr) -> Expr:
        return self.node((x,), (rows,))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        (x,) = args
        if attr not in ((SRC,), (DST,), (EDGE,)):
            raise ValueError(f"a total is described as {attr}")
        return x.shape

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return ONE

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return edges.of(node.args[0], values[0], node.attr[0]).sum(0, keepdims=True)

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return tangents[0] and self.node(tangents[:1], node.attr)  # type: ignore[arg-type]

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        return [gradient]


class _TableTotal(Operation):
    """For each row of a table, the sum over the edges that look it up. The arguments are the terms and the lookup."""

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        return args[0].shape

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return TABLE

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return tangents[0] and self.node((tangents[0], node.args[1]))

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        return lookup(gradient, node.args[1].args[1]), None


class _Softmax(Operation):
    """Over each target's edges. `rewrites.py` turns it into the reductions above."""

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        return args[0].shape

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return EDGE

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        groups, score = edges.groups(DST), edges.of(node.args[0], values[0])
        weights = np.exp(score - groups.top(score)[groups.index])
        return ops.ratio.numpy(weights, groups.sum(weights)[groups.index])


softmax = _Softmax("softmax")
#: A setting of `softmax`: a target whose scores are all -inf gets NaN, as from the formula written out, and not 0.
MASKED_IS_NAN = (1,)
total_of = _Total("total_of")
table_total_of = _TableTotal("table_total_of")


def is_reduction(node: Expr) -> bool:
    return isinstance(node.op, Reduction)


def visits_edges(node: Expr) -> bool:
    """Whether `node` itself takes a pass over the edges."""
    return (is_reduction(node) and node.op is not degree) or (node.op is total_of and node.attr == (EDGE,))


_COMPANIONS: dict[Operation, Reduction] = {
    max_of: argmax_of,
    min_of: argmin_of,
    shared_max_of: max_ties_of,
    shared_min_of: min_ties_of,
    squared_deviations_of: sum_of,
    weighted_sum_of: top_of,
}


def companions(node: Expr) -> list[Expr]:
    """The other reductions that the derivative of `node` reads, which the same pass can find."""
    return [_COMPANIONS[node.op](node.rows, node.args[0])] if node.op in _COMPANIONS else []


def extreme_with_own(x: Expr, own: Expr, is_max: bool, has_own: bool, include_self: bool) -> Expr:
    """A scatter's maximum or minimum into an array, whose row is `own`. A target without edges keeps that.

    As in PyTorch and JAX, all that tie share the gradient evenly. `own` counts among them even if it is left out.
    """
    best = (shared_max_of if is_max else shared_min_of)(DST, x)
    if not has_own:
        return best
    has_edges, (ties,) = degree(DST), companions(best)
    contested = (ops.maximum if is_max else ops.minimum)(best, own) if include_self else best
    result = ops.where(has_edges, contested, own)
    edge_ties, own_ties = ops.where(ops.equal(best, result), ties, 0), ops.equal(own, result)
    sharers = ops.add(edge_ties, own_ties)
    own_share = ops.ratio(own_ties if include_self else ops.where(has_edges, 0, own_ties), sharers)
    return ops.with_gradient_of(result, ops.add(ops.mul(best, ops.ratio(edge_ties, sharers)), ops.mul(own, own_share)))
