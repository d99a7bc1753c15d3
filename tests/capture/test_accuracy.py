"""The promise of accuracy: fused code is as near to the float64 answer as the user's own, in the same types."""

import os

import pytest
import torch
from torch.nn import functional as F

from gnnops._compiler.schedule.roles import plan_with_roles
from gnnops.adapters.torch import describe, fuse

from .random_layers import Case

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
NODES, EDGES = 100, 3000


@pytest.mark.host_only
@pytest.mark.parametrize("as_message", [False, True], ids=["captured", "message"])
@pytest.mark.parametrize("seed", range(600 if SLOW else 60))
def test_random_layers(seed, as_message):
    assert not Case(seed, as_message).breaches()


@pytest.mark.host_only
@pytest.mark.parametrize("seed", range(60 if SLOW else 6))
def test_random_layers_on_compiled_kernels(seed, compiled_kernels):
    assert not Case(seed, as_message=False).breaches()


def summed(m, dst):
    return m.new_zeros(NODES, *m.shape[1:]).index_add_(0, dst, m)


def largest(m, dst):
    return m.new_zeros(NODES, m.shape[1]).scatter_reduce(0, dst[:, None].expand_as(m), m, "amax", include_self=False)


def errors(function, *floats, autocast=None):
    """For the result and each gradient, the fused and the unfused code's error. `function` also takes `src, dst`."""
    src, dst = torch.randint(NODES - 1, (2, EDGES))

    def outcome(function, dtype=None):
        leaves = [x.to(dtype or x.dtype, copy=True).requires_grad_() for x in floats]
        with torch.autocast(src.device.type, autocast, enabled=bool(autocast and not dtype)):
            out = function(*leaves, src, dst)
        return out, *torch.autograd.grad(out, leaves, torch.arange(out.numel()).view_as(out).cos().bfloat16() / 64)

    with torch.autocast(src.device.type, autocast, enabled=bool(autocast)):
        assert describe(fuse(function), *floats, src, dst).rows[0].fused
    outcomes = zip(outcome(function, torch.float64), outcome(fuse(function)), outcome(function))
    return [
        [((x.double() - exact).norm() / (exact.norm() + 1e-30)).item() for x in others] for exact, *others in outcomes
    ]


def assert_promise(function, *floats, **options):
    for fused, unfused in errors(function, *floats, **options):
        assert fused <= 4 * unfused + 1e-6


def top_entries(x, src, dst):
    m = (x[src] * x[dst]).tanh()
    return summed(m * (m.abs() >= m.abs().topk(4).values[:, -1:]), dst)


def distance_from_the_top(x, src, dst):
    m = (x[src] * x[dst]).tanh()
    return summed((m.abs().amax(-1, keepdim=True) - m.abs()).detach().sqrt() * m, dst)


def winners_after_the_scatter(x, src, dst):
    m = F.layer_norm(x[src] * x[dst].sin(), [16])
    best = largest(m, dst)
    return summed(m * (m == best[dst]).flip(1).flip(1) * (m >= best[dst]), dst)


@pytest.mark.emulate
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("function", [top_entries, distance_from_the_top, winners_after_the_scatter])
def test_all_readers_of_a_value_see_the_same_bits(function, dtype, compiled_kernels):
    assert_promise(function, (torch.randn(NODES, 16) / 2).to(dtype))


@pytest.mark.parametrize(("offset", "autocast"), [(100, torch.bfloat16), (5e6, None)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, src, dst: summed(F.linear(x[src] - x[dst], w).relu(), dst),
        lambda x, w, src, dst: summed(F.linear(x[src] + (-x)[dst], w), dst),
        lambda x, w, src, dst: summed(F.linear(torch.cat([x[src] - x[dst]] * 2, -1), w.repeat(1, 2)).abs(), dst),
    ],
)
def test_a_difference_is_taken_before_its_map(function, offset, autocast):
    assert_promise(function, torch.randn(NODES, 40) + offset, torch.randn(8, 40), autocast=autocast)


def test_layer_norm_of_equal_values_is_zero():
    def function(x, src, dst):
        return summed(F.layer_norm(x[src] * x[dst], [40]), dst)

    x = (torch.randn(NODES, 1) * 30).repeat(1, 40)
    assert not fuse(function)(x, *torch.randint(NODES, (2, EDGES))).any()


@pytest.mark.parametrize(("value", "dtype"), [(20, torch.uint8), (50_000, torch.int32), (1e-4, torch.float16)])
def test_factors_are_promoted_before_they_meet(value, dtype):
    a = torch.full((EDGES,), value).to(dtype)
    assert_promise(lambda x, src, dst: summed(x[src] * a[:, None] * a[:, None], dst), torch.randn(NODES, 16))


@pytest.mark.parametrize(
    "size",
    [lambda d: ((d**2).mean(-1) + 1).sqrt(), lambda d: d.norm(dim=-1), lambda d: (d * d).view(-1, 2, 32).mean((1, 2))],
)
def test_a_sum_of_halves_is_rounded_after_the_step_that_shrinks_it(size):
    def function(x, src, dst):
        return summed(x[src] / (size(x[src] - x[dst]) + 1)[:, None], dst)

    assert_promise(function, (torch.randn(NODES, 64) * 30).half())


def test_a_summed_gradient_of_halves_is_shrunk_before_it_is_rounded():
    def function(x, src, dst):
        return summed(x[src % 2] * 2**-12 * x[dst].detach(), dst) * 2**8

    assert_promise(function, (torch.rand(NODES, 16) * 4000).half())


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_cast_to_halves_rounds_each_edges_gradient_and_not_their_sum(half):
    def function(x, src, dst):
        narrow = x.dtype if x.dtype is torch.float64 else half
        return summed(x[src % 2].to(narrow).to(x.dtype) * x[dst].detach(), dst).sum(0) * 2**10

    assert_promise(function, torch.rand(NODES, 16) * 100)


def test_a_saturated_softmax_passes_no_gradient():
    def function(x, w, src, dst):
        return summed((1e4 * (x[src] - x[dst].flip(1))).softmax(-1) * x[dst].detach() * w[:, None], dst)

    assert_promise(function, torch.arange(4.0) + torch.rand(NODES, 4) / 9, torch.randn(EDGES))


@pytest.mark.host_only
@pytest.mark.parametrize("seed", [1280, 1300])
def test_maps_of_halves_whose_gradients_cancel(seed):
    assert not Case(seed, as_message=False).breaches()


@pytest.mark.host_only
@pytest.mark.parametrize("seed", [105019, 111007])
def test_gradients_that_cancel_after_their_sums_over_a_hub(seed, compiled_kernels):
    assert not Case(seed, as_message=False).breaches()


def test_batch_normalisation_centres_before_it_squares():
    def function(x, y, src, dst):
        return summed(F.batch_norm(x[src] + y[dst], None, None, training=True).tanh(), dst)

    assert_promise(function, torch.randn(NODES, 8) + 1e5, torch.randn(NODES, 8))


@pytest.mark.parametrize(
    "message",
    [
        lambda x_j, x_i, w: F.linear(x_j, w).relu(),
        lambda x_j, x_i, w: F.linear(torch.cat([x_j, x_i], 1), w.repeat(1, 2)).relu(),
        lambda x_j, x_i, w: F.linear(x_j * x_i, w, w[0]),
    ],
)
def test_rows_that_no_edge_reads_reach_no_gradient(message):
    def function(x, w, src, dst):
        out = summed(message(x[src], x[dst], w), dst)
        return (out / out.norm(dim=1, keepdim=True))[:-1]  # whose gradient is NaN in the last row

    x = torch.randn(NODES, 8)
    x[-1] = torch.nan
    assert_promise(function, x, torch.randn(8, 8))


@pytest.mark.host_only
@pytest.mark.parametrize(
    "message",
    [lambda d, p: d.abs() ** p, lambda d, p: F.leaky_relu(d, p) / p, lambda d, p: F.softplus(d, p + 1).clamp(max=p)],
)
def test_a_number_that_changes_compiles_nothing(message):
    plans = []
    for p in (2.0, 1.75, 1.0, 1.25):
        assert_promise(lambda x, src, dst, p=p: summed(message(x[src] - x[dst], p), dst), torch.randn(NODES, 8))
        plans.append(plan_with_roles.cache_info().misses)
    assert plans == plans[:1] * 4


@pytest.mark.host_only
def test_a_wide_matrix_of_halves_on_compiled_kernels(compiled_kernels):
    def function(x, w, src, dst):
        return summed(F.linear((x[src] * x[dst]).relu(), w).tanh(), dst)

    assert_promise(function, torch.randn(NODES, 40).bfloat16(), torch.randn(8, 40).bfloat16() / 8)


@pytest.mark.host_only
def test_a_parameters_gradient_over_many_edges(compiled_kernels):
    """Equal terms round the same way every time, so one long sum would drift."""
    src, dst = torch.randint(NODES, (2, 1_000_000))
    x, on_edges, bias = torch.rand(NODES, 4), torch.rand(len(src), 4), torch.ones(4, requires_grad=True)
    fuse(lambda: summed((x[src] + on_edges + bias).relu(), dst))().backward(torch.full_like(x, 0.1))
    torch.testing.assert_close(bias.grad, torch.full((4,), 100_000.0), rtol=16 * 2**-23, atol=0)
