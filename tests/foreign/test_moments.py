"""An operator defined outside the package runs everywhere, with no edit to gnnops."""

import numpy as np
import pytest

import gnnops
from gnnops._backends.cuda import planning
from gnnops._backends.problem import Problem
from tests import nvrtc
from tests.conftest import use_backend
from tests.datasets import require
from tests.foreign.moments import POWERS, Moments, MomentsBackward, moments

NODES, WIDTH = 9, 12
RNG = np.random.default_rng(0)
# Node 0 is a hub in both directions, so every back end splits its rows. Node 8 has no edges.
SRC, DST = RNG.integers(8, size=(2, 5000)) * (RNG.random((2, 5000)) < 0.3)
WEIGHT, MASK = RNG.random(len(SRC)), np.array([1.0, 1, 0, 1, 1, 0, 1, 1, 1])
X, GAIN, G = RNG.standard_normal((NODES, WIDTH)), RNG.standard_normal(WIDTH), RNG.standard_normal((4, NODES, WIDTH))


def expected_moments(x=X, gain=GAIN):
    y = gain * (WEIGHT * MASK[SRC])[:, None] * x[SRC]
    out = np.zeros((4, NODES, WIDTH), y.dtype)
    np.add.at(out, (slice(None), DST), np.stack([y**power for power in POWERS]))
    return out


def expected_gradients():
    """By complex steps. Columns do not interact, so one step moves a whole row."""
    step, rows = 1e-30, np.eye(NODES)[..., None]
    d_x = [(G * expected_moments(x=X + 1j * step * row).imag).sum((0, 1)) / step for row in rows]
    return np.array(d_x), (G * expected_moments(gain=GAIN + 1j * step).imag).sum((0, 1)) / step


def assert_right(outputs, gradients):
    for got, want in zip((np.stack(outputs), *gradients), (expected_moments(), *expected_gradients()), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("strategy", ["gar", "gas"])
def test_under_vjp_and_prepared(backend, strategy):
    put, get = backend.put, backend.get
    graph = gnnops.Graph(put(SRC), put(DST), NODES, weight=put(WEIGHT), strategy=strategy)
    outputs, pullback = gnnops.vjp(moments, graph, put(X), put(MASK), put(GAIN), wrt=("x", "gain"))
    gradients = list(map(get, pullback(tuple(map(put, G)))))
    assert_right(list(map(get, outputs)), gradients)
    for _ in range(2):
        assert_right(list(map(get, moments(graph, put(X), put(MASK), put(GAIN)))), gradients)


@pytest.mark.emulate
@pytest.mark.parametrize("mode", ["eager", "compiled", "vmap"])
def test_under_pytorch(default_torch_device, mode):
    import torch

    graph = gnnops.Graph(torch.tensor(SRC), torch.tensor(DST), NODES, weight=torch.tensor(WEIGHT))
    mask = torch.tensor(MASK)

    def model(x, gain):
        return torch.stack(moments(graph, x, mask, gain))

    runs = {
        "eager": model,
        "compiled": torch.compile(model, fullgraph=True, backend="aot_eager"),
        "vmap": lambda x, gain: torch.vmap(model, (0, None))(torch.stack([2 * x, x]), gain)[1],
    }
    inputs = torch.tensor(X, requires_grad=True), torch.tensor(GAIN, requires_grad=True)
    out = runs[mode](*inputs)
    gradients = torch.autograd.grad(out, inputs, torch.tensor(G))
    assert_right(out.numpy(force=True), [g.numpy(force=True) for g in gradients])


@pytest.mark.parametrize("graph_is_an_argument", [False, True])
def test_under_jax(jax_device, graph_is_an_argument):
    import jax

    with jax.enable_x64(), use_backend("cpu") if jax_device.platform == "cpu" else jax.default_device(jax_device):
        known = gnnops.Graph(jax.numpy.asarray(SRC), jax.numpy.asarray(DST), NODES, weight=jax.numpy.asarray(WEIGHT))

        @jax.jit
        def step(graph, x, gain):
            out, pull = jax.vjp(lambda x, gain: moments(graph or known, x, MASK, gain), x, gain)
            return out, pull(tuple(G))

        assert_right(*step(known if graph_is_an_argument else None, X, GAIN))


@pytest.mark.parametrize(("op", "gas"), [(Moments(), False), (Moments(), True), (MomentsBackward(), False)])
def test_nvrtc_compiles_it_without_spills(op, gas):
    require(nvrtc.available(), "NVRTC is not installed; it comes with the dev extra")
    signature = tuple(((1,) if name in ("weight", "mask") else (1, 128), "float32") for name in op.input_names)
    problem = Problem.of(op, signature)
    variant = planning.variant(problem, planning.Geometry.of(problem, 512), planning.kernels(problem, gas))
    assert not any(kernel.spill_bytes for kernel in nvrtc.compile_source(variant.source(), 90).kernels.values())
