"""Installed outside the checkout, from a wheel and from a git URL, the package is whole and trains."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = {"gnnops": "gnnops", "adapters": "gnnops/adapters", "kernels_cu": "gnnops/kernels_cu"}
PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder):
    walked = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path.relative_to(folder) for path in walked if path.suffix != ".pyc"}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_is_whole_and_trains(tmp_path, route):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":  # by way of an sdist
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "copy")):
            run(*git, *step)
        requirement = f"git+{source.as_uri()}"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)

    expected = {Path(target, path) for folder, target in FOLDERS.items() for path in files(ROOT / folder)}
    assert {Path("gnnops", path) for path in files(site / "gnnops")} == expected
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import gnnops; print(gnnops.__file__)", **outside).startswith(str(site))
    result = json.loads(run(sys.executable, site / "bin" / "gnnops", "train", "--epochs", "60", "--json", **outside))
    assert result["test_accuracy"] > 0.5 and result["backend"] in ("cpu", "cuda")
