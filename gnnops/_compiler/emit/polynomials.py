"""Writes a contraction out as products and sums of its arguments' components, by Horner's rule."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from gnnops._compiler.emit.states import accumulate
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.contractions import contraction, entries_of
from gnnops._compiler.expr.leaves import constant
from gnnops._compiler.expr.nodes import Expr

#: A coefficient and its factors.
_Monomial = tuple[float, list[Expr]]


def written_out(node: Expr) -> Expr:
    if node.op is not contraction:
        return node
    components = [[shapes.part(arg, 0, i, 1, 1) for i in range(arg.shape[0])] for arg in node.args]
    polynomials: list[list[_Monomial]] = [[] for _ in range(node.shape[0])]
    for component, factors, coefficient in entries_of(node):
        polynomials[component].append((coefficient, [of_arg[i] for of_arg, i in zip(components, factors)]))
    return shapes.concat([shapes.broadcast(_nested(monomials), (1, *node.shape[1:])) for monomials in polynomials], 0)


def _nested(monomials: Sequence[_Monomial]) -> Expr:
    """Takes out the commonest factor again and again. Narrow factors stay innermost, outside the loop over channels."""
    total = constant(sum(coefficient for coefficient, factors in monomials if not factors))
    while counts := collections.Counter(x for _, factors in monomials for x in factors):
        common = max(counts, key=lambda x: (x.size, counts[x]))
        inner = [(coefficient, _without(factors, common)) for coefficient, factors in monomials if common in factors]
        monomials = [monomial for monomial in monomials if common not in monomial[1]]
        total = accumulate(total, ops.mul(common, _nested(inner)))
    return total


def _without(factors: list[Expr], x: Expr) -> list[Expr]:
    at = factors.index(x)
    return factors[:at] + factors[at + 1 :]
