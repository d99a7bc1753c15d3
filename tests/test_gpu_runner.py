"""`scripts/test --gpu` isolates failures, keeps to its time, and never mistakes a rehearsal for a proof."""

import os
import subprocess
import sys

import pytest

from tests.conftest import has_gpu
from tests.gpu import __main__ as command
from tests.gpu.runner import ROOT

POISONOUS = """
import os, sys, pytest
def test_poisons():
    sys.poisoned = True
    assert 2 + 2 == 5
def test_follows_in_a_new_process():
    assert not hasattr(sys, "poisoned")
def test_crashes():
    os.abort()
def test_is_skipped():
    pytest.skip("no such tool")
def test_follows_the_crash():
    pass
"""
SOUND = "def test_passes(): pass"


def prove(folder, *arguments, environment=None, **files):
    """The exit status, the output and the report."""
    for name, text in files.items():
        (folder / f"test_{name}.py").write_text(text)
    report, paths = folder / "report.md", [folder / f"test_{name}.py" for name in files]
    done = subprocess.run(
        [sys.executable, "-m", "tests.gpu", *paths, "--report", report, *arguments],
        cwd=ROOT,
        env={**os.environ, "GNNOPS_EMULATE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(environment or {})},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr, report.read_text() if report.exists() else None


def test_a_rehearsal_says_that_it_is_one(tmp_path):
    status, out, report = prove(tmp_path, sound=SOUND)
    assert status == 0 and "PASSED: 1 passed. A rehearsal" in out and report.startswith("# A rehearsal")


def test_a_failure_or_a_crash_costs_one_test(tmp_path):
    status, _, report = prove(tmp_path, poisonous=POISONOUS, sound=SOUND, broken="import no_such_module")
    assert status == 1 and "NOT PASSED: 3 failed, 3 passed, 1 skipped\n" in report
    for text in ("2 + 2", "::test_crashes`", "status -6", "no such tool (1)", "no_such_module"):
        assert text in report


def test_a_run_out_of_time_does_not_pass(tmp_path):
    hanging = "import time\ndef test_hangs(): time.sleep(600)"
    status, _, report = prove(tmp_path, "--minutes", "0.05", "--jobs", "1", hanging=hanging, sound=SOUND)
    assert status == 1 and "2 groups unfinished" in report and "| test_sound.py | not started |" in report


@pytest.mark.skipif(has_gpu(), reason="CuPy works here")
def test_a_gpu_that_cupy_cannot_use_is_an_error(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A mock'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GNNOPS_EMULATE": ""}
    status, out, report = prove(tmp_path, environment=environment, sound=SOUND)
    assert status == 1 and "CuPy cannot use it" in out and report is None


@pytest.mark.parametrize("real", [False, True])
def test_the_plan_holds_every_file(real):
    files = {arguments[0] for _, arguments in command.plan(real)}
    assert all(path.exists() for path in files) and files >= set(command.FOLDER.glob("test_*.py"))
