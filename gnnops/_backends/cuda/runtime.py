"""Finding CuPy, a driver and NVRTC, and saying what to install when one of them does not fit."""

from __future__ import annotations

import functools
import sys
import types
import warnings
from typing import Any

from gnnops._backends import progress
from gnnops._backends.problem import Problem
from gnnops._backends.variant import Variant

#: The widest head that stays in registers. docs/install.md has the measurements.
_WIDEST_CHEAP_HEAD = 1024
_INSTALL = (
    "Install gnnops's cuda13 extra (pip install 'cupy-cuda13x[ctk]') if nvidia-smi shows CUDA 13, or its cuda12 "
    "extra (pip install 'cupy-cuda12x[ctk]') if it shows CUDA 12; only one CuPy may be installed."
)


class CudaError(OSError):
    """This machine cannot run CUDA kernels."""


def import_cupy() -> Any:
    cupy = sys.modules.get("cupy")
    if cupy is None:
        try:
            import cupy  # type: ignore[no-redef]
        except ImportError as error:
            raise ImportError(
                f"gnnops needs CuPy for arrays on a GPU, and could not import it ({error}). {_INSTALL}"
            ) from error
    return cupy


def borrowed_stream(pointer: int) -> Any:
    """Another library's stream on the current device, as CuPy's."""
    return import_cupy().cuda.Stream.from_external(types.SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def check_device(index: int) -> None:
    """Raises, with the remedy, unless kernels can be compiled for this device and loaded on it."""
    cupy = import_cupy()
    if int(cupy.__version__.split(".")[0]) < 14:
        raise CudaError(f"gnnops needs CuPy 14 or later, and found {cupy.__version__}. {_INSTALL}")
    runtime = cupy.cuda.runtime
    try:
        driver, count = runtime.driverGetVersion(), runtime.getDeviceCount()
    except RuntimeError as error:
        raise CudaError(
            f"CuPy cannot use the NVIDIA driver ({error}). Install or update the driver. {_INSTALL}"
        ) from error
    if index >= count:
        raise ValueError(f"device is cuda:{index}; expected one of this machine's {count} GPUs")
    try:
        nvrtc = tuple(cupy.cuda.nvrtc.getVersion())
    except Exception as error:  # a missing library arrives as whatever the loader raised
        raise CudaError(f"CuPy cannot load NVRTC, the run-time compiler ({error}). {_INSTALL}") from error
    if nvrtc[0] > driver // 1000:
        raise CudaError(
            f"NVRTC is for CUDA {nvrtc[0]}, but the driver supports only CUDA {_version(driver)}. {_INSTALL}"
        )
    capability = int(cupy.cuda.Device(index).compute_capability)
    if capability < 70:
        raise CudaError(f"cuda:{index} has compute capability {capability / 10}; gnnops needs 7.0 or later")
    if capability < 75 and nvrtc[0] >= 13:
        raise CudaError(
            f"CUDA 13 cannot compile for compute capability {capability / 10}. Install the cuda12 extra instead, and a "
            "CUDA 12 build of PyTorch or JAX (see docs/install.md)."
        )
    if capability >= 100 and nvrtc < (12, 8):
        raise CudaError(
            f"compute capability {capability / 10} needs NVRTC 12.8 or later, and found {nvrtc}. {_INSTALL}"
        )


@functools.cache
def total_memory(device: str) -> int:
    """The bytes of the GPU that is named "cuda:N"."""
    return import_cupy().cuda.runtime.getDeviceProperties(int(device.removeprefix("cuda:")))["totalGlobalMem"]


def warn_of_wide_heads(problem: Problem) -> None:
    """Call before compiling, so that the user knows what the wait is for."""
    if not problem.divisible and max(problem.key_width, problem.value_width) > _WIDEST_CHEAP_HEAD:
        _warn_of_wide_heads_once()


@functools.cache
def _warn_of_wide_heads_once() -> None:
    warnings.warn(
        f"A head wider than {_WIDEST_CHEAP_HEAD} does not fit in a GPU's registers. Its kernels are slower, and the "
        "widest take most of a minute to compile. Several narrower heads avoid that.",
        stacklevel=1,
    )


@functools.cache
def _module(variant: Variant) -> Any:
    return import_cupy().RawModule(code=variant.source(), options=("--std=c++17",))


@functools.cache
def kernel(variant: Variant, name: str, index: int) -> Any:
    """Compiles on first use. CuPy keeps the result on disk, and loads a module once for each device."""
    with import_cupy().cuda.Device(index), progress.compiling():
        try:
            return _module(variant).get_function(name)
        except Exception as error:
            if "cuda_fp16.h" in str(error) or "cuda_bf16.h" in str(error):
                raise CudaError(f"NVRTC cannot find the CUDA headers for half precision. {_INSTALL}") from error
            raise


def describe() -> dict[str, Any]:
    try:
        check_device(0)
    except (ImportError, CudaError, ValueError) as error:
        return {"gpus": [], "cuda": f"unavailable: {error}"}
    cuda = import_cupy().cuda
    names = (cuda.runtime.getDeviceProperties(index)["name"] for index in range(cuda.runtime.getDeviceCount()))
    major, minor = cuda.nvrtc.getVersion()
    return {
        "gpus": [name.decode() if isinstance(name, bytes) else name for name in names],
        "cuda": f"driver {_version(cuda.runtime.driverGetVersion())}, NVRTC {major}.{minor}",
    }
