"""The operations that stand between kernels: values kept in arrays, and the array library's matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import INDEX, REAL, STORED, kind_for, read
from gnnops._compiler.expr.nodes import TABLE, Expr, Operation, Shape, walk
from gnnops._operators.declarations import DST, EDGE, ONE, SRC


class _Store(Operation):
    """A value that is written to an array. `attr` is what the array has rows for, and its kind."""

    def __call__(self, x: Expr, rows: int, kind: int | None = None) -> Expr:
        return self.node((x,), (rows, kind_for(x) if kind is None else kind))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        (x,), (rows, kind) = args, attr
        fits = x.rows in (rows, ONE) or (rows == EDGE and x.rows != TABLE)
        if not fits or rows not in (SRC, DST, EDGE, ONE, TABLE) or kind not in (STORED, REAL, INDEX):
            raise ValueError(f"a result is described as {attr}")
        return x.shape

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return attr[0]

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return attr[1] == INDEX

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return edges.of(node.args[0], values[0], node.rows)

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return tangents[0] and self(tangents[0], *node.attr)

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        return [gradient]


class _Matmul(Operation):
    """`x @ w`, with one matrix `w` for all rows."""

    def __call__(self, x: Expr, w: Expr) -> Expr:
        return self.node((x, w))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        x, w = args
        if w.rows != ONE or len(w.shape) != 2 or x.shape[-1:] != w.shape[:1]:
            raise ValueError(f"the shapes {x.shape} and {w.shape} cannot be multiplied; expected [..., K] and [K, F]")
        return *x.shape[:-1], w.shape[1]

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return edges.of(node.args[0], values[0], node.rows) @ values[1][0]


class _EdgeMatmul(_Matmul):
    """The same for each edge, too wide for a kernel."""

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return EDGE

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return _bilinear_tangent(node, tangents)

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        x, w = node.args
        return self(gradient, shapes.transpose(w, (1, 0))), outer_total(x, gradient)


class _OuterTotal(Operation):
    """The sum of the outer products of two vectors, over all edges: the gradient of an `edge_matmul`'s matrix."""

    def __call__(self, a: Expr, b: Expr) -> Expr:
        return self.node((a, b))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        a, b = args
        if not a.shape or not b.shape or a.shape[:-1] != b.shape[:-1]:
            raise ValueError(f"the shapes {a.shape} and {b.shape} have no outer product")
        return a.shape[-1], b.shape[-1]

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return ONE

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return _bilinear_tangent(node, tangents)

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        a, b = node.args
        return edge_matmul(b, shapes.transpose(gradient, (1, 0))), edge_matmul(a, gradient)


class _RowsInUse(Operation):
    """An array with 0 in each row that no edge reads. For a table, a second argument is the edges' index into it.

    Such a row may hold anything, as may its gradient. A product over all rows would carry its NaN into the matrix's
    gradient.
    """

    def __call__(self, x: Expr, *index: Expr) -> Expr:
        return self.node((x, *index))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        return args[0].shape

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return args[0].rows

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        x, *index = values
        counts = np.bincount(index[0] if index else edges.ends[node.rows], minlength=len(x))
        return np.where(counts.reshape(-1, *[1] * len(node.shape)) > 0, x, 0)


def _bilinear_tangent(node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
    (a, b), (moved_a, moved_b) = node.args, tangents
    return ops.total([moved_a and node.op.node((moved_a, b)), moved_b and node.op.node((a, moved_b))])


store = _Store("store")
matmul = _Matmul("matmul")
edge_matmul = _EdgeMatmul("edge_matmul")
outer_total = _OuterTotal("outer_total")
rows_in_use = _RowsInUse("rows_in_use", internal=True)


def is_wide(node: Expr) -> bool:
    """Whether `node` is a product that needs its arguments stored for each edge."""
    return node.op is edge_matmul or node.op is outer_total


def is_array(node: Expr) -> bool:
    return node.op is read or node.op is store


def is_view(x: Expr) -> bool:
    """Whether the array library can make `x` from arrays of the same rows by moving their elements."""
    steps = [node for node in walk([x], lambda node: not is_array(node)) if not is_array(node)]
    slices = [node for node in steps if node.op not in (shapes.RESHAPE, shapes.TRANSPOSE)]
    return all(node.op is shapes.SLICE and node.attr[2] == 1 for node in slices)


def in_array(x: Expr, rows: int) -> Expr:
    """`x` as something that is read from an array with these rows."""
    whole = shapes.unshaped(x)
    return x if is_array(whole) and whole.rows == rows else store(x, rows)
