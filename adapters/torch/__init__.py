"""PyTorch layers and bindings. Importing this registers the `torch.ops.gnnops` operators."""

import importlib
from typing import TYPE_CHECKING, Any

from gnnops.adapters.torch import _register  # noqa: F401

if TYPE_CHECKING:
    from gnnops.adapters.torch import fusegnn, nn
    from gnnops.adapters.torch._accelerate import accelerate

__all__ = ["accelerate", "fusegnn", "nn"]


def __getattr__(name: str) -> Any:
    if name == "accelerate":
        return importlib.import_module(f"{__name__}._accelerate").accelerate
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
