"""Every contender gives the float64 answer, and a wrong one is caught."""

from functools import partial

import numpy as np
import pytest
import torch

from gnnops._bench import machine, plans
from gnnops._bench.cases import ATTENTION, LIMIT, MODELS, OPERATORS, SUMMING, SUMS, WRITING_LIMIT, Case, WrongResult
from gnnops._bench.inputs import edges, oracle, shapes
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.inputs.problem import Problem
from gnnops._bench.peers import limit, peers_torch
from gnnops._bench.works import research
from gnnops._structure.edge_list import EdgeList
from gnnops.adapters.torch import describe
from gnnops.data import Dataset
from tests.bench.tools import BARE, CPU, WITH_DGL, assert_timed, race
from tests.layers.support import deterministic

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|CSC|invariant)")


@pytest.fixture(scope="module")
def datasets():
    """Directed, with loops, repeats and isolated nodes: symmetry would hide a missing transpose."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(0, 36, (2, 200)).astype(np.int32)
    more = {"features": rng.random((40, 5), np.float32), "labels": rng.integers(0, 3, 40)}
    more |= dict(zip(("train", "val", "test"), np.split(np.arange(40), [20, 30])))
    parts = np.arange(0, 41, 4)
    inside = np.sort(src), np.sort(src) // 4 * 4 + dst % 4
    pointers = {"node_ptr": parts, "edge_ptr": np.searchsorted(inside[0], parts)}
    typed = Dataset("typed", src, dst, 40, edge_type=rng.choice([0, 2], 200).astype(np.int32))
    return {
        "one": Dataset("one", src, dst, 40, **more),
        "many": Dataset("many", *inside, 40, **pointers),
        "typed": typed,
    }


def operator(work, graph="one", **more):
    return Case(work, graph, 4, 2 if work in ATTENTION else None, **more)


PEERS = {
    **dict.fromkeys(SUMS, ("torch A @ x", "torch.sparse.mm", "SciPy", LIMIT)),
    "max": ["torch.sparse.mm"],
    "sddmm": ["torch sampled_addmm"],
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("work", OPERATORS)
def test_operators_in_pytorch(work, backward, datasets, monkeypatch):
    monkeypatch.setattr(edges, "CHECKED_EDGES", 80)  # as on a large graph, only some rows are checked
    rows = race(operator(work, backward=backward, arrays="torch"), datasets=datasets)
    assert_timed(rows, "gnnops", "PyG", *PEERS.get(work, []), *[WRITING_LIMIT] * (work == "sum" and not backward))


@pytest.mark.parametrize("work", OPERATORS)
def test_operators_in_jax(work, datasets):
    rows = race(operator(work, backward=True, arrays="jax"), datasets=datasets)
    assert_timed(rows, "gnnops", "JAX segment_sum")


@pytest.mark.parametrize("work", OPERATORS)
def test_operators_in_numpy_agree_to_float64(work, datasets):
    rows = race(operator(work, backward=True, dtype="float64"), BARE, datasets=datasets)
    assert_timed(rows, "gnnops", *["SciPy", LIMIT] * (work in SUMS))


@pytest.mark.parametrize(
    ("compare", "others"),
    [
        ("clustered", ["clustered"]),
        ("halves", ["float16", "bfloat16"]),
        ("ring", ["on a ring"]),
        ("scaling", ["10x edges", "10x edges and nodes", LIMIT, f"{LIMIT}, 10x edges and nodes"]),
    ],
)
def test_gnnops_beside_itself(compare, others):
    assert_timed(race(operator("gat", "arxiv:200", backward=True, compare=compare)), "gnnops", *others)


def test_a_peer_without_the_type_is_unsupported(datasets):
    rows = race(operator("spmm", dtype="float16"), BARE, datasets=datasets)
    assert [row["status"] for row in rows.values()] == ["ok", "unsupported", "ok"]


@pytest.mark.parametrize("work", SUMS)
def test_dgl_where_it_is_installed(work, datasets):
    if not machine.installed("dgl"):
        pytest.skip("DGL is not installed")
    assert race(operator(work, backward=True, arrays="torch"), WITH_DGL, datasets=datasets)["DGL"]["status"] == "ok"


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_the_writing_limit_fills_a_whole_result(arrays):
    problem = Problem(Case("sum", "arxiv:9000", 41, arrays=arrays), Graphs(np, {}, 0).edges("arxiv:9000"))
    entry = next(one for one in limit.with_writing(problem) if one.name == WRITING_LIMIT).build()
    checksum, out = entry.run()
    assert len(out) == problem.edges.num_nodes * 41 * 4
    entry.verify((checksum, out))
    out[-1] = 0
    with pytest.raises(WrongResult, match="not written"):
        entry.verify((checksum, out))


def test_the_limit_reads_every_word_of_every_row(datasets):
    problem = Problem(Case("sum", "one", 41), Graphs(np, datasets, 0).edges("one"))
    entry = next(limit.contenders(problem)).build()
    words = problem.array("x", "numpy").view(np.uint16)[problem.edges.src[-1]]
    for place in range(len(words)):
        entry.verify(entry.run())
        words[place] += 1
        with pytest.raises(WrongResult, match="checksums"):
            entry.verify(entry.run())
        words[place] -= 1


@pytest.mark.parametrize(
    ("case", "peers"),
    [
        (Case("prepare", "one"), ["torch.sparse", "SciPy", "PyG EdgeIndex"]),
        (Case("call", "ring:64", 4, arrays="torch"), ["torch.mul"]),
        (Case("plain_call", "ring:64", 4, model="gatv2", arrays="torch"), ["torch.mul"]),
        (Case("call", "ring:64", 4, backward=True, arrays="torch"), ["torch.mul"]),
        *((Case("step", "one", model=model), ["PyG", "PyG CSR"]) for model in SUMMING),
        (Case("step", "one", model="gat"), ["PyG"]),
        *((Case("rgcn", "typed", 4, backward=back), ["PyG", "PyG FastRGCNConv"]) for back in (False, True)),
        (Case("message", "typed", 4, model="nbfnet", backward=True, arrays="torch"), ["PyTorch"]),
        (Case("batch", "many", model="gat"), ["PyG"]),
        (Case("batch", "molecules:200", model="gin"), ["PyG"]),
        *((Case("sampled", "one", model=model), ["PyG", "no graph work"]) for model in ("sage", "sage-trim")),
        (Case("hetero", "molecules:50", model="sage"), ["PyG"]),
        *((Case("epoch", "one", model=model), ["PyG"]) for model in ("gcn", "gat")),
    ],
)
def test_other_work(case, peers, datasets):
    assert_timed(race(case, datasets=datasets), "gnnops", *peers)


def test_each_step_on_a_batch_prepares_its_graph(datasets, monkeypatch):
    from gnnops._bench.works import mini_batches
    from gnnops.adapters.torch import nn

    built, build = [], EdgeList.__init__
    monkeypatch.setattr(EdgeList, "__init__", lambda *a, **k: built.append(build(*a, **k)))
    monkeypatch.setattr(nn.GATConv, "_least_edges", 0)
    trial = mini_batches.batch_trial(Case("batch", "many", model="gat"), Graphs(np, datasets, 0))
    run = trial.contenders[0].build().run
    run()
    built.clear()
    run()
    assert len(built) == trial.steps


@pytest.mark.parametrize("work", OPERATORS)
def test_one_wrong_value_anywhere_is_caught(work, datasets):
    problem = Problem(operator(work, backward=True), Graphs(np, datasets, 0).edges("one"))
    verify = problem.entry("numpy", None).verify
    right = list(problem._answers.values())  # on a small graph the sample is the whole
    verify(right)
    for place in range(len(right)):
        for error in (0.1, np.nan):
            spoilt = [array.copy() for array in right]
            spoilt[place].flat[-1] += error
            with pytest.raises(WrongResult, match="wrong in 1 of"):
                verify(spoilt)
    with pytest.raises(WrongResult, match="shape"):
        verify([right[0][:-1], *right[1:]])


def test_a_hub_may_round_more_than_a_leaf():
    want, got = np.zeros((1, 2)), np.full((1, 2), 3e-4)
    oracle.compare("a hub", got, want, terms=np.array([100_000]))
    with pytest.raises(WrongResult):
        oracle.compare("a leaf", got, want, terms=np.array([1]))


def test_the_oracle_on_paper():
    sample = edges.Edges(np, np.array([0, 1]), np.array([2, 2]), 3, 0).sample
    x, scores = np.array([1.0, 10, 100]).reshape(3, 1, 1), np.array([[0], [np.log(3)], [0]])
    out, pull = oracle.ANSWERS["gat"](sample, x, scores, 0 * scores)
    np.testing.assert_allclose(out.ravel(), [0, 0, 7.75])
    np.testing.assert_allclose(pull(np.ones_like(out))[0].ravel(), [0.25, 0.75, 0])


@pytest.mark.parametrize("name", shapes.SHAPES)
def test_shapes_are_symmetric_seeded_and_keep_their_degree(name):
    src, dst, nodes = shapes.generate(np, name, 100_000, 1)
    assert len(src) == 100_000 and src.min() >= 0 and src.max() < nodes
    np.testing.assert_array_equal(np.sort(src * np.int64(nodes) + dst), np.sort(dst * np.int64(nodes) + src))
    np.testing.assert_array_equal(src, shapes.generate(np, name, 100_000, 1)[0])
    shape = shapes.SHAPES[name]
    assert len(src) / nodes == pytest.approx(shape.edges / shape.nodes, rel=0.01)
    largest = np.bincount(dst).max()
    assert largest == {"star": 50_000, "ring": 2, "molecules": 2}.get(name, largest)
    assert name not in ("arxiv", "products") or largest > 20 * len(src) / nodes


def test_a_sample_holds_whole_rows_and_the_hub(monkeypatch):
    monkeypatch.setattr(edges, "CHECKED_EDGES", 500)
    graph = Graphs(np, {}, 0).edges("arxiv:20k")
    sample = graph.sample
    np.testing.assert_array_equal(sample.edges, np.flatnonzero(np.isin(graph.dst, sample.targets)))
    np.testing.assert_array_equal(sample.sources[sample.src], graph.src[sample.edges])
    np.testing.assert_array_equal(sample.targets[sample.dst], graph.dst[sample.edges])
    assert np.bincount(graph.dst).argmax() in sample.targets and len(sample.edges) < 5000


@pytest.mark.parametrize("model", MODELS["research"])
def test_research_models(model, monkeypatch, reference_backend):
    small = {
        "gns": partial(research._particles, 30, 6, 30, 0),
        "gatedgcn": partial(research._particles, 30, 6, 96, 96),
        "proteinmpnn": lambda: {"neighbours": torch.randint(9, (1, 9, 4)), "e": torch.randn(1, 9, 4, 416)},
        "lightgcn": lambda: {"matrix": torch.rand(9, 9).to_sparse(), "triples": torch.randint(9, (3, 4))},
        "ultra": partial(research._queries, 9, 40),
    }.get(model, partial(research._molecules, 2, 5, 1))
    make = partial(research.models.LightGcn, 9) if model == "lightgcn" else research._WORK[model][0]
    monkeypatch.setitem(research._WORK, model, (make, small, 9))
    case = plans.with_peers(Case("research", plans.GENERATED, model=model), CPU, plans.EAGER)
    contenders = research.trial(case, Graphs(np, {}, 0)).contenders
    assert [contender.name for contender in contenders] == ["gnnops", "PyTorch", "PyTorch on gnnops's products"]
    with deterministic():  # so that even these few edges are fused
        entry = contenders[0].build()
        (row,) = describe(lambda: entry.verify(entry.probe())).rows
    assert row.fused


@pytest.mark.parametrize("model", ["gcn", "gat", "graph-network"])
def test_jax_models(model, datasets, monkeypatch, reference_backend):
    monkeypatch.setattr("gnnops.adapters.jax._capture._sizes.is_worth_it", lambda *sizes, **options: True)
    assert_timed(race(Case("fuse", "many", model=model, arrays="jax"), datasets=datasets), "gnnops", "jax.jit")


def test_one_contenders_graph_break_leaves_the_others_whole(monkeypatch):
    class Twice(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            for _ in range(2):
                x = self.layer(x)
            return x

    def broken(x):
        torch._dynamo.graph_break()
        return x + 1

    sizes = []

    def backend(graph, inputs):
        sizes.append(graph.code.count("torch.sin("))
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    for layer in (broken, lambda x: torch.sin(x)):
        peers_torch.compiled(Twice(layer))(torch.ones(2))
    assert sizes[-1] == 2
