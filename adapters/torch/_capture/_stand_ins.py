"""Takes the place of some library functions, which no mode hears of, for the length of a captured call.

The names by which the model's Python modules know such a function mean a stand-in meanwhile. `torch.fx` wraps functions
in the same way. A call from any other code is passed straight on.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

import torch

from .. import _internals
from . import _state

#: By a function's full name: what is called in its place, with the function as a first argument.
_REPLACEMENTS: dict[str, Callable[..., Any]] = {}


def stands_in_for(*names: str) -> Callable[[Any], Any]:
    def register(replacement: Any) -> Any:
        _REPLACEMENTS.update(dict.fromkeys(names, replacement))
        return replacement

    return register


class _StandIn:
    def __init__(self, function: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        self.stands_for, self.replacement = function, replacement

    @_internals.only_inlined
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not _state.active():
            return self.stands_for(*args, **kwargs)
        return self.replacement(self.stands_for, *args, **kwargs)


@functools.lru_cache(1024)
def _stand_ins(module: str, size: int) -> dict[str, _StandIn]:
    """By the module's names for the functions. `size` is its number of names, which grows as a notebook runs."""
    found = {}
    for name, value in tuple(vars(sys.modules[module]).items()):
        function = value.stands_for if type(value) is _StandIn else value
        full_name = type(function) is FunctionType and f"{function.__module__}.{function.__name__}"
        if full_name in _REPLACEMENTS:
            found[name] = _StandIn(function, _REPLACEMENTS[full_name])
    return found


@contextlib.contextmanager
def standing_in(modules: Iterable[str]) -> Iterator[None]:
    """Puts the stand-ins into the Python modules of these names."""
    replaced = []
    if not _internals.dynamo_callback():  # compiled code must keep finding the libraries' own functions
        for module in filter(sys.modules.get, modules):
            names = vars(sys.modules[module])
            for name, stand_in in _stand_ins(module, len(names)).items():
                if names.get(name) is stand_in.stands_for:
                    names[name] = stand_in
                    replaced.append((names, name, stand_in))
    try:
        yield
    finally:
        for names, name, stand_in in replaced:
            if names.get(name) is stand_in:
                names[name] = stand_in.stands_for
