import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gnnops.training import PartitionedGraph, partition_nodes
from tests.datasets import data_path
from tests.training import workers
from tests.training.support import assert_same_run, communities, result_of

pytestmark = pytest.mark.host_only
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    root, environment = Path(__file__).parents[2], os.environ | ENVIRONMENT
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


@pytest.fixture(scope="module")
def alone():
    return {name: workers.run_case(name) for name in workers.CASES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, alone):  # after `alone`, which compiles the kernels once for everyone
    folder = tmp_path_factory.mktemp("groups")
    python("-m", "tests.training.workers", folder)
    return folder


def by_rank(folder, size, key):
    return [torch.load(folder / f"{size}-{rank}.results", weights_only=True)[key] for rank in range(size)]


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("name", workers.CASES)
def test_several_processes_reproduce_one(folder, alone, name, size):
    for result in by_rank(folder, size, name):
        assert result["processes"] == len(result["per_process"]) == size
        for key in ("train_loss", "val_loss", "test_loss", "test_metric", "metrics"):
            assert result[key] == pytest.approx(alone[name][key], abs=1e-4, rel=1e-4), key
        assert all(p["peak_memory_bytes"] > 0 and p["gradient_bytes"] > 0 for p in result["per_process"])


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("owners", ["default", "last owns nothing"])
def test_the_exchange_is_exact_differentiable_and_sends_only_boundary_rows(folder, size, owners):
    data, ranks = communities(weighted=True), by_rank(folder, size, owners)
    matrix, owner = np.zeros((80, 80)), np.full(80, -1)
    np.add.at(matrix, (data.dst, data.src), data.weight)
    out = matrix @ data.features[:, :4].astype(np.float64)
    expected = {"out": out, "first": matrix.T @ out, "second": matrix.T @ matrix @ np.ones((80, 4))}
    assert sorted(node for result in ranks for node in result["nodes"]) == list(range(80))
    for rank, result in enumerate(ranks):
        owner[result["nodes"]] = rank
        for key, whole in expected.items():
            np.testing.assert_allclose(result[key], whole[result["nodes"]], rtol=1e-4, atol=1e-4)
    for rank, result in enumerate(ranks):
        needed = {(s, owner[d]) for s, d in zip(data.src, data.dst) if owner[s] == rank != owner[d]}
        assert result["sent"] == len(needed) * 4 * 4


@pytest.mark.parametrize("name", workers.RESUMED)
def test_a_signal_to_one_process_stops_all_and_the_run_resumes_exactly(folder, name):
    assert by_rank(folder, 2, name) == [143, 143]
    assert_same_run(folder / name / "unbroken", folder / name / "broken")


def test_a_folder_that_is_taken_is_refused_in_every_process(folder):
    assert all("already holds a run" in message for message in by_rank(folder, 2, "refusal"))


def test_a_process_lets_go_of_the_other_rows(folder):
    assert by_rank(folder, 2, "features kept") == [False, False]


def test_torchrun_prints_one_result_with_one_processs_loss():
    flags = [
        "train",
        "--data",
        data_path("planetoid/ind.cora"),
        "--dropout",
        0,
        "--epochs",
        30,
        "--device",
        "cpu",
    ]
    single = result_of(*flags)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port]
    result = json.loads(python(*launcher, "--nproc-per-node", 2, "-m", "gnnops", *flags, "--json"))
    assert result["processes"] == 2
    assert result["train_loss"] == pytest.approx(single["train_loss"], abs=1e-4)
    assert sum(process["nodes"] for process in result["per_process"]) == 2708
    assert all(process["row_bytes_sent"] > 0 for process in result["per_process"])


def test_the_process_group_ends_with_the_run():
    """Otherwise its threads run on, and now and then abort the process as it exits."""
    program = """
import functools, os, weakref, torch, torch.distributed as dist
from gnnops.training._group import joined

os.environ["WORLD_SIZE"] = "2"
dist.init_process_group = functools.partial(dist.init_process_group, store=dist.HashStore(), rank=0, world_size=1)
with joined(torch.device("cpu")):
    group = weakref.ref(dist.group.WORLD)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
print(group())
"""
    assert python("-c", program) == "None\n"


def test_parts_are_balanced_and_keep_neighbours_together():
    ring = np.random.default_rng(0).permutation(400)
    owner = partition_nodes(ring, np.roll(ring, 1), 400, 4)
    assert np.bincount(owner).tolist() == [100] * 4
    assert np.count_nonzero(owner[ring] != owner[np.roll(ring, 1)]) <= 8


def test_a_partitioned_graph_needs_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        PartitionedGraph([0], [1], 2)
