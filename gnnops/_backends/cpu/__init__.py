"""The `cpu` back end: the shared operators, compiled for this processor's vector instructions."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gnnops._backends import compiler, threads
from gnnops._backends.base import HostBackend, Launch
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
        if self.featureless or (topology is not None and not topology.complete):
            for address, size in self.to_clear(rows, addresses):
                ctypes.memset(address, 0, size)
            if self.featureless:
                return
        if max(rows) >= self._large_rows:
            for address, size in self.spans(rows, addresses, self.op.outputs):
                pages.ask_for_huge(address, size)
        graph: tuple[int, ...] = (0, 0) if topology is None else topology.end_addresses(None)
        for transposed, used in enumerate(self._directions):
            if used:
                form = topology.form(xp, bool(transposed))
                graph += form.layout.addresses(form.address)
            else:
                graph += _NO_ROWS
        staged = staged_bytes(self._problem, rows[SRC], rows[EDGE])
        function = self._functions.get(staged)
        if function is None:
            function = self._functions[staged] = _library(variant(self.op, self._problem, staged)).run
        if not function(self._pack(threads.requested(), rows[SRC], *graph, rows[EDGE], *addresses, *self._scalars)):
            raise MemoryError(f"gnnops could not allocate working space for {self._problem.name}")


@functools.cache
def _sorting() -> ctypes.CDLL:
    library = _library(Variant("sort", (_HERE / "threads.h", FOLDER / "vote.h", _HERE / "sort.cpp")))
    for function, count in ((library.sort, 8), (library.vote, 8), (library.thread_count, 1)):
        function.argtypes = [ctypes.c_int64] * count
    return library


class Cpu(HostBackend):
    name = "cpu"

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return _Launch(op, signature)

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
