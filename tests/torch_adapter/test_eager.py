"""Plain autograd: what is computed and kept, and what must not take the short path."""

import contextlib
import copy
import gc
import io
import itertools
import json
import pickle
import re
import subprocess
import sys
import weakref
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import gnnops
from gnnops import Graph
from gnnops._functions.normalisation import Normalised
from gnnops._migrations.programs import VERSION_1
from gnnops._operators.degree import Degree
from gnnops._operators.encoding import decode, encode
from gnnops._operators.reduce import EdgeMap, Reduce
from gnnops._operators.softmax import Softmax
from gnnops._search.request import Request
from gnnops.adapters.torch import nn  # noqa: F401  (registers its operator)
from tests.conftest import use_backend
from tests.torch_adapter import cases
from tests.torch_adapter.cases import CASES, EDGES, E, N, close, every_case, randn, value_and_gradients


class Calls(TorchDispatchMode):
    """Collects the calls of our registered operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "gnnops":
            self.seen.append((function, args))
        return function(*args, **kwargs or {})


def test_opcheck_passes_for_every_registered_operator(place):
    with Calls() as calls:
        for case in CASES.values():
            value_and_gradients(case.pair()[0], case.inputs())
    ops, packed = torch.ops.gnnops, EDGES.int()
    examples = {(function, args[-1]): args for function, args in calls.seen}
    normalised = encode(Normalised((True, False, "in", "float64"), check=True, aggregates=True))
    examples = [(function, args) for (function, _), args in examples.items()] + [
        (ops.apply.default, (packed, N, N, False, True, [randn(N, 1, 4), torch.rand(E)], normalised)),
        (ops.pack.default, (EDGES[0], EDGES[1], N, N, True)),
        (ops.pack.default, (None, EDGES[1], 1, 3, False)),
        (ops.csr.default, (packed, N, N + 1, False, True)),
        (ops.search.default, (json.dumps(Request("nearest", most=1, capacity=N)), randn(N, 3), *[None] * 6)),
        (ops.require.default, (EDGES >= 0, "never")),
        (ops.list_edges.default, (EDGES, N, N, 1, torch.float64)),
        (ops.listed_sum.default, (randn(N, 3).requires_grad_(), EDGES, EDGES.new_zeros(1), N, 1, False)),
        (ops.sum_products.default, (torch.randn(2000, 3), torch.randn(2000, 2), True)),
        (ops.map_rows.default, (torch.randn(2), [torch.randn(N, 3), torch.randn(3, 2)])),
    ]
    # The numbered ones are defined on demand, for `is_grads_batched` alone.
    registered = {name for name in torch._C._dispatch_get_all_op_names() if re.fullmatch(r"gnnops::\D+", name)}
    registered -= {f"gnnops::{name}" for name in VERSION_1}  # which only call `apply`; see tests/stored
    registered -= {"gnnops::gcn_norm", "gnnops::get_laplacian"}  # which need PyG; see tests/capture
    assert {function.name() for function, _ in examples} == registered
    for function, args in examples:
        if place == "cuda" and function.has_kernel_for_dispatch_key("CPU"):
            with pytest.raises(NotImplementedError, match="CUDA"):
                function(*args)
            continue
        if function in (ops.apply.default, ops.apply_without_graph.default):
            *graph, inputs, text = args
            learned = (name in decode(text).differentiable for name in decode(text).input_names)
            inputs = [x if x is None else x.detach().clone().requires_grad_(on) for x, on in zip(inputs, learned)]
            args = (*graph, inputs, text)
        assert set(torch.library.opcheck(function, tuple(args)).values()) == {"SUCCESS"}


def test_a_registered_operator_refuses_operands_that_do_not_fit_its_graph():
    with pytest.raises(ValueError, match=r"scores has 3 rows on .*; expected 11"):
        torch.ops.gnnops.apply(EDGES.int(), N, N, False, False, [randn(3, 1, 4)], encode(Softmax()))


@pytest.mark.host_only
def test_an_exported_program_can_bring_no_code():
    def run(text):
        return torch.ops.gnnops.apply(EDGES.int(), N, N, False, False, [randn(N, 1, 4), None, None, None, None], text)

    with pytest.raises(ValueError, match=r"the operator 'os\.system'; expected one that is defined"):
        run('["os.system", "true"]')
    with use_backend("cpu"), pytest.raises(ValueError, match="expected a number or an identifier"):
        run(encode(Reduce("sum\nint injected;")))


@pytest.mark.host_only
def test_plain_calls_import_no_compiler_and_skip_the_dispatcher():
    script = """
import sys, torch, gnnops, gnnops.adapters.torch as adapter
assert not {"gnnops.adapters.torch.nn", "gnnops.adapters.torch.fusegnn"} & set(sys.modules)
adapter._compile.ops.apply = None
graph, x = gnnops.Graph([0, 1], [1, 1]), torch.ones(2, 4, requires_grad=True)
gnnops.spmm(graph, x, reduce="mean").sum().backward()
assert x.grad.eq(0.5).all()
assert adapter.nn.GCNConv and adapter.fusegnn.__name__ and callable(adapter.accelerate)
assert not {"torch._dynamo", "torch_geometric"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def _saved(function, *inputs):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(x.numel()) or x, lambda x: x):
        function(*inputs)
    return shapes


def test_only_what_the_wanted_gradients_need_is_saved():
    graph, x, w = cases.graph(), randn(N, 4), randn(E)
    learned_x, learned_w = x.clone().requires_grad_(), w.clone().requires_grad_()
    assert _saved(gnnops.spmm, graph, learned_x) == []
    assert _saved(gnnops.spmm, graph, learned_x, w) == [E]
    assert _saved(gnnops.spmm, graph, x, learned_w) == [N * 4]


@pytest.mark.parametrize(("wanted", "expected"), [(0, Reduce()), (1, EdgeMap("dot"))])
def test_only_the_wanted_gradient_is_computed(wanted, expected, launches):
    graph, inputs = cases.graph(), [randn(N, 4), randn(E)]
    torch.func.grad(lambda *x: gnnops.spmm(graph, *x).sum(), wanted)(*inputs)
    for learned in ([wanted], [0, 1]):
        for at in learned:
            inputs[at].requires_grad_()
        torch.autograd.grad(gnnops.spmm(graph, *inputs).sum(), inputs[wanted])
    assert launches == [Reduce(), expected] * 3


@every_case
def test_a_second_backward_pass_gives_the_gradients_of_its_own_inputs(case):
    ours, twin = case.pair()
    for inputs in (case.inputs(), case.inputs()):
        close(value_and_gradients(ours, inputs), value_and_gradients(twin, inputs))


def test_a_second_backward_pass_skips_the_rule():
    ours, twin = CASES["weighted"].pair()
    inputs = CASES["weighted"].inputs()
    value_and_gradients(ours, inputs)
    with mock.patch.object(Reduce, "backward", side_effect=AssertionError("the rule ran again")):
        close(value_and_gradients(ours, inputs), value_and_gradients(twin, inputs))


def test_second_derivatives_of_attention_leave_no_cycle():
    graph, (x, a, b) = cases.graph(), [x.requires_grad_() for x in CASES["gat"].inputs()]
    edges = weakref.ref(graph._structure.edges)
    gc.disable()
    try:
        (first,) = torch.autograd.grad(gnnops.gat(graph, x, a, b).sin().sum(), x, create_graph=True)
        first.square().sum().backward()
        del graph, first
        assert edges() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_a_graphs_ready_launches_are_told_apart_and_die_with_it(name):
    constant, given = randn(E), randn(E)
    graph = Graph.from_edge_index(EDGES, N, weight=constant)
    calls = itertools.product((4, 3), (torch.float32, torch.float64), ("sum", "mean"), (None, given))
    with use_backend(name):
        for width, dtype, reduce, weight in [*calls] * 2:
            x = randn(N, width).to(dtype).requires_grad_()
            matrix = torch.zeros(N, N, dtype=torch.float64)
            matrix.index_put_((EDGES[1], EDGES[0]), (constant if weight is None else given).double(), accumulate=True)
            if reduce == "mean":
                matrix /= EDGES[1].bincount(minlength=N).clamp(min=1)[:, None]
            out = gnnops.spmm(graph, x, None if weight is None else weight.to(dtype), reduce=reduce)
            out.backward(x.detach())
            torch.testing.assert_close(out, (matrix @ x.double()).to(dtype))
            torch.testing.assert_close(x.grad, (matrix.T @ x.double()).to(dtype))
        with pytest.raises(ValueError, match="x has shape"):
            gnnops.spmm(graph, x[1:])
    edges = weakref.ref(graph._structure.edges)
    gc.disable()  # a cycle must not keep a graph's memory
    try:
        del graph, out
        assert edges() is None
    finally:
        gc.enable()


@pytest.mark.host_only
def test_a_checkpoint_can_hold_the_first_call_of_a_process():
    script = """
import torch, gnnops
from torch.utils.checkpoint import checkpoint
graph, x, w = gnnops.Graph([0, 1], [1, 1]), torch.ones(2, 4, requires_grad=True), torch.nn.Parameter(torch.ones(2))
checkpoint(lambda x: gnnops.spmm(graph, x, w), x, use_reentrant=False).sum().backward()
assert w.grad.tolist() == [4, 4]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_leaf_of_attention_can_be_asked_for_alone():
    inputs = [x.requires_grad_() for x in CASES["gat"].inputs()]
    ours, twin = (cases.scalar(f)(*inputs) for f in CASES["gat"].pair())
    for x in inputs:
        close(*(torch.autograd.grad(loss, x, retain_graph=True) for loss in (ours, twin)))


@pytest.mark.parametrize("name", ["spmm", "weighted", "sddmm", "gat", "dot_attention"])
def test_an_input_changed_before_backward_raises(name):
    for at in range(len(CASES[name].shapes)):
        inputs = [x.requires_grad_() * 1 for x in CASES[name].inputs()]
        out = CASES[name].pair()[0](*inputs)
        inputs[at].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()


@pytest.mark.parametrize("shape", [(N, 4), (N, 2, 2)])
def test_a_result_may_be_changed_in_place(shape):
    x = randn(*shape)
    found = value_and_gradients(lambda x: gnnops.spmm(cases.graph(), x).mul_(2), [x])
    close(found, value_and_gradients(lambda x: 2 * cases.reduced(x[EDGES[0]]), [x]))


@every_case
def test_checkpointing_offloading_and_inference_mode(case):
    with torch.inference_mode():
        ours, twin = case.pair()
        inferred = case.inputs()
        close(ours(*inferred), twin(*inferred))
    inputs = case.inputs()
    expected = value_and_gradients(twin, inputs)
    close(value_and_gradients(lambda *x: checkpoint(ours, *x, use_reentrant=False), inputs), expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        close(value_and_gradients(ours, inputs), expected)


@every_case
def test_a_checkpoint_can_be_recomputed_under_a_mode(case):
    (ours, twin), inputs = case.pair(), case.inputs()
    expected = value_and_gradients(twin, inputs)
    value_and_gradients(ours, inputs)  # prepares the call

    with contextlib.ExitStack() as stack:

        def watched_afterwards(*x):
            out = checkpoint(ours, *x, use_reentrant=False)
            stack.enter_context(Calls())
            return out

        found = value_and_gradients(watched_afterwards, inputs)
    close(found, expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_same_edges_again(reentrant):
    graph, found = cases.graph(), []
    for run in (lambda f, *x: f(*x), lambda f, *x: checkpoint(f, *x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        inputs = [x.requires_grad_() for x in CASES["gat"].inputs()]
        run(lambda *x: gnnops.gat(graph, *x, dropout=0.5), *inputs).sum().backward()
        found.append([x.grad for x in inputs])
    close(*found)


@pytest.mark.parametrize("name", ["spmm", "aggregate", "sddmm", "gat", "gatv2", "dot_attention"])
def test_autocast_accepts_mixed_types(name):
    first, *rest = CASES[name].inputs()
    ours, twin = CASES[name].pair()
    inputs = [first.bfloat16(), *(x.float() for x in rest)]
    out, gradients = value_and_gradients(torch.autocast(first.device.type, torch.bfloat16)(ours), inputs)
    assert [g.dtype for g in gradients] == [x.dtype for x in inputs]
    expected = value_and_gradients(twin, [x.double() for x in inputs])
    close((out.double(), tuple(g.double() for g in gradients)), expected, 0.1)


def test_modes_see_even_operators_without_inputs():
    graph = cases.graph()
    with Calls() as calls:
        degree = graph.in_degree
    assert [decode(args[-1]) for _, args in calls.seen] == [Degree()]
    assert degree.tolist() == [3, 3, 3, 1, 1, 0, 0]


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_bakes_in_no_edges(mode):
    def model(x, edges):
        return gnnops.spmm(Graph.from_edge_index(edges, x.shape[0]), x)

    x, other = randn(N, 4), cases.random_edges(N, E)
    close(make_fx(model, tracing_mode=mode)(x, EDGES)(x, other), cases.reduced(x[other[0]], other[1]))


def test_fake_tensors_give_shapes_and_leave_the_graph_usable():
    graph, x = cases.graph(), randn(N, 4)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert gnnops.gcn(graph, randn(N, 4)).shape == (N, 4)
    close(gnnops.gcn(graph, x), CASES["gcn"].twin(x))


def test_subclasses_keep_their_type():
    class Tagged(torch.Tensor):
        pass

    x = randn(N, 4)
    out = gnnops.spmm(Graph.from_edge_index(EDGES.as_subclass(Tagged), N), x.as_subclass(Tagged))
    assert type(out) is Tagged
    close(out.as_subclass(torch.Tensor), cases.reduced(x[EDGES[0]]))


def test_pygs_edge_index_subclass_makes_an_ordinary_graph():
    edges = pytest.importorskip("torch_geometric").EdgeIndex(EDGES)
    for size in (N, None):
        assert Graph.from_edge_index(edges, size).in_degree.sum() == E


@pytest.mark.emulate
def test_tensors_whose_memory_is_not_their_values():
    graph, x = cases.graph(), randn(N, 4)
    close(gnnops.spmm(graph, torch._neg_view(x)), -cases.reduced(x[EDGES[0]]))
    close(gnnops.spmm(graph, x, torch._efficientzerotensor(E, dtype=x.dtype, device=x.device)), 0 * x)
    with pytest.raises(TypeError, match=r"x has type sparse_coo float64 \(not dense\)"):
        gnnops.spmm(graph, x.to_sparse())
    with pytest.raises(TypeError, match="edge_weight has type sparse_coo"):
        gnnops.spmm(graph, x, randn(E).to_sparse())
    with pytest.raises(ValueError, match="on meta"):
        gnnops.spmm(graph, x.to("meta"))


def _batch():
    return Graph.batch([cases.graph(weight=torch.arange(E).bfloat16())] * 2).clustered()


def _contents(graph):
    return graph.src, graph.dst, graph.weight, graph.node_ptr, graph.edge_ptr, graph.num_dst


@pytest.mark.emulate
def test_graphs_are_copied_saved_and_loaded_as_weights_only():
    graph, file, places = _batch(), io.BytesIO(), []
    torch.save({"graph": graph}, file)
    file.seek(0)
    loaded = torch.load(file, lambda storage, place: places.append(place), weights_only=True)
    assert places  # `map_location` had its say
    for other in (
        loaded["graph"],
        pickle.loads(pickle.dumps(graph)),
        copy.deepcopy(graph),
        graph.to("cpu").to(EDGES.device),
    ):
        close(_contents(other), _contents(graph))


@pytest.mark.host_only
def test_loading_follows_map_location_and_checks_the_file():
    load, (saved, place) = _batch().__reduce__()
    assert load({**saved, "device": "cuda:3"}, place).device == "cpu"
    for damage in (
        {"dst": saved["dst"][1:]},
        {"sizes": (-1, 3)},
        {"sizes": (3, 3)},
        {"src": saved["src"] / 2},
    ):
        with pytest.raises((ValueError, TypeError), match="expected"):
            load({**saved, **damage}, place)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.host_only
def test_forked_workers_use_and_return_graphs(sorts):
    graph, x = cases.graph().prepare(), randn(N, 4)
    expected = gnnops.spmm(graph, x)

    def collate(graphs):
        return Graph.batch(graphs), gnnops.spmm(graphs[0], x)

    options = {"num_workers": 1, "collate_fn": collate, "multiprocessing_context": "fork", "timeout": 60}
    ((batch, out),) = torch.utils.data.DataLoader([graph] * 2, batch_size=2, **options)
    close((out, gnnops.spmm(batch, torch.cat([x, x]))[N:]), (expected, expected))
