"""Which calls a GPU of 80 GB fuses: large ones, and those that a CUDA graph may record."""

import types

import pytest
import torch
import torch_geometric.nn as pyg
from torch._dynamo.backends.common import aot_autograd

from gnnops._backends.cuda import policy
from gnnops.adapters.torch import accelerate, describe, fuse
from gnnops.adapters.torch._capture import _launch
from tests import emulator
from tests.conftest import on_a_gpu_of, on_a_small_gpu
from tests.gpu.support import plain_spmm

pytestmark = pytest.mark.emulate
MEMORY, NODES, EDGES, WIDTH = 80 * 2**30, 1000, 40_000, 64


@pytest.fixture(autouse=True)
def _large_gpu(cuda):
    with on_a_gpu_of(MEMORY), emulator.configure(runs_operators=False):
        yield


@pytest.fixture
def arguments(torch_device):
    return torch.randn(NODES, WIDTH).to(torch_device), torch.randint(NODES, (2, EDGES)).to(torch_device)


@pytest.fixture
def launches(monkeypatch):
    """Grows by one for each launch of captured code."""
    log, run = [], _launch.run
    monkeypatch.setattr(_launch, "run", lambda *args: log.append(None) or run(*args))
    return log


def compiled_into(graphs, model, **options):
    def keep(graph, inputs):
        graphs.append(graph.code)
        return graph

    torch.compiler.reset()
    return torch.compile(model, backend=aot_autograd(fw_compiler=keep), fullgraph=True, **options)


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.GATConv, pyg.SAGEConv, pyg.ResGatedGraphConv])
def test_a_layer_is_fused_on_a_side_stream_or_on_a_smaller_gpu(cuda, arguments, kind):
    layer = accelerate(kind(WIDTH, WIDTH)).to(arguments[0].device)
    assert describe(layer, *arguments).rows[0].reason == "the call is too small to gain"
    cuda.synchronize()
    with cuda.stream(cuda.Stream()):
        assert describe(layer, *arguments).rows[0].fused
    cuda.synchronize()
    with on_a_gpu_of(3 * 2**30):
        assert describe(layer, *arguments).rows[0].fused


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.GATConv, pyg.SAGEConv, pyg.ResGatedGraphConv])
def test_compiled_layers_are_fused_from_a_larger_size(torch_device, kind, dynamic):
    layers = accelerate(torch.nn.ModuleList([kind(WIDTH // 2, WIDTH // 2), kind(WIDTH, WIDTH)])).to(torch_device)
    x = torch.randn(NODES, WIDTH // 2).to(torch_device)

    def model(x, edges):
        return layers[1](layers[0](x, edges).repeat(1, 2), edges)

    graphs = []
    compiled = compiled_into(graphs, model, dynamic=dynamic)
    for count in (EDGES, 3 * EDGES):
        with torch.no_grad(), on_a_small_gpu():
            compiled(x, torch.randint(NODES, (2, count)).to(torch_device))
    assert ["gnnops.apply" in code for code in graphs] == [False, True]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in (pyg.GCNConv, pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv, pyg.GraphConv)),
        *((kind, {"num_relations": 3}) for kind in (pyg.RGCNConv, pyg.FastRGCNConv)),
    ],
)
def test_a_small_layer_compiles_whole_and_is_fused_for_a_cuda_graph(cuda, arguments, kind, options):
    x, edges = arguments[0][:, :8], arguments[1][:, :300].clone()
    relations = [edges[0] % 3] if "num_relations" in options else []
    layer, graphs = accelerate(kind(8, 8, **options)).to(x.device), []
    compiled = compiled_into(graphs, layer)
    with torch.no_grad():
        for stream in (cuda.current_stream(), cuda.Stream()) * 2:
            cuda.synchronize()
            with cuda.stream(stream):
                compiled(x, edges, *relations)
    cuda.synchronize()
    assert ["gnnops.apply" in code for code in graphs] == [kind is pyg.RGCNConv, True]
    assert "sym_size" not in graphs[1]  # a size that only the data tell needs a wait


@pytest.mark.parametrize("kind", [pyg.SAGEConv, pyg.ResGatedGraphConv])
def test_a_recording_runs_the_layers_own_code_if_the_warm_up_did(cuda, arguments, kind):
    layer = accelerate(kind(WIDTH, WIDTH)).to(arguments[0].device).requires_grad_(False)
    expected = layer(*arguments)
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with pytest.warns(UserWarning, match="warm it up on a side stream"), cuda.graph(graph, stream=cuda.Stream()):
        out = layer(*arguments)
    graph.replay()
    torch.testing.assert_close(out, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [pyg.SAGEConv, pyg.GATConv])
def test_describe_says_why_a_small_compiled_layer_is_not_fused(arguments, kind):
    torch.compiler.reset()
    layer = accelerate(kind(WIDTH, WIDTH)).to(arguments[0].device)
    (row,) = describe(torch.compile(layer, backend="aot_eager"), *arguments).rows
    assert (row.fused, row.reason) == (False, "the call is too small to gain")


def test_a_recording_compiles_nothing_after_a_warm_up_on_the_default_stream(cuda, arguments):
    graphs = []
    layer = accelerate(pyg.SAGEConv(WIDTH, WIDTH)).to(arguments[0].device).requires_grad_(False)
    compiled = compiled_into(graphs, layer)
    compiled(*arguments)
    cuda.synchronize()
    with cuda.graph(cuda.CUDAGraph(), stream=cuda.Stream()):
        compiled(*arguments)
    assert len(graphs) == 1


def test_a_warm_up_is_fused_even_after_calls_that_skip_capture(cuda, arguments, launches):
    x, edges = arguments
    summed = fuse(plain_spmm)
    for _ in range(3):
        summed(edges, x)
    assert not launches
    cuda.synchronize()
    with cuda.stream(cuda.Stream()):
        summed(edges, x)
    cuda.synchronize()
    assert len(launches) == 1


def test_tensors_that_are_out_of_sight_get_the_gpus_limit(arguments, launches):
    fuse(lambda held: plain_spmm(held.edges, held.x))(types.SimpleNamespace(x=arguments[0], edges=arguments[1]))
    assert not launches


def test_the_limit_follows_the_memory():
    least = policy.least_elements(MEMORY)
    assert policy.is_worth_fusing(1_100_000, NODES, WIDTH, least)
    assert not policy.is_worth_fusing(1_000_000, NODES, WIDTH, least)
    assert policy.least_elements(MEMORY // 8) == least // 8 < policy.chunk_elements(MEMORY // 8)
