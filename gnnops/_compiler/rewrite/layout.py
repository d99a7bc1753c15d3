"""Puts each value's longest axis last. It moves elements, and changes at most the order of a sum within an edge.

Kernels loop along the last axis and write the others out. So `[256, 3]` would take 256 copies of each statement, each
with three busy lanes. Such values are computed transposed, and the array library transposes the arrays.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import kind_of, lookup, read
from gnnops._compiler.expr.nodes import Expr, transform, walk
from gnnops._compiler.expr.operations import Elementwise
from gnnops._compiler.expr.products import is_view, store
from gnnops._compiler.expr.reductions import is_reduction, softmax
from gnnops._operators.declarations import ONE

#: An axis moves if it is this long, and this many times as long as the last.
_LONG, _LONGER = 16, 4
#: The most elements of a transpose that a kernel writes out.
_SMALL = 32


def longest_axis_last(results: Sequence[Expr]) -> Sequence[Expr]:
    if not any(map(_takes_many_statements, walk(results))):
        return results
    return transform(transform(results, _turned), _transposed_by_library)


def _acts_on_elements(node: Expr) -> bool:
    return isinstance(node.op, Elementwise) or node.op is softmax or (is_reduction(node) and bool(node.args))


def _better_order(node: Expr) -> list[int] | None:
    """The order of axes in which to compute `node`, if not its own."""
    if node.op in (*shapes.ALONG_AXES, shapes.SLICE):
        shape = node.args[0].shape
    elif node.op in (shapes.CONCAT, shapes.BROADCAST) or _acts_on_elements(node):
        shape = node.shape
    else:
        return None
    last = next((size for size in reversed(shape) if size != 1), 1)
    if max(shape, default=0) < max(_LONG, _LONGER * last) or (node.rows == ONE and is_view(node)):
        return None
    longest = shape.index(max(shape))
    return [*(axis for axis in range(len(shape)) if axis != longest), longest]


def _takes_many_statements(node: Expr) -> bool:
    if node.op is shapes.TRANSPOSE:
        return node.size > _SMALL and node.rows != ONE
    is_one_run = _acts_on_elements(node) and all(arg.size in (1, node.size) for arg in node.args)
    return not is_one_run and _better_order(node) is not None


def _turned(node: Expr) -> Expr:
    """`node` as the transpose of a value whose longest axis is last. Transposes between two such nodes cancel."""
    inner = shapes.unshaped(node.args[0]) if is_reduction(node) and len(node.args) == 1 else node
    if inner.op is shapes.TRANSPOSE and inner is not node:
        return shapes.reshape(shapes.transpose(node.op.build(inner.args, node.attr), inner.attr), node.shape)
    order = _better_order(node)
    if order is None:
        return node
    attr = node.attr
    if node.op in shapes.ALONG_AXES:
        attr = tuple(sorted(map(order.index, attr)))
    elif node.op in (shapes.SLICE, shapes.CONCAT):
        attr = (order.index(attr[0]), *attr[1:])
    elif node.op is shapes.BROADCAST:
        attr = tuple(attr[axis] for axis in order)
    args = [_transposed(shapes.with_axes(arg, len(order)), order) for arg in node.args]
    return shapes.transpose(node.op.build(args, attr), np.argsort(order).tolist())


def _transposed(x: Expr, order: Sequence[int], depth: int = 16) -> Expr:
    """A flat elementwise function that was reshaped afterwards is computed from its transposed arguments."""
    flat, result = shapes.unshaped(x), shapes.transpose(x, order)
    is_plain = isinstance(flat.op, Elementwise) and all(arg.size in (1, flat.size) for arg in flat.args)
    if not (depth and is_plain and shapes.unshaped(result).op is shapes.TRANSPOSE):
        return result
    args = [
        shapes.reshape(arg, ()) if arg.size == 1 else _transposed(shapes.reshape(arg, x.shape), order, depth - 1)
        for arg in flat.args
    ]
    return flat.op.build(args, ())


def _transposed_by_library(node: Expr) -> Expr:
    if node.op is not shapes.TRANSPOSE or node.size <= _SMALL:
        return node
    (x,) = node.args
    whole = shapes.unshaped(x)
    if whole.op is lookup:
        table, index = whole.args
        return lookup(_transposed_by_library(shapes.transpose(shapes.reshape(table, x.shape), node.attr)), index)
    if is_view(x):
        return store(node, node.rows, kind_of(whole) if whole.op is read else None)
    return node if node.rows == ONE else store(shapes.transpose(store(x, x.rows), node.attr), node.rows)
