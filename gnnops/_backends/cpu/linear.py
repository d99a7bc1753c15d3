"""Linear maps of many float32 rows, and their gradients. All arguments are addresses or sizes; 0 is an absent bias."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence

from gnnops._backends import threads
from gnnops._backends.cpu import pages
from gnnops._backends.cpu.launch import HERE, load
from gnnops._backends.variant import Variant

_PARTS = tuple(HERE / name for name in ("threads.h", "vectors.h", "products.h", "zeros.h", "linear.cpp"))
_REALS = {"float32": "float", "float64": "double"}
_DEFINES = ("HEADS", 1), ("KEY_WIDTH", 0), ("BY_ENTRY", 0)
#: `Term` in linear.cpp: compact features, a matrix, the length of their shared axis, and the matrix's two strides.
term = struct.Struct("5q").pack


@functools.cache
def library(width: int, dtype: str = "float32") -> ctypes.CDLL:
    """The kernels for results of this width."""
    types = ("REAL", _REALS[dtype]), ("STORED", dtype)
    built = load(Variant("linear", _PARTS, (*types, *_DEFINES, ("VALUE_WIDTH", width))))
    built.map_rows.argtypes = [ctypes.c_char_p, *[ctypes.c_int64] * 5]
    built.sum_products.argtypes = [ctypes.c_int64] * 7
    return built


@functools.cache
def is_fast() -> bool:
    """Whether the kernels are built for x86 with AVX2 or later. They have not been timed on anything else."""
    return bool(library(1).is_fast())


def map_rows(terms: Sequence[bytes], bias: int, out: int, rows: int, width: int) -> None:
    """`out` is the sum of `features @ matrix` over the terms, plus `bias`."""
    if 4 * rows * width >= pages.LARGE:
        pages.ask_for_huge(out, 4 * rows * width)
    if not library(width).map_rows(b"".join(terms), len(terms), bias, out, rows, threads.requested()):
        raise MemoryError("gnnops could not allocate working space for a linear map")


def sum_products(features: int, depth: int, gradient: int, weight: int, bias: int, rows: int, width: int) -> None:
    """`weight = gradient.T @ features`, and `bias = gradient.sum(0)`."""
    if not library(width).sum_products(features, depth, gradient, weight, bias, rows, threads.requested()):
        raise MemoryError("gnnops could not allocate working space for a linear map's gradient")
