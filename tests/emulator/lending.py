"""Host memory of PyTorch or JAX that counts as the first device's, for as long as its owner lives."""

import contextlib
import ctypes
import weakref

from . import memory

#: By array type, how `cupy.from_dlpack` views an array of a library that is on the emulator.
exporters = {}
_lent = {}  # (the owner's id, start) -> a weak reference to the owner, and the size


class Loan:
    """Keeps its owner alive. NumPy views of it keep it alive in turn."""

    device = 0

    def __init__(self, owner, start, nbytes):
        self.owner, self.start, self.nbytes, self.end = owner, start, nbytes, start + nbytes
        self.__array_interface__ = {"data": (start, False), "shape": (nbytes,), "typestr": "|u1", "version": 3}


def lend(owner, start, nbytes):
    key = id(owner), start
    _lent[key] = weakref.ref(owner, lambda _: _lent.pop(key, None)), nbytes
    return Loan(owner, start, nbytes)


def _loans():
    found = [(reference(), start, nbytes) for (_, start), (reference, nbytes) in _lent.copy().items()]
    return [Loan(*loan) for loan in found if loan[0] is not None]


def find(address):
    """The largest live loan that holds an address, or else one that ends at it, or None."""
    near = [loan for loan in _loans() if loan.start <= address <= loan.end]
    return max(near, key=lambda loan: (address < loan.end, loan.nbytes), default=None)


def lent_bytes():
    return sum(loan.nbytes for loan in _loans())


@contextlib.contextmanager
def guarded(values, allocations):
    """A launch's arguments, with each loan copied between guard pages. What the kernel changes is copied back."""
    values, allocations, copies = list(values), dict(allocations), {}
    for position, loan in allocations.items():
        if not isinstance(loan, Loan):
            continue
        span, skew = (loan.start, loan.nbytes), loan.start % 16  # a misaligned array must stay so
        if span not in copies:
            copies[span] = memory.Allocation(skew + loan.nbytes, noted=False)
            ctypes.memmove(copies[span].start + skew, *span)
        allocations[position] = copies[span]
        offset = int.from_bytes(values[position], "little") - loan.start
        values[position] = (copies[span].start + skew + offset).to_bytes(8, "little")
    before = {span: ctypes.string_at(*span) for span in copies}
    yield values, allocations
    for (start, nbytes), copy in copies.items():
        after = ctypes.string_at(copy.end - nbytes, nbytes)
        if after != before[start, nbytes]:  # an input may lie in read-only memory
            ctypes.memmove(start, after, nbytes)
