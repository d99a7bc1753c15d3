"""Tells a gather of neighbours that is not fused, and deserves a warning, from an embedding, which does not."""

from __future__ import annotations

import itertools
import math
import operator

from gnnops._arrays.dtypes import FLOATS
from gnnops.adapters.jax._capture import _sizes
from gnnops.adapters.jax._capture._indices import IDENTITIES
from gnnops.adapters.jax._capture._program import Program
from gnnops.adapters.jax._capture._rules import PRODUCTS
from gnnops.adapters.jax._capture._steps import Step, Value


def is_lost(program: Program, gather: Step) -> bool:
    """Whether it gathers neighbours in a form that is not fused, and so many that fusing would have gained."""
    (table, index), (rows,) = gather.inputs, gather.outputs
    edges, is_message = math.prod(index.shape[:-1]), rows in program.messages.found
    if rows.dtype not in FLOATS or not rows.aval.size or (is_message and edges in program.sizes):
        return False
    per_edge = _made_from(program, rows, edges)
    width, nodes = max(x.aval.size for x in per_edge) // edges, table.aval.size * edges // rows.aval.size
    if width < _sizes.NARROW or not _sizes.is_worth_it(edges, nodes, width, program.xp.device):
        return False
    if not (is_message or _is_given(table)):
        return True
    return any(_pools(program, step, x, edges) for step in program.steps for x in step.inputs if x in per_edge)


def _is_given(x: Value) -> bool:
    """Whether `x` is an argument or a constant, perhaps in another type, as an embedding's table is."""
    cast = x.made_by("convert_element_type")
    return (cast.inputs[0] if cast else x).step is None


def _has_row_for_each(x: Value, edges: int) -> bool:
    return edges in itertools.accumulate(x.shape, operator.mul)


def _made_from(program: Program, rows: Value, edges: int) -> set[Value]:
    """`rows`, and the arrays computed from them whose leading axes still count the edges."""
    per_edge = {rows}
    for step in program.steps:
        if not per_edge.isdisjoint(step.inputs):
            per_edge.update(y for y in step.outputs if _has_row_for_each(y, edges))
    return per_edge


def _pools(program: Program, step: Step, x: Value, edges: int) -> bool:
    """Whether the step combines several edges' rows of `x`, in a way that no kernel could take over."""
    if step.name in IDENTITIES:
        return step not in program.messages.accesses or x not in program.messages.found
    if step.name in PRODUCTS:
        (y,) = step.outputs
        return not _has_row_for_each(y, edges) and y.shape[:1] == x.shape[:1] and y.aval.size < x.aval.size
    inside = (access for inner in program.nested[step].values() for access in inner.messages.accesses.values())
    return any(access.end.edges == edges for access in inside)
