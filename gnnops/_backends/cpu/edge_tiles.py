"""Kernels and matrix products that take the edges one tile at a time. `edge_tiles.cpp` runs them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnnops._backends import threads
from gnnops._backends.cpu import linear, pages
from gnnops._backends.cpu.launch import HERE, CpuLaunch, load
from gnnops._backends.variant import Variant

#: A multiple of the rows that a product takes at once. At width 128, an array of a tile then fills 48 KiB.
TILE_EDGES = 96
#: Each part has its own copy of every sum over all edges, and one thread runs it.
_PART_EDGES, _MOST_PARTS = 1024, 64


class Word(NamedTuple):
    """An argument of a stage. The first five fields are those of the C++."""

    constant: int = 0
    by_first_edge: int = 0
    by_edge_count: int = 0
    by_part: int = 0
    by_scratch: int = 0
    #: Which of the addresses that `Stages.run` is given is added to it.
    array: int | None = None


class Stage(NamedTuple):
    function: Any
    words: Sequence[Word]


@functools.cache
def _driver() -> ctypes.CDLL:
    library = load(Variant("edge_tiles", (HERE / "threads.h", HERE / "edge_tiles.cpp")))
    library.run_tiles.argtypes = [ctypes.c_int64] * 12
    return library


def _parts_of(edges: int) -> int:
    """A power of two, which the usual numbers of threads share evenly."""
    return min(1 << (max(edges - 1, 0) // _PART_EDGES).bit_length(), _MOST_PARTS)


def kernel(launch: CpuLaunch, src: Word, dst: Word, operands: Sequence[Word]) -> Stage:
    """A kernel that takes the edges in the caller's order."""
    words = launch.unsorted_words(src, dst, Word(by_edge_count=1), operands)
    return Stage(launch.unsorted_function(), [word if isinstance(word, Word) else Word(word) for word in words])


def product(x: Word, matrix: Word, out: Word, rows: int, depth: int, width: int, dtype: str) -> Stage:
    """`out = x @ matrix`, where each edge has `rows` rows of `depth` in `x`."""
    return Stage(linear.library(width, dtype).multiply_tile, [x, Word(depth), matrix, out, Word(by_edge_count=rows)])


def outer_sum(a: Word, b: Word, sums: Word, rows: int, depth: int, width: int, dtype: str) -> Stage:
    """`sums += a.T @ b`. With a `depth` of 0 it adds the sum of the rows of `b`."""
    return Stage(linear.library(width, dtype).add_tile_products, [a, Word(depth), b, sums, Word(by_edge_count=rows)])


def clear(place: Word, bytes_for_each_edge: int) -> Stage:
    return Stage(_driver().clear, [place, Word(by_edge_count=bytes_for_each_edge)])


class Stages:
    """`total_count` is the number of sums over all edges. Their array comes after the addresses that `run` is given."""

    def __init__(self, stages: Sequence[Stage], scratch_bytes: int, total_count: int, dtype: str) -> None:
        words = [word for stage in stages for word in stage.words]
        addresses = (ctypes.cast(stage.function, ctypes.c_void_p).value for stage in stages)
        self._stages = np.array([(at, len(stage.words)) for at, stage in zip(addresses, stages)], np.int64)
        self._words = np.array([word[:5] for word in words], np.int64)
        self._arrays = np.array([-1 if word.array is None else word.array for word in words])
        self._scratch_bytes, self._total_count, self._dtype = scratch_bytes, total_count, dtype

    def run(self, addresses: Sequence[int], edges: int) -> np.ndarray:
        """Gives the sums."""
        parts = _parts_of(edges)
        totals = pages.aligned((parts, self._total_count), self._dtype)
        words = self._words.copy()
        words[:, 0] += np.array([*addresses, totals.ctypes.data, 0], np.int64)[self._arrays]
        tables = self._stages.ctypes.data, len(self._stages), words.ctypes.data, len(words)
        sizes = edges, TILE_EDGES, parts, self._scratch_bytes
        sums = totals.ctypes.data, self._total_count, totals.itemsize
        if not _driver().run_tiles(*tables, *sizes, *sums, threads.requested()):
            raise MemoryError("gnnops could not allocate working space for a tile of edges")
        return totals[0].copy()
