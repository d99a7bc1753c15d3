"""The C++ of a kernel: the `Arithmetic` that `kernels_cu/operators/message.h` is built on.

The text is made of this file's words, the table's rows and numbers, and of nothing else.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gnnops._compiler.emit.body import Body, Sink
from gnnops._compiler.emit.kernel import Kernel, Write, field_cell, field_name
from gnnops._compiler.emit.matrices import evenly_spaced, layout
from gnnops._compiler.emit.runs import Kind, Statement, is_matrix_row
from gnnops._compiler.expr.leaves import PLACE, kind_of, lookup, slot_of
from gnnops._compiler.expr.nodes import Expr
from gnnops._operators.declarations import DST, EDGE, ONE, SRC

#: By an input's kind.
_TYPES = ("T", "real", "int", "int", "unsigned")
#: Elements of float32 in a cache line.
_LINE = 16


class Emitter:
    """Writes `source`.

    Attributes:
        own, far, shared: the runs that an edge reads: its row's, its own or its far end's, and those of all edges.
        kept: the runs that it computes in one loop and reads in another.
        calls: how many costly functions it evaluates.
        length: how many statements an edge takes.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._loads: dict[Statement, str] = {}
        take = Body([*kernel.take, *_sinks(kernel.edge_writes)], self._at_edge, _shared_address)
        loads = [statement for statement in take.statements if statement.kind is Kind.LOAD]
        self.own = [load for load in loads if load.source.rows == DST]
        self.far = [load for load in loads if load.source.rows in (SRC, EDGE)]
        self.kept = take.kept
        numbers = [s.source.rows for s in take.statements if s.kind is Kind.NUMBER]
        self._reads_id = bool(kernel.edge_writes) or EDGE in (*numbers, *(load.source.rows for load in loads))
        self.shared = [load for load in loads if load.source.rows == ONE and not is_matrix_row(load)]
        self.calls = sum("math::" in statement.text for statement in take.statements)
        self.length = len(take.statements)
        shared = [self._load(load, "0") for load in self.shared]
        members = [
            *self._constants(),
            *_struct("State", [f"Cell {field_name(run)}[CELLS<At, {run.width}>];" for run in kernel.fields]),
            *_struct("Own", ["int row;", *map(self._member, self.own)]),
            *_struct("Edge", ["Link link;", *map(self._member, self.far)]),
            *_function("void clear(State& state)", _on_states(_unordered(kernel.clear))),
            *_function("void merge(State& state, const State& other)", _on_states(kernel.merge)),
            *_function("Own own(const Operands& p, At at, int row)", self._returned("row", self.own, "row")),
            "template <class Where>",
            *_function("Edge fetch(const Operands& p, Where at, Link link)", self._fetch()),
            *_function(
                "void take(const Operands& p, At at, State& state, Cell* total, const Own& own, const Edge& edge)",
                [*shared, *_written(kernel.edge_writes, take.lines, "edge.link.id")],
            ),
            *_function("void finish(const Operands& p, At at, const State& state, int row, int count)", self._finish()),
            *_function("void store_total(At at, real* array, unsigned row, const Cell* total)", self._store_total()),
        ]
        self.source = "\n".join(["template <class At>", *_struct("Arithmetic", members), ""])

    def _constants(self) -> list[str]:
        kernel = self.kernel
        lines = [f"static constexpr bool READS_ID = {self._reads_id:d};"]
        offset = "0"
        for run in kernel.totals:
            lines.append(f"static constexpr int {field_name(run).upper()} = {offset};")
            offset = f"{field_name(run).upper()} + CELLS<At, {run.width}>"
        return [*lines, f"static constexpr int TOTAL_CELLS = {offset};"]

    def _name(self, load: Statement) -> str:
        return self._loads.setdefault(load, f"load{len(self._loads)}")

    def _member(self, load: Statement) -> str:
        return f"Loaded<At, {load.width}, {_TYPES[kind_of(_array_of(load.source))]}> {self._name(load)};"

    def _at_edge(self, statement: Statement) -> str:
        if statement.kind is Kind.FIELD:
            return field_cell(statement)
        rows = statement.source.rows
        if statement.kind is Kind.NUMBER:
            return {SRC: "edge.link.node", DST: "own.row", EDGE: "edge.link.id"}[rows]
        if is_matrix_row(statement):
            return _matrix_row(statement)
        return {ONE: "", DST: "own."}.get(rows, "edge.") + self._name(statement)

    def _at_row(self, statement: Statement) -> str:
        if statement.kind is Kind.FIELD:
            return field_cell(statement)
        if is_matrix_row(statement):
            return _matrix_row(statement)
        return "row" if statement.kind is Kind.NUMBER else self._name(statement)

    def _load(self, load: Statement, row: str) -> str:
        return f"const auto {self._name(load)} = load_run<{load.width}>(at, {_address(load, row)});"

    def _returned(self, first: str, loads: Sequence[Statement], row: str) -> list[str]:
        lines = [self._load(load, row or _far_row(load)) for load in loads]
        return [*lines, f"return {{{', '.join([first, *map(self._name, loads)])}}};"]

    def _fetch(self) -> list[str]:
        tables = dict.fromkeys(load.source for load in self.far if load.source.op is lookup)
        indices = dict.fromkeys(slot_of(table.args[1]) for table in tables)
        lines = [f"const unsigned index{slot} = p.x{slot}[link.id];" for slot in indices]
        asked = set()
        for load in self.far:
            span = load.source, load.start // _LINE, (load.start + load.width - 1) // _LINE
            if span not in asked or load.width > _LINE:
                lines.append(f"expect_run<{load.width}>(at, {_address(load, _far_row(load))});")
            asked.add(span)
        lines += [f"expect_run<{w.width}>(at, {_destination(w, 'link.id')});" for w in self.kernel.edge_writes]
        return [*lines, *self._returned("link", self.far, "")]

    def _finish(self) -> list[str]:
        body = Body(_sinks(self.kernel.row_writes), self._at_row, _shared_address)
        loads = [s for s in body.statements if s.kind is Kind.LOAD and not is_matrix_row(s)]
        lines = [self._load(load, "row" if load.source.rows == DST else "0") for load in loads]
        return [*lines, *_written(self.kernel.row_writes, body.lines, "row")]

    def _store_total(self) -> list[str]:
        lines = []
        writes = {write.value: write for write in self.kernel.total_writes}
        for rows in evenly_spaced(self.kernel.totals):
            first = writes[rows[0]]
            destination = f"row_in<{first.size}>(at, array, row) + {first.start}"
            lines.append(f"store_rows<{layout(rows)}>(at, {destination}, total + {field_name(rows[0]).upper()});")
        return lines


@functools.lru_cache(maxsize=1024)
def emitter_of(outputs: tuple[tuple[int, Expr], ...]) -> Emitter:
    """For these `store`s, each with its slot."""
    return Emitter(Kernel(dict(outputs)))


def _array_of(source: Expr) -> Expr:
    return source.args[0] if source.op is lookup else source


def _far_row(load: Statement) -> str:
    return "link.node" if load.source.rows == SRC else "link.id"


def _address(load: Statement, row: str) -> str:
    source, name = load.source, f"p.x{slot_of(_array_of(load.source))}"
    if source.op is lookup:
        index = f"index{slot_of(source.args[1])}"
        return f"row_in_table<{source.size}>(at, {name}, {index}, {name}_rows) + {load.start}"
    if kind_of(source) == PLACE:
        return f"{name} + {row}"
    return f"row_in<{source.size}>(at, {name}, {row}) + {load.start}"


def _shared_address(load: Statement) -> str:
    return _address(load, "0")


def _matrix_row(load: Statement) -> str:
    return f"load_run<{load.width}>(at, anew({_shared_address(load)}))"


def _on_states(sinks: Sequence[Sink]) -> list[str]:
    return Body(sinks, field_cell, _shared_address).lines


def _destination(write: Write, row: str) -> str:
    return f"row_in<{write.size}>(at, p.y{write.slot}, {row}) + {write.start}"


def _sinks(writes: Sequence[Write]) -> list[Sink]:
    return [Sink(write.value, write.width, f"result{at}[{{}}]") for at, write in enumerate(writes)]


def _unordered(sinks: Sequence[Sink]) -> list[Sink]:
    """For a state with no contents yet."""
    return [sink._replace(old=None) for sink in sinks]


def _written(writes: Sequence[Write], lines: list[str], row: str) -> list[str]:
    """`lines` between the arrays that `_sinks` fills, and their stores."""
    arrays = [f"Cell result{at}[CELLS<At, {write.width}>];" for at, write in enumerate(writes)]
    stores = [f"store_run<{w.width}>(at, {_destination(w, row)}, result{at});" for at, w in enumerate(writes)]
    return [*arrays, *lines, *stores]


def _struct(name: str, members: Sequence[str]) -> list[str]:
    return [f"struct {name} {{", *(f"  {line}" for line in members), "};"]


def _function(declaration: str, lines: Sequence[str]) -> list[str]:
    return [f"static INLINE {declaration} {{", *(f"  {line}" for line in lines), "}"]
