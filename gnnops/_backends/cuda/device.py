"""One GPU, through CuPy."""

from __future__ import annotations

import contextlib
import functools

from gnnops._arrays.streams import Stream
from gnnops._backends.cuda import runtime
from gnnops._backends.cuda.planning import Function
from gnnops._backends.cuda.watch import Watch
from gnnops._backends.variant import Variant


class Device:
    def __init__(self, index: int) -> None:
        runtime.check_device(index)
        self.index, self._cuda = index, runtime.import_cupy().cuda
        #: Made when the first array is watched.
        self.watch: Watch | None = None

    @functools.cached_property
    def l2_bytes(self) -> int:
        return self._cuda.Device(self.index).attributes["L2CacheSize"]

    def is_current(self) -> bool:
        return self._cuda.runtime.getDevice() == self.index

    def entered(self) -> contextlib.AbstractContextManager[object]:
        return self._cuda.Device(self.index)

    def function(self, variant: Variant, name: str) -> Function:
        return runtime.kernel(variant, name, self.index)

    def fill(self, address: int, byte: int, size: int, stream: Stream) -> None:
        if address and size:
            self._cuda.runtime.memsetAsync(address, byte, size, stream.ptr)
