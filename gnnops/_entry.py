"""What surrounds every public function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _cupy_device(cupy: Any, values: tuple[Any, ...]) -> int | None:
    for value in values:
        if isinstance(value, cupy.ndarray):
            return value.device.id
    library = getattr(values[0], "_library", None) if values else None
    return library.index if library is not None and library.name == "CuPy" else None


def entry(function: _Function) -> _Function:
    """Runs `function` on its CuPy arguments' device: CuPy computes wherever the current device is."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        cupy = sys.modules.get("cupy")
        if cupy is not None:
            device = _cupy_device(cupy, (*args, *kwargs.values()))
            if device is not None and device != cupy.cuda.runtime.getDevice():
                with cupy.cuda.Device(device):
                    return function(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(_Function, call)
