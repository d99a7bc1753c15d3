"""Runs CUDA source on the host, behind a strict stand-in for CuPy. It needs Linux and g++.

    from tests import emulator

    cupy = emulator.install()             # `import cupy` now finds the stand-in
    x = cupy.arange(8, dtype="float32")
    kernel = cupy.RawModule(code=source).get_function("double")
    with emulator.configure(seed=3, compute_capability="80"), emulator.record() as log:
        kernel((1,), (8,), (x, 8))
    assert log.launches[0].name == "double" and not log.host_waits

`configure` takes the fields of `state.Settings`: `seed` (the order of blocks, warps and lanes),
`compute_capability`, `l2_bytes`, `multiprocessors`, `memory_bytes`, `ucontext`, `flush_subnormals` and
`runs_operators`. Without the last, operators' kernels are recorded but neither compiled nor run, and leave NaN.

`record` yields a log of these lists. A stream is given by its address, and `log.streams` is the set of those
that were given work.

    launches                        (name, grid, block, stream, device)
    memsets, uploads, allocations   (bytes, stream, device)
    operations, host_waits          (name, stream, device)
    stream_waits                    (stream, waits_for)
    recorded_streams                (address, stream), for PyTorch's `record_stream`
    modules                         the sources that were loaded

A launch raises `KernelError` for a wrong number, size or kind of arguments; a pointer outside the current
device's live memory; an empty or oversized grid or block; more than 48 KiB of shared memory; an
out-of-bounds or misaligned access; divergent barriers; and deadlock. Fresh global and shared memory, and a
value shuffled from an absent lane, hold NaN or a huge integer. A race shows as a wrong result for some seed.

What it does not model:

- Speed, and most of asynchrony: work is done at once, unless `state.delay` holds its stream back.
- Exact bounds for reads. Up to 15 bytes past an allocation or a page before it, a read gives NaN and no
  error. An access more than 256 KiB away may land in other memory.
- Threads that spin on memory: they hang, since a thread runs until it reaches a barrier or a warp operation.
- The GPU's rounding: products and sums are never fused, `__expf` is `expf`, and float64 subnormals are
  flushed along with float32's. Array operations are NumPy's, and raise where CuPy would wrap an index.
- Dynamic shared memory, template kernels, and DLPack's own ordering of streams.

`pytorch.py` and `xla.py` put the adapters on it: their host arrays then count as the first device's.
`counting.py` adds PyTorch's own launches and waits to the record.
"""

import sys

from . import cupy, sparse
from .cuda import namespace
from .state import KernelError, configure, record

__all__ = ["KernelError", "configure", "cupy", "install", "record"]

_scipy = namespace("cupyx.scipy", sparse=sparse)
_MODULES = {
    "cupy": cupy,
    "cupy.random": cupy.random,
    "cupy.cuda": cupy.cuda,
    **{f"cupy.cuda.{name}": getattr(cupy.cuda, name) for name in ("compiler", "driver", "memory", "nvrtc", "runtime")},
    "cupyx": namespace("cupyx", scipy=_scipy),
    "cupyx.scipy": _scipy,
    "cupyx.scipy.sparse": sparse,
}


def install():
    """Makes the stand-in this process's `cupy` and `cupyx.scipy.sparse`, and returns it."""
    if sys.modules.get("cupy") not in (None, cupy):
        raise RuntimeError("the real CuPy is already imported, so the emulator cannot take its place")
    sys.modules.update(_MODULES)
    return cupy
