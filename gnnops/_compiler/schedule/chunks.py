"""Runs a program one chunk of edges at a time, so that what it stores for each edge takes bounded memory."""

from __future__ import annotations

from collections.abc import Sequence

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import capturing
from gnnops._backends.cuda import policy
from gnnops._compiler.expr.leaves import INDEX, PLACE, kind_of, read, row_number, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, Operation, substitute, walk
from gnnops._compiler.expr.products import is_wide, store
from gnnops._compiler.expr.reductions import Reduction, argmax_of, argmin_of, max_of, min_of
from gnnops._compiler.schedule.scheduler import OperatorFor, schedule
from gnnops._compiler.schedule.steps import Context, as_operand, as_table
from gnnops._graph.structure import Structure
from gnnops._graph.topology import Topology
from gnnops._operators.base import Library
from gnnops._operators.declarations import EDGE

#: A chunk's widest array has about this many elements. It has at least as many edges as the graph has nodes, since
#: each chunk also writes a row for each node.
CHUNK_ELEMENTS = 2**21

#: Each extreme with its winning edge, which also tells whether a chunk has an edge in the row.
_WINNERS: dict[Operation, Reduction] = {max_of: argmax_of, min_of: argmin_of}


class Chunks:
    """The plan for one chunk. `outputs` are `store`s."""

    def __init__(self, inputs: Sequence[Expr], outputs: Sequence[Expr], operator_for: OperatorFor) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._edge_slots = [slot_of(leaf) for leaf in inputs if leaf.rows == EDGE and kind_of(leaf) != PLACE]
        goals = list(outputs)
        for x in [output.args[0] for output in outputs if output.args[0].op in _WINNERS]:
            goals.append(store(_WINNERS[x.op](x.rows, *x.args), x.rows, INDEX))
        self._goals = list(dict.fromkeys(goals))
        # Edges keep the numbers that they have in the whole graph.
        self._numbers = read(len(inputs), EDGE, PLACE, ())
        self.plan = schedule(substitute(self._goals, {row_number(EDGE): self._numbers}), operator_for, in_chunk=True)
        #: The arguments and results of the products, which are what is stored for each edge.
        self.stored = [x for node in walk(outputs) if is_wide(node) for x in (*node.args, node) if x.rows == EDGE]

    def length(self, graph: Structure) -> int:
        """Edges to a chunk."""
        if not self.stored:
            return max(graph.num_edges, 1)
        elements = CHUNK_ELEMENTS if graph.device == "cpu" else policy.CHUNK_ELEMENTS
        return max(graph.num_src, graph.num_dst, elements // max(1, *(x.size for x in self.stored)), 1)

    def run(self, xp: Library, graph: Topology, dtype: str, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fills `outputs`."""
        self.plan.compile_ahead(Context(xp, graph, dtype))
        for head in range(outputs[0].shape[1]):
            arrays = [x if kind_of(leaf) == PLACE else x[:, head : head + 1] for leaf, x in zip(self._inputs, inputs)]
            arrays = [as_table(xp, x, leaf.size) if leaf.rows == TABLE else x for leaf, x in zip(self._inputs, arrays)]
            self._run_head(Context(xp, graph, dtype), arrays, [y[:, head : head + 1] for y in outputs])

    def _run_head(self, context: Context, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        xp, graph = context.xp, context.graph
        assert isinstance(graph, Topology)
        found, length = dict(zip(self._outputs, outputs)), self.length(graph)
        for start in range(0, max(graph.num_edges, 1), length):
            stop = min(start + length, graph.num_edges)
            arrays = {slot_of(leaf): x[start:stop] if leaf.rows == EDGE else x for leaf, x in zip(self._inputs, inputs)}
            if self.stored and not graph.complete:  # the library's products would read the dropped edges' rows
                kept = xp.reshape(graph.ends(xp)[1][start:stop] >= 0, (stop - start, 1, 1))
                arrays |= {slot: xp.where(kept, arrays[slot], 0) for slot in self._edge_slots}
            if slot_of(self._numbers) in self.plan.inputs:
                arrays[slot_of(self._numbers)] = xp.reshape(xp.arange(stop - start) + start, (stop - start, 1, 1))
            chunk = context._replace(graph=_chunk_of(xp, graph, start, stop))
            new = dict(zip(self._goals, self.plan.run(chunk, arrays)))
            _merge(xp, found, {y: as_operand(xp, x) if y.rows == TABLE else x for y, x in new.items()}, start, stop)


def _merge(xp: Library, found: dict[Expr, Array], new: dict[Expr, Array], start: int, stop: int) -> None:
    """Adds one chunk's results to those of the chunks before it, in place."""
    for goal, x in new.items():
        op = goal.args[0].op
        if goal.rows == EDGE:
            found[goal][start:stop] = x
        elif start == 0:
            if goal in found:
                found[goal][...] = x
            else:
                found[goal] = x
        elif op in _WINNERS:
            winner = store(_WINNERS[op](goal.rows, *goal.args[0].args), goal.rows, INDEX)
            best = found[goal]
            beats = (x > best if op is max_of else x < best) | ((x != x) & (best == best))
            wins = (new[winner] >= 0) & (beats | (found[winner] < 0))
            best[...] = xp.where(wins, x, best)
            found[winner][...] = xp.where(wins, new[winner] + start, found[winner])
        elif op not in _WINNERS.values():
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
