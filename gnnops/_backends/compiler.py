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
import tempfile
import threading
import warnings
from pathlib import Path
from typing import NamedTuple

from gnnops._cache_root import cache_root

_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-fno-exceptions")
_DIGEST = hashlib.sha256().digest_size
_PROBE = """
extern "C" void probe(int* out, int count) {
#pragma omp parallel for
  for (int i = 0; i < count; ++i) out[i] = i;
}
"""
_lock = threading.RLock()


class CompileError(RuntimeError):
    """The system compiler is missing or refused a source."""


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    version: str
    threads: bool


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


def _open(path: Path) -> ctypes.CDLL | None:
    """An entry ends with its own checksum, because loading a truncated library kills the process."""
    try:
        data = path.read_bytes()
        intact = hashlib.sha256(data[:-_DIGEST]).digest() == data[-_DIGEST:]
        return ctypes.CDLL(str(path)) if intact else None
    except OSError:
        return None


def _build(command: tuple[str, ...], version: str, source: str, name: str) -> ctypes.CDLL:
    key = hashlib.sha256(repr((command, version, _processor(), source)).encode()).hexdigest()[:32]
    entry = f"{name}-{key}.so"
    library = _open(_preferred_folder() / entry) or _open(cache_folder() / entry)
    if library:
        return library
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        built = Path(folder) / entry
        arguments = [*command, "-x", "c++", "-", "-o", str(built)]
        done = subprocess.run(arguments, input=source, capture_output=True, text=True)
        if done.returncode:
            raise CompileError(f"{command[0]} could not compile {name}:\n{done.stderr[-4000:]}")
        data = built.read_bytes()
        built.write_bytes(data + hashlib.sha256(data).digest())
        built.replace(cache_folder() / entry)  # atomic, so concurrent builders need no lock
    return ctypes.CDLL(str(cache_folder() / entry))


@functools.cache
def _find_toolchain() -> Toolchain | str:
    named = os.environ.get("CXX")
    compiler = shlex.split(named) if named else [c for c in ("g++", "c++", "clang++") if shutil.which(c)][:1]
    if not compiler:
        return "no C++ compiler was found"
    try:
        version = subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        return f"the C++ compiler {compiler[0]!r} does not run ({error})"
    native = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    target = shlex.split(os.environ.get("GNNOPS_CXXFLAGS", native))
    for threads in (True, False):
        command = (*compiler, *_FLAGS, *target, *(["-fopenmp"] if threads else []))
        try:
            _build(command, version, _PROBE, "probe")
        except (CompileError, OSError) as error:
            failure = str(error)
            continue
        if not threads:
            warnings.warn(
                f"{compiler[0]} has no OpenMP, so gnnops runs on one thread. Install g++ or libomp.",
                stacklevel=2,
            )
        return Toolchain(command, version.partition("\n")[0], threads)
    return failure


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
    with _lock:
        return _build(tools.command, tools.version, source, name)
