"""Bad input is refused before a kernel runs, by a message that names the argument and what was expected."""

import re

import numpy as np
import pytest
import scipy.sparse

import gnnops
from gnnops import Graph
from gnnops._runtime.execute import PreparedLaunch
from gnnops._verify import graphs
from gnnops._verify.cases import basic, dot_attention, edge, gat, gatv2
from gnnops._verify.trial import Trial

SMALL = graphs.standard()["small"]
CALLS = (
    *basic("spmm", "aggregate", "sddmm", "edge_softmax", "gcn_norm", "gcn"),
    gat(edge_score=edge(2), dropout=0.5),
    gatv2(edge_x=edge(2, 8)),
    dot_attention(edge_x=edge(2, 8), edge_score=edge(2)),
    *basic("scatter", "segment_reduce", "dropout"),
)


@pytest.fixture
def refused(reference_backend, monkeypatch):
    def expect(name, function, *args, **kwargs):
        with monkeypatch.context() as patch, pytest.raises((TypeError, ValueError)) as caught:
            patch.setattr(PreparedLaunch, "run_at", lambda *_: pytest.fail(f"a kernel ran despite a bad {name}"))
            function(*args, **kwargs)
        assert re.search(rf"\b({name})\b", str(caught.value)) and "; expected" in str(caught.value)

    return expect


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_bad_arrays(reference_backend, refused, call):
    trial = Trial(call, SMALL, reference_backend)
    for name, x in trial.arrays.items():
        wrong = [x.astype(np.int16), x.astype(np.complex64), x > 0, x.tolist(), "x", np.ma.masked_array(x)]
        if call.operator != "dropout":
            wrong += [x[1:], np.concatenate([x, x]), np.array(1, np.float32)]
        if len(trial.arrays) > 1:
            is_first, is_weight = name == next(iter(trial.arrays)), name.endswith("weight")
            wrong += [] if is_first else [x.astype(np.int32)]
            wrong += [] if is_first or is_weight else [x.astype(np.float64)]
            wrong += [] if is_first or x.ndim == 1 else [x[:, 1:], x[..., None]]
        for value in wrong:
            arguments = {**trial.arrays, **trial.fixed, name: value}
            # A count of rows can be wrong on either side.
            grouped = call.operator in ("scatter", "segment_reduce") and np.shape(value) != x.shape
            named = f"{name}|index|indptr" if grouped else name
            refused(named, trial.function, **arguments)
            refused(named, gnnops.vjp, trial.function, **arguments)
    if "graph" in trial.fixed:
        for value in (None, np.array([SMALL.src, SMALL.dst])):
            refused("graph", trial.function, **trial.arrays, **{**trial.fixed, "graph": value})
    trial.check_gradients()


@pytest.mark.parametrize(
    ("operator", "name", "values"),
    [
        ("spmm", "reduce", ["prod", "logsumexp", None, 1, ["sum"], "mean"]),  # the last with self_weight
        ("spmm", "return_arg", [True, "yes", None]),
        ("spmm", "x", [None]),
        ("aggregate", "combine", ["sub", None]),
        ("aggregate", "activation", ["tanh", np.tanh]),
        ("aggregate", "reduce", ["logsumexp"]),
        ("aggregate", "edge_x", [None]),
        ("sddmm", "op", ["div"]),
        ("sddmm", "dst_x", [None]),
        ("edge_softmax", "scores", [None]),
        ("gcn", "degree", ["sym", None]),
        ("gcn", "self_loops", ["no", 2]),
        ("gcn_norm", "improved", [2.0]),
        ("gat", "dropout", [-0.1, 1.5, np.nan, None, True, "0.5"]),
        ("gat", "seed", [1.5, "1", 2**64, np.array([1, 2]), np.array([1.0]), [1], np.random.default_rng(0)]),
        ("gat", "negative_slope", [np.inf, np.nan, None, np.ones(2)]),
        ("gat", "src_score", [None]),
        ("gatv2", "att", [None]),
        ("gatv2", "return_attention", ["yes"]),
        ("dot_attention", "scale", [np.nan, "1"]),
        ("dot_attention", "v", [None, np.ones((23, 2, 4), np.float32)]),  # edge_x is added to it
        ("scatter", "size", [-1, 2**31, 2.0, True]),
        ("scatter", "index", [None, SMALL.dst * 1.0, SMALL.dst[None], SMALL.dst[1:], SMALL.dst > 0]),
        ("scatter", "reduce", ["any", "sum", "logsumexp"]),  # the last two with return_arg
        ("scatter", "strategy", ["fast"]),
        ("segment_reduce", "indptr", [None, [], [1, 78], [0, 77], [0, 79], [0.0, 78.0], [[0, 78]]]),
        ("segment_reduce", "validate", [None]),
        ("dropout", "p", [-1, 2, np.nan, None]),
        ("dropout", "x", [None]),
    ],
)
def test_bad_options(reference_backend, refused, operator, name, values):
    trial = Trial(next(call for call in CALLS if call.operator == operator), SMALL, reference_backend)
    for value in values:
        refused(name, trial.function, **{**trial.arrays, **trial.fixed, name: value})
    trial.check_values()


def test_options_that_do_not_go_together(refused):
    square, bipartite, x = Graph([0], [1]), Graph([0], [1], (2, 3)), np.ones(2)
    refused("improved", gnnops.gcn, square, x, self_loops=False, improved=True)
    refused("self_weight", gnnops.spmm, bipartite, x, self_weight=np.ones(3))
    refused("degree", gnnops.gcn, bipartite, x, self_loops=False)
    refused("edge_weight", gnnops.spmm, square, np.ones((2, 4)), np.ones((1, 4)))
    refused("src_x", gnnops.sddmm, square, x, x)
    refused("x", gnnops.gat, square, np.ones((2, 0, 4)), np.ones((2, 0)), np.ones((2, 0)))


def test_bad_graphs(refused):
    for count in (-1, 2**31, 1.5, "3", (2,), (2, 2, 2), (2, None), (2, 2**31)):
        refused("num_nodes", Graph, [0], [1], count)
    for ends in (None, [0.0], [[0]], [True], [-1], [2**31], [2**31 - 1], [2**70], np.int64(0), ["a"]):
        refused("src", Graph, ends, [1])
        refused("dst", Graph, [1], ends)
    refused("dst", Graph, [0], [1, 2])
    endless = np.broadcast_to(np.int8(0), (2**31,))
    refused("src", Graph, endless, endless)
    for weight in ([1, 2], [[1]], [1j], 1.0, ["a"]):
        refused("weight", Graph, [0], [1], weight=weight)
        refused("weight", Graph([0], [1]).with_weight, weight)
    refused("strategy", Graph, [0], [1], strategy="GAR")
    refused("validate", Graph, [0], [1], validate="no")
    for edge_index in (None, [0, 1], [[0, 1]] * 3, [[0.0], [1.0]], [[0], [2]]):
        refused("edge_index", Graph.from_edge_index, edge_index, 2)
    refused("flow", Graph.from_edge_index, [[0], [1]], flow="up")
    refused("indptr", Graph.from_csr, [0, 2, 1], [0])
    refused("indices", Graph.from_csr, [0, 1], [1])
    refused("num_src", Graph.from_csr, [0, 1], [1], -1)
    refused("A", Graph.from_scipy, np.eye(2))
    refused("A.shape", Graph.from_scipy, scipy.sparse.coo_array((1, 2**31)))
    for members in (
        [],
        [None],
        [Graph([0], [1], (2, 3))],
        [Graph([0], [1]), Graph([0], [1], strategy="gas")],
    ):
        refused("graphs", Graph.batch, members)
    refused("graphs", Graph.batch, Graph([0], [1]))
    refused("nodes", Graph.batch, [Graph([], [], 2**30)] * 2)
    refused("device", Graph([0], [1]).to, "tpu")


def test_bad_derivatives(refused):
    g, x = Graph([0], [1]), np.ones(2)
    for op in (np.sum, "spmm"):
        refused("op", gnnops.vjp, op, g, x)
        refused("op", gnnops.jvp, op, (g, x), (None, x))
        refused("args", gnnops.jvp, op, x, x)
    for wrt in ("x", ("y",), ("graph",), ("edge_weight",), ("x", "x"), 1, [["x"]]):
        refused("wrt", gnnops.vjp, gnnops.spmm, g, x, wrt=wrt)
    for tangents in (x, (x,), (x, x), (None, x[1:]), (None, x.astype(np.float32)), {"y": x}):
        refused("tangents?", gnnops.jvp, gnnops.spmm, (g, x), tangents)


def test_bad_gradients(refused):
    x = np.ones(2)
    _, pullback = gnnops.vjp(gnnops.spmm, Graph([0], [1]), x)
    for g in (x[1:], x.astype(np.float32), (x, x), 1.0):
        refused("g ", pullback, g)
    assert pullback(x)[0].tolist() == [1, 0]


def test_bad_settings(refused, monkeypatch):
    for count in (0, -1, 1.5):
        refused("count", gnnops.set_num_threads, count)
    monkeypatch.setenv("GNNOPS_BACKEND", "fast")
    refused("GNNOPS_BACKEND", gnnops.backend)
