"""Back ends launch kernels on plain buffers. This module picks one for a device."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import platform
import warnings
from typing import TYPE_CHECKING

from gnnops._version import __version__

if TYPE_CHECKING:
    from gnnops._backends.base import Backend


@functools.cache
def _host(choice: str | None) -> Backend:
    from gnnops._backends import compiler
    from gnnops._backends.reference import Reference

    if choice == "reference":
        return Reference()
    if choice not in (None, "", "cpu"):
        raise ValueError(f"GNNOPS_BACKEND is {choice!r}; expected 'cpu' or 'reference'")
    try:
        compiler.toolchain()
    except compiler.CompileError as error:
        if choice:
            raise
        warnings.warn(
            f"gnnops is using its slow reference back end, because {error}. Install g++ or clang++, or name "
            "a compiler in CXX.",
            stacklevel=2,
        )
        return Reference()
    from gnnops._backends.cpu import Cpu

    return Cpu()


@functools.cache
def _device(device: str) -> Backend:
    from gnnops._backends.cuda import Cuda

    return Cuda(int(device.partition(":")[2]))


def select(device: str) -> Backend:
    return _host(os.environ.get("GNNOPS_BACKEND")) if device == "cpu" else _device(device)


def installed_version(*names: str) -> str | None:
    """The version of the first of these packages that is installed."""
    for name in names:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def describe() -> dict[str, object]:
    """Back ends and versions. `backend` is the fastest that works here."""
    from gnnops._backends.cuda.runtime import describe as describe_cuda

    host, cuda = select("cpu"), describe_cuda()
    return {
        "gnnops": __version__,
        "backend": "cuda" if cuda["gpus"] else host.name,
        "host_backend": host.name,
        **host.describe(),
        **cuda,
        "python": platform.python_version(),
        **{name: installed_version(name) for name in ("numpy", "scipy", "torch", "jax")},
        "cupy": installed_version("cupy-cuda13x", "cupy-cuda12x", "cupy"),
    }
