"""Copies between the host and the device. Those of a step wait for no kernel, so the host can work ahead."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from gnnops import Graph
from gnnops.adapters.torch import _device

Device = str | torch.device

_UPLOADS: ContextVar[Any] = ContextVar("the stream for uploads", default=None)


def _is_gpu(device: torch.device) -> bool:
    return _device.name_of(device) != "cpu"


@functools.cache
def _upload_stream(device: torch.device) -> Any:
    with _device.made_current(device):
        return _device.cuda.Stream()


@contextlib.contextmanager
def uploading_ahead(device: torch.device) -> Iterator[None]:
    """Within it, `to_device` copies from pinned memory on a stream of its own, beside the kernels that are running.

    This is for batches. PyTorch keeps pinned memory for reuse, which would double the cost of a whole graph.
    """
    token = _UPLOADS.set(_upload_stream(device) if _is_gpu(device) else None)
    try:
        yield
    finally:
        _UPLOADS.reset(token)


def may_wait() -> bool:
    """False within `uploading_ahead` on a GPU. The batches there are the trainer's own, and need no checks."""
    return _UPLOADS.get() is None


def to_device(array: np.ndarray, device: Device, dtype: Any = None) -> torch.Tensor:
    """A host array as a tensor. On the CPU they share their memory where PyTorch allows it."""
    host, uploads = torch.from_numpy(np.require(array, dtype, ["C", "W", "E"])), _UPLOADS.get()
    if uploads is None or not _is_gpu(torch.device(device)):
        return host.to(device)
    with _device.cuda.stream(uploads):
        tensor = host.pin_memory().to(device, non_blocking=True)
    kernels = _device.cuda.current_stream(tensor.device)
    kernels.wait_stream(uploads)
    _device.record_stream(tensor, kernels.cuda_stream)
    return tensor


def make_graph(src: np.ndarray, dst: np.ndarray, size: Any, device: Device, weight: Any = None) -> Graph:
    """A graph on `device`, from host edges that are known to be in range."""
    weight = None if weight is None else to_device(weight, device, np.float32)
    return Graph(to_device(src, device), to_device(dst, device), size, weight=weight, validate=False)


class Download:
    """A few numbers on their way to the host. Reading them waits only for the work that was launched before them."""

    def __init__(self, numbers: torch.Tensor) -> None:
        self._numbers = numbers
        self._arrived: Any = None
        if _is_gpu(numbers.device):
            self._numbers = torch.from_numpy(np.empty(len(numbers))).pin_memory()
            self._numbers.copy_(numbers, non_blocking=True)
            self._arrived = _device.cuda.Event()
            self._arrived.record()

    def read(self) -> Any:
        if self._arrived is not None:
            self._arrived.synchronize()
            self._arrived = None
        return self._numbers.tolist()
