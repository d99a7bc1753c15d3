"""What every operator promises, for messages."""

import inspect
import pickle

import numpy as np
import pytest

import gnnops
from gnnops import messages as M
from gnnops._verify import graphs
from tests.messages.support import compare_function, graph_of

STANDARD = graphs.standard()


def everything(M, x, y, e, t):
    """Each kind of state, a value for each edge, and a total in the gradient."""
    m = M.tanh(x * t + y) + e
    return M.reduce(M.softmax(m) * x, "sum") + M.reduce(m, "var") + M.reduce(m, "max") + M.reduce(m, "mean"), m


EVERYTHING = [("src", (5,)), ("dst", (5,)), ("edge", ()), ("one", (5,))]


@pytest.mark.parametrize("name", STANDARD)
def test_every_kind_of_graph(backend, name):
    compare_function(backend, everything, EVERYTHING, STANDARD[name], order=1)


def test_an_unsorted_graph_sorts_on_first_use(gpu_backend):
    compare_function(gpu_backend, everything, EVERYTHING, STANDARD["small"], order=1, strategy="gas")


def scaled(M, x, e, t):
    return (M.reduce(M.sin(x * t) * e, "sum"),)


def normalised(M, x, e, t):
    return (M.reduce((x - x.mean()) * e * t, "sum"),)


@pytest.mark.parametrize(("function", "width"), [(scaled, 1), (scaled, 333), (normalised, 333)])
def test_any_width(compiled_backend, function, width):
    """Forward, `scaled` is cut into tiles, with a ragged last one. A sum along the axis forbids that."""
    arguments = [("src", (width,)), ("edge", ()), ("one", (width,))]
    compare_function(compiled_backend, function, arguments, STANDARD["more sources"], "float32", order=1)


@pytest.mark.parametrize(("how", "width"), [("sum", 5), ("sum", 333), ("mean", 64), ("max", 5)])
def test_a_plain_reduction_of_long_and_split_rows(monkeypatch, how, width):
    """The CPU gives these the unrolled loops of `spmm`."""
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")
    edges, rng = graphs.random("large", 3000, 300, 9000, hubs=[131, 5000]), np.random.default_rng(0)
    x, weight = rng.normal(size=(edges.num_src, width)), rng.normal(size=edges.num_edges)

    @gnnops.message
    def weighted(x: M.Src, weight: M.Edge):
        return M.reduce(weight * x, how)

    found = weighted(gnnops.Graph(edges.src, edges.dst, (edges.num_src, edges.num_dst)), x, weight)
    for row, result in enumerate(found):
        terms = weight[edges.dst == row, None] * x[edges.src[edges.dst == row]]
        np.testing.assert_allclose(result, getattr(terms, how)(0) if len(terms) else 0, 1e-10, 1e-12)


def test_no_width(backend):
    def function(M, x, e, w):
        return M.reduce(x + e @ w, "sum"), M.reduce(e, "max")

    compare_function(backend, function, [("src", (2,)), ("edge", (0,)), ("one", (0, 2))], STANDARD["small"], order=1)


def test_results_repeat_at_any_thread_count(compiled_backend):
    op = gnnops.message(_annotated_everything)
    edges, rng = graphs.random("large", 300, 300, 9000, hubs=[2100]), np.random.default_rng(0)
    if compiled_backend.backend != "cpu":  # the emulator shuffles its threads at each launch
        edges = STANDARD["hubs"]
    shapes = (edges.num_src, 5), (edges.num_dst, 5), (edges.num_edges,), (5,)
    arrays = [compiled_backend.put(rng.normal(size=shape)) for shape in shapes]
    before, found = gnnops.get_num_threads(), []
    try:
        for threads in (1, 3):
            gnnops.set_num_threads(threads)
            results, pullback = gnnops.vjp(op, compiled_backend.graph(edges), *arrays)
            found.append([compiled_backend.get(x).tobytes() for x in (*results, *pullback(results))])
    finally:
        gnnops.set_num_threads(before)
    assert found[0] == found[1]


def _annotated_everything(x: M.Src, y: M.Dst, e: M.Edge, t: M.Shared):
    return everything(M, x, y, e, t)


@gnnops.message
def reductions(m: M.Edge):
    hows = ("max", "min", "std", "logsumexp")
    return *(M.reduce(m, how) for how in hows), M.reduce(m, "max", initial=2), M.softmax(m)


def test_ties_infinities_nan_and_empty_rows(backend):
    inf, nan, third = np.inf, np.nan, 1 / 3
    rows = [[2, 2, 2], [-inf, -inf], [1, nan], [], [-1e30, -1e30], [-inf, 3]]
    # Sources run against the edges' order, so that the earliest edge is not the first in its row.
    pairs = [(2 - at, row) for row, values in enumerate(rows) for at in range(len(values))]
    m = backend.put(np.concatenate(rows), "float32")
    results, pullback = gnnops.vjp(reductions, graph_of(backend, pairs, 6), m)
    expected = [
        [2, -inf, nan, 0, -1e30, 3],
        [2, -inf, nan, 0, -1e30, -inf],
        [0, nan, nan, 0, 0, nan],
        [2 + np.log(3), -inf, nan, -inf, -1e30, 3],
        [2, 2, nan, 2, 2, 3],
        [third, third, third, 0, 0, nan, nan, 0.5, 0.5, 0, 1],
    ]
    for found, values in zip(results, expected, strict=True):
        np.testing.assert_allclose(backend.get(found), values, 1e-6)

    def gradient(at):
        seeds = [backend.xp.ones_like(y) if at == place else None for place, y in enumerate(results)]
        return backend.get(pullback(seeds)[0])

    np.testing.assert_array_equal(gradient(0), [1, 0, 0, 1, 0, 0, 1, 1, 0, 0, 1])
    np.testing.assert_array_equal(gradient(2)[[0, 1, 2, 7, 8]], 0)
    np.testing.assert_allclose(gradient(3), expected[5], 1e-6)
    np.testing.assert_array_equal(gradient(4), [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1])


def test_a_variance_does_not_cancel(compiled_backend):
    m = compiled_backend.put([10_000, 10_001, 10_002], "float32")
    found = reductions(graph_of(compiled_backend, [(0, 0)] * 3), m)[2]
    np.testing.assert_allclose(compiled_backend.get(found), [(2 / 3) ** 0.5], 1e-6)


def test_a_node_without_edges_gets_no_gradient_from_a_hoisted_function(reference_backend):
    @gnnops.message
    def op(x: M.Src, t: M.Shared):
        return M.reduce(M.log(x * t), "sum")

    _, pullback = gnnops.vjp(op, graph_of(reference_backend, [(0, 1)]), np.array([2.0, 0.0]), np.array(4.0))
    by_x, by_t = pullback(np.ones(2))
    assert (by_x.tolist(), by_t.tolist()) == ([0.5, 0], 0.25)


@pytest.mark.parametrize(
    "unbounded",
    [
        lambda x, y: y / M.degree(),
        lambda x, y: x / M.sqrt((x * x).sum()),
        lambda x, y: M.reduce(x, "logsumexp"),
        lambda x, y: M.reduce(x, "max", initial=-np.inf),
    ],
)
def test_a_node_without_edges_adds_nothing_to_the_gradient_of_a_matrix(reference_backend, unbounded):
    @gnnops.message
    def op(x: M.Src, y: M.Dst, w: M.Shared):
        return M.reduce(M.sin(unbounded(x, y) @ w), "sum")

    x = y = np.array([[1.0], [0.0]])
    _, pullback = gnnops.vjp(op, graph_of(reference_backend, [(0, 0)], 2), x, y, np.array([[2.0]]))
    by_x, by_y, by_w = pullback(np.ones((2, 1)))
    np.testing.assert_allclose([by_x[1, 0], by_y[1, 0], by_w[0, 0]], [0, 0, np.cos(2)])


@pytest.mark.parametrize(
    "function",
    [
        lambda M, x, y: (M.reduce(M.relu(x - y) / (1 + y * y), "mean"),),
        lambda M, x, y: (M.reduce(M.exp(x * y), "sum"), M.reduce(M.maximum(x, y), "sum")),
        lambda M, x, y: (M.reduce(M.where(x > 0, M.sin(x * y), x).reshape(3, 2), "sum") * y.reshape(3, 2),),
        lambda M, x, y: (M.reduce(M.tanh(x + y), "sum"), M.reduce(x * y, "max")),
    ],
)
def test_gradients_from_slopes(reference_backend, function):
    compare_function(reference_backend, function, [("src", (6,)), ("dst", (6,))], STANDARD["small"])


def test_an_infinite_gradient_at_a_node_without_edges_meets_no_slope(reference_backend):
    @gnnops.message
    def op(x: M.Src, y: M.Dst):
        return M.reduce(x * y, "sum")

    _, pullback = gnnops.vjp(op, graph_of(reference_backend, [(0, 0)], 2), np.full(2, 3.0), np.ones(2))
    assert pullback(np.array([2, np.inf]))[1].tolist() == [6, 0]


def test_a_wide_product_leaves_out_dropped_edges(reference_backend):
    arguments = [("edge", (40,)), ("one", (40, 3))]
    compare_function(reference_backend, lambda M, e, w: (e @ w,), arguments, graphs.damaged(STANDARD["small"]))


def test_a_wide_product_of_shared_values_joins_a_reduced_one(reference_backend):
    @gnnops.message
    def op(x: M.Src, time: M.Shared, w: M.Shared):
        return M.reduce(x, "sum") + M.sin(time) @ w

    time, w = np.linspace(0, 1, 40), np.arange(80.0).reshape(40, 2)
    out, pullback = gnnops.vjp(op, graph_of(reference_backend, [(0, 1)], 3), np.ones((3, 2)), time, w)
    _, by_time, by_w = pullback(np.ones((3, 2)))
    np.testing.assert_allclose(out, np.sin(time) @ w + [[0], [1], [0]])
    np.testing.assert_allclose(by_time, 3 * np.cos(time) * w.sum(1))
    np.testing.assert_allclose(by_w, 3 * np.outer(np.sin(time), [1, 1]))


@pytest.mark.parametrize("how", ["mean", "sum"])
def test_a_gradient_in_halves_does_not_read_a_rounded_mean(reference_backend, how):
    @gnnops.message
    def op(m: M.Edge):
        return M.reduce(m, how), M.reduce(m, "std")

    m = np.array([2000, 2001], np.float16)
    _, pullback = gnnops.vjp(op, graph_of(reference_backend, [(0, 0)] * 2), m)
    assert pullback((None, np.ones(1, np.float16)))[0].tolist() == [-0.5, 0.5]


@gnnops.message
def dropped_attention(x: M.Src, src_score: M.Src, dst_score: M.Dst, seed: M.Shared):
    attention = M.softmax(M.leaky_relu(src_score + dst_score, 0.2))
    return M.reduce(M.dropout(attention, 0.4, seed)[:, None] * x, "sum")


def test_dropout_drops_what_the_built_in_attention_does(backend):
    edges, rng = STANDARD["small"], np.random.default_rng(0)
    graph, arrays = backend.graph(edges), [backend.put(rng.normal(size=(23, 3, *tail))) for tail in ((2,), (), ())]
    for seed in (2**40 + 5, backend.put([7])):
        ours, pullback = gnnops.vjp(dropped_attention, graph, *arrays, seed)
        theirs, their_pullback = gnnops.vjp(gnnops.gat, graph, *arrays, dropout=0.4, seed=seed)
        for x, y in zip((ours, *pullback(ours)), (theirs, *their_pullback(ours)), strict=True):
            np.testing.assert_allclose(backend.get(x), backend.get(y), 1e-9, 1e-12)


def test_dropout_draws_a_seed_for_each_call_and_each_use(reference_backend):
    @gnnops.message
    def op(m: M.Edge):
        return M.dropout(m, 0.5), M.dropout(m, 0.5), M.dropout(M.reduce(m, "sum"), 0.5, seed=3)

    graph, m = graph_of(reference_backend, [(0, 0), (0, 1)], 3), np.ones((2, 400))
    (first, second, reduced), again = op(graph, m), op(graph, m)
    assert set(first.ravel()) == {0, 2} and 0.4 < (first != second).mean() < 0.6 and (first != again[0]).any()
    assert reduced.shape == (3, 400) and (reduced == again[2]).all() and (reduced[0] != reduced[1]).any()


def test_numbers_masks_defaults_and_mixed_types(reference_backend):
    @gnnops.message
    def op(x: "M.Src", keep: M.Edge, bias: M.Dst | None = None, *, scale: M.Shared = 2):
        return M.reduce(M.where(keep, x * scale, 0), "sum") + (0 if bias is None else bias)

    graph, x, keep = (
        graph_of(reference_backend, [(0, 1), (1, 1)]),
        np.array([1, 10], np.float16),
        np.array([1, 0], bool),
    )
    assert op(graph, x, keep).tolist() == [0, 2]
    assert [op(graph, x, keep, scale=scale)[1] for scale in (0.5, 3.0)] == [0.5, 3]
    found = op(graph=graph, keep=keep, x=x, bias=np.ones(2, np.float32), scale=np.array(4.0))
    assert found.tolist() == [1, 5] and found.dtype == np.float16


def test_types_with_no_edge_and_with_nearly_all(backend):
    @gnnops.message
    def op(x: M.Src, y: M.Dst, relation: M.PerType):
        return M.reduce(x * y * relation, "sum")

    edges, rng = graphs.damaged(STANDARD["hubs"]), np.random.default_rng(0)
    types = np.where(rng.random(edges.num_edges) < 0.8, 3, rng.integers(0, 900, edges.num_edges))
    x, y, g, relation = (rng.normal(size=(count, 2)) for count in (150, 150, 150, 1000))
    graph = backend.graph(edges).with_types(backend.put(types), 1000)
    src, dst, types = (column[edges.ends[0] >= 0] for column in (*edges.ends, types))
    for graph, src, dst in ((graph, src, dst), (graph.reverse(), dst, src)):  # noqa: B020
        _, pullback = gnnops.vjp(op, graph, *map(backend.put, (x, y, relation)), wrt=("relation",))
        expected = np.zeros_like(relation)
        np.add.at(expected, types, x[src] * y[dst] * g[dst])
        first, again = (backend.get(pullback(backend.put(g))[0]) for _ in range(2))
        np.testing.assert_allclose(first, expected, 1e-9, 1e-12)
        assert first.tobytes() == again.tobytes()


def test_a_message_is_an_ordinary_function():
    assert pickle.loads(pickle.dumps(reductions)) is reductions and reductions.__name__ == "reductions"
    assert str(inspect.signature(reductions)) == "(graph, m)"
