"""PyTorch as a library of the core."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch

from gnnops._dtypes import ITEMSIZE
from gnnops._libraries import NUMPY
from gnnops._library import Array, Library, Shape
from gnnops._operators.base import Operator
from gnnops.adapters.torch._autograd import apply

_TYPES = {name: getattr(torch, name) for name in ITEMSIZE}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


class Torch(Library):
    name, module, rank = "PyTorch", torch, 1

    def __init__(self, device: torch.device) -> None:
        self.torch_device, self.device = device, str(device)
        self._streams: dict[int, Any] = {}

    def apply(self, op: Operator, structure: Any, *inputs: Array) -> tuple[Array, ...]:
        return apply(self, op, structure, inputs)

    def draw_seed(self) -> Array:
        return torch.randint(2**63 - 1, (1, 1), device=self.torch_device)

    def dtype(self, x: Array) -> str:
        return _NAMES.get(x.dtype) or str(x.dtype).removeprefix("torch.")

    def native(self, dtype: str) -> Any:
        return _TYPES[dtype]

    def needs_gradient(self, x: Array) -> bool:
        return x.requires_grad

    def mixes_precision(self) -> bool:
        return torch.is_autocast_enabled(self.torch_device.type)

    @property
    def storage(self) -> Library:
        return NUMPY if self.device == "cpu" else self

    @contextlib.contextmanager
    def plain(self) -> Iterator[None]:
        device = contextlib.nullcontext() if self.device == "cpu" else torch.cuda.device(self.torch_device)
        with torch.inference_mode(False), torch.no_grad(), torch._C._DisableFuncTorch(), device:
            yield

    def stream(self) -> Any:
        if self.device == "cpu":
            return None
        pointer = torch.cuda.current_stream(self.torch_device).cuda_stream
        if pointer not in self._streams:
            from gnnops._backends.cuda.runtime import import_cupy

            cuda = import_cupy().cuda
            with cuda.Device(self.torch_device.index):
                foreign = types.SimpleNamespace(__cuda_stream__=lambda: (0, pointer))
                self._streams[pointer] = cuda.Stream.from_external(foreign)
        return self._streams[pointer]

    def address(self, x: Array) -> int:
        return x.data_ptr()

    def contiguous(self, x: Array) -> Array:
        x = x.resolve_neg().contiguous()
        return x if self.device == "cpu" or x.data_ptr() % 16 == 0 else x.clone()

    def adopt(self, x: Array) -> Array:
        if isinstance(x, torch.Tensor):
            return x.detach()
        return torch.from_numpy(x) if self.device == "cpu" else torch.from_dlpack(x)

    def to_numpy(self, x: Array) -> Array:
        return x.numpy(force=True)

    def from_numpy(self, x: Array) -> Array:
        return torch.tensor(x, device=self.torch_device)

    def empty(self, shape: Shape, dtype: str) -> Array:
        return torch.empty(shape, dtype=_TYPES[dtype], device=self.torch_device)

    def full(self, shape: Shape, value: float, dtype: str) -> Array:
        return torch.full(shape, value, dtype=_TYPES[dtype], device=self.torch_device)

    def arange(self, count: int) -> Array:
        return torch.arange(count, dtype=torch.int32, device=self.torch_device)

    def copy(self, x: Array) -> Array:
        return x.clone()

    def searchsorted(self, ascending: Array, values: Array) -> Array:
        return torch.searchsorted(ascending.contiguous(), values, right=True)

    def astype(self, x: Array, dtype: str) -> Array:
        return x if x.dtype is _TYPES[dtype] else x.to(_TYPES[dtype])

    def rsqrt(self, x: Array) -> Array:
        return x.rsqrt()

    def concat(self, arrays: list[Array]) -> Array:
        return torch.cat(arrays)


@functools.cache
def _library(device: torch.device) -> Torch:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"a tensor is on {device}; expected the CPU or a CUDA device")
    return Torch(device)


def library_on(device: str) -> Torch:
    return _library(torch.device(device))


def library_of(x: torch.Tensor) -> Torch:
    return _library(x.device)
