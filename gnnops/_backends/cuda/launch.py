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
_MOST_SPLIT_BLOCKS = 4096
_MOST_ENTRY_BLOCKS = 16384


class _Step(NamedTuple):
    kernel: Kernel
    function: Any
    grid: tuple[int, int]
    #: For a planned kernel: its form, the arguments that follow from it, and where in the scratch the
    #: pieces' states start, if there are any.
    form: Any = None
    plan: tuple[int, ...] = ()
    states: int | None = None


class _Schedule(NamedTuple):
    """All of a call that follows from the graph, which keeps it."""

    steps: tuple[_Step, ...]
    #: Bytes: for sorted passes the blocks' totals and then the pieces' states; for scattered ones the sums and
    #: then the counts.
    scratch: int


def _aligned(size: int) -> int:
    return divide_up(size, 256) * 256


class CudaLaunch(Launch):
    def __init__(self, backend: Cuda, op: Operator, signature: Signature) -> None:
        super().__init__(op, signature)
        self._backend, self._problem = backend, Problem.of(op, signature)
        wide = accumulator(self._problem.dtype)
        # A Python float would arrive as a double, whatever the parameter's type.
        self._scalars = tuple(np.dtype(wide).type(x) for x in op.scalars(signature))
        self._columns = self._problem.heads * self._problem.key_width
        self._sum_bytes = self._columns * ITEMSIZE[wide]
        self._slot = {name: at for at, name in enumerate((*op.inputs, *op.outputs))}
        self._choices: dict[tuple[int, bool], tuple[Geometry, tuple[Kernel, ...]]] = {}
        self._functions: dict[tuple[int, bool], list[Any]] = {}

    def _program(self, key: tuple[int, bool], compiled: bool) -> tuple[Geometry, list[tuple[Kernel, Any]]]:
        """The kernels for these bytes to a pass and this strategy, with their functions if `compiled`."""
        if key not in self._choices:
            self._choices[key] = Geometry.of(self._problem, key[0]), planning.kernels(self.op, self._problem, key[1])
        geometry, kernels = self._choices[key]
        if compiled and key not in self._functions:
            variant = planning.variant(self._problem, geometry, kernels)
            self._functions[key] = [runtime.kernel(variant, kernel.name, self._backend.index) for kernel in kernels]
        return geometry, list(zip(kernels, self._functions.get(key) or [None] * len(kernels)))

    def _make_schedule(self, graph: Any, xp: Library | None) -> _Schedule:
        """Without `xp` nothing is compiled or sorted, and only the scratch is of use: a bound, from sizes."""
        sizes = graph.num_src, graph.num_dst, graph.num_edges
        whole = graph.gas or getattr(graph, "is_clustered", False)
        pass_bytes = planning.pass_bytes(self._problem, *sizes, self._backend.l2_bytes, whole)
        geometry, program = self._program((pass_bytes, graph.gas), xp is not None)
        steps, scratch = [], 0
        for kernel, function in program:
            if not kernel.planned and kernel.driver != "sum_totals":
                finishes = kernel.driver == "finish_sum"
                blocks = divide_up(graph.num_dst if finishes else graph.num_edges, geometry.groups)
                steps.append(_Step(kernel, function, (blocks, geometry.tiles)))
                scratch = _aligned(graph.num_dst * self._sum_bytes) + 4 * graph.num_dst if finishes else scratch
                continue
            form = None if xp is None else graph.form(xp, kernel.transposed)
            ends = sizes[:2] if kernel.transposed else sizes[1::-1]
            layout, counts = (form.layout, form.counts) if form else (Layout.of("cuda", *ends, sizes[2]), None)
            has_total = "d_att" in self._problem.present and not kernel.transposed
            blocks = planning.item_blocks(layout, counts, geometry.groups, has_total)
            if kernel.driver == "sum_totals":
                steps.append(_Step(kernel, function, (divide_up(self._columns, 32), 1), plan=(blocks,)))
                continue
            merges = any(other.driver == "by_split_row" and other.step == kernel.step for other, _ in program)
            pieces = merges * (layout.slots if counts is None else counts[0])
            totals = _aligned(blocks * self._sum_bytes) * has_total
            scratch = max(scratch, totals + pieces * geometry.tiles * geometry.lanes * geometry.state_bytes)
            if kernel.driver == "by_row":
                blocks = divide_up(layout.rows, geometry.groups)
            elif kernel.driver == "by_split_row":
                blocks = min(pieces, _MOST_SPLIT_BLOCKS)
            if form and blocks:
                plan = *layout.addresses(form.address), piece_length(layout.edges), *(counts or _UNKNOWN)[:3]
                steps.append(_Step(kernel, function, (blocks, geometry.tiles), form, plan, totals if pieces else None))
        return _Schedule(tuple(steps), scratch)

    def _schedule(self, graph: Any, xp: Library | None) -> _Schedule:
        kept = None if xp is None else getattr(graph, "schedules", None)
        if kept is None:
            return self._make_schedule(graph, xp)
        return kept.get(self) or kept.setdefault(self, self._make_schedule(graph, xp))

    def scratch(self, topology: Any, xp: Library | None) -> int:
        return 0 if self.featureless or topology is None else self._schedule(topology, xp).scratch

    def run(self, topology: Any, xp: Library, rows: Sequence[int], addresses: list[int], scratch: int) -> None:
        backend, stream = self._backend, xp.stream()
        if not backend.is_current():
            with backend.entered():
                return self.run(topology, xp, rows, addresses, scratch)
        if self.featureless or (topology is not None and not topology.complete):
            for address, size in self.to_clear(rows, addresses):
                backend.fill(address, 0, size, stream)
            if self.featureless:
                return
        operands = (rows[EDGE], *addresses, *self._scalars)
        steps = self._entry_steps(rows[EDGE]) if topology is None else self._schedule(topology, xp).steps
        for kernel, function, grid, form, plan, states in steps:
            if form is not None:
                form.read_on(stream)
                arguments = (*plan, 0 if states is None else scratch + states, scratch, *operands)
            elif kernel.driver == "sum_totals":
                arguments = scratch, *plan, addresses[self._slot["d_att"]]
            elif topology is None:
                arguments = operands
            else:
                targets = self._cleared_targets(kernel.driver, stream, rows[DST], addresses, scratch)
                arguments = (*topology.end_addresses(stream), rows[DST], *targets, *operands)
            if grid[0]:  # CuPy would run one block of an empty grid
                function(grid, _THREADS, arguments, stream=stream)

    def _entry_steps(self, rows: int) -> tuple[_Step, ...]:
        ((kernel, function),) = self._program((512, False), True)[1]
        blocks = min(divide_up(rows * self._problem.heads, BLOCK), _MOST_ENTRY_BLOCKS)
        return (_Step(kernel, function, (blocks, 1)),)

    def _cleared_targets(
        self, driver: str, stream: Any, rows: int, addresses: list[int], scratch: int
    ) -> tuple[int, int]:
        """Where an unsorted kernel finds its sums and counts, which are cleared if it adds to them."""
        size, sums, counts = rows * self._sum_bytes, 0, 0
        if driver == "scatter_count":
            counts = addresses[self._slot["count"]]
        elif driver in ("scatter_top", "scatter_mass"):
            sums = addresses[self._slot[driver.removeprefix("scatter_")]]
        elif driver != "by_edge":
            sums = scratch if planning.sums_apart(self.op, self._problem) else addresses[self._slot["out"]]
            counts = scratch + _aligned(size) if getattr(self.op, "reduce", None) == "mean" and size else 0
        if driver.startswith("scatter"):
            self._backend.fill(sums, 0xFF if driver == "scatter_top" else 0, size, stream)
            self._backend.fill(counts, 0, 4 * rows, stream)
        return sums, counts
