"""Bad arguments, indices out of range, seeds, and what the gradient of attention stores."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnops
from gnnops import Graph
from tests.jax_adapter import plain
from tests.jax_adapter.plain import CASES, EDGES, HEADS, NODES, assert_close, edges, in_float64, jit, loss

SRC, DST = edges()
GRAPH = Graph(SRC, DST, NODES)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda i, x: gnnops.spmm(GRAPH, x[1:]), ValueError, r"x has shape \(10, 2, 4\)"),
        (lambda i, x: gnnops.spmm(GRAPH, x.astype(bool)), TypeError, "x has type bool"),
        (lambda i, x: gnnops.spmm(GRAPH, x, x[:, 0, 0]), ValueError, "edge_weight has shape"),
        (lambda i, x: gnnops.sddmm(GRAPH, x, x.astype("bfloat16")), TypeError, "dst_x has type bfloat16"),
        (lambda i, x: gnnops.gat(GRAPH, x, x, x), ValueError, "src_score has shape"),
        (lambda i, x: Graph(i, i), ValueError, "num_nodes is None"),
        (lambda i, x: Graph(i, i, i.max()), TypeError, "num_nodes is .* known when"),
        (lambda i, x: Graph(i, i[1:], NODES), ValueError, "dst has shape"),
        (lambda i, x: Graph(i * 1.0, i, NODES), TypeError, "src has type float32"),
        (lambda i, x: Graph(i, i, NODES).clustered(), ValueError, "traced edges"),
        (lambda i, x: Graph(i, i, NODES).to_scipy(), ValueError, "traced edges"),
        (lambda i, x: gnnops.scatter(x, i[:NODES]), ValueError, "size is None"),
        (
            lambda i, x: gnnops.scatter(x[:2], np.array([0, 2**32 + 1]), 2),
            ValueError,
            "index holds 4294967297",
        ),
        (lambda i, x: gnnops.segment_reduce(x, np.array([0, 2**32 + NODES])), ValueError, "does not cover"),
        (lambda i, x: gnnops.segment_reduce(x[:2], [0, 3, 2]), ValueError, "indptr decreases"),
        (lambda i, x: gnnops.dropout(x, 0.5), ValueError, "seed is None"),
        (lambda i, x: gnnops.dropout(x, 0.5, seed=jax.random.split(jax.random.key(0))), TypeError, "seed is"),
        (lambda i, x: gnnops.dropout(x, x.sum(), seed=0), TypeError, "p is of type"),
    ],
)
def test_mistakes_raise_while_tracing(call, kind, message):
    with pytest.raises(kind, match=message):
        jax.eval_shape(call, SRC, jax.ShapeDtypeStruct(plain.X, np.float32))


@pytest.mark.host_only
def test_a_program_for_another_platform_is_refused():
    traced = jax.jit(functools.partial(gnnops.spmm, GRAPH)).trace(np.ones(plain.X, np.float32))
    with pytest.raises(ValueError, match="compiled for cuda, but gnnops traced it for cpu"):
        traced.lower(lowering_platforms=("cuda",))


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [("int32", [2, -1, 2**31 - 1]), ("uint32", [2, 2**32 - 1, 2**31]), ("int64", [2**32 + 1, -(2**32), 2])],
)
def test_traced_indices_out_of_range_are_dropped(dtype, bad):
    def total(values, index):
        out = gnnops.scatter(values, index, 2)
        return out.sum(), out

    with jax.enable_x64(dtype == "int64"):
        grad, out = jit(jax.grad(total, has_aux=True))(np.float32([1, 2, 4, 8]), np.array([0, *bad], dtype))
    assert (out.tolist(), grad.tolist()) == ([1, 0], [1, 0, 0, 0])


def test_narrow_indices_and_wide_known_ones():
    def ends(dst):
        graph = Graph(np.array([1, 2**32 + 1, 299]), dst, 300)
        return graph.src, graph.dst

    assert np.array(jit(ends)(np.int8([127, 0, -128]))).tolist() == [[1, -1, -1], [127, -1, -1]]


@pytest.mark.parametrize("name", ["spmm", "sddmm", "edge_softmax", "dot_attention"])
def test_a_dropped_edge_has_no_effect_and_gets_zeros(name):
    case, src, dst = CASES[name], SRC.copy(), DST.copy()
    src[-4:-2], dst[-2:] = (NODES, -(2**31)), (-1, 2**31 - 1)

    def ours(src, dst, *xs):
        return case.ours(Graph(src, dst, NODES), *xs)

    def theirs(*xs):
        out = case.plain(SRC[:-4], DST[:-4], *(x[:-4] if len(x) == EDGES else x for x in xs))
        return out if len(out) == NODES else jnp.concatenate([out, jnp.zeros((4, *out.shape[1:]))])

    def with_gradient(f, xs):
        return f(*xs), jax.grad(lambda xs: loss(f(*xs)))(xs)

    found = jit(lambda s, d, xs: with_gradient(functools.partial(ours, s, d), xs))(src, dst, case.arrays())
    assert_close(found, in_float64(functools.partial(with_gradient, theirs), case.arrays()))


def test_numpy_arrays_mix_into_a_jax_call():
    x, weight, own = CASES["spmm"].arrays()
    found = gnnops.spmm(GRAPH, x, np.asarray(weight, ">f8"), self_weight=np.asarray(own))
    assert isinstance(found, jax.Array)
    assert_close(found, in_float64(functools.partial(CASES["spmm"].plain, SRC, DST), x, weight, own))


@pytest.mark.emulate
def test_one_graph_with_and_without_x64():
    weight = np.linspace(1, 2, EDGES)
    graph, x = Graph(jnp.asarray(SRC), jnp.asarray(DST), NODES, weight=weight), np.ones((NODES, 8))
    assert (graph.weight.dtype, graph.src.dtype) == (np.float32, np.int32)
    with jax.enable_x64():
        assert (graph.weight.dtype, graph.src.dtype) == (np.float64, np.int64)
        wide = jnp.asarray(x)
        for spmm in (gnnops.spmm, jit(gnnops.spmm)):
            assert_close(spmm(graph, wide), np.bincount(DST, weight, NODES)[:, None] * x, 1e-13)
    with pytest.raises(TypeError, match="jax_enable_x64 is off"):
        gnnops.spmm(graph, wide.reshape(wide.shape))


def test_jax_s_strict_settings():
    def step(src, dst, xs, key):
        graph = Graph(src, dst, NODES)
        x = gnnops.gat(graph, *xs, self_loops=True, dropout=0.5, seed=key)
        return loss(gnnops.segment_reduce(gnnops.gcn(graph, x), src[:3], reduce="mean"))

    arguments = SRC, DST, CASES["gat"].arrays(), jax.random.key(0)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.enable_checks():
        second = jax.eval_shape(jax.hessian(step, 2), *arguments)
    assert second[0][0].shape == plain.X * 2


def test_every_kind_of_seed_drops_what_the_int_does():
    ones = np.ones(256, np.float32)
    mask = jit(lambda seeds: [gnnops.dropout(jnp.asarray(ones), 0.5, seed=seed)[1] for seed in seeds])
    keys = jax.random.key(5), jax.random.PRNGKey(5), jax.random.key(5, impl="rbg"), jax.random.key(5)[None]
    same = {
        5: [*keys, np.uint8([5]), 5],
        -3: [np.int8(-3), np.int32([[-3]])],
        2**32 - 1: [np.uint32(2**32 - 1)],
    }
    same[7 << 32 | 9] = [jax.random.wrap_key_data(np.uint32([7, 9]))]
    for seed, others in same.items():
        expected = gnnops.dropout(ones, 0.5, seed=seed)[1]
        for found in (*mask(others), gnnops.dropout(jnp.asarray(ones), 0.5, seed=seed)[1]):
            np.testing.assert_array_equal(found, expected)
    with jax.enable_x64():
        np.testing.assert_array_equal(mask([np.int64(-(2**40))])[0], gnnops.dropout(ones, 0.5, seed=-(2**40))[1])


def test_vmap_over_keys_matches_a_loop():
    xs, keys = CASES["gat"].arrays(), jax.random.split(jax.random.key(0))

    def step(key):
        return jax.value_and_grad(lambda xs: loss(gnnops.gat(GRAPH, *xs, dropout=0.5, seed=key)))(xs)

    mapped, looped = jit(lambda keys: (jax.vmap(step)(keys), jax.lax.map(step, keys)))(keys)
    assert_close(mapped, looped)
    assert mapped[0][0] != mapped[0][1]


def per_edge_arrays(function, shapes, edges):
    """The shapes in the gradient's jaxpr that have a value for each edge and head."""
    xs = tuple(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
    jaxpr = jax.make_jaxpr(jax.grad(lambda xs: loss(function(*xs))))(xs).jaxpr
    found = [v.aval.shape for equation in plain.equations(jaxpr) for v in equation.outvars]
    return [shape for shape in found if math.prod(shape) >= edges * HEADS * 3]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint, jax.vmap])
@pytest.mark.parametrize("kind", ["gat", "gatv2", "dot_attention"])
def test_the_gradient_of_attention_stores_nothing_per_edge_and_head(kind, wrap):
    count, heads, lead = 5000, 3 * HEADS, (2,) if wrap is jax.vmap else ()
    src, dst = np.random.default_rng(0).integers(NODES, size=(2, count))
    x, score = (*lead, NODES, heads, 4), (*lead, NODES, heads)
    shapes = {"gat": (x, score, score), "gatv2": (x, x, (*lead, heads, 4)), "dot_attention": (x, x, x)}[kind]
    ours = functools.partial(getattr(gnnops, kind), Graph(src, dst, NODES), self_loops=True, dropout=0.5, seed=1)
    assert per_edge_arrays(wrap(ours), shapes, count) == []
    assert per_edge_arrays(wrap(functools.partial(ours, return_attention=True)), shapes, count)


def test_the_gradient_of_a_sum_keeps_no_features():
    _, pullback = jax.vjp(functools.partial(gnnops.spmm, GRAPH), *CASES["mean"].arrays())
    assert {leaf.dtype.name for leaf in jax.tree.leaves(pullback)} == {"int32"}
