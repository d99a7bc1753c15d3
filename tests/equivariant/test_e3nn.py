"""Models on e3nn, fused and unfused."""

import copy
import json
import os
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from e3nn import o3
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from gnnops._backends import reference
from gnnops._backends.problem import Problem
from gnnops._compiler.schedule import roles
from gnnops._compiler.schedule.fused import Fused, plan_of
from gnnops.adapters._reports import warn_of_slower_code
from gnnops.adapters.torch import accelerate, describe, fuse, restore
from gnnops.adapters.torch._capture import _launch
from gnnops.adapters.torch._equivariant._constants import read_once
from tests import nvrtc
from tests.datasets import require
from tests.messages.test_nvrtc import compile_without_spills

from .models import Contraction, Convolution, atoms, channelwise, derivatives, summed

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
#: The features, and the degree of the harmonics.
SMALL, LARGE = ("6x0e + 4x1o", 1), ("5x0e + 2x0o + 4x1o + 3x1e + 2x2e + 3x3o", 3)


def assert_fused(function, *args):
    (row,) = describe(function, *args).rows
    assert row.fused and not row.note, row


def assert_promise(model, outcome):
    """In float32, `outcome(model)` is fused about as accurate as the model's own code."""
    single = copy.deepcopy(model).float()
    double = copy.deepcopy(single).double()
    for exact, own, fused in zip(outcome(double), outcome(single), outcome(fuse(single))):
        assert (fused - exact).norm() <= 4 * (own - exact).norm() + 8 * 2**-24 * exact.norm()


def convolved(model):
    x, pos, src, dst = atoms(model.product.irreps_in1.dim)
    like = next(model.parameters())
    return derivatives(model, x.float().to(like), pos.float().to(like), src.to(like.device), dst.to(like.device))


def check(features, degree, device="cpu", types=("float64", "float32")):
    model = Convolution(features, degree).to(device)
    if "float32" in types:
        assert_promise(model, convolved)
    if "float64" in types:
        assert_close(convolved(model), convolved(fuse(model)), rtol=1e-10, atol=1e-10)
        x, pos, src, dst = (x.to(device) for x in atoms(model.product.irreps_in1.dim))
        assert_fused(model, x, pos[src] + 1, src, dst)


@pytest.mark.parametrize("case", [SMALL, LARGE], ids=["small", "degree 3"])
def test_forces_stress_and_their_gradients(reference_backend, case):
    check(*case)


@pytest.mark.emulate
@pytest.mark.parametrize("case", [SMALL, LARGE] if SLOW else [SMALL])
def test_kernels(torch_device, case):
    check(*case, torch_device, ("float64", "float32") if SLOW else ("float32",))


def test_rotating_the_input_rotates_the_output(reference_backend):
    model, matrix = fuse(Convolution(*LARGE)), -o3.rand_matrix()
    x, pos, src, dst = atoms(model.product.irreps_in1.dim)
    before, after = (irreps.D_from_matrix(matrix).T for irreps in (model.product.irreps_in1, model.product.irreps_out))
    vectors = pos[src] - pos[dst] + 1
    assert_close(model(x @ before, vectors @ matrix.T, src, dst), model(x, vectors, src, dst) @ after)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64] if SLOW else [torch.float64])
@pytest.mark.parametrize("features", ["128x0e + 128x1o", "256x0e + 96x3o"] if SLOW else ["128x3o"])
def test_no_kernel_spills(reference_backend, monkeypatch, features, dtype):
    require(nvrtc.available(), "NVRTC is not installed; it comes with the dev extra")
    problems, schedule = {}, reference.ReferenceLaunch.schedule

    def noted(launch, *args):
        if isinstance(launch.op, Fused):
            problems[Problem.of(launch.op, launch.signature)] = None
        return schedule(launch, *args)

    monkeypatch.setattr(reference.ReferenceLaunch, "schedule", noted)
    monkeypatch.setattr(roles, "plan_of", lambda results, on_gpu: plan_of(results, True))
    monkeypatch.setattr(_launch, "plan_with_roles", roles.plan_with_roles.__wrapped__)
    convolved(fuse(Convolution(features, 3, hidden=64).to(dtype)))
    longest = sorted(problems, key=lambda problem: -problem.passes[0].statements)
    assert longest[0].passes[0].statements > 200
    compile_without_spills(longest if SLOW else longest[:2], 90)


def same(function, product, *others):
    """`function(x, y, w, src, dst)` gives the same fused, with the same gradients. Returns what `describe` says."""
    x, _, src, dst = atoms(product.irreps_in1.dim)
    floats = [x.clone(), torch.randn(len(src), product.irreps_in2.dim), torch.randn(len(src), product.weight_numel)]
    leaves = [*(x.requires_grad_() for x in floats), *product.parameters(), *others]

    def outcome(function):
        out = function(*floats, src, dst)
        return out, torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)

    assert_close(outcome(fuse(function)), outcome(function))
    return describe(fuse(function), *floats, src, dst).rows[0]


PRODUCTS = {
    "copies of the attributes": lambda: channelwise("4x0e + 3x1o", "2x0e + 3x1o", 1),
    "other normalisations": lambda: channelwise("4x1o", "0e + 1o", 2, irrep_normalization="norm"),
    "shared and unused outputs": lambda: o3.TensorProduct(
        "4x0e + 0x1e + 4x1o",
        "0e + 1o",
        "4x1o + 2x2e + 0x0e",
        [(0, 1, 0, "uvu", True, 0.5), (2, 0, 0, "uvu", True)],
        shared_weights=False,
    ),
    "own weights": lambda: channelwise("4x0e + 3x1o", "0e + 1o", 1, shared_weights=True, internal_weights=True),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_other_products(reference_backend, name):
    product = PRODUCTS[name]()
    row = same(lambda x, y, w, src, dst: summed(product(x[src], y, *[w][product.shared_weights :]), dst, 7), product)
    assert row.fused and not row.note


USES = {
    "scaled": lambda m, y, dst: summed(m * y[:, :1] / 3, dst, 7),
    "mean": lambda m, y, dst: m.new_zeros(7, m.shape[1]).index_reduce(0, dst, m, "mean", include_self=False),
    "largest": lambda m, y, dst: m.new_zeros(7, m.shape[1]).index_reduce(0, dst, m, "amax"),
    "activated": lambda m, y, dst: summed(m.tanh()[:, 2:11], dst, 7),
    "returned": lambda m, y, dst: m,
}


@pytest.mark.filterwarnings("ignore:index_reduce", "ignore:gnnops left")
@pytest.mark.parametrize("name", USES)
def test_other_uses_of_the_messages(reference_backend, name):
    product = channelwise("12x0e + 12x1o", "0e + 1o", 1)
    same(lambda x, y, w, src, dst: USES[name](product(x[src], y, w), y, dst), product)


def test_a_radial_network_of_linear_layers(reference_backend):
    product = channelwise("4x0e + 3x1o", "0e + 1o", 1)
    radial = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.SiLU(), torch.nn.Linear(6, product.weight_numel))
    row = same(lambda x, y, w, src, dst: summed(product(x[src], y, radial(y)), dst, 7), product, *radial.parameters())
    assert row.fused and not row.note


def test_nothing_as_wide_as_the_weights_is_kept_for_each_edge(reference_backend):
    model, sizes = fuse(Convolution("16x0e + 16x1o", 1)), []
    x, pos, src, dst = atoms(64, edges=400)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        model(x.clone().requires_grad_(), pos[src].requires_grad_(), src, dst)
    assert 400 <= max(sizes) <= 400 * 5


def test_a_product_that_mixes_channels_says_why_it_is_not_fused(reference_backend):
    product = o3.FullyConnectedTensorProduct("3x0e + 2x1o", "0e + 1o", "2x0e + 1o", shared_weights=False)
    with pytest.warns(UserWarning, match="weighted 'uvu'"):
        row = same(lambda x, y, w, src, dst: summed(product(x[src], y, w), dst, 7), product)
    assert not row.fused and "weighted 'uvu'" in row.reason


def test_autocast_is_left_to_e3nn(reference_backend):
    product, (x, _, src, dst) = channelwise("4x1o", "1o", 0).float(), atoms(12)
    arguments = x.float(), torch.randn(40, 3).float(), torch.randn(40, 4).float()

    def convolve(x, y, w):
        return summed(product(x[src], y, w), dst, 7)

    with torch.autocast("cpu"), pytest.warns(UserWarning, match="only in float32 or float64"):
        assert_close(fuse(convolve)(*arguments), convolve(*arguments), rtol=0, atol=0)


def test_coefficients_follow_the_loaded_model(reference_backend):
    model = fuse(Convolution("2x1o", 2))
    before, state = convolved(model), model.state_dict()
    flipped = {name: -x for name, x in state.items() if "w3j" in name}
    model.load_state_dict(state | flipped)
    after = convolved(model)
    assert flipped and not torch.allclose(before[0], after[0])
    assert_close(after, convolved(restore(model)))


def test_coefficients_follow_a_write_that_pytorch_does_not_count(reference_backend):
    model = fuse(Convolution("2x1o", 2))
    before = convolved(model)
    for name, buffer in model.named_buffers():
        if "w3j" in name:
            buffer.data.neg_()
    after = convolved(model)
    assert not torch.allclose(before[0], after[0])
    assert_close(after, convolved(restore(model)))


def test_coefficients_are_read_once(reference_backend):
    module, reads = torch.nn.Module(), []
    module.register_buffer("transposed", torch.rand(3, 4, 5).permute(2, 0, 1))
    read = read_once(lambda *arguments: reads.append(arguments))
    for _ in range(3):
        read(module, torch.float32, torch.device("cpu"))
    assert len(reads) == 1


def test_a_method_fuses_the_model_that_its_object_holds(reference_backend):
    class Trainer:
        def __init__(self):
            self.model = Convolution(*SMALL)

        def step(self, *inputs):
            return self.model(*inputs)

    x, pos, src, dst = atoms(18)
    assert_fused(fuse(Trainer().step), x, pos[src], src, dst)


def test_only_a_product_that_a_transform_calls_warns(reference_backend, recwarn):
    model, (x, pos, src, dst) = Convolution(*SMALL), atoms(18)
    warn_of_slower_code.cache_clear()

    def batched_gradients(model, x):
        out = model(x, pos[src], src, dst).sum(1)
        return torch.vmap(lambda row: torch.autograd.grad(out, x, row, retain_graph=True)[0])(torch.eye(len(out)).to(x))

    x = x.clone().requires_grad_()
    assert_close(fuse(batched_gradients)(model, x), batched_gradients(model, x))
    assert not [each for each in recwarn if "slower code" in str(each.message)]
    with pytest.warns(UserWarning, match="left TensorProduct .* torch.func is tracing it"):
        torch.func.grad(lambda x: fuse(model)(x, pos[src], src, dst).sum())(x)


def test_the_model_stays_as_it_was(reference_backend, recwarn):
    model = Convolution(*SMALL)
    expected, names = convolved(model), list(model.state_dict())
    x, pos, src, dst = atoms(18)
    assert_fused(accelerate(model), x, pos[src], src, dst)
    assert not [each for each in recwarn if "accelerate" in str(each.message)]
    assert list(model.state_dict()) == names and "forward" not in vars(model.product)
    assert_close(convolved(pickle.loads(pickle.dumps(model))), expected)


def test_a_model_that_is_saved_during_a_fused_call_holds_nothing_of_gnnops(reference_backend):
    model, (x, pos, src, dst) = Convolution(*SMALL), atoms(18)
    saved, copied = fuse(lambda model: (pickle.dumps(model), copy.deepcopy(model)))(model)
    assert b"gnnops" not in saved + pickle.dumps(copied)
    for other in (pickle.loads(saved), copied):
        assert_close(convolved(other), convolved(model))
        assert_fused(fuse(other), x, pos[src], src, dst)


@pytest.mark.parametrize("is_inside", [False, True], ids=["around the fused call", "inside it"])
def test_under_a_checkpoint(reference_backend, is_inside):
    model, (x, pos, src, dst) = Convolution(*SMALL), atoms(18)

    def run():
        return checkpoint(model, x, pos[src], src, dst, use_reentrant=False)

    def gradients(function):
        return torch.autograd.grad(function().square().sum(), list(model.parameters()))

    expected = gradients(run)
    if is_inside:
        run = fuse(run)
    else:
        fuse(model)
    assert_close(gradients(run), expected)
    assert_fused(run)


class OnNodes(torch.nn.Module):
    def __init__(self, inner, *shapes):
        super().__init__()
        self.inner, self.inputs = inner, [torch.randn(9, *shape).float() for shape in shapes]

    def forward(self, *inputs):
        return self.inner(*inputs)


def on_nodes(model):
    inputs = [x.to(next(model.parameters())).requires_grad_() for x in copy.deepcopy(model.inputs)]
    out = model(*inputs)
    first = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
    return out, *first, *torch.autograd.grad(first[0].square().sum(), (*inputs, *model.parameters()))


def count_calls(monkeypatch, kind):
    calls, forward = [], kind.forward
    monkeypatch.setattr(kind, "forward", lambda *args: calls.append(len(args[1])) or forward(*args))
    return calls


@pytest.mark.parametrize("output", ["0e", "1o"])
def test_the_symmetric_contraction(reference_backend, monkeypatch, output):
    model = OnNodes(Contraction(5, 3, output), (5, 4), (3,))
    assert_promise(model, on_nodes)
    expected, calls = on_nodes(model), count_calls(monkeypatch, Contraction)
    for found, exact in zip(on_nodes(fuse(model)), expected):
        assert_close(found, exact, rtol=1e-11, atol=1e-13 * exact.abs().max().item())
    assert 9 not in calls


def test_a_changed_copy_of_the_symmetric_contraction_runs_its_own_code(reference_backend, monkeypatch):
    model, forward = OnNodes(Contraction(5, 3, "1o"), (5, 4), (3,)), Contraction.forward
    monkeypatch.setattr(Contraction, "forward", lambda *args: forward(*args) / 2)
    expected = on_nodes(model)
    with pytest.warns(UserWarning, match="not MACE's"):
        assert_close(on_nodes(fuse(model)), expected)


def test_a_map_for_each_element(monkeypatch):
    product = o3.FullyConnectedTensorProduct("20x0e + 24x1o + 8x1e + 4x2e", "2x0e + 0o", "40x0e + 32x1o + 3x3o + 30x2e")
    model = OnNodes(product, (product.irreps_in1.dim,), (3,))
    assert_promise(model, on_nodes)
    expected, calls = on_nodes(model), count_calls(monkeypatch, o3.TensorProduct)
    assert_close(on_nodes(fuse(model)), expected)
    assert not calls


def test_the_example_learns_forces_and_conserves_energy(reference_backend, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "potential.py"))
    example["main"](["--channels=4", "--degree=1", "--cells=1", "--steps=25", "--dynamics=10"])
    *report, last = capsys.readouterr().out.splitlines()
    found = json.loads(last)
    assert report[-1] == "1 of 1 fused" and found["last_force_error"] < found["first_force_error"] / 2
    assert found["energy_drift"] < found["kinetic_energy"] / 100
