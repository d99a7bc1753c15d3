"""Calls that run the user's own code: small ones, and those under a tracer."""

import copy
import functools
import io
import warnings
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from gnnops import Graph
from gnnops.adapters._reports import warn_of_slower_code
from gnnops.adapters.torch import _device, accelerate, describe, fuse, restore
from gnnops.adapters.torch._capture import _calls, _launch
from tests.layers.support import NODES, deterministic, edges, normal, same, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|slower code|legacy TorchScript)")
KINDS = [pyg.SAGEConv, pyg.LEConv]  # one that we have by hand, and one that is captured


def pair(layer):
    return accelerate(copy.deepcopy(layer)), layer


@pytest.mark.parametrize("kind", [functools.partial(pyg.SAGEConv, aggr="max"), pyg.LEConv])
def test_a_small_call_is_the_users_own_unless_pytorch_is_deterministic(kind):
    fast, slow = pair(kind(64, 64))
    x, index = torch.randn(NODES, 64), edges()
    assert describe(fast, x, index).rows[0].fused
    with deterministic(False):
        assert describe(fast, x, index).rows[0].reason == "the call is too small to gain"
        assert_close(fast(x, index), slow(x, index))
        assert describe(fast, x, edges(count=40_000)).rows[0].fused


@pytest.mark.host_only  # a GPU has other limits
def test_small_calls_skip_capture_but_a_large_one_does_not(monkeypatch):
    scopes, original = [], _calls.Scope
    monkeypatch.setattr(_calls, "Scope", lambda *args: scopes.append(original(*args)) or scopes[-1])
    layer, x = accelerate(pyg.LGConv()), torch.randn(NODES, 64)
    with deterministic(False):
        for count in (50, 9000, 9500, 10_000, 40_000, 40_000):
            layer(x, edges(count=count))
    assert [scope.launches for scope in scopes] == [0, 1, 1]


@pytest.mark.host_only  # a GPU has other limits
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((2000, 16_500, 64), (2000, 20_000, 64)),
        ((6000, 20_000, 64), (2000, 20_000, 64)),
        ((2000, 20_000, 16), (500, 20_000, 64)),
        ((30_000, 44_000, 128), (29_000, 44_000, 128)),
    ],
    ids=["more edges", "fewer nodes", "wider", "now dense enough"],
)
def test_an_earlier_call_does_not_keep_a_later_one_from_being_fused(first, second):
    layer = fuse(Hop())
    with deterministic(False), mock.patch.object(_launch, "run", wraps=_launch.run) as run:
        for launches, (nodes, count, width) in enumerate((first, second)):
            layer(torch.randn(nodes, width), torch.randint(nodes, (2, count)))
            assert run.call_count == launches


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_small_call_takes_a_tensor_that_has_no_shape():
    doubled, x = fuse(lambda x: 2 * x), torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    with deterministic(False):
        assert [doubled(x).to_padded_tensor(0).sum() for _ in range(2)] == [10, 10]


def test_one_warning_for_all_layers_of_a_class(monkeypatch):
    warn_of_slower_code.cache_clear()
    layers = accelerate(torch.nn.ModuleList(pyg.SimpleConv("median") for _ in range(3)))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for layer in layers:
            layer(torch.randn(NODES, 64), edges(count=40_000))
    (message,) = [str(warning.message) for warning in caught]
    assert "SimpleConv" in message and "slower" in message


TRACERS = {
    "make_fx": lambda layer, *given: make_fx(layer)(*given),
    "jit.trace": lambda layer, *given: torch.jit.trace(layer, given),
    "export": lambda layer, *given: torch.export.export(layer, given).module(),
    "compile": lambda layer, *given: torch.compile(layer, backend="eager", fullgraph=True),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_trace_takes_other_edges(kind, tracer):
    fast, slow = pair(kind(4, 4))
    x, index = torch.randn(NODES, 4), edges()
    fast(x, index)
    torch.compiler.reset()
    assert_close(TRACERS[tracer](fast, x, index)(x, edges(seed=1)), slow(x, edges(seed=1)))


@pytest.mark.host_only  # PyTorch's older exporter crashes where the default device is a GPU
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(dynamo):
    pytest.importorskip("onnxscript")
    from onnx import load_from_string
    from onnx.reference import ReferenceEvaluator

    step = "x, edge_index -> x"
    fast, slow = pair(pyg.Sequential("x, edge_index", [(kind(4, 4), step) for kind in KINDS]).eval())
    x, index, file = torch.randn(NODES, 4), edges(), io.BytesIO()
    fast(x, index)
    program = torch.onnx.export(fast, (x, index), None if dynamo else file, input_names=["x", "e"], dynamo=dynamo)
    model = program.model_proto if dynamo else load_from_string(file.getvalue())
    assert {node.domain for node in model.graph.node} == {""}
    (found,) = ReferenceEvaluator(model).run(None, {"x": x.cpu().numpy(), "e": edges(seed=1).cpu().numpy()})
    assert_close(torch.tensor(found), slow(x, edges(seed=1)))


@pytest.mark.parametrize("kind", KINDS)
def test_meta_tensors_and_transforms(kind):
    fast, slow = pair(kind(4, 4).double())
    x, index = normal(NODES, 4), edges()
    same(*(torch.func.jacrev(layer)(x, index) for layer in (fast, slow)))
    same(*(torch.func.jvp(lambda x, layer=layer: layer(x, index), (x,), (x,)) for layer in (fast, slow)))
    same(*(torch.vmap(layer, (0, None))(torch.stack([x, -x]), index) for layer in (fast, slow)))
    assert fast.to("meta")(x.to("meta"), index.to("meta")).shape == (NODES, 4)


@pytest.mark.parametrize("kind", KINDS)
def test_scripting_says_to_restore(kind):
    fast, slow = pair(kind(4, 4))
    with pytest.raises(RuntimeError, match="restore"):
        torch.jit.script(fast)
    x, index = torch.randn(NODES, 4), edges()
    scripted = torch.jit.script(restore(fast))
    assert_close(scripted(x, index), slow(x, index))
    with pytest.warns(UserWarning, match=f"TorchScript: 2 {kind.__name__}$"):
        accelerate(torch.nn.ModuleList([scripted, copy.deepcopy(scripted)]))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("given", [lambda index: index, lambda index: Graph.from_edge_index(index, NODES)])
def test_a_cached_graph_survives_a_hook_a_small_call_and_restore(flow, given):
    fast, slow = pair(pyg.GCNConv(4, 4, cached=True, improved=True, flow=flow).double())
    x, index, weight = normal(NODES, 4), edges(), weights()
    expected = slow(x, index, weight)
    same(fast(x, given(index), weight), expected)
    with fast.register_message_forward_hook(lambda *args: None):
        same(fast(x, edges(seed=1)), expected)
    with deterministic(False):
        same(fast(x, edges(seed=1)), expected)
    same(restore(fast)(x, edges(seed=1)), expected)
    assert type(fast) is pyg.GCNConv


@pytest.mark.host_only
@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("kind", KINDS)
def test_a_package_needs_no_pattern_for_gnnops(kind):
    fast, slow = pair(kind(4, 4))
    x, index, file = torch.randn(NODES, 4), edges(), io.BytesIO()
    with torch.package.PackageExporter(file) as exporter:
        exporter.extern("torch_geometric.**")
        exporter.save_pickle("models", "layer.pkl", fast)
    file.seek(0)
    loaded = torch.package.PackageImporter(file).load_pickle("models", "layer.pkl")
    assert type(loaded) is type(fast)
    assert_close(loaded(x, index), slow(x, index))


@pytest.mark.parametrize("lowest", [0, -1])
def test_a_gather_that_is_not_fused_takes_index_select_on_the_host(lowest):
    x, index = (
        torch.randn(4096, 64, requires_grad=True),
        torch.randint(4096, (4096,)).index_fill(0, torch.tensor(0), lowest),
    )
    gather = fuse(lambda x, index: x[index])
    with deterministic(False):
        for _ in range(2):
            rows = gather(x, index)
            assert ("IndexSelect" in rows.grad_fn.name()) == (lowest == 0 and not _device.is_on_gpu(x))
            assert_close(rows, x[index], rtol=0, atol=0)
            assert_close(*(torch.autograd.grad(y, x, rows.detach()) for y in (rows, x[index])))
        if not x.is_cuda:  # where PyTorch's own check would spoil the process
            with pytest.raises(IndexError, match="index 4096 is out of bounds"):
                fuse(lambda x, index: x[index])(x, index.clamp(min=4096))


@pytest.mark.host_only  # a GPU has other limits
def test_a_smaller_gather_joins_the_kernels_of_its_edges():
    src, dst = torch.randint(500, (2, 20_000))
    wide, narrow = torch.randn(500, 128), torch.randn(500, 8)

    def summed(*tables):
        return [torch.zeros_like(x).index_add_(0, dst, x[src]) for x in tables]

    with deterministic(False), mock.patch.object(_launch, "run", wraps=_launch.run) as run:
        assert_close(fuse(summed)(narrow), summed(narrow), rtol=1e-4, atol=1e-4)
        assert run.call_count == 0
        assert_close(fuse(summed)(wide, narrow), summed(wide, narrow), rtol=1e-4, atol=1e-4)
        assert run.call_count == 2


class Hop(torch.nn.Module):
    def forward(self, x, index):
        return torch.zeros_like(x).index_add_(0, index[1], x[index[0]])


class Hops(torch.nn.ModuleList):
    def forward(self, x, index):
        return functools.reduce(lambda x, layer: layer(x, index), self, x)


@pytest.mark.host_only  # a GPU has other limits
@pytest.mark.parametrize(("change", "kind"), [(accelerate, pyg.LGConv), (fuse, pyg.LGConv), (fuse, Hop)])
@pytest.mark.parametrize("depth", [1, 2])
def test_layers_that_share_a_sort_are_fused_on_fewer_edges(change, kind, depth):
    plain, x, index = Hops(kind() for _ in range(depth)), torch.randn(1000, 64), torch.randint(1000, (2, 14_000))
    model = copy.deepcopy(change(copy.deepcopy(plain)))
    with deterministic(False):
        assert [row.fused for row in describe(model, x, index).rows][-1] == (depth == 2)
        assert_close(model(x, index), plain(x, index), rtol=1e-4, atol=1e-4)
    assert [vars(part).keys() for part in restore(model).modules()] == [vars(part).keys() for part in plain.modules()]


@pytest.mark.host_only  # a GPU has other limits
def test_a_gather_of_coordinates_tells_the_number_of_edges():
    network = torch.nn.Sequential(torch.nn.Linear(50, 128), torch.nn.Tanh(), torch.nn.Linear(128, 128))
    (src, dst), x, positions = torch.randint(400, (2, 7000)), torch.randn(400, 128), torch.randn(400, 3)

    def convolution(x, positions):
        distances = (positions[src] - positions[dst]).norm(dim=1, keepdim=True)
        filters = network((distances * torch.arange(50)).cos())
        return x.index_add(0, dst, x[src] * filters)

    with deterministic(False):
        assert describe(fuse(convolution), x, positions).rows[0].fused
        assert_close(fuse(convolution)(x, positions), convolution(x, positions), rtol=1e-4, atol=1e-4)
