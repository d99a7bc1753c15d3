"""Where compiled kernels and downloaded data are kept."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return Path(os.environ.get("GNNOPS_CACHE_DIR") or platformdirs.user_cache_dir("gnnops"))
