"""Device memory: each allocation has a mapping of its own, between pages that fault.

    | guard | margin | the allocation | up to 15 bytes of margin | guard |

An allocation is aligned to 16 bytes and no further, so that it ends against the guard. The margins hold
NaNs, and a launch checks that they still do.
"""

import bisect
import collections
import ctypes
import mmap
import weakref

import numpy as np

from . import state

# As 16-bit words, both are NaN in every floating type and huge in every integer type.
POISON, _MARGIN = 0x7FFF, 0x7FFE
_MARGIN_BYTES = np.full(mmap.PAGESIZE, _MARGIN, np.uint16).tobytes()
_GUARD = 1 << 18
_POISON_LIMIT = 1 << 26  # bytes poisoned at each end, so that a huge allocation stays cheap
_POOLED_SIZE, _POOLED_COUNT = 1 << 18, 64

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_starts = []  # of live allocations, sorted
_live = {}  # start -> weak reference
_released = collections.deque()  # finalisers may run at any moment, so they only append here
_pool = collections.defaultdict(collections.deque)
_used = [0] * state.DEVICES


class OutOfMemoryError(MemoryError):
    """The device has too little memory left."""

    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


def _map(size):
    area = _libc.mmap(None, size + 2 * _GUARD, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if area == -1 or _libc.mprotect(area + _GUARD, size, mmap.PROT_READ | mmap.PROT_WRITE):
        raise MemoryError(f"the host cannot map {size:,} bytes (errno {ctypes.get_errno()})")
    return area + _GUARD


def _collect():
    while _released:
        start, charged, device, first, size = _released.popleft()
        del _starts[bisect.bisect_left(_starts, start)], _live[start]
        _used[device] -= charged
        if size <= _POOLED_SIZE and len(_pool[size]) < _POOLED_COUNT:
            _pool[size].append(first)
        else:
            _libc.munmap(first - _GUARD, size + 2 * _GUARD)


class Allocation:
    """Poisoned or zeroed bytes on the current device. NumPy views of it keep it alive."""

    def __init__(self, nbytes, zeroed=False, noted=True):
        self.device, self.nbytes = state.current.device, nbytes
        padded, charged = -(-nbytes // 16) * 16, -(-nbytes // 512) * 512
        size = max(1, -(-padded // mmap.PAGESIZE)) * mmap.PAGESIZE
        with state.lock:
            _collect()
            if _used[self.device] + charged > state.settings.memory_bytes:
                raise OutOfMemoryError(charged, _used[self.device])
            reused = bool(_pool.get(size))
            self._first = _pool[size].popleft() if reused else _map(size)
            self._last = self._first + size
            self.start = self._last - padded
            self.end = self.start + nbytes
            bisect.insort(_starts, self.start)
            _live[self.start] = weakref.ref(self)
            _used[self.device] += charged
        remains = (self.start, charged, self.device, self._first, size)
        weakref.finalize(self, _released.append, remains).atexit = False
        self.__array_interface__ = {
            "data": (self.start, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }
        if not zeroed:
            words = np.asarray(self)[: nbytes & ~1].view(np.uint16)
            words[: _POISON_LIMIT // 2] = words[_POISON_LIMIT // 2 :][-_POISON_LIMIT // 2 :] = POISON
            ctypes.memset(self.end - nbytes % 2, 0xFF, nbytes % 2)
        elif reused:
            ctypes.memset(self.start, 0, nbytes)
        self._lay_margins()
        if nbytes and noted:
            state.note("allocations", state.Transfer(nbytes, state.current.stream, self.device))

    def _margins(self):
        yield self._first, _MARGIN_BYTES[: self.start - self._first]
        yield self.end, _MARGIN_BYTES[self.end % 2 :][: self._last - self.end]

    def _lay_margins(self):
        for address, content in self._margins():
            ctypes.memmove(address, content, len(content))

    def overrun(self):
        """Whether something has written just outside the allocation since the last check."""
        if all(ctypes.string_at(address, len(content)) == content for address, content in self._margins()):
            return False
        self._lay_margins()
        return True

    def is_near(self, address):
        return self._first - _GUARD <= address < self._last + _GUARD


def find(address):
    """The live allocation that holds an address or ends at it, or None."""
    with state.lock:
        index = bisect.bisect_right(_starts, address)
        allocation = _live[_starts[index - 1]]() if index else None
    return allocation if allocation is not None and address <= allocation.end else None


def used_bytes(device):
    """Live bytes, each allocation rounded up to 512 as in CuPy's pool."""
    with state.lock:
        _collect()
        return _used[device]
