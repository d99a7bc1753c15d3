"""`rgcn` and `segment_matmul` under PyTorch's autograd, transforms and compiler."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import gnnops
from gnnops import Graph
from gnnops._graph import relation_plan
from gnnops.adapters.torch import _products
from tests.conftest import use_backend

from .support import NUM_DST, NUM_SRC, TYPES, dense_means, typed_edges

pytestmark = pytest.mark.usefixtures("default_torch_device")


@pytest.fixture(autouse=True)
def _nothing_to_compile(place):
    torch.manual_seed(0)
    torch.compiler.reset()
    with use_backend("reference"):
        yield


def problem(count=60, num_src=NUM_SRC, num_dst=NUM_DST):
    """The index tensors, the graph, and `rgcn` as one dense product."""
    arrays = typed_edges(count, num_src, num_dst)
    src, dst, edge_type = map(torch.tensor, arrays)
    means = torch.tensor(dense_means(*arrays, num_src, num_dst))
    graph = Graph(src, dst, (num_src, num_dst)).with_types(edge_type, TYPES)
    return (src, dst, edge_type), graph, lambda x, weight: torch.einsum("rij,jd,rdf->if", means, x, weight)


def leaves(*shapes):
    return tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)


def with_gradients(function, *inputs):
    out = function(*inputs)
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


def by_runs(x, indptr, weight):
    return torch.cat([rows @ matrix for rows, matrix in zip(x.split(indptr.diff().tolist()), weight)])


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_second_derivatives(reduce, monkeypatch):
    monkeypatch.setattr(_products, "_ALWAYS_FRESH", 0)  # the product that large graphs take
    _, graph, _ = problem(20)
    inputs = leaves((NUM_SRC, 2), (TYPES, 2, 1, 2), (20,))

    def function(*inputs):
        return gnnops.rgcn(graph, *inputs, reduce=reduce)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_transforms():
    (src, dst, edge_type), graph, dense = problem()
    x, weights = leaves((NUM_SRC, 3), (4, TYPES, 3, 2))

    def per_weight(function):
        return torch.func.vmap(torch.func.grad(lambda weight: function(x, weight).sin().sum()))(weights)

    assert_close(per_weight(lambda *inputs: gnnops.rgcn(graph, *inputs)), per_weight(dense))
    types = torch.stack([edge_type, edge_type.flip(0)])

    def retyped(edge_type):
        return gnnops.rgcn(Graph(src, dst, (NUM_SRC, NUM_DST)).with_types(edge_type, TYPES), x, weights[0])

    assert_close(torch.func.vmap(retyped)(types), torch.stack([retyped(row) for row in types]))


@pytest.mark.emulate
def test_compiled_code_uses_a_known_graphs_plan(monkeypatch):
    made, make = [], relation_plan._make
    monkeypatch.setattr(relation_plan, "_make", lambda *args, exact: made.append(exact) or make(*args, exact))
    counter = CompileCounterWithBackend("aot_eager")
    fast = torch.compile(lambda graph, *inputs: gnnops.rgcn(graph, *inputs), backend=counter, fullgraph=True)
    for count in (200, 210, 220, 230):
        _, graph, dense = problem(count, 30, 20)
        inputs = leaves((30, 3), (TYPES, 3, 2))
        for _ in range(2):
            found = with_gradients(lambda *inputs: fast(graph, *inputs), *inputs)  # noqa: B023
        assert_close(found, with_gradients(dense, *inputs))
    assert len(made) == 4
    assert counter.frame_count <= 3


def test_compiled_code_makes_a_plan_for_traced_edges():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def fast(src, dst, edge_type, x, weight):
        return gnnops.rgcn(Graph(src, dst, (NUM_SRC, NUM_DST)).with_types(edge_type, TYPES), x, weight)

    for count in (60, 20):
        indices, _, dense = problem(count)
        inputs = leaves((NUM_SRC, 3), (TYPES, 3, 2))
        found = with_gradients(lambda *inputs: fast(*indices, *inputs), *inputs)  # noqa: B023
        assert_close(found, with_gradients(dense, *inputs))


@pytest.mark.parametrize("compiled", [False, True])
def test_segment_matmul(compiled):
    function = gnnops.segment_matmul
    function = torch.compile(function, backend="aot_eager", fullgraph=True) if compiled else function
    indptr, inputs = torch.tensor([0, 0, 97, 98, 130]), leaves((130, 3), (4, 3, 2))
    found = with_gradients(lambda x, weight: function(x, indptr, weight), *inputs)
    assert_close(found, with_gradients(lambda x, weight: by_runs(x, indptr, weight), *inputs))
    with pytest.raises(ValueError, match="indptr decreases"):
        function(inputs[0], torch.tensor([0, 5, 4, 98, 130]), inputs[1])


def test_autocast_runs_the_products_in_half_precision(torch_device):
    _, graph, dense = problem()
    x, weight = leaves((NUM_SRC, 3), (TYPES, 3, 2))
    with torch.autocast(torch_device.type, torch.bfloat16):
        out = gnnops.rgcn(graph, x.bfloat16(), weight.float())
    assert out.dtype == torch.float32
    assert_close(out.double(), dense(x, weight), atol=0.05, rtol=0.02)
    gradients = (torch.autograd.grad(y.sum(), weight) for y in (out, dense(x, weight)))
    assert_close(*gradients, atol=0.05, rtol=0.02)


@pytest.mark.emulate
def test_indices_may_be_lists_beside_tensors(default_torch_device):
    x, weight = torch.tensor([[1.0], [10], [100]]), torch.tensor([[[2.0]], [[3.0]]])
    assert gnnops.segment_matmul(x, [0, 2, 3], weight).tolist() == [[2], [20], [300]]
    assert gnnops.segment_reduce(x, [0, 2, 3]).tolist() == [[11], [100]]
