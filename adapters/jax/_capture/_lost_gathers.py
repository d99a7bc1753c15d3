"""Tells a gather of neighbours that is not fused, and deserves a warning, from an embedding, which does not."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection

from gnnops._arrays.dtypes import FLOATS
from gnnops.adapters.jax._capture import _sizes
from gnnops.adapters.jax._capture._indices import IDENTITIES
from gnnops.adapters.jax._capture._program import Program
from gnnops.adapters.jax._capture._rules import PRODUCTS
from gnnops.adapters.jax._capture._steps import Step, Value

#: How many nodes an edge may have, when all are gathered at once, as in `x[edge_index]` or `x[triangles]`.
_ENDS = (1, 2, 3, 4)
#: These add edges, such as loops, or leave some out.
_RESIZING = ("concatenate", "pad", "slice")
#: What code does to an embedding's table before it reads it: a cast, a scale, or zeros in the row for padding.
_OF_A_TABLE = ("convert_element_type", "mul", "div", "scatter")


class _Uses:
    """What a program does with some arrays that have a row for each edge.

    Attributes:
        arrays: those, and the arrays computed from them whose first axes still count the edges.
        reads: each step that reads one of `arrays`, with that array.
    """

    def __init__(self, program: Program, first: Collection[Value], edges: int) -> None:
        self._program, self.arrays = program, set(first)
        self._counts = {edges // ends for ends in _ENDS if edges % ends == 0}
        self.reads: list[tuple[Step, Value]] = []
        for step in program.steps:
            if read := [x for x in step.inputs if x in self.arrays]:
                self.reads += [(step, x) for x in read]
                if step.name in _RESIZING and read[0].shape[0] in self._counts:
                    self._counts.add(step.outputs[0].shape[0])
                self.arrays.update(y for y in step.outputs if not self._counts.isdisjoint(_leading_sizes(y)))

    def are_reduced_by_an_index(self) -> bool:
        """By a scatter, or by reading a running sum where each node's edges end."""
        steps = [step for step, _ in self.reads]
        has_running_sum = any(step.name == "cumsum" and step.params["axis"] == 0 for step in steps)
        return any(self._scatters(self._program, step) or (has_running_sum and step.name == "gather") for step in steps)

    def _scatters(self, program: Program, step: Step) -> bool:
        if step.name in IDENTITIES:
            return math.prod(step.inputs[1].shape[:-1]) in self._counts
        return any(self._scatters(inner, part) for inner in program.nested[step].values() for part in inner.steps)


def is_lost(program: Program, gather: Step) -> bool:
    """Whether it gathers neighbours in a form that is not fused, and so many that fusing would have gained."""
    (table, index), (rows,), messages = gather.inputs, gather.outputs, program.messages
    edges, nodes = _edges_and_nodes(gather)
    if not edges or (rows in messages.found and edges in program.sizes):
        return False
    uses = _Uses(program, [rows], edges)
    if not _is_large(program, uses, edges, nodes):
        return False
    if any(step.name in IDENTITIES and step in messages.accesses and x in messages.found for step, x in uses.reads):
        return False  # its form is fused, so its size decided
    if rows.dtype not in FLOATS:  # if it is narrow, it holds indices or a mask
        return uses.are_reduced_by_an_index() and rows.aval.size >= _sizes.NARROW * edges
    if uses.are_reduced_by_an_index():
        return True
    owners = {nodes, nodes - 1}  # of lists of neighbours. One row of the table may stand for padding
    if any(_has_list_for_each(x, owners, edges) for x in (index, *uses.arrays)):
        return True
    if any(_gives_row_for_each(step, owners) for step, _ in uses.reads):
        return True
    return not _is_given(table) and any(_pools(step, x, edges) for step, x in uses.reads)


def hides_gather(program: Program, call: Step) -> bool:
    """Whether a `custom_vjp` returns large messages, which `program` then reduces."""
    for inner in program.nested[call].values() if call.name == "custom_vjp_call" else ():
        for gather in (step for step in inner.steps if step.name == "gather" and step.outputs[0].aval.size):
            edges, nodes = _edges_and_nodes(gather)
            inside = _Uses(inner, gather.outputs, edges).arrays
            returned = [y for x, y in zip(inner.messages.outputs, call.outputs) if x in inside]
            uses = _Uses(program, returned, edges)
            if uses.are_reduced_by_an_index() and _is_large(program, uses, edges, nodes):
                return True
    return False


def _edges_and_nodes(gather: Step) -> tuple[int, int]:
    (table, index), (rows,) = gather.inputs, gather.outputs
    if not rows.aval.size:
        return 0, 0
    edges = math.prod(index.shape[:-1])
    nodes = table.aval.size * edges // rows.aval.size
    if edges == rows.aval.size and min(len(rows.shape), len(table.shape)) > 1:  # it has an index for each element
        return edges // rows.shape[-1], nodes // table.shape[-1]
    return edges, nodes


def _is_large(program: Program, uses: _Uses, edges: int, nodes: int) -> bool:
    width = max(x.aval.size for x in uses.arrays) // edges
    return width >= _sizes.NARROW and _sizes.is_worth_it(edges, nodes, width, program.xp.device)


def _is_given(x: Value) -> bool:
    """Whether `x` is an argument or a constant, perhaps slightly changed, as an embedding's table is."""
    step = x.made_by(*_OF_A_TABLE)
    return x.step is None or bool(step and all(_is_given(y) for y in step.inputs if y.shape == x.shape))


def _leading_sizes(x: Value) -> list[int]:
    """How many rows `x` has, if one, two or more of its first axes count them."""
    return list(itertools.accumulate(x.shape, operator.mul))


def _has_list_for_each(x: Value, owners: set[int], edges: int) -> bool:
    """Whether the first axes of `x` count the edges, and some of those the nodes.

    The last of them is no sign: it counts the rows of a table of positions too.
    """
    sizes = _leading_sizes(x)
    return edges in sizes and not owners.isdisjoint((*sizes, *x.shape[: sizes.index(edges)]))


def _gives_row_for_each(step: Step, owners: set[int]) -> bool:
    """Whether the step joins or reduces the edges' rows to one for each node."""
    if step.name not in ("reshape", "reduce_prod", *PRODUCTS):
        return False
    shape = step.outputs[0].shape
    return len(shape) > 1 and shape[0] in owners


def _pools(step: Step, x: Value, edges: int) -> bool:
    """Whether the step combines several edges' rows of `x` along an axis."""
    if step.name not in PRODUCTS:
        return False
    (y,) = step.outputs
    return edges not in _leading_sizes(y) and y.shape[:1] == x.shape[:1] and y.aval.size < x.aval.size
