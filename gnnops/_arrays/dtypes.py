"""Element types, by the names that all array libraries share."""

from typing import Any

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
#: The integers that sums, maxima and minima take as features.
EXACT = ("int32", "int64")
ITEMSIZE = {"bool": 1, **{name: int(name.lstrip("abfilnotu")) // 8 for name in FLOATS + INTEGERS}}

#: Nodes and edges are numbered with int32.
LIMIT = 2**31
#: Kernels that sum across a head hold all of it at once, on the stack of a CPU or in a GPU's local memory.
WIDEST_HEAD = 2**14


def accumulator(dtype: str) -> str:
    """The type of sums, weights and scores that go with features of `dtype`."""
    return dtype if dtype in ("float64", *EXACT) else "float32"


def rounded(x: Any, dtype: str) -> Any:
    """The nearest values of a float type, in float64."""
    with np.errstate(over="ignore"):
        if dtype != "bfloat16":
            return np.float64(np.dtype(dtype).type(x))
        return np.float64((np.uint32(bfloat16_bits(x)) << np.uint32(16)).view(np.float32))


def bfloat16_bits(x: Any) -> Any:
    """Rounds to nearest, ties to even. NumPy has no bfloat16 of its own."""
    bits = np.asarray(x, np.float32).view(np.uint32)
    return np.where(np.isnan(x), 0x7FC0, (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16)
