"""Launching an operator's kernels on the caller's stream. Nothing here waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gnnops._backends.base import Launch
from gnnops._backends.cuda import planning, runtime
from gnnops._backends.cuda.planning import BLOCK, Geometry, Kernel, divide_up
from gnnops._backends.layout import Layout, piece_length
from gnnops._dtypes import ITEMSIZE, accumulator
from gnnops._operators.base import DST, EDGE
from gnnops.kernels_cu._variant import Problem

if TYPE_CHECKING:
    from gnnops._backends.cuda import Cuda
    from gnnops._library import Library
    from gnnops._operators.base import Operator, Signature

_UNKNOWN = (-1, -1, -1)
_THREADS = (BLOCK,)


class _Program(NamedTuple):
    geometry: Geometry
    kernels: tuple[Kernel, ...]
    functions: tuple[Any, ...]


def _aligned(size: int) -> int:
    return divide_up(size, 256) * 256


class CudaLaunch(Launch):
    """Scratch holds, for a sorted pass, the blocks' totals and then the pieces' states; for a scattered one,
    the sums and then the counts."""

    def __init__(self, backend: Cuda, op: Operator, signature: Signature) -> None:
        super().__init__(op, signature)
        self._backend, self._problem = backend, Problem.of(op, signature)
        wide = accumulator(self._problem.dtype)
        # A Python float would arrive as a double, whatever the parameter's type.
        self._scalars = tuple(np.dtype(wide).type(x) for x in op.scalars(signature))
        self._row_bytes = self._problem.heads * self._problem.key_width * ITEMSIZE[wide]
        self._has_total = "d_att" in self._problem.present
        self._slot = {name: at for at, name in enumerate((*op.inputs, *op.outputs))}
        self._programs: dict[tuple[int, bool], _Program] = {}

    def _pass_bytes(self, graph: Any, clustered: bool) -> int:
        if graph is None or graph.gas:
            return 512
        sizes = graph.num_src, graph.num_dst, graph.num_edges
        return planning.pass_bytes(self._problem, *sizes, self._backend.l2_bytes, clustered)

    def _program(self, graph: Any) -> _Program:
        key = self._pass_bytes(graph, getattr(graph, "is_clustered", False)), graph is not None and graph.gas
        program = self._programs.get(key)
        if program is None:
            geometry, kernels = (
                Geometry.of(self._problem, key[0]),
                planning.kernels(self.op, self._problem, key[1]),
            )
            variant = planning.variant(self._problem, geometry, kernels)
            functions = tuple(runtime.kernel(variant, kernel.name, self._backend.index) for kernel in kernels)
            program = self._programs[key] = _Program(geometry, kernels, functions)
        return program

    def _totals_bytes(self, layout: Layout, geometry: Geometry) -> int:
        if not self._has_total:
            return 0
        return _aligned(planning.item_blocks(layout, None, geometry.groups, True) * self._row_bytes)

    def scratch(self, topology: Any, xp: Library | None) -> int:
        if self.featureless or topology is None:
            return 0
        if planning.scatters(self.op, topology.gas):
            apart = planning.sums_apart(self.op, self._problem)
            return _aligned(topology.num_dst * self._row_bytes) + 4 * topology.num_dst if apart else 0
        if xp is None:  # while tracing: nothing is compiled, and no form is at hand
            geometry = Geometry.of(self._problem, self._pass_bytes(topology, False))
            kernels = planning.kernels(self.op, self._problem, False)
        else:
            geometry, kernels, _ = self._program(topology)
        pieces = totals = 0
        for kernel in kernels:
            if kernel.driver == "by_split_row":
                if xp is None:
                    sizes = (topology.num_dst, topology.num_src)[:: -1 if kernel.transposed else 1]
                    layout, counts = Layout.of("cuda", *sizes, topology.num_edges), None
                else:
                    form = topology.form(xp, kernel.transposed)
                    layout, counts = form.layout, form.counts
                pieces = max(pieces, layout.slots if counts is None else counts[0])
                totals = totals if kernel.transposed else self._totals_bytes(layout, geometry)
        return totals + pieces * geometry.tiles * geometry.lanes * geometry.state_bytes

    def run(
        self, topology: Any, xp: Library, rows: Sequence[int], addresses: list[int], scratch: int
    ) -> None:
        backend, stream = self._backend, xp.stream()
        if not backend.is_current():
            with backend.entered():
                return self.run(topology, xp, rows, addresses, scratch)
        if self.featureless or (topology is not None and not topology.complete):
            for address, size in self.to_clear(rows, addresses):
                backend.fill(address, 0, size, stream)
            if self.featureless:
                return
        geometry, kernels, functions = self._program(topology)
        operands = (rows[EDGE], *addresses, *self._scalars)
        for kernel, function in zip(kernels, functions):
            if kernel.planned or kernel.driver == "sum_totals":
                blocks, arguments = self._planned(
                    kernel, geometry, topology.form(xp, kernel.transposed), stream, scratch
                )
            else:
                blocks, arguments = self._unsorted(
                    kernel, geometry, topology, stream, rows, addresses, scratch
                )
            if kernel.driver == "sum_totals":
                function((blocks,), _THREADS, (*arguments, addresses[self._slot["d_att"]]), stream=stream)
            elif blocks:  # CuPy would run one block of an empty grid
                function((blocks, geometry.tiles), _THREADS, arguments + operands, stream=stream)

    def _planned(
        self, kernel: Kernel, geometry: Geometry, form: Any, stream: Any, scratch: int
    ) -> tuple[int, tuple]:
        layout, counts = form.layout, form.counts
        has_total = self._has_total and not kernel.transposed
        if kernel.driver == "by_row":
            blocks = divide_up(layout.rows, geometry.groups)
        elif kernel.driver == "by_split_row":
            blocks = min(layout.slots if counts is None else counts[0], 4096)
        else:
            blocks = planning.item_blocks(layout, counts, geometry.groups, has_total)
        if kernel.driver == "sum_totals":
            return divide_up(self._problem.heads * self._problem.key_width, 32), (scratch, blocks)
        totals = self._totals_bytes(layout, geometry) if has_total else 0
        pieces = layout.slots if counts is None else counts[0]
        plan = (
            piece_length(layout.edges),
            *(counts or _UNKNOWN)[:3],
            scratch + totals if pieces else 0,
            scratch,
        )
        return blocks, layout.addresses(form.read_on(stream)) + plan

    def _unsorted(
        self,
        kernel: Kernel,
        geometry: Geometry,
        topology: Any,
        stream: Any,
        rows: Sequence[int],
        addresses: list[int],
        scratch: int,
    ) -> tuple[int, tuple]:
        """Also clears what the kernel adds to."""
        if kernel.driver == "by_entry":
            return min(divide_up(rows[EDGE] * self._problem.heads, BLOCK), 16384), ()
        driver, size, sums, counts = kernel.driver, rows[DST] * self._row_bytes, 0, 0
        if driver == "scatter_count":
            counts = addresses[self._slot["count"]]
        elif driver in ("scatter_top", "scatter_mass"):
            sums = addresses[self._slot[driver.removeprefix("scatter_")]]
        elif driver != "by_edge":
            sums = scratch if planning.sums_apart(self.op, self._problem) else addresses[self._slot["out"]]
            counts = scratch + _aligned(size) if getattr(self.op, "reduce", None) == "mean" and size else 0
        if driver.startswith("scatter"):
            self._backend.fill(sums, 0xFF if driver == "scatter_top" else 0, size, stream)
            self._backend.fill(counts, 0, 4 * rows[DST], stream)
        blocks = divide_up(rows[DST if driver == "finish_sum" else EDGE], geometry.groups)
        return blocks, (*topology.end_addresses(stream), rows[DST], sums, counts)
