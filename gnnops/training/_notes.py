"""Warnings that bear on a figure. They are kept, so that they can stand beside it in the result."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

_KEPT: ContextVar[list[str]] = ContextVar("notes")


@contextlib.contextmanager
def kept_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _KEPT.set(notes)
    try:
        yield notes
    finally:
        _KEPT.reset(token)


def note(text: str) -> None:
    if text not in (notes := _KEPT.get([])):
        notes.append(text)
        warnings.warn(text, stacklevel=2)
