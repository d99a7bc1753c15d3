"""On a CPU, runs a chunk's steps for each edge as one pass over tiles, so that a whole MLP stays in the cache.

Only what the pass gives to a reduction, or to the caller, is stored for all of the chunk's edges.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._backends.cpu import edge_tiles, linear, pages
from gnnops._backends.cpu.edge_tiles import TILE_EDGES, Stage, Word
from gnnops._backends.cpu.launch import CpuLaunch
from gnnops._compiler.expr.contractions import contractions_in
from gnnops._compiler.expr.leaves import REAL, STORED, kind_of, read, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, transform, walk
from gnnops._compiler.expr.operations import relu, where
from gnnops._compiler.expr.products import edge_matmul, in_array, is_wide, matmul, outer_total, store
from gnnops._compiler.expr.reductions import is_reduction, table_total_of, total_of
from gnnops._compiler.expr.shapes import filled_with, transpose, unshaped
from gnnops._compiler.schedule.steps import Context, LibraryCall, Plan, Step, Sweep
from gnnops._operators.declarations import EDGE, ONE
from gnnops._structure.topology import Topology

_LINE = 16  # float32 values


def with_edge_arrays(goals: Sequence[Expr], has_halves: bool) -> list[Expr]:
    """The goals with an array for each edge wherever a tile gives something to a product, a total or a reduction."""

    def stored(x: Expr, rows: int = EDGE) -> Expr:
        is_half = has_halves and unshaped(x).op is read and kind_of(unshaped(x)) == STORED
        return store(x, rows) if is_half else in_array(x, rows)

    def rule(node: Expr) -> Expr:
        if node.op is store and node.attr[1] == STORED and not has_halves:
            return store(node.args[0], node.rows, REAL)  # the same type, so that a product can be a result as it is
        if node.op is outer_total:
            a, b = node.args
            # The kernel skips the zeros of its left side only, and needs a wide right side.
            if _is_masked(b) and not _is_masked(a) and a.shape[-1] >= b.shape[-1]:
                return transpose(store(outer_total(stored(b), stored(a)), ONE), (1, 0))
            return outer_total(stored(a), stored(b))
        if node.op is edge_matmul:
            return edge_matmul(stored(node.args[0]), stored(node.args[1], ONE))
        is_total = node.op is total_of and node.attr == (EDGE,)
        ends_products = (is_reduction(node) or node.op is table_total_of) and any(map(is_wide, walk(node.args)))
        # A contraction's result is far wider than the products that it reads, so its reduction computes it.
        if is_total or (ends_products and not contractions_in(node.args)):
            return node.op.node([stored(node.args[0]), *node.args[1:]], node.attr)
        return node

    return transform(goals, rule)


def _is_masked(x: Expr) -> bool:
    """Whether `x` is a ReLU's result or its gradient, of which about half is 0."""
    x = unshaped(x)
    if x.op is store:
        return _is_masked(x.args[0])
    return x.op is relu or (x.op is where and filled_with(x.args[2]) == 0)


def in_one_pass(plan: Plan) -> Plan:
    """`plan`, with its steps for each edge joined. Any other step comes before all of those, or after."""
    before: list[Step] = []
    inside: list[Step] = []
    after: list[Step] = []
    late: set[int] = set()
    for step in plan.steps:
        follows = not late.isdisjoint(map(slot_of, step.inputs))
        group = inside if _is_for_each_edge(step) else after if follows else before
        group.append(step)
        if group is not before:
            late.update(map(slot_of, step.outputs))
    wanted = {slot_of(leaf) for leaf in (*plan.results, *(leaf for step in after for leaf in step.inputs))}
    return Plan([*before, TilePass(inside, wanted), *after], plan.results) if inside else plan


def _is_for_each_edge(step: Step) -> bool:
    if isinstance(step, LibraryCall):
        return unshaped(step.result.args[0]).op is not read and any(leaf.rows == EDGE for leaf in step.inputs)
    return all(leaf.rows == EDGE for leaf in step.outputs)


class TilePass(Step):
    """Kernels, products and sums over all edges, of which the slots in `wanted` are read afterwards."""

    def __init__(self, steps: Sequence[Step], wanted: Collection[int]) -> None:
        self.steps = steps
        made = {slot_of(leaf): leaf for step in steps for leaf in step.outputs}
        self.inputs = list({slot_of(x): x for step in steps for x in step.inputs if slot_of(x) not in made}.values())
        self._for_edges = [leaf for slot, leaf in made.items() if slot in wanted and leaf.rows != ONE]
        self._totals = [leaf for slot, leaf in made.items() if slot in wanted and leaf.rows == ONE]
        self.outputs = [*self._for_edges, *self._totals]
        #: Where each total starts among them all, and where the last one ends. Each starts a line of the cache.
        self._starts = [0, *itertools.accumulate(-(-leaf.size // _LINE) * _LINE for leaf in self._totals)]
        self._stages: dict[Any, edge_tiles.Stages] = {}

    def compilations(self, context: Context) -> list[Callable[[], object]]:
        widths = {_sizes(step)[2] for step in self.steps if isinstance(step, LibraryCall)}
        kernels = (_launch(step, context, {}).unsorted_function for step in self.steps if isinstance(step, Sweep))
        return [*kernels, *(functools.partial(linear.library, width, context.dtype_of(REAL)) for width in widths)]

    def run(self, context: Context, arrays: list[Array]) -> Sequence[Array]:
        xp, graph = context.xp, context.graph
        assert isinstance(graph, Topology)
        table_rows = {slot_of(leaf): len(x) for leaf, x in zip(self.inputs, arrays) if leaf.rows == TABLE}
        key = context.dtype, graph.complete, *table_rows.values()
        if key not in self._stages:
            self._stages[key] = self._built(context, table_rows)
        arrays = list(map(xp.contiguous, arrays))
        made = [_room(context, leaf) for leaf in self._for_edges]
        addresses = [*graph.end_addresses(None), *map(xp.address, (*arrays, *made))]
        sums = self._stages[key].run(addresses, graph.num_edges)
        return made + [xp.adopt(sums[None, None, at : at + y.size]) for y, at in zip(self._totals, self._starts)]

    def _built(self, context: Context, table_rows: dict[int, int]) -> edge_tiles.Stages:
        def row_bytes(leaf: Expr) -> int:
            return leaf.size * ITEMSIZE[context.dtype_of(kind_of(leaf))]

        src, dst = Word(by_first_edge=4, array=0), Word(by_first_edge=4, array=1)
        real, arrays = context.dtype_of(REAL), [*self.inputs, *self._for_edges]
        places = {
            slot_of(leaf): Word(by_first_edge=row_bytes(leaf) * (leaf.rows == EDGE), array=at)
            for at, leaf in enumerate(arrays, 2)
        }
        for leaf, start in zip(self._totals, self._starts):
            part_bytes = self._starts[-1] * ITEMSIZE[real]
            places[slot_of(leaf)] = Word(start * ITEMSIZE[real], by_part=part_bytes, array=2 + len(arrays))
        last_reader = {slot_of(leaf): step for step in self.steps for leaf in step.inputs}
        # The scratch's arrays that are no longer read, by their size.
        free: dict[int, list[Word]] = collections.defaultdict(list)
        stages: list[Stage] = []
        scratch_bytes = 0
        for step in self.steps:
            for leaf in (leaf for leaf in step.outputs if slot_of(leaf) not in places):
                if not free[row_bytes(leaf)]:
                    free[row_bytes(leaf)].append(Word(scratch_bytes, by_scratch=1))
                    scratch_bytes += TILE_EDGES * row_bytes(leaf)
                places[slot_of(leaf)] = free[row_bytes(leaf)].pop()
            if isinstance(step, Sweep):
                if not context.graph.complete:  # no kernel visits a dropped edge
                    stages += [edge_tiles.clear(places[slot_of(leaf)], row_bytes(leaf)) for leaf in step.outputs]
                operands = [places[slot_of(leaf)] for leaf in (*step.inputs, *step.outputs)]
                stages.append(edge_tiles.kernel(_launch(step, context, table_rows), src, dst, operands))
            else:
                stages.append(_dense_stage(step, places, real))
            for leaf in step.inputs:
                if last_reader[slot_of(leaf)] is step and places[slot_of(leaf)].by_scratch:
                    free[row_bytes(leaf)].append(places[slot_of(leaf)])
        return edge_tiles.Stages(stages, scratch_bytes, self._starts[-1], real)


def _room(context: Context, leaf: Expr) -> Array:
    given = context.destinations.get(slot_of(leaf))
    if given is None:
        given = context.xp.empty((context.graph.num_edges, 1, leaf.size), context.dtype_of(kind_of(leaf)))
    if given.nbytes >= pages.LARGE:
        pages.ask_for_huge(context.xp.address(given), given.nbytes)
    return given


def _launch(sweep: Sweep, context: Context, table_rows: dict[int, int]) -> CpuLaunch:
    op: Any = sweep.make(context.dtype, 1)
    return CpuLaunch(op, op.usual_signature([table_rows.get(slot_of(leaf), 1) for leaf in sweep.inputs]))


def _sizes(step: Any) -> tuple[int, int, int]:
    """Of a product or a sum of products: the rows for each edge, and the two sides of the matrix."""
    node = unshaped(step.result.args[0])
    if node.op is total_of:
        return 1, 0, node.size
    depth, width = node.args[1].shape if node.op is matmul else node.shape
    return node.args[0].size // depth, depth, width


def _dense_stage(step: Any, places: dict[int, Word], dtype: str) -> Stage:
    node = unshaped(step.result.args[0])
    operands = [places[slot_of(unshaped(arg))] for arg in node.args]
    make = edge_tiles.product if node.op is matmul else edge_tiles.outer_sum
    return make(operands[0], operands[-1], places[slot_of(step.outputs[0])], *_sizes(step), dtype)
