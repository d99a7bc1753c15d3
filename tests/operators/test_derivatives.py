"""`vjp` and `jvp`: finite differences, what is saved, and what is computed."""

import gc
import weakref

import numpy as np
import pytest

import gnnops
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, NAMED, basic, dot_attention, edge, gat, gatv2
from gnnops._verify.trial import Trial, parts

from .catalogue import EVERYTHING, OPTIONS
from .tools import bits, floats, graph, same

SMALL = graphs.standard()["small"]
FULL = (
    gat(edge_score=edge(2), **EVERYTHING),
    gatv2(edge_x=edge(2, 8), **EVERYTHING),
    dot_attention(edge_x=edge(2, 8), edge_score=edge(2), **EVERYTHING),
)


def compare_with_differences(call, backend):
    rng, h = np.random.default_rng(0), 1e-6
    call = call.but(dtype="float64")
    inputs = {name: x + rng.uniform(0.05, 0.1, x.shape) for name, x in call.inputs(SMALL, rng).items()}
    trial = Trial(call, SMALL, backend, inputs=inputs)

    def run(**changed):
        results = parts(trial.function(**{**trial.arrays, **changed}, **trial.fixed))
        # The log-sum-exp of an empty group stays -inf.
        return [np.where(x == -np.inf, 0, x) for x in map(backend.get, results[: len(trial.floats)])]

    seeds = [rng.normal(size=x.shape) for x in trial.floats]
    _, pullback = gnnops.vjp(trial.function, wrt=tuple(inputs), **trial.arrays, **trial.fixed)
    for (name, x), gradient in zip(inputs.items(), pullback(tuple(map(backend.put, seeds)))):
        for _ in range(3):
            move = rng.normal(size=x.shape)
            after, before = (run(**{name: backend.put(x + sign * h * move)}) for sign in (1, -1))
            slope = sum(((a - b) * g).sum() for a, b, g in zip(after, before, seeds)) / (2 * h)
            assert (backend.get(gradient) * move).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6), name
    moves = {name: rng.normal(size=x.shape) for name, x in inputs.items()}
    given = {name: backend.put(move) for name, move in moves.items()}
    tangents = parts(gnnops.jvp(trial.function, (), given, **trial.arrays, **trial.fixed)[1])
    after, before = (run(**{n: backend.put(x + sign * h * moves[n]) for n, x in inputs.items()}) for sign in (1, -1))
    for tangent, a, b in zip(tangents, after, before):
        np.testing.assert_allclose(backend.get(tangent), (a - b) / (2 * h), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("call", BASIC + FULL, ids=str)
def test_finite_differences(backend, call):
    compare_with_differences(call, backend)


@pytest.mark.parametrize("call", OPTIONS, ids=str)
def test_finite_differences_of_every_option(reference_backend, call):
    compare_with_differences(call, reference_backend)


def test_gradients_come_in_the_order_asked_for(backend):
    g, x, w = graph(backend, "0>2 0>1 1>2"), floats(backend, [1, 10, 100]), floats(backend, [2, 3, 5])
    expected = {"x": [5, 5, 0], "edge_weight": [1, 1, 10]}
    for wrt in (None, ("edge_weight", "x"), ("x",), ()):
        _, pullback = gnnops.vjp(gnnops.spmm, g, edge_weight=w, x=x, wrt=wrt)
        for _ in range(2):
            found = pullback(floats(backend, [1, 1, 1]))
            assert isinstance(found, tuple)
            for name, gradient in zip(expected if wrt is None else wrt, found, strict=True):
                same(backend, gradient, expected[name])


def test_tangents_by_position(backend):
    g, x, w = graph(backend, "0>2 0>1 1>2"), floats(backend, [1, 10, 100]), floats(backend, [2, 3, 5])
    for tangents, expected in (
        ((None, None, w), [0, 3, 52]),
        ((None, x, w), [0, 6, 104]),
        ([None] * 3, [0] * 3),
    ):
        out, tangent = gnnops.jvp(gnnops.spmm, (g, x, w), tangents)
        same(backend, out, [0, 3, 52])
        same(backend, tangent, expected)


@pytest.mark.parametrize("call", FULL, ids=str)
def test_a_missing_gradient_of_a_pair_is_zero(reference_backend, call):
    trial = Trial(call, SMALL, reference_backend)
    (out, attention), pullback = gnnops.vjp(trial.function, **trial.arrays, **trial.fixed)
    for short, full in ((out, (out, 0 * attention)), ((None, attention), (0 * out, attention))):
        for found, expected in zip(pullback(short), pullback(full), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "wrt", "names"),
    [
        (NAMED["spmm"], ("x",), {"edge_weight", "self_weight"}),
        (NAMED["spmm"], ("edge_weight",), {"x"}),
        (OPTIONS[0], None, set()),
        (OPTIONS[1], None, set()),
        (OPTIONS[2], None, {"arg"}),
        (NAMED["sddmm"], ("src_x",), {"dst_x"}),
        (NAMED["edge_softmax"], None, {"out"}),
        (NAMED["dropout"], None, {"seed"}),
        (gat(), ("x",), {"src_score", "dst_score", "stats"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),  # workers must agree on the order
)
def test_only_what_is_needed_is_saved(backend, call, wrt, names):
    trial = Trial(call, SMALL, backend)
    out, pullback = gnnops.vjp(trial.function, wrt=wrt, **trial.arrays, **trial.fixed)
    assert set(pullback.saved) == names
    for name, x in pullback.saved.items():
        assert f"{name}: {x.nbytes} bytes" in repr(pullback)
        assert x is trial.arrays.get(name, x)
    others = [weakref.ref(x) for name, x in trial.arrays.items() if name not in names]
    del trial
    gc.collect(0)
    assert not any(ref() is not None for ref in others)
    assert pullback(parts(out)[0])


@pytest.mark.parametrize("call", basic("gat", "gatv2", "dot_attention"), ids=str)
def test_attention_saves_nothing_for_each_edge(backend, call):
    edges = graphs.standard()["hubs"]
    trial = Trial(call, edges, backend)
    _, pullback = gnnops.vjp(trial.function, **trial.arrays, **trial.fixed)
    assert max(len(x) for x in pullback.saved.values()) == edges.num_dst


def test_backward_uses_the_seed_that_forward_saw(backend):
    trial = Trial(NAMED["gat"], SMALL, backend)
    for seed in (None, backend.put([7])):
        out, pullback = gnnops.vjp(gnnops.gat, **trial.arrays, **{**trial.fixed, "seed": seed})
        first = pullback(out)
        if seed is not None:
            seed += 1
        assert bits(backend, pullback(out)) == bits(backend, first)
        # The result is linear in x, so this holds only if both passes dropped the same edges.
        x, out, d_x = (backend.get(a).astype(float) for a in (trial.arrays["x"], out, first[0]))
        assert (x * d_x).sum() == pytest.approx((out * out).sum(), rel=1e-5)
