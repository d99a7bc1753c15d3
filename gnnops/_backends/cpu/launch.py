"""Compiling an operator for this processor, and calling it."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from gnnops._arrays.dtypes import accumulator
from gnnops._arrays.streams import Stream
from gnnops._backends import compiler, threads
from gnnops._backends.base import GraphAt, Launch, Schedule
from gnnops._backends.cpu import pages
from gnnops._backends.cpu.tuning import is_plain, staged_bytes, wide_tiles
from gnnops._backends.problem import Problem, struct_name
from gnnops._backends.variant import Variant
from gnnops._operators.base import Operator
from gnnops._operators.declarations import EDGE, SRC, Signature, Walk

_Word = TypeVar("_Word")

HERE = Path(__file__).parent
_TRAVERSALS = {Walk.SORTED: "by_item", Walk.ROWS: "by_item", Walk.UNSORTED: "by_edge", Walk.ENTRIES: "by_entry"}
#: `Rows` in traverse.h, for a direction that is not read.
_NO_ROWS = (0,) * 6
#: The fields of `Launch` in traverse.h that follow from the graph: `sources`, `src`, `dst`, both `Rows`, `num_edges`.
_GRAPH = struct.Struct(f"3q {2 * len(_NO_ROWS)}q q")


def variant(problem: Problem, staged: int, wide: bool) -> Variant:
    passes = problem.passes
    launches = (f"{_TRAVERSALS[step.walk]}<{struct_name(step)}>(launch, {step.transposed:d})" for step in passes)
    vocabulary = (
        HERE / "threads.h",
        HERE / "vectors.h",
        HERE / "tiles.h",
        *(HERE / f"{stem}.h" for stem in problem.op.vocabulary),
    )
    parts = *vocabulary, *problem.parts(passes), HERE / "walk.h", HERE / "traverse.h", f"ENTRY({' && '.join(launches)})"
    defines: dict[str, int | str] = {
        "STORED": problem.dtype,
        "BY_ENTRY": passes[0].walk is Walk.ENTRIES,
        "STAGED": passes[0].staged or "",
        "STAGED_BYTES": staged,
        "EDGE_WORK": max(passes[0].statements * problem.value_width, 1),
        "MANY_SUMS": passes[0].state_vectors >= 16,
        "PLAIN": is_plain(problem),
        "WIDE_TILES": wide,
    }
    return Variant(problem.name, parts, (*problem.defines(), *defines.items()))


@functools.cache
def load(variant: Variant) -> ctypes.CDLL:
    return compiler.load(variant.source(), variant.name)


def _packed_graph(graph: GraphAt | None, rows: Sequence[int]) -> bytes:
    if graph is None:
        return _GRAPH.pack(0, 0, 0, *_NO_ROWS, *_NO_ROWS, rows[EDGE])
    by_target, by_source = (edges.layout.addresses(edges.address) if edges else _NO_ROWS for edges in graph.sorted)
    return _GRAPH.pack(rows[SRC], graph.src, graph.dst, *by_target, *by_source, rows[EDGE])


class CpuLaunch(Launch):
    def __init__(self, op: Operator, signature: Signature) -> None:
        super().__init__(op, signature)
        self._problem = Problem.of(op, signature)
        real = np.dtype(accumulator(self._problem.dtype))
        scalars = list(map(real.type, op.scalars().values()))
        lengths = op.lengths(signature).values()
        # "0q" pads to a whole word.
        self._scalars = struct.pack(f"{len(lengths)}q {len(scalars)}{real.char} 0q", *lengths, *scalars)
        # All of `Launch`: threads, staging buffer, graph, operands (zeros for an absent one) and scalars.
        operands = "".join("q" if name in self.positions else "8x" for name in (*op.input_names, *op.output_names))
        self._pack = struct.Struct(f"2q {_GRAPH.size}s {operands} {len(self._scalars)}s").pack
        #: By `staged_bytes` and `wide_tiles`.
        self._functions: dict[tuple[int, bool], Callable[[bytes], int]] = {}

    def _function(self, choice: tuple[int, bool]) -> Callable[[bytes], int]:
        if choice not in self._functions:
            self._functions[choice] = load(variant(self._problem, *choice)).run
        return self._functions[choice]

    def compile(self) -> None:
        if not self.featureless:
            load(variant(self._problem, 0, False))

    def unsorted_function(self) -> Callable[[bytes], int]:
        """For an operator whose only pass just gives values for each edge: that pass, in the caller's order."""
        (step,) = self._problem.passes
        return load(variant(self._problem._replace(passes=(step._replace(walk=Walk.UNSORTED),)), 0, False)).run

    def unsorted_words(self, src: _Word, dst: _Word, edges: _Word, operands: Sequence[_Word]) -> list[_Word | int]:
        """`Launch` word by word, for that function on one thread. `operands` has those that are present."""
        given = dict(zip(self.positions, operands))
        pointers = [given.get(name, 0) for name in (*self.op.input_names, *self.op.output_names)]
        return [1, 0, 0, src, dst, *_NO_ROWS, *_NO_ROWS, edges, *pointers, *memoryview(self._scalars).cast("q")]

    def schedule(self, graph: GraphAt | None, rows: Sequence[int]) -> Schedule:
        function, staged = None, 0
        if not self.featureless:
            sizes = self._problem, rows[SRC], rows[EDGE]
            staged = staged_bytes(*sizes)
            function = self._function((staged, wide_tiles(*sizes)))
        pack, packed_graph, scalars = self._pack, _packed_graph(graph, rows), self._scalars
        large = [span for name in self.outputs if (span := self.span(name, rows)).size >= pages.LARGE]
        cleared = self.to_clear(graph, rows)

        def run(addresses: list[int], scratch: int, stream: Stream | None) -> None:
            for position, size in large:
                pages.ask_for_huge(addresses[position], size)
            for position, size in cleared:
                ctypes.memset(addresses[position], 0, size)
            buffer = pages.staging_buffer() if staged else 0
            if function and not function(pack(threads.requested(), buffer, packed_graph, *addresses, scalars)):
                raise MemoryError(f"gnnops could not allocate working space for {self._problem.name}")

        return Schedule(run)
