"""What earlier versions stored. The commit that introduced a format wrote its fixtures: never make them again.

version_1/ is a whole-graph run. version_1_runs/ has a sampled run on a table with words, large numbers and a rare
class, and a run with folds on graphs with edge labels: today's defaults would treat each of those differently.
version_2_runs/ has a regression on a table with words and gaps, and a model of typed links. Its other runs are on
data that is now read otherwise, or refused: a category Na and labels of -1, 0 and 1; a GML file whose edges have
values; a test set and a feature that leak; Unix times, which it rounded to float32; tags that stand between
blanks, in one order and in both; Parquet's dates; and igraph's names.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gnnops
from gnnops.data import load
from gnnops.training import Settings, train
from tests.training.support import refusal_of, result_of

HERE = Path(__file__).parent
RUNS = [f"version_1_runs/{name}" for name in ("sampled", "graphs")]
RUNS += [f"version_2_runs/{name}" for name in ("regress", "links", "folds", "featureless", "leaking", "times")]
RUNS += [f"version_2_runs/{name}" for name in ("phrases", "phrases_in_any_order", "dates", "igraph")]
pytestmark = pytest.mark.usefixtures("no_plots")


def read(path):
    return json.loads(Path(path).read_text())


def assert_holds(new, old, where="the top", rel=1e-4):
    """Everything in `old` is in `new`, apart from the time and memory taken."""
    if isinstance(old, dict):
        for key in old.keys() - {"seconds_per_epoch", "peak_memory_bytes", "folder", "backend", "device"}:
            assert_holds(new[key], old[key], key, rel)
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for pair in zip(new, old):
            assert_holds(*pair, where, rel)
    else:
        assert new == (pytest.approx(old, rel=rel, abs=1e-5) if isinstance(old, float) else old), where


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Works in a copy of a fixture's folder."""
    return lambda name: monkeypatch.chdir(shutil.copytree(HERE / name, tmp_path / "copy"))


@pytest.mark.parametrize(("name", "run"), [("version_1", "."), *((name, "run") for name in RUNS)])
def test_stored_runs_predict_as_they_did(enter, name, run):
    enter(name)
    result_of("predict", run, "--out", "again.json")
    new, old = read("again.json"), read("predictions.json")
    assert new.keys() == old.keys()
    assert_holds(new, old)


@pytest.mark.host_only  # dropout draws other numbers on a GPU
@pytest.mark.parametrize("name", RUNS)
def test_stored_runs_resume_as_they_did(enter, name):
    enter(name)
    result_of("train", "--resume", "run", "--epochs", 4)
    # The GIN's losses move in the fourth digit with the processor's BLAS code, in the release that stored them too.
    rel = 3e-3 if name == "version_1_runs/graphs" else 1e-4
    new, old = read("run/result.json"), read("result_after_4_epochs.json")
    if name == "version_2_runs/links":
        # Two of the four test links tie up to rounding. If their last bits differ, the average precision is 1/48 less.
        found, tied = (result["metrics"].pop("average_precision") for result in (new, old))
        assert found in (pytest.approx(tied), pytest.approx(tied - 1 / 48))
    assert_holds(new, old | {"version": 3}, rel=rel)
    assert result_of("train", "--resume", "run", "--epochs", 5)["settings"]["epochs"] == 5  # from today's format


def test_a_version_1_log_is_continued_and_keeps_its_keys(enter):
    enter("version_1")
    old = read("log.json")
    old["data"] = {name: value for name, value in old["data"].items() if "checksum" not in name}
    result_of("train", "--resume", ".")
    assert_holds(read("result.json"), read(HERE / "version_1" / "result.json") | {"version": 3})
    result_of("train", "--resume", ".", "--epochs", 5)
    new = read("log.json")
    assert (
        new["history"][:3] == old["history"]
        and [row.keys() for row in new["history"]] == [old["history"][0].keys()] * 5
    )
    assert_holds(
        new, old | {"version": 3, "history": new["history"], "notes": {}, "settings": old["settings"] | {"epochs": 5}}
    )


@pytest.mark.host_only
@pytest.mark.parametrize("version", [1, 2])
def test_models_that_a_release_pickled_whole_still_run(version):
    stored = torch.load(HERE / f"version_{version}_runs" / "whole_models.pt", weights_only=False)
    graph = gnnops.Graph(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]))
    torch.testing.assert_close(stored["nodes"](torch.eye(3), graph), stored["of nodes"])
    torch.testing.assert_close(stored["graphs"](torch.eye(3), graph, torch.tensor([0, 3])), stored["of graphs"])
    if version == 2:
        assert (stored["settings"].model, stored["settings"].epochs) == ("gat", 3)
        torch.testing.assert_close(stored["nodes"](stored["features"], graph), stored["of nodes"])


def test_an_old_pickle_loads_in_a_new_process_and_is_saved_under_public_names():
    code = (
        "import pickle, sys, torch; sys.stdout.buffer.write(pickle.dumps(torch.load(sys.argv[1], weights_only=False)))"
    )
    again = subprocess.run([sys.executable, "-c", code, HERE / "version_1_runs/whole_models.pt"], capture_output=True)
    assert again.returncode == 0, again.stderr
    assert b"gnnops.training" in again.stdout and b"gnnops.training." not in again.stdout


def test_weights_that_version_1_did_not_read_stay_unread(enter):
    enter("version_1_runs/sampled")
    header, *rows = Path("edges.csv").read_text().splitlines()
    Path("edges.csv").write_text("\n".join([f"{header},weight:float", *(f"{row},7" for row in rows)]))
    result_of("predict", "run", "--out", "again.json")
    assert_holds(read("again.json"), read("predictions.json"))
    for epochs in (3, 4):
        assert result_of("train", "--resume", "run", "--epochs", epochs)["epochs"] == epochs


@pytest.mark.host_only
def test_a_released_program_resumes_with_the_settings_that_it_started_with(enter):
    enter("version_1_runs/sampled")
    data = load("edges.csv", features="people.csv", labels="people.csv", undirected=True)
    settings = Settings(model="sage", hidden=8, fanouts=(3, 3), batch_size=8, epochs=4)
    result = train(data, settings, folder="run", resume=True)
    np.testing.assert_allclose(result["train_loss"], read("result_after_4_epochs.json")["train_loss"], rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "file"), [("version_1_runs/sampled", "people.csv"), ("version_2_runs/folds", "edges.csv")]
)
def test_a_stored_run_does_not_resume_on_other_data(enter, name, file):
    enter(name)
    header, first, second, *rows = (line.split(",") for line in Path(file).read_text().splitlines())
    first[0], second[0] = second[0], first[0]
    Path(file).write_text("\n".join(map(",".join, [header, first, second, *rows])))
    refusal_of("train", "--resume", "run", "--epochs", 4, cause="the data differ")
