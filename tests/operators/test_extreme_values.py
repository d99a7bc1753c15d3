"""Huge scores, infinities, NaN, ties, and the limits of half precision."""

import numpy as np
import pytest

import gnnops
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, NAMED, basic, case, dot_attention, draw, edge, gat, src
from gnnops._verify.trial import Trial
from tests import emulator

from .catalogue import EVERYTHING
from .tools import check, floats, gradient, graph, same

HUBS = graphs.standard()["hubs"]
SCORED = (
    ("scores", NAMED["edge_softmax"]),
    ("scores", NAMED["edge_softmax"].but(strategy="gas")),
    ("values", case("scatter", values=edge(2), reduce="logsumexp")),
    ("edge_score", gat(edge_score=edge(2), dropout=0.5)),
    ("edge_score", gat(edge_score=edge(2), **EVERYTHING)),
    ("edge_score", dot_attention(edge_x=edge(2, 8), edge_score=edge(2), dropout=0.5)),
)


@pytest.mark.parametrize(("name", "call"), SCORED, ids=str)
def test_masked_scores(backend, name, call):
    rng = np.random.default_rng(0)
    scores = draw(rng, (HUBS.num_edges, 2), "float32")
    scores[rng.random(scores.shape) < 0.3] = -np.inf
    scores[HUBS.dst % 3 == 0] = -np.inf
    hub = HUBS.dst == np.bincount(HUBS.dst).argmax()
    scores[hub] = -np.inf  # for one head the whole of a split row, for the other all but its last piece
    scores[hub & (HUBS.src == HUBS.src[hub].max()), 1] = 1
    check([Trial(call, HUBS, backend, inputs={name: scores})])


def test_masked_sources(backend):
    scores = draw(np.random.default_rng(0), (HUBS.num_src, 2), "float32")
    scores[::2] = -np.inf
    check([Trial(gat(), HUBS, backend, inputs={"src_score": scores})])


@pytest.mark.parametrize("level", [1e9, -1e9, 2.0**126, -(2.0**126)])
@pytest.mark.parametrize(("name", "call"), [*SCORED[:4], SCORED[5], ("src_score", gat())], ids=str)
def test_huge_scores_keep_their_mass(backend, name, call, level):
    """Equal scores share the weight equally, forward and backward, however large they are."""
    shapes = {name: x.shape for name, x in call.inputs(HUBS, np.random.default_rng(0)).items()}
    inputs = {other: np.zeros(shapes[other]) for other in {"src_score", "dst_score", "q"} & set(shapes)}
    trial = Trial(call, HUBS, backend, inputs={**inputs, name: np.full(shapes[name], level)})
    trial.roundings = 8 + 2 * HUBS.max_degree**0.5  # nothing is rounded differently within a row
    check([trial])


def test_scores_far_apart(backend):
    scores = draw(np.random.default_rng(1), (HUBS.num_edges, 2), "float32") * 64
    for name, call in SCORED:
        check([Trial(call, HUBS, backend, inputs={name: scores})])


PROPAGATING = (
    *BASIC,
    NAMED["spmm"].but(dtype="bfloat16"),
    NAMED["spmm"].but(dtype="float16"),
    NAMED["edge_softmax"].but(strategy="gas"),
    case("spmm", x=src(16), reduce="min"),
    case("spmm", x=src(16), edge_weight=edge(), reduce="max", return_arg=True),
    case("scatter", values=edge(2), reduce="logsumexp"),
)


@pytest.mark.parametrize("call", [call for call in PROPAGATING if "dropout" not in str(call)] + [gat()], ids=str)
def test_nan_reaches_the_results_that_depend_on_it_and_no_others(backend, call):
    rng = np.random.default_rng(2)
    for edges in (graphs.standard()["small"], HUBS):
        for name, x in call.inputs(edges, rng).items():
            x.flat[rng.integers(0, x.size, 1 + x.size // 300)] = np.nan
            Trial(call, edges, backend, inputs={name: x}).check_values()


@pytest.mark.parametrize(
    "call",
    [*basic("spmm", "aggregate"), *basic("edge_softmax", "gcn_norm"), *(call for _, call in SCORED[3:])],
    ids=str,
)
def test_what_dropped_edges_hold_is_never_read(backend, call):
    edges = graphs.standard()["medium with dropped edges"]
    trial = Trial(call, edges, backend)
    for name, rows in call.arrays.items():
        if rows.length == "num_edges":
            trial.inputs[name] = trial.inputs[name].copy()
            trial.inputs[name][edges.ends[0] < 0] = np.nan
            trial.arrays[name] = backend.put(trial.inputs[name], call.dtype)
    check([trial])


@pytest.mark.parametrize(("reduce", "value"), [("max", -np.inf), ("min", np.inf), ("max", -3e38), ("max", 0)])
def test_emptiness_comes_from_the_count(backend, reduce, value):
    out, arg = gnnops.scatter(floats(backend, [value] * 2), backend.put([1, 1]), 3, reduce=reduce, return_arg=True)
    same(backend, out, [0, value, 0])
    same(backend, arg, [-1, 0, -1])


@pytest.mark.parametrize("call", [PROPAGATING[-3], PROPAGATING[-2], NAMED["scatter"]], ids=str)
def test_ties_on_every_path(backend, call):
    rng = np.random.default_rng(3)
    inputs = {name: np.sign(x) * (np.abs(x) > 1) for name, x in call.inputs(HUBS, rng).items()}  # -0.0 too
    check([Trial(call, HUBS, backend, inputs=inputs)])


def test_slopes_at_zero_are_those_of_the_negative_side(backend):
    rng = np.random.default_rng(4)
    for call in (gat(negative_slope=3.0), NAMED["gatv2"], NAMED["aggregate"]):
        inputs = {name: np.round(x) for name, x in call.inputs(HUBS, rng).items()}
        check([Trial(call, HUBS, backend, inputs=inputs)])


@pytest.mark.parametrize("strategy", ["gar", "gas"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_accumulate_in_float32(backend, dtype, strategy):
    """In half precision a sum of ones stops at 2,048 or 256, and these means would overflow float16."""
    count = 4096
    index = backend.put(np.zeros(count, int))
    ones = backend.put(np.ones((count, 16)), dtype)
    same(backend, gnnops.scatter(ones, index, strategy=strategy)[0], [count] * 16)
    large = backend.put(np.full((count, 16), 1024), dtype)
    same(backend, gnnops.scatter(large, index, reduce="mean", strategy=strategy)[0], [1024] * 16)
    found = gradient(backend, "values", gnnops.scatter, large, index, reduce="mean", strategy=strategy)
    assert (backend.get(found).astype(float) == 1 / count).all()


def test_float64_weights_keep_their_digits(backend):
    weight, x = backend.put([1 + 2.0**-40]), backend.put(np.ones((2, 16)))
    g = graph(backend, "0>1", weight=weight)
    for out in (gnnops.spmm(g, x), gnnops.spmm(g.with_weight(None), x, weight)):
        assert backend.get(out)[1, 0] == 1 + 2.0**-40


@pytest.mark.parametrize("degree", ["in", "out", "both"])
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("is_constant", [False, True])
def test_tiny_degrees_do_not_overflow(backend, is_constant, self_loops, degree):
    weight, x = backend.put(np.full(4, 2.0**-1060)), backend.put([[1.0], [3.0]])
    g = graph(backend, "0>0 0>1 1>0 1>1", weight=weight if is_constant else None)
    with emulator.configure(flush_subnormals=False):  # a GPU keeps those of float64
        same(backend, gnnops.gcn(g, x, None if is_constant else weight, self_loops=self_loops, degree=degree), [2, 2])
