"""Where the tests find the real graphs."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("GNNOPS_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def data_path(relative=""):
    """A path under the data folder. Without that folder the test skips, or fails in CI."""
    if not ROOT.is_dir():
        reason = f"no real graphs at {ROOT}; set GNNOPS_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return ROOT / relative
