"""Classification, multi-label and regression: their losses, metrics, baselines and predictions."""

import dataclasses
import warnings

import numpy as np
import pytest
import torch

import gnnops
from gnnops.data import Dataset
from gnnops.training import Settings, _tasks, embed, load_checkpoint, predict, train
from tests.training.support import communities, labelled, rings_and_stars, small, with_split

pytestmark = pytest.mark.usefixtures("no_plots")


def larger():
    return communities(nodes=300, edges=2500)


RUNS = {
    "whole": (larger, small("sage", epochs=30, lr=0.05)),
    "sampled": (larger, small("sage", epochs=15, lr=0.05, fanouts=(-1, -1), batch_size=80)),
    "graphs": (rings_and_stars, small("gin", epochs=25, lr=0.02, batch_size=8)),
}


def roc_auc(truth, scores):
    """The share of pairs of a positive and a negative that are in the right order."""
    return (np.sign(scores[truth == 1, None] - scores[truth == 0]).mean() + 1) / 2


def average_precision(truth, scores):
    return np.mean([truth[scores >= score].mean() for score in scores[truth == 1]])


def f1(truth, guess):
    return 2 * (truth * guess).sum() / (truth.sum() + guess.sum())


FORMULAS = {
    "multilabel": {
        "roc_auc": roc_auc,
        "average_precision": average_precision,
        "macro_f1": lambda truth, p: f1(truth, p > 0.5),
        "accuracy": lambda truth, p: (truth == (p > 0.5)).mean(),
    },
    "regress": {
        "rmse": lambda truth, p: np.sqrt(np.square(truth - p).mean()),
        "mae": lambda truth, p: np.abs(truth - p).mean(),
        "r2": lambda truth, p: 1 - np.square(truth - p).mean() / truth.var(),
    },
}


def over_known(formula, truth, predicted):
    columns = zip(np.float64(truth).T, np.float64(predicted).T)
    return np.mean([formula(t[~np.isnan(t)], p[~np.isnan(t)]) for t, p in columns])


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("task", FORMULAS)
def test_a_task_is_learnt_and_its_figures_are_those_of_its_predictions(tmp_path, task, run):
    make, options = RUNS[run]
    data = with_split(labelled(make(), task))
    result = train(data, Settings(**options), folder=tmp_path)
    assert (result["task"], result["metric"]) == (task, next(iter(FORMULAS[task])))
    assert "test_accuracy" not in result and result["metrics"].keys() == FORMULAS[task].keys()
    assert result["metrics"]["r2" if task == "regress" else "roc_auc"] > (0.6 if task == "regress" else 0.9)

    predicted = predict(tmp_path, dataclasses.replace(data, labels=None))[0]
    truth, seen = data.labels[data.test], data.labels[data.train]
    for metric, formula in FORMULAS[task].items():
        assert result["metrics"][metric] == pytest.approx(over_known(formula, truth, predicted[data.test]), rel=1e-3)
        guess = (np.nanmedian if metric == "mae" else np.nanmean)(seen, axis=0)
        expected = over_known(formula, truth, np.broadcast_to(guess, truth.shape))
        assert result["baselines"][metric] == pytest.approx(expected, rel=1e-5)
    chosen = result["metric"]
    assert (result["test_metric"], result["baseline"]) == (result["metrics"][chosen], result["baselines"][chosen])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", _tasks.TASKS)
def test_losses_match_their_formulas(task, weighted, torch_device):
    kind, data = _tasks.TASKS[task], labelled(communities(), task)
    targets, names = kind.read(data)
    targets = targets[np.r_[0:80:4, 0:30]]  # unbalanced
    made = kind(kind.fit(targets, names, weighted), torch_device)
    z = np.random.default_rng(0).normal(size=(len(targets), len(names)))
    if task == "classify":
        each = np.log(np.exp(z).sum(1)) - z[np.arange(len(z)), targets]
        expected = np.mean([each[targets == k].mean() for k in range(4)]) if weighted else each.mean()
    elif task == "multilabel":
        odds = (targets == 0).sum(0) / (targets == 1).sum(0) if weighted else 1
        expected = np.nanmean(odds * targets * np.logaddexp(0, -z) + (1 - targets) * np.logaddexp(0, z))
    else:
        expected = np.nanmean((z - (targets - np.nanmean(targets, 0)) / np.nanstd(targets, 0)) ** 2)
    outputs = torch.tensor(z, dtype=torch.float32, device=torch_device, requires_grad=True)
    loss = made.loss(outputs, made.goal(targets)) / len(targets)
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    if task != "classify":
        np.testing.assert_array_equal(outputs.grad.cpu() == 0, np.isnan(targets))


@pytest.mark.parametrize("task", FORMULAS)
def test_test_targets_affect_nothing_but_the_test_score(task):
    data = with_split(labelled(communities(), task))
    wrong = data.labels.copy()
    wrong[data.test] = 1 - wrong[data.test]
    with warnings.catch_warnings(action="ignore"):
        honest, misled = (train(d, Settings(**small("gcn"))) for d in (data, dataclasses.replace(data, labels=wrong)))
    assert all(honest[key] == misled[key] for key in ("best_epoch", "val_metric", "train_loss"))
    assert honest["test_metric"] != misled["test_metric"]


def rare_class(name_first=False):
    """One node in ten is positive, and its features hint at it."""
    data = communities(nodes=400, edges=800)
    positive = np.random.default_rng(2).random(400) < 0.1
    features = data.features + np.float32(0.35) * positive[:, None]
    return with_split(dataclasses.replace(data, features=features, labels=np.int64(positive != name_first)))


@pytest.mark.parametrize("name_first", [False, True])
def test_a_rare_class_is_judged_by_roc_auc_and_can_be_weighted(tmp_path, name_first):
    data, rare, options = rare_class(name_first), int(not name_first), small("sage", epochs=15, lr=0.03)
    with pytest.warns(UserWarning, match="hardly better than a constant guess; see --class-weights"):
        plain = train(data, Settings(**options), folder=tmp_path / "plain")
    history = load_checkpoint(tmp_path / "plain" / "latest.pt")["state"]["history"]
    assert plain["metric"] == "roc_auc" and plain["val_metric"] == max(row["val_roc_auc"] for row in history)
    truth, p = data.labels[data.test] == rare, predict(tmp_path / "plain", data)[0][data.test, rare]
    assert plain["test_metric"] == pytest.approx(roc_auc(truth, p)) and plain["baseline"] == 0.5
    assert plain["metrics"]["average_precision"] == pytest.approx(average_precision(truth, p))
    assert plain["baselines"]["accuracy"] == 1 - truth.mean() and plain["test_accuracy"] == plain["metrics"]["accuracy"]

    weighted = train(data, Settings(**options, class_weights=True), folder=tmp_path / "weighted")
    guess = predict(tmp_path / "weighted", data)[0][data.test].argmax(1) == rare
    assert guess[truth].mean() > 0.3
    assert weighted["metrics"]["macro_f1"] == pytest.approx((f1(truth, guess) + f1(~truth, ~guess)) / 2)


def test_the_metric_picks_the_epoch_and_an_error_is_best_when_least(tmp_path):
    settings = Settings(**small("sage", epochs=12, lr=0.3, metric="MAE"))
    result = train(labelled(communities(), "regress"), settings, folder=tmp_path)
    errors = [row["val_mae"] for row in load_checkpoint(tmp_path / "latest.pt")["state"]["history"]]
    assert (result["best_epoch"], result["val_metric"]) == (np.argmin(errors) + 1, min(errors))


@pytest.mark.parametrize("task", _tasks.TASKS)
def test_a_model_that_learns_nothing_is_called_out(task):
    class Constant(torch.nn.Linear):
        def forward(self, x, graph):
            return 0 * super().forward(x) + 1

    with pytest.warns(UserWarning, match="does not beat the baseline of a constant guess"):
        train(labelled(communities(), task), Settings(epochs=1), make_model=Constant)


def test_the_baseline_is_the_test_sets_largest_class_even_if_training_is_balanced():
    data = dataclasses.replace(communities(), train=np.arange(40), val=np.arange(40, 60), test=np.r_[60, 63:80:4])
    assert train(data, Settings(**small("gcn", epochs=1)))["baseline"] == 5 / 6


def test_a_metric_that_the_split_cannot_define_is_null_and_said(tmp_path):
    data = with_split(dataclasses.replace(communities(), labels=np.int64(np.arange(80) < 6)))
    with pytest.warns(UserWarning, match="roc_auc is undefined") as caught:
        result = train(data, Settings(**small("gcn")), folder=tmp_path)
    assert len(caught) == 2 and result["test_metric"] is result["val_metric"] is None
    assert "NaN" not in (tmp_path / "result.json").read_text() + (tmp_path / "log.json").read_text()


def test_folds_average_every_figure():
    result = train(labelled(rings_and_stars(), "regress"), Settings(**small("gin", folds=3, epochs=2)))
    each = [fold["test_metric"] for fold in result["folds"]]
    assert (result["test_metric"], result["test_metric_std"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert result["metrics"]["mae"] == pytest.approx(np.mean([fold["metrics"]["mae"] for fold in result["folds"]]))


@pytest.mark.parametrize(
    ("labels", "names", "advice"),
    [
        (np.arange(80) // 2, tuple(range(100, 140)), "40 classes, among 80 examples; .* --task regress"),
        (np.arange(80) % 2, ("x", "x|y|z"), r"such as 'x\|y\|z'; .* --task multilabel"),
    ],
)
def test_labels_that_may_be_no_classes_get_a_note(labels, names, advice):
    data = dataclasses.replace(communities(), labels=labels, class_names=names)
    with pytest.warns(UserWarning, match=advice):
        assert Settings().for_dataset(data).task == "classify"
    with warnings.catch_warnings(action="error"):
        Settings(task="classify").for_dataset(data)
        Settings().for_dataset(communities())


def test_whole_numbers_that_were_read_as_classes_can_be_regressed():
    data = dataclasses.replace(communities(), labels=np.array([2, -1, 0]), class_names=(-5, 10, 700))
    np.testing.assert_array_equal(_tasks.Regress.read(data)[0], [[700], [np.nan], [-5]])
    with pytest.raises(ValueError, match="regress needs numbers, but communities has the label 'low'"):
        _tasks.Regress.read(dataclasses.replace(data, class_names=("low", "mid", "top")))


@pytest.mark.parametrize(
    ("have", "want", "message"),
    [("regress", "classify", "one class per example"), ("classify", "multilabel", "a column of 0, 1 or NaN")],
)
def test_labels_that_do_not_suit_the_task_are_refused(have, want, message):
    with pytest.raises(ValueError, match=message):
        train(labelled(communities(), have), Settings(task=want))


def test_your_own_model_regresses_and_embeds(tmp_path):
    class Own(torch.nn.Module):
        def __init__(self, features, outputs):
            super().__init__()
            self.first, self.last = torch.nn.Linear(features, 8), torch.nn.Linear(8, outputs)

        def embed(self, x, graph):
            return self.first(x) + gnnops.spmm(graph, self.first(x), reduce="mean")

        def forward(self, x, graph):
            return self.last(self.embed(x, graph))

    data = labelled(larger(), "regress")
    assert train(data, Settings(epochs=30, lr=0.05), folder=tmp_path, make_model=Own)["metrics"]["r2"] > 0.4
    assert embed(tmp_path, data, make_model=Own).shape == (300, 8)


@pytest.mark.parametrize("run", RUNS)
def test_embeddings_are_what_the_last_layer_reads(tmp_path, run):
    make, options = RUNS[run]
    data = with_split(make())
    train(data, Settings(**options | {"epochs": 3}), folder=tmp_path)
    vectors = np.float64(embed(tmp_path, data))
    w = {name: value.double().numpy() for name, value in load_checkpoint(tmp_path / "best.pt")["weights"].items()}
    if run == "graphs":
        logits = vectors @ w["head.3.weight"].T + w["head.3.bias"]
    else:
        means = np.zeros_like(vectors)
        np.add.at(means, data.dst, vectors[data.src] / np.bincount(data.dst)[data.dst, None])
        logits = means @ w["convs.1.lin_l.weight"].T + w["convs.1.lin_l.bias"] + vectors @ w["convs.1.lin_r.weight"].T
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(predict(tmp_path, data)[0], expected, atol=1e-5)


def test_the_default_graph_model_learns_a_faint_signal_in_large_graphs():
    """Six classes of rings differ only in the shares of three kinds of node. Unscaled sums leave the loss near ln 6."""
    count, size, rng = 240, 200, np.random.default_rng(0)
    labels, nodes = np.arange(count) % 6, np.arange(count * size)
    angles = labels[nodes // size, None] * np.pi / 3 + np.arange(3) * 2 * np.pi / 3
    kinds = (0.15 * np.cos(angles) + rng.gumbel(size=angles.shape)).argmax(1)
    following, starts = nodes // size * size + (nodes + 1) % size, np.arange(count + 1) * size
    data = Dataset(
        "rings", nodes, following, len(nodes), None, np.eye(3)[kinds], labels, node_ptr=starts, edge_ptr=starts
    )
    result = train(with_split(data), Settings(epochs=12))
    assert result["train_loss"] < np.log(6) - 0.2 and result["test_accuracy"] > 0.3
