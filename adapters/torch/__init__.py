"""PyTorch layers and bindings."""

from typing import Any

__all__ = ["accelerate"]


def __getattr__(name: str) -> Any:
    if name == "accelerate":  # the layers load only for those who use them
        from ._accelerate import accelerate

        return accelerate
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
