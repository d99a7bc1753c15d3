"""PyTorch as a library of the core."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._arrays.streams import Stream
from gnnops._backends.cuda.runtime import borrowed_stream, import_cupy
from gnnops._operators.base import Library, Operator
from gnnops._runtime.libraries import NUMPY, EagerLibrary
from gnnops._structure.structure import Structure
from gnnops.adapters.torch import _autograd, _device, _internals, _modes, _products
from gnnops.adapters.torch._compile import traced
from gnnops.adapters.torch._compile.ops import REQUIRE

_TYPES = {name: getattr(torch, name) for name in ITEMSIZE}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


class Torch(EagerLibrary):
    name, module, rank = "PyTorch", torch, 1

    def __init__(self, device: str) -> None:
        self.device = device
        self._streams: dict[int, Stream] = {}
        self._templates: dict[str, torch.Tensor] = {}

    @functools.cached_property
    def torch_device(self) -> torch.device:
        return _device.device_named(self.device)

    def apply(self, op: Operator, graph: Structure | None, *inputs: Array) -> tuple[Array, ...]:
        return _autograd.apply(self, op, graph, inputs)

    launch = staticmethod(_autograd.launch_directly)  # type: ignore[assignment]
    can_launch = staticmethod(_modes.allows_shortcuts)  # type: ignore[assignment]

    def structure(
        self, src: Array, dst: Array, num_src: int | None, num_dst: int | None, gas: bool, validate: bool
    ) -> Structure:
        if self.device == "cpu" and _modes.is_direct((src, dst)):  # the usual case, on every step of a loader
            return super().structure(src, dst, num_src, num_dst, gas, validate)
        if _modes.is_traced(dst) or (src is not None and _modes.is_traced(src)):
            return traced.build(src, dst, num_src, num_dst, gas, validate)
        with self.untraced():
            return super().structure(src, dst, num_src, num_dst, gas, validate)

    def require(self, condition: Array, message: str) -> None:
        if _modes.is_traced(condition):
            REQUIRE(condition, message)
        else:
            super().require(condition, message)

    def draw_seed(self) -> Array:
        return torch.randint(2**63 - 1, (1, 1), device=self.torch_device)

    def dtype(self, x: Array) -> str:
        name = _NAMES.get(x.dtype) or str(x.dtype).removeprefix("torch.")
        if x.layout is torch.strided and not x.is_nested:
            return name
        # No check accepts such a type, so each refuses the tensor under the argument's own name.
        return f"{'nested' if x.is_nested else str(x.layout).removeprefix('torch.')} {name} (not dense)"

    def native(self, dtype: str) -> Any:
        return _TYPES[dtype]

    def is_traced(self, x: Array) -> bool:
        return _modes.is_traced(x)

    def needs_gradient(self, x: Array) -> bool:
        return _modes.requires_grad(x) or _modes.has_tangent(x)

    def detached(self, x: Array) -> Array:
        return x.detach()

    def mixes_precision(self) -> bool:
        return torch.is_autocast_enabled(self.torch_device.type)

    def own_precision(self) -> contextlib.AbstractContextManager[Any]:
        if not self.mixes_precision():
            return contextlib.nullcontext()
        return torch.autocast(self.torch_device.type, enabled=False)

    @property
    def storage(self) -> Library:
        return NUMPY if self.device == "cpu" else self

    @contextlib.contextmanager
    def untraced(self) -> Iterator[None]:
        device = contextlib.nullcontext() if self.device == "cpu" else _device.made_current(self.torch_device)
        with _modes.suspended(), device:
            yield

    def stream(self) -> Stream | None:
        if self.device == "cpu":
            return None
        pointer = _device.current_stream(self.torch_device)
        if pointer not in self._streams:
            with import_cupy().cuda.Device(int(self.device.removeprefix("cuda:"))):
                self._streams[pointer] = borrowed_stream(pointer)
        return self._streams[pointer]

    def keep_for(self, x: Array, stream: Stream, own_stream: Stream) -> None:
        _device.record_stream(x, stream.ptr)

    @functools.cached_property
    def address(self) -> Callable[[Array], int]:  # type: ignore[override]
        return _device.address  # a function written in C, which a method around it would slow

    def contiguous(self, x: Array) -> Array:
        # A negated or zero tensor may be only a flag, with other values in its memory or none.
        if x.is_neg() or _internals.is_zero_tensor(x) or not x.is_contiguous():
            return self.empty(x.shape, _NAMES[x.dtype]).copy_(x.detach())
        return x if self.device == "cpu" or x.data_ptr() % 16 == 0 else x.clone()

    def adopt(self, x: Array) -> Array:
        if isinstance(x, torch.Tensor):
            return _modes.peeled(x).detach()
        return torch.from_numpy(x) if self.device == "cpu" else _device.from_dlpack(x)

    def to_numpy(self, x: Array) -> Array:
        return _modes.peeled(x).numpy(force=True)

    def from_numpy(self, x: Array) -> Array:
        return torch.tensor(x, device=self.torch_device)

    def empty(self, shape: Shape, dtype: str) -> Array:
        # Sizes are parsed faster one by one than as a tuple.
        return torch.empty(*shape or [()], dtype=_TYPES[dtype], device=self.torch_device)

    def allocator(self, shape: Shape, dtype: str) -> Callable[[], Array]:
        if self.device == "cpu":
            strides = tuple(math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape)))
            return functools.partial(_internals.empty_on_host, tuple(shape), strides, _TYPES[dtype])
        if dtype not in self._templates:
            with self.untraced():
                self._templates[dtype] = self.empty((0,), dtype)
        return functools.partial(self._templates[dtype].new_empty, *shape or [()])  # a quarter faster than `empty`

    def full(self, shape: Shape, value: float, dtype: str) -> Array:
        return torch.full(shape, value, dtype=_TYPES[dtype], device=self.torch_device)

    def arange(self, count: int) -> Array:
        return torch.arange(count, dtype=torch.int32, device=self.torch_device)

    def copy(self, x: Array) -> Array:
        return x.clone()

    def copy_into(self, targets: list[Array], sources: list[Array]) -> None:
        if targets:
            _internals.copy_all(targets, sources)

    def searchsorted(self, ascending: Array, values: Array) -> Array:
        return torch.searchsorted(ascending.contiguous(), values.contiguous(), right=True)

    def moveaxis(self, x: Array, source: int, destination: int) -> Array:
        return x.movedim(source, destination)  # its other name has no rule for `vmap`

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x if x.ndim == len(shape) and x.shape == shape else x.reshape(*shape or [()])

    def astype(self, x: Array, dtype: str) -> Array:
        return x if x.dtype is _TYPES[dtype] else x.to(_TYPES[dtype])

    matmul = staticmethod(_products.matmul)  # type: ignore[assignment]

    def rsqrt(self, x: Array) -> Array:
        return x.rsqrt()

    def concat(self, arrays: list[Array], axis: int = 0) -> Array:
        return torch.cat(arrays, axis)


#: Takes a name that `_device.name_of` gave.
library_named = functools.cache(Torch)


def library_on(device: str) -> Torch:
    return library_named(_device.name_of(torch.device(device)))


def library_of(x: torch.Tensor) -> Torch:
    return library_named(_device.name_of(x.device))
