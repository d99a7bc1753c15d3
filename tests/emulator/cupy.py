"""The stand-in for the `cupy` module. A name that is missing here is missing on purpose or not yet needed."""

import builtins
import sys

import numpy as np

from . import cuda as _cuda
from . import kernels as _kernels
from . import memory as _memory
from .arrays import ndarray
from .kernels import RawKernel, RawModule
from .routines import random
from .routines import routines as _routines

__all__ = ["RawKernel", "RawModule", "cuda", "ndarray", "random"]
__version__ = "14.2.0"

_FROM_NUMPY = """bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128 floating integer dtype finfo iinfo issubdtype promote_types inf nan pi newaxis"""
_FROM_CUDA = """Device Event Graph MemoryPool Stream get_current_stream get_device_id get_elapsed_time
    is_available alloc_pinned_memory compiler nvrtc runtime"""

cuda = _cuda.namespace(
    "cupy.cuda",
    driver=_cuda.namespace("cupy.cuda.driver", CUDADriverError=_kernels.CUDADriverError),
    memory=_cuda.namespace("cupy.cuda.memory", OutOfMemoryError=_memory.OutOfMemoryError),
    **{name: getattr(_cuda, name) for name in _FROM_CUDA.split()},
)
is_available = cuda.is_available
_pool = cuda.MemoryPool()


def get_default_memory_pool():
    return _pool


def get_array_module(*args):
    return sys.modules[__name__] if builtins.any(isinstance(arg, ndarray) for arg in args) else np


globals().update(_routines, **{name: getattr(np, name) for name in _FROM_NUMPY.split()})
