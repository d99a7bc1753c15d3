"""Keeps what was read from a module's constants for as long as they stay the same."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .. import _device, _internals, _modes
from .._edges import contents
from .._edges.memos import memo_of

_Read = TypeVar("_Read")
_Reader = Callable[[Any, torch.dtype, torch.device], _Read]


def _in_memory_order(x: torch.Tensor) -> torch.Tensor:
    """Some of e3nn's coefficients are transposed. A flat copy of one would be a new tensor at each call."""
    return x if x.is_contiguous() else x.permute(x.dim_order())


def read_once(read: _Reader[_Read]) -> _Reader[_Read]:
    """`read` runs again whenever the module's buffers hold other values, as after loading a checkpoint."""

    @functools.wraps(read)
    def cached(module: Any, dtype: torch.dtype, device: torch.device) -> _Read:
        def make() -> tuple[_Read]:
            with _modes.suspended(), _internals.script_optimisation(False):
                return (read(module, dtype, device),)  # in a tuple, since it may be None

        memo, key = memo_of(module), (read, dtype, device)
        with contents.unseen():
            buffers = list(map(_in_memory_order, module.buffers()))
            kept = contents.from_warm_up(buffers, key, memo) if buffers and _device.is_capturing() else None
        return (kept or contents.remember_for(buffers, key, make, memo))[0]

    return cached
