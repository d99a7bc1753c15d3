"""The `cuda` back end: the kernels of `kernels_cu`, compiled and launched through CuPy."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from gnnops._backends.base import Backend, Launch, Ranges
from gnnops._backends.cuda import planning, runtime, sorting
from gnnops._backends.cuda.launch import CudaLaunch
from gnnops._backends.cuda.planning import BLOCK, divide_up

if TYPE_CHECKING:
    from gnnops._backends.layout import Layout
    from gnnops._library import Array, Library
    from gnnops._operators.base import Operator, Signature
    from gnnops._topology import Form


class Cuda(Backend):
    name = "cuda"

    def __init__(self, index: int) -> None:
        runtime.check_device(index)
        self.index, self._cuda = index, runtime.import_cupy().cuda

    @functools.cached_property
    def l2_bytes(self) -> int:
        return self._cuda.Device(self.index).attributes["L2CacheSize"]

    def is_current(self) -> bool:
        return self._cuda.runtime.getDevice() == self.index

    def entered(self) -> contextlib.AbstractContextManager[Any]:
        return self._cuda.Device(self.index)

    def fill(self, address: int, byte: int, size: int, stream: Any) -> None:
        if address and size:
            self._cuda.runtime.memsetAsync(address, byte, size, stream.ptr)

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return CudaLaunch(self, op, signature)

    def needs_forms(self, op: Operator, gas: bool) -> bool:
        return not planning.scatters(op, gas) and super().needs_forms(op, gas)

    def pack(
        self, xp: Library, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        count, stream = dst.shape[0], xp.stream()
        edges = xp.empty((2, count), "int32")
        if not count:
            return edges, ((0, -1), (0, -1)) if read else None
        src, dst = None if src is None else xp.contiguous(src), xp.contiguous(dst)
        ranges = xp.empty((6,), "int64") if read else None
        variant = sorting.pack_variant(None if src is None else xp.dtype(src), xp.dtype(dst))
        source, target, packed, report = (0 if x is None else xp.address(x) for x in (src, dst, edges, ranges))
        with self.entered():
            self.fill(report, 0, 48, stream)
            grid, arguments = (
                (min(divide_up(count, BLOCK), 1024),),
                (source, target, count, *sizes, packed, report),
            )
            runtime.kernel(variant, "pack", self.index)(grid, (BLOCK,), arguments, stream=stream)
        if ranges is None:
            return edges, None
        found = [size % 2**64 for size in ranges.tolist()]  # a wait: an index out of range has to raise
        return edges, tuple((-found[at], found[at + 1] if found[at + 2] else -1) for at in (0, 3))

    def sort_scratch(self, layout: Layout) -> int:
        return sorting.scratch_bytes(layout)

    def sort(self, layout: Layout, src: int, dst: int, form: int, scratch: int, labels: int, stream: Any) -> None:
        with self.entered():
            for step in sorting.steps(layout, src, dst, form, scratch, labels):
                function = runtime.kernel(sorting.SORT, step.name, self.index)
                function((step.blocks,), (step.threads,), step.arguments, stream=stream)

    def vote(self, xp: Library, form: Form, labels: Array, round: int) -> Array:
        layout = form.layout
        chosen = xp.empty((layout.rows,), "int32")
        if layout.rows:
            indptr, indices = layout.addresses(form.address)[3:5]
            arrays = indptr, indices, xp.address(labels), xp.address(chosen)
            grid, arguments = (
                (divide_up(32 * layout.rows, BLOCK),),
                (layout.rows, layout.columns, *arrays, round),
            )
            runtime.kernel(sorting.SORT, "vote", self.index)(grid, (BLOCK,), arguments, stream=xp.stream())
        return chosen
