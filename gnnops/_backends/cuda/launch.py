"""Launching an operator's kernels on the caller's stream. Nothing here waits for the device."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gnnops._arrays.dtypes import ITEMSIZE, accumulator
from gnnops._arrays.streams import Stream
from gnnops._backends.base import GraphAt, Launch, Schedule, SortedAt
from gnnops._backends.cuda import padding, planning, runtime
from gnnops._backends.cuda.device import Device
from gnnops._backends.cuda.planning import BLOCK, Driver, Geometry, Kernel, divide_up
from gnnops._backends.problem import Problem
from gnnops._operators.base import Operator
from gnnops._operators.declarations import EDGE, Signature, row_counts
from gnnops._structure.layout import piece_length
from gnnops._structure.structure import Sizes

_THREADS = (BLOCK,)
_MOST_SPLIT_BLOCKS = 256
_MOST_ENTRY_BLOCKS = 16384

# A run's addresses are those of its operands, then its scratch, then a null.
_SCRATCH, _NULL = -2, -1


class _Place(NamedTuple):
    """An address that is known only when the kernels run: an offset from one of the run's addresses."""

    base: int = _NULL
    offset: int = 0


class _Fill(NamedTuple):
    place: _Place
    byte: int
    size: int


class _KernelCall(NamedTuple):
    """One launch. Its arguments are `fixed`, then `places`, then the operands."""

    kernel: Kernel
    grid: tuple[int, int]
    fixed: tuple[int, ...] = ()
    places: tuple[_Place, ...] = ()
    #: What is set beforehand.
    fills: tuple[_Fill, ...] = ()
    #: Bytes of scratch.
    scratch: int = 0


class _Padding(NamedTuple):
    """A launch that copies the input at `position` to the scratch, where the steps then read it."""

    kernel: str
    position: int
    packs: int
    offset: int


class _Choice(NamedTuple):
    """What a graph's size and strategy decide about the compiled code."""

    pass_bytes: int = planning.WHOLE_PASS
    gas: bool = False
    padded: bool = False


def _aligned(size: int) -> int:
    return divide_up(size, 256) * 256


class CudaLaunch(Launch):
    def __init__(self, device: Device, op: Operator, signature: Signature) -> None:
        super().__init__(op, signature)
        self._device, self._problem = device, Problem.of(op, signature)
        self._kernels = {gas: planning.kernels(self._problem, gas) for gas in (False, True)}
        wide = accumulator(self._problem.dtype)
        # A Python float would arrive as a double, whatever the parameter's type.
        self._scalars = *op.lengths(signature).values(), *map(np.dtype(wide).type, op.scalars().values())
        self._real_bytes = ITEMSIZE[wide]
        positions = [self.positions.get(name, _NULL) for name in (*op.input_names, *op.output_names)]
        self._operands = operator.itemgetter(*positions) if len(positions) > 1 else operator.itemgetter(slice(1))
        self._functions: dict[_Choice, dict[str, planning.Function]] = {}

    def directions(self, gas: bool) -> frozenset[bool]:
        return frozenset(kernel.step.transposed for kernel in self._kernels[gas] if kernel.step.sorted)

    def scratch_bound(self, sizes: Sizes) -> int:
        if self.featureless:
            return 0
        nowhere = tuple(SortedAt(sizes.layout("cuda", transposed), 0) for transposed in (False, True))
        graph, rows = GraphAt(sizes, 0, 0, nowhere), row_counts(sizes, ())
        return self._paddings(graph, rows, list(self._steps(graph, rows)))[1]

    def schedule(self, graph: GraphAt | None, rows: Sequence[int]) -> Schedule:
        device, scalars, operands_of = self._device, self._scalars, self._operands
        cleared = self.to_clear(graph, rows)
        steps = [] if self.featureless else list(self._steps(graph, rows))
        functions = self._compiled(graph) if steps else {}
        paddings, scratch_bytes = self._paddings(graph, rows, steps) if steps else ([], 0)

        result_bytes = [self.span(name, rows).size for name in self.outputs]
        heeds_alarm = bool(self.op.differentiable)  # any other operator's results are constants that a graph keeps

        def run(addresses: list[int], scratch: int, stream: Stream | None) -> None:
            assert stream is not None
            if not device.is_current():
                with device.entered():
                    return run(addresses, scratch, stream)
            at = [*addresses, scratch, 0]
            alarm = device.watch.before_launch(stream) if device.watch else 0
            for position, size in cleared:
                device.fill(at[position], 0, size, stream)
            for name, position, packs, offset in paddings:
                arguments = packs, at[position], scratch + offset
                functions[name]((divide_up(packs, BLOCK),), _THREADS, arguments, stream=stream)
                at[position] = scratch + offset
            operands = (alarm if heeds_alarm else 0, *result_bytes, rows[EDGE], *operands_of(at), *scalars)
            for kernel, grid, fixed, places, fills, _ in steps:
                for (base, offset), byte, size in fills:
                    device.fill(at[base] + offset, byte, size, stream)
                if grid[0]:  # CuPy would run one block of an empty grid
                    late = [at[base] + offset for base, offset in places]
                    functions[kernel.name](grid, _THREADS, (*fixed, *late, *operands), stream=stream)

        return Schedule(run, scratch_bytes)

    def _choice(self, graph: GraphAt | None) -> _Choice:
        if graph is None:
            return _Choice()
        num_src, num_dst, edges, gas = graph.sizes
        whole = gas or graph.clustered
        pass_bytes = planning.pass_bytes(self._problem, num_src, num_dst, edges, self._device.l2_bytes, whole)
        return _Choice(pass_bytes, gas, padding.pays(self._problem, graph.sizes))

    def _copies(self, choice: _Choice) -> tuple[padding.Copy, ...]:
        return padding.copies(self._problem) if choice.padded else ()

    def _compiled(self, graph: GraphAt | None) -> dict[str, planning.Function]:
        choice = self._choice(graph)
        if choice not in self._functions:
            runtime.warn_of_wide_heads(self._problem)
            geometry, copies = Geometry.of(self._problem, choice.pass_bytes, choice.padded), self._copies(choice)

            def compiled(problem: Problem) -> dict[str, planning.Function]:
                kernels = planning.kernels(problem, choice.gas)
                variant = planning.variant(problem, geometry, kernels, copies)
                names = [*(kernel.name for kernel in kernels), *(copy.kernel for copy in copies)]
                return {name: self._device.function(variant, name) for name in names}

            def local_bytes(problem: Problem) -> int:
                return compiled(problem)[self._kernels[choice.gas][0].name].local_size_bytes

            self._functions[choice] = compiled(planning.without_spills(self._problem, local_bytes))
        return self._functions[choice]

    def _paddings(
        self, graph: GraphAt | None, rows: Sequence[int], steps: list[_KernelCall]
    ) -> tuple[list[_Padding], int]:
        """The copies, which lie in the scratch after what the steps use; and the bytes of all the scratch."""
        paddings, used = [], max(step.scratch for step in steps)
        for copy in self._copies(self._choice(graph)):
            packs, offset = rows[copy.rows] * self._problem.heads * copy.packs, _aligned(used)
            paddings.append(_Padding(copy.kernel, self.positions[copy.name], packs, offset))
            used = offset + packs * padding.PACK_BYTES
        return paddings, used

    def _steps(self, graph: GraphAt | None, rows: Sequence[int]) -> Iterator[_KernelCall]:
        pass_bytes, gas, padded = self._choice(graph)
        geometry = Geometry.of(self._problem, pass_bytes, padded)
        for kernel in self._kernels[gas]:
            if graph is None:
                blocks = min(divide_up(rows[EDGE] * self._problem.heads, BLOCK), _MOST_ENTRY_BLOCKS)
                yield _KernelCall(kernel, (blocks, 1))
            elif kernel.step.sorted:
                edges = graph.sorted[kernel.step.transposed]
                assert edges is not None
                yield self._sorted_step(kernel, geometry, edges, graph.clustered)
            else:
                yield self._unsorted_step(kernel, geometry, graph, rows)

    def _sorted_step(self, kernel: Kernel, geometry: Geometry, edges: SortedAt, clustered: bool) -> _KernelCall:
        """The scratch holds each block's total, and then each piece's state."""
        step, layout = kernel.step, edges.layout
        columns = self._problem.total_columns
        teams = planning.Teams.of(layout, geometry.lanes, clustered)
        item_blocks = planning.item_blocks(layout, teams, geometry.groups, step.total is not None)
        if kernel.driver is Driver.SUM_TOTALS:
            return _KernelCall(kernel, (divide_up(columns, 32), 1), (item_blocks,), (_Place(_SCRATCH),))
        total_bytes = _aligned(item_blocks * columns * self._real_bytes) if step.total else 0
        pieces = layout.slots if edges.has_long_row and step.merges and kernel.driver is not Driver.BY_ROW else 0
        blocks = {
            Driver.BY_ITEM: item_blocks,
            Driver.BY_SPLIT_ROW: min(pieces, _MOST_SPLIT_BLOCKS),
            Driver.BY_ROW: divide_up(layout.rows, geometry.groups),
        }
        plan = *layout.addresses(edges.address), *teams.ends(edges.address), piece_length(layout.edges)
        states = _Place(_SCRATCH, total_bytes) if pieces else _Place()
        scratch = total_bytes + pieces * geometry.tiles * geometry.lanes * geometry.state_bytes
        return _KernelCall(
            kernel, (blocks[kernel.driver], geometry.tiles), plan, (states, _Place(_SCRATCH)), (), scratch
        )

    def _unsorted_step(self, kernel: Kernel, geometry: Geometry, graph: GraphAt, rows: Sequence[int]) -> _KernelCall:
        """Unless sums go straight into an output, the scratch holds them, and then each row's count."""
        step, sizes = kernel.step, graph.sizes
        fixed = (graph.dst, graph.src, sizes.num_src) if step.transposed else (graph.src, graph.dst, sizes.num_dst)
        row_count = fixed[-1]
        edge_grid = divide_up(sizes.num_edges, geometry.groups), geometry.tiles
        if kernel.driver is Driver.BY_EDGE:
            spans = ((self.span(name, rows), byte) for name, byte in step.fills)
            fills = tuple(_Fill(_Place(span.position), byte, span.size) for span, byte in spans)
            return _KernelCall(kernel, edge_grid, fixed, (_Place(), _Place()), fills)
        columns = self._problem.heads * self._problem.value_width
        sum_bytes = step.state_vectors * row_count * columns * self._real_bytes
        count_bytes = 4 * row_count if step.reads_count else 0
        sums = _Place(self.positions[step.scatter_into] if step.scatter_into else _SCRATCH)
        counts = _Place(_SCRATCH, _aligned(sum_bytes)) if count_bytes else _Place()
        if kernel.driver is Driver.SCATTER_SUMS:
            fills = _Fill(sums, 0, sum_bytes), _Fill(counts, 0, count_bytes)
            scratch = 0 if step.scatter_into else _aligned(sum_bytes) + count_bytes
            return _KernelCall(kernel, edge_grid, fixed, (sums, counts), fills, scratch)
        return _KernelCall(kernel, (divide_up(row_count, geometry.groups), geometry.tiles), fixed, (sums, counts))
