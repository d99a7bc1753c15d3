"""Stands in for a package under its own name."""

import importlib
import sys
import types
import warnings
from collections.abc import Callable, Mapping
from typing import NoReturn


def missing_name(owner: str) -> Callable[..., NoReturn]:
    """A `__getattr__` for a module or a class."""

    def refuse(*arguments: str) -> NoReturn:
        raise AttributeError(f"gnnops stands in for {owner} here, and has no {arguments[-1]!r}")

    return refuse


def stand_in(name: str, ours: types.ModuleType, submodules: Mapping[str, types.ModuleType]) -> bool:
    """Makes `import name` give `ours`, unless the real package imports. Returns whether it does."""
    try:
        return importlib.import_module(name) is ours
    except Exception as error:  # a build for another PyTorch fails in many ways
        if not (isinstance(error, ModuleNotFoundError) and error.name == name):
            warnings.warn(f"{name} does not import ({error}), so gnnops takes its place", stacklevel=3)
    sys.modules.update({name: ours, **{f"{name}.{part}": module for part, module in submodules.items()}})
    return True
