"""Two host devices give the gradients that one does."""

import os
import pathlib
import subprocess
import sys

import pytest


@pytest.mark.host_only
def test_two_devices():
    tests = pathlib.Path(__file__).with_name("on_two_devices.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", str(tests)],
        env={**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
