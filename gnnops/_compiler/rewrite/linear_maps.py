"""Rewrites that keep a matrix product away from the edges. Each takes a node and gives one of equal value."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import REAL, constant, kind_of, lookup, read
from gnnops._compiler.expr.nodes import Expr, Unsupported, walk
from gnnops._compiler.expr.products import edge_matmul, in_array, matmul, store
from gnnops._compiler.expr.reductions import sum_of
from gnnops._operators.declarations import DST, EDGE, ONE

#: The most inputs of a product that a kernel does itself.
NARROW = 32


def before_gather(node: Expr) -> Expr:
    """Multiplies each part of a concatenation, a sum or a multiple by itself, so that nodes' parts are done once."""
    if node.op is not matmul:
        return node

    @functools.cache
    def movable(x: Expr) -> bool:
        if x.rows != EDGE or x.op is lookup:
            return True
        if x.op in (ops.add, ops.sub):
            return all(arg.shape[-1:] == x.shape[-1:] and movable(arg) for arg in x.args)
        multiple = _as_multiple(x)
        return multiple is not None and movable(multiple[1])

    @functools.cache
    def times(x: Expr, w: Expr) -> Expr:
        if x.op is lookup:
            return lookup(matmul(x.args[0], w), x.args[1]) if is_view(w) else matmul(x, w)
        if x.rows == EDGE and x.op is shapes.CONCAT and x.attr == (len(x.shape) - 1,):
            lengths = [part.shape[-1] for part in x.args]
            starts = np.cumsum([0, *lengths]).tolist()
            return ops.added(times(part, shapes.part(w, 0, at, 1, n)) for part, at, n in zip(x.args, starts, lengths))
        # A narrow difference, as of two positions, is more exact if it is taken first.
        if x.rows != EDGE or x.shape[-1] <= NARROW or not movable(x):
            return matmul(x, w)
        multiple = _as_multiple(x)
        if multiple is not None:
            return ops.mul(multiple[0], times(multiple[1], w))
        return x.op.build([times(arg, w) for arg in x.args], ())

    _from_the_leaves(movable, node)
    return times(*node.args)


def after_sum(node: Expr) -> Expr:
    """Sums first and multiplies once for each node, where the product is only scaled or added to on the way."""
    if node.op is not sum_of:
        return node

    @functools.cache
    def ends_in_product(x: Expr) -> bool:
        if x.op is matmul:
            return x.rows == EDGE and is_view(x.args[1])
        if x.op in (ops.add, ops.sub):
            return any(map(ends_in_product, x.args))
        multiple = _as_multiple(x)
        return multiple is not None and ends_in_product(multiple[1])

    @functools.cache
    def summed(factor: Expr, x: Expr) -> Expr:
        if not ends_in_product(x):
            return sum_of(node.rows, ops.mul(factor, x))
        if x.op is matmul:
            return matmul(summed(factor, x.args[0]), x.args[1])
        multiple = _as_multiple(x)
        if multiple is not None:
            return summed(ops.mul(factor, multiple[0]), multiple[1])
        return x.op.build([summed(factor, arg) for arg in x.args], ())

    _from_the_leaves(ends_in_product, node)
    return summed(constant(1), node.args[0])


def place_product(node: Expr) -> Expr:
    """Gives a product to the array library if it is one for each node, and to the kernel if it is narrow.

    What remains runs in chunks of edges.
    """
    if node.op is not matmul:
        return node
    x, w = node.args
    narrow = w.shape[0] <= NARROW or w.shape[1] == 1
    if is_view(w) and x.rows != EDGE and (x.rows != ONE or is_view(x)):
        whole = x.args[0] if x.op is shapes.RESHAPE else x
        kind = kind_of(whole) if whole.op is read else REAL
        return store(matmul(in_array(x, x.rows), in_array(w, ONE)), x.rows, kind)
    if narrow:
        terms = ops.mul(shapes.reshape(x, (*x.shape, 1)), in_array(w, ONE) if is_view(w) else w)
        return shapes.reshape(shapes.sum_over(terms, [len(x.shape) - 1]), node.shape)
    if not is_view(w):
        raise Unsupported(
            f"a matrix of shape {w.shape} is computed inside the message; expected a Shared argument, or a slice or "
            "transpose of one. Compute it outside"
        )
    if x.rows == ONE:  # only a kernel can compute it, and a kernel runs for each node or each edge
        return store(matmul(store(x, DST), in_array(w, ONE)), DST)
    return edge_matmul(x, in_array(w, ONE))


def is_view(w: Expr) -> bool:
    """Whether the array library can make `w` from a Shared argument by moving its elements."""
    return all(
        node.op in (read, shapes.RESHAPE, shapes.TRANSPOSE) or (node.op is shapes.SLICE and node.attr[2] == 1)
        for node in walk([w])
    )


def _from_the_leaves(cached: Callable[[Expr], bool], root: Expr) -> None:
    """Fills the cache of a recursive test in order, so that a long sum does not exhaust Python's stack."""
    for node in walk([root]):
        cached(node)


def _as_multiple(x: Expr) -> tuple[Expr, Expr] | None:
    """`x` as a factor that is the same all along the last axis, and the vector that it multiplies."""
    if x.op is ops.mul:
        for factor, vector in (x.args, x.args[::-1]):
            if factor.shape[-1:] in ((), (1,)) and vector.shape[-1:] == x.shape[-1:] != ():
                return factor, vector
    return None
