"""JAX's transforms on the GPU, against plain JAX in float64."""

import jax
import jax.numpy as jnp
import pytest

import gnnops
from tests import test_docs
from tests.jax_adapter.plain import CASES, NODES, assert_close, edges, in_float64, loss

pytestmark = pytest.mark.usefixtures("jax_device")


def value_and_gradients(function):
    return lambda *x: jax.value_and_grad(lambda x: loss(function(*x)))(x)


def mapped(function):
    return lambda *x: jax.vmap(function)(*(jnp.stack([array, -array]) for array in x))


def scanned(function):
    def steps(x, *rest):
        return jax.lax.scan(lambda x, _: (jnp.tanh(function(x, *rest)), None), x, length=3)[0]

    return value_and_gradients(steps)


def on_device():
    return gnnops.Graph(*map(jnp.asarray, edges()), NODES)


def check(found, case, transform):
    assert_close(found, in_float64(transform(lambda *x: case.plain(*edges(), *x)), *case.arrays()))


@pytest.mark.parametrize("transform", [value_and_gradients, mapped, scanned])
@pytest.mark.parametrize("name", ["gcn", "gat"])
def test_a_transform_under_jit(name, transform):
    case, graph = CASES[name], on_device()
    check(jax.jit(transform(lambda *x: case.ours(graph, *x)))(*case.arrays()), case, transform)


@pytest.mark.emulate
@pytest.mark.parametrize("held", ["eagerly", "closed over", "as an argument", "traced"])
@pytest.mark.parametrize("built_from", ["JAX", "NumPy"])
def test_each_way_to_hold_a_graph(held, built_from):
    """A graph built from NumPy arrays follows the features to the default device, as a NumPy array would."""
    case = CASES["gcn"]
    graph = on_device() if built_from == "JAX" else gnnops.Graph(*edges(), NODES)

    def step(graph, *x):
        return value_and_gradients(lambda *x: case.ours(graph, *x))(*x)

    functions = {
        "eagerly": lambda *x: step(graph, *x),
        "closed over": jax.jit(lambda *x: step(graph, *x)),
        "as an argument": lambda *x: jax.jit(step)(graph, *x),
        "traced": lambda *x: jax.jit(lambda ends, *x: step(gnnops.Graph(*ends, NODES), *x))((graph.src, graph.dst), *x),
    }
    check(functions[held](*case.arrays()), case, value_and_gradients)


@pytest.mark.parametrize("name", ["spmm", "max", "sddmm", "dropped_gat", "gatv2", "dot_attention", "scatter"])
def test_other_operators(name):
    case, graph = CASES[name], on_device()
    check(jax.jit(value_and_gradients(lambda *x: case.ours(graph, *x)))(*case.arrays()), case, value_and_gradients)


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        test_docs.run(test_docs.ROOT / "docs" / "jax.md", monkeypatch)
    except ModuleNotFoundError as error:
        if error.name not in ("flax", "optax"):  # `packages.py` does not ask for these
            raise
        pytest.skip(f"the examples of docs/jax.md passed up to the one that needs {error.name}")
