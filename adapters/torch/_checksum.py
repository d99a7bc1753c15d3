"""Finds the writes that a tensor's version misses: those through `.data`, NumPy or CuPy."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _modes

_BLOCK = 1024


def on_host(tensor: Tensor) -> bool:
    """Whether the values can be read without waiting for a device."""
    return tensor.is_cpu


def digest(tensor: Tensor) -> Hashable:
    """Equal for host tensors of equal type, shape and values."""
    if _modes.is_direct(()):
        return _digest(tensor)
    with _modes.suspended():
        return _digest(_modes.peeled(tensor))


def _digest(tensor: Tensor) -> Hashable:
    import xxhash  # a program that passes only a Graph, or GPU tensors, runs without it

    values: Any = tensor.detach().contiguous()
    if values.dtype is torch.bfloat16:  # which NumPy lacks
        values = values.view(torch.int16)
    return tensor.dtype, tensor.shape, xxhash.xxh3_128_intdigest(values.numpy())


def awaited(tensor: Tensor) -> Hashable:
    """As `digest`, for a tensor on a GPU. It waits for the device."""
    return tensor.device, tensor.dtype, tensor.shape, _checksum(tensor).item()


class Watch:
    """Compares GPU tensors with their first contents. The host never waits, so it learns of a change late."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        with _modes.suspended():
            self._first = _checksums(tensors)
            self._changed = torch.zeros((), dtype=torch.bool, device=self._first.device)
        self._answer: tuple[Tensor, torch.cuda.Event] | None = None

    def saw_change(self, tensors: Sequence[Tensor]) -> bool:
        """Starts another comparison, and says whether one that has finished found a difference."""
        with _modes.suspended():
            self._changed = self._changed | (_checksums(tensors) != self._first).any()
            if self._answer is not None:
                changed, arrived = self._answer
                if not arrived.query():
                    return False
                if changed.item():
                    return True
            changed = self._changed.to("cpu", non_blocking=True)
            self._answer = changed, torch.cuda.current_stream(self._changed.device).record_event()
        return False


def _checksums(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([_checksum(_modes.peeled(tensor).detach()) for tensor in tensors])


def _checksum(tensor: Tensor) -> Tensor:
    """The sum modulo 2^64 of each element's bits times a random odd number for its position."""
    word = {1: torch.int8, 2: torch.int16}.get(tensor.element_size(), torch.int32)
    words = tensor.contiguous().view(-1).view(word) if tensor.is_floating_point() else tensor.reshape(-1)
    factors = _factors(tensor.device)
    while True:
        whole = words.numel() // _BLOCK * _BLOCK
        rest = (words[whole:] * factors[: words.numel() - whole]).sum(0, keepdim=True)
        if not whole:
            return rest[0]
        sums = torch.cat([(words[:whole].view(-1, _BLOCK) * factors).sum(1), rest])
        words = sums ^ (sums >> 29)  # or the element at block a, place b would weigh as that at block b, place a


@functools.cache
def _factors(device: torch.device) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    return (torch.randint(2**62, (_BLOCK,), generator=generator, device="cpu") * 2 + 1).to(device)
