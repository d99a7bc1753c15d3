"""Writes statements out as the body of a C++ function: straight-line code, with one loop for each width and stage."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gnnops._compiler.emit.matrices import evenly_spaced, layout
from gnnops._compiler.emit.runs import LARGEST, Kind, Statement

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
    """`source(statement)` gives the C++ of a load, a field or a number, to which a cell's index can be applied.

    `address(load)` gives that of a pointer to a matrix's row. The result is `lines`.
    """

    def __init__(
        self, sinks: Sequence[Sink], source: Callable[[Statement], str], address: Callable[[Statement], str]
    ) -> None:
        self._source, self._address = source, address
        #: The arrays of factors that have been declared.
        self._factors: dict[tuple[Statement, ...], str] = {}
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
        self.lines = self._write()

    def _block(self, item: Statement | Sink) -> tuple[int, int]:
        """The stage, and the width of the loop. Width 1 needs no loop, and comes first."""
        if isinstance(item, Sink):
            return self._last, item.width
        return self._stages[item], _OWN_LOOPS.get(item.kind, item.loop)

    def _write(self) -> list[str]:
        lines = []
        for (_, width), block in itertools.groupby(self._order, self._block):
            items = [item for item in block if isinstance(item, Sink) or item.kind is not Kind.LOAD]
            statements = [item for item in items if isinstance(item, Statement)]
            if width == _AFTER_LOOPS:
                lines += self._dots([item for item in statements if item.kind is Kind.DOT])
                lines += [line for item in statements if item.kind is Kind.UPDATE for line in self._update(item)]
            elif width == 1:
                lines += [line for item in items for line in self._lines(item)]
            elif items:
                lines += [line for item in statements for line in self._declared(item)]
                loop = f"for_cells<CELLS<At, {width}>, {len(items)}>([&](int k) {{"
                lines += [loop, *(f"  {self._line(item)}" for item in items), "});"]
        return lines

    def _declared(self, statement: Statement) -> list[str]:
        """What goes before the loop."""
        name = self._names[statement]
        if statement.kind is Kind.PARTIAL:
            return [f"Cell {name} = splat({'-infinity()' if statement.text == LARGEST else 0});"]
        return [f"Cell {name}[CELLS<At, {statement.width}>];"] if statement in self.kept else []

    def _cell(self, statement: Statement) -> str:
        index = "[k]" if statement.width > 1 else "[0]"
        if statement.kind is Kind.LOAD:
            return self._source(statement) + index
        is_array = statement in self.kept or statement.kind is Kind.SUMS
        return self._names[statement] + index * is_array

    def _whole(self, run: Statement) -> str:
        return self._cell(run).removesuffix("[k]")

    def _lines(self, item: Statement | Sink) -> list[str]:
        if isinstance(item, Statement) and item.kind is Kind.COMBINATION:
            return self._combination(item)
        return [self._line(item)]

    def _line(self, item: Statement | Sink) -> str:
        if isinstance(item, Sink):
            assert item.target is not None
            return f"{item.target.format('k' if item.width > 1 else 0)} = {self._cell(item.value)};"
        name, args = self._names[item], [self._cell(arg) for arg in item.args]
        if item.kind is Kind.PARTIAL:
            added = f"fused({args[0]}, {args[1]}, {name})" if len(args) == 2 else f"{name} + {args[0]}"
            added = f"larger({name}, {args[0]})" if item.text == LARGEST else added
            return f"{name} = within<{item.loop}>(at, k, {added}, {name});"
        if item.kind is Kind.SUMS:
            arrays = f"Cell {name}[CELLS<At, {item.width}>], {name}_lanes[] = {{{', '.join(args)}}};"
            return f"{arrays} {item.text or 'sum'}_lanes<{item.width}>({name}_lanes, {name});"
        return f"{self._cell(item) if item in self.kept else f'const Cell {name}'} = {self._value(item, args)};"

    def _declare_factors(self, factors: tuple[Statement, ...]) -> list[str]:
        """Puts them in an array, unless an earlier product did."""
        if factors in self._factors:
            return []
        self._factors[factors] = f"factors{len(self._factors)}"
        return [f"const Cell {self._factors[factors]}[] = {{{', '.join(map(self._cell, factors))}}};"]

    def _combination(self, statement: Statement) -> list[str]:
        name, cells = self._names[statement], f"CELLS<At, {statement.width}>"
        factors, loads = statement.args[::2], statement.args[1::2]
        lines = [*self._declare_factors(factors), f"Cell {name}[{cells}];", f"start_sum<{cells}>({name});"]
        done = 0
        for rows in evenly_spaced(loads):
            first_factor = f"{self._factors[factors]} + {done}"
            lines.append(f"add_rows<{layout(rows)}>(at, {name}, {first_factor}, {self._address(rows[0])});")
            done += len(rows)
        return lines

    def _dots(self, dots: Sequence[Statement]) -> list[str]:
        """Those of one run share an array, and are named by their places in it from then on."""
        by_run: dict[Statement, dict[Statement, Statement]] = collections.defaultdict(dict)
        for dot in dots:
            run, row = dot.args
            by_run[run][row] = dot
        lines = []
        for run, by_row in by_run.items():
            for rows in evenly_spaced(by_row):
                name = self._names[by_row[rows[0]]]
                lines.append(f"Cell {name}[{len(rows)}];")
                lines.append(f"dot_rows<{layout(rows)}>(at, {name}, {self._whole(run)}, {self._address(rows[0])});")
                self._names |= {by_row[row]: f"{name}[{at}]" for at, row in enumerate(rows)}
        return lines

    def _update(self, statement: Statement) -> list[str]:
        run, factors = statement.args[0], statement.args[1:]
        lines = self._declare_factors(factors)
        sizes, first = f"CELLS<At, {run.width}>, {len(factors)}", self._source(statement.source).format(0)
        return [*lines, f"add_outer<{sizes}>(&{first}, {self._factors[factors]}, {self._whole(run)});"]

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
