"""A contraction of several values with a sparse constant, such as a tensor product. Its derivatives are such again.

Each argument is `[components, *channels]`, and so is the result. The constant's entries say which components to
multiply. All channels are computed alike, and broadcast as in NumPy.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import constant, number
from gnnops._compiler.expr.nodes import Expr, Operation, Shape, walk


class Entry(NamedTuple):
    """Adds `coefficient` times one component of each argument to one component of the result."""

    component: int
    factors: tuple[int, ...]
    coefficient: float


class _Contraction(Operation):
    """`attr` is the result's number of components, and then each entry's fields, with the coefficient as its bits."""

    def __call__(self, components: int, entries: Iterable[Entry], args: Sequence[Expr]) -> Expr:
        """Adds up the entries that differ only in the order of a repeated argument's components."""
        merged = collections.defaultdict(list)
        for entry in entries:
            picked = {arg: iter(sorted(i for i, x in zip(entry.factors, args) if x is arg)) for arg in args}
            merged[entry.component, *(next(picked[arg]) for arg in args)].append(entry.coefficient)
        sums = {places: math.fsum(coefficients) for places, coefficients in sorted(merged.items())}
        fields = [n for places, total in sums.items() if total for n in (*places, *constant(total).attr)]
        node = self.node(args, (components, *fields))
        return node if fields else shapes.zeros(node.shape)

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        sizes, step = (attr[0], *(arg.shape[0] for arg in args)), len(args) + 2
        is_inside = all(0 <= i < size for at, size in enumerate(sizes, 1) for i in attr[at::step])
        if len({len(arg.shape) for arg in args}) != 1 or len(attr) % step != 1 or attr[0] < 0 or not is_inside:
            raise ValueError(f"a contraction's entries do not fit the shapes {[arg.shape for arg in args]}")
        return attr[0], *np.broadcast_shapes(*(arg.shape[1:] for arg in args))

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        arrays = edges.aligned(node, values)
        result = np.zeros((len(arrays[0]), *node.shape))
        for component, factors, coefficient in entries_of(node):
            result[:, component] += coefficient * math.prod(x[:, i] for x, i in zip(arrays, factors))
        return result

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        moved = []
        for arg, tangent in dict(zip(node.args, tangents)).items():
            if tangent:
                entries, others = _with_first(node, arg)
                moved.append(self(node.shape[0], entries, [tangent, *others]))
        return ops.total(moved)

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        found = {}
        for arg in dict.fromkeys(node.args):
            entries, others = _with_first(node, arg)
            swapped = [Entry(first, (component, *rest), value) for component, (first, *rest), value in entries]
            found[arg] = shapes.sum_to(self(arg.shape[0], swapped, [gradient, *others]), arg.shape)
        return [found.pop(arg, None) for arg in node.args]  # a repeated argument gets its whole gradient once


contraction = _Contraction("contraction")


def entries_of(node: Expr) -> list[Entry]:
    step = len(node.args) + 2
    fields = (node.attr[at : at + step] for at in range(1, len(node.attr), step))
    return [Entry(x[0], x[1:-1], number(constant.node((), x[-1:]))) for x in fields]  # type: ignore[arg-type]


def _with_first(node: Expr, arg: Expr) -> tuple[list[Entry], list[Expr]]:
    """The product rule: the entries once for each use of `arg`, with that use first; and the other arguments."""
    uses = [at for at, x in enumerate(node.args) if x is arg]
    others = [at for at in range(len(node.args)) if at != uses[0]]
    orders = [[use, *(uses[0] if at == use else at for at in others)] for use in uses]
    entries = entries_of(node)
    moved = [entry._replace(factors=tuple(entry.factors[at] for at in order)) for order in orders for entry in entries]
    return moved, [node.args[at] for at in others]


def contractions_in(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(roots) if node.op is contraction]
