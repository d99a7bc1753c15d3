"""`rgcn` and `segment_matmul` under JAX's transforms, with known and with traced indices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnops
from gnnops import Graph
from tests.conftest import use_backend

from .support import NUM_DST, NUM_SRC, TYPES, dense_means, normal, typed_edges

X, WEIGHT = normal(NUM_SRC, 3).astype("float32"), normal(TYPES, 3, 2).astype("float32")


@pytest.fixture(autouse=True)
def _nothing_to_compile(jax_device):
    with use_backend("reference"), jax.default_matmul_precision("highest"):
        yield


def build(src, dst, edge_type):
    return Graph(src, dst, (NUM_SRC, NUM_DST)).with_types(edge_type, TYPES)


def dense(edges):
    return lambda x, weight: jnp.einsum("rij,jd,rdf->if", dense_means(*edges), x, weight)


def gradients(function):
    return jax.value_and_grad(lambda *inputs: jnp.sin(function(*inputs)).sum(), (0, 1))


def close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)


@pytest.mark.emulate
def test_a_known_graph_to_second_order():
    edges = typed_edges()
    graph = build(*map(jnp.array, edges))

    def hessian(function):
        return jax.jit(jax.hessian(lambda weight: jnp.sin(function(X, weight)).sum()))(WEIGHT)

    close(gnnops.rgcn(graph, jnp.array(X), WEIGHT), dense(edges)(X, WEIGHT))
    close(hessian(lambda *inputs: gnnops.rgcn(graph, *inputs)), hessian(dense(edges)))


def test_graphs_of_one_size_share_a_program():
    traces = []

    @jax.jit
    def step(graph):
        traces.append(graph.num_types)
        return gradients(lambda *inputs: gnnops.rgcn(graph, *inputs))(X, WEIGHT)

    for seed in range(2):
        edges = typed_edges(seed=seed)
        close(step(build(*edges)), jax.jit(gradients(dense(edges)))(X, WEIGHT))
    assert traces == [TYPES]


def test_vmap_over_traced_edges_with_padding():
    batch = [np.stack(typed_edges(seed=seed)) for seed in range(2)]
    padded = np.pad(np.stack(batch), ((0, 0), (0, 0), (3, 4)), constant_values=-1)
    found = jax.jit(jax.vmap(lambda edges: gnnops.rgcn(build(*edges), X, WEIGHT)))(padded)
    close(found, np.stack([dense(edges)(X, WEIGHT) for edges in batch]))


def test_planning_a_large_graph_on_every_call_is_announced():
    edges = jax.ShapeDtypeStruct((3, 100_000), "int32")
    with pytest.warns(UserWarning, match="rgcn plans a traced or captured graph on every call"):
        jax.eval_shape(lambda edges: gnnops.rgcn(build(*edges), X, WEIGHT), edges)


@pytest.mark.parametrize("traced", [False, True])
def test_segment_matmul(traced):
    indptr, x = np.array([0, 0, 97, 98, 130, 130]), normal(130, 3).astype("float32")
    expected = gradients(lambda x, w: jnp.einsum("ed,edf->ef", x, w[np.repeat(np.arange(TYPES), np.diff(indptr))]))

    @jax.jit
    def step(given):
        return gradients(lambda x, weight: gnnops.segment_matmul(x, given if traced else indptr, weight))(x, WEIGHT)

    close(step(indptr), jax.jit(expected)(x, WEIGHT))
