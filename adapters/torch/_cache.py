"""Remembers what was worked out from an edge list for as long as that list lives unchanged."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _checksum, _device, _internals
from ._modes import hidden_from_dynamo, is_symbolic, is_traced, peeled

T = TypeVar("T")
Memo = dict[Hashable, Any]

# By id, because tensors compare elementwise. A memo must never refer to its owner, or neither would die.
_entries: dict[int, tuple[weakref.ref, Any, Memo]] = {}


def capturing() -> bool:
    """Whether a CUDA graph is being recorded: nothing may wait for the device, and no result exists yet."""
    return _device.is_capturing()


def unwrapped(index: Tensor) -> Tensor | None:
    """The tensor inside `torch.func`'s wrappers, or None where `vmap` varies it or a tracer records it."""
    return None if is_traced(index) else peeled(index)


def is_constant(weight: Tensor) -> bool:
    """Whether no derivative can flow through `weight`, and a change to it would show in its version."""
    return not (
        weight.requires_grad
        or weight.is_inference()
        or _internals.is_wrapped(weight)
        or is_symbolic(weight)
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


@hidden_from_dynamo
def memo_of_tensor(tensor: Tensor, parts: tuple[Tensor, ...], owner: object = None) -> Memo:
    """The memo of `tensor`, emptied whenever the dense `parts` that hold its contents are written to.

    It lasts as long as `owner`, by default the tensor itself.
    """
    owner = tensor if owner is None else owner
    if _checksum.on_host(tensor):
        return memo_of(owner, tuple(map(_checksum.digest, parts)))
    if tensor.is_inference():
        # It has no version, yet can be written to. Comparing costs far less than sorting.
        memo = memo_of(owner)
        seen = memo.get("contents")
        if seen is None or not all(map(torch.equal, seen, parts)):
            memo.clear()
            memo["contents"] = [part.clone() for part in parts]
        return memo
    memo = memo_of(owner, (_internals.version(tensor), parts[-1].shape, parts[-1].data_ptr()))
    if "watch" not in memo:
        memo["watch"] = _checksum.Watch(parts)
    elif memo["watch"].saw_change(parts):
        memo.clear()
        raise RuntimeError(
            f"a tensor of edges or weights, of shape {list(tensor.shape)}, was changed through .data or another "
            "library, and calls since then used its old contents; expected a change by PyTorch's in-place "
            "operations, or a new tensor. The next call will use the new contents"
        )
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
    # This token lasts exactly as long as the tensor's present contents.
    contents = memo_of_tensor(tensor, (tensor,)).setdefault("token", object())
    last = memo.get(key)
    if last is None or last[0] is not contents:
        with _lasting():
            last = memo[key] = (contents, make())
    return last[1]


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
