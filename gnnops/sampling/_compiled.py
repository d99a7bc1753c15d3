"""Calls into sampler.cpp, which is compiled on first use."""

import ctypes
import functools
import warnings
from importlib import resources

import numpy as np

from gnnops._backends import compiler
from gnnops.sampling._numpy import NumpyLoops


class CompiledLoops:
    def __init__(self) -> None:
        source = resources.files("gnnops.sampling").joinpath("sampler.cpp").read_text()
        u8, i32, i64 = (np.ctypeslib.ndpointer(t, flags="C") for t in (np.uint8, np.int32, np.int64))
        size = ctypes.c_int64
        self._library = library = compiler.load(source, "sampler")
        library.group_edges.argtypes = [i32, i32, size, size, i64, i32, i32]
        library.choose_slots.argtypes = [i64, i64, i64, size, ctypes.c_uint64, u8, i64]
        library.renumber.argtypes = [i64, size, i32, size, i64, i32]
        library.renumber.restype = size

    def group_edges(self, src: np.ndarray, dst: np.ndarray, num_nodes: int) -> tuple[np.ndarray, ...]:
        indptr = np.zeros(num_nodes + 2, np.int64)
        indices, edge_ids = np.empty(len(src), np.int32), np.empty(len(src), np.int32)
        self._library.group_edges(src, dst, len(src), num_nodes, indptr, indices, edge_ids)
        return indptr[:-1], indices, edge_ids

    def choose_slots(self, indptr: np.ndarray, targets: np.ndarray, counts: np.ndarray, key: int) -> np.ndarray:
        taken = np.zeros((indptr[targets + 1] - indptr[targets]).max(initial=0), np.uint8)
        slots = np.empty(counts.sum(), np.int64)
        self._library.choose_slots(indptr, targets, counts, len(targets), key, taken, slots)
        return slots

    def renumber(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        highest = int(ids.max(initial=0))  # a table that holds every id needs no hash
        entries = max(len(ids) * 3 // 2, highest if highest < 16 * len(ids) else 0)
        table = np.zeros(1 << entries.bit_length(), np.int32)
        distinct, local = np.empty(len(ids), np.int64), np.empty(len(ids), np.int32)
        found = self._library.renumber(ids, len(ids), table, len(table), distinct, local)
        return distinct[:found].copy(), local


@functools.cache
def loops() -> CompiledLoops | NumpyLoops:
    """The compiled loops, or NumPy's after one warning."""
    try:
        return CompiledLoops()
    except compiler.CompileError as error:
        warnings.warn(f"gnnops samples with NumPy, which is slower: {error}. Install g++.", stacklevel=3)
        return NumpyLoops()
