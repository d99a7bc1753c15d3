"""Turns CUDA source into a host library with g++, cached on disk."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from gnnops._cache_root import cache_root

HERE = Path(__file__).parent
COMPILER = shutil.which("g++")
_COMMON = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-stack-protector"]
_RUNTIME = [*_COMMON, "-O2", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition", "-pthread"]
# -Og compiles much sooner than -O1, and its code runs nearly as fast.
_KERNEL = [
    *_COMMON,
    *["-Og", "-nostdlib", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"],
    *["-fno-asynchronous-unwind-tables", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off"],
    *["-fsanitize=alignment,bounds", "-fno-sanitize-recover=all", "-fno-plt"],
]
_BOUNDS = re.compile(r"__bounds_begin__(.*?)__bounds_end__", re.DOTALL)
_GLOBAL = re.compile(r"__global__((?:__bounds_begin__.*?__bounds_end__|[^(])*?)(\w+)\s*\(", re.DOTALL)
_SHARED = re.compile(r"(?:static\s+)?__shared__([^;]*);")
_ALIGNAS = re.compile(r"alignas\s*\((?:[^()]|\([^()]*\))*\)")


class CompileException(Exception):
    """The compiler refused a source."""


def _run(arguments, source):
    if COMPILER is None:
        raise CompileException("the CUDA emulator needs g++")
    done = subprocess.run([COMPILER, *map(str, arguments)], input=source, capture_output=True, text=True)
    if done.returncode:
        raise CompileException(done.stderr[:6000])
    return done.stdout


@functools.cache
def _identity():
    """Everything besides a source that decides what it compiles to."""
    files = sorted([HERE / "build.py", *HERE.glob("*.cpp"), *HERE.rglob("*.h")])
    return [_run(["--version"], ""), os.uname().machine, *(path.read_text() for path in files)]


@functools.cache
def _folder():
    return cache_root() / "emulator"


def _cached(key, make, mode=ctypes.RTLD_LOCAL):
    path = _folder() / (hashlib.sha256(repr((_identity(), key)).encode()).hexdigest()[:32] + ".so")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch) / path.name)
            os.replace(Path(scratch) / path.name, path)  # atomic, so parallel test workers need no lock
    return ctypes.CDLL(str(path), mode)


@functools.cache
def runtime():
    """The scheduler. Its symbols are global, so that kernels link against nothing."""
    library = _cached(
        "runtime", lambda path: _run([*_RUNTIME, HERE / "runtime.cpp", "-o", path], ""), ctypes.RTLD_GLOBAL
    )
    library.emu_launch.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_uint64, ctypes.c_int, ctypes.c_int]
    library.emu_launch.restype = ctypes.c_char_p
    library.emu_fault_address.restype = ctypes.c_size_t
    return library


def _declare_shared(match):
    """Makes shared variables static, and announces each to the runtime."""
    declaration = outline = _ALIGNAS.sub("", match[1])
    for brackets in (r"\([^()]*\)", r"\[[^\[\]]*\]", r"\{[^{}]*\}", r"<[^<>]*>"):
        while re.search(brackets, outline):
            outline = re.sub(brackets, "", outline)
    names = [re.findall(r"\w+", part.replace("__attribute__", ""))[-1] for part in outline.split(",")]
    calls = "".join(f" const int emu_{name} = emu_share(&{name}, sizeof {name});" for name in names)
    return f"{' '.join(_ALIGNAS.findall(match[1]))} static {declaration};{calls}"


def _translate(text):
    """Rewrites the CUDA keywords in preprocessed text, and appends an `emu::Entry` for each kernel."""
    entries = {}
    for between, name in _GLOBAL.findall(text):
        bounds = _BOUNDS.search(between)
        entries[name] = (
            f'extern "C" __attribute__((visibility("default"))) const emu::Entry emu_entry_{name} = '
            f"emu::entry<{name}>({name}, ({bounds[1] if bounds else 1024}));\n"
        )
    # Not inlined into its entry, where it would be compiled a second time.
    text = _BOUNDS.sub("", text).replace("__global__", "__attribute__((noinline))")
    return _SHARED.sub(_declare_shared, text) + "".join(entries.values())


def load(source, options, compute_capability):
    """The library for a module's source. Of NVRTC's options, only definitions and include paths apply."""
    kept = [option for option in options if option.startswith(("-D", "-U", "-I"))]
    flags = [*kept, f"-D__CUDA_ARCH__={compute_capability}0", "-std=c++17", "-nostdinc"]

    def make(path):
        headers = ["-I", HERE / "include", "-include", "device.h"]
        text = _run(["-E", *flags, *headers, "-x", "c++", "-"], source)
        _run([*_KERNEL, "-x", "c++-cpp-output", "-", "-o", path], _translate(text))

    runtime()
    return _cached((source, flags), make)
