"""Link prediction: what is held out, what is drawn, how it is ranked, and what is predicted."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

import gnnops
from gnnops.data import Dataset
from gnnops.training import Settings, best_links, embed, load_checkpoint, score_links, train
from gnnops.training._feeds import link_feed
from gnnops.training._inputs.links import Known, Links
from gnnops.training._model import link
from gnnops.training._model.link import Scorer
from tests.training.support import NODE_MODELS, small

pytestmark = pytest.mark.usefixtures("no_plots")
KINDS = ("plain", "bipartite", "typed")


def graph(kind, nodes=60, edges=500, clustered=True):
    """Four groups with repeats, loops and some reverses. Under type `t`, group `g` links to group `g + t`."""
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=edges, dtype=np.int32) * (kind == "typed")
    left = nodes // 3 if kind == "bipartite" else 0
    src, dst = rng.integers(left or nodes, size=edges), rng.integers(left, nodes, size=edges)
    dst = dst // 4 * 4 + (src + types) % 4 if clustered else dst
    more = {"typed": {"edge_type": types}, "bipartite": {"num_left": left}, "plain": {}}[kind]
    return Dataset(kind, src.astype(np.int32), dst.astype(np.int32), nodes, **more)


def truth_of(data):
    """`linked[relation, anchor, answer]`, with the inverse relations last, and whether a pair could be linked."""
    count, types = data.num_types or 0, 0 if data.edge_type is None else data.edge_type
    linked = np.zeros((2 * count or 1, data.num_nodes, data.num_nodes), bool)
    linked[types, data.src, data.dst] = linked[types + count, data.dst, data.src] = True
    side = np.arange(data.num_nodes) < (data.num_left or 0)
    allowed = side[:, None] != side if data.num_left else ~np.eye(data.num_nodes, dtype=bool) | bool(count)
    return linked, allowed


def pairs(*ends):
    return {frozenset(pair) for pair in zip(*(np.asarray(end).tolist() for end in ends))}


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_no_link_that_is_scored_carries_a_message(monkeypatch, kind, folds):
    data, carried, scored = graph(kind), [], []

    class Spy(torch.nn.Module):
        def __init__(self, features, width):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(features, 8))

        def forward(self, x, edges):
            carried.append(pairs(edges.src.cpu(), edges.dst.cpu()))
            return gnnops.gcn(edges, x @ self.weight).repeat(1, 8)

    def contrast(self, scorer, queries, *rest, original=link_feed.LinkFeed._contrast):
        scored.append((pairs(queries.anchor, queries.answer), torch.is_grad_enabled()))
        return original(self, scorer, queries, *rest)

    monkeypatch.setattr(link_feed.LinkFeed, "_contrast", contrast)
    train(data, Settings(task="link", model="gcn", epochs=1, folds=folds), make_model=Spy)
    assert len(carried) == len(scored) == 6 * (folds or 1)  # four steps, the validation and the test
    for start in range(0, len(scored), 6):
        *steps, (val, _), (test, _) = scored[start : start + 6]
        trained = set().union(*(links for links, _ in steps))
        assert trained | val | test == {pair for pair in pairs(data.src, data.dst) if len(pair) == 2 or kind == "typed"}
        assert not (val & test or trained & (val | test))
        assert all(edges and edges <= trained for edges in carried[start : start + 6])
        if kind != "typed":  # there, the two nodes may be linked under another type too
            assert not any(links & edges for (links, _), edges in zip(steps, carried[start:]))
        if not folds:
            total = len(trained | val | test)
            assert (len(val), len(test)) == (round(0.05 * total), round(0.1 * total))


def test_a_given_split_is_kept_and_its_reverses_carry_no_message():
    rows = [(0, 1, 0, 0), (1, 0, 0, 2), (2, 3, 0, 0), (2, 3, 0, 1), (0, 1, 1, 0), (3, 4, 1, 0)]
    src, dst, types, parts = np.int32(rows).T
    data = Dataset("given", src, dst, 5, edge_type=types, edge_split=np.int8(parts))
    links = Links(data)
    (split,) = links.splits(None, 0)
    feed = link_feed.LinkFeed(data, links, split, Settings(model="gcn").for_dataset(data), "cpu")
    assert [sorted(links.edge[ids]) for ids in (*split, feed._carriers)] == [[0, 4, 5], [2], [1], [4, 5]]
    with pytest.warns(UserWarning, match="no validation edges"):
        (split,) = Links(dataclasses.replace(data, edge_split=np.int8([0, 2, 0, 0, 0, 0]))).splits(None, 0)
    assert len(split.val) and len(split.test) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_negatives_are_uniform_over_what_is_not_known(kind):
    data = graph(kind, nodes=12, edges=150, clustered=False)  # so dense that some nodes are linked to all
    (linked, allowed), known = truth_of(data), Known(Links(data))
    relation, anchor = np.indices(linked.shape[:2]).reshape(2, -1)
    draws = known.draw(anchor, relation, 2000, np.random.default_rng(0))
    free = (allowed & ~linked).reshape(len(anchor), -1)
    np.testing.assert_array_equal(known.num_free(anchor, relation), free.sum(1))
    for row, is_free in zip(draws, free):
        assert set(row) == (set(np.flatnonzero(is_free)) or {-1})
        if is_free.any():
            np.testing.assert_allclose(np.bincount(row, minlength=12) / 2000, is_free / is_free.sum(), atol=0.05)
    assert kind == "typed" or not free.any(1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_are_filtered_and_ties_share_their_places(monkeypatch, kind, torch_device):
    monkeypatch.setattr(link, "_BLOCK", 1)  # many blocks
    data, rng = graph(kind), np.random.default_rng(0)
    (linked, allowed), links = truth_of(data), Links(data)
    vectors, relations = rng.integers(-1, 2, (60, 8)), rng.integers(1, 3, (len(linked), 8)) if kind == "typed" else None
    scores = np.einsum("ad,rd,bd->rab", vectors, np.ones((1, 8)) if relations is None else relations, vectors)
    tensors = (
        a if a is None else torch.tensor(a, dtype=torch.float32, device=torch_device) for a in (vectors, relations)
    )
    scorer, queries, expected = Scorer(*tensors), links.both_ways(), []
    for a, r, b in zip(*queries):
        rivals = scores[r, a, allowed[a] & ~linked[r, a]]
        expected.append(1 + (rivals > scores[r, a, b]).sum() + (rivals == scores[r, a, b]).sum() / 2)
    np.testing.assert_array_equal(scorer.ranks(queries, links, Known(links)), expected)
    listed = scorer.listed(queries.anchor, queries.relation, queries.answer[:, None])
    np.testing.assert_array_equal(listed[:, 0].cpu(), scores[queries.relation, queries.anchor, queries.answer])


@pytest.mark.parametrize("kind", ["plain", "typed"])
def test_a_random_graph_gives_chance(kind):
    """Anything that leaked from the held-out links, through messages or negatives, would show here."""
    data = graph(kind, nodes=300, edges=12000, clustered=False)
    result = train(data, Settings(task="link", epochs=20, hidden=32, dropout=0.0, negatives=4))
    assert result["metrics"]["roc_auc"] == pytest.approx(0.5, abs=0.04) and result["baselines"]["roc_auc"] == 0.5
    for metric in ("mrr", "hits@10"):
        assert result["metrics"][metric] == pytest.approx(result["baselines"][metric], rel=0.35)


@pytest.mark.parametrize(
    ("kind", "model"), [*(("plain", model) for model in NODE_MODELS), ("bipartite", "gcn"), ("typed", "rgcn")]
)
def test_links_are_learnt(kind, model):
    result = train(graph(kind, edges=700), Settings(task="link", **small(model, epochs=20, lr=0.03)))
    assert result["metric"] == ("mrr" if kind == "typed" else "roc_auc")
    assert result["metrics"]["roc_auc"] > 0.8 and result["metrics"]["mrr"] > 1.5 * result["baselines"]["mrr"]


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_are_the_best_unknown_links_by_the_mean_score(tmp_path, kind):
    data = graph(kind)
    train(data, Settings(task="link", hidden=8, epochs=1, folds=3), folder=tmp_path)
    (linked, allowed), scores = truth_of(data), 0
    for path in tmp_path.glob("fold-*/best.pt"):
        vectors, weights = np.float64(embed(path, data)), load_checkpoint(path)["weights"]
        scores += np.einsum("ad,rd,bd->rab", vectors, weights.get("relations", np.ones((1, 8))), vectors) / 3
    src, dst, types, found = best_links(tmp_path, data, 35)
    relation = 0 * src if types is None else types
    np.testing.assert_allclose(found, scores[relation, src, dst], atol=1e-5)
    np.testing.assert_allclose(score_links(tmp_path, data, src, dst, types), found, atol=1e-5)
    assert not linked[relation, src, dst].any()
    asked = itertools.product([0], range(data.num_left or 60)) if types is None else set(zip(data.edge_type, data.src))
    for r, a in asked:
        expected = np.sort(scores[r, a, allowed[a] & ~linked[r, a]])[::-1][:35]
        np.testing.assert_allclose(found[(src == a) & (relation == r)], expected, atol=1e-5)


@pytest.mark.emulate
def test_a_run_repeats_bit_for_bit_and_its_loss_falls(tmp_path):
    data, settings = graph("bipartite", nodes=24, edges=80), Settings(task="link", hidden=8, layers=1, epochs=3, lr=0.1)
    first, second = train(data, settings, folder=tmp_path), train(data, settings)
    assert (first["train_loss"], first["metrics"]) == (second["train_loss"], second["metrics"])
    assert first["train_loss"] < load_checkpoint(tmp_path / "latest.pt")["state"]["history"][0]["train_loss"]
    assert len(best_links(tmp_path, data, 1)[0]) == data.num_left


def test_a_large_test_set_is_ranked_on_a_sample_and_says_so(monkeypatch):
    monkeypatch.setattr(link_feed, "_FEWEST_RANKED", 5)
    monkeypatch.setattr(link_feed, "_SCORES_AT_THE_END", 1)
    with pytest.warns(UserWarning, match=r"a sample of 5 of the \d+ test links"):
        train(graph("plain"), Settings(task="link", hidden=8, epochs=1))


def test_rgcn_classifies_nodes_by_the_types_of_their_edges():
    data = graph("typed", nodes=120, clustered=False)
    labels = np.arange(120) % 3
    data = dataclasses.replace(data, labels=labels, edge_type=np.int32(labels[data.dst]), features=np.ones((120, 2)))
    assert train(data, Settings(**small("rgcn", epochs=30, lr=0.05, dropout=0.0)))["test_accuracy"] > 0.9
    with pytest.warns(UserWarning, match="gcn does not use the edge types"):
        train(data, Settings(**small("gcn", epochs=1)))
