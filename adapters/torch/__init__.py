"""PyTorch layers and bindings. Importing this registers the `torch.ops.gnnops` operators."""

import importlib
from typing import TYPE_CHECKING, Any

from gnnops.adapters.torch import _register  # noqa: F401

if TYPE_CHECKING:
    from gnnops.adapters.torch import cluster, fusegnn, nn, scatter, sparse
    from gnnops.adapters.torch._accelerate import accelerate, fuse, restore
    from gnnops.adapters.torch._describe import describe
    from gnnops.adapters.torch._extensions.install import install

__all__ = ["accelerate", "cluster", "describe", "fuse", "fusegnn", "install", "nn", "restore", "scatter", "sparse"]
_HOMES = {
    "accelerate": "_accelerate",
    "fuse": "_accelerate",
    "restore": "_accelerate",
    "describe": "_describe",
    "install": "_extensions.install",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
