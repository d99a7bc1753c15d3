"""What surrounds every public function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gnnops._runtime import adapters

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: The undecorated functions by name, since a compiler's graph can hold a name but no function.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _cupy_device(cupy: Any, values: tuple[Any, ...]) -> int | None:
    for value in values:
        if isinstance(value, cupy.ndarray):
            return value.device.id
    library = getattr(values[0], "_library", None) if values else None
    return library.index if library is not None and library.name == "CuPy" else None


def entry(function: _Function, name: str | None = None) -> _Function:
    """Hands `function` whole to `torch.compile`, and otherwise runs it on its CuPy arguments' device.

    CuPy computes wherever the current device is. `name` must be unique, and is the qualified name by default.
    """
    name = name or function.__qualname__
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        compiler = sys.modules.get("torch.compiler")
        if compiler is not None and compiler.is_dynamo_compiling():
            return adapters.compiled_call(name, args, kwargs)
        cupy = sys.modules.get("cupy")
        if cupy is not None:
            device = _cupy_device(cupy, (*args, *kwargs.values()))
            if device is not None and device != cupy.cuda.runtime.getDevice():
                with cupy.cuda.Device(device):
                    return function(*args, **kwargs)
        return function(*args, **kwargs)

    # Dynamo keeps, and limits, its compilations by code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__, co_qualname=name)  # type: ignore[attr-defined]
    return cast(_Function, call)
