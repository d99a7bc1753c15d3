"""Where the tests find the real graphs."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("GNNOPS_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def require(present, reason):
    """Skips the test for want of something that CI must have, and so fails there."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def data_path(relative=""):
    require(ROOT.is_dir(), f"no real graphs at {ROOT}; set GNNOPS_DATA")
    return ROOT / relative
