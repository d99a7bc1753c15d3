"""The GPU path on the stand-in for CuPy, with a mock of cuSPARSE. None of it says anything about speed."""

import ctypes
from ctypes import POINTER, c_int, c_int64, c_size_t
from ctypes import c_void_p as pointer

import numpy as np
import pytest
import scipy.sparse

from gnnops._bench.cases import Case, Entry, WrongResult
from gnnops._bench.inputs import shapes
from gnnops._bench.peers import cusparse
from gnnops._bench.timing import gpu
from gnnops.data import Dataset
from tests.bench.tools import GPU, assert_timed, race

CUPY_ONLY = GPU._replace(libraries=frozenset(["cupy"]))
NOT_SUPPORTED = 10


def view(address, count, kind):
    return np.ctypeslib.as_array((kind * count).from_address(address))


class MockCusparse(dict):
    """C functions with cuSPARSE's prototypes, for row-major float32 and int32. It lacks CSR_ALG3."""

    def __init__(self, submit):
        self.objects, self.preprocessed, self.made = {}, set(), 0
        made, product = POINTER(pointer), [pointer, c_int, c_int, *[pointer] * 5, c_int, c_int]

        def offer(name, types, function):
            def checked(*arguments):
                try:
                    return function(*arguments) or 0
                except (AssertionError, KeyError):
                    return 3  # CUSPARSE_STATUS_INVALID_VALUE

            self[f"cusparse{name}"] = ctypes.CFUNCTYPE(c_int, *types)(checked)

        def create(out, *fields):
            self.made += 1
            out[0], self.objects[self.made] = self.made, fields

        def size(*arguments):
            arguments[-1][0] = 64
            return NOT_SUPPORTED * (arguments[-2] == 12)

        def multiply(handle, op_a, op_b, alpha, a, b, beta, c, compute, algorithm, workspace):
            assert (a, algorithm, workspace) in self.preprocessed and (op_a, op_b, compute) == (0, 0, 0)
            rows, columns, count, indptr, indices, values, *types = self.objects[a]
            assert types == [2, 2, 0, 0]
            scale, keep = (view(scalar, 1, ctypes.c_float)[0] for scalar in (alpha, beta))
            parts = (
                view(values, count, ctypes.c_float),
                view(indices, count, c_int),
                view(indptr, rows + 1, c_int),
            )
            matrix, x, out = scipy.sparse.csr_array(parts, (rows, columns)), dense(b), dense(c)
            assert keep == 0
            submit(self.objects[handle][0], lambda: np.copyto(out, scale * (matrix @ x)))

        def dense(descriptor):
            rows, columns, leading, address, kind, order = self.objects[descriptor]
            assert (leading, kind, order) == (columns, 0, 2)
            return view(address, rows * columns, ctypes.c_float).reshape(rows, columns)

        offer("Create", [made], create)
        offer("CreateCsr", [made, *[c_int64] * 3, *[pointer] * 3, *[c_int] * 4], create)
        offer("CreateDnMat", [made, *[c_int64] * 3, pointer, c_int, c_int], create)
        for name in ("Destroy", "DestroySpMat", "DestroyDnMat"):
            offer(name, [pointer], lambda key: self.objects.pop(key) and 0)
        offer("SetStream", [pointer, pointer], lambda handle, stream: self.objects.update({handle: (stream,)}))
        offer("SpMM_bufferSize", [*product, POINTER(c_size_t)], size)
        offer("SpMM_preprocess", [*product, pointer], lambda *a: self.preprocessed.add((a[4], *a[-2:])))
        offer("SpMM", [*product, pointer], multiply)


@pytest.fixture
def device(emulated_backend, monkeypatch):
    import cupy

    from tests.emulator import state

    class MemoryHook:
        """Told of each allocation, with the arguments that CuPy gives. Nothing is freed meanwhile."""

        def __enter__(self):
            self.recording = state.record()
            self.log = self.recording.__enter__()

        def __exit__(self, *error):
            self.recording.__exit__(*error)
            for made in self.log.allocations:
                self.malloc_postprocess(device_id=0, size=made[0], mem_size=made[0], mem_ptr=1, pmem_id=1)

    monkeypatch.setattr(cupy.cuda, "MemoryHook", MemoryHook, raising=False)
    library = MockCusparse(state.submit)
    monkeypatch.setattr(cusparse, "_open", lambda: library)
    cusparse._function.cache_clear()
    with cupy.cuda.Stream.null:  # puts back the stream that the device replaces
        yield gpu.Gpu(0, 1, with_torch=False)
    cusparse._function.cache_clear()


@pytest.mark.parametrize("backward", [False, True])
def test_spmm_beside_cusparse(device, backward):
    src, dst = np.random.default_rng(0).integers(0, 30, (2, 100)).astype(np.int32)
    case = Case("spmm", "directed", 16, backward=backward, arrays="cupy")
    rows = race(case, CUPY_ONLY, device, {"directed": Dataset("directed", src, dst, 32)})
    assert_timed(rows, "gnnops", "cuSPARSE", "gather limit")
    assert rows["cuSPARSE"]["variant"] in ("CSR_ALG1", "CSR_ALG2")
    for row in rows.values():
        assert row["timing"] == ("events" if backward else "replay")
        assert row["contender"] == "gather limit" or row["peak_bytes"] >= 32 * 16 * 4 * (1 + backward)


@pytest.mark.parametrize("width", [1, 41, 200])
def test_the_gather_limit_reads_every_row(device, width):
    rows = race(Case("sum", "arxiv:2k", width, arrays="cupy"), CUPY_ONLY, device)
    assert (rows["gather limit"]["status"], rows["gather limit"]["detail"]) == ("ok", None)


def test_preparation(device):
    assert_timed(race(Case("prepare", "arxiv:200", arrays="cupy"), CUPY_ONLY, device), "gnnops")


def test_work_that_escapes_the_capture_is_caught(device):
    out = device.xp.zeros(4, "float32")

    def run():
        with device.xp.cuda.Stream():
            out.fill(1)
        return [out]

    def verify(results):
        if not (results[0].get() == 1).all():
            raise WrongResult

    verify(run())
    device.begin(replay=True)
    with pytest.raises(WrongResult):
        device.replayed(Entry(run, run, verify))


def test_the_peak_follows_frees(device):
    watcher = gpu._pool_watcher(device.xp)
    for hook, size in [("malloc", 512), ("malloc", 1024), ("free", 1024), ("malloc", 512)]:
        getattr(watcher, f"{hook}_postprocess")(device_id=0, mem_size=size, mem_ptr=1, pmem_id=1)
    assert watcher.peak == 1536


@pytest.mark.parametrize("name", shapes.SHAPES)
def test_shapes_are_the_same_on_the_device(device, name):
    for there, here in zip(shapes.generate(device.xp, name, 500, 3)[:2], shapes.generate(np, name, 500, 3)):
        np.testing.assert_array_equal(there.get(), here)


def test_bandwidth_is_measured_on_the_device_stream(device):
    from tests import emulator

    device.begin(replay=True)
    with emulator.record() as log:
        assert device.bandwidth(1024) > 0
    assert log.streams == {device.xp.cuda.get_current_stream().ptr} != {0}
