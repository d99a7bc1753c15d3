"""All that the adapter asks JAX about devices. Tests stand in for this module to run on an emulated GPU.

So call its functions through the module: `_device.name_of`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from gnnops.adapters.jax._internals import buffer_callback


@functools.cache
def name_of(device: jax.Device) -> str:
    """As the back ends name it: "cpu" or "cuda:N"."""
    if device.platform == "cpu":
        return "cpu"
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        raise ValueError(f"a JAX array is on {device}; expected the CPU or a CUDA device")
    return f"cuda:{device.local_hardware_id}"


def platform_of(name: str) -> str:
    """What JAX calls the platform when it compiles for this device."""
    return name.partition(":")[0]


def device_named(name: str) -> jax.Device:
    return next(device for device in jax.local_devices(backend=platform_of(name)) if name_of(device) == name)


def default() -> jax.Device:
    """Where new arrays go."""
    device = jax.default_device.value
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def with_buffers(callback: Callable[..., None], results: Sequence[jax.ShapeDtypeStruct]) -> Callable[..., Any]:
    """A JAX function that calls `callback(context, results, *operands)` on XLA's own buffers.

    On a GPU, `context.stream` is the address of the stream that the work must go to.
    """
    return buffer_callback(callback, results)


def from_dlpack(x: Any) -> jax.Array:
    """A view of another library's array on a GPU."""
    return jax.numpy.from_dlpack(x)
