"""Arrays that a graph owns. Nothing changes them, so what is derived from one can be kept."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnnops._library import Array, Library
    from gnnops._topology import Form


def capturing(xp: Library) -> bool:
    """Whether work is being recorded into a CUDA graph, and so has not run and cannot be waited for."""
    stream = xp.stream()
    return stream is not None and stream.is_capturing()


class Owned:
    """An array that was just filled on `xp`'s stream, and may be read by any library on any stream."""

    def __init__(self, xp: Library, array: Array) -> None:
        self.library, self.array, self.address = xp, array, xp.address(array)
        self._views = {xp: array}
        stream = xp.stream()
        self.captured = capturing(xp)
        self._filled: Any = None
        if stream is not None and not self.captured:
            with xp.plain():
                self._filled, self._ordered_streams = stream.record(), {stream.ptr}

    def read_on(self, stream: Any) -> int:
        """The address, once `stream` is ordered after the work that filled the array."""
        # A capture cannot depend on outside events; whoever starts one has waited for earlier work.
        if self._filled is not None and stream.ptr not in self._ordered_streams and not stream.is_capturing():
            stream.wait_event(self._filled)
            self._ordered_streams.add(stream.ptr)
        return self.address

    def on(self, xp: Library) -> Array:
        """A view for `xp`. It must not reach a user."""
        xp = xp.base
        if self._filled is not None:
            self.read_on(xp.storage.stream())
        view = self._views.get(xp)
        if view is None:
            with xp.plain():
                view = self._views[xp] = xp.adopt(self.array)
        return view


#: Constant weights by address, so that they are recognised after any trip through a framework.
CONSTANTS: weakref.WeakValueDictionary[int, Constant] = weakref.WeakValueDictionary()


class Constant(Owned):
    """Constant edge weights. Kernels read them in row order, which spares a random read for each edge."""

    def __init__(self, xp: Library, array: Array) -> None:
        super().__init__(xp, array)
        self.dtype = xp.dtype(array)
        self._ordered: weakref.WeakKeyDictionary[Form, Owned] = weakref.WeakKeyDictionary()
        if len(array):
            CONSTANTS[self.address] = self

    def in_row_order(self, form: Form, xp: Library) -> Owned | None:
        """None where making the copy would be recorded into a CUDA graph and repeated on every replay."""
        ordered = self._ordered.get(form)
        if ordered is None and not capturing(xp):
            storage = xp.storage
            with storage.plain():
                ordered = Owned(storage, self.on(storage)[form.csr(storage)[2]])
            ordered = self._ordered.setdefault(form, ordered)
        return ordered
