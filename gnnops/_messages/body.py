"""Writes statements out as the body of a C++ function: straight-line code, with one loop for each width and stage."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gnnops._messages.runs import Kind, Statement

_AFTER_LOOPS = 2**31
#: Those that bring their own loop, and where in a stage they go.
_OWN_LOOPS = {Kind.SUMS: 1, Kind.COMBINATION: 1, Kind.DOT: _AFTER_LOOPS, Kind.UPDATE: _AFTER_LOOPS}


class Sink(NamedTuple):
    """Where a run's value goes."""

    value: Statement
    width: int
    #: The C++ for its cell, with the cell's index in the braces. None if the value is an update in place.
    target: str | None
    #: The old contents of the target, which must be read before they are replaced.
    old: Statement | None = None


def reachable(sinks: Sequence[Sink]) -> list[Statement | Sink]:
    """Each sink, after those statements that it needs and no earlier one did."""
    order: list[Statement | Sink] = []
    seen: set[Statement] = set()
    for sink in sinks:
        pending = [(statement, False) for statement in (sink.value, sink.old) if statement is not None]
        while pending:
            statement, ready = pending.pop()
            if ready:
                order.append(statement)
            elif statement not in seen:
                seen.add(statement)
                pending += [(statement, True), *((arg, False) for arg in reversed(statement.args))]
        order += [sink] if sink.target is not None else []
    return order


class Body:
    """`source(statement)` gives the C++ of a load, a field or a number, to which a cell's index can be applied."""

    def __init__(self, sinks: Sequence[Sink], source: Callable[[Statement], str]) -> None:
        self._source = source
        order = reachable(sinks)
        self.statements = [item for item in order if isinstance(item, Statement)]
        self._names = {statement: f"v{at}" for at, statement in enumerate(self.statements)}
        # Everything runs as late as it can, so that few values outlive their loop.
        last = max((sink.value.stage for sink in sinks), default=0)
        self._stages = dict.fromkeys(self.statements, last)
        for statement in reversed(self.statements):
            for arg in statement.args:
                self._stages[arg] = min(self._stages[arg], self._stages[statement] - statement.waits_for(arg))
        self._last = last
        uses = [(arg, item) for item in order for arg in ((item.value,) if isinstance(item, Sink) else item.args)]
        #: The runs that are read after their own loop, and so are arrays of cells.
        self.kept = {
            arg
            for arg, user in uses
            if arg.width > 1 and arg.kind is not Kind.LOAD and self._block(arg) != self._block(user)
        }
        self._order = sorted(order, key=self._block)

    def _block(self, item: Statement | Sink) -> tuple[int, int]:
        """The stage, and the width of the loop. Width 1 needs no loop, and comes first."""
        if isinstance(item, Sink):
            return self._last, item.width
        return self._stages[item], _OWN_LOOPS.get(item.kind, item.loop)

    def lines(self) -> list[str]:
        lines = []
        for (_, width), block in itertools.groupby(self._order, self._block):
            items = [item for item in block if isinstance(item, Sink) or item.kind is not Kind.LOAD]
            inner = [self._line(item) for item in items]
            if width in (1, _AFTER_LOOPS):
                lines += inner
            elif inner:
                lines += [line for item in items if isinstance(item, Statement) for line in self._declared(item)]
                loop = f"for_cells<CELLS<At, {width}>, {len(inner)}>([&](int k) {{"
                lines += [loop, *(f"  {line}" for line in inner), "});"]
        return lines

    def _declared(self, statement: Statement) -> list[str]:
        """What goes before the loop."""
        name = self._names[statement]
        if statement.kind is Kind.PARTIAL:
            return [f"Cell {name} = splat(0);"]
        return [f"Cell {name}[CELLS<At, {statement.width}>];"] if statement in self.kept else []

    def _cell(self, statement: Statement) -> str:
        index = "[k]" if statement.width > 1 else "[0]"
        if statement.kind is Kind.LOAD:
            return self._source(statement) + index
        is_array = statement in self.kept or statement.kind is Kind.SUMS
        return self._names[statement] + index * is_array

    def _line(self, item: Statement | Sink) -> str:
        if isinstance(item, Sink):
            assert item.target is not None
            return f"{item.target.format('k' if item.width > 1 else 0)} = {self._cell(item.value)};"
        name, args = self._names[item], [self._cell(arg) for arg in item.args]
        if item.kind is Kind.PARTIAL:
            added = f"fused({args[0]}, {args[1]}, {name})" if len(args) == 2 else f"{name} + {args[0]}"
            return f"{name} = within<{item.loop}>(at, k, {added}, {name});"
        if item.kind in (Kind.COMBINATION, Kind.DOT, Kind.UPDATE):
            return self._matrix_line(item, name, args)
        if item.kind is Kind.SUMS:
            arrays = f"Cell {name}[CELLS<At, {item.width}>], {name}_lanes[] = {{{', '.join(args)}}};"
            return f"{arrays} sum_lanes<{item.width}>({name}_lanes, {name});"
        return f"{self._cell(item) if item in self.kept else f'const Cell {name}'} = {self._value(item, args)};"

    def _matrix_line(self, statement: Statement, name: str, cells: list[str]) -> str:
        args = [cell.removesuffix("[k]") for cell in cells]  # whole runs
        count = f"CELLS<At, {statement.loop}>"
        if statement.kind is Kind.DOT:
            return f"const Cell {name} = dot_cells<{statement.loop}>(at, {args[0]}, {args[1]});"
        if statement.kind is Kind.UPDATE:
            return f"add_cells<{count}>(&{self._source(statement.source).format(0)}, {args[0]}, {args[1]});"
        first, *rest = (f"({name}, {factor}, {run});" for factor, run in zip(args[::2], args[1::2]))
        steps = [
            f"Cell {name}[{count}];",
            f"scale_cells<{count}>{first}",
            *(f"add_cells<{count}>{row}" for row in rest),
        ]
        return " ".join(steps)

    def _value(self, statement: Statement, args: list[str]) -> str:
        if statement.kind is Kind.ELEMENT:
            (run,) = statement.args
            return f"element<{run.width}, {statement.start}>({self._names[run]})"
        if statement.kind is Kind.FIELD:
            return self._source(statement).format("k" if statement.width > 1 else 0)
        if statement.kind is Kind.NUMBER:
            return f"index_cell({self._source(statement)})"
        text = statement.text.format(*args)
        return f"({text}) ? splat(1) : splat(0)" if statement.kind is Kind.TEST else text
