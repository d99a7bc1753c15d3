"""Puts the PyTorch adapter on the emulator, by standing in for `gnnops.adapters.torch._device`.

Host tensors then count as the first GPU's. PyTorch's own operators still run on the host, at once: they are
neither delayed nor captured.
"""

import contextlib
import ctypes
import operator
import sys
import threading
import types
from unittest import mock

import numpy as np
import torch

from gnnops._backends.cuda import runtime
from gnnops.adapters.torch import _device
from gnnops.adapters.torch._library import Torch, library_named

from . import arrays, lending, memory, state
from . import cuda as _cupy_cuda

_name_of = _device.name_of  # it still refuses other kinds of device
_numpy, _from_numpy = torch.Tensor.numpy, torch.from_numpy  # `counting.py` takes these for transfers
_READERS = ("item", "tolist", "numpy", "__bool__", "__int__", "__float__")  # each waits for a GPU


class Stream:
    def __init__(self, null=False):
        self.cuda_stream = _cupy_cuda.Stream(null=null).ptr

    def query(self):
        return self.cuda_stream not in state.delayed

    def wait_stream(self, other):
        event, own = Event(), _cupy_cuda.Stream(null=True)
        event.record(other)
        own.ptr = self.cuda_stream
        own.wait_event(event._event)


class Event:
    def __init__(self, **options):
        self._event = _cupy_cuda.Event(disable_timing=True)

    def record(self, stream=None):
        self._event.record(types.SimpleNamespace(ptr=(stream or _current.stream).cuda_stream))

    def query(self):
        return self._event.done

    def synchronize(self):
        self._event.synchronize()


class _Current(threading.local):
    """PyTorch's current stream, which is not CuPy's."""

    stream = Stream(null=True)


_current = _Current()
_debugging = contextlib.ExitStack()


@contextlib.contextmanager
def _on_stream(stream):
    with mock.patch.object(_current, "stream", stream):
        yield


@contextlib.contextmanager
def _no_reading():
    refuse = mock.Mock(side_effect=RuntimeError("called a synchronizing CUDA operation"))
    with mock.patch.multiple(torch.Tensor, **dict.fromkeys(_READERS, refuse)):
        yield


def _set_sync_debug_mode(mode):
    _debugging.close()
    if mode == "error":
        _debugging.enter_context(_no_reading())


class CUDAGraph:
    def replay(self):
        self.steps.launch(types.SimpleNamespace(ptr=_current.stream.cuda_stream))


@contextlib.contextmanager
def _capture(graph, stream):
    source = _cupy_cuda.Stream(null=True)
    source.ptr = stream.cuda_stream
    source.begin_capture()
    try:
        with _on_stream(stream), _no_reading():
            yield
    finally:
        graph.steps = source.end_capture()


def _copy_late(target, source):
    state.delay(_current.stream.cuda_stream)
    state.submit(_current.stream.cuda_stream, lambda: target.data.copy_(source))


#: The part of `torch.cuda` that the adapter and the tests use.
cuda = types.SimpleNamespace(
    Stream=Stream,
    Event=Event,
    CUDAGraph=CUDAGraph,
    graph=_capture,
    stream=_on_stream,
    current_stream=lambda device=None: _current.stream,
    is_initialized=lambda: True,
    is_current_stream_capturing=lambda: _current.stream.cuda_stream in state.captures,
    device=lambda device: _cupy_cuda.Device(0),
    device_count=lambda: 1,
    synchronize=lambda: _cupy_cuda.Device(0).synchronize(),
    set_sync_debug_mode=_set_sync_debug_mode,
    memory_allocated=lending.lent_bytes,
    copy_late=_copy_late,
)


def _lend(tensor):
    """Memory becomes the device's when its address is taken."""
    address = tensor.data_ptr()
    if address:
        storage = tensor.untyped_storage()
        lending.lend(storage, storage.data_ptr(), storage.nbytes())
    return address


def _to_cupy(tensor):
    return arrays.borrow(_numpy(tensor), tensor.untyped_storage())


def _poisoned(tensor):
    """Fills fresh memory as `memory.py` does, without an operator that a count or a mode would see."""
    with torch._C.DisableTorchFunction():
        if type(tensor) is torch.Tensor and not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            words = np.full(tensor.nbytes // 2 + 1, memory.POISON, np.uint16)
            ctypes.memmove(tensor.data_ptr(), words.ctypes.data, tensor.nbytes)
    return tensor


def _poisoning():
    empty, allocator = Torch.empty, Torch.allocator

    def poisoning_allocator(*args):
        allocate = allocator(*args)
        return lambda: _poisoned(allocate())

    return mock.patch.multiple(Torch, empty=lambda *args: _poisoned(empty(*args)), allocator=poisoning_allocator)


@contextlib.contextmanager
def on_the_emulator():
    if dynamo := sys.modules.get("gnnops.adapters.torch._compile.dynamo"):  # it listed the devices when imported
        dynamo._LIBRARIES["cuda:0"] = library_named("cuda:0")
    answers = {
        "cuda": cuda,
        "name_of": lambda device: _name_of(device) and "cuda:0",
        "device_named": lambda name: torch.device("cpu"),
        "is_on_gpu": operator.attrgetter("is_cpu"),
        "current_stream": lambda gpu: _current.stream.cuda_stream,
        "total_bytes": lambda gpu: runtime.total_memory("cuda:0"),
        "capture_id": lambda: state.captures[_current.stream.cuda_stream].number if _device.is_capturing() else 0,
        "address": _lend,
        "record_stream": lambda tensor, stream: state.note("recorded_streams", (tensor.data_ptr(), stream)),
        "from_dlpack": lambda x: _from_numpy(x._host),
    }
    with (
        mock.patch.multiple(_device, **answers),
        mock.patch.dict(lending.exporters, {torch.Tensor: _to_cupy}),
        mock.patch.object(torch.Tensor, "pin_memory", torch.Tensor.clone),
        _poisoning(),
    ):
        try:
            yield
        finally:
            state.delayed.clear()
