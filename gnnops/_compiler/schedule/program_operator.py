"""A program with several results as an operator. Its derivatives are plans of such operators again."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Sequence

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.dtypes import FLOATS, accumulator
from gnnops._compiler.expr import derivatives, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import INDEX, PLACE, REAL, SEED, STORED, kind_of, read, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, substitute, walk
from gnnops._compiler.expr.products import store
from gnnops._compiler.expr.program import Program, parse
from gnnops._compiler.expr.reductions import companions, is_reduction, table_total_of, visits_edges
from gnnops._compiler.expr.shapes import unshaped
from gnnops._compiler.rewrite.slopes import factored
from gnnops._compiler.schedule.scheduler import schedule
from gnnops._compiler.schedule.steps import Context, Plan, as_operand, as_table
from gnnops._operators.base import Library, Named, Operator
from gnnops._operators.declarations import DST, ONE, SRC, Operand, Result, Role, Signature
from gnnops._structure.structure import Structure

_ROLES = {STORED: Role.FEATURES, REAL: Role.WIDE_FEATURES, INDEX: Role.INDICES, PLACE: Role.LOOKUP, SEED: Role.SEED}


@dataclasses.dataclass(frozen=True)
class ProgramOperator(Operator):
    """Inputs are `x0`, `x1`... and outputs `y0`, `y1`..., each `[rows, heads, size]`. A table is one long row.

    After the program's outputs come its reductions and slopes, which are made only where a derivative reads them. Every
    other value that a derivative needs, it computes again from the inputs.
    """

    #: What `program.write` gives.
    program: str
    dtype: str
    #: Counts only if no input has heads.
    heads: int = 1
    #: The outputs past the program's own that are made.
    kept: tuple[int, ...] = ()

    @staticmethod
    def operator_for(chunked: bool, text: str, dtype: str, heads: int) -> Operator:
        """Makes the operators of its derivatives' plans."""
        raise NotImplementedError

    @functools.cached_property
    def _parsed(self) -> Program:
        if self.dtype not in FLOATS:
            raise ValueError(f"a message has the type {self.dtype!r}; expected one of {', '.join(FLOATS)}")
        return parse(self.program)

    @functools.cached_property
    def stores(self) -> tuple[Expr, ...]:
        """What each output holds."""
        outputs = self._parsed.outputs
        reductions = [node for node in walk(outputs) if is_reduction(node) and visits_edges(node)]
        extras = dict.fromkeys([*(other for node in reductions for other in (node, *companions(node))), *self.slopes])
        given = {unshaped(output.args[0]) for output in outputs if not self._is_rounded(output)}
        return *outputs, *(store(node, node.rows) for node in extras if node not in given)

    @functools.cached_property
    def slopes(self) -> list[Expr]:
        """The sums that spare backward its pass by target."""
        inputs, outputs = self._parsed
        seeds = [(y, read(len(inputs) + at, y.rows, y.attr[1], y.shape)) for at, y in enumerate(outputs)]
        found = derivatives.gradients(seeds, [x for x in inputs if x.rows == DST and kind_of(x) in (STORED, REAL)])
        return factored(list(found.values()), [seed for _, seed in seeds])[1]

    def _is_rounded(self, output: Expr) -> bool:
        """A derivative cannot use such an output: a value's distance from a rounded mean may have no right digit."""
        return output.attr[1] == STORED and self.dtype != accumulator(self.dtype)

    @functools.cached_property
    def made(self) -> dict[int, Expr]:
        return {at: y for at, y in enumerate(self.stores) if at < len(self._parsed.outputs) or at in self.kept}

    @functools.cached_property
    def inputs(self) -> tuple[Operand, ...]:
        return tuple(Operand(f"x{slot_of(x)}", _rows(x), _ROLES[kind_of(x)]) for x in self._parsed.inputs)

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(
            Operand(f"y{at}", _rows(y), _ROLES[y.attr[1]], constant=_is_constant(y), made=at in self.made)
            for at, y in enumerate(self.stores)
        )

    def _heads(self, signature: Signature) -> int:
        entries = (entry for x, entry in zip(self._parsed.inputs, signature) if entry and kind_of(x) != PLACE)
        return next((tail[0] for tail, _ in entries), self.heads)

    def _dtype(self, kind: int) -> str:
        return {STORED: self.dtype, REAL: accumulator(self.dtype)}.get(kind, "int32")

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        heads = self._heads(signature)

        def result(y: Expr) -> Result:
            size = signature[slot_of(_table_of(y))][0][1] if y.rows == TABLE else y.size  # type: ignore[index]
            return Result(_rows(y), (heads, size), self._dtype(y.attr[1]))

        return tuple(result(y) if at in self.made else None for at, y in enumerate(self.stores))

    def usual_signature(self, table_rows: Sequence[int]) -> Signature:
        """`table_rows` is 1 for an input that is no table. A table's length is no part of a kernel."""
        return tuple(self._entries(x, self.heads, x.size * n)[0] for x, n in zip(self._parsed.inputs, table_rows))

    def _entries(self, x: Expr, heads: int, size: int) -> list[tuple[Shape, str]]:
        """What a signature may hold for an input."""
        if kind_of(x) == PLACE:
            return [((1, 1), "int32")]
        if kind_of(x) == SEED:
            return [((heads,), "int64"), ((heads, 2), "uint32")]
        return [((heads, size), self._dtype(kind_of(x)))]

    def _check(self, signature: Signature) -> None:
        """An exported program can be given other arrays than it was traced with."""
        heads = self._heads(signature)
        for x, entry in zip(self._parsed.inputs, signature):
            size = max(entry[0][-1] // max(x.size, 1), 1) * x.size if entry and x.rows == TABLE else x.size
            expected = self._entries(x, heads, size)
            if entry not in expected:
                raise ValueError(f"input {slot_of(x)} of a message has rows of {entry}; expected {expected[0]}")

    # Derivatives. In their plans the inputs keep their slots; then come the outputs, and then gradients or tangents.

    @functools.cached_property
    def _values(self) -> dict[str, Expr]:
        """Each operand as something to read."""
        first = len(self._parsed.inputs)
        outputs = [read(first + at, y.rows, y.attr[1], y.shape) for at, y in enumerate(self.stores)]
        return dict(zip((*self.input_names, *self.output_names), (*self._parsed.inputs, *outputs)))

    def _derivative_of(self, name: str) -> Expr:
        value = self._values[name]
        return read(len(self._values) + slot_of(value), value.rows, kind_of(value), value.shape)

    def _reading(self, roots: Sequence[Expr], present: Collection[str]) -> list[Expr]:
        """`roots`, with what took a pass over the edges read from those outputs that are present."""
        found = {}
        for name, y in zip(self.output_names, self.stores):
            x = unshaped(y.args[0])
            # A derivative takes products apart, so one mode might read the factors where the other reads the whole.
            is_usable = name in present and y.rows in (SRC, DST) and x.op not in (ops.mul, ops.neg)
            if is_usable and not self._is_rounded(y) and any(map(visits_edges, walk([x]))):
                found[x] = shapes.reshape(self._values[name], x.shape)
        return substitute(roots, found)

    def _gradients(self, needs: Collection[str], given: Collection[str]) -> dict[str, Expr]:
        seeds = [(y, self._derivative_of(name)) for name, y in zip(self.output_names, self.stores) if name in given]
        wanted = {self._values[name]: name for name in self.input_names if name in needs}
        found = derivatives.gradients(seeds, wanted)
        return {name: store(found[x], x.rows, kind_of(x)) for x, name in wanted.items() if x in found}

    def _with_slopes(self, goals: Sequence[Expr], present: Collection[str]) -> Sequence[Expr]:
        """The gradients in terms of slopes, if the outputs that are present hold all of those."""
        with_slopes, sums = factored(goals, set(map(self._derivative_of, self.output_names)))
        return goals if any(map(visits_edges, walk(self._reading(sums, present)))) else with_slopes

    @functools.lru_cache(maxsize=4096)  # noqa: B019  (instances are shared, and kept as long)
    def _read_by_gradients(self, needs: frozenset[str], present: tuple[str, ...]) -> tuple[str, ...]:
        made = self.differentiable.intersection(self._made_names)
        goals = list(self._gradients(needs, made).values())
        if self.slopes:  # they serve a first derivative, in which only the program's own outputs have gradients
            own = made.intersection(self.output_names[: len(self._parsed.outputs)])
            goals += self._with_slopes(list(self._gradients(needs, own).values()), present)
        nodes = set(walk(self._reading(goals, present)))
        return tuple(name for name, value in self._values.items() if value in nodes)

    @functools.cached_property
    def _made_names(self) -> tuple[str, ...]:
        return tuple(self.output_names[at] for at in self.made)

    def for_gradients(self, needs: Collection[str]) -> Operator:
        wanted = self._read_by_gradients(frozenset(needs), self.output_names)
        extras = range(len(self._parsed.outputs), len(self.stores))
        kept = tuple(at for at in extras if at in self.kept or self.output_names[at] in wanted)
        # What is kept has a gradient of its own in a second derivative, which may read more.
        return self if kept == self.kept else dataclasses.replace(self, kept=kept).for_gradients(needs)

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return self._read_by_gradients(frozenset(needs), self._made_names)

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def backward_plan(
        self, needs: frozenset[str], given: frozenset[str], present: frozenset[str]
    ) -> tuple[tuple[str, ...], Plan]:
        gradients = self._gradients(needs, given)
        goals = self._reading(self._with_slopes(list(gradients.values()), present), present)
        return tuple(gradients), schedule(goals, self.operator_for)

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def _tangent_plan(self, moving: frozenset[str], present: frozenset[str]) -> tuple[tuple[str, ...], Plan]:
        names = [name for name in self._made_names if name in self.differentiable]
        outputs = [self.stores[self.output_names.index(name)] for name in names]
        moved = derivatives.tangents(outputs, {self._values[name]: self._derivative_of(name) for name in moving})
        goals = {name: t for name, t in zip(names, moved) if t is not None}
        return tuple(goals), schedule(self._reading(list(goals.values()), present), self.operator_for)

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        names, plan = self.backward_plan(frozenset(needs), _present(grads), _present(saved))
        return dict(zip(names, self._run(plan, xp, graph, saved, grads)))

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        names, plan = self._tangent_plan(_present(tangents), _present(values))
        return dict(zip(names, self._run(plan, xp, graph, values, tangents)))

    @functools.cached_property
    def _names_by_slot(self) -> tuple[str, ...]:
        return tuple(self._values)

    def _run(self, plan: Plan, xp: Library, graph: Structure, values: Named, moved: Named) -> list[Array]:
        arrays = {}
        for slot in plan.inputs:
            is_derivative, at = divmod(slot, len(self._values))
            name = self._names_by_slot[at]
            x, leaf = (moved if is_derivative else values)[name], self._values[name]
            arrays[slot] = as_table(xp, x, leaf.size) if leaf.rows == TABLE else x
        heads = next(x for x in moved.values() if x is not None).shape[1]
        context = Context(xp, graph, self.dtype, heads)
        plan.compile_ahead(context)
        results = plan.run(context, arrays)
        return [as_operand(xp, x) if leaf.rows == TABLE else x for leaf, x in zip(plan.results, results)]


def _rows(node: Expr) -> int:
    return ONE if node.rows == TABLE else node.rows


def _table_of(output: Expr) -> Expr:
    (total,) = output.args
    if total.op is not table_total_of:
        raise ValueError("an output with a table's rows must be a table's total")
    return total.args[1].args[0]


def _is_constant(output: Expr) -> bool:
    x = unshaped(output.args[0])
    return is_reduction(x) and x.op.derivative is None  # type: ignore[attr-defined]


def _present(arrays: Named) -> frozenset[str]:
    return frozenset([name for name, x in arrays.items() if x is not None])
