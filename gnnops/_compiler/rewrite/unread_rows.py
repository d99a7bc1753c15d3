"""Guards work that has moved from the edges to the nodes, where it also meets the rows that no edge reads.

Such a row may be padding that holds NaN, or a point where a function's slope is infinite. Its gradient is 0, but 0
times either is NaN, which would reach the row's own gradient and every parameter's. A guard changes no row that
an edge reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import lookup, number
from gnnops._compiler.expr.nodes import Expr, rebuilt, substitute, transform, walk
from gnnops._compiler.expr.products import is_array, is_view, is_wide, matmul, rows_in_use, store
from gnnops._compiler.expr.reductions import degree, is_reduction, sum_of, table_total_of, visits_edges
from gnnops._compiler.rewrite.linear_maps import product_in_kernel
from gnnops._operators.declarations import DST, EDGE, ONE, SRC

#: The functions whose derivative is not finite for some finite arguments.
_SINGULAR = (ops.div, ops.exp, ops.log, ops.log1p, ops.sqrt, ops.rsqrt, ops.power, ops.power_by)
#: Of a vector that gives each node a score. A kernel stores its gradient for each node, which beyond this costs more.
_LONGEST_SCORE = 64


def rewrite_gathered(results: Sequence[Expr], rule: Callable[[Expr, Expr], Expr]) -> list[Expr]:
    """Replaces each value of one end where an edge reads it, and not where a result for that end does.

    `rule` takes the value twice: as a result for that end has it, and with its arguments already replaced.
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


def guard_products(results: Sequence[Expr], on_gpu: bool) -> list[Expr]:
    """Gives each product before a gather zeros for the unread rows."""

    def at_nodes(_: Expr, node: Expr) -> Expr:
        if node.op is not matmul or node.args[0].op is sum_of:
            return node
        x, w = node.args
        is_score = w.shape[1] == 1 and w.size <= _LONGEST_SCORE and is_view(x) and is_view(w)
        if is_score and not on_gpu:  # one kernel guards and multiplies, so no guarded copy is stored
            return store(product_in_kernel(with_inputs_guarded(x), w), x.rows)
        return matmul(rows_in_use(x if is_view(x) else with_inputs_guarded(x)), w)

    def at_tables(node: Expr) -> Expr:
        if node.op is not lookup or node.args[0].op is not matmul:
            return node
        (table, w), index = node.args[0].args, node.args[1]
        return lookup(matmul(rows_in_use(table, index), w), index)

    return transform(rewrite_gathered(results, at_nodes), at_tables)


def place_guard(node: Expr) -> Expr:
    """The guard of an array is a step of its own, which a graph without unread rows skips. Any other joins a kernel."""
    if node.op is not rows_in_use:
        return node
    x, *index = node.args
    if is_view(x):
        return store(rows_in_use(x if is_array(x) else store(x, x.rows), *index), x.rows)
    return zero_if_unread(x, x.rows)


def zero_if_unread(x: Expr, end: int) -> Expr:
    return ops.where(ops.less(0, degree(end)), x, 0)


def with_inputs_guarded(x: Expr) -> Expr:
    """`x`, cut off from its inputs at a node with no edges.

    Zeros keep most functions finite. Where they may not, the parameters are cut off too.
    """
    nodes = walk([x], lambda node: not (is_array(node) or is_reduction(node) or node.op is matmul))
    is_singular = any(node.op in _SINGULAR or number(node) in (math.inf, -math.inf) for node in nodes)
    inputs = [node for node in nodes if (is_array(node) or node.op is matmul) and not node.is_word]
    guarded = {node: zero_if_unread(node, x.rows) for node in inputs if is_singular or node.rows != ONE}
    reductions = {node: node for node in nodes if is_reduction(node)}
    return substitute([x], reductions | guarded)[0]
