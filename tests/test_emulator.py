"""The proof tools catch each kind of fault, and pass its correct twin."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import emulator, nvrtc
from tests.emulator import KernelError, cupy

SOURCE = (Path(emulator.__file__).parent / "specimens.cu").read_text()
MODULE = cupy.RawModule(code=SOURCE)
TWO = np.float32(2)
needs_nvrtc = pytest.mark.skipif(not nvrtc.available(), reason="the NVRTC wheels are not installed")


def launch(name, blocks, threads, *args, **options):
    MODULE.get_function(name)((blocks,), (threads,), args, **options)


def ramp(n):
    return cupy.arange(n, dtype="float32")


def doubled(x, count=None):
    out = cupy.empty_like(x)
    launch("scale", 1, 256, x, out, x.size if count is None else count, TWO)
    return out


@pytest.fixture(params=[False, True], ids=["native", "ucontext"])
def both_switches(request):
    with emulator.configure(ucontext=request.param):
        yield


@pytest.mark.usefixtures("both_switches")
@pytest.mark.parametrize(("size", "outside"), [(8, 8), (7, 7), (7, -1), (1024, -1), (7, 5000), (7, -5000)])
def test_out_of_bounds_write(size, outside):
    x, out = cupy.ones(1, "float32"), cupy.zeros(size, "float32")
    with pytest.raises(KernelError, match=r"out-of-bounds.*argument 2"):
        launch("move", 1, 1, x, 0, out, outside)
    launch("move", 1, 1, x, 0, out, size - 1)
    assert out.tolist() == [0] * (size - 1) + [1]


def test_out_of_bounds_read():
    out = cupy.zeros(1, "float32")
    with pytest.raises(KernelError, match="byte 32 of argument 0"):
        launch("move", 1, 1, ramp(8), 8, out, 0)
    with pytest.raises(KernelError, match="out-of-bounds"):
        launch("move", 1, 1, None, 0, out, 0)
    launch("move", 1, 1, ramp(7), 7, out, 0)
    assert np.isnan(out.item())
    launch("move", 1, 1, ramp(8), 7, out, 0)
    assert out.item() == 7


def test_out_of_bounds_shared_index():
    with pytest.raises(KernelError, match="shared array"):
        launch("reverse", 1, 256, ramp(129), ramp(129), 129, 1)


@pytest.mark.usefixtures("both_switches")
@pytest.mark.parametrize("seed", range(3))
def test_missing_barrier(seed):
    x, right, wrong = ramp(300), cupy.empty(300, "float32"), cupy.empty(300, "float32")
    with emulator.configure(seed=seed):
        launch("reverse", 3, 1024, x, right, 100, 1)
        launch("reverse", 3, 1024, x, wrong, 100, 0)
    assert_array_equal(right.get(), np.arange(300).reshape(3, 100)[:, ::-1].ravel())
    assert np.isnan(wrong.get()).sum() == 150


def test_unwritten_result():
    assert_array_equal(doubled(ramp(4)).get(), [0, 2, 4, 6])
    assert_array_equal(doubled(ramp(4), count=3).get(), [0, 2, 4, np.nan])
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float64):
        assert cupy.isnan(cupy.empty(5, dtype)).all()
    assert cupy.empty(5, "int32").min() > 2**30


def test_shared_memory_does_not_outlive_its_block():
    out = cupy.zeros(9, "float32")
    launch("stale", 9, 1, out, 4)
    assert_array_equal(out.get(), np.where(np.arange(9) == 4, 1, np.nan))


@pytest.mark.parametrize(
    ("scalars", "message"),
    [
        ((4, 2.0), "argument 3 must be a 4-byte floating-point number, and is a 8-byte"),
        ((np.int32(4), TWO), "argument 2 must be a 8-byte integer, and is a 4-byte"),
        ((4.0, TWO), "argument 2 must be a 8-byte integer, and is a 8-byte floating"),
        ((4, np.int32(2)), "argument 3 must be"),
        ((4,), "takes 4 arguments, and got 3"),
        ((4, TWO, 1), "takes 4 arguments, and got 5"),
    ],
)
def test_wrong_arguments(scalars, message):
    x, out = ramp(4), cupy.zeros(4, "float32")
    with pytest.raises(KernelError, match=message):
        launch("scale", 1, 4, x, out, *scalars)
    launch("scale", 1, 4, x.data.ptr, out.data.ptr, np.int64(4), TWO)
    assert out.tolist() == [0, 2, 4, 6]


def test_pointers_must_be_live_on_the_current_device():
    host, out = np.ones(4, "float32"), ramp(4)
    with cupy.cuda.Device(1):
        foreign = ramp(4)
        assert doubled(foreign).tolist() == [0, 2, 4, 6]
    freed = ramp(4).data.ptr
    for address in (host.ctypes.data, foreign, freed):
        with pytest.raises(KernelError, match="not in live memory of device 0"):
            launch("scale", 1, 4, address, out, 4, TWO)
    with pytest.raises(TypeError, match="NumPy array"):
        launch("scale", 1, 4, host, out, 4, TWO)


@pytest.mark.parametrize(("grid", "block"), [((0,), (4,)), ((1, 65536), (4,)), ((1,), (257,))])
def test_launch_limits(grid, block):
    with pytest.raises(KernelError, match="limit"):
        MODULE.get_function("scale")(grid, block, (ramp(4), ramp(4), 4, TWO))


def test_shared_memory_limit():
    code = 'extern "C" __global__ void k(int* out) { __shared__ int a[N], b[N]; *out = a[0] = b[0] = N; }'
    out = cupy.zeros(1, "int32")
    cupy.RawKernel(code, "k", ("-DN=6144",))((1,), (1,), (out,))
    assert out.item() == 6144
    with pytest.raises(KernelError, match="48 KiB"):
        cupy.RawKernel(code, "k", ("-DN=6145",))((1,), (1,), (out,))


@pytest.mark.parametrize("read_only", [0, 1])
def test_misaligned_vector_access(read_only):
    x, out = ramp(12), cupy.zeros(8, "float32")
    for source, target in ((x[2:], out), (x, out[1:])):
        with pytest.raises(KernelError, match="misaligned"):
            launch("load4", 1, 1, source, target, read_only)
    launch("load4", 1, 1, x[4:], out, read_only)
    assert out[:4].tolist() == [4, 5, 6, 7]


@pytest.mark.usefixtures("both_switches")
def test_deadlock_and_divergence():
    out = cupy.zeros(16, "int32")
    with pytest.raises(KernelError, match="deadlock"):
        launch("meet", 1, 64, out, np.uint32(0xFFFFFFFF))
    with pytest.raises(KernelError, match="leaves out the calling lane"):
        launch("meet", 1, 64, out, np.uint32(0xFF))
    launch("meet", 1, 64, out, np.uint32(0xFFFF))
    assert_array_equal(out.get(), np.arange(16) ^ 1)
    with pytest.raises(KernelError, match="divergent barriers"):
        launch("diverge", 1, 16, out, 8)
    launch("diverge", 1, 16, out, 16)
    assert out.sum() == 16


@pytest.mark.usefixtures("both_switches")
def test_warp_operations():
    x, out = np.arange(2048.0), cupy.empty(2048)
    launch("groups", 2, 1024, cupy.asarray(x), out)
    rounds = np.arange(256) % 128 % 5 + 1
    assert_array_equal(out.get(), np.repeat(x.reshape(-1, 8).sum(1) * rounds, 8))

    lane, out = np.arange(32), cupy.empty((5, 32), "int64")
    x = np.random.default_rng(0).integers(0, 9, 32) + 2**40
    launch("lanes", 1, 32, cupy.asarray(x), out)
    sources = [
        lane // 8 * 8 + 3,
        np.where(lane % 16 < 2, lane, lane - 2),
        np.where(lane > 26, lane, lane + 5),
    ]
    assert_array_equal(out.get(), [*x[sources], [x % 2 @ 2**lane] * 32, (x[:, None] == x) @ 2**lane])


def test_order_follows_the_seed():
    def order(seed):
        out = cupy.empty(480, "int32")
        with emulator.configure(seed=seed):
            MODULE.get_function("arrive")((3, 2), (80,), (cupy.zeros(1, "int32"), out))
        return out.get()

    assert_array_equal(np.sort(order(1)), np.arange(480))
    assert_array_equal(order(1), order(1))
    assert (order(1) // 80 != order(2) // 80).any() and (order(1) % 80 != order(2) % 80).any()


def test_narrow_types_round_to_nearest_even():
    # Every multiple of 2**12 among float32's bit patterns, which includes all ties of both types.
    x = (np.arange(2**20, dtype=np.uint32) << 12).view(np.float32)
    types = (np.float16, ml_dtypes.bfloat16)
    narrow, wide = [cupy.empty(x.size, t) for t in types], [cupy.empty(x.size, "float32") for _ in types]
    with emulator.configure(flush_subnormals=False):
        launch("narrow", x.size // 256, 256, cupy.asarray(x), *narrow, *wide)
    for dtype, stored, widened in zip(types, narrow, wide):
        with np.errstate(all="ignore"):
            expected = x.astype(dtype).astype(np.float32)
        assert_array_equal(stored.astype("float32").get(), expected)
        assert_array_equal(widened.get(), expected)


def test_subnormals_flush_in_kernels_only():
    tiny = np.array([1e-40], "float32")
    assert doubled(cupy.asarray(tiny)).item() == 0
    assert (tiny * 2).item() > 0


def test_vector_atomics_need_compute_capability_9():
    code = 'extern "C" __global__ void k(float4* out) { atomicAdd(out, make_float4(1, 2, 3, 4)); }'
    out = cupy.zeros(4, "float32")
    cupy.RawKernel(code, "k")((2,), (5,), (out,))
    assert out.tolist() == [10, 20, 30, 40]
    with emulator.configure(compute_capability="80"), pytest.raises(cupy.cuda.compiler.CompileException):
        cupy.RawModule(code=code).compile()


def test_concurrent_launches():
    def work(k):
        out = cupy.empty(800, "float32")
        launch("reverse", 8, 128, ramp(800) + k, out, 100, 1)
        return (out - k).get()

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(work, range(40)):
            assert_array_equal(result, np.arange(800).reshape(8, 100)[:, ::-1].ravel())


def test_arrays_stay_on_their_device():
    x = ramp(6)
    for mistake in (np.asarray, lambda x: x + np.ones(6), lambda x: np.ones(6) + x, lambda x: cupy.sum([1])):
        with pytest.raises(TypeError):
            mistake(x)
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="current device"):
        x + 1
    view = x.reshape(2, 3).T
    view[1] *= TWO
    assert view.data.ptr == x.data.ptr and not view.flags.c_contiguous
    assert pickle.loads(pickle.dumps(x)).tolist() == [0, 2, 2, 3, 8, 5]
    assert isinstance(x.sum(), cupy.ndarray) and x[2].shape == () and cupy.empty(0).data.ptr == 0


def test_memory_is_counted_and_huge_arrays_are_usable():
    pool = cupy.get_default_memory_pool()
    huge = cupy.zeros(2**30 + 1, "float32")
    launch("move", 1, 1, ramp(4), 3, huge, 2**30)
    assert huge[-2:].tolist() == [0, 3]
    used = pool.used_bytes()
    del huge
    assert used - pool.used_bytes() >= 2**32


def test_record():
    x, side = ramp(4), cupy.cuda.Stream(non_blocking=True)
    with emulator.record() as log:
        side.wait_event(cupy.cuda.get_current_stream().record())
        with side:
            out = doubled(x) + 1
        assert not log.host_waits
        out[out > 2].get()
    assert log.launches == [("scale", (1,), (256,), side.ptr, 0)]
    assert log.stream_waits == [(side.ptr, 0)]
    assert log.operations[0] == ("__add__", side.ptr, 0)
    assert [wait.name for wait in log.host_waits] == ["mask", "get"]
    assert [allocation.bytes for allocation in log.allocations] == [16, 16, 4, 12]


def test_capture_defers_work_and_refuses_waits():
    x, cleared = ramp(4), ramp(4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.cuda.runtime.memsetAsync(cleared.data.ptr, 0, 8, stream.ptr)
        out = doubled(x + 1)
        for wait in (out.get, stream.synchronize, cupy.cuda.Device().synchronize, lambda: cupy.asarray([1])):
            with pytest.raises(RuntimeError, match="capturing"):
                wait()
        graph = stream.end_capture()
    assert cupy.isnan(out).all() and cleared.tolist() == [0, 1, 2, 3]
    x *= 10
    graph.launch()
    assert out.tolist() == [2, 22, 42, 62] and cleared.tolist() == [0, 0, 2, 3]


def test_install():
    script = """
from tests import emulator
emulator.install()
import cupy, cupy.cuda.runtime, cupyx.scipy.sparse as sparse, scipy.sparse, scipy.special
assert cupy is emulator.cupy and scipy.special.softmax([0.0]) == 1
matrix = sparse.csr_matrix(scipy.sparse.csr_matrix([[0, 2.0], [3, 0]])).tocoo()
assert sparse.issparse(matrix) and matrix.col.tolist() == [1, 0] and isinstance(matrix.data, cupy.ndarray)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


@needs_nvrtc
@pytest.mark.parametrize("arch", [75, 80, 90, 120])
def test_nvrtc_compiles_what_the_emulator_runs(arch):
    compiled = nvrtc.compile_source(SOURCE, arch)
    assert f".target sm_{arch}" in compiled.ptx and compiled.cubin.startswith(b"\x7fELF")
    assert compiled.kernels["reverse"].shared_bytes == 512 and compiled.kernels["scale"].shared_bytes == 0
    assert all(kernel.registers > 0 and kernel.spill_bytes == 0 for kernel in compiled.kernels.values())


@needs_nvrtc
def test_nvrtc_reports_spills_and_errors():
    code = """extern "C" __global__ void __launch_bounds__(1024, 2) k(volatile float* x) {
      float kept[64];
      for (int i = 0; i < 64; ++i) kept[i] = x[i];
      for (int i = 0; i < 64; ++i) x[i] = kept[63 - i];
    }"""
    kernel = nvrtc.compile_source(code, "sm_90").kernels["k"]
    assert kernel.registers <= 32 and kernel.spill_bytes > 0 and kernel.stack_bytes > 0
    with pytest.raises(nvrtc.CompileError, match="undeclared"):
        nvrtc.compile_source(code.replace("x[i];", "undeclared;"), 90)
