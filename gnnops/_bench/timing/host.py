"""Time, memory and bandwidth on the CPU."""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gnnops._bench.cases import Entry
from gnnops._bench.machine import kernel_figure

_PR_SET_THP_DISABLE, _PR_GET_THP_DISABLE = 41, 42
_KNOWN = 30 << 20  # just under the largest block that glibc keeps for reuse


def _others_running() -> bool:
    for task in os.listdir("/proc/self/task"):
        if int(task) != threading.get_native_id():
            with contextlib.suppress(OSError):  # the thread has ended
                if Path(f"/proc/self/task/{task}/stat").read_text().rpartition(") ")[2][:1] == "R":
                    return True
    return False


def _resident_growth(run: Callable[[], Any]) -> int:
    """The rise of the kernel's high-water mark, which sees every allocator.

    Free blocks are first given back to the system, or reusing them would cost nothing. Huge pages are off
    meanwhile, as they would round sizes up.
    """
    libc, zeros = ctypes.CDLL(None), [ctypes.c_ulong(0)] * 3
    before = libc.prctl(_PR_GET_THP_DISABLE, ctypes.c_ulong(0), *zeros)
    libc.prctl(_PR_SET_THP_DISABLE, ctypes.c_ulong(1), *zeros)
    try:
        libc.malloc_trim(ctypes.c_size_t(0))
        Path("/proc/self/clear_refs").write_text("5")
        start = kernel_figure("/proc/self/status", "VmRSS")
        result = run()  # noqa: F841 (held, so that it counts)
        return max(kernel_figure("/proc/self/status", "VmHWM") - start, 0)
    finally:
        libc.prctl(_PR_SET_THP_DISABLE, ctypes.c_ulong(max(before, 0)), *zeros)


class Host:
    """The device that `measure` runs on. `memory` is what one case may add to the process."""

    xp: Any = np
    timing = "clock"

    def __init__(self, threads: int, memory: int | None) -> None:
        self.threads, self._memory = threads, memory

    def begin(self, replay: bool) -> None:
        """Before each case. `replay` is whether a GPU will time it as a replayed graph."""

    def seconds(self, run: Callable[[], Any], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return time.perf_counter() - start

    def settle(self) -> None:
        """Waits until thread pools stop spinning, which would take cores from the next contender."""
        if not os.path.isdir("/proc/self/task"):
            time.sleep(0.05)
            return
        end = time.perf_counter() + 0.5  # LLVM's OpenMP spins for 0.2 s
        while _others_running() and time.perf_counter() < end:
            time.sleep(0.001)

    @cached_property
    def sees_memory(self) -> bool:
        """Whether the meter finds a block of known size that the allocator has served before."""
        for _ in range(2):
            np.ones(_KNOWN, np.uint8)
        try:
            return abs(_resident_growth(lambda: np.ones(_KNOWN, np.uint8).any()) / _KNOWN - 1) < 0.25
        except (OSError, AttributeError, TypeError):  # not Linux with glibc
            return False

    def peak(self, run: Callable[[], Any]) -> int | None:
        if self.sees_memory:
            self.settle()  # XLA frees the last call's scratch on its own threads, after the result is out
            return _resident_growth(run)
        run()
        return None

    def replayed(self, entry: Entry) -> tuple[Callable[[], Any], int] | None:
        """A call that replays `entry` without Python, and how many times; None where that is not done."""
        return None

    def release(self) -> None:
        """Gives cached blocks back, so that one library's cache is not another's shortage."""

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        """Makes an allocation fail before the machine runs out of memory and ends some process."""
        if self._memory is None or not os.path.exists("/proc/self/status"):
            yield
            return
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = kernel_figure("/proc/self/status", "VmData") + self._memory
        resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(limit, soft), hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))

    def bandwidth(self, size: int) -> float:
        """Bytes read plus written a second, in the best of five copies of `size` bytes on all threads."""
        source, target = (np.array_split(np.ones(size, np.uint8), self.threads) for _ in range(2))
        with ThreadPoolExecutor(self.threads) as pool:
            best = min(self.seconds(lambda: list(pool.map(np.copyto, target, source)), 1) for _ in range(5))
        return 2 * size / best
