"""Runs a program one chunk of edges at a time, so that what it stores for each edge takes bounded memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._arrays.owned import capturing
from gnnops._backends.cuda import policy, runtime
from gnnops._backends.selection import select
from gnnops._compiler.expr.contractions import contractions_in
from gnnops._compiler.expr.leaves import PLACE, kind_of, read, row_number, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, Operation, substitute, walk
from gnnops._compiler.expr.products import is_wide, store
from gnnops._compiler.expr.reductions import (
    Reduction,
    argmax_of,
    argmin_of,
    max_of,
    max_ties_of,
    min_of,
    min_ties_of,
    shared_max_of,
    shared_min_of,
)
from gnnops._compiler.schedule import tiles
from gnnops._compiler.schedule.scheduler import OperatorFor, Setting, schedule
from gnnops._compiler.schedule.steps import Context, Plan, as_operand, as_table
from gnnops._operators.base import Library
from gnnops._operators.declarations import DST, EDGE, SRC
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology

#: On a CPU, a chunk's widest array has about this many elements. A chunk has at least as many edges as the graph has
#: nodes, since it also writes a row for each node.
CHUNK_ELEMENTS = 2**22

#: For each extreme, the reduction that tells which of a row's edges have it, and so whether the row has any.
_WINNERS: dict[Operation, Reduction] = {max_of: argmax_of, min_of: argmin_of}
_TIES: dict[Operation, Reduction] = {shared_max_of: max_ties_of, shared_min_of: min_ties_of}
_MARKS = _WINNERS | _TIES


def _mark_of(goal: Expr) -> Expr:
    (x,) = goal.args
    return store(_MARKS[x.op](x.rows, *x.args), x.rows)


class Chunks:
    """The plan for one chunk. `outputs` are `store`s."""

    def __init__(self, inputs: Sequence[Expr], outputs: Sequence[Expr], operator_for: OperatorFor) -> None:
        self._inputs, self._outputs, self._operator_for = inputs, outputs, operator_for
        self._edge_slots = [slot_of(leaf) for leaf in inputs if leaf.rows == EDGE and kind_of(leaf) != PLACE]
        self._goals = list(dict.fromkeys([*outputs, *(_mark_of(y) for y in outputs if y.args[0].op in _MARKS)]))
        # Edges keep the numbers that they have in the whole graph.
        self._numbers = read(len(inputs), EDGE, PLACE, ())
        self._plan = functools.cache(self._planned)
        self._has_contractions = bool(contractions_in(outputs))
        #: The arguments and results of the products, which are what is stored for each edge.
        self.stored = [x for node in walk(outputs) if is_wide(node) for x in (*node.args, node) if x.rows == EDGE]

    def _planned(self, in_tiles: bool, has_halves: bool) -> Plan:
        goals = substitute(self._goals, {row_number(EDGE): self._numbers})
        if not (in_tiles and self.stored):
            return schedule(goals, self._operator_for, Setting.CHUNK)
        return tiles.in_one_pass(schedule(tiles.with_edge_arrays(goals, has_halves), self._operator_for, Setting.TILES))

    def length(self, graph: Structure) -> int:
        """Edges to a chunk."""
        if not self.stored:
            return max(graph.num_edges, 1)
        on_host = graph.device == "cpu"
        elements = CHUNK_ELEMENTS if on_host else policy.chunk_elements(runtime.total_memory(graph.device))
        nodes, widths = max(graph.num_src, graph.num_dst, 1), [x.size for x in dict.fromkeys(self.stored)]
        if not self._has_contractions:
            return max(nodes, elements // max(1, *widths))
        # Their products are all held at once, and writing their wide results must not outweigh a chunk's edges.
        written = nodes * sum(y.size for y in self._outputs if y.rows in (SRC, DST))
        return max(nodes, max(4 * elements, 2 * written) // sum(widths))

    def run(self, xp: Library, graph: Topology, dtype: str, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fills `outputs`."""
        plan = self._plan(select(xp.device).name == "cpu", dtype != accumulator(dtype))
        plan.compile_ahead(Context(xp, graph, dtype))
        # Every kernel of every chunk would copy an array that is not compact, such as a slice of a gradient.
        inputs = [x if leaf.rows == EDGE else xp.contiguous(x) for leaf, x in zip(self._inputs, inputs)]
        heads = outputs[0].shape[1]

        def part(x: Array, head: int) -> Array:
            return x if heads == 1 else x[:, head : head + 1]

        for head in range(heads):
            arrays = [x if kind_of(leaf) == PLACE else part(x, head) for leaf, x in zip(self._inputs, inputs)]
            arrays = [as_table(xp, x, leaf.size) if leaf.rows == TABLE else x for leaf, x in zip(self._inputs, arrays)]
            parts = [part(y, head) for y in outputs]
            self._run_head(plan, Context(xp, graph, dtype), arrays, parts, in_place=heads == 1)

    def _run_head(
        self, plan: Plan, context: Context, inputs: Sequence[Array], outputs: Sequence[Array], in_place: bool
    ) -> None:
        """With `in_place`, the outputs are compact, so that a step can write to them."""
        xp, graph = context.xp, context.graph
        assert isinstance(graph, Topology)
        found, length = dict(zip(self._outputs, outputs)), self.length(graph)

        def run_chunk(start: int) -> None:  # a function, so that its arrays are freed before the next chunk's are made
            stop = min(start + length, graph.num_edges)
            arrays = {slot_of(leaf): x[start:stop] if leaf.rows == EDGE else x for leaf, x in zip(self._inputs, inputs)}
            if self.stored and not graph.complete:  # the library's products would read the dropped edges' rows
                kept = xp.reshape(graph.ends(xp)[1][start:stop] >= 0, (stop - start, 1, 1))
                arrays |= {slot: xp.where(kept, arrays[slot], 0) for slot in self._edge_slots}
            if slot_of(self._numbers) in plan.inputs:
                arrays[slot_of(self._numbers)] = xp.reshape(xp.arange(stop - start) + start, (stop - start, 1, 1))
            rows = {y: found[y][start:stop] for y in self._outputs if y.rows == EDGE}
            free = rows if start else {y: found[y] for y in self._outputs if y.rows != TABLE} | rows
            places = {slot_of(leaf): free[y] for y, leaf in zip(self._goals, plan.results) if y in free}
            chunk = context._replace(graph=_chunk_of(xp, graph, start, stop), destinations=places if in_place else {})
            results = zip(self._goals, plan.run(chunk, arrays))
            new = {goal: as_operand(xp, x) if goal.rows == TABLE else x for goal, x in results}
            unwritten = {goal: x for goal, x in new.items() if x is not free.get(goal)}
            targets = rows if start else found | rows
            copied = [goal for goal in unwritten if goal in targets]
            xp.copy_into([targets[goal] for goal in copied], [new[goal] for goal in copied])
            for goal, x in unwritten.items():
                if start and goal not in rows:
                    _merge(xp, found, goal, x, new, start)
                else:
                    found.setdefault(goal, x)  # a mark that is no output

        for start in range(0, max(graph.num_edges, 1), length):
            run_chunk(start)


def _merge(xp: Library, found: dict[Expr, Array], goal: Expr, x: Array, new: dict[Expr, Array], start: int) -> None:
    """Adds a later chunk's result `x` to that of the chunks before it, in place. An extreme takes its mark along."""
    op = goal.args[0].op
    if op in _MARKS:
        best, old_mark, mark = found[goal], found[_mark_of(goal)], new[_mark_of(goal)]
        if op in _WINNERS:
            had_edge, has_edge, merged, mark = old_mark >= 0, mark >= 0, old_mark, mark + start
        else:  # NaN ties with nothing
            had_edge, has_edge = (old_mark > 0) | (best != best), (mark > 0) | (x != x)
            merged = old_mark + mark * (x == best)
        beats = (x > best if op in (max_of, shared_max_of) else x < best) | ((x != x) & (best == best))
        wins = has_edge & (beats | ~had_edge)
        old_mark[...] = xp.where(wins, mark, merged)
        best[...] = xp.where(wins, x, best)
    elif op not in _MARKS.values():
        found[goal] += x


def _chunk_of(xp: Library, graph: Topology, start: int, stop: int) -> Structure:
    """The graph keeps its chunks, and so their sorted edges."""
    if stop - start == graph.num_edges:
        return graph
    key = start, stop, graph.flipped
    chunk = graph.edges.chunks.get(key)
    if chunk is None:
        src, dst = (end[start:stop] for end in graph.ends(xp))
        chunk = xp.structure(src, dst, graph.num_src, graph.num_dst, False, False)
        if not capturing(xp):
            graph.edges.chunks[key] = chunk
    return chunk
