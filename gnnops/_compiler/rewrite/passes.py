"""Rewrites that decide which pass computes a value. Each keeps every operation, and at most reorders a sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import reductions, shapes
from gnnops._compiler.expr.nodes import Expr, Unsupported, substitute, walk
from gnnops._compiler.expr.products import in_array, is_array, is_wide, store
from gnnops._compiler.expr.reductions import is_reduction, max_of, sum_of, total_of, visits_edges
from gnnops._compiler.rewrite.unread_rows import rewrite_gathered, with_inputs_guarded
from gnnops._operators.declarations import DST, EDGE, SRC

#: The most elements of a total that the array library finishes summing.
_LIBRARY_SUM = 4096


def unfuse_across_chunks(node: Expr) -> Expr:
    """Chunks of edges are merged by sum, max and min alone. So a softmax or a variance after them takes two passes."""
    if not is_reduction(node) or not any(map(is_wide, walk(node.args, lambda arg: not is_reduction(arg)))):
        return node
    if node.is_word and len(node.args) == 2:
        raise Unsupported("integers are reduced after a wide product has chosen them; expected floats there")
    end, x = node.rows, node.args[0]
    if node.op is reductions.squared_deviations_of:
        distance = ops.sub(x, reductions.mean_of(end, x))
        return sum_of(end, ops.mul(distance, distance))
    if node.op not in (reductions.top_of, reductions.weighted_sum_of):
        return node
    top = ops.stop_gradient(ops.where(ops.equal(max_of(end, x), -math.inf), 0, max_of(end, x)))
    return top if node.op is reductions.top_of else sum_of(end, ops.mul(ops.exp(ops.sub(x, top)), node.args[1]))


def finish_total_outside(node: Expr) -> Expr:
    """A total of sums along the last axis keeps the elements apart, and the array library adds them once.

    A total over nodes is left to the library altogether.
    """
    if node.op is not total_of:
        return node
    (rows,), (x,) = node.attr, node.args
    if rows != EDGE:
        return total_of(rows, in_array(x, rows))
    inner = shapes.unshaped(x)
    if inner.op is shapes.SUM and inner.shape[-1] == 1 and inner.args[0].size <= _LIBRARY_SUM:
        return shapes.reshape(shapes.sum_over(total_of(EDGE, inner.args[0]), inner.attr), x.shape)
    return node


def sum_stored(results: Sequence[Expr]) -> list[Expr]:
    """If both ends need a pass, and one end only sums what is stored for each edge anyway, it reads that array."""
    stored = {result.args[0]: result for result in results if result.rows == EDGE}
    passes = {end: [node for node in walk(results) if visits_edges(node) and node.rows == end] for end in (DST, SRC)}
    for end, other in ((DST, SRC), (SRC, DST)):
        if passes[other] and passes[end] and all(node.op is sum_of and node.args[0] in stored for node in passes[end]):
            return substitute(results, {node: sum_of(end, stored[node.args[0]]) for node in passes[end]})
    return list(results)


def hoist(results: Sequence[Expr]) -> list[Expr]:
    """Stores what an edge takes from one of its ends, if that is a reduction, is costly, or reads much more."""

    def rule(node: Expr, gathered: Expr) -> Expr:
        hoisted = is_reduction(node) or _pays(gathered)
        return store(with_inputs_guarded(node), node.rows) if hoisted else gathered

    return rewrite_gathered(results, rule)


def _pays(node: Expr) -> bool:
    if not (isinstance(node.op, ops.Elementwise) or node.op is shapes.SUM):
        return False
    arrays = [x for x in walk([node], lambda x: not is_array(x) and x.op is not shapes.SLICE) if x.rows == node.rows]
    reads = sum(x.size for x in arrays if is_array(x) or x.op is shapes.SLICE)
    return reads > 2 * node.size or (getattr(node.op, "costly", False) and reads >= node.size)
