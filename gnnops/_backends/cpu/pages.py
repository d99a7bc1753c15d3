"""Memory for the host's kernels: aligned, and with few page faults, which can take longer than a kernel."""

import ctypes
import math
import mmap
import sys
import threading

import numpy as np

from gnnops._arrays.arrays import Shape
from gnnops._arrays.dtypes import ITEMSIZE

_HUGE_PAGE = 2**21
#: NumPy asks from this size on too; PyTorch and XLA do not ask.
LARGE = 2 * _HUGE_PAGE
STAGING_BYTES = 8 * 2**20

_kept = threading.local()
_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None


def aligned(shape: Shape, dtype: str) -> np.ndarray:
    """An empty array. A large one starts on a cache line: kernels read it faster, and JAX views it without a copy."""
    size = math.prod(shape) * ITEMSIZE[dtype]
    if size < 1 << 16:
        return np.empty(shape, dtype)
    block = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % 64)


def ask_for_huge(address: int, size: int) -> None:
    """Only a hint, and only for the whole huge pages inside the range, so it costs no memory."""
    start, end = -(-address // _HUGE_PAGE) * _HUGE_PAGE, (address + size) // _HUGE_PAGE * _HUGE_PAGE
    if _madvise and size >= LARGE:
        _madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE)


def staging_buffer() -> int:
    """The address of this thread's `STAGING_BYTES`. They are kept, and only the pages once written take memory."""
    if not hasattr(_kept, "memory"):
        _kept.memory = mmap.mmap(-1, STAGING_BYTES, access=mmap.ACCESS_COPY)  # not shared with a forked process
    return ctypes.addressof(ctypes.c_char.from_buffer(_kept.memory))
