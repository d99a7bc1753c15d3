"""The `cuda` back end: the kernels of `kernels_cu`, compiled and launched through CuPy."""

from __future__ import annotations

from collections.abc import Sequence

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.streams import Stream
from gnnops._backends.base import Backend, Launch
from gnnops._backends.cuda import policy, sorting
from gnnops._backends.cuda.device import Device
from gnnops._backends.cuda.launch import CudaLaunch
from gnnops._backends.cuda.planning import BLOCK, divide_up
from gnnops._backends.cuda.watch import Watch
from gnnops._operators.base import Operator
from gnnops._operators.declarations import Signature
from gnnops._structure.edge_list import Packed, SortedEdges, SortJob
from gnnops._structure.layout import Layout


class Cuda(Backend):
    name = "cuda"
    reads_row_order = True

    def __init__(self, index: int) -> None:
        self._device = Device(index)

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return CudaLaunch(self._device, op, signature)

    def watch(self, xp: Arrays) -> Watch:
        if self._device.watch is None:
            self._device.watch = Watch(xp, self._device.index)
        return self._device.watch

    def pack(self, xp: Arrays, src: Array, dst: Array, sizes: tuple[int, int], read: bool) -> Packed:
        return self.pack_all(xp, [(src, dst)], sizes, read)[0]

    def pack_all(
        self, xp: Arrays, lists: Sequence[tuple[Array, Array]], sizes: tuple[int, int], read: bool
    ) -> list[Packed]:
        with self._device.entered():
            return sorting.pack(self._device, xp, lists, sizes, read)

    def sorts_both_directions(self, edges: int, sizes: tuple[int, int]) -> bool:
        return policy.sorts_both_directions(edges, *sizes)

    def sort_scratch(self, layout: Layout) -> int:
        return sorting.scratch_bytes(layout)

    def sort(self, jobs: Sequence[SortJob], stream: Stream | None) -> None:
        with self._device.entered():
            sorting.sort(self._device, jobs, stream)

    def vote(self, xp: Arrays, edges: SortedEdges, labels: Array, round: int) -> Array:
        layout = edges.layout
        chosen = xp.empty((layout.rows,), "int32")
        if layout.rows:
            _, _, _, indptr, indices, _ = layout.addresses(edges.address)
            grid = (divide_up(32 * layout.rows, BLOCK),)  # a warp for each row
            arguments = (layout.rows, layout.columns, indptr, indices, xp.address(labels), xp.address(chosen), round)
            self._device.function(sorting.SORT, "vote")(grid, (BLOCK,), arguments, stream=xp.stream())
        return chosen
