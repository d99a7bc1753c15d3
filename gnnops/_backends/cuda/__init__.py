"""The `cuda` back end: the kernels of `kernels_cu`, compiled and launched through CuPy."""

from __future__ import annotations

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.streams import Stream
from gnnops._backends.base import Backend, Launch
from gnnops._backends.cuda import sorting
from gnnops._backends.cuda.device import Device
from gnnops._backends.cuda.launch import CudaLaunch
from gnnops._backends.cuda.planning import BLOCK, divide_up
from gnnops._graph.edge_list import Range, Ranges, SortedEdges
from gnnops._graph.layout import Layout
from gnnops._operators.base import Operator
from gnnops._operators.declarations import Signature

_MOST_PACK_BLOCKS = 1024
_REPORT_WORDS = 4  # for each end; see pack.cu


def _range(words: list[int]) -> Range:
    most_negative, highest, has_highest, degree_bound = (word % 2**64 for word in words)
    return Range(-most_negative, highest if has_highest else -1, degree_bound or None)


class Cuda(Backend):
    name = "cuda"
    reads_row_order = True

    def __init__(self, index: int) -> None:
        self._device = Device(index)

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return CudaLaunch(self._device, op, signature)

    def pack(
        self, xp: Arrays, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        count, stream = dst.shape[0], xp.stream()
        assert stream is not None
        edges = xp.empty((2, count), "int32")
        if not count:
            return edges, (Range(degree_bound=0),) * 2 if read else None
        src, dst = None if src is None else xp.contiguous(src), xp.contiguous(dst)
        report = xp.empty((2, _REPORT_WORDS), "int64") if read else None
        variant = sorting.pack_variant(None if src is None else xp.dtype(src), xp.dtype(dst))
        source, target, packed, reported = (0 if x is None else xp.address(x) for x in (src, dst, edges, report))
        arguments = (source, target, count, *sizes, packed, reported)
        with self._device.entered():
            if read and count <= sorting.SMALL_EDGES:
                self._device.function(variant, "pack_small")((1,), (sorting.SMALL_BLOCK,), arguments, stream=stream)
            else:
                grid = (min(divide_up(count, BLOCK), _MOST_PACK_BLOCKS),)
                self._device.fill(reported, 0, 8 * 2 * _REPORT_WORDS, stream)
                self._device.function(variant, "pack")(grid, (BLOCK,), arguments, stream=stream)
        if report is None:
            return edges, None
        return edges, tuple(map(_range, report.tolist()))  # a wait: an index out of range has to raise

    def sort_scratch(self, layout: Layout) -> int:
        return sorting.scratch_bytes(layout)

    def sort(
        self, layout: Layout, src: int, dst: int, out: int, scratch: int, labels: int, stream: Stream | None
    ) -> None:
        with self._device.entered():
            for step in sorting.steps(layout, src, dst, out, scratch, labels):
                function = self._device.function(sorting.SORT, step.name)
                function((step.blocks,), (step.threads,), step.arguments, stream=stream)

    def vote(self, xp: Arrays, edges: SortedEdges, labels: Array, round: int) -> Array:
        layout = edges.layout
        chosen = xp.empty((layout.rows,), "int32")
        if layout.rows:
            _, _, _, indptr, indices, _ = layout.addresses(edges.address)
            grid = (divide_up(32 * layout.rows, BLOCK),)  # a warp for each row
            arguments = (layout.rows, layout.columns, indptr, indices, xp.address(labels), xp.address(chosen), round)
            self._device.function(sorting.SORT, "vote")(grid, (BLOCK,), arguments, stream=xp.stream())
        return chosen
