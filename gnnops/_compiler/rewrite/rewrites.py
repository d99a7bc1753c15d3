"""Rewrites that save passes over the edges, or work at each edge. Each gives expressions of equal value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import REAL, STORED, kind_of, number, read
from gnnops._compiler.expr.nodes import Expr, rebuilt, substitute, transform, walk
from gnnops._compiler.expr.products import in_array, is_array, is_wide, matmul, store
from gnnops._compiler.expr.reductions import (
    degree,
    is_reduction,
    kind_for,
    mass_of,
    max_of,
    mean_of,
    scatter_of,
    softmax,
    sum_of,
    table_total_of,
    top_of,
    total_of,
    visits_edges,
    weight,
    weighted_sum_of,
)
from gnnops._compiler.rewrite import linear_maps
from gnnops._operators.declarations import DST, EDGE, SRC

#: Those whose derivative is not finite for some finite arguments.
_SINGULAR = (ops.div, ops.exp, ops.log, ops.log1p, ops.sqrt, ops.rsqrt, ops.power)
#: The most elements of a total that the array library finishes summing.
_LIBRARY_SUM = 4096


def rewrite(results: Sequence[Expr]) -> list[Expr]:
    """A traced message in the operations that a plan can run."""
    for rule in (linear_maps.before_gather, linear_maps.after_sum, fuse_softmax, expand_softmax):
        results = transform(results, rule)
    results = guard_products(results)
    return transform(transform(results, linear_maps.place_product), unfuse_across_chunks)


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
            return ops.ratio(weighted_sum_of(DST, score, rest), mass_of(score))
    return node


def expand_softmax(node: Expr) -> Expr:
    """Any other softmax takes one pass for the masses, and is then recomputed where it is used."""
    if node.op is not softmax:
        return node
    return ops.mul(weight(DST, node.args[0]), ops.ratio(1, mass_of(node.args[0])))


def _factors_through_reshapes(x: Expr) -> list[Expr]:
    found = []
    for factor in ops.factors(x):
        inner = ops.factors(factor.args[0]) if factor.op is shapes.RESHAPE else [factor]
        if len(inner) > 1 and all(part.size in (1, factor.size) for part in inner):
            found += [shapes.reshape(part, factor.shape if part.size > 1 else ()) for part in inner]
        else:
            found.append(factor)
    return found


def unfuse_across_chunks(node: Expr) -> Expr:
    """Chunks of edges are merged by sum, max and min alone. So a softmax or a variance after them takes two passes."""
    if node.op not in (top_of, weighted_sum_of, scatter_of):
        return node
    if not any(map(is_wide, walk(node.args, lambda arg: not is_reduction(arg)))):
        return node
    end, x = node.rows, node.args[0]
    if node.op is scatter_of:
        distance = ops.sub(x, mean_of(end, x))
        return sum_of(end, ops.mul(distance, distance))
    top = ops.stop_gradient(ops.where(ops.equal(max_of(end, x), -math.inf), 0, max_of(end, x)))
    return top if node.op is top_of else sum_of(end, ops.mul(ops.exp(ops.sub(x, top)), node.args[1]))


def finish_total_outside(node: Expr) -> Expr:
    """A total of sums along the last axis keeps the elements apart, and the array library adds them once.

    A total over nodes is left to the library altogether.
    """
    if node.op is not total_of:
        return node
    (rows,), (x,) = node.attr, node.args
    if rows != EDGE:
        return total_of(rows, in_array(x, rows))
    inner = x.args[0] if x.op is shapes.RESHAPE else x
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


def _rewrite_gathered(results: Sequence[Expr], rule: Callable[[Expr, Expr], Expr]) -> list[Expr]:
    """Replaces each value of one end where an edge reads it, and not where a result for that end does.

    `rule` takes the value as such a result has it, and as it is with its arguments replaced.
    """
    at_nodes: dict[Expr, Expr] = {}
    at_edges: dict[Expr, Expr] = {}
    for node in walk(results):
        per_edge = node.rows == EDGE or visits_edges(node) or is_wide(node) or node.op is table_total_of
        at_nodes[node] = rebuilt(node, [(at_edges if per_edge else at_nodes)[arg] for arg in node.args])
        at_edges[node] = at_nodes[node]
        if node.rows in (SRC, DST) and not is_array(node):
            gathered = at_nodes[node] if is_reduction(node) else rebuilt(node, [at_edges[arg] for arg in node.args])
            at_edges[node] = rule(at_nodes[node], gathered)
    return [at_nodes[result] for result in results]


def hoist(results: Sequence[Expr]) -> list[Expr]:
    """Stores what an edge takes from one of its ends, if that is a reduction, is costly, or reads much more."""

    def rule(node: Expr, gathered: Expr) -> Expr:
        hoisted = is_reduction(node) or _pays(gathered)
        return store(_where_used(node), node.rows, kind_for(node)) if hoisted else gathered

    return _rewrite_gathered(results, rule)


def guard_products(results: Sequence[Expr]) -> list[Expr]:
    """A product before the gather also takes the nodes with no edges. An infinity there must not reach a gradient."""

    def rule(_: Expr, node: Expr) -> Expr:
        if node.op is not matmul or not _is_singular(node.args[0]):
            return node
        x, w = node.args
        return matmul(ops.where(ops.less(0, degree(x.rows)), _where_used(x), 0), w)

    return _rewrite_gathered(results, rule)


def _pays(node: Expr) -> bool:
    if not (isinstance(node.op, ops.Elementwise) or node.op is shapes.SUM):
        return False
    arrays = [x for x in walk([node], lambda x: not is_array(x) and x.op is not shapes.SLICE) if x.rows == node.rows]
    reads = sum(x.size for x in arrays if is_array(x) or x.op is shapes.SLICE)
    return reads > 2 * node.size or (getattr(node.op, "costly", False) and reads >= node.size)


def _arithmetic(x: Expr) -> list[Expr]:
    """The nodes of `x`, down to the arrays, reductions and products that it reads."""
    return walk([x], lambda node: not (is_array(node) or is_reduction(node) or node.op is matmul))


def _is_singular(x: Expr) -> bool:
    return any(node.op in _SINGULAR or number(node) in (math.inf, -math.inf) for node in _arithmetic(x))


def _where_used(x: Expr) -> Expr:
    """Cuts `x` off from its inputs at a node with no edges, where a zero gradient could meet an infinite slope."""
    if not _is_singular(x):
        return x
    nodes = _arithmetic(x)
    inputs = [y for y in nodes if y.op in (store, matmul) or (y.op is read and kind_of(y) in (STORED, REAL))]
    kept = {node: node for node in nodes if is_reduction(node)}
    used = ops.less(0, degree(x.rows))
    return substitute([x], {**kept, **{node: ops.where(used, node, 0) for node in inputs}})[0]
