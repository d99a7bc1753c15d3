"""PyTorch's streams, waits, capture and memory. A first round warms up, since compiling would hide any race."""

import gc

import pytest
import torch

import gnnops
from tests import emulator
from tests.emulator import pytorch
from tests.gpu.support import NODES, OPERATORS, assert_step, draw, random_edges, step

pytestmark = pytest.mark.emulate
every_operator = pytest.mark.parametrize("name", OPERATORS)


def unchecked(edges):
    return gnnops.Graph.from_edge_index(edges, NODES, validate=False)


@every_operator
def test_a_side_stream_behind_a_long_delay(torch_device, cuda, name):
    operator, answer, shapes = OPERATORS[name]
    edges, side = random_edges().to(torch_device), cuda.Stream()
    graph = gnnops.Graph.from_edge_index(edges, NODES).prepare()
    for late in (0, 0, -1):  # the features, and then the result's gradient
        arrays = draw(shapes, torch_device)
        values = arrays[late] + 1
        cuda.synchronize()
        with cuda.stream(side):
            cuda.copy_late(arrays[late], values)
            found = step(operator, graph, arrays)
        cuda.synchronize()
        assert_step(found, answer, edges, arrays)


def test_a_stream_waits_for_the_one_that_builds_the_graph(torch_device, cuda):
    operator, answer, shapes = OPERATORS["spmm"]
    first, second = cuda.Stream(), cuda.Stream()
    for _ in range(3):
        edges, arrays = random_edges().to(torch_device), draw(shapes, torch_device)
        late_edges = torch.zeros_like(edges)
        cuda.synchronize()
        with cuda.stream(first):
            cuda.copy_late(late_edges, edges)
            graph = unchecked(late_edges).prepare()
        with cuda.stream(second):
            found = step(operator, graph, arrays)
        cuda.synchronize()
        assert_step(found, answer, edges, arrays)


@every_operator
def test_views_that_are_misaligned_or_strided(torch_device, cuda, name):
    operator, answer, shapes = OPERATORS[name]
    edges, arrays = random_edges().to(torch_device), draw(shapes, torch_device)
    graph = gnnops.Graph.from_edge_index(edges, NODES)
    shifted = [x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x) for x in arrays]
    strided = [torch.stack([x, x], -1)[..., 0] for x in arrays]
    assert all(x.is_contiguous() and x.data_ptr() % 16 for x in shifted)
    for views in (arrays, shifted, strided):
        assert_step(step(operator, graph, views), answer, edges, arrays)


@every_operator
@pytest.mark.parametrize("prepared", [True, False], ids=["a prepared graph", "a new unchecked graph"])
def test_a_step_does_not_wait_for_the_device(torch_device, cuda, name, prepared):
    operator, answer, shapes = OPERATORS[name]
    edges, arrays = random_edges().to(torch_device), draw(shapes, torch_device)
    graph, values = gnnops.Graph.from_edge_index(edges, NODES).prepare(), arrays[0] + 1
    step(operator, graph if prepared else unchecked(edges), arrays)
    cuda.copy_late(arrays[0], values)
    cuda.set_sync_debug_mode("error")
    try:
        found = step(operator, graph if prepared else unchecked(edges), arrays)
    finally:
        cuda.set_sync_debug_mode("default")
    assert not cuda.current_stream().query()  # the debug mode cannot see CuPy's waits
    cuda.synchronize()
    assert_step(found, answer, edges, arrays)


@every_operator
@pytest.mark.parametrize("changing", ["features", "features and edges"])
def test_a_captured_step_is_replayed_on_new_values(torch_device, cuda, name, changing):
    operator, answer, shapes = OPERATORS[name]
    edges, arrays = random_edges().to(torch_device), draw(shapes, torch_device)
    fixed = gnnops.Graph.from_edge_index(edges, NODES).prepare() if changing == "features" else None

    def run():
        return step(operator, unchecked(edges) if fixed is None else fixed, arrays)

    side, recording = cuda.Stream(), cuda.CUDAGraph()
    cuda.synchronize()
    with cuda.stream(side):
        run()
    with cuda.graph(recording, stream=side):
        found = run()
    for _ in range(2):
        for array, values in zip(arrays, draw(shapes, torch_device)):
            array.copy_(values)
        if fixed is None:
            edges.copy_(random_edges())
        recording.replay()
        assert_step(found, answer, edges, arrays)


def test_new_graphs_leave_no_memory_behind(torch_device, cuda, place):
    operator, _, shapes = OPERATORS["spmm"]
    arrays = draw(shapes, torch_device)

    def used_after(count):
        for size in range(100, 100 + count):
            weight = torch.rand(size).to(torch_device)
            graph = gnnops.Graph.from_edge_index(random_edges(size).to(torch_device), NODES, weight=weight)
            step(operator, graph, arrays)
            del graph, weight
        gc.collect()
        return cuda.memory_allocated()

    before = used_after(2)
    assert used_after(300 if place == "cuda" else 5) == before


@pytest.mark.parametrize("bad", [-1, NODES, 2**40])
def test_a_bad_index_and_then_a_good_call(torch_device, cuda, bad):
    operator, answer, shapes = OPERATORS["spmm"]
    edges, arrays = random_edges().to(torch_device), draw(shapes, torch_device)
    wrong = edges.clone()
    wrong[0, 0] = bad
    with pytest.raises(ValueError, match=f"holds {bad};"):
        gnnops.Graph.from_edge_index(wrong, NODES)
    assert_step(step(operator, unchecked(wrong), arrays), answer, edges[:, 1:], arrays)
    assert_step(step(operator, gnnops.Graph.from_edge_index(edges, NODES), arrays), answer, edges, arrays)


def test_pytorch_learns_of_each_stream_that_reads_a_graph(emulated_torch):
    first, second = pytorch.cuda.Stream(), pytorch.cuda.Stream()
    with pytorch.cuda.stream(first):
        graph = unchecked(random_edges()).prepare()
    with pytorch.cuda.stream(second), emulator.record() as log:
        for _ in range(2):
            step(gnnops.spmm, graph, draw([(NODES, 8)], emulated_torch))
    edges = graph._structure.edges
    assert sorted(log.recorded_streams) == sorted(
        (x.address, second.cuda_stream) for x in (edges, *edges.sorted.values())
    )
