"""The steps of one pass, as statements: what a `Fused` program does for each edge, to merge, and for each row."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gnnops._arrays.dtypes import WIDEST_HEAD
from gnnops._compiler.emit import states
from gnnops._compiler.emit.body import Sink, reachable
from gnnops._compiler.emit.matrices import evenly_spaced
from gnnops._compiler.emit.polynomials import written_out
from gnnops._compiler.emit.runs import FUSED, MATRIX_ROWS, Kind, Lowering, Statement
from gnnops._compiler.emit.states import OTHER, STATE, TOTAL, field
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import lookup
from gnnops._compiler.expr.nodes import Expr, Unsupported, substitute, transform, walk
from gnnops._compiler.expr.operations import with_gradient_of
from gnnops._compiler.expr.reductions import degree, is_reduction, total_of
from gnnops._operators.declarations import DST, EDGE, ONE

#: The most elements that a worker holds at once, which is on a CPU's stack or in a GPU's local memory.
_MOST_HELD = 2**16


class Write(NamedTuple):
    """A run of an output."""

    slot: int
    size: int
    start: int
    width: int
    value: Statement


class Kernel:
    """`outputs` maps slots to `store`s. One with a single row joins totals end to end.

    Attributes:
        fields, totals: the runs of the state and of the sums over the graph, as statements that read them.
            The totals lie end to end, in this order.
        clear, merge, take: sinks, of which the last also update the totals.
        edge_writes, row_writes, total_writes: what goes to the outputs for each edge, each row and the whole graph.
        width: of the widest runs.
        divisible: whether those can be cut into tiles, because nothing sums along them or picks from them.
        alignment: a power of two that divides the place of each of them in memory.
    """

    def __init__(self, outputs: dict[int, Expr]) -> None:
        outputs = dict(zip(outputs, transform(transform(list(outputs.values()), _value_alone), written_out)))
        by_rows = {rows: {at: y.args[0] for at, y in outputs.items() if y.rows == rows} for rows in (DST, EDGE, ONE)}
        updates, finished = _updates(list(by_rows[DST].values()))
        at_rows = dict(zip(by_rows[DST], substitute(list(by_rows[DST].values()), finished)))
        sums = {slot: _total_updates(x) for slot, x in by_rows[ONE].items()}
        totals = [pair for pairs in sums.values() for pair in pairs]
        alike = [(update.field, x) for update in updates for x in (update.other, update.merged, update.taken)] + totals
        roots = [*(x for pair in alike for x in pair), *(update.empty for update in updates)]
        self._lowering = Lowering([*roots, *at_rows.values(), *by_rows[EDGE].values()], alike)

        self.fields = [run for update in updates for run in self._runs(update.field)]
        self.totals = [run for total, _ in totals for run in self._runs(total)]
        self.clear = self._assigned([(update.field, update.empty) for update in updates])
        self.merge = self._assigned([(update.field, update.merged) for update in updates])
        self.take = self._assigned([*((update.field, update.taken) for update in updates), *totals])
        self.edge_writes = [write for slot, x in by_rows[EDGE].items() for write in self._writes(slot, [x])]
        self.row_writes = [write for slot, x in at_rows.items() for write in self._writes(slot, [x])]
        self.total_writes = [w for slot, pairs in sums.items() for w in self._writes(slot, [x for x, _ in pairs])]
        self.finishes, self.walks = bool(at_rows), bool(self.take or self.edge_writes)
        self._measure()
        self._join_matrix_rows()

    def _runs(self, node: Expr) -> list[Statement]:
        return [self._lowering.value(node, start, stop) for start, stop in self._lowering.runs(node)]

    def _assigned(self, pairs: Sequence[tuple[Expr, Expr]]) -> list[Sink]:
        sinks = []
        for target, x in pairs:
            for old in self._runs(target):
                start = old.start if x.size > 1 else 0
                value = self._lowering.value(x, start, start + (old.width if x.size > 1 else 1))
                sinks.append(Sink(value, old.width, field_cell(old), old))
        return sinks

    def _writes(self, slot: int, parts: Sequence[Expr]) -> list[Write]:
        writes, offset, size = [], 0, sum(x.size for x in parts)
        for x in parts:
            for start, stop in self._lowering.runs(x):
                writes.append(Write(slot, size, offset + start, stop - start, self._lowering.value(x, start, stop)))
            offset += x.size
        return writes

    def _measure(self) -> None:
        writes = [*self.edge_writes, *self.row_writes, *self.total_writes]
        sinks = [*self.take, *self.merge, *(Sink(write.value, write.width, "") for write in writes)]
        statements = [item for item in reachable(sinks) if isinstance(item, Statement)]
        self.width = max([1, *(sink.width for sink in sinks), *(statement.loop for statement in statements)])
        whole = {s.args[0].width if s.kind is Kind.ELEMENT else s.loop for s in statements if s.kind in _NEED_ALL}
        self.divisible = self.width not in whole
        loads = [s for s in statements if s.kind is Kind.LOAD and s.width == self.width]
        places = [n for load in loads for n in (load.start, load.source.size)]
        places += [n for write in writes if write.width == self.width for n in (write.start, write.size)]
        self.alignment = math.gcd(self.width, 8, *places)
        self.tables = list(dict.fromkeys(s.source.args[0] for s in statements if _is_lookup(s)))
        undivided = [s.width for s in sinks if s.width < self.width or not self.divisible]
        widest = max([*whole, *undivided], default=0)
        if widest > WIDEST_HEAD or sum(undivided) > _MOST_HELD:
            raise Unsupported(
                f"the message holds {max(widest, sum(undivided))} elements at once, {widest} along one axis; expected "
                f"at most {_MOST_HELD} and {WIDEST_HEAD}. Only an axis that nothing sums along may be longer"
            )

    def _join_matrix_rows(self) -> None:
        """Where many fields add multiples of one run, as a matrix's gradient does, one statement updates them."""
        joined: list[Statement] = []
        updates = []
        for run, factors in _multiples(self.take).items():
            for rows in _end_to_end(factors):
                update = Statement(Kind.UPDATE, 1, (run, *(factors[row] for row in rows)), "", rows[0], run.width)
                updates.append(Sink(update, run.width, None))
                joined += rows
        places = {row: place for place, row in enumerate(joined)}
        self.take = [*(sink for sink in self.take if sink.old not in places), *updates]
        self.totals.sort(key=lambda run: places.get(run, -1))


_NEED_ALL = (Kind.ELEMENT, Kind.PARTIAL, Kind.DOT, Kind.SUMS)


def _multiples(sinks: Sequence[Sink]) -> dict[Statement, dict[Statement, Statement]]:
    """For each run that many fields add a multiple of, the factor of each of those fields."""
    found: dict[Statement, dict[Statement, Statement]] = collections.defaultdict(dict)
    for sink in sinks:
        if sink.value.text == FUSED and sink.value.args[2] is sink.old:
            factor, run = sorted(sink.value.args[:2], key=lambda arg: arg.width)
            if factor.width == 1 < run.width:
                found[run][sink.old] = factor
    return {run: factors for run, factors in found.items() if len(factors) >= MATRIX_ROWS}


def _end_to_end(runs: Collection[Statement]) -> list[list[Statement]]:
    """Groups of fields that can share an array. Totals can, but a state has a member for each run."""
    totals = [run for run in runs if run.source.attr[0] == TOTAL]
    return [*([run] for run in runs if run not in totals), *evenly_spaced(totals)]


def _is_lookup(statement: Statement) -> bool:
    return statement.kind is Kind.LOAD and statement.source.op is lookup


def field_name(run: Statement) -> str:
    return f"field{run.source.attr[1]}_{run.start}"


def field_cell(run: Statement) -> str:
    """The C++ for a cell of a field's run, with the cell's index in the braces."""
    owner = run.source.attr[0]
    if owner == TOTAL:
        return f"total[{field_name(run).upper()} + {{}}]"
    return f"{'state' if owner == STATE else 'other'}.{field_name(run)}[{{}}]"


class _Update(NamedTuple):
    """A field of the state, and its values: in another state, at first, after a merge and after an edge."""

    field: Expr
    other: Expr
    empty: Expr
    merged: Expr
    taken: Expr


def _updates(roots: Sequence[Expr]) -> tuple[list[_Update], dict[Expr, Expr]]:
    """The state behind the reductions in `roots`, and each reduction's value in terms of it."""
    nodes = [node for node in walk(roots, lambda node: not is_reduction(node)) if is_reduction(node)]
    updates: list[_Update] = []
    finished = {degree(DST): states.count()}
    for accumulator in states.accumulators([node for node in nodes if node.op is not degree]):
        sizes = list(enumerate(states.field_shapes(accumulator), len(updates)))
        mine, other = ([field.node((), (owner, at, *shape)) for at, shape in sizes] for owner in (STATE, OTHER))
        merged, taken = (accumulator.merge(mine, b) for b in (other, accumulator.single))
        updates += map(_Update, mine, other, accumulator.empty, merged, taken)
        finished |= accumulator.finish(mine)
    return updates, finished


def _value_alone(node: Expr) -> Expr:
    """Leaves out what only a derivative reads."""
    return shapes.broadcast(node.args[0], node.shape) if node.op is with_gradient_of else node


def _total_updates(joined: Expr) -> list[tuple[Expr, Expr]]:
    """For each total, the field that holds it and that field's value after an edge."""
    parts = [node for node in walk([joined], lambda node: node.op is not total_of) if node.op is total_of]
    if joined is not join_totals(parts):
        raise ValueError("an output with a single row must be totals, end to end")
    fields = [field.node((), (TOTAL, at, *part.shape)) for at, part in enumerate(parts)]
    return [(total, states.accumulate(total, part.args[0])) for total, part in zip(fields, parts)]


def join_totals(totals: Sequence[Expr]) -> Expr:
    return shapes.concat([shapes.flat(total) for total in totals], 0)
