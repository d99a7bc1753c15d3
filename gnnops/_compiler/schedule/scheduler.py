"""Splits expressions into as few passes over the edges as their reductions allow."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Sequence

from gnnops._compiler.emit.kernel import join_totals
from gnnops._compiler.emit.source import emitter_of
from gnnops._compiler.expr import program, shapes
from gnnops._compiler.expr.leaves import PLACE, kind_for, kind_of, lookup, read, row_number, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, containing, substitute, transform, walk
from gnnops._compiler.expr.products import (
    edge_matmul,
    in_array,
    is_view,
    is_wide,
    matmul,
    outer_total,
    rows_in_use,
    store,
)
from gnnops._compiler.expr.reductions import is_reduction, sum_of, table_total_of, total_of, visits_edges
from gnnops._compiler.expr.shapes import unshaped
from gnnops._compiler.rewrite import passes, unread_rows
from gnnops._compiler.schedule.steps import Guard, LibraryCall, Plan, Step, Sweep, TableSweep
from gnnops._compiler.schedule.sums import hand_tuned
from gnnops._operators.base import Operator
from gnnops._operators.declarations import DST, EDGE, ONE, SRC

#: Makes an operator from whether it runs in chunks, its program, the features' type and the heads.
OperatorFor = Callable[[bool, str, str, int], Operator]
#: Picks, among the `store`s that could share the next pass, those that do.
Choice = Callable[[Sequence[Expr]], list[Expr]]
#: Past any slot of a caller's.
_FIRST_WORKING_SLOT = 2**16


class Setting(enum.Enum):
    """What a plan runs on."""

    #: A whole graph. Wide products make its passes run in chunks.
    GRAPH = enum.auto()
    #: One such chunk.
    CHUNK = enum.auto()
    #: The same, where the steps for each edge will run tile by tile, and so join no reduction.
    TILES = enum.auto()


def schedule(
    goals: Sequence[Expr], operator_for: OperatorFor, setting: Setting = Setting.GRAPH, choose: Choice = list
) -> Plan:
    """The plan for these `store`s."""
    if setting is not Setting.TILES:
        goals = passes.sum_stored(transform(goals, passes.finish_total_outside))
    if setting is not Setting.GRAPH:
        goals = transform(goals, _with_stored_arguments)
    return _Scheduler(passes.hoist(goals), operator_for, setting).plan(choose)


def _with_stored_arguments(node: Expr) -> Expr:
    if node.op is edge_matmul:
        return store(matmul(in_array(node.args[0], EDGE), node.args[1]), EDGE)
    if node.op is outer_total:
        return store(outer_total(*(in_array(arg, EDGE) for arg in node.args)), ONE)
    return node


class _Scheduler:
    """Takes the `store`s with no other beneath them, makes a step for some, and puts their arrays in their place."""

    def __init__(self, goals: Sequence[Expr], operator_for: OperatorFor, setting: Setting) -> None:
        self._goals, self._operator_for = list(goals), operator_for
        self._in_chunk, self._in_tiles = setting is not Setting.GRAPH, setting is Setting.TILES
        self._steps: list[Step] = []
        self._slots = itertools.count(_FIRST_WORKING_SLOT)

    def plan(self, choose: Choice) -> Plan:
        while stores := [node for node in walk(self._goals) if node.op is store]:
            waiting = containing(stores, lambda node: any(arg.op is store for arg in node.args))
            self._advance(choose([node for node in stores if node not in waiting]))
        return Plan(self._steps, [unshaped(goal) for goal in self._goals])

    def _advance(self, ready: list[Expr]) -> None:
        """Makes the cheapest kind of step first, so that the passes that follow it can do the most at once."""
        for node in ready:
            if node.args[0].op is rows_in_use:
                return self._guard(node)
            if self._needs_no_kernel(node):
                return self._by_library(node)
        for end in (DST, SRC):
            maps = [node for node in ready if node.rows == end and not _visits(node)]
            if any(node not in self._goals for node in maps):
                return self._sweep(maps, end)
        parts = [part for node in ready for part in _parts(node)]
        wide = [part for part in parts if any(map(is_wide, walk([part])))]
        totals = list(dict.fromkeys(part for part in parts if part.op is total_of))
        if wide:
            return self._chunked([*wide, *totals])
        edges = [node for node in ready if node.rows == EDGE]
        if edges and self._in_tiles:
            return self._sweep(edges, DST)
        by_end = {end: [node for node in ready if node.rows == end] for end in (DST, SRC)}
        # Totals and values for each edge join a pass that is needed anyway, if there is one.
        walking = [end for end in (DST, SRC) if any(map(_visits, by_end[end]))]
        end = next(iter(walking), DST if totals or edges or by_end[DST] else SRC)
        if totals or edges or by_end[end]:
            return self._sweep([*by_end[end], *edges, *self._wanted_later(by_end[end])], end, totals)
        tables = [part for part in parts if part.op is table_total_of]
        # Grouping the edges by a table's rows needs them known, as they are when a chunked operator runs.
        return self._table_sweep(tables) if self._in_chunk else self._chunked(tables)

    def _needs_no_kernel(self, node: Expr) -> bool:
        x = unshaped(node.args[0])
        is_transposed = x.op is shapes.TRANSPOSE and not self._in_tiles
        if x.rows == node.rows and is_view(x) and (x.op is read or is_transposed or node.rows != EDGE):
            # A result has 0 for each dropped edge, and a caller's array may not.
            is_callers = any(leaf.op is read and slot_of(leaf) < _FIRST_WORKING_SLOT for leaf in walk([x]))
            return node.rows != EDGE or not is_callers or (x.op is not read and node not in self._goals)
        if x.op is shapes.CONCAT and node.rows in (SRC, DST):
            return all(_only_moves_results(part, node.rows) for part in walk([x]))
        if x.op is matmul or (x.op is outer_total and self._in_chunk) or (x.op is total_of and self._in_tiles):
            return True
        return node.rows in (ONE, TABLE) and not _parts(node)

    def _add(self, step: Step, stores: Sequence[Expr]) -> list[Expr]:
        step.outputs = [read(next(self._slots), node.rows, node.attr[1], node.shape) for node in stores]
        self._steps.append(step)
        return list(step.outputs)

    def _replace(self, nodes: Sequence[Expr], values: Sequence[Expr]) -> None:
        self._goals = substitute(self._goals, dict(zip(nodes, values)))

    def _by_library(self, node: Expr) -> None:
        x = unshaped(node.args[0])
        is_there = x.op is read and kind_of(x) == node.attr[1]
        self._replace([node], node.args if is_there else self._add(LibraryCall(node), [node]))

    def _guard(self, node: Expr) -> None:
        x, *index = node.args[0].args
        sweep = self._operator([store(unread_rows.zero_if_unread(_with_rows(unshaped(x), DST), DST), DST)])
        sweep.outputs = sweep.inputs
        self._replace([node], self._add(Guard(sweep, [unshaped(x), *index]), [node]))

    def _wanted_later(self, stores: Sequence[Expr]) -> list[Expr]:
        """The reductions that these `store`s compute and that others read too."""
        found = {node for node in walk(stores) if visits_edges(node)}
        later = walk(self._goals, lambda node: node not in stores and node not in found)
        return [store(node, node.rows) for node in later if node in found]

    def _operator(self, stores: Sequence[Expr], chunked: bool = False, reverse: bool = False) -> Sweep:
        text, inputs = program.write(_reversed(stores) if reverse else stores)
        if not chunked:
            emitter_of(tuple(enumerate(program.parse(text).outputs)))  # refuses one that is too large, before any runs
        make = functools.partial(self._operator_for, chunked, text)
        return Sweep(make, _reversed(inputs) if reverse else inputs, reverse)

    def _sweep(self, stores: Sequence[Expr], end: int, totals: Sequence[Expr] = ()) -> None:
        stores = list(dict.fromkeys(stores))
        outputs = [*stores, store(join_totals(totals), ONE)] if totals else stores
        arrays = self._add(hand_tuned(self._operator(outputs, reverse=end == SRC), outputs), outputs)
        found = dict(zip(stores, arrays))
        for node, array in zip(stores, arrays):
            (x,) = node.args
            is_reused = visits_edges(x) or (self._in_tiles and x.rows == node.rows == EDGE and not is_view(x))
            if is_reused and node.attr[1] == kind_for(x):  # later steps read it, and need not compute it again
                found[x] = array
        start = 0
        for total in totals:
            found[total] = shapes.reshape(shapes.part(arrays[-1], 0, start, 1, total.size), total.shape)
            start += total.size
        self._replace(list(found), list(found.values()))

    def _chunked(self, parts: Sequence[Expr]) -> None:
        """Only bare reductions can be merged across chunks, so what follows them is left to a later step."""
        parts = list(dict.fromkeys(parts))
        stores = [part if part.op is store else store(part, part.rows) for part in parts]
        self._replace(parts, self._add(self._operator(stores, chunked=True), stores))

    def _table_sweep(self, totals: Sequence[Expr]) -> None:
        """With the table's rows as targets, the real targets' arrays become tables, and its own lookups end."""
        table, index = totals[0].args[1].args
        totals = list(dict.fromkeys(total for total in totals if total.args[1] is totals[0].args[1]))
        targets = read(next(self._slots), EDGE, PLACE, ())
        terms = [total.args[0] for total in totals]
        renamed = {row_number(DST): targets, lookup(table, index): _with_rows(table, DST)}
        at_targets = [node for node in walk(terms) if node.op is read and node.rows == DST]
        renamed |= {node: lookup(_with_rows(node, TABLE), targets) for node in at_targets}
        sweep = self._operator([store(sum_of(DST, term), DST) for term in substitute(terms, renamed)])
        sweep.outputs = [_with_rows(table, DST)] * len(totals)
        step = TableSweep(sweep, table, index, targets, [leaf for leaf in sweep.inputs if leaf is not targets])
        self._replace(totals, self._add(step, [store(total, TABLE) for total in totals]))


def _only_moves_results(node: Expr, rows: int) -> bool:
    """Whether `node` is an array of floats with these rows that an earlier step made, or only rearranges such."""
    if node.op is read:
        return node.rows == rows and not node.is_word and slot_of(node) >= _FIRST_WORKING_SLOT
    return node.op in (shapes.RESHAPE, shapes.TRANSPOSE, shapes.CONCAT)


def _visits(node: Expr) -> bool:
    return any(map(visits_edges, walk([node])))


def _parts(node: Expr) -> list[Expr]:
    """What a ready `store` needs a pass over the edges for."""
    if node.rows == EDGE:
        return [node]

    def is_part(x: Expr) -> bool:
        return visits_edges(x) or x.op in (table_total_of, outer_total)

    return [x for x in walk([node], lambda x: not is_part(x)) if is_part(x)]


def _with_rows(leaf: Expr, rows: int) -> Expr:
    return read(slot_of(leaf), rows, kind_of(leaf), leaf.shape)


def _reversed(roots: Sequence[Expr]) -> list[Expr]:
    """The same values on the reversed graph."""
    other = {SRC: DST, DST: SRC}
    done: dict[Expr, Expr] = {}
    for node in walk(roots):
        attr = list(node.attr)
        if node.op is read:
            attr[1] = other.get(node.rows, node.rows)
        elif node.op in (row_number, store) or is_reduction(node):
            attr[0] = other.get(node.rows, node.rows)
        done[node] = node.op.node([done[arg] for arg in node.args], attr)
    return [done[root] for root in roots]
