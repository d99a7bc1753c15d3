"""Which back end serves a device."""

from __future__ import annotations

import functools
import os
import warnings

from gnnops._backends import compiler
from gnnops._backends.base import Backend, HostBackend
from gnnops._backends.cpu import Cpu
from gnnops._backends.cuda import Cuda
from gnnops._backends.reference import Reference


@functools.cache
def _host(choice: str | None) -> HostBackend:
    if choice == "reference":
        return Reference()
    if choice not in (None, "", "cpu"):
        raise ValueError(f"GNNOPS_BACKEND is {choice!r}; expected 'cpu' or 'reference'")
    try:
        backend = Cpu()
        backend.threads()  # builds the sort, which every graph needs
    except compiler.CompileError as error:
        if choice:
            raise
        warnings.warn(
            f"gnnops is using its slow reference back end, because {compiler.first_error(error)}. Install a recent "
            "g++ or clang++, or name one in CXX.",
            stacklevel=2,
        )
        return Reference()
    return backend


@functools.cache
def _device(device: str) -> Backend:
    return Cuda(int(device.partition(":")[2]))


def host() -> HostBackend:
    return _host(os.environ.get("GNNOPS_BACKEND"))


def select(device: str) -> Backend:
    return host() if device == "cpu" else _device(device)
