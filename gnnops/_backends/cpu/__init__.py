"""The `cpu` back end: the shared operators, compiled for this processor's vector instructions."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.streams import Stream
from gnnops._backends import compiler, threads
from gnnops._backends.base import HostBackend, Launch
from gnnops._backends.cpu import join
from gnnops._backends.cpu.launch import HERE, CpuLaunch, load
from gnnops._backends.variant import Variant
from gnnops._operators.base import Operator
from gnnops._operators.declarations import Signature
from gnnops._structure.edge_list import EdgeList, Range, Ranges, SortedEdges, SortJob
from gnnops._structure.topology import Topology
from gnnops.kernels_cu import FOLDER

_COMPILED_INDICES = (np.dtype("int64"), np.dtype("int32"))


@functools.cache
def _sorting() -> ctypes.CDLL:
    library = load(Variant("sort", (HERE / "threads.h", FOLDER / "vote.h", HERE / "sort.cpp")))
    for function, count in ((library.sort, 8), (library.vote, 8), (library.thread_count, 1), (library.pack, 6)):
        function.argtypes = [ctypes.c_int64] * count
    return library


class Cpu(HostBackend):
    name = "cpu"

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return CpuLaunch(op, signature)

    def pack(
        self, xp: Arrays, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        """Compiled code copies int32 and int64 indices. Other types, and indices out of range, go to NumPy."""
        if dst.dtype in _COMPILED_INDICES and len(dst) and (src is None or src.dtype == dst.dtype):
            src, dst = None if src is None else xp.contiguous(src), xp.contiguous(dst)
            edges, highest = xp.empty((2, len(dst)), "int32"), (ctypes.c_int64 * 2)()
            ends = 0 if src is None else xp.address(src), xp.address(dst)
            _sorting().pack(*ends, len(dst), dst.itemsize, xp.address(edges), ctypes.addressof(highest))
            if 0 <= highest[0] < sizes[0] and 0 <= highest[1] < sizes[1]:
                return edges, (Range(0, -1 if src is None else highest[0]), Range(0, highest[1]))
        return super().pack(xp, src, dst, sizes, read)

    def sort(self, jobs: Sequence[SortJob], stream: Stream | None) -> None:
        ((layout, src, dst, out, _, labels, _),) = jobs
        if not _sorting().sort(layout.rows, layout.columns, layout.edges, src, dst, out, labels, threads.requested()):
            raise MemoryError(f"gnnops could not allocate working space to sort {layout.edges} edges")

    def join(self, members: Sequence[Topology]) -> EdgeList:
        return join.join(self, members)

    def vote(self, xp: Arrays, edges: SortedEdges, labels: Array, round: int) -> Array:
        layout = edges.layout
        chosen = xp.empty((layout.rows,), "int32")
        _, _, _, indptr, indices, _ = layout.addresses(edges.address)
        addresses = indptr, indices, xp.address(labels), xp.address(chosen)
        _sorting().vote(layout.rows, layout.columns, *addresses, round, threads.requested())
        return chosen

    def threads(self) -> int:
        return _sorting().thread_count(threads.requested())

    def describe(self) -> dict[str, object]:
        tools = compiler.toolchain()
        return {
            "compiler": tools.version,
            "threads": self.threads(),
            "kernel_cache": str(compiler.cache_folder()),
        }
