"""What surrounds every public function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gnnops._arrays.owned import CompilerInput
from gnnops._runtime import adapters

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: The undecorated functions by name, since a compiler's graph can hold a name but no function.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Watched(CompilerInput):
    """Python values that a function reads where a compiler cannot see. `state()` changes whenever they do."""

    def __init__(self, state: Callable[[], str]) -> None:
        self.state = state


#: By the function's name.
WATCHED: dict[str, Watched] = {}


class MisplacedGraphError(ValueError):
    """A call's arrays are on another device than its graph."""

    #: The arrays' library and device.
    library: str
    device: str


def _with_graph_fetched(function: Callable[..., Any], args: Any, kwargs: Any, error: MisplacedGraphError) -> Any:
    """Repeats the call if the arrays' library lets the graph follow them."""
    fetch = adapters.adapter_named(error.library).fetch_graph
    if fetch is None or all(fetch(value, error.device) is value for value in (*args, *kwargs.values())):
        raise error
    keywords = {name: fetch(value, error.device) for name, value in kwargs.items()}
    return function(*(fetch(value, error.device) for value in args), **keywords)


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
        try:
            return function(*args, **kwargs)
        except MisplacedGraphError as error:
            return _with_graph_fetched(function, args, kwargs, error)

    # Dynamo keeps, and limits, its compilations by code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__, co_qualname=name)  # type: ignore[attr-defined]
    return cast(_Function, call)
