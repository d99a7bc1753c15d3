"""Arrays that a graph owns. Nothing changes them, so what is derived from one can be kept."""

from __future__ import annotations

from typing import Any, ClassVar

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.streams import Event, Stream


def capturing(xp: Arrays) -> bool:
    """Whether work is being recorded into a CUDA graph, and so has not run and cannot be waited for."""
    stream = xp.stream()
    return stream is not None and stream.is_capturing()


def may_keep(xp: Arrays, *sources: Owned | None) -> bool:
    """Whether an array that is now derived from `sources` lasts as long as they do.

    One that is made during a capture holds values only in its replays, so one of `sources` must be such an array too.
    """
    return any(source.captured for source in sources if source) or not capturing(xp)


class CompilerInput:
    """An object whose arrays become inputs of code that `torch.compile` builds."""

    #: Its arrays as tensors. `register_compiler` in `_runtime/adapters.py` fills this in.
    compiler_view: ClassVar[Any]


class Owned(CompilerInput):
    """An array that was just filled on `xp`'s stream, and may be read by any library on any stream."""

    def __init__(self, xp: Arrays, array: Array) -> None:
        self.library, self.array, self.address = xp, array, xp.address(array)
        self._views = {xp: array}
        stream = xp.stream()
        self.captured = stream is not None and stream.is_capturing()
        self._filled: Event | None = None
        if stream is not None and not self.captured:
            with xp.untraced():
                self._filled = stream.record()
            self._stream, self._ordered_streams = stream, {stream.ptr}

    def read_on(self, stream: Stream | None) -> int:
        """The address, once `stream` is ordered after the work that filled the array, and before any that reuses it."""
        if self._filled is None or stream is None or stream.ptr in self._ordered_streams:
            return self.address
        # A capture cannot depend on outside events. Whoever starts one has already waited for earlier work.
        if not stream.is_capturing():
            stream.wait_event(self._filled)
            self.library.keep_for(self.array, stream, self._stream)
            self._ordered_streams.add(stream.ptr)
        return self.address

    def on(self, xp: Arrays) -> Array:
        """A view for `xp`. It must not reach a user."""
        xp = xp.base
        if self._filled is not None:
            self.read_on(xp.storage.stream())
        view = self._views.get(xp)
        if view is None:
            with xp.untraced():
                view = self._views[xp] = xp.adopt(self.array)
        return view
