"""Results that are kept for as long as some object lives."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _device, _internals

T = TypeVar("T")
Memo = dict[Hashable, Any]

# By id, because tensors compare elementwise. A memo must never refer to its owner, or neither would be freed.
_memos: dict[int, tuple[weakref.ref, Memo]] = {}
#: The `recorded` memo, by the number of its capture.
_recorded: dict[int, Memo] = {}
#: True within `contents.from_warm_up`.
is_looking_back: ContextVar[bool] = ContextVar("is_looking_back", default=False)


def memo_of(owner: object) -> Memo:
    """The memo that lasts as long as `owner`."""
    key = id(owner)
    if key not in _memos:
        forget = _memos.pop  # bound now: module globals may be gone when the interpreter exits
        _memos[key] = weakref.ref(owner, lambda _: forget(key, None)), {}
    return _memos[key][1]


def recorded() -> Memo | None:
    """The memo for the CUDA graph that is being captured, if any. Its tensors hold values only in that graph."""
    capture = _device.capture_id()
    if capture and is_looking_back.get():
        return None
    if capture not in _recorded:
        _recorded.clear()
    return _recorded.setdefault(capture, {}) if capture else None


def remember(memo: Memo | None, key: Hashable, make: Callable[[], T]) -> T:
    """`memo[key]`, made on first use; with no memo it is made every time."""
    if memo is None:
        return make()
    if key not in memo and (during_capture := recorded()) is not None:
        _, memo = during_capture.setdefault(id(memo), (memo, {}))
    if key not in memo:
        with _lasting():
            memo[key] = make()
    return memo[key]


@contextlib.contextmanager
def _lasting() -> Iterator[None]:
    """Makes tensors that stay usable after the inference mode or `torch.func` transform in force ends."""
    if torch.is_inference_mode_enabled() or _internals.transforming():
        with _internals.no_transform_stack(), torch.inference_mode(False):
            yield
    else:
        yield


def lasting_copy(tensor: Tensor) -> Tensor:
    """A copy that can serve in training, even if it is made in inference mode."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False):
        return tensor.clone()
