"""Streams, devices, waits, capture and allocation: from the emulator's record, and on a GPU where present."""

import tracemalloc

import numpy as np
import pytest

import gnnops
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, NAMED, SCATTERED, basic, dot_attention, edge, gatv2
from gnnops._verify.devices import Device
from gnnops._verify.trial import Trial
from tests import emulator
from tests.conftest import use_backend

from .tools import bits, check, floats, gradient, graph, same, step

HUBS = graphs.standard()["hubs"]
WEIGHTED = (NAMED["gcn"].but(weighted=True), NAMED["spmm"].but(arrays={"x": NAMED["spmm"].arrays["x"]}, weighted=True))


def unchecked(trial):
    """Checking an index is the one thing that must wait."""
    if "graph" in trial.fixed:
        trial.fixed["graph"].prepare()
    elif "validate" in trial.fixed:
        trial.fixed["validate"] = False
    return trial


@pytest.mark.parametrize("call", BASIC + SCATTERED, ids=str)
def test_all_work_goes_to_the_callers_stream(emulated_backend, call):
    side = emulated_backend.xp.cuda.Stream(non_blocking=True)
    with side, emulator.record() as log:
        step(Trial(call, HUBS, emulated_backend))
    assert log.launches and log.streams == {side.ptr}
    assert all(wait.stream == side.ptr and "Device" not in wait.name for wait in log.host_waits)


@pytest.mark.parametrize("call", [NAMED["spmm"], *WEIGHTED], ids=str)
def test_a_stream_waits_for_the_one_that_built_the_graph(emulated_backend, call):
    first, second = (emulated_backend.xp.cuda.Stream(non_blocking=True) for _ in range(2))
    with first:
        trial = Trial(call, HUBS, emulated_backend)
        step(trial)
    with second, emulator.record() as log:
        step(trial)
    assert log.streams == {second.ptr} and not log.host_waits
    assert set(log.stream_waits) == {(second.ptr, first.ptr)}


def test_a_slow_producer_on_a_side_stream(real_gpu_backend):
    backend, cupy = real_gpu_backend, real_gpu_backend.xp
    source = 'extern "C" __global__ void idle() { auto t = clock64(); while (clock64() - t < 200000000) {} }'
    idle, side = cupy.RawKernel(source, "idle"), cupy.cuda.Stream(non_blocking=True)
    values, ends = floats(backend, [1, 2, 4]), backend.put([[0, 1], [2, 2]])
    for _ in range(3):  # the first round compiles, which hides any race
        x, edge_index = cupy.zeros_like(values), cupy.zeros_like(ends)
        cupy.cuda.Device().synchronize()
        with side:
            idle((1,), (1,), ())
            x[...], edge_index[...] = values, ends
            out, pullback = gnnops.vjp(gnnops.spmm, gnnops.Graph(*edge_index, 3, validate=False), x)
            idle((1,), (1,), ())
            (d_x,) = pullback(x + 0)
            same(backend, out, [0, 0, 3])
            same(backend, d_x, [4, 4, 0])


def second_gpu(backend):
    if backend.xp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return Device(backend.xp, 1)


def test_arrays_on_a_gpu_that_is_not_current(gpu_backend):
    other = second_gpu(gpu_backend)
    values, index = floats(other, [1, 5, 2]), other.put([0, 0, 1])
    same(other, gnnops.scatter(values, index, reduce="max"), [5, 2])
    assert gpu_backend.xp.cuda.runtime.getDevice() == 0
    with pytest.raises(ValueError, match=r"cuda:1.*cuda:0|cuda:0.*cuda:1"):
        gnnops.scatter(values, gpu_backend.put([0, 0, 1]))
    with pytest.raises(ValueError, match="x is on cuda:1; expected it on cuda:0"):
        gnnops.spmm(graph(gpu_backend, "0>2"), values)
    moved = graph(gpu_backend, "0>2", weight=floats(gpu_backend, [3])).to("cuda:1")
    same(other, gnnops.spmm(moved, values), [0, 0, 3])
    for g in (
        gnnops.Graph.batch([moved]),
        moved.clustered().prepare(),
        gnnops.Graph.from_scipy(moved.to_scipy()),
    ):
        same(other, g.in_degree, [0, 0, 1])
        same(other, g.csc()[0], [0, 1, 1, 1])
        same(other, gnnops.gcn_norm(g)[1], [1, 1, 0.25])
    assert gpu_backend.xp.cuda.runtime.getDevice() == 0


@pytest.mark.parametrize("call", BASIC + WEIGHTED, ids=str)
def test_every_operator_on_a_gpu_that_is_not_current(gpu_backend, call):
    check([Trial(call, graphs.standard()["small"], second_gpu(gpu_backend))])
    assert gpu_backend.xp.cuda.runtime.getDevice() == 0


@pytest.mark.parametrize("call", BASIC + WEIGHTED + SCATTERED, ids=str)
def test_a_prepared_graph_never_waits(emulated_backend, call):
    trial = unchecked(Trial(call, HUBS, emulated_backend))
    with emulator.record() as log:
        step(trial)
        gnnops.jvp(trial.function, (), trial.arrays, **trial.arrays, **trial.fixed)
    assert log.launches and not log.host_waits and not log.uploads


@pytest.mark.parametrize(("edges", "nodes"), [(0, 3), (500, None), (16384, 5000), (3000, 20000)])
def test_preparing_a_small_graph_takes_three_launches_and_one_wait(emulated_backend, edges, nodes):
    src, dst = map(emulated_backend.put, np.random.default_rng(0).integers(nodes or 200, size=(2, edges)))
    with emulator.record() as log:
        gnnops.Graph(src, dst, nodes).prepare()
    assert len(log.launches + log.memsets + log.operations) <= 3 and len(log.host_waits) <= 1


@pytest.mark.parametrize(("nodes", "launches"), [(200, 7), (10_000, 9), (70_000, 10)])
def test_a_larger_graph_is_sorted_both_ways_at_once_with_one_wait(emulated_backend, nodes, launches):
    ends = np.random.default_rng(0).integers(nodes, size=(2, 20_000))
    src, dst = map(emulated_backend.put, ends)
    with emulator.record() as log:
        made = gnnops.Graph(src, dst, nodes).prepare()
    assert len(log.launches + log.memsets + log.operations) == launches and len(log.host_waits) == 1
    np.testing.assert_array_equal(made.csr()[2].get(), np.lexsort(ends))
    np.testing.assert_array_equal(made.csc()[2].get(), np.lexsort(ends[::-1]))


def test_segments_are_not_sorted(emulated_backend):
    indptr = np.array([0, 0, 5, 3000, 3000, 29_000, 30_000, 30_000])
    values = np.random.default_rng(0).integers(9, size=30_000)
    with emulator.record() as log:
        out = gnnops.segment_reduce(emulated_backend.put(values), emulated_backend.put(indptr))
    assert sum(launch.name.startswith("sort") for launch in log.launches) == 3 and len(log.host_waits) == 1
    np.testing.assert_array_equal(out.get(), [part.sum() for part in np.split(values, indptr[1:-1])])


@pytest.mark.parametrize("edges", [3000, 17000])
@pytest.mark.parametrize(("hub", "launches"), [(1000, 1), (1025, 2)])
def test_only_a_graph_with_a_split_row_takes_a_second_launch(emulated_backend, edges, hub, launches):
    dst = np.concatenate([np.full(hub, 7), 8 + np.arange(edges - hub) % 900])
    src, x = np.arange(edges) % 1000, np.arange(1000.0)
    graph = gnnops.Graph(emulated_backend.put(src), emulated_backend.put(dst), 1000).prepare()
    with emulator.record() as log:
        out = gnnops.spmm(graph, emulated_backend.put(x))
    assert len(log.launches) == launches
    np.testing.assert_array_equal(out.get(), np.bincount(dst, x[src], 1000))


def test_building_without_validation_never_waits(emulated_backend):
    trial = Trial(NAMED["gat"], HUBS, emulated_backend)
    ends = emulated_backend.put(HUBS.src), emulated_backend.put(HUBS.dst)
    with emulator.record() as log:
        trial.fixed["graph"] = gnnops.Graph(*ends, HUBS.num_dst, validate=False)
        trial.fixed["seed"] = None
        step(trial)
    assert log.launches and not log.host_waits


def capture(backend, work):
    """The arrays that `work` returns while it is captured, and a function that replays it."""
    stream = backend.xp.cuda.Stream(non_blocking=True)
    backend.xp.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        try:
            results = work()
        finally:
            recorded = stream.end_capture()

    def replay():
        backend.xp.cuda.Device().synchronize()
        recorded.launch(stream)
        stream.synchronize()

    return results, replay


WITH_PRODUCTS = basic("rgcn", "segment_matmul")


@pytest.mark.parametrize("call", WITH_PRODUCTS, ids=str)
def test_cupy_cannot_capture_a_product(gpu_backend, call):
    trial = unchecked(Trial(call, HUBS, gpu_backend))
    step(trial)
    with pytest.raises(ValueError, match=r"matrix product.*PyTorch"):
        capture(gpu_backend, lambda: step(trial))


def test_a_freed_graph_is_not_reused_while_another_stream_reads_it(emulated_backend):
    first, second = (emulated_backend.xp.cuda.Stream(non_blocking=True) for _ in range(2))
    x = floats(emulated_backend, [1, 2])
    with first:
        graphs = [graph(emulated_backend, "0>1").prepare() for _ in range(2)]
    with second:
        for g in graphs:
            gnnops.spmm(g, x)
        with emulator.record() as during_capture:
            second.begin_capture()
            del graphs[0]
            second.end_capture()
    with emulator.record() as log:
        del g, graphs[0]
    assert not during_capture.stream_waits
    assert log.stream_waits == [(first.ptr, second.ptr)] * 4  # each graph's listed and sorted edges


@pytest.mark.parametrize("call", [call for call in BASIC + WEIGHTED if call not in WITH_PRODUCTS], ids=str)
def test_capture_and_replay(gpu_backend, call):
    step(Trial(call, HUBS, gpu_backend))  # compiles, on another graph
    trial = unchecked(Trial(call, HUBS, gpu_backend))
    if "seed" in trial.fixed:
        trial.fixed["seed"] = gpu_backend.put([1])
    results, replay = capture(gpu_backend, lambda: step(trial))
    for _ in range(2):
        for x in trial.arrays.values():
            x *= 0.75
        if "seed" in trial.fixed:
            trial.fixed["seed"] += 1  # a replay must drop new edges
        replay()
        assert bits(gpu_backend, results) == bits(gpu_backend, step(trial))


def test_capture_refuses_what_would_wait(gpu_backend):
    g, x, index = graph(gpu_backend, "0>1"), floats(gpu_backend, [1, 2]), gpu_backend.put([0, 1])
    for work, message in (
        (lambda: gnnops.spmm(g, x), r"prepare\(\)"),
        (lambda: gnnops.Graph(index, index), "validate=False"),
        (lambda: gnnops.segment_reduce(x[:1], index), "validate=False"),
        (lambda: gnnops.dropout(x, 0.5), "seed is None"),
    ):
        with pytest.raises(ValueError, match=message):
            capture(gpu_backend, work)
    same(gpu_backend, gnnops.spmm(g, x), [0, 1])


@pytest.mark.parametrize("call", SCATTERED, ids=str)
def test_gas_sorts_nothing(emulated_backend, call):
    def launched(work):
        with emulator.record() as log:
            work()
        return {entry.name for entry in log.launches + log.operations}

    plain = emulated_backend.graph(HUBS)
    with emulator.record() as log:
        plain.prepare()
    sorting = {entry.name for entry in log.launches} | {"sort", "argsort", "lexsort"}
    assert log.launches
    assert not sorting & launched(lambda: step(Trial(call, HUBS, emulated_backend)))
    assert sorting & launched(lambda: step(Trial(call.but(strategy="gar"), HUBS, emulated_backend)))


def test_gas_sorts_for_an_operator_with_no_scatter_form(gpu_backend):
    check(
        Trial(call.but(strategy="gas"), HUBS, gpu_backend)
        for call in (NAMED["aggregate"], *basic("gatv2", "dot_attention", "scatter"))
    )


def test_a_gradient_that_is_not_asked_for_is_not_computed(emulated_backend):
    trial = unchecked(Trial(NAMED["spmm"], HUBS, emulated_backend))
    with emulator.record() as log:
        gradient(emulated_backend, "x", gnnops.spmm, **trial.arrays, **trial.fixed)
    assert max(entry.bytes for entry in log.allocations) < 4 * HUBS.num_edges


DENSE = graphs.random("dense", 20, 20, 12_000, hubs=[3000])
LEAN = (*basic("gat", "gatv2", "dot_attention"), gatv2(self_loops=True, dropout=0.5))


@pytest.mark.parametrize("call", LEAN, ids=str)
def test_fused_attention_allocates_nothing_for_each_edge(emulated_backend, call):
    trial = unchecked(Trial(call, DENSE, emulated_backend))
    with emulator.record() as log:
        step(trial)
    assert 0 < sum(entry.bytes for entry in log.allocations) < 4 * DENSE.num_edges


@pytest.mark.parametrize("call", LEAN, ids=str)
def test_fused_attention_on_the_cpu_allocates_no_array_for_each_edge(call):
    with use_backend("cpu") as backend:
        trial = unchecked(Trial(call, DENSE, backend))
        step(trial)
        tracemalloc.start()
        try:
            step(trial)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert 0 < peak < 4 * DENSE.num_edges


def test_edge_features_without_a_gradient_are_not_copied(emulated_backend):
    call = dot_attention(edge_x=edge(2, 8), edge_score=edge(2), dropout=0.5)
    trial = unchecked(Trial(call, DENSE, emulated_backend))
    with emulator.record() as log:
        out, pullback = gnnops.vjp(gnnops.dot_attention, wrt=("q", "k", "v"), **trial.arrays, **trial.fixed)
        found = pullback(out)
    assert sum(entry.bytes for entry in log.allocations) < 4 * DENSE.num_edges
    assert all(np.isfinite(emulated_backend.get(x)).all() for x in found)
