"""A run's folder: one run at a time, nothing of the user's lost, and nothing damaged accepted."""

import json
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from gnnops.training import Settings, load_checkpoint, train
from tests.training.support import at_step, command, communities, result_of, small

pytestmark = pytest.mark.usefixtures("in_tmp_path")
QUICK = ("train", "--epochs", 2)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("resumed", [False, True])
def test_a_second_run_in_the_folder_is_refused(monkeypatch, resumed):
    flags, seen = ["--out", "run"], []
    if resumed:
        result_of(*QUICK, *flags)
        flags.append("--resume")
    at_step(monkeypatch, 1, lambda: seen.extend(command("train", "--epochs", 9, *flags) for _ in range(2)))
    result_of("train", "--epochs", 4, *flags)
    assert [(status, "in use by another run" in err) for status, _, err in seen] == [(2, True)] * 2
    assert load_checkpoint("run/latest.pt")["epoch"] == 4
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("log.json", []),
        ("result.json", ["--folds", 3]),
        ("curves.png", []),
        ("best.pt", []),
        ("trace.json", ["--profile"]),
        ("fold-2/log.json", ["--folds", 3]),
        ("fold-3", ["--folds", 3]),
    ],
)
def test_a_users_file_in_the_way_is_refused_and_nothing_changes(name, flags):
    Path("run", name).parent.mkdir(parents=True)
    Path("run", name).write_text('{"mine": true}')
    Path("run/.notes.partial").write_text("mine")
    before = contents("run")
    status, _, err = command(*QUICK, "--out", "run", *flags)
    assert status == 2 and str(Path("run", name)) in err
    assert contents("run") == before


def test_a_run_replaces_its_own_files_and_leaves_all_others():
    Path("run").mkdir()
    for name in (".notes.partial", ".notes.123.partial", "events.out.tfevents.1.host", "notes.txt"):
        Path("run", name).write_text("mine")
    mine = contents("run")
    result_of(*QUICK, "--out", "run", "--profile")
    result_of("train", "--resume", "run", "--epochs", 4, "--profile")
    assert mine.items() <= contents("run").items()
    Path("run/result.json").write_text("{}")
    before = contents("run")
    assert "result.json was not written by gnnops" in command("train", "--resume", "run", "--epochs", 5)[2]
    assert contents("run") == before


@pytest.mark.host_only
@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(("limit", "name"), [(200, "events.out"), (5000, "latest.pt")])
def test_a_failed_write_names_its_file_and_keeps_the_earlier_one(limit, name):
    result_of(*QUICK, "--out", "run")
    before = {path: data for path, data in contents("run").items() if "events" not in path.name}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        status, _, err = command("train", "--resume", "run", "--epochs", 4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and len(err.splitlines()) == 1
    assert "cannot write" in err and name in err and "File too large" in err
    assert {path: data for path, data in contents("run").items() if "events" not in path.name} == before


@pytest.mark.host_only
@pytest.mark.usefixtures("no_plots")
def test_a_changed_byte_is_refused_unless_it_changes_nothing():
    train(communities(), Settings(**small("gcn")), folder="run")
    good, expected, refused = Path("run/best.pt").read_bytes(), load_checkpoint("run/best.pt"), 0
    weights = expected.pop("weights")
    places = np.random.default_rng(0).permutation(len(good))[:400].tolist()
    for place in places:
        Path("bad.pt").write_bytes(good[:place] + bytes([good[place] ^ 0x55]) + good[place + 1 :])
        try:
            found = load_checkpoint("bad.pt")
        except ValueError as error:
            assert "bad.pt is damaged" in str(error)
            refused += 1
        else:  # padding, or a part of the archive's index that nothing reads
            torch.testing.assert_close(found.pop("weights"), weights, rtol=0, atol=0)
            assert found == expected
    assert refused > len(places) / 2


@pytest.mark.usefixtures("no_plots")
def test_checkpoints_have_checksums_even_if_pytorchs_are_off():
    torch.serialization.set_crc32_options(False)
    try:
        train(communities(), Settings(**small("gcn")), folder="run")
    finally:
        torch.serialization.set_crc32_options(True)
    assert load_checkpoint("run/latest.pt")["epoch"] == 4


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("flags", [[], ["--folds", 3]])
def test_a_stopped_continuation_leaves_no_outdated_result(monkeypatch, flags):
    result_of(*QUICK, "--out", "run", *flags)
    at_step(monkeypatch, 3, lambda: signal.raise_signal(signal.SIGTERM))
    assert command("train", "--resume", "run", "--epochs", 9)[0] == 143
    assert not Path("run/result.json").exists()
    result_of("train", "--resume", "run")
    assert json.loads(Path("run/result.json").read_text())["settings"]["epochs"] == 9
