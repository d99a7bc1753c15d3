"""All that the adapter asks PyTorch about devices. Tests stand in for this module to run on an emulated GPU.

So call its functions through the module: `_device.name_of`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from typing import Any

import torch
from torch import Tensor, cuda

from gnnops.adapters.torch import _internals

_HOST = torch.device("cpu")


def name_of(device: torch.device) -> str:
    """As the back ends name it: "cpu" or "cuda:N"."""
    if device == _HOST:
        return "cpu"
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"a tensor is on {device}; expected the CPU or a CUDA device")
    return str(device)


def names() -> list[str]:
    """Every device of this machine."""
    return ["cpu", *(f"cuda:{index}" for index in range(cuda.device_count()))]


def device_named(name: str) -> torch.device:
    return torch.device(name)


def made_current(gpu: torch.device) -> contextlib.AbstractContextManager[Any]:
    return cuda.device(gpu)


def current_stream(gpu: torch.device) -> int:
    """The address of the stream that this thread's work goes to."""
    return _internals.current_stream(gpu.index)


@functools.cache
def total_bytes(gpu: torch.device) -> int:
    return cuda.get_device_properties(gpu).total_memory


def is_capturing() -> bool:
    """Whether the current GPU's current stream is being recorded into a CUDA graph."""
    return cuda.is_initialized() and cuda.is_current_stream_capturing()


def capture_id() -> int:
    """A number that tells this recording of a CUDA graph from any other; 0 if there is none."""
    if not is_capturing():
        return 0
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")  # neither library tells it
    stream, status, number = ctypes.c_void_p(cuda.current_stream().cuda_stream), ctypes.c_int(), ctypes.c_uint64()
    if error := driver.cuStreamGetCaptureInfo_v2(stream, ctypes.byref(status), ctypes.byref(number), None, None, None):
        raise RuntimeError(f"the CUDA driver gave error {error} when asked about the current capture")
    return number.value + 1


def record_stream(tensor: Tensor, stream: int) -> None:
    """Tells PyTorch's allocator that the stream at this address reads `tensor`."""
    tensor.record_stream(cuda.get_stream_from_external(stream, tensor.device))


def is_on_gpu(x: Tensor) -> bool:
    return x.is_cuda


#: Where a tensor's first element is.
address = Tensor.data_ptr


def from_dlpack(x: Any) -> Tensor:
    """A view of another library's array on a GPU."""
    return torch.from_dlpack(x)
