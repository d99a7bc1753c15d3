"""Messages that a careless rewrite, conversion or cache would give another answer."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gnnops
from gnnops import messages as M
from gnnops._backends import reference
from gnnops._compiler.schedule.fused import Fused
from gnnops._messages import define
from gnnops._verify import graphs
from tests.messages.support import compare_function

RNG = np.random.default_rng(0)
NODES, EDGES = 30, 200
# The last node has no edges.
SRC, DST = RNG.integers(0, NODES - 1, (2, EDGES))
SECONDS, NANOSECONDS = 1_700_000_000, 1_700_000_000 * 10**9


def graph_on(backend):
    return gnnops.Graph(backend.put(SRC), backend.put(DST), NODES)


def summed(rows):
    out = np.zeros((NODES, *rows.shape[1:]), rows.dtype)
    np.add.at(out, DST, rows)
    return out


def times(start, dtype="int64"):
    return (start + np.random.default_rng(1).integers(0, 60, NODES)).astype(dtype)


@pytest.fixture
def kernels(reference_backend, monkeypatch):
    """The source of each generated kernel that runs."""
    sources, schedule = set(), reference.ReferenceLaunch.schedule

    def noted(launch, *args):
        if isinstance(launch.op, Fused):
            sources.add(launch.op.generated_source(launch.signature))
        return schedule(launch, *args)

    monkeypatch.setattr(reference.ReferenceLaunch, "schedule", noted)
    return sources


@gnnops.message
def causal(x: M.Src, t_j: M.Src, t_i: M.Dst):
    return M.reduce(x * (t_j <= t_i) * M.exp((t_j - t_i) / 30), "sum")


@pytest.mark.parametrize(
    ("start", "dtype"),
    [(SECONDS, "int64"), (NANOSECONDS, "int64"), (2**32 - 30, "int64"), (-SECONDS, "int32"), (2**31 - 30, "uint32")],
)
def test_times_stay_exact(backend, start, dtype):
    x, t = RNG.normal(size=(NODES, 3)).astype(np.float32), times(start, dtype)
    gap = (t.astype(np.int64)[SRC] - t.astype(np.int64)[DST])[:, None]
    found = causal(graph_on(backend), *map(backend.put, (x, t, t)))
    assert found.dtype == np.float32
    np.testing.assert_allclose(backend.get(found), summed(x[SRC] * (gap <= 0) * np.exp(gap / 30)), 1e-5, 1e-5)


@gnnops.message
def integer_results(t_j: M.Src, t_i: M.Dst, now: M.Shared):
    latest = M.reduce(t_j, "max")
    chosen = M.where(t_j < t_i, t_j, now) - t_i
    others = abs(chosen) * 1000 + (t_j == latest), M.stack([t_j, M.minimum(t_i, now - 5)])[1]
    return latest, M.reduce(-t_j, "min", initial=-t_i), M.reduce(t_j - NANOSECONDS // 2, "sum"), *others


def test_integers_come_back_as_integers(backend):
    t, now = times(NANOSECONDS), NANOSECONDS + 31
    latest = np.zeros(NODES, np.int64)
    np.maximum.at(latest, DST, t[SRC])
    chosen = np.where(t[SRC] < t[DST], t[SRC], now) - t[DST]
    expected = [latest, -np.maximum(latest, t), summed(t[SRC] - NANOSECONDS // 2)]
    expected += [abs(chosen) * 1000 + (t[SRC] == latest[DST]), np.minimum(t[DST], now - 5)]
    results = integer_results(graph_on(backend), backend.put(t), backend.put(t), now)
    for found, values in zip(results, expected, strict=True):
        assert found.dtype == np.int64
        np.testing.assert_array_equal(found.get() if hasattr(found, "get") else found, values)


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("cutoff", [SECONDS + 30, SECONDS + 30.5])
def test_a_cutoff_is_not_rounded(reference_backend, library, dtype, cutoff):
    @gnnops.message
    def op(x: M.Src, t: M.Edge, given: M.Shared):
        return M.reduce(x * (t <= given), "sum"), M.reduce(x * (t + 1 > cutoff), "sum"), M.where(x > 0, t, 0)

    x, t = np.ones(NODES, np.float32), times(SECONDS, dtype)[SRC]
    before, after, kept = map(np.asarray, op(graph_on(reference_backend), library(x), library(t), cutoff))
    assert before.dtype == np.float32
    np.testing.assert_array_equal([before, after], [summed(1 * (t <= cutoff)), summed(1 * (t + 1 > cutoff))])
    np.testing.assert_array_equal(kept, t, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b: a.sum(-1) - b.sum(-1),
        lambda xp, a, b: (a.sum(-1) <= b.sum(-1)) * 1,
        lambda xp, a, b: a**1 - b,
        lambda xp, a, b: a * xp.sign(a) - b,
        lambda xp, a, b: a + xp.where(a < b, 5, 7) - b,
        lambda xp, a, b: a * (1 - (a < b)) - b * (a >= b),
    ],
)
def test_integers_that_become_floats_keep_their_differences(reference_backend, function):
    t = np.stack([times(SECONDS), times(SECONDS)[::-1]], 1)
    found = define(lambda a, b: function(M, a, b), [M.Src, M.Dst])(graph_on(reference_backend), t, t)
    np.testing.assert_array_equal(found, function(np, t[SRC], t[DST]))


@pytest.mark.parametrize("function", [lambda t: t & 4, lambda t: (t > 0) | t, lambda t: ~t])
def test_the_bits_of_an_integer_are_refused(reference_backend, function):
    with pytest.raises(TypeError, match="applied to an integer"):
        define(function, [M.Src])(graph_on(reference_backend), times(0))


def test_a_float64_parameter_is_not_narrowed(reference_backend):
    op = define(lambda x, centre: M.reduce(x - centre, "sum"), [M.Src, M.Shared])
    found = op(graph_on(reference_backend), np.full(NODES, 2**24, np.float32), np.array([2**24 + 0.5]))
    np.testing.assert_array_equal(found[:, 0], -0.5 * np.bincount(DST, minlength=NODES))


def test_integers_under_jax_without_64_bits(reference_backend, jax_device):
    x, graph = np.ones((NODES, 1), np.float32), gnnops.Graph(jnp.array(SRC), jnp.array(DST), NODES)
    expected = causal(graph_on(reference_backend), x, times(0), times(0))
    for t in (jnp.array(times(SECONDS)), times(NANOSECONDS)):
        np.testing.assert_allclose(causal(graph, jnp.array(x), t, t), expected, 1e-6)


def test_an_integer_past_int64_is_refused(reference_backend):
    x, t = np.ones(NODES, np.float32), times(0, "uint64")
    assert causal(graph_on(reference_backend), x, t, t).any()
    with pytest.raises(ValueError, match="t_j holds a value that int64 cannot"):
        causal(graph_on(reference_backend), x, t + np.uint64(2**63), t)


@pytest.mark.parametrize("width", [8, 40])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, w: M.reduce(M.tanh((a - b) @ w), "sum"),
        lambda a, b, w: M.reduce(M.tanh(M.concat([a + -b, (a - b) * 0.5])[4 : 4 + len(w)] @ w), "sum"),
        lambda a, b, w: M.reduce((a - b) @ w, "mean"),
    ],
)
def test_a_difference_is_taken_before_its_map(reference_backend, function, width):
    x, w = RNG.integers(-8, 8, (NODES, width)).astype(np.float32), RNG.normal(size=(width, 4)).astype(np.float32) / 30
    op, graph = define(function, [M.Src, M.Dst, M.Shared]), graph_on(reference_backend)

    def outcome(points):
        out, pullback = gnnops.vjp(op, graph, points, points, w)
        return out, *pullback(np.ones_like(out))

    for found, expected in zip(outcome(x + np.float32(5e6)), outcome(x)):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def test_a_product_ignores_autocast_in_both_directions(reference_backend):
    op = define(lambda a, b, w: M.reduce(M.relu(M.concat([a, b, a * b]) @ w), "sum"), [M.Src, M.Dst, M.Shared])
    x, w = torch.randn(NODES, 40) + 100, torch.randn(120, 4, requires_grad=True)
    found = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            out = op(graph_on(reference_backend), x, x, w)
        found.append((out, *torch.autograd.grad(out.sum(), w)))
    torch.testing.assert_close(*found, rtol=0, atol=0)


UNREAD = {
    "product": lambda x, table, w: M.relu(x @ w),
    "product of a view": lambda x, table, w: M.relu(x[:2] @ w[:2]),
    "product of a function": lambda x, table, w: M.relu(M.relu(x * w[0]) @ w),
    "product of a table": lambda x, table, w: M.relu(table @ w),
    "hoisted function": lambda x, table, w: M.tanh(x * w[0]) * table,
    "product after the sum": lambda x, table, w: (x * table) @ w,
    "and its bias": lambda x, table, w: (x * table) @ w + w[0],
}


@pytest.mark.parametrize("name", UNREAD)
def test_rows_that_no_edge_reads_reach_no_gradient(backend, name):
    op = define(lambda *values: M.reduce(UNREAD[name](*values), "sum"), [M.Src, M.PerType, M.Shared])
    graph = graph_on(backend).with_types(backend.put(SRC % 2), 3)
    x, table, w, g = (np.random.default_rng(0).normal(size=(rows, 4)) for rows in (NODES, 3, 4, NODES))

    def gradients(padding):
        x[-1] = table[-1] = g[-1] = padding
        return map(
            backend.get, gnnops.vjp(op, graph, *map(backend.put, (x.copy(), table.copy(), w)))[1](backend.put(g))
        )

    for found, expected in zip(list(gradients(np.nan)), gradients(1)):
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, expected, 1e-12)


class Settings:
    training, power, scale = True, 1.5, 2.0

    def message(self):
        @gnnops.message
        def op(x: M.Src):
            return M.reduce(M.dropout(abs(x) ** self.power, 0.5 if self.training else 0.0) * self.scale, "sum")

        return op


@pytest.mark.parametrize("compiled", [False, True])
def test_a_message_follows_the_python_values_that_it_reads(reference_backend, compiled):
    torch.compiler.reset()
    settings, graph, x = Settings(), graph_on(reference_backend), torch.full((NODES, 2), 4.0)
    op = torch.compile(settings.message(), backend="aot_eager", fullgraph=True) if compiled else settings.message()
    for settings.training, settings.scale in [(True, 2.0), (False, 2.0), (False, 3.0), (True, 2.0), (False, 2.0)] * 3:
        expected = summed(np.full((EDGES, 2), 8 * settings.scale))
        assert np.allclose(op(graph, x), expected) != settings.training


def test_a_number_that_changes_compiles_nothing(reference_backend, kernels):
    settings, graph, x = Settings(), graph_on(reference_backend), np.full((NODES, 2), 4.0)
    op, counts, settings.training = settings.message(), [], False
    for settings.power, settings.scale in zip([2.0, 1.75, 1.0, 0.5], [1.0, 0.0, 7, 0.5]):
        out, pullback = gnnops.vjp(op, graph, x)
        pullback(out)
        np.testing.assert_allclose(out, summed(np.full((EDGES, 2), 4**settings.power * settings.scale)))
        counts.append(len(kernels))
    assert counts == counts[:1] * 4


@pytest.mark.parametrize("exponent", [2.0, 0.5, -0.5, -1.0, 1.0, 2.37])
def test_a_power_keeps_its_digits_far_from_one(compiled_backend, exponent):
    x = np.geomspace(1e-12, 1e12, EDGES * 4, dtype=np.float32).reshape(EDGES, 4)
    found = define(lambda x: x**exponent, [M.Edge])(graph_on(compiled_backend), compiled_backend.put(x))
    np.testing.assert_allclose(compiled_backend.get(found), x.astype(np.float64) ** np.float32(exponent), 4e-7)


SHORT_AXIS_LAST = {
    "broadcast": lambda M, x, c, r, flat: (M.reduce(M.tanh(x * c[:, None] + r), "sum"), (x * r).sum(-1)),
    "slices": lambda M, x, c, r, flat: (M.reduce(M.stack([x[:, 1] * c, x[:, 0], c], -1), "max"),),
    "from flat": lambda M, x, c, r, flat: (M.reduce(M.sin(flat * 2).reshape(-1, 3) * r, "mean"),),
    "to flat": lambda M, x, c, r, flat: (M.reduce((x * r).reshape(-1), "sum"), (x * r).reshape(-1) * flat),
    "transposed": lambda M, x, c, r, flat: (M.reduce(M.softmax(c) * x.T, "sum"), x * r),
}


@pytest.mark.parametrize("name", SHORT_AXIS_LAST)
def test_a_kernel_does_not_grow_with_a_leading_axis(reference_backend, kernels, name):
    def longest_kernel(channels):
        kernels.clear()
        arguments = [("src", (channels, 3)), (4, (channels,)), ("edge", (3,)), ("dst", (3 * channels,))]
        compare_function(
            reference_backend, SHORT_AXIS_LAST[name], arguments, graphs.damaged(graphs.standard()["small"])
        )
        return max(source.count("\n") for source in kernels)

    assert longest_kernel(256) == longest_kernel(32)
