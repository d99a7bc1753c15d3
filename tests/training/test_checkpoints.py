import csv
import dataclasses
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gnnops.training import Settings, load_checkpoint, predict, train
from gnnops.training._inputs import record
from tests.training.support import (
    assert_same_run,
    at_step,
    command,
    communities,
    labelled,
    result_of,
    rings_and_stars,
    small,
)

VERSION_1 = Path(__file__).parent / "version_1"


pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def ctrl_c():
    """A background job may start with SIGINT or SIGHUP ignored, and training then leaves them so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler), signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, inherited[0])
    signal.signal(signal.SIGHUP, inherited[1])


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(
    ("data", "options", "step", "number"),
    [
        (communities(), small("gat", epochs=7, ema=0.9, schedule="step", lr_step=2), 3, signal.SIGINT),
        (communities(), small("gcn", epochs=3), 3, signal.SIGTERM),
        (communities(), small("sage", fanouts=(3, 3), batch_size=16), 5, signal.SIGTERM),
        (communities(), small("gcn", fanouts=(3, 3), max_nodes=50), 1, signal.SIGINT),
        (rings_and_stars(), small("gin", epochs=2, folds=3, batch_size=4, ema=0.5), 8, signal.SIGINT),
        (labelled(communities(), "regress"), small("sage", preprocess=True, folds=3, epochs=2), 3, signal.SIGHUP),
        (labelled(rings_and_stars(), "multilabel"), small("gin", folds=3, epochs=2), 2, signal.SIGTERM),
        (communities(), small("gcn", task="link", epochs=3), 6, signal.SIGHUP),
    ],
)
def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, data, options, step, number):
    unbroken = train(data, Settings(**options), folder=tmp_path / "unbroken")
    handler = signal.getsignal(number)
    at_step(monkeypatch, step, lambda: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit) as stopped:
        train(data, Settings(**options), folder=tmp_path / "broken")
    assert number == signal.SIGINT or stopped.value.code == 128 + number
    assert signal.getsignal(number) == handler
    resumed = train(data, folder=tmp_path / "broken", resume=True)
    assert_same_run(tmp_path / "unbroken", tmp_path / "broken")
    assert resumed["test_loss"] == unbroken["test_loss"]


def test_a_crash_costs_only_the_epochs_since_the_last_save(tmp_path, monkeypatch):
    settings = Settings(**small("gcn", epochs=8))
    train(communities(), settings, folder=tmp_path / "unbroken")
    at_step(monkeypatch, 6, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(communities(), settings, folder=tmp_path / "broken", save_every=3)
    assert load_checkpoint(tmp_path / "broken" / "latest.pt")["epoch"] == 3
    train(communities(), folder=tmp_path / "broken", resume=True)
    assert_same_run(tmp_path / "unbroken", tmp_path / "broken")
    events = EventAccumulator(str(tmp_path / "broken")).Reload().Scalars("train_loss")
    assert [event.step for event in events] == list(range(1, 9))


@pytest.mark.host_only
def test_a_kill_during_a_save_leaves_the_previous_checkpoint(tmp_path):
    result_of("train", "--epochs", 6, "--out", tmp_path / "unbroken")
    result_of("train", "--epochs", 2, "--out", tmp_path / "killed")
    code = """
import os, signal, sys, torch
from gnnops._cli import main

def die_half_way(content, file):
    file.write(b"PK half of a checkpoint")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)

torch.save = die_half_way
main(["train", "--epochs", "6", "--device", "cpu", "--resume", sys.argv[1]])
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "killed"]).returncode == -signal.SIGKILL
    assert list((tmp_path / "killed").glob(".*.partial"))
    result_of("train", "--epochs", 6, "--out", tmp_path / "killed", "--resume")
    assert_same_run(tmp_path / "unbroken", tmp_path / "killed")
    assert not list((tmp_path / "killed").glob(".*"))  # neither half a checkpoint nor the lock


def test_a_run_is_neither_overwritten_nor_continued_differently(tmp_path):
    data, settings = communities(), Settings(**small("gcn"))
    with pytest.raises(ValueError, match=r"holds no latest\.pt"):
        train(data, settings, folder=tmp_path, resume=True)
    train(data, settings, folder=tmp_path)
    saved = (tmp_path / "latest.pt").read_bytes()
    with pytest.raises(ValueError, match="already holds a run"):
        train(data, settings, folder=tmp_path)
    with pytest.raises(ValueError, match=r"with lr 0\.5: the run was started with 0\.01"):
        train(data, dataclasses.replace(settings, lr=0.5), folder=tmp_path, resume=True)
    with pytest.raises(ValueError, match="has already run 4"):
        train(data, dataclasses.replace(settings, epochs=2), folder=tmp_path, resume=True)
    for name in ("src", "features", "labels"):
        with pytest.raises(ValueError, match="the data differ"):
            train(dataclasses.replace(data, **{name: getattr(data, name)[::-1]}), folder=tmp_path, resume=True)
    assert (tmp_path / "latest.pt").read_bytes() == saved


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_foreign_checkpoints_are_refused_and_run_nothing(tmp_path):
    good, path = load_checkpoint(VERSION_1 / "best.pt"), tmp_path / "x.pt"
    cases = [
        (good | {"notes": MakesAFolder(tmp_path / "made")}, "only tensors and plain values"),
        (good | {"version": 4}, "format version 4"),
        (good | {"weights": None}, "lacks 'weights'"),
        (good | {"data": {}}, "lacks 'data"),
        (good["weights"], "no format mark"),
    ]
    for content, message in cases:
        torch.save(content, path)
        with pytest.raises(ValueError, match=message):
            load_checkpoint(path)
    assert not (tmp_path / "made").exists()
    path.write_bytes((VERSION_1 / "best.pt").read_bytes()[:-200])
    status, _, err = command("predict", path, "--out", tmp_path / "p.csv")
    assert status == 2 and "is damaged" in err
    assert not (tmp_path / "p.csv").exists()


def test_predictions_are_the_best_epochs_and_average_over_checkpoints(tmp_path):
    data = dataclasses.replace(communities(), train=np.arange(40), val=np.arange(40, 60), test=np.arange(60, 80))
    folders, singles = [tmp_path / "gcn", tmp_path / "gat"], []
    for folder in folders:
        result = train(data, Settings(**small(folder.name, epochs=15, lr=0.3)), folder=folder)
        singles.append(predict(folder, dataclasses.replace(data, labels=None))[0])
        loss = -np.log(singles[-1][data.test, data.labels[data.test]]).mean()
        assert loss == pytest.approx(result["test_loss"], abs=1e-5)
    mean, classes = predict(folders, data)
    np.testing.assert_allclose(mean, np.mean(singles, axis=0), atol=1e-6)
    assert classes == ["0", "1", "2", "3"]
    with pytest.raises(ValueError, match="no model here samples"):
        predict(folders, data, samplings=2)
    with pytest.raises(ValueError, match="trained on 16 features, but communities has 8"):
        predict(folders, dataclasses.replace(data, features=data.features[:, :8]))
    with pytest.raises(ValueError, match="classifies nodes"):
        predict(folders, rings_and_stars())


def test_features_are_found_by_name(tmp_path):
    data = dataclasses.replace(communities(), feature_names=tuple("abcdefghijklmnop"))
    train(data, Settings(**small("gcn")), folder=tmp_path)
    order = np.random.default_rng(0).permutation(16)
    names = tuple(data.feature_names[column] for column in order)
    shuffled = dataclasses.replace(data, features=data.features[:, order], feature_names=names)
    np.testing.assert_allclose(predict(tmp_path, shuffled)[0], predict(tmp_path, data)[0], atol=1e-6)
    with pytest.raises(ValueError, match="a feature named 'p', which communities lacks"):
        predict(tmp_path, dataclasses.replace(data, feature_names=tuple("abcdefghijklmnoz")))


def test_a_node_over_the_budget_does_not_cost_the_run(tmp_path):
    data = communities()
    with pytest.warns(UserWarning, match="a batch to itself") as caught:
        train(data, Settings(**small("sage", epochs=1, fanouts=(-1, -1), max_edges=40)), folder=tmp_path / "budget")
        budgeted = predict(tmp_path / "budget", data)[0]
    assert len(caught) == 2
    saved = load_checkpoint(tmp_path / "budget" / "best.pt")
    saved["settings"] |= {"max_edges": None, "fanouts": None}
    torch.save(saved, tmp_path / "whole.pt")
    np.testing.assert_allclose(budgeted, predict(tmp_path / "whole.pt", data)[0], atol=1e-5)


def test_a_stopped_run_with_folds_names_the_folder_to_resume(tmp_path, monkeypatch):
    at_step(monkeypatch, 4, lambda: signal.raise_signal(signal.SIGTERM))
    status, _, err = command("train", "--folds", 3, "--epochs", 2, "--out", tmp_path)
    assert status == 143 and f"saved in {tmp_path};" in err
    status, _, err = command("train", "--resume", tmp_path / "fold-2")
    assert status == 2 and f"give the run's folder, {tmp_path.resolve()}" in err


def test_one_changed_value_among_millions_is_noticed():
    features = np.zeros((3000, 1000), np.float32)
    before, features[1, 1] = record.checksum(features), 1
    assert record.checksum(features) != before


def test_a_run_may_be_named_after_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result_of("train", "--data", "karate", "--epochs", 1, "--out", "karate")
    assert result_of("train", "--resume", "karate", "--epochs", 2)["epochs"] == 2
    assert result_of("predict", "karate")["rows"] == 34


def test_a_run_finds_its_data_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v2").mkdir()
    Path("edges.txt").write_text("0 1\n")
    Path("v2/edges.txt").write_text("".join(f"{i} {i + 1}\n" for i in range(9)))
    np.save("y.npy", np.arange(10) % 2)
    data = "--data-path", "v2", "--data", "edges.txt", "--labels", "y.npy"
    result_of("train", *data, "--undirected", "--epochs", 1, "--out", "run")
    assert result_of("predict", "run", "--out", "p.csv")["rows"] == 10


def test_a_model_without_features_predicts_only_its_own_graph(tmp_path):
    data = dataclasses.replace(communities(), features=None)
    train(data, Settings(**small("gcn")), folder=tmp_path)
    assert predict(tmp_path, data)[0].shape == (80, 4)
    with pytest.raises(ValueError, match="fits no other graph"):
        predict(tmp_path, dataclasses.replace(data, src=data.src[::-1]))


def test_more_samplings_come_closer_to_the_whole_graph(tmp_path):
    data = communities()
    train(data, Settings(**small("sage", fanouts=(2, 2))), folder=tmp_path)
    exact = predict(tmp_path, data, fanouts=(-1, -1))[0]
    one, many = (np.abs(predict(tmp_path, data, samplings=n)[0] - exact).mean() for n in (1, 25))
    assert many < one / 2


def test_graph_predictions_use_trainings_degree_features(tmp_path):
    train(rings_and_stars(), Settings(**small("gin", folds=3, epochs=2)), folder=tmp_path)
    every = predict(tmp_path, rings_and_stars())[0]
    folds = [predict(tmp_path / f"fold-{k}" / "best.pt", rings_and_stars(4))[0] for k in (1, 2, 3)]
    np.testing.assert_allclose(np.mean(folds, axis=0), every[:4], atol=1e-6)  # these four have smaller degrees


def test_tables_carry_the_users_ids_and_no_formulas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = ["=1+1", "@ann", "+44", "-x", "007", "Zoë", "'tis", "-5"]
    Path("edges.csv").write_text("source,target\n" + "".join(f"{a},{b}\n" for a, b in zip(ids, ids[1:] + ids)))
    Path("labels.csv").write_text("id,label\n" + "".join(f"{a},{'=A1' if i < 4 else 'b'}\n" for i, a in enumerate(ids)))
    result_of("train", "--data", "edges.csv", "--labels", "labels.csv", "--epochs", 3, "--out", "run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    assert result_of("predict", "../run")["rows"] == 8
    header, *rows = csv.reader(Path("predictions.csv").read_text("utf-8").splitlines())
    assert header == ["node", "prediction", "p(=A1)", "p(b)"]
    assert {row[0] for row in rows} == {"'=1+1", "'@ann", "'+44", "'-x", "007", "Zoë", "''tis", "-5"}
    assert all(row[1] == ("'=A1" if float(row[2]) >= float(row[3]) else "b") for row in rows)
    status, _, err = command("predict", "../run")
    assert status == 2 and "--overwrite" in err
    assert command("predict", "../run", "--overwrite")[0] == 0

    result_of("predict", "../run/best.pt", "--out", "p.json")
    exact = json.loads(Path("p.json").read_text())["predictions"]
    assert [row["node"] for row in exact] == [row[0].removeprefix("'") for row in rows]
