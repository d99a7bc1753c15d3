"""Turns a softmax over a node's edges into reductions. Each form subtracts the largest score, as unfused code does."""

from __future__ import annotations

import math

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.reductions import MASKED_IS_NAN, degree, mass_of, softmax, sum_of, weight, weighted_sum_of
from gnnops._operators.declarations import DST


def fuse_softmax(node: Expr) -> Expr:
    """A sum that is weighted by a softmax finds the softmax in the same pass."""
    if node.op is not sum_of:
        return node
    parts = _factors_through_reshapes(node.args[0])
    for at, factor in enumerate(parts):
        whole = factor.args[0] if factor.op is shapes.RESHAPE else factor
        if whole.op is softmax:
            score = shapes.reshape(whole.args[0], factor.shape)
            rest = ops.product(parts[:at] + parts[at + 1 :])
            return ops.ratio(weighted_sum_of(DST, score, rest), _divisor(score, whole))
    return node


def expand_softmax(node: Expr) -> Expr:
    """Any other softmax takes one pass for the masses, and is then recomputed where it is used."""
    if node.op is not softmax:
        return node
    (score,) = node.args
    return ops.mul(weight(DST, score), ops.ratio(1, _divisor(score, node)))


def _divisor(score: Expr, node: Expr) -> Expr:
    """The mass. Where a target's scores are all -inf that is 0, or NaN if the softmax `node` asks for it."""
    mass = mass_of(score)
    if node.attr != MASKED_IS_NAN:
        return mass
    return ops.where(ops.where(degree(DST), ops.equal(mass, 0), 0), math.nan, mass)


def _factors_through_reshapes(x: Expr) -> list[Expr]:
    found = []
    for factor in ops.factors(x):
        inner = ops.factors(factor.args[0]) if factor.op is shapes.RESHAPE else [factor]
        if len(inner) > 1 and all(part.size in (1, factor.size) for part in inner):
            found += [shapes.reshape(part, factor.shape if part.size > 1 else ()) for part in inner]
        else:
            found.append(factor)
    return found
