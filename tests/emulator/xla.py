"""Puts the JAX adapter on the emulator, by standing in for `gnnops.adapters.jax._device`.

Host arrays then count as the first GPU's. XLA still compiles for the host and calls back from there.
"""

import contextlib
import ctypes
import functools
import types
from unittest import mock

import jax
import numpy as np

from gnnops.adapters.jax import _device

from . import arrays, cuda, lending, state

_with_buffers = _device.with_buffers


def _to_cupy(x):
    if isinstance(x, jax.Array):
        x.__dlpack_device__()  # which CuPy asks first, and which refuses an array on several devices
    return arrays.borrow(np.asarray(x), x)


def _with_device_buffers(callback, results):
    """Like XLA on a GPU, calls back before the stream is ready: only work queued on it can fill the results."""

    def on_device(context, outputs, *operands):
        stream = cuda.Stream()
        outputs, operands = ([buffer.__array__() for buffer in group] for group in (outputs, operands))
        state.delay(stream.ptr)
        for output in outputs:
            state.submit(stream.ptr, functools.partial(ctypes.memset, output.ctypes.data, 0xFF, output.nbytes))
        callback(types.SimpleNamespace(stream=stream.ptr), list(map(_to_cupy, outputs)), *map(_to_cupy, operands))
        may_wait = callback.__module__.endswith("._search")  # it reads its count of edges, to raise on an overflow
        assert may_wait or stream.ptr in state.delayed, "a callback waited for the device"
        state.finish(stream.ptr)

    return _with_buffers(on_device, results)


def _from_cupy(x):
    state.finish(state.current.stream)  # DLPack orders the consumer after the producer's stream
    return jax.numpy.array(x._host)


@contextlib.contextmanager
def on_the_emulator():
    answers = {
        "name_of": lambda device: "cuda:0",
        # What was traced for the host must fail to compile, as it would beside a GPU.
        "platform_of": lambda name: "not the default" if name == "cpu" else "cpu",
        "device_named": lambda name: jax.devices("cpu")[0],
        "with_buffers": _with_device_buffers,
        "from_dlpack": _from_cupy,
    }
    with mock.patch.multiple(_device, **answers), mock.patch.dict(lending.exporters, {jax.Array: _to_cupy}):
        try:
            yield
        finally:
            (jax.device_put(np.float32(0)) + 1).block_until_ready()  # no callback may outlast the stand-in
