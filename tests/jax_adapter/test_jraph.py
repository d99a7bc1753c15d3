"""Padded batches in jraph's layout."""

import collections
import importlib.util
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnops
from gnnops.adapters.jax import from_jraph
from tests.datasets import data_path
from tests.jax_adapter.plain import HEADS, WIDTH, assert_close, jit

GraphsTuple = collections.namedtuple("GraphsTuple", "nodes edges receivers senders globals n_node n_edge")


def batch(seed):
    rng = np.random.default_rng(seed)
    n_node, n_edge = (rng.integers(low, 9, 2 + seed % 3) for low in (1, 0))
    first, count = np.repeat(n_node.cumsum() - n_node, n_edge), np.repeat(n_node, n_edge)
    nodes = rng.normal(size=(n_node.sum(), HEADS, WIDTH)).astype(np.float32)
    return GraphsTuple(nodes, None, first + rng.integers(count), first + rng.integers(count), None, n_node, n_edge)


def padded(graphs, nodes=40, edges=5000, count=6):
    """As jraph pads: one graph takes the spare nodes, and its first node takes all the spare edges."""
    real_nodes, real_edges, empty = (
        len(graphs.nodes),
        len(graphs.senders),
        [0] * (count - len(graphs.n_node) - 1),
    )
    loops = np.full(edges - real_edges, real_nodes)
    return graphs._replace(
        nodes=np.concatenate([graphs.nodes, np.full((nodes - real_nodes, HEADS, WIDTH), 100, np.float32)]),
        senders=np.concatenate([graphs.senders, loops]),
        receivers=np.concatenate([graphs.receivers, loops]),
        n_node=np.array([*graphs.n_node, nodes - real_nodes, *empty]),
        n_edge=np.array([*graphs.n_edge, edges - real_edges, *empty]),
    )


def model(graph, x):
    x = gnnops.gat(graph, gnnops.gcn(graph, x), x[..., 0], x[..., 1], self_loops=True)
    return gnnops.segment_reduce(gnnops.spmm(graph, x, reduce="max"), graph.node_ptr, reduce="mean")


@pytest.mark.parametrize("inside", [True, False])
def test_twenty_batches_compile_once_and_do_not_feel_their_padding(inside):
    traces = []

    @jit
    def step(graphs, x):
        traces.append(graphs)
        return model(from_jraph(graphs) if inside else graphs, x)

    for seed in range(20):
        real = batch(seed)
        graphs = padded(real)
        found = step(graphs if inside else from_jraph(graphs), graphs.nodes)
        expected = model(from_jraph(real), real.nodes.astype(np.float64))
        assert_close(np.asarray(found)[: len(real.n_node)], expected)
    assert (len(traces), step._cache_size()) == (1, 1)


def test_padding_leaves_gradients_alone():
    def gradient(graphs):
        return jax.grad(lambda x: jnp.sin(model(from_jraph(graphs), x)[:3]).sum())(graphs.nodes)

    real = batch(1)
    found, expected = jit(lambda *both: [gradient(graphs) for graphs in both])(padded(real), real)
    assert np.abs(expected).max() > 0.01
    assert_close(found, np.pad(expected, ((0, 40 - len(expected)), (0, 0), (0, 0))), 1e-6)


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
def test_fields(kind):
    graphs = GraphsTuple(None, None, kind([1, 2]), kind([0, 4]), None, kind([2, 0, 3]), kind([1, 0, 1]))
    graph = from_jraph(graphs, weight=[2, 3])
    found = graph.src, graph.dst, graph.node_ptr, graph.edge_ptr, graph.weight
    assert [x.tolist() for x in found] == [[0, 4], [1, 2], [0, 2, 2, 5], [0, 1, 1, 2], [2, 3]]
    assert {type(x) for x in found} == {type(graphs.senders)}
    assert jax.eval_shape(lambda graphs: from_jraph(graphs, 5), graphs).num_dst == 5
    with pytest.raises(ValueError, match="num_nodes is None"):
        jax.eval_shape(from_jraph, graphs)
    nested = {"a": kind(np.zeros(5)), "b": [kind(np.zeros((5, 2)))]}
    bare = from_jraph(graphs._replace(nodes=nested, senders=None, receivers=None, n_edge=kind([0, 0, 0])))
    assert (bare.num_dst, bare.num_edges, bare.edge_ptr.tolist()) == (5, 0, [0, 0, 0, 0])


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"n_node": [2, 2]}, ValueError, "n_node sums to 4; expected 3"),
        ({"n_node": [4, -1]}, ValueError, "n_node holds -1"),
        ({"n_edge": [1, 1]}, ValueError, "n_edge sums to 2; expected 1"),
        ({"n_edge": [1]}, ValueError, "n_edge has shape"),
        ({"n_node": [2.0, 1.0]}, TypeError, "n_node has type float64"),
        ({"receivers": [3]}, ValueError, "receivers holds 3"),
        ({"receivers": None}, TypeError, "receivers is None"),
        ({"nodes": [np.zeros(3), np.zeros(4)]}, ValueError, "nodes holds arrays of shapes"),
    ],
)
def test_fields_that_disagree(change, kind, message):
    with pytest.raises(kind, match=message):
        from_jraph(GraphsTuple(np.zeros(3), None, [1], [0], None, [2, 1], [1, 0])._replace(**change))


def test_something_else_is_refused():
    with pytest.raises(TypeError, match="graphs_tuple is a dict without nodes"):
        from_jraph({})


def test_the_example_learns_mutag():
    path = pathlib.Path(__file__).resolve().parents[2] / "examples" / "mutag_jax.py"
    spec = importlib.util.spec_from_file_location("mutag_jax", path)
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    result = example.main([str(data_path("tu/MUTAG.zip"))])
    assert result["train_accuracy"] > 0.8  # the commoner class has 0.66
    assert result["test_accuracy"] > 0.7
    assert example.train_step._cache_size() == 1
