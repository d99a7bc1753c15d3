"""The gather limit on a GPU: a kernel that only reads the rows that an operator reads, in the same order.

Every thread has the same work, rows are padded beforehand to 16 bytes, and no result is written.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._backends.cuda import runtime
from gnnops._backends.cuda.planning import BLOCK, NARROW_PASS, WHOLE_PASS, divide_up
from gnnops._backends.variant import Variant
from gnnops._bench.cases import LIMIT, Contender, Entry, WrongResult
from gnnops._bench.inputs.edges import to_host
from gnnops._bench.inputs.problem import Problem

_WORD_BYTES, _IN_FLIGHT = 16, 4
#: As many blocks as a multiprocessor holds.
_RESIDENT_BLOCKS = 8


def contenders(problem: Problem) -> Iterator[Contender]:
    for pass_bytes in (NARROW_PASS, WHOLE_PASS):
        yield Contender(LIMIT, partial(_entry, problem, pass_bytes), f"{pass_bytes} bytes a pass")


def variant(words: int, slice_words: int) -> Variant:
    defines = ("BLOCK", BLOCK), ("WORDS", words), ("SLICE", slice_words), ("IN_FLIGHT", _IN_FLIGHT)
    return Variant("gather", (Path(__file__).with_name("gather.cu"),), defines)


def _gather(xp: Any, rows: Any, indices: Any, pass_bytes: int) -> Callable[[], Any]:
    """A function that gives each warp's checksum, as the bits of a float32. `rows` are of uint32."""
    words, device = rows.shape[1] * 4 // _WORD_BYTES, xp.cuda.Device()
    slice_words = min(words, pass_bytes // _WORD_BYTES)
    kernel = runtime.kernel(variant(words, slice_words), "gather", device.id)
    needed = divide_up(len(indices), BLOCK // slice_words * _IN_FLIGHT)
    grid = min(needed, _RESIDENT_BLOCKS * device.attributes["MultiProcessorCount"]), divide_up(words, slice_words)
    sums = xp.empty(grid[0] * grid[1] * BLOCK // 32, "float32")

    def run() -> Any:
        arguments = rows.data.ptr, indices.data.ptr, len(indices), sums.data.ptr
        kernel(grid, (BLOCK,), arguments, stream=xp.cuda.get_current_stream())
        return sums

    return run


def _entry(problem: Problem, pass_bytes: int) -> Entry:
    xp, case, gathers, checksums = problem.xp, problem.case, [], []
    words = divide_up((case.heads or 1) * (case.width or 1) * ITEMSIZE[case.dtype], _WORD_BYTES)
    rng = np.random.default_rng(problem.edges.seed)
    for _, csr in problem.gathered():
        rows = rng.integers(2**32, size=(problem.edges.num_nodes, words * _WORD_BYTES // 4), dtype=np.uint32)
        gathers.append(_gather(xp, xp.asarray(rows), csr.indices, pass_bytes))
        checksums.append(int(rows.sum(1, np.uint32)[to_host(csr.indices)].sum(dtype=np.uint32)))

    def run() -> list[Any]:
        return [gather() for gather in gathers]

    def verify(results: list[Any]) -> None:
        found = [int(to_host(sums).view(np.uint32).sum(dtype=np.uint32)) for sums in results]
        if found != checksums:
            raise WrongResult(f"the rows that were read have the checksums {found}; expected {checksums}")

    return Entry(run, run, verify)
