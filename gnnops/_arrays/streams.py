"""CUDA streams. Every library hands its stream over as one of CuPy's."""

from typing import Protocol


class Event(Protocol):
    """A point in a stream that other streams can wait for."""


class Stream(Protocol):
    @property
    def ptr(self) -> int: ...

    def is_capturing(self) -> bool: ...

    def record(self) -> Event: ...

    def wait_event(self, event: Event) -> None: ...

    def synchronize(self) -> None: ...
