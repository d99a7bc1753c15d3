"""`torch.compile` and `torch.export`."""

import gc
import io
import itertools
import pickle

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.func import grad, jvp, vmap
from torch.utils.checkpoint import checkpoint

import gnnops
from gnnops import Graph
from gnnops._operators.reduce import Reduce
from gnnops.adapters.torch._edges import compiled as registry
from gnnops.adapters.torch._edges import memos
from tests.conftest import use_backend
from tests.torch_adapter import cases
from tests.torch_adapter.cases import CASES, EDGES, E, N, close, every_case, randn, value_and_gradients


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def plain_sum(x, edges):
    return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


@every_case
def test_every_operator_with_dynamic_shapes(case):
    inputs, (ours, twin) = case.inputs(), case.pair()
    close(value_and_gradients(compiled(ours, dynamic=True), inputs), value_and_gradients(twin, inputs))


@cases.slow
@every_case
def test_every_operator_under_inductor(case):
    inputs = case.inputs()
    fast = compiled(lambda *x: case.pair(Graph.from_edge_index(EDGES, N))[0](*x), "inductor")
    close(value_and_gradients(fast, inputs), value_and_gradients(case.pair()[1], inputs))


@pytest.mark.parametrize("name", ["max", "gat"])
def test_transforms_inside_compiled_code(name):
    def transformed(f, batch):
        one = tuple(x[0].clone() for x in batch)
        return vmap(grad(cases.scalar(f)))(*batch), jvp(f, one, one)

    batch, (ours, twin) = CASES[name].inputs(3), CASES[name].pair()
    close(compiled(transformed)(ours, batch), transformed(twin, batch))


def test_each_public_function_has_its_own_budget_of_compilations():
    graph, x = cases.graph(), randn(E, 4)
    with torch._dynamo.config.patch(recompile_limit=1):
        close(compiled(gnnops.edge_softmax)(graph, x), cases.softmax(x))
        close(compiled(gnnops.aggregate)(graph, None, x), cases.reduced(x))


@pytest.mark.parametrize("kind", ["edge_index", "torch graph", "numpy graph"])
def test_twelve_sizes_compile_twice(kind, place):
    if kind == "numpy graph" and place != "host":
        pytest.skip("a NumPy graph serves host tensors")

    def model(x, edges, weight):
        graph = edges if isinstance(edges, Graph) else Graph.from_edge_index(edges, len(x), weight=weight)
        return gnnops.spmm(graph.reverse(), gnnops.gcn(graph, x).tanh(), reduce="mean")

    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(model, counter)
    for nodes in range(5, 41, 3):
        x, edges, weight = (
            randn(nodes, 4),
            cases.random_edges(nodes, 3 * nodes + 1),
            randn(3 * nodes + 1).abs(),
        )
        given = edges
        if kind != "edge_index":
            convert = torch.Tensor.numpy if kind == "numpy graph" else torch.clone
            given = Graph.from_edge_index(convert(edges), nodes, weight=convert(weight))
        hidden = cases.gcn(x, weight, edges).tanh()
        expected = cases.reduced(weight[:, None] * hidden[edges[1]], edges[0], nodes, "mean")
        close(fast(x.requires_grad_(), given, weight), expected)
    assert counter.frame_count <= 2


def _members(graph):
    arrays = graph.src, graph.dst, graph.weight, graph.in_degree, graph.out_degree, graph.node_ptr
    return arrays, graph.csr(), graph.csc(), gnnops.gcn_norm(graph), graph.num_src, graph.num_edges


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy], ids=["torch", "numpy"])
def test_members_are_of_the_graphs_kind(convert, place):
    if convert is torch.Tensor.numpy and place != "host":
        pytest.skip("NumPy has only host arrays")
    graph = Graph.batch([Graph.from_edge_index(convert(EDGES), N, weight=convert(torch.rand(E)))] * 2)
    found = compiled(lambda graph: _members(graph.prepare().to(graph.device)))(graph)
    assert type(found[0][0]) is type(graph.src)
    close(found, _members(graph), 1e-6)


@pytest.mark.emulate
def test_every_constructor_and_graphs_that_leave_compiled_code():
    def build(edges, weight, indptr):
        first = Graph(edges[0], edges[1], N, weight=weight, strategy="gas")
        second = Graph.from_edge_index(edges, N, flow="target_to_source", strategy="gas").with_weight(2 * weight)
        return first, Graph.batch([first, second]), Graph.from_csr(indptr, edges[0] % 4).reverse()

    inputs = EDGES.clone(), torch.rand(E), cases.POINTER
    found, expected = compiled(build)(*inputs), build(*inputs)
    inputs[0].zero_(), inputs[1].zero_()
    for ours, theirs in zip(found, expected):
        close(_members(ours), _members(theirs), 1e-6)
        assert (repr(ours), ours.strategy) == (repr(theirs), theirs.strategy)
        close(_members(pickle.loads(pickle.dumps(ours))), _members(theirs), 1e-6)
        assert (ours.clustered().to_scipy().toarray() == theirs.to_scipy().toarray()).all()


@pytest.mark.host_only
def test_calls_that_must_read_values_break_the_graph():
    def model(x, edges):
        graph = Graph.from_edge_index(edges)
        on_host = torch.from_numpy(gnnops.spmm(graph, np.ones((6, 4))))
        return gnnops.spmm(graph, x) + on_host, gnnops.scatter(x[edges[0]], edges[1])

    x = randn(6, 4)
    close(torch.compile(model, backend="aot_eager")(x, EDGES), model(x, EDGES))
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="num_nodes or size"):
        compiled(model)(x, EDGES)


def test_a_known_graph_keeps_its_sort_and_its_gcn_weights(launches, sorts):
    weight, x = randn(E).abs(), randn(N, 4)
    graph = cases.graph(weight=weight)
    fast = compiled(lambda x: gnnops.gcn(graph, x))
    for _ in range(2):
        launches.clear(), sorts.clear()
        close(value_and_gradients(fast, [x]), value_and_gradients(lambda x: cases.gcn(x, weight), [x]))
    assert (launches, sorts) == ([Reduce()] * 2, [])
    graph = graph.with_weight(2 * weight)
    close(fast(x), cases.gcn(x, 2 * weight))
    graph = graph.with_weight(-weight)
    with pytest.raises(ValueError, match="negative degree"):
        fast(x)


def test_backward_after_the_graph_has_died():
    x = randn(N, 4).requires_grad_()
    out = compiled(lambda graph, x: gnnops.gcn(graph, x))(cases.graph(weight=torch.ones(E)), x)
    gc.collect()
    close(torch.autograd.grad(out.sum(), x), torch.autograd.grad(cases.gcn(x, x.new_ones(E)).sum(), x))


def _two_layers(x, edges):
    for _ in range(2):
        x = gnnops.spmm(Graph.from_edge_index(edges, len(x)), x).tanh()
    return x


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.emulate
def test_edge_index_is_sorted_once_until_it_changes(inference, sorts, place):
    directions = 1 if place == "host" else 2  # a GPU sorts a small graph both ways at once
    fast = compiled(_two_layers)
    with torch.inference_mode(inference):
        x, edges = randn(N, 4), EDGES.clone()
        for step in range(6):
            if step == 3:
                edges.data[1, 0] = 6  # no version counter sees this
            close(fast(x, edges), plain_sum(plain_sum(x, edges).tanh(), edges).tanh())
            assert len(sorts) == directions * (1 + (step >= 3))
    del edges
    gc.collect()
    assert not memos._memos and not registry._copies


def test_a_known_graph_in_inference_mode():
    with torch.inference_mode():
        graph, x = cases.graph(weight=torch.ones(E)), randn(N, 4)
        close(compiled(lambda graph, x: gnnops.gcn(graph, x))(graph, x), cases.gcn(x, x.new_ones(E)))


def test_inductor_may_reuse_the_buffer_of_each_layers_edges():
    def model(x, edges, draws, aggregate):
        for draw in draws:
            x = aggregate(x, torch.where(draw * x.sum().cos() < 0, edges, N - 1)).tanh()
        return x

    def ours(x, edges):
        return gnnops.spmm(Graph.from_edge_index(edges, N), x)

    fast, x = compiled(model, "inductor"), randn(N, 4)
    for _ in range(3):
        draws = randn(3, E)
        close(fast(x, EDGES, draws, ours), model(x, EDGES, draws, plain_sum))


def test_edge_dropout_whose_size_depends_on_the_data():
    def model(x, keep):
        return gnnops.gcn(Graph.from_edge_index(EDGES[:, keep], N), x)

    fast, x = compiled(model), randn(N, 4)
    for share in (0.5, 0.8, 0):
        keep = torch.rand(E) < share
        ones = x.new_ones(int(keep.sum()))
        expected = cases.gcn(x, ones, EDGES[:, keep]) if share else x
        close(fast(x, keep), expected)


def test_inductor_keeps_the_checks_of_indices():
    def model(x, edges, indptr):
        return gnnops.segment_reduce(gnnops.spmm(Graph.from_edge_index(edges, N), x), indptr)

    fast, x, indptr = compiled(model, "inductor"), randn(N, 4).requires_grad_(), torch.tensor([0, 2, N])
    with pytest.raises(ValueError, match="holds 7; expected indices of at least 0 and below 7"):
        fast(x, EDGES + 2, indptr)
    with pytest.raises(ValueError, match="indptr does not cover"):
        fast(x, EDGES, indptr + 1)
    close(fast(x, EDGES, indptr), model(x, EDGES, indptr))


def test_unchecked_edges_do_not_excuse_checked_ones():
    fast = compiled(lambda edges, validate: Graph.from_edge_index(edges, 5, validate=validate).in_degree)
    assert fast(EDGES, False).tolist() == [3, 3, 3, 1, 0]
    with pytest.raises(ValueError, match="holds 5"):
        fast(EDGES, True)


def test_seeds_and_rates_that_vary():
    fast, x = compiled(lambda x, p, seed: gnnops.dropout(x, p, seed=seed)), randn(50, 4)
    for p, seed in ((0.5, 1), (0.25, 2), (0.125, -3)):
        close(fast(x, p, seed), gnnops.dropout(x, p, seed=seed))
    x.requires_grad_()
    (out, mask), (_, other) = fast(x, 0.5, None), fast(x, 0.5, None)
    assert not torch.equal(mask, other)
    close(torch.autograd.grad(out.sum(), x)[0], 2.0 * mask.double())


def test_checkpointing_and_autocast_inside_compiled_code():
    graph, weight = cases.graph(), torch.randn(4, 4)

    def layer(x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return gnnops.sddmm(graph, x @ weight, x)

    x, fast = torch.randn(N, 4), compiled(lambda x: checkpoint(layer, x, use_reentrant=False))
    close(value_and_gradients(fast, [x]), value_and_gradients(layer, [x]), 1e-2)


class _Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.graph = cases.graph(weight=torch.arange(1.0, E + 1))

    def forward(self, x, edges, nodes):
        built = gnnops.spmm(Graph.from_edge_index(edges, x.shape[0]), x, reduce="max")
        return torch.cat([built, gnnops.gcn(self.graph, nodes)])


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_other_graphs_and_trains(strict):
    model, free = _Model(), torch.export.Dim.DYNAMIC
    example = randn(9, 4), cases.random_edges(9, 20), randn(N, 4)
    program = torch.export.export(model, example, dynamic_shapes=({0: free}, {1: free}, None), strict=strict)
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    loaded, edges, inputs = (
        torch.export.load(file).module(),
        cases.random_edges(12, 31),
        (randn(12, 4), example[2]),
    )
    close(
        value_and_gradients(lambda x, nodes: loaded(x, edges, nodes), inputs),
        value_and_gradients(lambda x, nodes: model(x, edges, nodes), inputs),
    )


def test_the_eager_back_end_and_backward_called_from_compiled_code():
    inputs, (ours, twin) = CASES["gat"].inputs(), CASES["gat"].pair()
    expected = value_and_gradients(twin, inputs)
    close(value_and_gradients(compiled(ours, "eager"), inputs), expected)
    loss = cases.scalar(ours)(*(x.requires_grad_() for x in inputs))
    torch.compile(lambda loss: loss.backward(), backend="aot_eager")(loss)
    close(tuple(x.grad for x in inputs), expected[1])


@pytest.mark.host_only
def test_initial_may_change_and_meet_either_kind_of_number():
    graph = Graph(torch.tensor([0]), torch.tensor([1]), 2)
    fast = compiled(lambda x, initial: gnnops.spmm(graph, x, reduce="max", initial=initial))
    with use_backend("cpu"):
        for dtype, initial in itertools.product((torch.float32, torch.int32), (2, 3, 4)):
            assert fast(torch.tensor([3, 9], dtype=dtype), initial).tolist() == [initial, max(initial, 3)]
