"""Finding an array's library. Adapters register here, and the core knows only the name of each one's package."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import CompilerInput
from gnnops._operators.base import Library

#: Gives all that a prepared call may depend on: an array's shape, type and device, or a plain argument's value.
Describer: TypeAlias = Callable[[Any], Hashable]


class Adapter(NamedTuple):
    """How the core reaches one kind of array."""

    #: As in `Library.name`. Pickled graphs hold it.
    name: str
    is_array: Callable[[Any], bool]
    library_of: Callable[[Array], Library]
    #: Takes "cpu" or "cuda:N".
    library_on: Callable[[str], Library]
    #: For arrays of this one's type; None where their calls cannot be prepared.
    describer: Callable[[Array], Describer | None]
    #: Turns a graph's state, in NumPy arrays, into the result of its `__reduce__`.
    reduce_graph: Callable[[dict[str, Any]], tuple[Any, ...]] | None = None
    #: Called when `torch.compile` first meets a public function. It must call `register_compiler`.
    load_compiler: Callable[[], None] | None = None
    #: Takes any argument and a device. Gives a copy there if the argument is a graph that may follow this library.
    fetch_graph: Callable[[Any, str], Any] | None = None


#: By library: the framework's module, and the package that registers its adapter when it is imported.
_PACKAGES = {"PyTorch": ("torch", "gnnops.adapters.torch"), "JAX": ("jax", "gnnops.adapters.jax")}
_adapters: dict[str, Adapter] = {}

#: For each array type met so far, how to get an array's library.
FINDERS: dict[type, Callable[[Array], Library]] = {}
#: For each type of argument that a prepared call can take. `repr` tells True, 1 and 1.0 apart.
DESCRIBERS: dict[type, Describer] = dict.fromkeys((type(None), bool, int, float, str), repr)


def register(adapter: Adapter) -> None:
    _adapters[adapter.name] = adapter


def adapter_named(name: str) -> Adapter:
    if name not in _adapters and name in _PACKAGES:
        importlib.import_module(_PACKAGES[name][1])
    if name not in _adapters:
        raise ValueError(f"the array library is {name!r}; expected NumPy, CuPy, PyTorch or JAX")
    return _adapters[name]


def _adapter_of(x: Array) -> Adapter | None:
    for adapter in tuple(_adapters.values()):
        if adapter.is_array(x):
            return adapter
    # An adapter is loaded by the first array of its framework, or of a subclass that a user has written.
    packages = {base.__module__.partition(".")[0].removesuffix("lib") for base in type(x).__mro__}
    for name, (framework, _) in _PACKAGES.items():
        if framework in packages and (adapter := adapter_named(name)).is_array(x):
            return adapter
    return None


def library_of(x: Array, name: str = "the argument") -> Library:
    find = FINDERS.get(type(x))
    if find is None:
        adapter = _adapter_of(x)
        if adapter is None:
            raise TypeError(f"{name} is of type {type(x).__name__}; expected a NumPy, CuPy, PyTorch or JAX array")
        find = FINDERS[type(x)] = adapter.library_of
        if describer := adapter.describer(x):
            DESCRIBERS[type(x)] = describer
    return find(x)


def register_graph_with_jax() -> None:
    """Makes `Graph` a pytree if JAX is in use: `jit` may get a graph before gnnops sees a JAX array."""
    if "jax" in sys.modules and "JAX" not in _adapters:
        _try_jax()


@functools.cache
def _try_jax() -> None:
    # A JAX too old for the adapter must not stop other libraries' users. Its own get the error on first use.
    with contextlib.suppress(ImportError, AttributeError):
        adapter_named("JAX")


#: What `torch.compile` traces in place of a public function. It takes the function's name and its arguments.
compiled_call: Callable[[str, tuple[Any, ...], dict[str, Any]], Any]


def register_compiler(call: Callable[[str, tuple[Any, ...], dict[str, Any]], Any], view: property) -> None:
    """Sets `compiled_call` and `CompilerInput.compiler_view`."""
    global compiled_call
    compiled_call = call
    CompilerInput.compiler_view = view


def __getattr__(name: str) -> Any:
    """Loads `compiled_call` on first use. Dynamo runs a module's `__getattr__`, but cannot trace `importlib`."""
    load = adapter_named("PyTorch").load_compiler if name == "compiled_call" else None
    if load is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    load()
    return compiled_call
