"""The launch rule, the plan that the emulated sort writes, and the messages for a machine that does not fit."""

import sys
import types

import numpy as np
import pytest

import gnnops
from gnnops._backends.cuda import launch, planning, runtime, sorting
from gnnops._backends.problem import Problem
from gnnops._operators.attention import Attention
from gnnops._operators.reduce import Reduce
from gnnops._structure import layout
from tests.backends.test_nvrtc import operators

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

    def chosen(problem, graph, whole=False):
        return planning.pass_bytes(problem, graph[0], *graph, L2, whole)

    assert [chosen(spmm(128), graph) for graph in (reddit, products, arxiv)] == [128, 128, 256]
    assert [chosen(gat, graph) for graph in (reddit, products, arxiv)] == [128, 256, 256]
    assert (chosen(spmm(16), reddit), chosen(spmm(128), products, whole=True)) == (256, 512)


@pytest.mark.parametrize("seed", range(6))
def test_the_plan_covers_each_edge_once_longest_first(gpu_backend, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 1, 16, 17, 300, 1023, 1024, 1025, 2048, 3100], size=8 + 4 * seed)
    dst = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    src = rng.integers(700, size=len(dst))
    cupy = sys.modules["cupy"]
    graph = gnnops.Graph(cupy.asarray(src), cupy.asarray(dst), (700, len(lengths)))
    np.testing.assert_array_equal(graph.csr()[2].get(), np.lexsort((src, dst)))

    edges = graph._structure.sorted_edges(graph._library)
    pieces, count, *longer = edges.array.get()[: edges.layout.plan].tolist()
    assert edges.has_long_row == (pieces > 0)
    items = edges.array.get()[edges.layout.plan :][: 4 * count].reshape(-1, 4).tolist()
    ptr = np.concatenate([[0], np.cumsum(lengths)]).tolist()
    want = [
        [row, begin, min(begin + 1024, ptr[row + 1]), length]
        for row, length in enumerate(lengths.tolist())
        for begin in range(ptr[row], ptr[row] + max(length, 1), 1024)
    ]
    assert items[:pieces] == [item for item in want if item[3] > 1024]
    assert sorted(items) == want
    for power, end in enumerate(longer, 2):
        assert power > 10 or sorted(items[:end]) == [item for item in want if item[3] > 2**power]
    short = [item[3] for item in items if 0 < item[3] <= 32]
    assert short == sorted(short, reverse=True)


@pytest.mark.parametrize("spare_blocks", [0, 1, 5, 100])
@pytest.mark.parametrize("width", [1, 4, 16, 32, 64, 128])
def test_rows_on_both_sides_of_each_teams_limit(gpu_backend, monkeypatch, width, spare_blocks):
    usual = planning.Teams.of
    monkeypatch.setattr(planning.Teams, "of", lambda *sizes: usual(*sizes)._replace(spare_blocks=spare_blocks))
    rng, put = np.random.default_rng(width), gpu_backend.put
    lengths = [limit + more for limit in (0, 4, 8, 16, 32, 64) for more in (0, 1, 2, 3)] * (1 + width // 64)
    dst = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    src, x = rng.integers(50, size=len(dst)), rng.integers(-9, 10, (50, width)).astype(np.float32)
    graph, want = (
        gnnops.Graph(put(src, "int64"), put(dst, "int64"), (50, len(lengths))),
        np.zeros((len(lengths), width)),
    )
    np.add.at(want, dst, x[src])
    np.testing.assert_array_equal(gnnops.spmm(graph, put(x, "float32")).get(), want)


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


@pytest.mark.parametrize("validate", [True, False])
def test_the_rule_for_the_largest_graphs_on_a_small_one(emulated_backend, monkeypatch, validate):
    """Long pieces, long light rows, narrow passes, and fewer blocks than there is work."""
    for module in (layout, launch, sorting):
        monkeypatch.setattr(module, "piece_length", lambda edges: 4096)
    monkeypatch.setattr(planning.Teams, "of", lambda *sizes: planning.Teams(128, 1024, 0))
    monkeypatch.setattr(planning, "pass_bytes", lambda *sizes: 128)
    monkeypatch.setattr(launch, "_MOST_SPLIT_BLOCKS", 2)
    rng, put = np.random.default_rng(0), emulated_backend.put
    dst = rng.permutation(np.repeat(np.arange(8), [9000, 0, 1024, 1025, 3, 4096, 4097, 200]))
    src, x, scores = rng.integers(50, size=len(dst)), rng.standard_normal((50, 3, 16)), rng.random((50, 3))
    graph = gnnops.Graph(put(src, "int64"), put(dst, "int64"), (50, 8), validate=validate)
    counts = np.zeros((8, 50))
    np.add.at(counts, (dst, src), 1)
    got = gnnops.spmm(graph, put(x, "float64")).get()
    np.testing.assert_allclose(got, np.einsum("ij,jhd->ihd", counts, x), atol=1e-10)
    weights = counts[..., None] * np.exp(scores)
    want = np.einsum("ijh,jhd->ihd", weights / np.maximum(weights.sum(1, keepdims=True), 1e-300), x)
    got = gnnops.gat(graph, put(x, "float64"), put(scores, "float64"), put(np.zeros((8, 3)), "float64")).get()
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_only_a_head_too_wide_for_registers_warns_and_only_once(recwarn):
    runtime._warn_of_wide_heads_once.cache_clear()
    for name, width, warnings in (("gcn", 4000, 0), ("dot", 1024, 0), ("dot", 1025, 1), ("gat", 4000, 1)):
        op, operands, _ = operators(1, width, "float32")[name]
        runtime.warn_of_wide_heads(Problem.of(op, tuple(map(operands.get, op.input_names))))
        assert len(recwarn) == warnings
