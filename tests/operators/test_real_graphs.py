"""The operators on real graphs, and training on Cora, against float64."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import gnnops
from gnnops._verify import calculus, oracle
from gnnops._verify.calculus import Link, Term
from gnnops._verify.cases import BASIC, case, edge, gat, src
from gnnops._verify.graphs import ExampleGraph
from gnnops._verify.trial import Trial, kept_edges
from gnnops.data import load
from tests.datasets import data_path

CORA = "planetoid/ind.cora"
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gcn_numpy.py"))


@functools.lru_cache(1)
def read(name):
    data = load(data_path(name))
    ends = data.src.astype(np.int64), data.dst.astype(np.int64)
    return data, ExampleGraph(name, *ends, data.num_nodes, data.num_nodes)


@pytest.mark.parametrize("name", [CORA, "tu/MUTAG.zip", "formats/chameleon_edges.csv", "formats/netscience.mtx"])
def test_every_operator(compiled_backend, name):
    edges = read(name)[1]
    graph = compiled_backend.graph(edges)
    for call in BASIC:
        Trial(call, edges, compiled_backend, graph=graph).check_gradients()


def test_the_reference_on_cora(reference_backend):
    for call in BASIC:
        Trial(call, read(CORA)[1], reference_backend).check_gradients()


LARGE = [
    "graphs/git_edges.csv.gz",
    "graphs/tolokers.npz",
    "graphs/soc-Slashdot0902.txt.gz",
    "graphs/ogbl_ddi",
]


@pytest.mark.parametrize("name", LARGE)
def test_large_graphs(compiled_backend, name):
    if compiled_backend.backend == "emulated" and name != LARGE[0]:
        pytest.skip("too slow to emulate")
    edges = read(name)[1]
    graph = compiled_backend.graph(edges)
    for call in (case("spmm", x=src(), edge_weight=edge()), gat(1, 1)):
        Trial(call, edges, compiled_backend, graph=graph).check_gradients()


def matmul(a, b):
    """Masses are not followed here."""
    by_a = Link(a, lambda t, _: t @ b.value, lambda g, _: g @ b.value.T)
    return Term(a.value @ b.value, None, by_a, Link(b, lambda t, _: a.value @ t, lambda g, _: a.value.T @ g))


@pytest.fixture
def cora():
    data, edges = read(CORA)
    x = data.features.toarray() if hasattr(data.features, "toarray") else data.features
    targets = np.zeros((data.num_nodes, 7))
    targets[data.train, data.labels[data.train]] = 1 / len(data.train)
    return edges, x, targets


def parameters(*shapes):
    rng = np.random.default_rng(0)
    return [Term(rng.normal(size=shape).astype(np.float32)) for shape in shapes]


def compare_step(backend, loss, gradients, logits, targets, weights):
    """The float64 side starts from its logits."""
    rows = np.repeat(np.arange(len(targets)), 7)
    flat = logits.reshape(rows.size)
    log_total = flat.softmax_by(rows, len(targets))[1]
    expected = ((log_total.take(rows) + flat * -1) * targets.ravel()).sum_last()
    assert float(loss) == pytest.approx(float(expected.value), rel=2e-6)
    for found, term in zip(gradients, calculus.gradients({expected: np.ones(())}, weights), strict=True):
        assert found.dtype == np.float32 and np.abs(term.value).max() > 1e-6
        atol = 5e-6 * np.abs(term.value).max()
        np.testing.assert_allclose(backend.get(found), term.value, rtol=1e-5, atol=atol)


def test_a_gcn_training_step_on_cora(backend, cora):
    edges, x, targets = cora
    weights = parameters((1433, 16), (16, 7))
    on_device = [backend.put(a, "float32") for a in (x, targets, *(w.value for w in weights))]
    step = EXAMPLE["loss_and_gradients"](backend.xp, backend.graph(edges), *on_device[:2], on_device[2:], 0.5, 9)

    hidden = oracle.gcn(edges, matmul(Term(x), weights[0])).leaky(0)
    hidden = oracle.dropout(edges, hidden, 0.5, gnnops.dropout(hidden.value, 0.5, seed=9)[1])[0]
    compare_step(backend, *step, oracle.gcn(edges, matmul(hidden, weights[1])), targets, weights)


def gat_layer(graph, x, weight, at_src, at_dst, seed):
    """The layer's result, and a function from its gradient to those of `x` and the three parameters."""
    h = (x @ weight).reshape(len(x), *at_src.shape)
    scores = (h * at_src).sum(2), (h * at_dst).sum(2)
    out, pullback = gnnops.vjp(gnnops.gat, graph, h, *scores, self_loops=True, dropout=0.6, seed=seed)

    def backward(g):
        d_h, d_src, d_dst = pullback(g.reshape(out.shape))
        d_src, d_dst = d_src[:, :, None], d_dst[:, :, None]
        d_h = (d_h + d_src * at_src + d_dst * at_dst).reshape(len(x), -1)
        return d_h @ weight.T, x.T @ d_h, (d_src * h).sum(0), (d_dst * h).sum(0)

    return out.reshape(len(x), -1), backward


def float64_gat_layer(edges, x, weight, at_src, at_dst, seed):
    h = matmul(x, weight).reshape(edges.num_src, *at_src.shape)
    kept = kept_edges(edges.num_edges + edges.num_dst, at_src.shape[0], 0.6, seed)
    scores = (h * at_src).sum_last(), (h * at_dst).sum_last()
    return oracle.gat(edges, h, *scores, self_loops=True, dropout=0.6, kept=kept).reshape(edges.num_dst, -1)


def test_a_gat_training_step_on_cora(backend, cora):
    edges, x, targets = cora
    weights = parameters((1433, 64), (8, 8), (8, 8), (64, 7), (1, 7), (1, 7))
    graph, w = backend.graph(edges), [backend.put(term.value, "float32") for term in weights]
    hidden, first = gat_layer(graph, backend.put(x, "float32"), *w[:3], 1)
    logits, second = gat_layer(graph, backend.xp.maximum(hidden, 0), *w[3:], 2)
    loss, g = EXAMPLE["cross_entropy"](backend.xp, logits, backend.put(targets, "float32"))
    g, *late = second(g)
    _, *early = first(g * (hidden > 0))

    hidden = float64_gat_layer(edges, Term(x), *weights[:3], 1).leaky(0)
    compare_step(backend, loss, early + late, float64_gat_layer(edges, hidden, *weights[3:], 2), targets, weights)


def test_the_example_learns_the_karate_clubs(backend):
    result = EXAMPLE["main"](["--device", backend.name.partition(":")[0], "--epochs", "40"])
    assert result["backend"] == backend.backend.replace("emulated", "cuda")
    assert result["train_loss"] < 0.2 and result["test_accuracy"] > 0.8


def test_the_example_learns_cora():
    assert EXAMPLE["main"](["--data", str(data_path(CORA))])["test_accuracy"] > 0.79
