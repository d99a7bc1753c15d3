"""Lets the forward pass compute the sums over a target's edges that its gradient needs, which saves backward a pass.

In `sum(sigmoid(k + q) * v)`, the gradient of `k` is the result's gradient times a sum over the target's edges. That sum
is a *slope*. It reads no gradient, so the forward pass can add it up from the rows that it gathers anyway.

This reorders the products of a sum, and takes out only a factor that is the same for all of a target's edges. So the
bound on the rounding error stays the same.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import constant, number
from gnnops._compiler.expr.nodes import Expr, containing, substitute, walk
from gnnops._compiler.expr.products import is_wide
from gnnops._compiler.expr.reductions import (
    companions,
    degree,
    is_reduction,
    shared_max_of,
    shared_min_of,
    sum_of,
    visits_edges,
)
from gnnops._operators.declarations import DST

#: For one sum of a gradient. Each takes an array with a row for each target.
_MOST_SLOPES = 2

#: A sum of products. Each key is a value of the target that reads a gradient, and its factor reads none.
_Terms = dict[Expr, Expr]


def factored(goals: Sequence[Expr], seeds: Collection[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The goals in terms of slopes, and the slopes. `seeds` are the results' gradients.

    If some sum by target has no slopes, the pass is needed anyway, and the goals stay as they are.
    """
    seeded = containing(goals, seeds.__contains__)
    sums, slopes = {}, []
    for node in walk(goals):
        if node in seeded and node.rows == DST and visits_edges(node):
            terms = _terms_of(node.args[0], seeded) if node.op is sum_of else None
            if terms is None or len(terms) > _MOST_SLOPES:
                return list(goals), []
            found = [_count_of_ties(factor) or sum_of(DST, factor) for factor in terms.values()]
            if any(map(_needs_another_step, walk([x.args[0] for x in found if x.op is sum_of]))):
                return list(goals), []
            # A target with no edges may have an infinite gradient, as after a logarithm.
            guarded = [ops.where(ops.less(0, degree(DST)), gradient, 0) for gradient in terms]
            sums[node] = shapes.broadcast(ops.added(map(ops.mul, guarded, found)), node.shape)
            slopes += [x for x in found if x.op is sum_of]
    return substitute(goals, sums), slopes


def _count_of_ties(factor: Expr) -> Expr | None:
    """The sum of `factor`, if it only marks the edges that tie for an extreme. The forward pass has counted those."""
    mark = shapes.unshaped(factor)
    for extreme in walk([mark]):
        is_extreme = extreme.op in (shared_max_of, shared_min_of) and extreme.rows == DST
        if is_extreme and mark is ops.where(ops.equal(extreme.args[0], extreme), 1, 0):
            return shapes.reshape(companions(extreme)[0], factor.shape)
    return None


def _needs_another_step(node: Expr) -> bool:
    return is_reduction(node) or is_wide(node)


def _terms_of(x: Expr, seeded: Collection[Expr]) -> _Terms | None:
    found: dict[Expr, _Terms] = {}
    for node in walk([x], lambda node: node in seeded and node.rows != DST):
        if node in seeded:
            terms = {node: constant(1)} if node.rows == DST else _combined(node, [found.get(arg) for arg in node.args])
            if terms is None:
                return None
            found[node] = terms
    return found[x]


def _combined(node: Expr, parts: Sequence[_Terms | None]) -> _Terms | None:
    """The terms of `node`, from those of its arguments. An argument that reads no gradient has None."""
    places = [at for at, part in enumerate(parts) if part is not None]
    gradients = dict.fromkeys(gradient for part in parts if part for gradient in part)

    def reshaped(x: Expr) -> Expr:
        return shapes.reshape(shapes.broadcast(x, node.args[0].shape), node.shape)

    def applied(gradient: Expr) -> Expr:
        args = [arg if part is None else part.get(gradient, constant(0)) for arg, part in zip(node.args, parts)]
        return node.op.build(args, ())

    if node.op is shapes.RESHAPE and parts[0]:
        return {reshaped(gradient): reshaped(factor) for gradient, factor in parts[0].items()}
    return {gradient: applied(gradient) for gradient in gradients} if _is_linear(node, places) else None


def _is_linear(node: Expr, places: Sequence[int]) -> bool:
    """Whether each element of `node` is linear in the same element of the arguments at `places`."""
    if node.op is ops.mul:
        return len(places) == 1
    if node.op in (ops.neg, ops.div, ops.ratio):
        return list(places) == [0]
    if node.op not in (ops.add, ops.sub, ops.where):
        return False
    added = range(len(node.args))[-2:]
    return bool(places) and places[0] in added and all(at in places or number(node.args[at]) == 0 for at in added)
