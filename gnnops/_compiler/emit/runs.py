"""Lowers expressions to statements over runs (`cuts.py`). Shapes end here: a statement has only a width."""

from __future__ import annotations

import bisect
import enum
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from gnnops._compiler.emit.cuts import Cuts, Link, is_loaded
from gnnops._compiler.emit.states import accumulate, field
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import constant, number, positions, row_number
from gnnops._compiler.expr.nodes import Expr, Unsupported
from gnnops._compiler.expr.shapes import unshaped
from gnnops._operators.declarations import ONE

#: The most statements in one kernel.
MOST_STATEMENTS = 10_000
#: The fewest rows for which a matrix is taken row by row.
MATRIX_ROWS = 4
FUSED = "fused({0}, {1}, {2})"
#: The text of a `PARTIAL` or `SUMS` that takes the maximum in place of the sum.
LARGEST = "largest"


class Kind(enum.Enum):
    #: `text` is C++, with the arguments in its braces.
    COMPUTE = enum.auto()
    #: The same, as a condition.
    TEST = enum.auto()
    #: Part of an input's row. `source` is the input, and `start` the place in the row.
    LOAD = enum.auto()
    #: Part of a state's field, likewise.
    FIELD = enum.auto()
    #: The number of the edge or of one of its ends, which `source` names.
    NUMBER = enum.auto()
    #: The element of its argument at `start`.
    ELEMENT = enum.auto()
    #: For each lane, the sum of its argument, or of the product of two, over the cells. `start` is the run's width.
    PARTIAL = enum.auto()
    #: A run of as many elements as arguments, each the sum over that argument's lanes.
    SUMS = enum.auto()

    # The three products of a small matrix. Each goes through the matrix row by row, and so needs few registers.
    #: A sum of scaled runs. The arguments are a factor and a load, in turn.
    COMBINATION = enum.auto()
    #: `PARTIAL` for the product of a run and a load, in that order.
    DOT = enum.auto()
    #: Adds multiples of a run to fields that lie end to end, from its `source` on. The arguments are the run and a
    #: factor for each field. `start` is the run's width.
    UPDATE = enum.auto()


class Statement:
    """A run's value. One of width 1 is the same in every lane, and so can stand for a run of any width."""

    def __init__(self, kind: Kind, width: int, args: tuple[Statement, ...], text: str, source: Any, start: int) -> None:
        self.kind, self.width, self.args, self.text, self.source, self.start = kind, width, args, text, source, start
        #: How many loops over cells, one after the other, must have ended before it can be computed.
        self.stage: int = max((arg.stage + self.waits_for(arg) for arg in args), default=0)

    def waits_for(self, arg: Statement) -> bool:
        """Whether it needs all of the loop that computes `arg`, rather than the same cell."""
        return arg.kind in (Kind.PARTIAL, Kind.DOT) or self.kind is Kind.ELEMENT

    @property
    def loop(self) -> int:
        """The width of the loop that computes it."""
        return self.start if self.kind in (Kind.PARTIAL, Kind.DOT, Kind.UPDATE) else self.width


def is_matrix_row(run: Statement) -> bool:
    """Whether `run` is one of several in a Shared argument."""
    return run.kind is Kind.LOAD and run.source.rows == ONE and 1 < run.width <= run.source.size // MATRIX_ROWS


def literal(value: float) -> str:
    if math.isnan(value):
        return "splat(infinity() - infinity())"
    return f"splat({'-' * (value < 0)}infinity())" if math.isinf(value) else f"splat(real({value!r}))"


class Lowering:
    """The statements for these values. Equal statements are one object."""

    def __init__(self, roots: Sequence[Expr], alike: Sequence[tuple[Expr, Expr]]) -> None:
        self._cuts = Cuts(roots, alike)
        if self._cuts.count() > MOST_STATEMENTS:
            raise Unsupported(
                f"the message takes {self._cuts.count()} statements in one kernel; expected at most {MOST_STATEMENTS}. "
                "Kernels loop along one axis, and write out the others and any slice with a step"
            )
        self._make = functools.cache(Statement)
        self._zero = self._compute(literal(0.0))
        self._starts: dict[Expr, list[int]] = {}
        self._values: dict[Expr, list[Statement]] = {}
        for node in self._cuts.nodes:
            if not is_loaded(node):
                runs = self._cuts.runs(node)
                self._starts[node] = [*(start for start, _ in runs), node.size]
                self._values[node] = [self._lower(node, start, stop) for start, stop in runs]

    def runs(self, node: Expr) -> list[tuple[int, int]]:
        return self._cuts.runs(node)

    def value(self, node: Expr, start: int, stop: int) -> Statement:
        """One of the node's runs, or a single element."""
        node = unshaped(node)
        if node.op is positions:
            text = f"as_cell(places<{stop - start}>(at, {'k' if stop - start > 1 else 0}) + {start})"
            return self._make(Kind.COMPUTE, stop - start, (), text, None, 0)
        if is_loaded(node):
            return self._make(Kind.LOAD, stop - start, (), "", node, start)
        at = bisect.bisect_right(self._starts[node], start) - 1
        whole, place = self._values[node][at], start - self._starts[node][at]
        if whole.width in (1, stop - start):
            return whole
        assert stop - start == 1, "a node and its argument are cut alike"
        if whole.kind is Kind.LOAD:
            return self._make(Kind.LOAD, 1, (), "", whole.source, whole.start + place)
        return self._make(Kind.ELEMENT, 1, (whole,), "", None, place)

    def _compute(self, text: str, *args: Statement, kind: Kind = Kind.COMPUTE) -> Statement:
        return self._make(kind, max((arg.width for arg in args), default=1), args, text, None, 0)

    def _read(self, link: Link, term: int, start: int, stop: int) -> Statement:
        first, last = int(link.places[term, start]), int(link.places[term, stop - 1])
        return self._zero if first < 0 else self.value(link.arg, first, last + 1)

    def _lower(self, node: Expr, start: int, stop: int) -> Statement:
        links = self._cuts.links[node]
        if node.op is constant:
            return self._compute(literal(number(node)))  # type: ignore[arg-type]
        if node.op is row_number:
            return self._make(Kind.NUMBER, 1, (), "", node, 0)
        if node.op is field:
            return self._make(Kind.FIELD, stop - start, (), "", node, start)
        if node.op is shapes.SUM:
            return self._sum(links[0], start, stop)
        if node.op is shapes.LARGEST:
            return self._largest(links[0], start, stop)
        if isinstance(node.op, shapes.Linear):
            link = next((link for link in links if link.places[0, start] >= 0), links[0])
            return self._read(link, 0, start, stop)
        if not isinstance(node.op, ops.Elementwise):
            raise ValueError(f"a kernel cannot compute {node.op.name} here")
        return self._elementwise(node.op, [self._read(link, 0, start, stop) for link in links])

    def _elementwise(self, op: ops.Elementwise, args: list[Statement]) -> Statement:
        if op in (ops.add, accumulate) and self._zero in args:
            return args[args[0] is self._zero]
        if op is accumulate:
            return self._plus(*args)
        if op is not ops.where:
            return self._compute(op.cpp, *args, kind=Kind.TEST if op.is_test else Kind.COMPUTE)
        condition = args[0] if args[0].kind is Kind.TEST else self._elementwise(ops.unequal, [args[0], self._zero])
        branches = (f"{{{len(condition.args) + at}}}" for at in range(2))
        return self._compute(op.cpp.format(f"({condition.text})", *branches), *condition.args, *args[1:])

    def _plus(self, total: Statement, term: Statement) -> Statement:
        if term.text == ops.mul.cpp:
            return self._compute(FUSED, *term.args, total)
        return self._compute(ops.add.cpp, total, term)

    def _sum(self, link: Link, start: int, stop: int) -> Statement:
        if link.length == 1:
            terms = [self._read(link, term, start, stop) for term in range(len(link.places))]
            pairs = [sorted(term.args, key=lambda arg: arg.width) for term in terms if term.text == ops.mul.cpp]
            if len(pairs) == len(terms) >= MATRIX_ROWS and all(a.width == 1 and is_matrix_row(b) for a, b in pairs):
                return self._make(Kind.COMBINATION, stop - start, tuple(itertools.chain(*pairs)), "", None, 0)
            return functools.reduce(self._plus, [term for term in terms if term is not self._zero] or [self._zero])
        pieces = [self._pieces(link, place) for place in range(start, stop)]
        return self._make(Kind.SUMS, stop - start, tuple(map(self._joined, pieces)), "", None, 0)

    def _largest(self, link: Link, start: int, stop: int) -> Statement:
        larger = functools.partial(self._compute, "larger({0}, {1})")
        if link.length == 1:
            return functools.reduce(larger, [self._read(link, term, start, stop) for term in range(len(link.places))])

        def in_each_lane(place: int) -> Statement:
            runs = self._runs_combined(link, place)
            pieces = [x if n == 1 else self._make(Kind.PARTIAL, 1, (x,), LARGEST, None, n) for x, n in runs]
            return functools.reduce(larger, pieces)

        return self._make(Kind.SUMS, stop - start, tuple(map(in_each_lane, range(start, stop))), LARGEST, None, 0)

    def _runs_combined(self, link: Link, place: int) -> Iterator[tuple[Statement, int]]:
        """The runs that one element of a sum or a maximum is made from, each with its width."""
        for first in link.places[:, place].tolist():
            inner = [at for at in self._starts.get(link.arg, ()) if first < at < first + link.length]
            for start, stop in zip([first, *inner], [*inner, first + link.length]):
                yield self.value(link.arg, start, stop), stop - start

    def _pieces(self, link: Link, place: int) -> list[Statement]:
        """What one element of a sum along runs adds up: partial sums, and single elements."""
        pieces = []
        for term, width in self._runs_combined(link, place):
            factors = term.args if term.text == ops.mul.cpp else (term,)
            is_dot = len(factors) == 2 and all(x.width > 1 for x in factors) and any(map(is_matrix_row, factors))
            factors = tuple(sorted(factors, key=is_matrix_row)) if is_dot else factors
            partial = self._make(Kind.DOT if is_dot else Kind.PARTIAL, 1, factors, "", None, width)
            pieces.append(term if width == 1 else partial)
        return pieces

    def _joined(self, pieces: list[Statement]) -> Statement:
        """One partial sum for all the pieces. A single element is in every lane, so it counts in the first alone."""
        once = "first_lane() ? {0} : splat(0)"
        parts = [piece if piece.kind in (Kind.PARTIAL, Kind.DOT) else self._compute(once, piece) for piece in pieces]
        return functools.reduce(functools.partial(self._compute, ops.add.cpp), parts)
