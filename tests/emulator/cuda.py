"""`cupy.cuda`: devices, streams, events and graphs. Work is done at once, unless its stream is delayed."""

import ctypes
import itertools
import operator
import time
from importlib.machinery import ModuleSpec
from types import ModuleType

from . import build, lending, memory, state
from .state import CUDARuntimeError, current, settings

_addresses = itertools.count(0x1000, 0x10)


def namespace(name, **members):
    module = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)  # find_spec raises for a loaded module that has none
    vars(module).update(members)
    return module


def _checked(device):
    if not 0 <= device < state.DEVICES:
        raise CUDARuntimeError(101)
    return device


class Device:
    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        current.outer_devices.append(current.device)
        return self.use()

    def __exit__(self, *error):
        current.device = current.outer_devices.pop()

    def use(self):
        current.device = _checked(self.id)
        return self

    def synchronize(self):
        if any(state.stream_devices.get(stream, self.id) == self.id for stream in tuple(state.captures)):
            raise CUDARuntimeError(900)
        state.note("host_waits", state.Call("Device.synchronize", 0, _checked(self.id)))
        for stream in tuple(state.delayed):
            state.finish(stream)

    @property
    def compute_capability(self):
        _checked(self.id)
        return settings.compute_capability

    @property
    def attributes(self):
        _checked(self.id)
        return {
            "L2CacheSize": settings.l2_bytes,
            "MultiProcessorCount": settings.multiprocessors,
            "MaxThreadsPerBlock": 1024,
            "MaxSharedMemoryPerBlock": 48 << 10,
            "WarpSize": 32,
        }

    @property
    def mem_info(self):
        return settings.memory_bytes - memory.used_bytes(_checked(self.id)), settings.memory_bytes


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._timed, self._device = not disable_timing, current.device
        self._stream = self._time = self._capture = None

    def record(self, stream=None):
        address = current.stream if stream is None else stream.ptr
        if state.stream_devices.get(address, current.device) != self._device:
            raise CUDARuntimeError(400)
        self._stream, self._time, self._capture = address, time.perf_counter(), state.captures.get(address)

    def synchronize(self):
        if self._capture is not None:
            raise CUDARuntimeError(907)
        state.note("host_waits", state.Call("Event.synchronize", self._stream, self._device))
        state.finish(self._stream)

    @property
    def done(self):
        if self._capture is not None:
            raise CUDARuntimeError(907)
        return self._stream not in state.delayed


def get_elapsed_time(start_event, end_event):
    """Milliseconds of the host's clock, which say nothing about a GPU."""
    if not all(event._timed and event._time is not None for event in (start_event, end_event)):
        raise CUDARuntimeError(400)
    return (end_event._time - start_event._time) * 1000


class _Capture(list):
    """The steps that have been captured."""

    def __init__(self):
        self.number = next(_addresses)


class _Pinned:
    """Host memory that kernels can reach. Here only those of the first device can."""

    def __init__(self, size):
        self._bytes = ctypes.create_string_buffer(b"\xff" * size, size)
        self.ptr = ctypes.addressof(self._bytes)
        lending.lend(self, self.ptr, size)


def alloc_pinned_memory(size):
    if state.captures:
        raise CUDARuntimeError(900)
    return _Pinned(size)


class Graph:
    def __init__(self, steps):
        self._steps = steps

    def launch(self, stream=None):
        address = current.stream if stream is None else stream.ptr
        state.note("operations", state.Call("Graph.launch", address, current.device))
        for step in self._steps:
            state.submit(address, step)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = (0, -1) if null else (next(_addresses), current.device)
        self.is_non_blocking = non_blocking
        if not null:
            state.stream_devices[self.ptr] = self.device_id

    @classmethod
    def from_external(cls, obj):
        if not hasattr(obj, "__cuda_stream__"):
            raise TypeError(f"{type(obj).__name__} does not implement __cuda_stream__")
        version, address = obj.__cuda_stream__()
        if version != 0:
            raise TypeError(f"__cuda_stream__ returned the unsupported version {version}")
        stream = cls(null=True)
        stream.ptr = operator.index(address)
        return stream

    def __cuda_stream__(self):
        return 0, self.ptr

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        if self.device_id not in (-1, current.device):
            raise RuntimeError(f"This stream was not created on device {current.device}")
        current.streams[current.device].append(self)
        return self

    def __exit__(self, *error):
        current.streams[current.device].pop()

    def use(self):
        self.__enter__()
        del current.streams[current.device][-2:-1]
        return self

    def synchronize(self):
        state.host_wait("Stream.synchronize", self.ptr)

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        own = state.captures.get(self.ptr)
        if event._stream is None:
            return
        if own is not None and event._capture is not own:
            raise CUDARuntimeError(905)
        if event._capture is not None:
            if event._capture is not state.captures.get(event._stream):
                raise CUDARuntimeError(1)
            state.captures[self.ptr] = event._capture  # waiting for captured work joins the capture
        state.note("stream_waits", state.StreamWait(self.ptr, event._stream))
        if event._stream != self.ptr:
            state.finish(event._stream)

    def is_capturing(self):
        return self.ptr in state.captures

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        if self.is_capturing():
            raise CUDARuntimeError(401)
        state.captures[self.ptr] = _Capture()

    def end_capture(self):
        if not self.is_capturing():
            raise CUDARuntimeError(401)
        steps = state.captures[self.ptr]
        for address in [address for address, joined in state.captures.items() if joined is steps]:
            del state.captures[address]
        return Graph(steps)


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    entered = current.streams[current.device if device_id == -1 else device_id]
    return entered[-1] if entered else Stream.null


def get_device_id():
    return current.device


def is_available():
    return True


class MemoryPool:
    """The current device's allocations. Nothing freed is held back, so total and used bytes agree."""

    def used_bytes(self):
        return memory.used_bytes(current.device)

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def free_all_blocks(self, stream=None):
        memory.used_bytes(current.device)


def _memset_async(ptr, value, size, stream):
    allocation = memory.find(ptr) or lending.find(ptr)
    if size and (allocation is None or allocation.device != current.device or not ptr < ptr + size <= allocation.end):
        raise CUDARuntimeError(1)
    state.note("memsets", state.Transfer(size, operator.index(stream), current.device))
    state.submit(stream, lambda alive=allocation: ctypes.memset(ptr, value, size))


def _properties(device):
    major, minor = divmod(int(Device(device).compute_capability), 10)
    return {
        "name": b"Emulated CUDA device",
        "major": major,
        "minor": minor,
        "totalGlobalMem": settings.memory_bytes,
        "l2CacheSize": settings.l2_bytes,
        "multiProcessorCount": settings.multiprocessors,
    }


runtime = namespace(
    "cupy.cuda.runtime",
    CUDARuntimeError=CUDARuntimeError,
    is_hip=False,
    getDevice=get_device_id,
    setDevice=lambda device: Device(device).use() and None,
    getDeviceCount=lambda: state.DEVICES,
    getDeviceProperties=_properties,
    deviceSynchronize=lambda: Device().synchronize(),
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
    memGetInfo=lambda: Device().mem_info,
    memsetAsync=_memset_async,
    streamIsCapturing=lambda stream: stream in state.captures,
)
nvrtc = namespace("cupy.cuda.nvrtc", getVersion=lambda: (13, 0))
compiler = namespace("cupy.cuda.compiler", CompileException=build.CompileException)
