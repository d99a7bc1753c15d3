"""The launch rule, the plan that the emulated sort writes, and the messages for a machine that does not fit."""

import sys
import types

import numpy as np
import pytest

import gnnops
from gnnops._backends.cuda import planning, runtime
from gnnops._operators.attention import Attention
from gnnops._operators.reduce import Reduce
from gnnops.kernels_cu._variant import Problem

L2 = 50 * 2**20


def spmm(width, dtype="float32"):
    return Problem.of(Reduce(), (((1, width), dtype), None, None, None, None))


@pytest.mark.parametrize(
    ("width", "dtype", "pack", "lanes", "loads", "tiles"),
    [
        (16, "float32", 4, 4, 1, 1),
        (128, "float32", 4, 32, 1, 1),
        (256, "float32", 4, 32, 1, 2),
        (128, "bfloat16", 8, 16, 1, 1),
        (41, "float32", 1, 32, 2, 1),
        (1030, "float32", 2, 32, 2, 9),
        (1, "float16", 1, 1, 1, 1),
    ],
)
def test_lanes_take_the_widest_load_that_divides_a_row(width, dtype, pack, lanes, loads, tiles):
    found = planning.Geometry.of(spmm(width, dtype), 512)
    assert (found.value_pack, found.lanes, found.value_loads, found.tiles) == (pack, lanes, loads, tiles)


def test_passes_narrow_only_on_dense_graphs_that_overflow_l2():
    reddit, products, arxiv = (232_965, 114_615_892), (2_449_029, 123_718_280), (169_343, 2_315_598)
    score = ((4,), "float32")
    gat = Problem.of(Attention("gat", 0.2), (score, score, ((4, 32), "float32"), None, None, None, None))

    def chosen(problem, graph, clustered=False):
        return planning.pass_bytes(problem, graph[0], *graph, L2, clustered)

    assert [chosen(spmm(128), graph) for graph in (reddit, products, arxiv)] == [128, 128, 512]
    assert [chosen(gat, graph) for graph in (reddit, products, arxiv)] == [128, 512, 512]
    assert chosen(spmm(16), reddit) == chosen(spmm(128), products, clustered=True) == 512


@pytest.mark.parametrize("seed", range(6))
def test_the_plan_covers_each_edge_once_longest_first(gpu_backend, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 1, 16, 17, 300, 1023, 1024, 1025, 2048, 3100], size=8 + 4 * seed)
    dst = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    src = rng.integers(700, size=len(dst))
    cupy = sys.modules["cupy"]
    graph = gnnops.Graph(cupy.asarray(src), cupy.asarray(dst), (700, len(lengths)))
    np.testing.assert_array_equal(graph.csr()[2].get(), np.lexsort((src, dst)))

    form = graph._structure.form(graph._library)
    pieces, heavy, count, _ = form.counts
    items = form.array.get()[form.layout.plan :][: 4 * count].reshape(-1, 4).tolist()
    ptr = np.concatenate([[0], np.cumsum(lengths)]).tolist()
    want = [
        [row, begin, min(begin + 1024, ptr[row + 1]), length]
        for row, length in enumerate(lengths.tolist())
        for begin in range(ptr[row], ptr[row] + max(length, 1), 1024)
    ]
    assert items[:pieces] == [item for item in want if item[3] > 1024]
    assert sorted(items[pieces:heavy]) == [item for item in want if 16 < item[3] <= 1024]
    assert items[heavy:] == sorted((item for item in want if item[3] <= 16), key=lambda item: -item[3])


def machine(version="14.2.0", driver=13000, nvrtc=(13, 0), capability="90"):
    def answer(value):
        def call():
            if isinstance(value, Exception):
                raise value
            return value

        return call

    space = types.SimpleNamespace
    cuda = space(
        runtime=space(driverGetVersion=answer(driver), getDeviceCount=answer(1)),
        nvrtc=space(getVersion=answer(nvrtc)),
        Device=lambda index: space(compute_capability=capability),
    )
    return space(__version__=version, cuda=cuda)


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r"needs CuPy.*cupy-cuda13x\[ctk\]"),
        (machine(version="13.6.0"), "CuPy 14 or later"),
        (machine(driver=RuntimeError("cudaErrorInsufficientDriver")), "update the driver"),
        (machine(nvrtc=OSError("libnvrtc.so.13")), r"cannot load NVRTC.*\[ctk\]"),
        (machine(driver=12040), r"only CUDA 12\.4.*cuda12"),
        (machine(capability="70"), "cuda12 extra instead"),
        (machine(capability="61"), "7.0 or later"),
        (machine(capability="120", driver=12080, nvrtc=(12, 4)), "NVRTC 12.8"),
    ],
)
def test_a_machine_that_does_not_fit_is_told_what_to_install(monkeypatch, cupy, message):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises((ImportError, runtime.CudaError), match=message):
        runtime.check_device(0)
    assert runtime.describe()["gpus"] == []
