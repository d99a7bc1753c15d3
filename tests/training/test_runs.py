import contextlib
import dataclasses
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gnnops.data import load
from gnnops.training import NodeClassifier, Settings, load_checkpoint, predict, train
from gnnops.training._inputs import splits
from gnnops.training._run import replay as _replay
from tests.datasets import data_path
from tests.training.support import NODE_MODELS, command, communities, labelled, result_of, rings_and_stars, small


def history(folder):
    return json.loads((folder / "log.json").read_text())["history"]


@pytest.fixture(scope="module")
def cora():
    return load(data_path("planetoid/ind.cora"))


@pytest.mark.parametrize("model", ["gcn", "GAT"])
def test_the_command_trains_on_cora(model, torch_device):
    result = result_of("train", "--data", data_path("planetoid/ind.cora"), "--model", model)
    assert result["test_accuracy"] > 0.795  # one seed; benchmarks/accuracy.py has the mean of five
    assert (result["backend"], result["processes"]) == (torch_device.type, 1)
    assert 0 < result["train_loss"] < 1 and result["seconds_per_epoch"] > 0
    assert result["peak_memory_bytes"] > 10**7


def test_sampled_sage_learns_cora(cora):
    result = train(cora, Settings(model="sage", fanouts=(10, 5), batch_size=64, epochs=30))
    assert result["test_accuracy"] > 0.77


def test_gin_learns_mutag_with_folds():
    options = ["--folds", 3, "--epochs", 20, "--hidden", 16, "--batch-size", 16]
    result = result_of("train", "--data", data_path("tu/MUTAG.zip"), *options)
    assert result["model"] == "gin" and result["test_accuracy"] > 0.7  # the larger class is 66%
    assert result["test_accuracy"] == pytest.approx(np.mean([fold["test_accuracy"] for fold in result["folds"]]))


@pytest.mark.parametrize("batches", [{}, {"fanouts": (4, 4), "max_edges": 400, "half": True}])
@pytest.mark.parametrize("model", NODE_MODELS)
def test_every_node_model_learns(model, batches):
    settings = Settings(**small(model, epochs=15, lr=0.05, dropout=0.1), **batches)
    assert train(communities(), settings)["test_accuracy"] > 0.7  # chance is 25%


@pytest.mark.parametrize("model", ["gin", "gcn"])
def test_graph_models_learn_from_degrees(model):
    settings = Settings(**small(model, epochs=15, folds=3, max_nodes=40, dropout=0.0, lr=0.02))
    assert train(rings_and_stars(), settings)["test_accuracy"] > 0.9


@pytest.mark.parametrize(("data", "model"), [(communities(), "gcn"), (rings_and_stars(), "gin")])
def test_test_labels_affect_nothing_but_the_test_score(data, model):
    ids = np.arange(len(data.labels))
    data = dataclasses.replace(data, train=ids[::3], val=ids[1::3], test=ids[2::3])
    wrong = np.where(ids % 3 == 2, (data.labels + 1) % data.num_classes, data.labels)
    settings = Settings(**small(model, epochs=12))
    honest, misled = train(data, settings), train(dataclasses.replace(data, labels=wrong), settings)
    for key in ("best_epoch", "val_loss", "train_loss"):
        assert honest[key] == misled[key]
    assert honest["test_loss"] != misled["test_loss"]


def test_a_run_depends_on_its_seed_alone_and_leaves_the_random_state():
    before = torch.get_rng_state()
    first = train(communities(), Settings(**small("gat")))["train_loss"]
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert train(communities(), Settings(**small("gat")))["train_loss"] == first
    assert train(communities(), Settings(**small("gat", seed=1)))["train_loss"] != first


def test_flow_reverses_the_edges():
    data = communities()
    against = train(data, Settings(**small("gcn", flow="target_to_source")))["train_loss"]
    flipped = dataclasses.replace(data, src=data.dst, dst=data.src)
    assert against == train(flipped, Settings(**small("gcn")))["train_loss"]
    assert against != train(data, Settings(**small("gcn")))["train_loss"]


def test_records_of_a_run_that_stops_early(tmp_path):
    options = small("gcn", epochs=500, lr=0.2, patience=3, schedule="step", lr_step=2, lr_decay=0.9)
    result = train(communities(), Settings(**options), folder=tmp_path, profile=True)
    rows = history(tmp_path)
    best = max(rows, key=lambda row: (row["val_accuracy"], -row["val_loss"]))
    assert result["best_epoch"] == best["epoch"] == len(rows) - 3 == load_checkpoint(tmp_path / "best.pt")["epoch"]
    assert result["test_accuracy"] == best["test_accuracy"]
    assert [row["lr"] for row in rows[:4]] == pytest.approx([0.2, 0.2, 0.18, 0.18])
    events = EventAccumulator(str(tmp_path)).Reload()
    for key in ("train_loss", "train_accuracy", "val_accuracy", "test_accuracy"):
        assert [event.value for event in events.Scalars(key)] == pytest.approx([row[key] for row in rows])
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "result.json").read_text())["test_accuracy"] == result["test_accuracy"]
    assert result["profile"][0]["cpu_seconds"] > 0
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_the_rate_and_the_average_follow_their_formulas(tmp_path):
    """A reference loop in plain PyTorch, in which the rate halves each epoch."""
    data = communities()
    data = dataclasses.replace(data, train=np.arange(40), val=np.arange(40, 60), test=np.arange(60, 80))
    made = []

    def make_model(features, classes):
        torch.manual_seed(5)
        made.append(NodeClassifier("sage", features, 8, classes, dropout=0.0))
        return made[-1]

    options = {"model": "sage", "epochs": 3, "ema": 0.2, "schedule": "step", "lr_step": 1, "lr": 0.1}
    train(data, Settings(**options), folder=tmp_path, make_model=make_model, device="cpu")
    model, average = make_model(16, 4), None
    optimizer = torch.optim.Adam(model.parameters(), weight_decay=5e-4)
    for rate, decay in ((0.1, 0), (0.05, 2 / 11), (0.025, 0.2)):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        logits = model(torch.tensor(data.features), data.graph())[:40]
        torch.nn.functional.cross_entropy(logits, torch.tensor(data.labels[:40])).backward()
        optimizer.step()
        now = {name: value.clone() for name, value in model.state_dict().items()}
        average = {name: decay * (average or now)[name] + (1 - decay) * now[name] for name in now}
    saved = load_checkpoint(tmp_path / "latest.pt")
    torch.testing.assert_close(saved["state"]["model"], now, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(saved["weights"], average, atol=1e-4, rtol=1e-4)
    assert predict(tmp_path, data, make_model=make_model)[0].shape == (80, 4)


@pytest.mark.parametrize("model", ["GCN", "GAT"])
def test_all_of_fusegnns_modes_train_on_cora(cora, model):
    for mode in ("geo", "ref", "gas", "gar"):
        result = train(cora, Settings(model=model, mode=mode, epochs=20, lr=0.05, dropout=0.0, hidden=16))
        assert result["test_accuracy"] > 0.6, mode


def test_fusegnns_flags_and_settings(tmp_path):
    flags = ["--data", "Cora", "--data_path", data_path("planetoid"), "--model", "GAT", "--mode", "gar"]
    flags += ["--max_iter", 2, "--flow", "target_to_source", "--log_dir", tmp_path]
    (tmp_path / "run-1").mkdir()
    settings = result_of("train", *flags)["settings"]
    expected = {"hidden": 64, "heads": 1, "dropout": 0.6, "weight_decay": 5e-4, "lr": 0.005, "epochs": 2}
    assert {name: settings[name] for name in expected} == expected
    assert len(history(tmp_path / "run-2")) == 2


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("citeseer", "gcn", (16, 0.5, 4e-4, 0.01)),
        ("Reddit", "gcn", (128, 0.5, 1e-5, 0.01)),
        ("PubMed", "gat", (64, 0.6, 1e-3, 0.01)),
        ("reddit", "gat", (128, 0.5, 1e-3, 0.01)),
    ],
)
def test_fusegnns_settings_follow_the_data(name, model, expected):
    s = Settings(model=model, mode="gas").for_dataset(dataclasses.replace(communities(), name=name))
    assert (s.hidden, s.dropout, s.weight_decay, s.lr) == expected


def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    train(communities(), Settings(**small("gcn")), progress=True)
    assert "4/4" in capsys.readouterr().err


def test_the_default_run_needs_no_data_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = command("train", "--epochs", 20, "--profile")
    assert status == 0 and "gcn on karate: test accuracy" in out and "CPU ms" in out
    assert "epoch/s" not in out + err and "\r" not in err  # no bar, since neither is a terminal
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model gin", "for node classification, found 'gin'"),
        ("--epochs 0", "epochs must be from 1"),
        ("--seed -1", "seed must be from 0"),
        ("--dropout 1", "dropout must be at least 0 and below 1"),
        ("--lr nan", "lr must be positive"),
        ("--lr 1e30 --model sage --hidden 16", "lower the learning rate"),
        ("--heads 2", "gcn has no attention"),
        ("--lr-step 5", "the schedule is constant"),
        ("--folds 2", "folds must be from 3"),
        ("--folds 35", "35 folds need as many labelled examples"),
        ("--fanouts 5,5 --layers 3", "each of 3 layers, found 2"),
        ("--fanouts 5,x", "expected counts"),
        ("--task cluster", "task must be one of classify, multilabel, regress, link"),
        ("--metric rmse", "metric must be one of accuracy, macro_f1, roc_auc, average_precision for classify"),
        ("--negatives 3", "only link prediction draws negatives"),
        ("--pooling mean", "only a collection's graphs are pooled"),
        ("--norm group", "norm must be one of"),
        ("--model rgcn", "rgcn needs edges with types"),
        ("--mode gar --residual", "fixed layers"),
        ("--task link --fanouts 5,5", "encodes the whole graph"),
        ("--task link --class-weights", "link has no classes"),
        ("--task link --batch-size 500", "batch_size must be below the 66 training links"),
        ("--task link --cuda-graph", "cuda_graph needs"),
        ("--half", "give fanouts or batch_size"),
        ("--hidden 2000000000 --model transformer --heads 100000 --device cpu", "not enough memory"),
        ("--mode fast", "mode must be one of"),
        ("--mode gar --model sage", "gcn or gat"),
        ("--mode gar --batch-size 8", "whole graph"),
        ("--device tpu", "device must be cpu"),
        ("--gpus 99", "device is cuda:99"),
        ("--gpus 0,1", "torchrun"),
        ("--cuda-graph --device cpu", "cuda_graph needs"),
        ("--resume", "needs the run's folder"),
        ("--save-every 5", "needs the run's folder"),
    ],
)
def test_bad_flags_exit_with_one_message(flags, message):
    status, out, err = command("train", *flags.split())
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "has none"),
        ({"labels": np.r_[np.inf, np.linspace(0, 1, 79)]}, "finite targets"),
        ({"labels": np.r_[0, 1, np.full(78, -1)]}, "at least 3 labelled"),
        ({"labels": np.r_[-1, np.full(79, 2)]}, "at least two classes"),
        ({"train": np.arange(9), "val": np.arange(9, 20), "test": np.arange(0)}, "the test split"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        train(dataclasses.replace(communities(), **changes))


def test_a_split_without_validation_keeps_its_test_set():
    data = dataclasses.replace(communities(), train=np.arange(20, 80), test=np.arange(20))
    with pytest.warns(UserWarning, match="a fifth of its training set"):
        (split,) = splits.choose_splits(data, data.labels, None, 0)
    assert split.test.tolist() == list(range(20)) and sorted([*split.train, *split.val]) == list(range(20, 80))
    assert np.bincount(data.labels[split.val]).tolist() == [3, 3, 3, 3]


def test_settings_that_would_go_unused_are_refused():
    with pytest.raises(ValueError, match="half needs dense features"):
        train(dataclasses.replace(communities(), features=None), Settings(half=True, batch_size=8))
    with pytest.raises(ValueError, match="hidden cannot be used here: make_model"):
        train(communities(), Settings(hidden=8), make_model=torch.nn.Linear)


def test_nan_that_reaches_only_validation_nodes_stops_the_run():
    data = communities()
    data = dataclasses.replace(data, train=np.arange(40), val=np.arange(40, 60), test=np.arange(60, 80))
    data.features[50] = np.nan
    with pytest.raises(ValueError, match="row 50 of the features"):
        train(data, Settings(**small("gcn", fanouts=(0, 0))))


def test_unused_edge_weights_are_mentioned():
    with pytest.warns(UserWarning, match="gat does not use the edge weights"):
        train(communities(weighted=True), Settings(**small("gat", epochs=1)))


def test_replay_takes_exactly_one_step_for_each_call(monkeypatch):
    """With stand-ins for CUDA's streams and graphs: a captured step is recorded, not run."""
    log = []

    class StandIn:
        def wait_stream(self, other):
            pass

        def replay(self):
            log.append("replay")

    @contextlib.contextmanager
    def capture(graph, stream):
        yield
        log[-1] = "capture"

    for name in ("Stream", "CUDAGraph", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, StandIn)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    step = _replay.ReplayedStep(lambda: log.append("eager") or len(log))
    assert [step() for _ in range(5)] == [1, 2, 3, 4, 4]
    assert log == ["eager", "eager", "eager", "capture", "replay", "replay"]


@pytest.mark.parametrize(("model", "task"), [("gcn", "classify"), ("gat", "multilabel"), ("sage", "regress")])
def test_a_replayed_run_equals_an_eager_one(model, task, torch_device):
    if torch_device.type != "cuda":
        pytest.skip("needs a GPU")
    data, settings = labelled(communities(), task), Settings(**small(model, epochs=12, schedule="step", lr_step=3))
    eager, replayed = (train(data, settings, cuda_graph=flag) for flag in (False, True))
    assert replayed["train_loss"] == pytest.approx(eager["train_loss"], abs=1e-4)


@pytest.mark.parametrize("supervised", ["0", "1"])
def test_the_bgrl_example(capsys, supervised):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bgrl.py"))
    example["main"](["--epochs", "80", "--width", "8", "--supervised", supervised])
    result = json.loads(capsys.readouterr().out)
    assert result["last_loss"] < 0.8 * result["first_loss"]
    assert result["test_accuracy"] > 0.7
