"""Where compiled kernels and downloaded data are kept."""

import os
from pathlib import Path


def cache_root() -> Path:
    if named := os.environ.get("GNNOPS_CACHE_DIR"):
        return Path(named)
    import platformdirs  # only now, so that a clone runs on a stock GPU image, which lacks it

    return Path(platformdirs.user_cache_dir("gnnops"))
