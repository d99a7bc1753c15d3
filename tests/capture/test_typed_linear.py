"""PyG's `HeteroLinear` inside an accelerated layer."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg

from gnnops.adapters.torch import accelerate, restore

TYPES = torch.tensor([0, 0, 0, 2, 2, 3, 3, 3, 3])  # types 1 and 4 have no rows


class Layer(pyg.MessagePassing):
    def __init__(self, width=3, **options):
        super().__init__()
        self.typed = pyg.HeteroLinear(width, 2, 5, **options)

    def forward(self, x, types):
        return self.typed(x, types)


def compiled(function):
    torch._dynamo.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def with_gradients(out, *inputs):
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


def by_definition(x, types, weight):
    x, weight = (array.detach().double().requires_grad_() for array in (x, weight))
    return with_gradients(torch.einsum("nd,ndf->nf", x, weight[types]), x, weight)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6, check_dtype=False)


@pytest.mark.parametrize(
    ("types", "options", "wrap"),
    [
        (TYPES, {"is_sorted": True}, None),
        (TYPES, {"is_sorted": True}, compiled),
        (TYPES.flip(0), {}, None),
        (TYPES, {"width": -1}, None),
        (TYPES[:0], {}, None),
    ],
    ids=["sorted", "compiled", "unsorted", "lazy", "empty"],
)
def test_each_row_takes_its_types_matrix(types, options, wrap):
    layer, x = accelerate(Layer(bias=False, **options)), torch.randn(len(types), 3, requires_grad=True)
    out = (wrap(layer) if wrap else layer)(x, types)
    assert_close(with_gradients(out, x, layer.typed.weight), by_definition(x, types, layer.typed.weight))


@pytest.mark.parametrize("wrap", [None, compiled])
def test_runs_that_overlap_give_pygs_result(wrap):
    plain, x = Layer(), torch.randn(9, 3, requires_grad=True)
    ours, type_ptr = accelerate(copy.deepcopy(plain)), torch.tensor([0, 6, 2, 7, 4, 9])
    found = (wrap(ours.typed.forward_naive) if wrap else ours.typed.forward_naive)(x, type_ptr)
    expected = plain.typed.forward_naive(x, type_ptr)
    assert_close(with_gradients(found, x, ours.typed.weight), with_gradients(expected, x, plain.typed.weight))


def test_rows_of_no_type_leave_the_others_right():
    layer, x = accelerate(Layer()), torch.randn(9, 3)
    found = layer.typed.forward_naive(x, torch.tensor([1, 3, 3, 5, 8, 8]))
    assert_close(found[1:8], by_definition(x, TYPES, layer.typed.weight)[0][1:8])


def test_backward_does_not_copy_all_rows_for_each_type():
    def copies(layer):
        out = layer(torch.randn(9, 3, requires_grad=True), TYPES)
        with torch.profiler.profile() as profile:
            out.sum().backward()
        return sum(event.name == "aten::slice_backward" for event in profile.events())

    assert copies(Layer()) == 5
    assert copies(accelerate(Layer())) == 0


def test_autocast_gives_pygs_type():
    plain, x = Layer(), torch.randn(9, 3)
    with torch.autocast(x.device.type, torch.bfloat16):
        torch.testing.assert_close(accelerate(copy.deepcopy(plain))(x, TYPES), plain(x, TYPES))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
def test_a_trace_follows_other_types():
    layer, x = accelerate(Layer(is_sorted=True, bias=False)), torch.randn(9, 3)
    others = torch.tensor([0, 1, 1, 1, 1, 2, 4, 4, 4])
    assert_close(torch.jit.trace(layer, (x, TYPES))(x, others), by_definition(x, others, layer.typed.weight)[0])


def test_a_replaced_method_is_called(monkeypatch):
    layer = accelerate(Layer(bias=False))
    monkeypatch.setattr(pyg.HeteroLinear, "forward_naive", lambda self, x, type_ptr: 2 * x)
    assert layer(torch.ones(9, 3), TYPES).tolist() == [[2, 2, 2]] * 9


def test_it_prints_pickles_and_is_restored():
    plain, x = Layer(), torch.randn(9, 3)
    ours = accelerate(copy.deepcopy(plain))
    loaded = pickle.loads(pickle.dumps(ours))
    assert repr(loaded.typed) == repr(plain.typed)
    assert type(loaded.typed) is type(ours.typed) is not pyg.HeteroLinear
    assert_close(loaded(x, TYPES), plain(x, TYPES))
    assert type(restore(loaded).typed) is pyg.HeteroLinear
