"""Keeps what was read from a module's constants for as long as they stay the same."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .. import _internals, _modes
from .._capture import _context

_Read = TypeVar("_Read")
_Reader = Callable[[Any, torch.dtype, torch.device], _Read]


def read_once(read: _Reader[_Read]) -> _Reader[_Read]:
    """Loading a checkpoint writes to the buffers, and `to` replaces them. After either, `read` runs again."""
    kept: weakref.WeakKeyDictionary[Any, tuple[Any, _Read]] = weakref.WeakKeyDictionary()

    @functools.wraps(read)
    def cached(module: Any, dtype: torch.dtype, device: torch.device) -> _Read:
        state = dtype, device, [(x.data_ptr(), _context.version(x)) for x in module.buffers()]
        if module not in kept or kept[module][0] != state:
            with _modes.suspended(), _internals.script_optimisation(False):
                kept[module] = state, read(module, dtype, device)
        return kept[module][1]

    return cached
