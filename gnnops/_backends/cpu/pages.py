"""Huge pages for large results. Faulting in small ones can take longer than the kernel that fills them."""

import ctypes
import mmap
import sys

_HUGE_PAGE = 2**21
#: NumPy asks from this size on too; PyTorch and XLA do not ask.
LARGE = 2 * _HUGE_PAGE

_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None


def ask_for_huge(address: int, size: int) -> None:
    """Only a hint, and only for the whole huge pages inside the range, so it costs no memory."""
    start, end = -(-address // _HUGE_PAGE) * _HUGE_PAGE, (address + size) // _HUGE_PAGE * _HUGE_PAGE
    if _madvise and size >= LARGE:
        _madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE)
