"""Remembers what was worked out from an edge list for as long as that list lives unchanged."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from .._modes import peeled

T = TypeVar("T")
Memo = dict[Hashable, Any]

# By id, because tensors compare elementwise. A memo must never refer to its owner, or neither would die.
_entries: dict[int, tuple[weakref.ref, Any, Memo]] = {}


def capturing() -> bool:
    """Whether a CUDA graph is being recorded: nothing may wait for the device, and no result exists yet."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def unwrapped(index: Tensor) -> Tensor | None:
    """The tensor inside `torch.func`'s wrappers, or None where `vmap` or functionalisation varies it."""
    index = peeled(index)
    return None if _functorch.is_functorch_wrapped_tensor(index) else index


def is_constant(weight: Tensor) -> bool:
    """Whether no derivative can flow through `weight`, and a change to it would show in its version."""
    return not (
        weight.requires_grad
        or weight.is_inference()
        or _functorch.is_functorch_wrapped_tensor(weight)
        or forward_ad.unpack_dual(weight).tangent is not None
    )


def memo_of(owner: object, stamp: Hashable = None) -> Memo:
    """The memo of `owner`, emptied whenever `stamp` changes."""
    key = id(owner)
    entry = _entries.get(key)
    if entry is None or entry[1] != stamp or entry[0]() is not owner:
        forget = _entries.pop  # bound now: module globals may be gone when the interpreter exits
        entry = _entries[key] = (weakref.ref(owner, lambda _: forget(key, None)), stamp, {})
    return entry[2]


def memo_of_tensor(tensor: Tensor, indices: tuple[Tensor, ...]) -> Memo:
    """The memo of an edge list, whose structure is held in `indices`."""
    if not tensor.is_inference():
        return memo_of(tensor, (tensor._version, indices[-1].shape, indices[-1].data_ptr()))
    # An inference tensor has no version, yet can be written to. Comparing costs far less than sorting.
    memo = memo_of(tensor)
    seen = memo.get("contents")
    if seen is None or not all(map(torch.equal, seen, indices)):
        memo.clear()
        memo["contents"] = [index.clone() for index in indices]
    return memo


def remember(memo: Memo | None, key: Hashable, make: Callable[[], T]) -> T:
    """`memo[key]`, made on first use; with no memo it is made every time."""
    if memo is None:
        return make()
    if key not in memo:
        if capturing():
            return make()
        with _lasting():
            memo[key] = make()
    return memo[key]


def remember_for(memo: Memo, key: Hashable, tensor: Tensor, make: Callable[[], T]) -> T:
    """As `remember`, for a result that also depends on `tensor`. Only the latest tensor's is kept."""
    if capturing() or not is_constant(tensor):
        return make()
    stamp = (tensor._version, tensor.data_ptr())
    last = memo.get(key)
    if last is None or last[0]() is not tensor or last[1] != stamp:
        with _lasting():
            last = memo[key] = (weakref.ref(tensor), stamp, make())
    return last[2]


@contextlib.contextmanager
def _lasting() -> Iterator[None]:
    """Makes tensors that stay usable after the inference mode or `torch.func` transform in force ends."""
    if torch.is_inference_mode_enabled() or torch._C._are_functorch_transforms_active():
        with temporarily_clear_interpreter_stack(), torch.inference_mode(False):
            yield
    else:
        yield


def lasting_copy(tensor: Tensor) -> Tensor:
    """A copy that can serve in training, even if it is made in inference mode."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False):
        return tensor.clone()
