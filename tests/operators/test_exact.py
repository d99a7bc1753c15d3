"""Integers, `initial`, and the other forms that weights may take."""

import numpy as np
import pytest
import scipy.sparse.csgraph

import gnnops

RNG = np.random.default_rng(0)
NODES, EDGES = 7, 4000
SRC = RNG.integers(NODES, size=EDGES)
DST = RNG.choice(NODES - 1, EDGES, p=[0.9, 0.05, 0.04, 0.008, 0.0015, 0.0005])  # a hub; the last node gets nothing
FUNCTIONS = {"sum": sum, "max": max, "min": min}


def by_hand(messages, reduce, initial=None):
    """In Python's own integers and floats: each row's result, and its winning edge."""
    out, arg = np.zeros((NODES, messages.shape[1]), messages.dtype), np.full((NODES, messages.shape[1]), -1)
    for row, column in np.ndindex(out.shape):
        ids = np.flatnonzero(row == DST)
        values = messages[ids, column].tolist()
        if values or initial is not None:
            out[row, column] = best = FUNCTIONS[reduce](values if initial is None else [initial, *values])
            arg[row, column] = ids[values.index(best)] if reduce != "sum" and best != initial else -1
    return out, arg


@pytest.mark.parametrize(("dtype", "reduce"), [("int64", "sum"), ("int32", "sum"), ("int64", "min"), ("int32", "max")])
def test_integers_are_exact(backend, dtype, reduce):
    put, limits = backend.put, np.iinfo(dtype)
    graph = gnnops.Graph(put(SRC), put(DST), NODES, strategy="gas" if dtype == "int32" else "gar")
    if reduce == "sum":
        x = RNG.integers(limits.max // EDGES // 2, limits.max // EDGES, (NODES, 5), dtype)
        got, want = [gnnops.spmm(graph, put(x))], by_hand(x[SRC], reduce)[:1]
    else:  # neighbours that no float tells apart, and both ends of the range
        x = RNG.choice(np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype), (NODES, 5))
        x[:, 0], x[:, 1] = limits.min, limits.max
        got, want = gnnops.spmm(graph, put(x), reduce=reduce, return_arg=True), by_hand(x[SRC], reduce)
    assert got[0].dtype == dtype
    for part, expected in zip(got, want, strict=True):
        np.testing.assert_array_equal(backend.get(part), expected)


@pytest.mark.parametrize(("dtype", "reduce", "initial"), [("float32", "max", 1.0), ("int64", "min", 2**62 + 1)])
def test_initial_joins_every_row_and_wins_ties(backend, dtype, reduce, initial):
    values = np.array(initial, dtype) + RNG.choice([-1, 0, 1], (EDGES, 3), p=[0.01, 0.98, 0.01]).astype(dtype)
    out, arg = gnnops.scatter(
        backend.put(values), backend.put(DST), NODES, reduce=reduce, initial=initial, return_arg=True
    )
    want, want_arg = by_hand(values, reduce, initial)
    assert (want_arg[:-1] == -1).any() and (want_arg >= 0).any()
    np.testing.assert_array_equal(backend.get(out), want)
    np.testing.assert_array_equal(backend.get(arg), want_arg)


def test_initial_takes_the_gradient_of_its_rows_and_lets_nan_through(backend):
    values = backend.put([0.1, 0.05, 3, np.nan, -np.inf], "float16")
    arguments = {"indptr": backend.put([0, 2, 3, 4, 5, 5]), "reduce": "max", "initial": 0.1}
    out, pullback = gnnops.vjp(gnnops.segment_reduce, values, **arguments)
    np.testing.assert_array_equal(backend.get(out), np.array([0.1, 3, np.nan, 0.1, 0.1], np.float16))
    assert backend.get(pullback(backend.put(np.ones(5), "float16"))[0]).tolist() == [0, 0, 1, 1, 0]


def test_shortest_paths_and_components_match_scipy():
    rng = np.random.default_rng(1)
    matrix = scipy.sparse.random(60, 60, 0.015, random_state=rng)
    graph = gnnops.Graph.from_scipy((matrix + matrix.T).tocsr())
    length, graph = graph.weight, graph.with_weight(None)
    distance, label = np.where(np.arange(60) == matrix.row[0], 0, np.inf), np.arange(60)
    for _ in range(60):
        distance = np.minimum(distance, gnnops.aggregate(graph, distance, length, reduce="min", initial=np.inf))
        label = np.minimum(label, gnnops.spmm(graph, label, reduce="min", initial=60))
    np.testing.assert_allclose(distance, scipy.sparse.csgraph.dijkstra(matrix + matrix.T, indices=matrix.row[0]))
    _, component = scipy.sparse.csgraph.connected_components(matrix)
    np.testing.assert_array_equal(np.unique(label, return_inverse=True)[1], component)


@pytest.mark.parametrize("function", [gnnops.spmm, gnnops.gcn])
def test_weights_may_be_a_column_of_float64(reference_backend, function):
    graph, x, weight = gnnops.Graph(SRC, DST, NODES), RNG.random((NODES, 4), np.float32), RNG.random(EDGES)
    out, pullback = gnnops.vjp(function, graph, x, weight[:, None])
    want, want_pullback = gnnops.vjp(function, graph, x.astype(np.float64), weight)
    gradient = pullback(np.ones_like(out))[1]
    assert (out.dtype, gradient.dtype, gradient.shape) == (np.float32, np.float64, (EDGES, 1))
    np.testing.assert_allclose(out, want, rtol=1e-5)
    np.testing.assert_allclose(gradient[:, 0], want_pullback(np.ones_like(want))[1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("int64", {"reduce": "mean"}, "x has type int64 with reduce='mean'"),
        ("int32", {"edge_weight": np.ones(EDGES)}, "edge_weight has type float64; expected int32"),
        ("float32", {"initial": 0}, "initial was given with reduce='sum'"),
        ("float32", {"reduce": "max", "initial": np.nan}, "initial is nan"),
        ("float32", {"reduce": "max", "initial": np.zeros(2)}, "initial is of type ndarray"),
        ("int32", {"reduce": "min", "initial": np.inf}, "initial is inf; expected a whole number"),
        ("int32", {"reduce": "min", "initial": 2**31}, "that int32 can hold"),
        ("int32", {"reduce": "min", "initial": 0.5}, "expected a whole number"),
    ],
)
def test_refusals(dtype, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gnnops.spmm(gnnops.Graph(SRC, DST, NODES), np.ones(NODES, dtype), **options)


def test_a_graphs_float_weights_are_not_dropped_for_integers():
    with pytest.raises(TypeError, match=r"with_weight\(None\)"):
        gnnops.spmm(gnnops.Graph([0], [1], weight=[0.5]), np.ones(2, np.int64))
