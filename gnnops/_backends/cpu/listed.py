"""Sums over a small graph's edges as they are listed. Building and sorting a `Graph` would take longer."""

from __future__ import annotations

import ctypes
import enum
import functools

import numpy as np

from gnnops._backends import threads
from gnnops._backends.cpu.launch import HERE, load
from gnnops._backends.variant import Variant

#: Of a row, which the kernel keeps in registers.
WIDEST = 256
_C_TYPES = {"float32": "float", "float64": "double"}
#: The bytes of `List` in listed.cpp before its edges.
_HEADER = 16
#: `Edge` in listed.cpp.
_EDGE = {dtype: np.dtype([("ends", np.int32, 2), ("weight", dtype)]) for dtype in _C_TYPES}


class Scaling(enum.IntEnum):
    """How edges are weighted. `GCN` also leaves each node exactly one loop."""

    SUM = 0
    MEAN = 1
    GCN = 2


@functools.cache
def _library(dtype: str, width: int) -> ctypes.CDLL:
    defines = ("REAL", _C_TYPES[dtype]), ("WIDTH", width)
    library = load(Variant("listed", (HERE / "threads.h", HERE / "listed.cpp"), defines))
    word = ctypes.c_int64
    library.list_edges.argtypes = [*[word] * 7, ctypes.c_double, word, word, word]
    library.sum_edges.argtypes = [word] * 7
    return library


class ListedEdges:
    """A private copy of some edges, each with its weight.

    Args:
        src, dst: the addresses of int64 indices, `stride` entries apart.
        sizes: the numbers of sources and of targets.
        own_weight: of each target's own row, on a square graph. Under `GCN`, of a loop that the edges lack.
        weights: the address of a weight for each edge, or 0.

    Raises `ValueError` if an index is out of range, a degree is negative, or there is no memory to count the degrees.
    """

    def __init__(
        self,
        src: int,
        dst: int,
        stride: int,
        count: int,
        sizes: tuple[int, int],
        scaling: Scaling,
        own_weight: float,
        weights: int,
        dtype: str,
    ) -> None:
        self.sizes, self.dtype = sizes, dtype
        self.has_own = scaling is Scaling.GCN or own_weight != 0
        own_start = _HEADER + count * _EDGE[dtype].itemsize
        self._memory = np.empty(own_start + 8 * sizes[1] + 1, np.uint8)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory.data))
        self._own = self._start + own_start
        self._count = _library(dtype, 1).list_edges(
            src, dst, stride, count, *sizes, scaling, own_weight, weights, self._start, self._own
        )
        if self._count < 0:
            raise ValueError("the edges cannot be listed")

    def serves(self, rows: int, width: int, transposed: bool) -> bool:
        """Whether `sum` takes features of this shape."""
        return rows == self.sizes[transposed] and 0 < width <= WIDEST

    def sum(self, x: int, out: int, width: int, transposed: bool) -> None:
        """Fills `out`, which has a row for each target, or for each source if `transposed`."""
        own, rows = self._own if self.has_own else 0, self.sizes[not transposed]
        kernel = _library(self.dtype, width).sum_edges
        kernel(self._start, own, transposed, x, out, rows, threads.requested())

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ends as `[E, 2]`, their weights, and the weights of the targets' own rows."""
        edges = np.frombuffer(self._memory, _EDGE[self.dtype], self._count, _HEADER)
        own = np.frombuffer(self._memory, self.dtype, self.sizes[1], self._own - self._start)
        return edges["ends"], edges["weight"], own
