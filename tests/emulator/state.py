"""The emulated machine: its settings, its current device and stream, and the record of what it did."""

import contextlib
import dataclasses
import threading
from typing import NamedTuple

DEVICES = 2
lock = threading.RLock()


class KernelError(RuntimeError):
    """A launch that a GPU would refuse, or whose result would be undefined there."""


class CUDARuntimeError(RuntimeError):
    """An error of the CUDA runtime, with its number in `status`."""

    def __init__(self, status):
        super().__init__(_ERRORS.get(status, f"CUDA error {status}"))
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


_ERRORS = {
    1: "cudaErrorInvalidValue: invalid argument",
    35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
    401: "cudaErrorIllegalState: the operation cannot be performed in the present state",
    900: "cudaErrorStreamCaptureUnsupported: operation not permitted when stream is capturing",
    905: "cudaErrorStreamCaptureIsolation: dependency created on uncaptured work in another stream",
    907: "cudaErrorCapturedEvent: operation not permitted on an event last recorded in a capturing stream",
}


@dataclasses.dataclass
class Settings:
    seed: int = 0
    compute_capability: str = "90"
    l2_bytes: int = 50 << 20
    multiprocessors: int = 132
    memory_bytes: int = 80 << 30
    ucontext: bool = False
    flush_subnormals: bool = True
    runs_operators: bool = True


settings = Settings()


@contextlib.contextmanager
def configure(**changes):
    """Changes fields of `Settings`, for all threads, until the block ends."""
    before = dataclasses.asdict(settings)
    vars(settings).update(vars(dataclasses.replace(settings, **changes)))
    try:
        yield settings
    finally:
        vars(settings).update(before)


class Launch(NamedTuple):
    name: str
    grid: tuple
    block: tuple
    stream: int
    device: int


class Transfer(NamedTuple):
    """A memset, an upload or an allocation."""

    bytes: int
    stream: int
    device: int


class Call(NamedTuple):
    """An array operation, or something that made the host wait."""

    name: str
    stream: int
    device: int


class StreamWait(NamedTuple):
    stream: int
    waits_for: int


@dataclasses.dataclass(eq=False)
class Log:
    launches: list = dataclasses.field(default_factory=list)
    memsets: list = dataclasses.field(default_factory=list)
    uploads: list = dataclasses.field(default_factory=list)
    allocations: list = dataclasses.field(default_factory=list)
    operations: list = dataclasses.field(default_factory=list)
    host_waits: list = dataclasses.field(default_factory=list)
    stream_waits: list = dataclasses.field(default_factory=list)
    recorded_streams: list = dataclasses.field(default_factory=list)
    modules: list = dataclasses.field(default_factory=list)

    @property
    def streams(self):
        """The addresses of the streams that were given work."""
        return {entry.stream for entry in self.launches + self.memsets + self.uploads + self.operations}


_logs = []


@contextlib.contextmanager
def record():
    """Yields a `Log` of what all threads do inside the block. Nothing is kept outside such a block."""
    log = Log()
    _logs.append(log)
    try:
        yield log
    finally:
        _logs.remove(log)


def note(field, entry):
    for log in tuple(_logs):
        getattr(log, field).append(entry)


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.outer_devices = []
        self.streams = [[] for _ in range(DEVICES)]  # the last of a device's list is its current stream

    @property
    def stream(self):
        entered = self.streams[self.device]
        return entered[-1].ptr if entered else 0


current = _Current()
stream_devices = {}  # by stream address; the default stream and foreign streams are absent
captures = {}  # stream address -> the steps captured so far
delayed = {}  # stream address -> the steps that it has yet to do


def submit(stream, step):
    """Does a stream's work at once, or keeps it for later if the stream is capturing or delayed."""
    if stream_devices.get(stream, current.device) != current.device:
        raise CUDARuntimeError(400)
    if stream in captures:
        captures[stream].append(step)
    elif stream in delayed:
        delayed[stream].append(step)
    else:
        step()


def delay(stream):
    """Holds back the stream's work until something waits for it, as a long kernel would."""
    delayed.setdefault(stream, [])


def finish(stream):
    for step in delayed.pop(stream, ()):
        step()


def host_wait(name, stream=None):
    stream = current.stream if stream is None else stream
    if stream in captures:
        raise CUDARuntimeError(900)
    note("host_waits", Call(name, stream, current.device))
    finish(stream)
