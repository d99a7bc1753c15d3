"""The `cpu` back end: the shared operators, compiled for this processor's vector instructions."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnops._backends import compiler, threads
from gnnops._backends.base import HostBackend, Launch, Ranges, Runner
from gnnops._backends.cpu import pages
from gnnops._backends.cpu.tuning import staged_bytes
from gnnops._dtypes import accumulator
from gnnops._operators.base import EDGE, SRC
from gnnops.kernels_cu._variant import FOLDER, Problem, Variant, struct_name

if TYPE_CHECKING:
    from gnnops._backends.layout import Layout
    from gnnops._library import Array, Library
    from gnnops._operators.base import Operator, Signature
    from gnnops._topology import Form

_HERE = Path(__file__).parent
_NO_ROWS = (0,) * 6
_PLAIN_INDICES = (np.dtype("int64"), np.dtype("int32"))


def variant(op: Operator, problem: Problem, staged: int) -> Variant:
    operands, _, *operators, traversal = problem.files(_HERE / "vectors.h", _HERE / "traverse.h")
    files = operands, _HERE / "threads.h", _HERE / "vectors.h", _HERE / "tiles.h", *operators, traversal
    calls = (
        f"by_{'item' if step.sorted else 'edge'}<{struct_name(step.name)}>(call, {int(step.transposed)})"
        for step in op.passes()
    )
    entry = "by_entry(call)" if op.kernel == "dropout" else " && ".join(calls)
    defines = ("STORED", problem.dtype), ("STAGED_BYTES", staged)
    return Variant(problem.name, files, (*problem.defines, *defines), (f"ENTRY({entry})",))


@functools.cache
def _library(variant: Variant) -> ctypes.CDLL:
    return compiler.load(variant.source(), variant.name)


class _Launch(Launch):
    def __init__(self, op: Operator, signature: Signature) -> None:
        super().__init__(op, signature)
        self._problem = Problem.of(op, signature)
        self._scalars = op.scalars(signature)
        self._directions = [any(s.sorted and s.transposed == t for s in op.passes()) for t in (False, True)]
        real = "d" if accumulator(self._problem.dtype) == "float64" else "f"
        # The layout of `Call` in traverse.h.
        self._pack = struct.Struct(f"{17 + len(op.inputs) + len(op.outputs)}q{len(self._scalars)}{real}0q").pack
        self._large_rows = pages.LARGE // max(*self.row_bytes, 1)
        self._functions: dict[int, Any] = {}

    def run(self, topology: Any, xp: Library, rows: Sequence[int], addresses: list[int], scratch: int) -> None:
        self.on(topology, xp, rows)(addresses, scratch)

    def on(self, topology: Any, xp: Library, rows: Sequence[int]) -> Runner:
        clears = self.featureless or (topology is not None and not topology.complete)
        large = max(rows) >= self._large_rows
        graph: tuple[int, ...] = (rows[SRC], *((0, 0) if topology is None else topology.end_addresses(None)))
        for transposed, used in enumerate(self._directions):
            form = topology.form(xp, bool(transposed)) if used else None
            graph += form.layout.addresses(form.address) if form else _NO_ROWS
        graph += (rows[EDGE],)
        staged = staged_bytes(self._problem, rows[SRC], rows[EDGE])
        if staged not in self._functions and not self.featureless:
            self._functions[staged] = _library(variant(self.op, self._problem, staged)).run
        function, pack, scalars = self._functions.get(staged), self._pack, self._scalars

        def run(addresses: list[int], scratch: int) -> None:
            if large:
                for address, size in self.spans(rows, addresses, self.op.outputs):
                    pages.ask_for_huge(address, size)
            if clears:
                for address, size in self.to_clear(rows, addresses):
                    ctypes.memset(address, 0, size)
            if function and not function(pack(threads.requested(), *graph, *addresses, *scalars)):
                raise MemoryError(f"gnnops could not allocate working space for {self._problem.name}")

        return run


@functools.cache
def _sorting() -> ctypes.CDLL:
    library = _library(Variant("sort", (_HERE / "threads.h", FOLDER / "vote.h", _HERE / "sort.cpp")))
    for function, count in ((library.sort, 8), (library.vote, 8), (library.thread_count, 1), (library.pack, 6)):
        function.argtypes = [ctypes.c_int64] * count
    return library


class Cpu(HostBackend):
    name = "cpu"

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return _Launch(op, signature)

    def pack(
        self, xp: Library, src: Array, dst: Array, sizes: tuple[int, int], read: bool
    ) -> tuple[Array, Ranges | None]:
        """One compiled sweep for the usual types. NumPy's six serve the others, and find what is out of range."""
        if dst.dtype in _PLAIN_INDICES and len(dst) and (src is None or src.dtype == dst.dtype):
            src, dst = None if src is None else xp.contiguous(src), xp.contiguous(dst)
            edges, highest = xp.empty((2, len(dst)), "int32"), (ctypes.c_int64 * 2)()
            ends = 0 if src is None else xp.address(src), xp.address(dst)
            _sorting().pack(*ends, len(dst), dst.itemsize, xp.address(edges), ctypes.addressof(highest))
            if 0 <= highest[0] < sizes[0] and 0 <= highest[1] < sizes[1]:
                return edges, ((0, -1 if src is None else highest[0]), (0, highest[1]))
        return super().pack(xp, src, dst, sizes, read)

    def sort(self, layout: Layout, src: int, dst: int, form: int, scratch: int, labels: int, stream: Any) -> None:
        if not _sorting().sort(layout.rows, layout.columns, layout.edges, src, dst, form, labels, threads.requested()):
            raise MemoryError(f"gnnops could not allocate working space to sort {layout.edges} edges")

    def vote(self, xp: Library, form: Form, labels: Array, round: int) -> Array:
        layout = form.layout
        chosen = xp.empty((layout.rows,), "int32")
        addresses = *layout.addresses(form.address)[3:5], xp.address(labels), xp.address(chosen)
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
