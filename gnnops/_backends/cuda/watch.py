"""Finds out, without waiting for the device, that an array no longer equals the copy from which a graph was made.

Comparisons are queued, and run in one launch ahead of the thread's next operator. A difference sets that stream's
alarm, and from then on its operators fill their results with NaN. The first launch to see the alarm raises an error.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

from gnnops._arrays.arrays import Arrays
from gnnops._arrays.streams import Stream
from gnnops._backends.cuda import runtime
from gnnops._backends.cuda.planning import BLOCK, divide_up
from gnnops._backends.variant import Variant
from gnnops.kernels_cu import FOLDER

COMPARE = Variant("compare", (FOLDER / "compare.cu",))
_IN_ONE_LAUNCH = 4
_MOST_BLOCKS = 2048
#: Streams beyond this many share their alarms.
_ALARMS = 256


class Comparison(NamedTuple):
    """As in compare.cu."""

    values: int
    length: int
    stride: int
    size: int
    copy: int
    copy_size: int


class _Queue(threading.local):
    def __init__(self) -> None:
        #: Each gives its comparison just before the launch, or None if that is no longer needed.
        self.entries: dict[Hashable, Callable[[Stream], Comparison | None]] = {}


class Watch:
    """One for each device. `xp` allocates its alarms."""

    def __init__(self, xp: Arrays, index: int) -> None:
        self._cuda, self._index = runtime.import_cupy().cuda, index
        self._kernel = runtime.kernel(COMPARE, "compare", index)
        with xp.untraced():
            self._alarms = xp.full((_ALARMS,), 0, "int32")
        self._first_alarm = xp.address(self._alarms)
        self._alarm_of: dict[int, int] = {}
        self._pinned = self._cuda.alloc_pinned_memory(4)
        self._host_alarm = ctypes.c_int.from_address(self._pinned.ptr)
        self._host_alarm.value = 0
        self.queue = _Queue()
        #: How many errors it has raised. A copy that was made before the latest one may be out of date.
        self.errors = 0

    def before_launch(self, stream: Stream) -> int:
        """Runs the queued comparisons. Gives the address of the stream's alarm, or 0 if it has none."""
        if self.queue.entries:
            self._compare(stream)
        if self._host_alarm.value and not stream.is_capturing():
            self._raise(stream)
        return self._alarm_of.get(stream.ptr, 0)

    def wait(self, stream: Stream) -> None:
        """Runs the queued comparisons, and waits for their outcome."""
        self.before_launch(stream)
        stream.synchronize()
        self.before_launch(stream)

    def _compare(self, stream: Stream) -> None:
        entries, self.queue.entries = self.queue.entries, {}
        comparisons = [found for entry in entries.values() if (found := entry(stream))]
        alarm = self._alarm_of.setdefault(stream.ptr, self._first_alarm + 4 * (len(self._alarm_of) % _ALARMS))
        for start in range(0, len(comparisons), _IN_ONE_LAUNCH):
            some = comparisons[start : start + _IN_ONE_LAUNCH]
            grid = min(divide_up(max(one.length for one in some), 4 * BLOCK), _MOST_BLOCKS), len(some)
            padded = (some * _IN_ONE_LAUNCH)[:_IN_ONE_LAUNCH]
            arguments = alarm, self._pinned.ptr, *(word for one in padded for word in one)
            with self._cuda.Device(self._index):
                self._kernel(grid, (BLOCK,), arguments, stream=stream)

    def _raise(self, stream: Stream) -> None:
        with self._cuda.Device(self._index) as device:
            device.synchronize()  # or a comparison that is still to run would set the alarms again
            self._cuda.runtime.memsetAsync(self._first_alarm, 0, 4 * _ALARMS, stream.ptr)
            stream.synchronize()
        self._host_alarm.value = 0
        self.errors += 1
        raise RuntimeError(
            "a tensor of edges, weights or types was changed by a write that PyTorch does not count: through .data, "
            "by another library, or to a tensor that was made in inference mode. Any result since then is NaN. "
            "Expected a new tensor, or an in-place operation on one that was made outside inference mode. The next "
            "call will use the new contents"
        )
