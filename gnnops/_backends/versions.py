"""What is installed, for `gnnops info` and the benchmark's records."""

import importlib.metadata
import platform

from gnnops._backends import selection
from gnnops._backends.cuda import runtime
from gnnops._version import __version__


def installed_version(*names: str) -> str | None:
    """The version of the first of these packages that is installed."""
    for name in names:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def describe() -> dict[str, object]:
    """Back ends and versions. `backend` is the fastest that works here."""
    host, cuda = selection.host(), runtime.describe()
    return {
        "gnnops": __version__,
        "backend": "cuda" if cuda["gpus"] else host.name,
        "host_backend": host.name,
        **host.describe(),
        **cuda,
        "python": platform.python_version(),
        **{name: installed_version(name) for name in ("numpy", "scipy", "torch", "jax")},
        "cupy": installed_version("cupy-cuda13x", "cupy-cuda12x", "cupy"),
    }
