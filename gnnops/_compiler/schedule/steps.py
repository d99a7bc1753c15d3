"""A plan: the operators and library calls that compute some expressions, in order.

Its arrays are `[rows, heads, size]`, and live in numbered slots. Every step is differentiable, so a plan is.
"""

from __future__ import annotations

import math
import operator
import os
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._arrays.owned import capturing
from gnnops._backends.selection import select
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import REAL, STORED, constant, number, read, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, walk
from gnnops._compiler.expr.products import matmul, outer_total
from gnnops._compiler.expr.reductions import total_of
from gnnops._operators.base import Library, Operator
from gnnops._operators.declarations import SRC
from gnnops._runtime.binding import bind
from gnnops._runtime.execute import launch_for, present
from gnnops._runtime.libraries import NUMPY
from gnnops._structure.edge_list import EdgeList
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops._structure.types import KNOWN_TYPES


class Context(NamedTuple):
    xp: Library
    graph: Structure
    #: The features' type.
    dtype: str
    heads: int = 1
    #: By slot: arrays that a step may fill with its output, in place of new ones.
    destinations: Mapping[int, Array] = {}

    def dtype_of(self, kind: int) -> str:
        return {STORED: self.dtype, REAL: accumulator(self.dtype)}.get(kind, "int32")


class Step:
    """Reads the arrays of `inputs`, and makes those of `outputs`. Both are `read`s."""

    inputs: Sequence[Expr]
    outputs: Sequence[Expr]

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        raise NotImplementedError

    def compilations(self, context: Context) -> list[Callable[[], object]]:
        """What builds the host's kernels for it ahead of time. Any thread may call these."""
        return []


class Sweep(Step):
    """One operator, on the graph or on its reverse. `make` takes the features' type and the heads."""

    def __init__(self, make: Callable[[str, int], Operator], inputs: Sequence[Expr], reverse: bool) -> None:
        self.make, self.inputs, self.reverse = make, inputs, reverse

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        xp, graph = context.xp, context.graph.reverse() if self.reverse else context.graph
        operands = [as_operand(xp, x) if leaf.rows == TABLE else x for leaf, x in zip(self.inputs, arrays)]
        op = self.make(context.dtype, context.heads)
        if context.destinations:
            made = run_into(xp, op, graph, operands, [context.destinations.get(slot_of(y)) for y in self.outputs])
        else:
            made = xp.apply(op, graph, *operands)
        return [as_table(xp, y, leaf.size) if leaf.rows == TABLE else y for leaf, y in zip(self.outputs, made)]

    def compilations(self, context: Context) -> list[Callable[[], object]]:
        op: Any = self.make(context.dtype, context.heads)
        return [bind(select("cpu"), op, op.usual_signature([1] * len(self.inputs))).compile]


def run_into(xp: Library, op: Operator, graph: Any, inputs: list[Array], given: list[Array]) -> Sequence[Array]:
    """`given` has None for each output that needs a new array. Kernels write only to aligned ones."""
    launch = launch_for(xp, op, graph, inputs)
    outputs = [
        xp.empty(launch.operand_shape(name), result.dtype) if y is None or xp.address(y) % 16 else y
        for y, (name, result) in zip(given, launch.bound.outputs.items())
    ]
    return launch.run(graph, present(inputs), outputs)


class Guard(Step):
    """`rows_in_use` of an array, or of a table and its index. `sweep` does that for the targets of a graph."""

    def __init__(self, sweep: Sweep, inputs: Sequence[Expr]) -> None:
        self.sweep, self.inputs = sweep, inputs

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        (x, *index), xp, graph = arrays, context.xp, context.graph
        if index:
            rows_of_edges = xp.base.reshape(xp.raw(index[0]), (graph.num_edges,))
            graph = xp.base.structure(None, rows_of_edges, 1, x.shape[0], False, False)
        elif self.inputs[0].rows == SRC:
            graph = graph.reverse()
        if _has_no_empty_row(graph):
            return [xp.astype(x, context.dtype_of(REAL))]
        return self.sweep.run(context._replace(graph=graph, destinations={}), [x])


_NO_EMPTY_ROW: weakref.WeakKeyDictionary[EdgeList, dict[bool, bool]] = weakref.WeakKeyDictionary()


def _has_no_empty_row(graph: Structure) -> bool:
    """Whether the host can tell, without waiting for a device, that every target has an edge."""
    if not (isinstance(graph, Topology) and graph.device == "cpu" and graph.complete):
        return False
    known = _NO_EMPTY_ROW.setdefault(graph.edges, {})
    if graph.flipped not in known:
        named = np.zeros(graph.num_dst, bool)
        named[graph.ends(NUMPY)[1]] = True
        known[graph.flipped] = bool(named.all())
    return known[graph.flipped]


class TableSweep(Step):
    """A sweep whose rows are those of a table: each has the edges that look it up.

    The inputs are the table and its index, and then those of `sweep` but `targets`, which holds each edge's target.
    """

    def __init__(self, sweep: Sweep, table: Expr, index: Expr, targets: Expr, originals: Sequence[Expr]) -> None:
        self.sweep, self.targets = sweep, targets
        self.inputs = [table, index, *originals]

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        (table, index, *rest), xp, graph = arrays, context.xp, context.graph
        assert isinstance(graph, Topology)
        grouped = _grouped(xp, graph, index, table.shape[0])
        if self.targets in self.sweep.inputs:
            targets = xp.reshape(graph.ends(xp)[1], (graph.num_edges, 1, 1))
            rest.insert(self.sweep.inputs.index(self.targets), targets)
        return self.sweep.run(context._replace(graph=grouped, destinations={}), rest)

    def compilations(self, context: Context) -> list[Callable[[], object]]:
        return self.sweep.compilations(context)


#: For each direction of an edge list on the host, its latest groupings by an index that was not its types.
_RECENTLY_GROUPED: weakref.WeakKeyDictionary[EdgeList, dict[bool, deque[Any]]] = weakref.WeakKeyDictionary()
_RECENT_GROUPINGS = 4


def _grouped(xp: Library, graph: Topology, index: Array, rows: int) -> Structure:
    """The edges with `index` in the place of their targets. A graph's own types are sorted only once."""
    types, targets = KNOWN_TYPES.get(xp.address(index)), xp.reshape(index, (graph.num_edges,))

    def build() -> Structure:
        in_range = xp.where((targets >= 0) & (targets < rows), targets, rows - 1)
        return xp.structure(graph.ends(xp)[0], in_range, graph.num_src, rows, False, False)

    if types and types.edges is graph.edges and types.count == rows:
        grouped = types.grouped.get(graph.flipped) or build()
        if not capturing(xp):
            types.grouped[graph.flipped] = grouped
        return grouped
    if graph.device != "cpu":
        return build()
    # Compiled code makes its index afresh at every step, so the host recognises it by its values.
    recent = _RECENTLY_GROUPED.setdefault(graph.edges, {}).setdefault(graph.flipped, deque(maxlen=_RECENT_GROUPINGS))
    for grouped in tuple(recent):
        if grouped.num_dst == rows and np.array_equal(grouped.ends(NUMPY)[1], xp.to_numpy(targets)):
            return grouped
    recent.append(grouped := build())
    return grouped


def as_operand(xp: Library, table: Array) -> Array:
    """A table as one row, `[1, heads, rows * size]`, since its rows are not the graph's."""
    rows, heads, size = table.shape
    return xp.reshape(table if heads == 1 else xp.moveaxis(table, 0, 1), (1, heads, rows * size))


def as_table(xp: Library, operand: Array, size: int) -> Array:
    _, heads, length = operand.shape
    rows = length // max(size, 1)
    if heads == 1:
        return xp.reshape(operand, (rows, 1, size))
    return xp.moveaxis(xp.reshape(operand, (heads, rows, size)), 0, 1)


class LibraryCall(Step):
    """A `store` that the array library computes: a matrix product, or the rearranging and adding of small arrays."""

    def __init__(self, result: Expr) -> None:
        self.result, self._nodes = result, walk(result.args)
        self.inputs = [node for node in self._nodes if node.op is read]

    def value(self, context: Context, arrays: list[Array]) -> Array:
        """As `[rows, heads, ...]`, in the type that the library gives it."""
        values = {leaf: context.xp.reshape(x, (*x.shape[:2], *leaf.shape)) for leaf, x in zip(self.inputs, arrays)}
        for node in self._nodes:
            if node not in values:
                values[node] = _computed(context, node, *(values[arg] for arg in node.args))
        return values[self.result.args[0]]

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        xp, value = context.xp, self.value(context, arrays)
        flat = xp.reshape(value, (*value.shape[:2], self.result.size))
        return [xp.astype(flat, context.dtype_of(self.result.attr[1]))]


def _computed(context: Context, node: Expr, *values: Array) -> Array:
    """Values are `[rows, heads, ...]`. Only a plan with one head has matrix products."""
    xp = context.xp
    if node.op is constant:
        return xp.full((1, context.heads), number(node), context.dtype_of(REAL))  # type: ignore[arg-type]
    x = values[0]
    if node.op is matmul:
        x, w = (xp.astype(factor, context.dtype_of(REAL)) for factor in values)
        product = xp.matmul(_as_matrix(xp, x), xp.reshape(w, node.args[1].shape))
        return xp.reshape(product, (x.shape[0], 1, *node.shape))
    if node.op is outer_total:
        a, b = (_as_matrix(xp, xp.astype(x, context.dtype_of(REAL))) for x in values)
        return xp.reshape(xp.matmul(xp.moveaxis(a, 0, 1), b), (1, 1, *node.shape))
    if node.op is ops.add:
        return xp.add(*values)
    if node.op is total_of:
        return xp.reshape(xp.sum(x, 0), (1, *x.shape[1:]))
    if node.op is shapes.BROADCAST:
        padded = (1,) * (len(node.shape) - len(node.args[0].shape)) + node.args[0].shape
        return xp.broadcast_to(xp.reshape(x, (*x.shape[:2], *padded)), (*x.shape[:2], *node.shape))
    if node.op is shapes.TRANSPOSE:
        order = list(range(len(node.shape)))
        for place, axis in enumerate(node.attr):
            if order[place] != axis:
                x = xp.moveaxis(x, order.index(axis) + 2, place + 2)
                order.insert(place, order.pop(order.index(axis)))
    elif node.op is shapes.SLICE:
        axis, start, _, count = node.attr
        if math.prod(x.shape[: axis + 2]) == 1:  # the usual case, in fewer calls
            x = xp.rows(xp.reshape(x, x.shape[axis + 2 :]), start, start + count)
            return xp.reshape(x, (1, 1, *node.shape))
        x = xp.moveaxis(xp.rows(xp.moveaxis(x, axis + 2, 0), start, start + count), 0, axis + 2)
    elif node.op is shapes.CONCAT:
        x = xp.concat(list(values), node.attr[0] + 2)
    elif node.op is shapes.SUM:
        for axis in reversed(node.attr):
            x = xp.sum(x, axis + 2)
    return xp.reshape(x, (*x.shape[:2], *node.shape))


def _as_matrix(xp: Library, x: Array) -> Array:
    return xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


class Plan:
    """`results` are `read`s of the slots that hold the results at the end."""

    def __init__(self, steps: Sequence[Step], results: Sequence[Expr]) -> None:
        self.steps, self.results = steps, results
        made = {slot_of(leaf) for step in steps for leaf in step.outputs}
        last_use: dict[int, Step | None] = {slot_of(leaf): step for step in steps for leaf in step.inputs}
        last_use |= dict.fromkeys(map(slot_of, results))
        #: The slots that the caller fills.
        self.inputs = sorted(set(last_use) - made)
        self._compiled: set[tuple[str, str, int]] = set()
        self._slots = [
            (
                step,
                [slot_of(leaf) for leaf in step.inputs],
                [slot_of(leaf) for leaf in step.outputs],
                [slot for slot, last in last_use.items() if last is step],
            )
            for step in steps
        ]

    def compile_ahead(self, context: Context) -> None:
        """Compiles the host's kernels side by side, the first time. Otherwise each would wait for the one before."""
        key = context.xp.device, context.dtype, context.heads
        if key in self._compiled or context.xp.device != "cpu":
            return
        self._compiled.add(key)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(operator.call, [build for step in self.steps for build in step.compilations(context)]))

    def run(self, context: Context, arrays: dict[int, Array]) -> list[Array]:
        """Takes `arrays` over, and drops each array after its last use."""
        for step, inputs, outputs, finished in self._slots:
            arrays.update(zip(outputs, step.run(context, [arrays[slot] for slot in inputs])))
            for slot in finished:
                del arrays[slot]
        return [arrays[slot_of(leaf)] for leaf in self.results]
