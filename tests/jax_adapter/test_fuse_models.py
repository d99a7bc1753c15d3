"""Unchanged jraph and Flax models, and the sizes at which `fuse` steps in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ops import segment_sum

import gnnops
from gnnops._backends.selection import select
from gnnops.adapters.jax import describe, fuse
from tests.jax_adapter.fusing import EDGES, NODES, WIDTH, check, draw, ends, kernels_in

pytestmark = pytest.mark.filterwarnings("error:gnnops left")


def joined(*parts):
    return jnp.concatenate(parts, -1)


@pytest.mark.parametrize("name", ["GraphConvolution", "GAT", "GraphNetwork"])
def test_jraph_on_a_padded_batch(name, fused_at_any_size):
    jraph, nn = pytest.importorskip("jraph"), pytest.importorskip("flax.linen")

    def mlp(*parts):
        return nn.Dense(WIDTH)(nn.relu(nn.Dense(40)(joined(*parts))))

    class Model(nn.Module):
        @nn.compact
        def __call__(self, graph):
            layer = {
                "GraphConvolution": lambda: jraph.GraphConvolution(mlp, add_self_edges=True),
                "GAT": lambda: jraph.GAT(mlp, lambda sent, received, _: nn.Dense(1)(joined(sent, received))),
                "GraphNetwork": lambda: jraph.GraphNetwork(mlp, mlp),
            }
            return layer[name]()(graph).nodes[: 2 * NODES]

    src, dst = ends()
    one = jraph.GraphsTuple(
        draw(NODES, WIDTH), draw(EDGES, 2), dst, src, draw(1, 2), np.int32([NODES]), np.int32([EDGES])
    )
    graph = jax.tree.map(jnp.asarray, jraph.pad_with_graphs(jraph.batch_np([one, one]), 32, 192, 4))
    check(Model().apply, jax.jit(Model().init)(jax.random.key(0), graph), graph)


def shapes(nodes, edges, width):
    return jax.ShapeDtypeStruct((nodes, width), "float32"), *[jax.ShapeDtypeStruct((edges,), "int32")] * 2


def neighbours(x, src, dst):
    return segment_sum(x[src], dst, len(x))


@pytest.mark.host_only
def test_shapes_decide():
    assert kernels_in(fuse(neighbours), *shapes(10_000, 200_000, 64))
    for small in (shapes(1000, 10_000, 64), shapes(200_000, 200_000, 64), shapes(10_000, 10**7, 1)):
        assert str(jax.make_jaxpr(fuse(neighbours))(*small)) == str(jax.make_jaxpr(neighbours)(*small))
    assert describe(neighbours, draw(NODES, WIDTH), *ends()).rows[0].reason == "it is too small to gain"


@pytest.mark.host_only
def test_a_small_graph_is_fused_beside_a_large_one():
    def both(first, second):
        return neighbours(*first), neighbours(*second)

    large, small, tiny = shapes(10_000, 200_000, 64), shapes(100, 3000, 64), shapes(100, 1000, 64)
    counts = [kernels_in(fuse(both), *pair) for pair in ((small, small), (large, tiny), (large, small))]
    assert counts == [0, 1, 2]


@pytest.mark.host_only
def test_a_message_that_is_wider_than_its_gather_counts():
    def outer(x, src, dst, harmonics):
        return segment_sum(x[src][:, :, None] * harmonics[:, None], dst, len(x))

    for width, is_fused in ((9, True), (3, False)):
        harmonics = jax.ShapeDtypeStruct((150_000, width), "float32")
        assert bool(kernels_in(fuse(outer), *shapes(5000, 150_000, 16), harmonics)) == is_fused


@pytest.mark.host_only
def test_positions_count_as_the_message_that_they_become():
    def edge_network(positions, src, dst, weight):
        return segment_sum(jnp.tanh((positions[src] - positions[dst]) @ weight), dst, len(positions))

    for width, is_fused in ((64, True), (3, False)):
        weight = jax.ShapeDtypeStruct((3, width), "float32")
        assert bool(kernels_in(fuse(edge_network), *shapes(10_000, 200_000, 3), weight)) == is_fused


def test_a_vmap_over_graphs_inside_says_where_it_belongs():
    stack = [jax.ShapeDtypeStruct((2, *x.shape), x.dtype) for x in shapes(10_000, 200_000, 64)]
    with pytest.warns(UserWarning, match="outside fuse"):
        jax.eval_shape(fuse(jax.vmap(neighbours)), *stack)
    assert kernels_in(jax.vmap(fuse(neighbours)), *stack)


@pytest.mark.host_only
def test_edges_that_come_back_are_recalled_but_changed_ones_are_not(monkeypatch):
    sorts, backend = [], type(select("cpu"))
    monkeypatch.setattr(backend, "sort", lambda *args, sort=backend.sort: sorts.append(sort(*args)))
    src, dst = np.random.default_rng(0).integers(0, 100, (2, 2**16), dtype="int32")
    x = draw(100, 1).round()
    summed = jax.jit(lambda src, dst: gnnops.spmm(gnnops.Graph(src, dst, 100), x))
    for _ in range(4):
        np.testing.assert_array_equal(summed(src, dst), neighbours(x, src, dst))
    assert len(sorts) == 2
    for end in (src, dst):
        end[1] = (end[1] + 1) % 100  # which no sample of the edges shows
        np.testing.assert_array_equal(summed(src, dst), neighbours(x, src, dst))
    assert len(sorts) == 4
