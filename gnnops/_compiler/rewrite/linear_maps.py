"""Rewrites that keep a matrix product away from the edges. Each takes a node and gives one of equal value.

A product's rounding error is bounded by the sum of `|x| |w|` over its terms. These rewrites only reorder those terms.
None multiplies out a sum or a difference of values: `a @ w - b @ w` has the error of `a @ w`, which is far larger
than that of `(a - b) @ w` when `a` is near `b`. A rounding to halves that stands in the way is left out.
"""

from __future__ import annotations

import functools
import itertools

from gnnops._backends.cuda import policy
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import constant, lookup
from gnnops._compiler.expr.nodes import Expr, Unsupported, rebuilt, walk
from gnnops._compiler.expr.products import edge_matmul, in_array, is_view, matmul, rows_in_use, store
from gnnops._compiler.expr.reductions import degree, sum_of
from gnnops._operators.declarations import DST, EDGE, ONE

#: The most inputs of a product that a kernel does itself.
NARROW = 32
_TINY = 4
#: A CPU's kernel keeps such a matrix and its gradient in the nearest two caches.
_MOST_ENTRIES = 2**15
#: A product is too long for a kernel if it has this many inputs, more entries, and a result with this many heads.
_MANY_INPUTS, _MANY_ENTRIES, _MANY_HEADS = 16, 2048, 4
#: How many multiples and biases in a row a product is looked for behind.
_DEPTH = 16


def slice_first(node: Expr, most_inputs: float = NARROW) -> Expr:
    """Takes a slice of a narrow product's columns from the matrix, so that no derivative has to cover the others."""
    if node.op is not shapes.SLICE or node.attr[0] != len(node.shape) - 1 or node.attr[2] != 1:
        return node
    (x,), bounds = node.args, node.attr[1:]

    def enters(y: Expr) -> bool:
        return isinstance(y.op, ops.Elementwise) and y.shape[-1:] == x.shape[-1:]

    def is_narrow_product(y: Expr) -> bool:
        return y.op is matmul and y.rows == EDGE and y.shape[-1] == x.shape[-1] and y.args[1].shape[0] <= most_inputs

    nodes = walk([x], lambda y: enters(y) or _keeps_last_axis(y))
    if not any(map(is_narrow_product, nodes)):
        return node
    done: dict[Expr, Expr] = {}
    for y in nodes:
        if y.shape[-1:] != x.shape[-1:]:
            done[y] = y
        elif enters(y):
            done[y] = rebuilt(y, [done[arg] for arg in y.args])
        elif _keeps_last_axis(y):
            done[y] = shapes.reshape(done[y.args[0]], (*y.shape[:-1], bounds[2]))
        elif is_narrow_product(y):
            done[y] = matmul(y.args[0], shapes.part(y.args[1], 1, *bounds))
        else:
            part = shapes.part(y, len(y.shape) - 1, *bounds)
            done[y] = store(part, ONE) if y.rows == ONE and is_view(y) else part  # so that equal parts share a kernel
    return done[x]


def _keeps_last_axis(x: Expr) -> bool:
    return x.op is shapes.RESHAPE and x.args[0].shape[-1:] == x.shape[-1:]


def before_gather(node: Expr) -> Expr:
    """Multiplies each part of a concatenation by itself, so that a node's or a table's part is done once."""
    if node.op is not matmul or node.rows != EDGE:
        return node
    x, w = node.args
    parts = _last_axis_parts(x)
    lengths = [part.shape[-1] for part in parts]
    blocks = [shapes.part(w, 0, start, 1, n) for start, n in zip(itertools.accumulate([0, *lengths]), lengths)]
    return functools.reduce(ops.add_parts, [_moved(part, w) or matmul(part, w) for part, w in zip(parts, blocks)])


def _last_axis_parts(x: Expr) -> list[Expr]:
    """What was joined along the last axis to make `x`, even if the other axes were reshaped or sliced since."""
    last = len(x.shape) - 1
    if x.rows == EDGE and x.op is shapes.CONCAT and x.attr == (last,):
        return [part for arg in x.args for part in _last_axis_parts(arg)]
    if _keeps_last_axis(x):
        return [shapes.reshape(part, (*x.shape[:-1], part.shape[-1])) for part in _last_axis_parts(x.args[0])]
    if x.op is shapes.SLICE and x.attr[0] != last:
        return [shapes.part(part, *x.attr) for part in _last_axis_parts(x.args[0])]
    return [x]


def _moved(x: Expr, w: Expr, depth: int = _DEPTH) -> Expr | None:
    """`x @ w` with no wide product for each edge, if there is such a form."""
    if x.rows != EDGE:
        return matmul(x, w)
    if not (depth and is_view(w)):
        return None
    if row := as_lookup(x):
        return lookup(matmul(row.args[0], w), row.args[1])
    x = ops.unrounded(x)
    if x.shape[-1] <= NARROW:
        return None
    if _keeps_last_axis(x):
        moved = _moved(x.args[0], w, depth - 1)
        return moved and shapes.reshape(moved, (*x.shape[:-1], w.shape[1]))
    if x.op is matmul and x.args[0].shape[-1] <= NARROW and is_view(x.args[1]):
        return matmul(x.args[0], store(matmul(*(in_array(m, ONE) for m in (x.args[1], w))), ONE))
    if multiple := _as_multiple(x):
        moved = _moved(multiple[1], w, depth - 1)
        return moved and ops.mul(multiple[0], moved)
    if x.op is ops.add and ops.unrounded(x.args[0]).op is matmul and x.args[1].rows == ONE and is_view(x.args[1]):
        # A map's own bias. Whatever it cancels, the map's rounding error was there already.
        moved = _moved(x.args[0], w, depth - 1) if x.args[1].shape[-1:] == x.shape[-1:] else None
        return moved and ops.add(moved, store(matmul(*(in_array(m, ONE) for m in (x.args[1], w))), ONE))
    return None


def as_lookup(x: Expr) -> Expr | None:
    """A view of a table's row as a row of the table's view."""
    if x.op is lookup:
        return x
    row = as_lookup(x.args[0]) if x.op in (shapes.RESHAPE, shapes.SLICE, shapes.TRANSPOSE) else None
    table = row and rebuilt(x, row.args[:1])
    return lookup(table, row.args[1]) if row and table and is_view(table) else None


def after_sum(node: Expr) -> Expr:
    """Sums first and multiplies once for each node, where the product is only scaled or given a bias on the way.

    A sum of several products stays at the edges, unless they are the parts of one: they might cancel.
    """
    if node.op is not sum_of:
        return node

    def summed(factor: Expr, x: Expr) -> Expr:
        x = ops.unrounded(x)
        if x.rows == ONE:
            return ops.mul(x, degree(node.rows) if factor is constant(1) else sum_of(node.rows, factor))
        if not ends_in_product(x):
            return sum_of(node.rows, ops.mul(factor, x))
        if x.op is matmul:
            return matmul(summed(factor, x.args[0]), x.args[1])
        if multiple := _as_multiple(x):
            return summed(ops.mul(factor, multiple[0]), multiple[1])
        return x.op.build([summed(factor, arg) for arg in x.args], ())

    if ends_in_product(node.args[0]):
        return rows_in_use(summed(constant(1), node.args[0]))
    return sum_of(node.rows, ops.unrounded(node.args[0]))


def ends_in_product(x: Expr, depth: int = _DEPTH) -> bool:
    """Whether `after_sum` takes a product out of the sum of `x`."""
    x = ops.unrounded(x)
    if x.op is matmul:
        return x.rows == EDGE and is_view(x.args[1])
    if multiple := _as_multiple(x):
        inner = [multiple[1]]
    elif x.op is ops.add_parts or (x.op in (ops.add, ops.sub) and any(arg.rows == ONE for arg in x.args)):
        inner = list(x.args)
    else:
        return False
    return depth > 0 and any(ends_in_product(arg, depth - 1) for arg in inner)


def is_narrow(w: Expr, on_gpu: bool) -> bool:
    """Whether a kernel can multiply by this matrix itself."""
    inputs, outputs = w.shape
    if outputs <= 1:
        return True
    return policy.keeps_matrix_in_registers(inputs, outputs) if on_gpu else inputs <= NARROW and w.size <= _MOST_ENTRIES


def is_costly(node: Expr, on_gpu: bool) -> bool:
    """Whether `node` is a product for each edge that no kernel does itself."""
    return node.op is matmul and node.rows == EDGE and not is_narrow(node.args[1], on_gpu)


def splits_into_heads(node: Expr) -> bool:
    """Whether `node` gives many heads to a product by a large matrix.

    A kernel would write out the matrix's rows for each head, which with second derivatives takes minutes to compile.
    """
    head_width = node.shape[-1] if node.shape else 1
    if node.op is not shapes.RESHAPE or node.rows != EDGE or head_width <= 1 or node.size < _MANY_HEADS * head_width:
        return False
    below = walk(node.args, lambda x: isinstance(x.op, ops.Elementwise) or x.op is shapes.RESHAPE)
    matrices = [x.args[1] for x in below if x.op is matmul and x.rows == EDGE and x.size == node.size]
    return any(w.shape[0] >= _MANY_INPUTS and w.size > _MANY_ENTRIES for w in matrices)


def place_product(node: Expr, on_gpu: bool, in_chunks: bool = False) -> Expr:
    """Gives a product to the array library if it is one for each node, and to the kernel if it is narrow.

    What remains runs in chunks of edges. If the plan has such `in_chunks` anyway, all but the tiniest products join
    them. No product is rounded to halves, since its parts are added afterwards.
    """
    if node.op is not matmul:
        return node
    x, w = node.args
    if is_view(w) and x.rows != EDGE and (x.rows != ONE or is_view(x)):
        return store(matmul(in_array(x, x.rows), in_array(w, ONE)), x.rows)
    joins_chunks = in_chunks and is_view(w) and x.rows == EDGE and w.shape[0] > _TINY and w.shape[1] > 1
    if is_narrow(w, on_gpu and is_view(w)) and not joins_chunks:
        return product_in_kernel(x, w)
    if not is_view(w):
        raise Unsupported(
            f"a matrix of shape {w.shape} is computed inside the message; expected a Shared argument, or a slice or "
            "transpose of one. Compute it outside"
        )
    if x.rows == ONE:  # only a kernel can compute it, and a kernel runs for each node or each edge
        return store(matmul(store(x, DST), in_array(w, ONE)), DST)
    return edge_matmul(x, in_array(w, ONE))


def product_in_kernel(x: Expr, w: Expr) -> Expr:
    """`x @ w` as a sum of elementwise products."""
    terms = ops.mul(shapes.reshape(x, (*x.shape, 1)), in_array(w, ONE) if is_view(w) else w)
    return shapes.reshape(shapes.sum_over(terms, [len(x.shape) - 1]), (*x.shape[:-1], w.shape[1]))


def _as_multiple(x: Expr) -> tuple[Expr, Expr] | None:
    """`x` as a factor that is the same all along the last axis, and the vector that it multiplies."""
    if x.op is ops.mul:
        for factor, vector in (x.args, x.args[::-1]):
            if factor.shape[-1:] in ((), (1,)) and vector.shape[-1:] == x.shape[-1:] != ():
                return factor, vector
    return None
