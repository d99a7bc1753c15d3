"""The host's kernel for linear maps of many rows, alone and inside layers."""

import contextlib
import copy
import operator
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gnnops
from gnnops._backends.cpu import linear as kernels
from gnnops.adapters.torch import _maps, accelerate, fuse, nn
from tests.conftest import use_backend

pytestmark = pytest.mark.host_only
ROWS, WIDTH = _maps.LEAST_ROWS + 7, 16


@pytest.fixture(autouse=True)
def products(monkeypatch):
    """Counts the kernel's forward products. Here it also runs on processors where PyTorch is left to multiply."""
    monkeypatch.setattr(kernels, "is_fast", lambda: True)
    monkeypatch.setattr(kernels, "map_rows", counted := mock.Mock(wraps=kernels.map_rows))
    with use_backend("cpu"):
        yield counted


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def with_gradients(function, *inputs, create_graph=False):
    out = function(*inputs)
    seed = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    return out, *torch.autograd.grad(out, wanted, seed, create_graph=create_graph)


def assert_near(found, wanted):
    """`wanted` is in float64."""
    for got, want in zip(found, wanted, strict=True):
        assert_close(got.double(), want, rtol=1e-5, atol=2e-5 * max(want.abs().max().item(), 1))


def two_maps(bias, x, weight, y, other):
    return bias + x @ weight.T + y @ other.T


@pytest.mark.parametrize("rows", [_maps.LEAST_ROWS, 1637])
@pytest.mark.parametrize(("depth", "width"), [(1, 1), (7, 41), (41, 7), (16, 150), (150, 16), (192, 16), (401, 41)])
def test_every_shape_of_block(rows, depth, width, products):
    inputs = leaves((rows, depth), (width, depth), width)
    found = with_gradients(_maps.linear, *inputs)
    assert_near(found, with_gradients(functional.linear, *(x.double() for x in inputs)))
    assert products.call_count == 2


@pytest.mark.parametrize("share_of_zeros", [0, 0.9])
@pytest.mark.parametrize(("depth", "width"), [(64, 64), (300, 150)])
def test_products_that_cancel_leave_a_small_bias_whole(depth, width, share_of_zeros, products):
    x = functional.dropout(torch.randn(ROWS, depth) + 1e4, share_of_zeros)
    weight, bias = torch.randn(width, depth), torch.randn(width) / 1000
    assert torch.equal(_maps.sum_of_maps(bias, x, weight, x, -weight), bias.expand(ROWS, -1))
    assert products.called


@pytest.mark.parametrize("share_of_zeros", [0, 0.9])
def test_a_large_bias_rounds_once(share_of_zeros):
    x, weight = functional.dropout(torch.randn(ROWS, 1024), share_of_zeros), torch.randn(64, 1024) / 32
    bias = torch.full([64], 1e5)
    exact = functional.linear(x.double(), weight.double(), bias.double())
    assert_close(_maps.linear(x, weight, bias).double(), exact, rtol=2**-24, atol=0)


def test_a_large_weight(products):
    inputs = leaves((2600, 2000), (520, 2000), 520)
    found = with_gradients(_maps.linear, *inputs)
    assert_near(found, with_gradients(functional.linear, *(x.double() for x in inputs)))
    _maps.linear(inputs[0][:500], *inputs[1:])
    assert products.call_count == 2


def test_a_view_of_a_parameter_is_learned_unless_it_has_other_sizes():
    weights = torch.nn.Parameter(torch.randn(3, 7, 16))
    assert all(map(_maps.is_learned, (weights[1], weights[2].T)))
    assert not any(map(_maps.is_learned, (weights[1, :5], weights.sum(0), torch.randn(3, 7, 16)[0])))


@pytest.mark.parametrize("needs", range(1, 32, 3))
def test_two_maps_with_any_of_their_gradients(needs):
    inputs = leaves(WIDTH, (ROWS, 7), (WIDTH, 7), (ROWS, 41), (WIDTH, 41))
    inputs = [x.requires_grad_(bool(needs >> place & 1)) for place, x in enumerate(inputs)]
    assert_near(with_gradients(_maps.sum_of_maps, *inputs), with_gradients(two_maps, *(x.double() for x in inputs)))


def test_views_and_a_broadcast_gradient(products):
    def summed(linear, x, weight, bias):
        return linear(x[:, ::2], weight.T, bias[::2]).sum()

    inputs = leaves((ROWS, 14), (7, WIDTH), 2 * WIDTH)
    found = with_gradients(lambda *xs: summed(_maps.linear, *xs), *inputs)
    assert_near(found, with_gradients(lambda *xs: summed(functional.linear, *xs), *(x.double() for x in inputs)))
    assert products.called


def test_second_derivatives_and_batched_gradients():
    def derivatives(linear, inputs):
        out = linear(*inputs).sin()
        first = torch.autograd.grad(out.sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(x.square().sum() for x in first), inputs, retain_graph=True)
        seeds = torch.stack([out, out.cos()]).detach()
        return *second, *torch.autograd.grad(out, inputs, seeds, is_grads_batched=True)

    inputs = leaves((ROWS, 7), (WIDTH, 7), WIDTH)
    assert_near(derivatives(_maps.linear, inputs), derivatives(functional.linear, [x.double() for x in inputs]))


def test_results_repeat_at_any_thread_count():
    inputs, found = leaves((20_000, 41), (WIDTH, 41), WIDTH), []
    try:
        for threads in (1, 3):
            gnnops.set_num_threads(threads)
            found.append(with_gradients(_maps.linear, *inputs))
    finally:
        gnnops.set_num_threads(None)
    assert_close(*found, rtol=0, atol=0)


def test_a_nan_stays_in_its_row():
    x, weight = torch.randn(ROWS, 7), torch.randn(41, 7)
    x[5, 0] = torch.nan
    assert _maps.linear(x, weight).isnan().nonzero()[:, 0].tolist() == [5] * 41


def test_a_changed_input_is_noticed_and_an_unneeded_one_is_not_saved():
    x, weight = torch.randn(ROWS, 7), torch.randn(WIDTH, 7, requires_grad=True)
    out = _maps.linear(x, weight)
    with torch.no_grad():
        weight.zero_()
    assert_close(torch.autograd.grad(out.sum(), weight, retain_graph=True)[0], x.sum(0).expand(WIDTH, 7))
    x.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


@pytest.mark.parametrize(
    "others",
    [
        (torch.zeros(WIDTH, 8),),
        (torch.zeros(WIDTH, 7, dtype=torch.float64),),
        (torch.zeros(WIDTH, 7), torch.zeros(WIDTH + 1)),
    ],
)
def test_pytorch_words_the_errors(others):
    with pytest.raises(RuntimeError, match=r"shapes|dtype|size"):
        _maps.linear(torch.zeros(ROWS, 7), *others)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_sparse_weight_is_left_to_pytorch():
    x, weight = torch.randn(ROWS, 7), torch.randn(WIDTH, 7).relu()
    assert_close(_maps.linear(x, weight.to_sparse_csr()), x @ weight.T)


class Watching(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    "context",
    [Watching, lambda: torch.autocast("cpu"), lambda: FlopCounterMode(display=False), torch.autograd.graph.save_on_cpu],
)
def test_what_watches_products_gets_pytorchs(context, products):
    with context():
        _maps.linear(*leaves((ROWS, 7), (WIDTH, 7)))
    assert not products.called


LAYERS = {
    "gcn": lambda layers: layers.GCNConv(WIDTH, 7),
    "gin": lambda layers: layers.GINConv(pyg.MLP([WIDTH, 41, 7], act="tanh", norm=None)),
    "sage": lambda layers: layers.SAGEConv(WIDTH, WIDTH, project=False),
    "narrowing sage": lambda layers: layers.SAGEConv(WIDTH, 7),
    "graph": lambda layers: layers.GraphConv(WIDTH, 41, bias=False),
    "gat": lambda layers: layers.GATConv(WIDTH, 8, heads=2, negative_slope=1.0),
    "transformer": lambda layers: layers.TransformerConv(WIDTH, 8, heads=2),
}


def layer_results(layer, x, index, call=None):
    return with_gradients(lambda x, *_: (call or layer)(x, index), x, *layer.parameters())


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("route", ["accelerated", "direct"])
def test_layers_match_pyg(kind, route, products):
    theirs, (x,), index = LAYERS[kind](pyg), leaves((ROWS, WIDTH)), torch.randint(ROWS, (2, 9000))
    ours = accelerate(copy.deepcopy(theirs)) if route == "accelerated" else LAYERS[kind](nn)
    ours.load_state_dict(theirs.state_dict())
    theirs.double()
    parameters = [theirs.get_parameter(name) for name, _ in ours.named_parameters()]
    wanted = with_gradients(lambda x, *_: theirs(x, index), x.double(), *parameters)
    assert_near(layer_results(ours, x, index), wanted)
    assert products.called


class OwnWeight(pyg.MessagePassing):
    def __init__(self, multiply):
        super().__init__()
        self.multiply, self.weight = multiply, torch.nn.Parameter(torch.randn(WIDTH, 7))

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=self.multiply(x, self.weight))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.TAGConv(WIDTH, 7),
        lambda: pyg.ResGatedGraphConv(WIDTH, 7),
        lambda: OwnWeight(operator.matmul),
        lambda: OwnWeight(torch.mm),
    ],
)
def test_captured_layers_use_the_kernel_on_large_graphs(make, products):
    theirs, (x,), index = make(), leaves((ROWS, WIDTH)), torch.randint(ROWS, (2, 80_000))
    ours = accelerate(copy.deepcopy(theirs))
    ours(x, index[:, :20_000])
    assert not products.called
    first = layer_results(ours, x, index)
    assert products.called
    assert_near(first, layer_results(theirs.double(), x.double(), index))
    assert_close(layer_results(ours, x, index), first, rtol=0, atol=0)


@pytest.mark.parametrize("scope", ["lin_l", "lin_r", "global"])
def test_hooks_see_each_map(scope):
    layer, x, index = nn.SAGEConv(WIDTH, WIDTH), torch.randn(ROWS, WIDTH), torch.randint(ROWS, (2, 3000))
    wanted, seen = layer(x, index), []
    everywhere = torch.nn.modules.module.register_module_forward_hook
    register = everywhere if scope == "global" else getattr(layer, scope).register_forward_hook
    with register(lambda module, inputs, out: seen.append(module)):
        assert_close(layer(x, index), wanted)
    assert seen == ([layer.lin_l, layer.lin_r, layer] if scope == "global" else [getattr(layer, scope)])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_inside_a_gin(reentrant):
    class Saving(torch.nn.Linear):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant)

    layer, (x,), index = nn.GINConv(Saving(WIDTH, 7)), leaves((ROWS, WIDTH)), torch.randint(ROWS, (2, 3000))
    layer(x, index).sum().backward()
    counts = 1 + torch.bincount(index[0], minlength=ROWS)
    assert_close(x.grad, counts[:, None] * layer.nn.weight.sum(0))


def test_a_compiled_network_inside_a_gin():
    network = torch.nn.Linear(WIDTH, 7)
    plain, compiled = nn.GINConv(network), nn.GINConv(torch.compile(network, backend="eager", fullgraph=True))
    (x,), index = leaves((ROWS, WIDTH)), torch.randint(ROWS, (2, 3000))
    assert_close(layer_results(compiled, x, index), layer_results(plain, x, index), rtol=1e-4, atol=1e-3)


class Breaking(torch.nn.Linear):
    """Dynamo gives up on a loop with a graph break, and compiles the frames that it calls."""

    def forward(self, x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = functional.linear(x, self.weight, self.bias).tanh().sigmoid()
        return x


class Captured(pyg.MessagePassing):
    def __init__(self, network):
        super().__init__(aggr="mean")
        self.nn = network

    def forward(self, x, edge_index):
        return self.nn(self.propagate(edge_index, x=x))


@pytest.mark.parametrize("make", [nn.GINConv, lambda network: accelerate(Captured(network))])
def test_a_compiled_network_that_dynamo_skips(make):
    layer, x, index = make(Breaking(WIDTH, WIDTH)), torch.randn(ROWS, WIDTH), torch.randint(ROWS, (2, 70_000))
    wanted = layer(x, index)
    torch.compiler.reset()
    layer.nn.compile(backend="eager")
    assert_close(layer(x, index), wanted)


@pytest.mark.parametrize(("rows", "edges"), [(900, 77_000), (ROWS, 75_000)])
def test_an_earlier_call_changes_no_bit_of_a_captured_one(rows, edges, products):
    layer, x, index = pyg.LEConv(401, 7), torch.randn(ROWS, 401), torch.randint(ROWS, (2, 77_000))
    wanted = accelerate(copy.deepcopy(layer))(x, index)
    assert products.called
    accelerate(layer)(x[:rows], torch.randint(rows, (2, edges)))
    assert torch.equal(layer(x, index), wanted)


def test_a_number_of_nodes_is_never_compiled_as_a_width(monkeypatch):
    monkeypatch.setattr(kernels, "library", library := mock.Mock(wraps=kernels.library))
    x, few, weight = torch.randn(ROWS, WIDTH), torch.randn(ROWS, 110), torch.randn(ROWS, WIDTH)
    assert_near([_maps.matmul(few.T, weight)], [few.T.double() @ weight.double()])
    assert_close(_maps.call(lambda x: functional.linear(x, x[:110]), x), x @ x[:110].T)
    assert {call.args for call in library.call_args_list} == {(WIDTH,)}


def test_data_that_is_replaced_before_backward():
    x, weight = leaves((ROWS, 7), (WIDTH, 7))
    out, wanted = _maps.linear(x, weight).sum(), weight.sum(0).expand(ROWS, 7)
    weight.data = 2 * weight.data
    assert_close(torch.autograd.grad(out, x, retain_graph=True)[0], wanted)
    x.data = torch.empty(1, 7)
    with pytest.raises(RuntimeError, match="shapes"):
        out.backward()


def test_a_gradient_over_a_million_rows_keeps_five_digits():
    weight, bias = leaves((1, 1), 1)
    _maps.linear(torch.ones(10**6, 1), weight, bias).mean().backward()
    assert_close([weight.grad.item(), bias.grad.item()], [1.0, 1.0], rtol=1e-5, atol=0)


@pytest.mark.parametrize("rows", [50, 3000])
@pytest.mark.parametrize("learned", [(0, 1, 2), (0, 2), (1,)])
def test_a_compiled_map_has_the_gradients_of_float64(rows, learned, products):
    operands = [torch.randn(rows, 40), *map(torch.nn.Parameter, leaves((24, 40), 24))]
    operands = [x.requires_grad_(at in learned) for at, x in enumerate(operands)]

    def gradients(function, operands):
        out = function(*operands)
        return [
            x.double()
            for x in (
                out,
                *torch.autograd.grad(out.sum(1).sum() + out[::2].square().sum(), [operands[at] for at in learned]),
            )
        ]

    torch.compiler.reset()
    compiled = torch.compile(_maps.linear, backend="aot_eager", fullgraph=True, dynamic=True)
    expected = gradients(torch.nn.functional.linear, [x.double() for x in operands])
    assert_close(gradients(compiled, operands), expected, rtol=1e-4, atol=1e-2)
    assert products.called == (rows >= _maps.LEAST_ROWS)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_map_keeps_float32_when_backward_runs_under_autocast(backend):
    operands = [torch.randn(shape, requires_grad=True) for shape in ((3000, 40), (24, 40), (24,))]
    gradient = torch.randn(3000, 24)
    torch.compiler.reset()
    out = torch.compile(_maps.linear, backend=backend, fullgraph=True)(*operands)
    with torch.autocast("cpu"):
        found = torch.autograd.grad(out, operands, gradient)
    expected = torch.autograd.grad(torch.nn.functional.linear(*operands), operands, gradient)
    assert_close(found, expected, rtol=1e-4, atol=1e-3)


def test_batched_gradients_of_a_compiled_map():
    x, weight, gradients = torch.randn(3000, 40), torch.randn(24, 40, requires_grad=True), torch.randn(2, 3000, 24)
    torch.compiler.reset()
    out = torch.compile(_maps.linear, backend="eager", fullgraph=True)(x, weight)
    (found,) = torch.autograd.grad(out, weight, gradients, is_grads_batched=True)
    assert_close(found, gradients.mT @ x, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("added", "beta", "alpha", "is_served"),
    [((4096, 96), 0.3, 0.7, True), ((96,), 1, 1, True), ((4096, 1), 1, 1, False), ((96,), 0, 2, False)],
)
def test_addmm_in_fused_code(added, beta, alpha, is_served, products):
    inputs = [*leaves(added, (4096, 96)), torch.nn.Parameter(torch.randn(96, 96))]

    def function(*operands):
        return torch.addmm(*operands, beta=beta, alpha=alpha)

    assert_near(with_gradients(fuse(function), *inputs), with_gradients(function, *(x.double() for x in inputs)))
    assert products.called == is_served


def test_gcnii_without_its_identity_term(products):
    def function(x, weight):
        return torch.addmm(x, x, weight, beta=0.0, alpha=1.0)

    inputs = [*leaves((4096, 96)), torch.nn.Parameter(torch.randn(96, 96))]
    assert_near(with_gradients(fuse(function), *inputs), with_gradients(function, *(x.double() for x in inputs)))
    assert products.called


@pytest.mark.parametrize("bias", [True, False])
def test_a_gru_cell_in_fused_code(bias, products):
    cell, inputs = torch.nn.GRUCell(70, 64, bias), leaves((4000, 70), (4000, 64))
    exact = copy.deepcopy(cell).double()
    found = with_gradients(lambda x, h, *_: fuse(cell)(x, h), *inputs, *cell.parameters())
    doubles = [x.double() for x in inputs]
    assert_near(found, with_gradients(lambda x, h, *_: exact(x, h), *doubles, *exact.parameters()))
    assert products.called


def test_a_batch_of_features_times_a_parameter_in_fused_code(products):
    inputs = [*leaves((8, 1000, 70)), torch.nn.Parameter(torch.randn(70, 64))]
    found = with_gradients(fuse(lambda x, weight: x @ weight), *inputs)
    assert_near(found, with_gradients(torch.matmul, *(x.double() for x in inputs)))
    assert products.called
    with pytest.raises(RuntimeError, match="matrix"):
        fuse(lambda x, weight: x.mm(weight))(*inputs)


@pytest.mark.parametrize("calls_by_rows", [{50: 0, 3000: 0}, {3000: 3, 50: 3}], ids=["few first", "many first"])
def test_the_call_that_is_compiled_decides_whether_code_may_take_the_kernel(calls_by_rows, products):
    bias, weight, other = map(torch.nn.Parameter, leaves(24, (24, 40), (24, 40)))
    torch.compiler.reset()
    compiled = torch.compile(_maps.sum_of_maps, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows, calls in calls_by_rows.items():
        x, y = leaves((rows, 40), (rows, 40))
        inputs = bias, x, weight, y, other
        assert_near(with_gradients(compiled, *inputs), with_gradients(two_maps, *(z.double() for z in inputs)))
        assert products.call_count == calls


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
@pytest.mark.parametrize("kept", [0, 1500])
def test_a_compiled_map_of_a_batch_whose_size_only_the_data_tell(kept):
    x, weight, mask = torch.randn(2000, 2, 7), torch.randn(WIDTH, 7), torch.arange(2000) < kept
    torch.compiler.reset()
    compiled = torch.compile(lambda: _maps.linear(x[mask].transpose(0, 1), weight), backend="aot_eager", fullgraph=True)
    assert_close(compiled(), functional.linear(x[mask].transpose(0, 1), weight))


def test_the_map_of_a_batch_is_no_view():
    assert not _maps.linear(*leaves((2, ROWS, 7), (WIDTH, 7))).detach_().requires_grad


@pytest.mark.parametrize("length", [1, 129])
def test_a_gru_cell_with_a_bias_of_another_length_is_left_to_pytorch(length, products):
    cell, x = torch.nn.GRUCell(64, 64), torch.randn(4000, 64)
    cell.bias_ih = torch.nn.Parameter(torch.ones(length))
    with pytest.raises(RuntimeError) if length > 1 else contextlib.nullcontext():
        fuse(cell)(x, x)
    assert not products.called
