"""`RawModule` and `RawKernel`, with the checks that CuPy and the driver leave out."""

import ctypes
import math
import operator

import numpy as np

from . import build, lending, memory, state
from .arrays import ndarray
from .state import KernelError

_KINDS = {"p": "pointer", "i": "integer", "f": "floating-point number", "s": "struct"}
_PYTHON_TYPES = {bool: np.bool_, int: np.int64, float: np.float64}
_GRID_LIMITS, _BLOCK_LIMITS = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


class _Entry(ctypes.Structure):
    _fields_ = (
        ("call", ctypes.c_void_p),
        ("most_threads", ctypes.c_int),
        ("count", ctypes.c_int),
        ("parameters", ctypes.c_int * 256),
    )


class CUDADriverError(RuntimeError):
    """An error of the CUDA driver."""


def _encode(value):
    """The kind and the bytes that CuPy would pass for an argument."""
    if value is None:
        return "p", bytes(8)
    if isinstance(value, ndarray):
        return "p", np.uint64(value.data.ptr).tobytes()
    if type(value) in _PYTHON_TYPES:
        value = _PYTHON_TYPES[type(value)](value)
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError(f"a NumPy array of size {value.size} cannot be passed to a kernel")
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if value.dtype.kind in "biu":
        return "i", value.tobytes()
    return "f" if value.dtype in (np.float32, np.float64) else "s", value.tobytes()


class RawKernel:
    """One kernel of a module."""

    local_size_bytes = 0

    def __init__(self, code, name, options=()):
        self.name, self._module, self._entries = name, RawModule(code=code, options=options), {}

    def _entry(self):
        capability = state.settings.compute_capability
        if capability not in self._entries:
            library = self._module._library()
            try:
                entry = _Entry.in_dll(library, f"emu_entry_{self.name}")
            except ValueError:
                raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: no kernel named {self.name}") from None
            parameters = [(chr(code & 255), code >> 8) for code in entry.parameters[: entry.count]]
            self._entries[capability] = entry, parameters
        return self._entries[capability]

    def _dimensions(self, what, given, limits):
        if not isinstance(given, tuple) or not 1 <= len(given) <= 3:
            raise TypeError(f"{what} must be a tuple of one to three integers, not {given!r}")
        sizes = (*map(operator.index, given), 1, 1)[:3]
        if not all(1 <= size <= limit for size, limit in zip(sizes, limits)):
            raise KernelError(f"{self.name}: {what} {given} is empty or above the limit {limits}")
        return sizes

    def _pack(self, args, parameters):
        """The arguments' bytes, and the allocation behind each pointer by position."""
        if not isinstance(args, tuple):
            raise TypeError(f"args must be a tuple, not {type(args).__name__}")
        if len(args) != len(parameters):
            raise KernelError(f"{self.name} takes {len(parameters)} arguments, and got {len(args)}")
        values, allocations = [], {}
        for position, (argument, (kind, size)) in enumerate(zip(args, parameters)):
            found, value = _encode(argument)
            if len(value) != size or (found != kind and kind != "s" and (found, kind) != ("i", "p")):
                raise KernelError(
                    f"{self.name}: argument {position} must be a {size}-byte {_KINDS[kind]}, "
                    f"and is a {len(value)}-byte {_KINDS[found]}"
                )
            if kind == "p" and (address := int.from_bytes(value, "little")):
                allocation = allocations[position] = memory.find(address) or lending.find(address)
                if allocation is None or allocation.device != state.current.device:
                    raise KernelError(
                        f"{self.name}: argument {position} ({address:#x}) is not in live memory of "
                        f"device {state.current.device}"
                    )
            values.append(value)
        return values, allocations

    def _run(self, entry, shape, values, allocations):
        with lending.guarded(values, allocations) as arguments:
            self._launch(entry, shape, *arguments)

    def _launch(self, entry, shape, values, allocations):
        slots = [value.ljust(-(-len(value) // 16) * 16, b"\0") for value in values]
        storage = ctypes.create_string_buffer(b"".join(slots), sum(map(len, slots)) + 16)
        address, addresses = ctypes.addressof(storage), (ctypes.c_void_p * len(slots))()
        for position, slot in enumerate(slots):
            addresses[position], address = address, address + len(slot)
        runtime, settings, sizes = build.runtime(), state.settings, (ctypes.c_uint * 6)(*shape)
        with state.lock:
            failure = runtime.emu_launch(
                entry.call, addresses, sizes, settings.seed, settings.ucontext, settings.flush_subnormals
            )
            fault = runtime.emu_fault_address()
            overrun = [position for position, allocation in allocations.items() if allocation.overrun()]
        if failure:
            places = [
                f"; that is byte {fault - allocation.start} of argument {position}'s {allocation.nbytes}"
                for position, allocation in allocations.items()
                if allocation.is_near(fault)
            ]
            raise KernelError(f"{self.name}: {failure.decode()}{''.join(places[:1])}")
        if overrun:
            raise KernelError(f"{self.name}: out-of-bounds write next to argument {overrun[0]}")

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        if shared_mem:
            raise NotImplementedError("the emulator has no dynamic shared memory")
        address = state.current.stream if stream is None else stream.ptr
        launch = state.Launch(self.name, grid, block, address, state.current.device)
        if self._module._is_skipped():
            return state.note("launches", launch)
        entry, parameters = self._entry()
        sizes = self._dimensions("grid", grid, _GRID_LIMITS), self._dimensions("block", block, _BLOCK_LIMITS)
        if math.prod(sizes[1]) > (most := min(entry.most_threads, 1024)):
            raise KernelError(f"{self.name}: block {block} is above the limit of {most} threads")
        values, allocations = self._pack(args, parameters)
        state.note("launches", launch)
        state.submit(address, lambda: self._run(entry, sizes[0] + sizes[1], values, allocations))


class RawModule:
    """CUDA source, compiled on first use for the emulated compute capability."""

    def __init__(self, *, code, options=()):
        if not isinstance(code, str) or not isinstance(options, tuple):
            raise TypeError("code must be a string and options a tuple")
        self.code, self.options, self._libraries = code, options, {}

    def _library(self):
        capability = state.settings.compute_capability
        if capability not in self._libraries:
            self._libraries[capability] = build.load(self.code, self.options, capability)
            state.note("modules", self.code)
        return self._libraries[capability]

    def _is_skipped(self):
        return not state.settings.runs_operators and "OPERAND_PARAMETERS" in self.code

    def compile(self, log_stream=None):
        self._library()

    def get_function(self, name):
        kernel = RawKernel(self.code, name)
        kernel._module = self
        if not self._is_skipped():
            kernel._entry()
        return kernel
