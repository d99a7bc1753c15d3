"""Compiles CUDA source as CuPy would, with NVRTC from its wheel. No driver or GPU is needed."""

import ctypes
import functools
import importlib.util
import re
from pathlib import Path
from typing import NamedTuple

import pytest

# What CuPy adds to a RawModule's options, and a report from the assembler.
_OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space", "--ptxas-options=-v")


class CompileError(RuntimeError):
    """NVRTC refused a source."""


class Kernel(NamedTuple):
    """A kernel's resources. `spill_bytes` adds up spilled stores and loads."""

    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    kernels: dict[str, Kernel]
    log: str


def _find(pattern):
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else []
    return max((path for folder in folders for path in Path(folder).glob(pattern)), default=None, key=_recency)


def _recency(path):
    """CUDA 13's wheels share a folder such as cu13; CUDA 12's, which PyTorch may bring, have one each."""
    return re.findall(r"^cu(\d+)$", path.parts[-3]), path


def available():
    """Whether the nvidia-cuda-nvrtc and nvidia-cuda-runtime wheels are installed."""
    return bool(_find("*/lib/libnvrtc.so.*") and _find("*/include/cuda_fp16.h"))


@functools.cache
def _toolkit():
    if not available():
        raise ImportError("NVRTC is missing: pip install nvidia-cuda-nvrtc nvidia-cuda-runtime")
    path = _find("*/lib/libnvrtc.so.*")
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))  # NVRTC opens it by name, and its folder is on no search path
    library = ctypes.CDLL(str(path))
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library, _find("*/include/cuda_fp16.h").parent


def version():
    major, minor = ctypes.c_int(), ctypes.c_int()
    _toolkit()[0].nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _output(library, program, name):
    size = ctypes.c_size_t()
    getattr(library, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(library, f"nvrtcGet{name}")(program, buffer)
    return buffer.raw


def _resources(log):
    kernels = {}
    for name, report in re.findall(r"entry function '(\w+)'(.*?)(?=Compiling entry|\Z)", log, re.DOTALL):
        frame = re.search(rf"for {name}\n\D*(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+)", report)
        shared = re.search(r"(\d+) bytes smem", report)
        stack, stores, loads = map(int, frame.groups())
        registers = int(re.search(r"Used (\d+) registers", report)[1])
        kernels[name] = Kernel(registers, stores + loads, stack, int(shared[1]) if shared else 0)
    return kernels


def compile_source(source, arch, options=()):
    """Compiles for an architecture given as 90, "90" or "sm_90". Raises `CompileError` with NVRTC's log."""
    library, headers = _toolkit()
    arch = int(str(arch).removeprefix("sm_"))
    if arch >= 100 and version() < (12, 8):
        pytest.skip(f"NVRTC {version()} is older than sm_{arch}")
    flags = [*options, *_OPTIONS, f"-I{headers}", f"-arch=sm_{arch}"]
    program = ctypes.c_void_p()
    status = library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    if status:
        raise CompileError(library.nvrtcGetErrorString(status).decode())
    try:
        encoded = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        status = library.nvrtcCompileProgram(program, len(flags), encoded)
        log = _output(library, program, "ProgramLog").rstrip(b"\0").decode()
        if status:
            raise CompileError(f"{library.nvrtcGetErrorString(status).decode()}\n{log}")
        ptx = _output(library, program, "PTX").rstrip(b"\0").decode()
        kernels = _resources(log)
        if set(kernels) != set(re.findall(r"\.entry (\w+)", ptx)):
            raise CompileError(f"the assembler did not report on every kernel:\n{log}")
        return Compiled(ptx, _output(library, program, "CUBIN"), kernels, log)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
