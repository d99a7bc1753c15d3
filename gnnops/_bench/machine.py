"""What this machine has: cores, memory, a GPU and the peers."""

import contextlib
import importlib.util
import os
import platform
import re
from pathlib import Path
from typing import Any, NamedTuple

from gnnops._backends.threads import control_groups, quota
from gnnops._backends.versions import installed_version
from gnnops._version import __version__

_PACKAGES = ("numpy", "scipy", "torch", "torch-geometric", "dgl", "jax", "cupy", "cupy-cuda12x", "cupy-cuda13x")


class Machine(NamedTuple):
    device: str  # "cpu" or "cuda:N"
    name: str
    threads: int
    memory: int  # bytes that a case may use on the device
    libraries: frozenset[str]  # the imports that can work on the device

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def kernel_figure(path: str, name: str) -> int:
    """Bytes, from a line of Linux's such as `VmRSS: 12 kB`."""
    match = re.search(rf"^{name}:\s*(\d+) kB", _read(path), re.MULTILINE)
    if match is None:
        raise OSError(f"{path} does not give {name}")
    return int(match[1]) * 1024


def free_memory() -> int:
    try:
        free = kernel_figure("/proc/meminfo", "MemAvailable")
    except OSError:
        free = 4 << 30
        with contextlib.suppress(AttributeError, ValueError):
            free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    limits = [f"{group}/memory.max" for group in control_groups()] + ["/sys/fs/cgroup/memory/memory.limit_in_bytes"]
    return min([free, *(int(text) for path in limits if (text := _read(path).strip()).isdigit())])


def default_threads() -> int:
    """OMP_NUM_THREADS, or else one for each physical core that this process may use."""
    if (named := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(named):
        return int(named)
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = len({_read(f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in cpus})
    return min(cores, quota() or cores)


def processor() -> str:
    match = re.search(r"^model name\s*:\s*(.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    return match[1] if match else platform.processor() or platform.machine()


def installed(*modules: str) -> set[str]:
    return {module for module in modules if importlib.util.find_spec(module)}


def versions() -> dict[str, str]:
    found = {package: version for package in _PACKAGES if (version := installed_version(package))}
    return {"gnnops": __version__, "python": platform.python_version()} | found


def _gpu(index: int, threads: int) -> Machine:
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        raise ValueError(f"--device cuda needs CuPy and a GPU ({error}); see gnnops info") from None
    if index >= count:
        raise ValueError(f"--device is cuda:{index}; expected one of the {count} GPUs that CuPy finds")
    libraries = {"cupy"}
    if installed("torch"):
        import torch

        libraries |= installed("torch", "torch_geometric") if torch.cuda.is_available() else set()
    if installed_version("jax-cuda13-plugin", "jax-cuda12-plugin"):
        libraries |= installed("jax")
    # Asking for the free memory would leave a context of this process on the device.
    properties: dict[str, Any] = cupy.cuda.runtime.getDeviceProperties(index)
    name, memory = properties["name"].decode(), int(0.8 * properties["totalGlobalMem"])
    return Machine(f"cuda:{index}", name, threads, memory, frozenset(libraries))


def find(device: str | None, threads: int | None, memory: int | None) -> Machine:
    """The device asked for; by default the first GPU if CuPy finds one."""
    threads, match = threads or default_threads(), re.fullmatch(r"cpu|cuda(?::(\d+))?", device or "cuda")
    if match is None:
        raise ValueError(f"--device is {device!r}; expected cpu, cuda or cuda:N")
    if device != "cpu":
        try:
            found = _gpu(int(match[1] or 0), threads)
        except ValueError:
            if device:
                raise
        else:
            if memory:
                raise ValueError("--memory limits a run on the CPU; add --device cpu or leave it out")
            return found
    libraries = installed("numpy", "scipy", "torch", "jax")
    libraries |= installed("torch_geometric", "dgl") if "torch" in libraries else set()
    return Machine("cpu", processor(), threads, memory or int(0.7 * free_memory()), frozenset(libraries))
