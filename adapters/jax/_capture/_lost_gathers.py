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
    if not rows.aval.size:
        return False
    edges = math.prod(index.shape[:-1])
    nodes = table.aval.size * edges // rows.aval.size
    if edges == rows.aval.size and min(len(rows.shape), len(table.shape)) > 1:  # it has an index for each element
        edges, nodes = edges // rows.shape[-1], nodes // table.shape[-1]
    messages = program.messages
    if rows in messages.found and edges in program.sizes:
        return False
    per_edge = _made_from(program, rows, edges)
    width = max(x.aval.size for x in per_edge) // edges
    if width < _sizes.NARROW or not _sizes.is_worth_it(edges, nodes, width, program.xp.device):
        return False
    reads = [(step, x) for step in program.steps for x in step.inputs if x in per_edge]
    if any(step.name in IDENTITIES and step in messages.accesses and x in messages.found for step, x in reads):
        return False  # its form is fused, so its size decided
    is_scattered = any(_scatters(program, step, edges) for step, _ in reads)
    if rows.dtype not in FLOATS:  # if it is narrow, it holds indices or a mask
        return is_scattered and rows.aval.size >= _sizes.NARROW * edges
    if is_scattered:
        return True
    if any(_has_list_for_each(x, nodes, edges) for x in (index, *per_edge)):
        return True
    if any(step.name == "reshape" and step.outputs[0].shape[:1] == (nodes,) for step, _ in reads):
        return True
    return not _is_given(table) and any(_pools(step, x, edges) for step, x in reads)


def _is_given(x: Value) -> bool:
    """Whether `x` is an argument or a constant, perhaps in another type, as an embedding's table is."""
    cast = x.made_by("convert_element_type")
    return (cast.inputs[0] if cast else x).step is None


def _leading_sizes(x: Value) -> list[int]:
    """How many rows `x` has, if one, two or more of its first axes count them."""
    return list(itertools.accumulate(x.shape, operator.mul))


def _has_list_for_each(x: Value, nodes: int, edges: int) -> bool:
    """Whether the first axes of `x` count the edges, and some of those the nodes."""
    sizes = _leading_sizes(x)
    return edges in sizes and nodes in (*sizes, *x.shape[: sizes.index(edges) + 1])


def _counts_edges(count: int, edges: int) -> bool:
    """Half as many do too, since `x[edge_index]` gathers both ends at once."""
    return edges in (count, 2 * count)


def _made_from(program: Program, rows: Value, edges: int) -> set[Value]:
    """`rows`, and the arrays computed from them whose first axes still count the edges."""
    per_edge = {rows}
    for step in program.steps:
        for y in step.outputs if not per_edge.isdisjoint(step.inputs) else ():
            if any(_counts_edges(count, edges) for count in _leading_sizes(y)):
                per_edge.add(y)
    return per_edge


def _scatters(program: Program, step: Step, edges: int) -> bool:
    """Whether the step, or one nested in it, reduces these edges by an index."""
    if step.name in IDENTITIES:
        return _counts_edges(math.prod(step.inputs[1].shape[:-1]), edges)
    return any(_scatters(inner, part, edges) for inner in program.nested[step].values() for part in inner.steps)


def _pools(step: Step, x: Value, edges: int) -> bool:
    """Whether the step combines several edges' rows of `x` along an axis."""
    if step.name not in PRODUCTS:
        return False
    (y,) = step.outputs
    return edges not in _leading_sizes(y) and y.shape[:1] == x.shape[:1] and y.aval.size < x.aval.size
