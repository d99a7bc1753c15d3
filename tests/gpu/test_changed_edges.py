"""No result comes from edges that were since overwritten; and layers inside a CUDA graph."""

import contextlib
import copy
import functools
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import add_self_loops

from gnnops._backends.cuda import runtime
from gnnops.adapters.torch import accelerate, fuse, nn
from gnnops.adapters.torch._edges import contents
from gnnops.adapters.torch._equivariant._constants import read_once
from tests import emulator
from tests.emulator.counting import counted
from tests.gpu.support import NODES, assert_close, plain_spmm, random_edges
from tests.layers.support import deterministic

pytestmark = pytest.mark.emulate
WIDTH, EDGES = 8, 200
CHANGED = "a write that PyTorch does not count"


@pytest.fixture(autouse=True)
def _every_call_is_fused(cuda):
    with deterministic():
        yield


@contextlib.contextmanager
def the_host_is_ahead(tensor):
    """Hides the alarm from the host, as a device does that has yet to reach the comparison."""
    with mock.patch.object(contents.watch_of(tensor), "_host_alarm", mock.Mock(value=0)):
        yield


def step(layer, x, *edges):
    x = x.detach().requires_grad_(torch.is_grad_enabled())
    out = layer(x, *edges)
    return [out, *torch.autograd.grad(out.sum(), x)] if x.requires_grad else [out]


LAYERS = {
    "SAGEConv": (lambda: pyg.SAGEConv(WIDTH, WIDTH), None),
    "GCNConv": (lambda: pyg.GCNConv(WIDTH, WIDTH), lambda: torch.rand(EDGES)),
    "GATConv": (lambda: pyg.GATConv(WIDTH, WIDTH // 2, 2), None),
    "RGCNConv": (lambda: pyg.RGCNConv(WIDTH, WIDTH, 3), lambda: torch.randint(3, (EDGES,))),
    "LGConv": (pyg.LGConv, lambda: torch.rand(EDGES)),
    "SimpleConv": (pyg.SimpleConv, None),
}
WRITES = [(name, at) for name, (_, extra) in LAYERS.items() for at in range(1 + bool(extra))]


@pytest.mark.parametrize(("name", "written"), WRITES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_write_gives_nan_then_an_error_then_the_right_result(torch_device, cuda, name, written, mode):
    make, extra = LAYERS[name]
    theirs = make().to(torch_device)
    ours = accelerate(copy.deepcopy(theirs))
    with mode():
        x = torch.randn(NODES, WIDTH).to(torch_device)
        edges = [tensor.to(torch_device) for tensor in (random_edges(EDGES), *([extra()] if extra else []))]
        for _ in range(2):
            assert_close(step(ours, x, *edges), step(theirs, x, *edges))
        last = edges[written].data.view(-1)[-1:]
        last.copy_(last == 0)
        with the_host_is_ahead(x):
            assert all(result.isnan().all() for result in step(ours, x, *edges))
        cuda.synchronize()
        with pytest.raises(RuntimeError, match=CHANGED):
            step(ours, x, *edges)
        assert_close(step(ours, x, *edges), step(theirs, x, *edges))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8])
def test_each_entry_of_a_strided_list_is_compared(torch_device, cuda, dtype):
    layer, x = nn.GraphConv(WIDTH, WIDTH).to(torch_device), torch.randn(200, WIDTH).to(torch_device)
    pairs = torch.randint(200, (2100, 2)).to(torch_device, dtype)
    edges = pairs.T
    for at in ((0, 0), (2099, 1), (1024, 0)):
        assert all(layer(x, edges).isfinite().all() for _ in range(2))
        pairs.data[at] ^= 1
        with the_host_is_ahead(x):
            assert layer(x, edges).isnan().all()
        cuda.synchronize()
        with pytest.raises(RuntimeError, match=CHANGED):
            layer(x, edges)


def test_a_write_within_a_fused_call_is_followed(torch_device):
    def twice(x, edges):
        first = plain_spmm(edges, x)
        edges.data[0] = edges[0].roll(1)
        return first, plain_spmm(edges, x)

    with torch.inference_mode():
        x, edges = torch.randn(NODES, WIDTH).to(torch_device), random_edges().to(torch_device)
        for _ in range(2):
            assert_close(twice(x, edges.clone()), fuse(twice)(x, edges))


def test_rows_that_pytorch_gathers_come_from_the_new_edges(torch_device):
    gather = fuse(lambda x, edges: x[edges[0]])
    x, edges = torch.randn(NODES, WIDTH).to(torch_device), random_edges().to(torch_device)
    gather(x, edges)
    edges.data.copy_(random_edges())
    assert torch.equal(gather(x, edges), x[edges[0]])


def test_kept_loops_that_no_kernel_reads_are_waited_for(torch_device):
    looped, edges = fuse(lambda edges: add_self_loops(edges, num_nodes=NODES)[0]), random_edges().to(torch_device)
    looped(edges)
    edges.data.copy_(random_edges())
    with pytest.raises(RuntimeError, match=CHANGED):
        looped(edges)
    assert torch.equal(looped(edges)[:, :EDGES], edges)


def recordable(name, width):
    """One of the `nn` layers, or a captured one."""
    return getattr(nn, name)(width, width) if hasattr(nn, name) else accelerate(getattr(pyg, name)(width, width))


@pytest.mark.parametrize(
    ("name", "weighted"), [("GCNConv", False), ("GCNConv", True), ("GATConv", False), ("ResGatedGraphConv", False)]
)
def test_a_cuda_graph_sorts_once_and_compiles_nothing(cuda, place, monkeypatch, name, weighted):
    if place != "emulated":
        pytest.skip("reads the emulator's record")
    monkeypatch.setattr(emulator.state, "submit", lambda stream, work: work())  # PyTorch's operators run at once too
    layers, x, edges = [recordable(name, 12) for _ in range(3)], torch.randn(NODES, 12), random_edges()
    weights = [torch.rand(EDGES)] if weighted else []

    def model(x):
        for layer in layers:
            x = layer(x, edges, *weights)
        return x

    with emulator.configure(runs_operators=False), mock.patch.object(runtime, "kernel", wraps=runtime.kernel) as loads:
        step(model, x)
        warmed_up = {call.args[0] for call in loads.call_args_list}
        for _ in range(2):
            with cuda.graph(cuda.CUDAGraph(), stream=cuda.Stream()), emulator.record() as log:
                step(model, x)
            assert [launch.name for launch in log.launches if launch.name.startswith("sort")] == ["sort_small"]
    assert {call.args[0] for call in loads.call_args_list} == warmed_up


def test_a_cuda_graph_takes_the_loops_of_its_warm_up_and_checks_the_edges(cuda, place, monkeypatch):
    if place != "emulated":
        pytest.skip("reads the emulator's record")
    monkeypatch.setattr(emulator.state, "submit", lambda stream, work: work())
    layer, x, edges = accelerate(pyg.APPNP(2, 0.1)), torch.randn(NODES, WIDTH), random_edges()
    with emulator.configure(runs_operators=False):
        step(layer, x, edges)
        with cuda.graph(cuda.CUDAGraph(), stream=cuda.Stream()), counted() as counts:
            step(layer, x, edges)
    assert counts.waits == [] and "compare" in counts.launches
    assert any("_by_" in launch for launch in counts.launches)


def test_a_cuda_graph_takes_the_coefficients_of_its_warm_up_and_checks_them(cuda, place, monkeypatch):
    if place != "emulated":
        pytest.skip("reads the emulator's record")
    monkeypatch.setattr(emulator.state, "submit", lambda stream, work: work())
    module, read = torch.nn.Module(), mock.Mock(return_value=None)
    module.register_buffer("coefficients", torch.rand(3, 4, 5).permute(2, 0, 1))
    cached = functools.partial(read_once(read), module, torch.float32, torch.device("cpu"))
    cached()
    with cuda.graph(cuda.CUDAGraph(), stream=cuda.Stream()), counted() as counts:
        assert cached() is None
    assert read.call_count == 1 and counts.waits == [] and counts.launches == ["compare"]


@pytest.mark.real_gpu  # the emulator does not record PyTorch's operators
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "ResGatedGraphConv"])
def test_a_cuda_graph_follows_new_edges(torch_device, cuda, name):
    layer = recordable(name, WIDTH).to(torch_device)
    x, edges, side = torch.randn(NODES, WIDTH).to(torch_device), random_edges().to(torch_device), cuda.Stream()
    with cuda.stream(side):
        layer(layer(x, edges), edges)
    with cuda.graph(recording := cuda.CUDAGraph(), stream=side):
        out = layer(layer(x, edges), edges)
    for _ in range(2):
        edges.copy_(random_edges())
        recording.replay()
        assert_close([out], [layer(layer(x, edges), edges)])
