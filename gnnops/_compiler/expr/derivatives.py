"""Derivatives of an expression, as expressions: both modes, from the rules in the table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import lookup, read
from gnnops._compiler.expr.nodes import TABLE, Expr, containing, walk
from gnnops._compiler.expr.products import edge_matmul, outer_total, store
from gnnops._compiler.expr.reductions import is_reduction, sum_of, table_total_of, total_of
from gnnops._operators.declarations import EDGE, ONE


def tangents(outputs: Sequence[Expr], moving: Mapping[Expr, Expr]) -> list[Expr | None]:
    """Each output's tangent, given those of some inputs. None is zero."""
    found: dict[Expr, Expr | None] = dict(moving)
    for node in walk(outputs):
        moved = [found.get(arg) for arg in node.args]
        if any(moved):
            found[node] = node.op.push(node, moved)
    return [found.get(output) for output in outputs]


def gradients(seeds: Sequence[tuple[Expr, Expr]], wanted: Collection[Expr]) -> dict[Expr, Expr]:
    """The gradients of the inputs in `wanted`, from pairs of an output and its gradient. A missing one is zero.

    A gather is not written in the graph: a value of one end simply meets others at an edge. So each term of a
    gradient is filed under the rows at which it arose, and is summed over those when it reaches a node with rows
    of its own.
    """
    outputs = [output for output, _ in seeds]
    live = containing(outputs, wanted.__contains__)
    terms: dict[Expr, dict[int, list[Expr]]] = defaultdict(lambda: defaultdict(list))
    for output, gradient in seeds:
        terms[output][output.rows].append(gradient)
    found = {}
    for node in reversed(walk(outputs)):
        if node not in live or node not in terms:
            continue
        by_rows = {rows: ops.added(parts) for rows, parts in terms.pop(node).items()}
        if _has_own_rows(node):
            by_rows = {node.rows: ops.added([_summed(g, rows, node.rows) for rows, g in by_rows.items()])}
        if node.op is read:
            found[node] = by_rows[node.rows]
        for rows, g in by_rows.items():
            pulled = [table_total_of.node((g, node)), None] if node.op is lookup else node.op.pull(node, g)
            for arg, at, term in zip(node.args, _argument_rows(node, rows), pulled):
                if term is not None:
                    terms[arg][at].append(term)
    return found


def _has_own_rows(node: Expr) -> bool:
    return is_reduction(node) or node.op in (read, store, total_of, outer_total, table_total_of)


def _summed(g: Expr, arose: int, rows: int) -> Expr:
    if arose == rows:
        return g
    return total_of(arose, g) if rows == ONE else sum_of(rows, g)


def _argument_rows(node: Expr, rows: int) -> Sequence[int]:
    """The rows at which each argument is used, when `node` is used at `rows`."""
    if node.op is total_of:
        return node.attr
    if node.op is lookup:
        return TABLE, EDGE
    if node.op is edge_matmul:
        return EDGE, ONE
    return [EDGE if is_reduction(node) or node.op in (outer_total, table_total_of) else rows] * len(node.args)
