"""The ways to hold a graph: closed over, as a pytree, in a stack, and built from traced indices."""

import functools
import pickle
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnops
from gnnops import Graph
from gnnops._backends.selection import select
from gnnops._runtime import libraries
from gnnops.adapters.jax import _buffers
from tests.jax_adapter import plain
from tests.jax_adapter.plain import CASES, EDGES, NODES, assert_close, edges, in_float64, jit, launches, loss

SRC, DST = edges()
(X,) = CASES["mean"].arrays()
WEIGHT = np.linspace(1, 2, EDGES)


def with_gradient(f, xs):
    return f(*xs), jax.grad(lambda xs: loss(f(*xs)))(xs)


def stacked(graphs):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *graphs)


@pytest.mark.parametrize("name", ["spmm", "gcn", "looped_gat", "scatter"])
def test_stacks_of_graphs(name):
    case, ends = CASES[name], [edges(seed) for seed in range(3)]
    xs, (src, dst) = case.arrays(lead=(3,)), np.stack(ends, 1)
    graphs = stacked([Graph(*pair, NODES) for pair in ends])

    def traced(src, dst, *xs):
        return case.ours(Graph(src, dst, NODES), *xs)

    def ours(graphs, src, dst, xs):
        return [
            with_gradient(functools.partial(jax.vmap(case.ours), graphs), xs),
            jax.vmap(lambda s, d, xs: with_gradient(functools.partial(traced, s, d), xs))(src, dst, xs),
        ]

    expected = in_float64(lambda xs: with_gradient(functools.partial(jax.vmap(case.plain), src, dst), xs), xs)
    assert_close(jit(ours)(graphs, src, dst, xs), [expected, expected])


def test_one_signal_on_a_stack_of_graphs_under_vmap_and_scan():
    ends = [edges(seed) for seed in range(2)]
    graphs = stacked([Graph(*ends[0], NODES), Graph(*ends[1][::-1], NODES).reverse()])

    def ours(graphs, x):
        mapped = with_gradient(lambda x: jax.vmap(gnnops.spmm, (0, None))(graphs, x), (x,))
        return mapped, with_gradient(lambda x: jax.lax.map(lambda g: gnnops.spmm(g, x), graphs), (x,))

    def theirs(x):
        return with_gradient(lambda x: jnp.stack([plain.reduce(x[s], d) for s, d in ends]), (x,))

    assert_close(jit(ours)(graphs, X), (in_float64(theirs, X),) * 2)
    with pytest.raises(ValueError, match=r"leaf src of shape \(2, 37\).*through vmap"):
        gnnops.spmm(graphs, X)


@pytest.mark.parametrize("name", ["spmm", "gat"])
def test_vmap_over_signals_is_one_launch(name):
    case, graph = CASES[name], Graph(SRC, DST, NODES)
    x, *rest = case.arrays()
    mapped = jax.vmap(lambda x: case.ours(graph, x, *rest))
    steps = [eq.primitive.name for eq in plain.equations(jax.make_jaxpr(mapped)(jnp.stack([x] * 4)).jaxpr)]
    assert steps.count("gnnops_kernel") == 1
    assert not {"scan", "while"} & set(steps)


def test_a_traced_graph_sorts_once_and_only_in_the_directions_used():
    def layers(src, dst, x):
        graph = Graph(src, dst, NODES)
        return gnnops.spmm(graph, jnp.sin(gnnops.spmm(graph, x))).sum()

    assert launches(layers, SRC, DST, X) == 1 + 2
    assert launches(jax.value_and_grad(layers, 2), SRC, DST, X) == 2 + 4


def test_known_indices_are_not_sorted_by_the_program():
    index, pointer = jnp.asarray(np.stack([SRC, DST])), jnp.array([0, 4, NODES])
    batch = Graph.batch([Graph(*index, NODES)])

    def model(x):
        x = gnnops.gcn(Graph.from_edge_index(index, NODES), x)
        return gnnops.segment_reduce(x, pointer), gnnops.segment_reduce(x, batch.node_ptr)

    assert launches(model, X) == 3
    assert launches(functools.partial(gnnops.gcn, batch), X) == 1


@pytest.mark.parametrize("graph_of", [lambda g: g, lambda g: Graph(g.src, g.dst, NODES)])
def test_layers_share_a_traced_graph_s_normalisation(graph_of):
    def layers(count, graph, x):
        graph = graph_of(graph)
        return functools.reduce(lambda x, _: gnnops.gcn(graph, x), range(count), x)

    one, three = (launches(functools.partial(layers, n), Graph(SRC, DST, NODES), X) for n in (1, 3))
    assert three == one + 2


@pytest.mark.parametrize("options", [{}, {"degree": "out", "improved": True}, {"degree": "both", "self_loops": False}])
@pytest.mark.host_only
def test_a_graph_passed_to_jit_is_normalised_once(options):
    norm = jit(functools.partial(gnnops.gcn_norm, **options))
    first = Graph(SRC, DST, NODES, weight=WEIGHT)
    for graph in (first, first.with_weight(WEIGHT**2), first.with_weight(None), first.reverse()):
        with mock.patch.object(libraries, "execute", wraps=libraries.execute) as execute:
            found = jax.device_get(norm(graph))
            assert execute.called
            execute.reset_mock()
            assert_close(jax.device_get(norm(graph)), found, 0)
            assert not execute.called
        assert_close(found, gnnops.gcn_norm(graph, **options), 1e-6)
        assert_close(norm(jax.tree.map(np.array, graph)), found, 1e-6)


def test_a_negative_degree_in_a_graph_passed_to_jit_gives_nan():
    out = jit(gnnops.gcn)(Graph([0], [1], weight=[-3.0]), np.ones((2, 8), np.float32))
    assert np.isnan(out).all(1).tolist() == [False, True]


@pytest.mark.parametrize("traced", [False, True])
def test_first_use_inside_an_inner_trace_leaks_nothing(traced):
    known = Graph(jnp.asarray(SRC), jnp.asarray(DST), NODES, weight=jnp.asarray(WEIGHT**2))

    def model(layer, x):
        x = jax.lax.scan(lambda x, _: (layer(x), None), x, length=2)[0]
        x = jax.lax.cond(x.sum() < 1e9, layer, jnp.sin, x)
        return layer(jax.jit(layer)(jax.checkpoint(layer)(x)))

    def ours(src, dst, x):
        graph = Graph(src, dst, NODES, weight=WEIGHT**2) if traced else known
        return with_gradient(functools.partial(model, lambda x: gnnops.gcn(graph, x)), (x,))

    layer = functools.partial(plain.gcn, SRC, DST, w=WEIGHT)
    expected = in_float64(lambda x: with_gradient(functools.partial(model, layer), (x,)), X)
    with jax.checking_leaks():
        assert_close(jit(ours)(SRC, DST, X), expected)
    assert_close(gnnops.gcn(known, X), in_float64(layer, X))


def test_a_graph_leaves_jit_whole():
    def build(src, dst, weight):
        return Graph.batch([Graph(src, dst, NODES, weight=weight)] * 2)

    graph, known = jit(build)(SRC, DST, WEIGHT), build(SRC, DST, WEIGHT.astype(np.float32))
    assert jax.tree.structure(graph) == jax.tree.structure(known)
    for copy in (graph, pickle.loads(pickle.dumps(graph)), jax.device_get(known), graph.clustered()):
        for name in ("src", "dst", "weight", "in_degree", "out_degree", "node_ptr", "edge_ptr"):
            assert isinstance(getattr(copy, name), jax.Array)
            np.testing.assert_array_equal(getattr(copy, name), getattr(known, name))
        np.testing.assert_array_equal(np.concatenate(copy.csc()), np.concatenate(known.csc()))
        assert copy.to_scipy().toarray().tolist() == known.to_scipy().toarray().tolist()


def test_any_object_can_be_a_leaf():
    graph = Graph.batch([Graph(SRC, DST, NODES, weight=WEIGHT)])
    names = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), graph)
    assert "".join(jax.tree.leaves(names)) == ".src.dst.by_dst.by_src.weight.node_ptr.edge_ptr"
    assert jax.tree.leaves(jax.tree.map(lambda _: None, graph)) == []
    assert jax.eval_shape(gnnops.gcn, jax.eval_shape(lambda: graph), X).shape == X.shape


@pytest.mark.emulate
def test_donating_a_graph_does_not_harm_it():
    graph = Graph.batch([Graph(jnp.asarray(SRC), jnp.asarray(DST), NODES, weight=WEIGHT)])
    before = [np.array(leaf) for leaf in jax.tree.leaves(graph)]
    jax.block_until_ready(jax.jit(lambda g: jax.tree.map(lambda x: x + 1, g), donate_argnums=0)(graph))
    for leaf, expected in zip(jax.tree.leaves(graph), before):
        np.testing.assert_array_equal(leaf, expected)


def test_donated_leaves_are_not_taken_for_their_graph():
    graph = Graph(SRC, DST, NODES, weight=WEIGHT)

    def square(graph):
        return jax.tree.map(lambda x: x**2 if x.dtype.kind == "f" else x, graph)

    found = jit(gnnops.gcn_norm)(jax.jit(square, donate_argnums=0)(graph))
    assert_close(found, gnnops.gcn_norm(graph.with_weight(WEIGHT**2)))


@pytest.mark.parametrize("layer", [gnnops.gcn, jax.jit(gnnops.gcn)])
def test_traced_weights_keep_their_gradient(layer):
    graph = Graph(SRC, DST, NODES)
    weight = jnp.asarray(WEIGHT)
    found = jit(jax.grad(lambda w: loss(layer(graph.with_weight(w**2), X))))(weight)
    assert_close(found, in_float64(lambda x, w: jax.grad(lambda w: loss(plain.gcn(SRC, DST, x, w)))(w), X, weight))


@pytest.mark.parametrize("flipped", [False, True])
def test_constant_weights_are_read_in_row_order_both_ways(flipped):
    graph = Graph(*(DST, SRC) if flipped else (SRC, DST), NODES, weight=WEIGHT)
    graph = graph.reverse() if flipped else graph
    own = jnp.asarray(np.linspace(0, 1, 2 * NODES).reshape(2, NODES))

    def uses(f, x, own):
        mapped = jax.vmap(lambda x: f(x, own[0]))(jnp.stack([x, x**2])), jax.vmap(f, (None, 0))(x, own)
        return mapped, jax.jvp(lambda x: with_gradient(f, (x, own[0])), (x,), (x**2,))

    def ours(x, own):
        return gnnops.spmm(graph, x, self_weight=own)

    def theirs(x, own):
        return CASES["spmm"].plain(SRC, DST, x, WEIGHT, own)

    assert_close(jit(functools.partial(uses, ours))(X, own), in_float64(functools.partial(uses, theirs), X, own))
    with mock.patch.object(_buffers, "_launcher", wraps=_buffers._launcher) as launcher:
        jax.jit(jax.value_and_grad(lambda x: loss(gnnops.spmm(graph, x)))).lower(X)
    assert {call.args[1].ordered for call in launcher.call_args_list} == {select("cpu").reads_row_order}


def test_a_bipartite_graph():
    def attend(src, dst, x):
        graph, zeros = Graph(src, dst, (2, 3)), functools.partial(jnp.zeros, dtype=x.dtype)
        out = gnnops.gat(graph, x.reshape(2, 1, 1), zeros((2, 1)), zeros((3, 1)))
        return out.sum(), out.ravel()

    grad, out = jit(jax.grad(attend, 2, has_aux=True))(np.array([0, 1, 1]), np.array([2, 2, 0]), np.array([10.0, 20]))
    assert (out.tolist(), grad.tolist()) == ([20, 0, 15], [0.5, 1.5])


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_without_edges(nodes):
    def ours(none, x):
        graph = Graph(none, none, nodes)
        functions = gnnops.spmm, lambda g, x: gnnops.gat(g, x, x[..., 0], x[..., 0]), gnnops.gcn
        return [jax.value_and_grad(lambda x, f=f: f(graph, x).sum())(x) for f in functions]

    x = np.ones((nodes, *X.shape[1:]), np.float32)
    expected = [(np.zeros(()), 0 * x), (np.zeros(()), 0 * x), (x.sum(), x)]
    assert_close(jit(ours)(np.zeros(0, np.int32), x), expected)


@pytest.mark.parametrize("imports", ["jax, gnnops", "gnnops, jax"])
def test_a_graph_of_numpy_arrays_is_a_pytree_without_importing_the_adapter(imports):
    code = f"import {imports}; print(len(jax.tree.leaves(gnnops.Graph([0], [1]))))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "4\n"


def test_a_script_may_end_with_work_still_queued():
    code = """if True:
        import jax, gnnops
        graph, x = gnnops.Graph([0], [1], 50_000), jax.numpy.ones((50_000, 8))
        slow = jax.jit(lambda x: jax.numpy.sin(x * x.cumsum(0)).sort(0))
        step = jax.jit(lambda x: gnnops.spmm(graph, x))
        step(slow(x)).block_until_ready()
        for _ in range(4):
            x = step(slow(x))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
