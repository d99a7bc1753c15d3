"""What the scripts install on each kind of machine, with mocks of nvidia-smi and of Python."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
INDEX = "https://download.pytorch.org/whl"
NVIDIA_SMI = """#!/bin/sh
if [ -z "$MOCK_DRIVER" ]; then echo "NVIDIA-SMI has failed"; exit 9; fi
if [ $# = 0 ]; then echo "| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: $MOCK_DRIVER |"; exit; fi
printf '%s\\n' $MOCK_CAPABILITIES
"""
# Logs each call. A virtual environment is a copy of this file.
PYTHON = """#!/bin/sh
echo "$0 $*" >>"$MOCK_LOG"
case "$*" in
"-m venv --clear "*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
*--index-url*) exit "${MOCK_INDEX_STATUS:-0}" ;;
*packages.py) exit "${MOCK_PACKAGES_STATUS:-0}" ;;
esac
"""


class Clone:
    def __init__(self, folder):
        self.root, self.tools, self.log = folder / "a clone", folder / "bin", folder / "log"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        shutil.copy(ROOT / "setup.cfg", self.root)
        self.tools.mkdir()
        for name, text in (("nvidia-smi", NVIDIA_SMI), ("python3", PYTHON)):
            (self.tools / name).write_text(text)
            (self.tools / name).chmod(0o755)

    def run(self, script, *arguments, driver="", capabilities="", **variables):
        """Sets `installs` to the arguments of each `pip install`, and `last` to the final call."""
        self.log.write_text("")
        mocks = {"MOCK_LOG": str(self.log), "MOCK_DRIVER": driver, "MOCK_CAPABILITIES": capabilities}
        environment = {"PATH": f"{self.tools}:{os.environ['PATH']}", **mocks, **variables}
        command = [self.root / "scripts" / script, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        calls = self.log.read_text().replace(str(self.root), ".").splitlines()
        self.installs = [call.partition("install --quiet ")[2] for call in calls if "pip install" in call]
        self.last = calls[-1] if calls else None
        return done


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


@pytest.mark.parametrize(
    ("driver", "capabilities", "torch", "cuda"),
    [
        ("13.0", "9.0", "2.13.0", 13),
        ("14.1", "12.0", "2.13.0", 13),
        ("13.0", "[N/A]", "2.13.0", 13),
        ("12.4", "8.0", "2.13.0+cu126", 12),
        ("13.0", "12.0 7.0", "2.13.0+cu126", 12),
        ("12.8", "12.0", "2.11.0+cu128", 12),
    ],
)
def test_a_gpu_gets_builds_that_its_driver_can_run(clone, driver, capabilities, torch, cuda):
    build = torch.partition("+")[2]
    first = [f"--index-url {INDEX}/{build} torch=={torch}"] if build else []
    for script, extras in (("train", f"train,cuda{cuda}"), ("test", f"dev,jax-cuda{cuda}")):
        assert clone.run(script, driver=driver, capabilities=capabilities).returncode == 0
        assert clone.installs == [*first, f"torch=={torch} --editable .[{extras}]"]
        assert clone.last.startswith(f"./.venv-{build}/" if build else "./.venv/")


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({}, None),
        ({"driver": "12.4", "capabilities": "8.0", "GNNOPS_CUDA": "none"}, None),
        ({"driver": "11.8", "capabilities": "8.0"}, "supports only CUDA 11"),
        ({"driver": "12.4", "capabilities": "6.1"}, "compute capability 6.1"),
    ],
)
def test_without_a_usable_gpu_the_cpu_serves(clone, machine, reason):
    done = clone.run("test", **machine)
    assert clone.installs == ["torch==2.13.0 --editable .[dev,nvrtc]"]
    assert reason in done.stderr if reason else "using the CPU" not in done.stderr


def test_an_index_out_of_reach_leaves_the_cpu_and_is_tried_again(clone):
    done = clone.run("train", "edges.csv", driver="12.4", capabilities="8.0", MOCK_INDEX_STATUS="1")
    assert "using the CPU" in done.stderr and clone.installs[1:] == ["torch==2.13.0 --editable .[train]"]
    assert clone.last == "./.venv/bin/python -m gnnops train --data edges.csv"
    clone.run("train", driver="12.4", capabilities="8.0", GNNOPS_TORCH_INDEX="file:///mirror")
    assert clone.installs[0] == "--index-url file:///mirror torch==2.13.0+cu126"
    assert clone.last.startswith("./.venv-cu126/")


def test_a_second_run_installs_nothing(clone):
    for expected in (2, 0):
        clone.run("train", driver="12.4", capabilities="8.0")
        assert len(clone.installs) == expected


def test_a_wrong_setting_is_refused(clone):
    done = clone.run("train", GNNOPS_CUDA="cuda12")
    assert done.returncode == 2 and "expected 12, 13 or none" in done.stderr and not clone.installs


def test_proving_a_gpu_installs_only_if_a_package_is_missing(clone):
    clone.run("test", "--gpu", "--jobs", "3", driver="13.0", capabilities="9.0")
    assert clone.installs == [] and clone.last == f"{clone.tools}/python3 -m tests.gpu --jobs 3"
    clone.run("test", "--gpu", driver="13.0", capabilities="9.0", MOCK_PACKAGES_STATUS="1")
    assert len(clone.installs) == 1 and clone.last == "./.venv/bin/python -m tests.gpu"
