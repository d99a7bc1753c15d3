"""`gnnops train` and `predict` on the CUDA kernels, against the same commands on the `cpu` back end."""

import contextlib
import json

import numpy as np
import pyarrow.parquet
import pytest

from gnnops.data import load
from tests import emulator
from tests.conftest import use_backend
from tests.datasets import data_path
from tests.training.support import result_of

# A GPU draws other random numbers than the host, so runs that are compared drop nothing.
REPEATABLE = ("--dropout", 0, "--epochs", 4)
BOTH = ("train_loss", "val_loss")


@pytest.fixture
def on_gpu(place, request):
    """Runs a command on the GPU. Its first use starts the emulator, so a test runs on the host before."""

    def run(*arguments):
        device = request.getfixturevalue("torch_device")
        with emulator.record() if place == "emulated" else contextlib.nullcontext() as log:
            result = result_of(*arguments, "--device", device)
        assert log.launches if log else result.get("backend", "cuda") == "cuda"
        return result

    return run


def on_host(*arguments):
    with use_backend("cpu"):
        return result_of(*arguments, "--device", "cpu")


def losses(folder, names):
    """Of each epoch of each fold."""
    history = [epoch for log in sorted(folder.rglob("log.json")) for epoch in json.loads(log.read_text())["history"]]
    return np.array([[epoch[name] for name in names] for epoch in history])


def assert_same_losses(first, second, names=BOTH):
    found, expected = losses(first, names), losses(second, names)
    assert np.isfinite(found).all() and found[0, 0] != found[-1, 0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def compare(on_gpu, folder, *arguments, names=BOTH):
    on_host("train", *arguments, *REPEATABLE, "--out", folder / "host")
    on_gpu("train", *arguments, *REPEATABLE, "--out", folder / "gpu")
    assert_same_losses(folder / "gpu", folder / "host", names)


@pytest.mark.emulate
@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_the_first_steps_on_cora(on_gpu, tmp_path, model):
    compare(on_gpu, tmp_path, "--data", data_path("planetoid/ind.cora"), "--model", model)


@pytest.mark.emulate
def test_the_first_sampled_steps_on_cora(on_gpu, tmp_path):
    compare(
        on_gpu,
        tmp_path,
        "--data",
        data_path("planetoid/ind.cora"),
        "--model",
        "sage",
        "--fanouts",
        "5,5",
        "--hidden",
        16,
    )


@pytest.mark.real_gpu
@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_the_accuracy_on_cora(on_gpu, model):
    """The bar is about three deviations of a single run below the means in docs/training.md."""
    assert on_gpu("train", "--data", data_path("planetoid/ind.cora"), "--model", model)["test_accuracy"] > 0.79


@pytest.mark.parametrize("model", ["gcn", "gat", "gatv2", "sage", "transformer"])
def test_a_whole_graph(on_gpu, tmp_path, model):
    compare(on_gpu, tmp_path, "--model", model)


def test_sampled_neighbours(on_gpu, tmp_path):
    compare(on_gpu, tmp_path, "--model", "sage", "--fanouts", "3,3", "--batch-size", 4)


@pytest.mark.parametrize("task", ["regress", "multilabel", "link"])
def test_another_task(on_gpu, tmp_path, task):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, np.nan], (40, 3))
    np.savez(tmp_path / "data.npz", edges=rng.integers(40, size=(2, 200)), x=rng.normal(size=(40, 8)), y=labels)
    compare(on_gpu, tmp_path, "--data", tmp_path / "data.npz", "--task", task, "--norm", "none", "--hidden", 16)


def test_many_graphs(on_gpu, tmp_path):
    """Paths and stars, in Parquet: text would need chardet, which `packages.py` does not ask for."""
    edges = [
        {"graph_id": graph, "source": node, "target": 0 if graph % 2 else node - 1}
        for graph in range(40)
        for node in range(1, 4 + graph // 2 % 5)
    ]
    labels = [{"graph_id": graph, "label": graph % 2} for graph in range(40)]
    for name, rows in (("edges", edges), ("labels", labels)):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / f"{name}.parquet")
    data = "--data", tmp_path / "edges.parquet", "--labels", tmp_path / "labels.parquet", "--undirected"
    # A bias before a batch norm has rounding noise for its gradient. Adam magnifies that, and only validation sees it.
    compare(on_gpu, tmp_path, *data, "--model", "gcn", "--folds", 3, names=["train_loss"])


@pytest.mark.real_gpu
@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_a_step_replayed_as_a_cuda_graph(on_gpu, tmp_path, model):
    arguments = "train", "--model", model, "--dropout", 0, "--epochs", 8
    on_host(*arguments, "--out", tmp_path / "host")
    on_gpu(*arguments, "--out", tmp_path / "gpu", "--cuda-graph")
    assert_same_losses(tmp_path / "gpu", tmp_path / "host")


def test_a_resumed_run_with_dropout(on_gpu, tmp_path):
    on_gpu("train", "--model", "gat", "--epochs", 4, "--out", tmp_path / "whole")
    on_gpu("train", "--model", "gat", "--epochs", 2, "--out", tmp_path / "resumed")
    on_gpu("train", "--resume", tmp_path / "resumed", "--epochs", 4)
    assert_same_losses(tmp_path / "resumed", tmp_path / "whole")


def test_predictions(on_gpu, tmp_path):
    on_host("train", "--epochs", 20, "--out", tmp_path / "run")
    on_host("predict", tmp_path / "run", "--out", tmp_path / "host.csv")
    on_gpu("predict", tmp_path / "run", "--out", tmp_path / "gpu.csv")
    found, expected = (np.genfromtxt(tmp_path / name, delimiter=",", skip_header=1) for name in ("gpu.csv", "host.csv"))
    assert len(found) == load("karate").num_nodes and np.isfinite(found[:, -1]).all()
    np.testing.assert_allclose(found, expected, atol=1e-4)
