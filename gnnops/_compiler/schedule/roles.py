"""For front ends that meet gathers by plain indices: makes two of those indices the ends of a graph."""

from __future__ import annotations

import functools

from gnnops._compiler.expr.leaves import INDEX, PLACE, REAL, STORED, lookup, read
from gnnops._compiler.expr.nodes import TABLE, Expr, substitute, walk
from gnnops._compiler.expr.products import store
from gnnops._compiler.schedule.fused import plan_of
from gnnops._compiler.schedule.steps import Plan
from gnnops._operators.declarations import DST, EDGE, SRC


@functools.lru_cache(maxsize=4096)
def inputs_of(exprs: tuple[Expr, ...]) -> list[Expr]:
    return [node for node in walk(exprs) if node.op is read]


@functools.lru_cache(maxsize=4096)
def plan_with_roles(goals: tuple[tuple[Expr, int, bool], ...], roles: tuple[int, ...], on_gpu: bool) -> Plan:
    """Numbers the inputs in order, and after them the indices that are no end of the graph.

    A goal says whether it has the features' type. The role of an array is its kind. That of an index is SRC or DST, or
    for the others counts down from TABLE.
    """
    exprs = tuple(expr for expr, _, _ in goals)
    slots = {node: slot for slot, node in enumerate(inputs_of(exprs))}

    def array(node: Expr, rows: int) -> Expr:
        return read(slots[node], rows, roles[slots[node]], node.shape)

    def gathered(node: Expr) -> Expr:
        table, role = node.args[0], roles[slots[node.args[1]]]
        if role in (SRC, DST):
            return array(table, role)
        return lookup(array(table, TABLE), read(len(slots) + TABLE - role, EDGE, PLACE, ()))

    bound = {
        node: gathered(node) if node.op is lookup else array(node, node.rows)
        for node in walk(exprs, lambda node: node.op is not lookup)
        if node.op in (lookup, read)
    }
    stores = [
        store(x, rows, INDEX if x.is_word else STORED if is_stored else REAL)
        for x, (_, rows, is_stored) in zip(substitute(exprs, bound), goals)
    ]
    return plan_of(tuple(stores), on_gpu)
