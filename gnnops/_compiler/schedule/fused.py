"""What front ends call, and the two ways to run a program: as one kernel, or in chunks of edges."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._compiler.emit import tuning
from gnnops._compiler.emit.source import Emitter, emitter_of
from gnnops._compiler.expr import reference
from gnnops._compiler.expr.leaves import PLACE, kind_of, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr
from gnnops._compiler.rewrite.contractions import first_pass
from gnnops._compiler.rewrite.pipeline import rewrite
from gnnops._compiler.schedule import chunks
from gnnops._compiler.schedule.program_operator import ProgramOperator
from gnnops._compiler.schedule.scheduler import schedule
from gnnops._compiler.schedule.steps import Plan
from gnnops._operators.base import HEADERS, Library, Named, Operator
from gnnops._operators.declarations import ONE, Pass, Signature, Tiling, Walk
from gnnops._operators.kept_edges import KeptEdges
from gnnops._runtime.binding import Composite
from gnnops._structure.topology import Topology


@functools.lru_cache(maxsize=4096)
def plan_of(results: tuple[Expr, ...], on_gpu: bool) -> Plan:
    """The plan for a front end's `store`s. Run it inside `Arrays.own_precision`."""
    return schedule(rewrite(results, on_gpu), operator_for, choose=functools.partial(first_pass, on_gpu=on_gpu))


def operator_for(chunked: bool, text: str, dtype: str, heads: int) -> Operator:
    return (Chunked if chunked else Fused)(text, dtype, heads)


@dataclasses.dataclass(frozen=True)
class Fused(ProgramOperator):
    """A program that one kernel computes, in one pass over the edges by target."""

    kernel = "message"
    operator_for = staticmethod(operator_for)
    headers = (HEADERS / "random.h", HEADERS / "message.h")
    vocabulary = ("math", "runs")

    @functools.cached_property
    def _emitter(self) -> Emitter:
        return emitter_of(tuple(self.made.items()))

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        self._check(signature)
        return self.dtype, self._heads(signature), self._emitter.kernel.width, self._emitter.kernel.width

    def tiling(self, signature: Signature) -> Tiling:
        return tuning.tiling(self._emitter, self.dtype)

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        total = next((f"y{at}" for at, y in self.made.items() if y.rows == ONE), None)
        return (tuning.pass_of(self._emitter, self.dtype)._replace(total=total),)

    def generated_source(self, signature: Signature) -> str:
        return self._emitter.source

    def lengths(self, signature: Signature) -> dict[str, int]:
        return {
            f"x{slot_of(x)}_rows": entry[0][1] // max(x.size, 1)
            for x, entry in zip(self._parsed.inputs, signature)
            if entry and x.rows == TABLE
        }

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        leaves = self._parsed.inputs
        heads = next((x[f"x{slot_of(leaf)}"].shape[1] for leaf in leaves if kind_of(leaf) != PLACE), self.heads)
        inputs = (reference.EdgeValues.of_head(edges, leaves, x.values(), head) for head in range(heads))
        by_head = [reference.evaluate(list(self.made.values()), given, accumulator(self.dtype)) for given in inputs]
        return {
            f"y{at}": np.stack([y.reshape(len(y), output.size) for y in values], 1)
            for (at, output), values in zip(self.made.items(), zip(*by_head))
        }


@dataclasses.dataclass(frozen=True)
class Chunked(ProgramOperator, Composite):
    """A program that takes several steps, whose arrays for each edge live only as long as one chunk of edges runs.

    Its outputs are bare reductions at either end, values for each edge, and totals.
    """

    kernel = "chunked_message"
    operator_for = staticmethod(operator_for)

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        self._check(signature)
        return self.dtype, self._heads(signature), 1, 1

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        return (Pass(self.kernel, Walk.UNSORTED),)

    @functools.cached_property
    def chunks(self) -> chunks.Chunks:
        return chunks.Chunks(self._parsed.inputs, list(self.made.values()), operator_for)

    def run(self, xp: Library, topology: Topology, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        arrays = [inputs[name] for name in self.input_names]
        with xp.own_precision():
            self.chunks.run(xp, topology, self.dtype, arrays, [outputs[name] for name in self._made_names])
