"""Compiles C++ source with the system compiler into a library that is cached on disk."""

import atexit
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path
from typing import NamedTuple

from gnnops._backends import progress
from gnnops._cache_root import cache_root

_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-fno-exceptions")
_DIGEST = hashlib.sha256().digest_size
_THREADS = Path(__file__).parent / "cpu" / "threads.h"
#: Follows threads.h, and uses the newest things that the kernels ask of a compiler.
_PROBE = """
typedef int Integers __attribute__((vector_size(16)));
typedef float Floats __attribute__((vector_size(16)));

// Returns how many of two threads it may use.
extern "C" int probe() {
  const int threads = available_threads(2);
  Buffer<Floats> converted(2);
  parallel_for(2, threads, [&](auto index) {
    if constexpr (sizeof(index) > 1) converted[index] = __builtin_convertvector(Integers{}, Floats);
  });
  return threads;
}
"""
_lock = threading.RLock()


class CompileError(RuntimeError):
    """The system compiler is missing or refused a source."""


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    version: str
    threads: bool


#: Toolchains that have refused a kernel.
_warned: set[Toolchain] = set()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()  # its holder may be a thread that the child does not have


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _processor() -> str:
    """Tells apart the machines that share one home folder, since code is built for the local processor."""
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        return platform.machine() + platform.processor() + platform.node()
    return "".join(line for line in first if line.startswith(("flags", "Features", "model name", "CPU part")))


@functools.cache
def _preferred_folder() -> Path:
    return cache_root() / "kernels"


@functools.cache
def cache_folder() -> Path:
    """Where new entries go: the user's cache, or a private temporary folder if that is not writable."""
    folder = _preferred_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        warnings.warn(
            f"gnnops cannot write its kernel cache at {folder} ({error.strerror}), so kernels are compiled "
            "again in each process. Set GNNOPS_CACHE_DIR to a writable folder.",
            stacklevel=2,
        )
        folder, owner = Path(tempfile.mkdtemp(prefix="gnnops-")), os.getpid()
        atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder


def _is_intact(path: Path) -> bool:
    """An entry ends with its own checksum, because loading a truncated library kills the process."""
    try:
        data = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(data[:-_DIGEST]).digest() == data[-_DIGEST:]


def _publish(built: Path, entry: Path) -> None:
    """Atomic, so builders need no lock. A sound entry stays: on NFS, another machine may have it mapped."""
    try:
        os.link(built, entry)
    except OSError:  # the entry exists, or this file system has no hard links
        if not _is_intact(entry):
            built.replace(entry)


def _build(command: tuple[str, ...], version: str, source: str, name: str) -> ctypes.CDLL:
    key = hashlib.sha256(repr((command, version, _processor(), source)).encode()).hexdigest()[:32]
    entry = f"{name}-{key}.so"
    if _is_intact(_preferred_folder() / entry):
        return ctypes.CDLL(str(_preferred_folder() / entry))
    if _is_intact(cache_folder() / entry):
        return ctypes.CDLL(str(cache_folder() / entry))
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        built = Path(folder) / entry
        arguments = [*command, "-x", "c++", "-", "-o", str(built)]
        with progress.compiling():
            done = subprocess.run(arguments, input=source, capture_output=True, text=True)
        if done.returncode:
            raise CompileError(f"{command[0]} could not compile {name}:\n{done.stderr[-4000:]}")
        data = built.read_bytes()
        built.write_bytes(data + hashlib.sha256(data).digest())
        _publish(built, cache_folder() / entry)
    return ctypes.CDLL(str(cache_folder() / entry))


def _probe(compiler: list[str]) -> Toolchain:
    """Builds and runs a small kernel, with threads if the compiler can."""
    try:
        version = subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise CompileError(f"the C++ compiler {compiler[0]!r} does not run ({error})") from None
    version = version.partition("\n")[0]
    native = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    plain = (*compiler, *_FLAGS, *shlex.split(os.environ.get("GNNOPS_CXXFLAGS", native)))
    # macOS has a thread pool of its own, and a second OpenMP beside PyTorch's would abort the process.
    commands = [plain] if sys.platform == "darwin" else [(*plain, "-fopenmp"), plain]
    for command in commands:
        try:
            threads = _build(command, version, _THREADS.read_text() + _PROBE, "probe").probe()
        except (CompileError, OSError) as error:
            reason = first_error(error)
        else:
            return Toolchain(command, version, threads > 1)
    raise CompileError(f"{version} cannot build the kernels, which need GCC 9 or later, or clang ({reason})")


def first_error(error: Exception) -> str:
    """The one line of a compiler's output that is worth a warning."""
    lines = str(error).splitlines()
    return next((line for line in lines if "error" in line), lines[-1]).strip()


@functools.cache
def _find_toolchain() -> Toolchain | str:
    """The first compiler that passes the probe, or why the first one found did not."""
    named = shlex.split(os.environ.get("CXX", ""))
    compilers = [named] if named else [[name] for name in ("g++", "c++", "clang++") if shutil.which(name)]
    failures = []
    for compiler in compilers:
        try:
            found = _probe(compiler)
        except CompileError as error:
            failures.append(str(error))
            continue
        if not found.threads:
            warnings.warn(
                f"{compiler[0]} has no OpenMP, so gnnops runs on one thread. Install its OpenMP library "
                "(libomp-dev, for Debian's clang), or name another compiler in CXX.",
                stacklevel=2,
            )
        return found
    return failures[0] if failures else "no C++ compiler was found"


def toolchain() -> Toolchain:
    """The compiler in use. Raises `CompileError` with the reason if there is none."""
    with _lock:
        found = _find_toolchain()
    if isinstance(found, str):
        raise CompileError(found)
    return found


def load(source: str, name: str) -> ctypes.CDLL:
    """The library built from `source`. `name` only labels the cache entry and errors."""
    tools = toolchain()
    try:
        return _build(tools.command, tools.version, source, name)
    except CompileError as error:
        with _lock:
            return _build_portably(tools, source, name, error)


def _build_portably(tools: Toolchain, source: str, name: str, error: CompileError) -> ctypes.CDLL:
    """Compilers' faults gather in the code for the newest vector instructions, so this tries without them.

    The `reference` back end cannot take over one kernel: it does not save what a compiled backward pass reads.
    """
    portable = tuple(flag for flag in tools.command if not flag.startswith(("-march=", "-mcpu=")))
    try:
        library = _build(portable, tools.version, source, name)
    except CompileError:
        raise CompileError(f"{error}\nName another compiler in CXX, or set GNNOPS_BACKEND=reference.") from None
    if tools not in _warned:
        _warned.add(tools)
        warnings.warn(
            f"{tools.version} cannot compile {name} for this processor ({first_error(error)}). gnnops builds such "
            "kernels for any processor instead, which is slower. Name another compiler in CXX.",
            stacklevel=2,
        )
    return library
