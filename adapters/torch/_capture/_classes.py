"""The subclasses that captured modules are given. A class, unlike an attribute, follows a module's copies."""

import copyreg
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from gnnops import Graph
from gnnops._backends.cuda import policy
from gnnops._migrations.names import stored

from .. import _device, _internals, _modes
from .._edges.index import register
from .._edges.memos import memo_of, remember
from .._pyg import private
from ._calls import TOO_SMALL, report, run
from ._state import current, is_running

#: On the host and on a GPU. With fewer, even deciding as `run` does would slow a layer down.
_FEWEST_EDGES = 8192, policy.LEAST_FUSED_EDGES
#: On the host, fewer edges will do if a square map of each one's features would take this many multiplications.
_FEWEST_PRODUCTS = 2**25
_FORMAT = 2  # of a pickled module


def original_class(module: Any) -> type | None:
    """The class that `module` had before `accelerate` or `fuse`, if either changed it."""
    return vars(type_before_parametrizations(module)).get("_gnnops_original") if isinstance(module, Module) else None


def set_class(module: Module, cls: type) -> None:
    """A parametrized module has a class of its own on top, and `remove_parametrizations` expects it to stay there."""
    if is_parametrized(module):
        cls = type(type(module).__name__, (cls,), dict(vars(type(module))))
    module.__class__ = cls


def members_for(original: type) -> dict[str, Any]:
    """What every class that takes the place of `original` has."""

    def __prepare_scriptable__(self: Any) -> None:
        raise RuntimeError(
            f"torch.jit.script cannot compile a {original.__name__} that gnnops has accelerated; "
            "call gnnops.adapters.torch.restore(model) first"
        )

    def __reduce_package__(self: Any, exporter: Any) -> Any:
        exporter.extern("gnnops.**")  # unless one of the user's patterns says otherwise
        return from_package, self.__reduce_ex__(2)[:3]

    return {
        "_gnnops_original": original,
        "__prepare_scriptable__": __prepare_scriptable__,
        # Hidden on the class, or the exporter would call it to save the class too.
        "__reduce_package__": types.DynamicClassAttribute(lambda self: types.MethodType(__reduce_package__, self)),
        **private.members_of_subclass(original),
    }


@functools.cache
def captured_class(original: Any, methods: tuple[str, ...]) -> type:
    """A subclass of the same name, in which `methods` are captured; and unless it is a PyG layer, its other ones."""

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        reduced = original.__reduce_ex__(self, max(protocol, 2))
        is_plain = reduced[:2] == (copyreg.__newobj__, (type(self),))  # type: ignore[attr-defined]
        return (new_module, (_FORMAT, original, methods), *reduced[2:]) if is_plain else reduced

    members = {
        **members_for(original),
        **{name: _other_method(original, name) for name in _other_methods(original) if "propagate" not in methods},
        **{name: _captured_method(original, name) for name in methods},
        **{name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")},
        "__reduce_ex__": __reduce_ex__,
    }
    if final := getattr(original, "cls_to_become", None):  # which a lazy module turns into at its first call
        members["cls_to_become"] = captured_class(final, methods) if final is not original else None
    return type(original)(original.__name__, (original,), members)


@stored
def new_module(format: int, original: Any, methods: tuple[str, ...]) -> Any:
    """An empty captured module, which pickle then fills."""
    if format > _FORMAT:
        raise ValueError(f"this model was pickled in format {format}; expected at most {_FORMAT}. Upgrade gnnops")
    cls: Any = captured_class(original, methods)
    return cls.__new__(cls)


@stored
def from_package(importer: Any, new: Callable[..., Any], args: Any, state: Any) -> Any:
    """Loads a module from an archive of `torch.package`."""
    module = new(*args)
    module.__setstate__(state)
    return module


def _other_methods(original: type) -> list[str]:
    """The public methods of a model's own code, such as a `loss`. Those of a framework that it builds on are not."""
    package = original.__module__.partition(".")[0]
    own = [cls for cls in original.__mro__ if "." not in cls.__module__ or cls.__module__.startswith(f"{package}.")]
    names = {name for cls in own for name in vars(cls) if not (name.startswith("_") or hasattr(Module, name))}
    functions = {name: inspect.getattr_static(original, name) for name in names}
    return [name for name, x in functions.items() if inspect.isfunction(x) and not inspect.isgeneratorfunction(x)]


def _other_method(original: type, name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(original, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        function = getattr(original, name)
        if not torch.compiler.is_dynamo_compiling() and current.owner is not None:
            return function(self, *args, **kwargs)
        return run(self, function, (self, *args), kwargs, is_beside=True)

    return _internals.with_own_code(method, f"{original.__name__}_{name}")


def _captured_method(original: type, name: str) -> Callable[..., Any]:
    parameters = list(inspect.signature(getattr(original, name)).parameters)
    is_layer = hasattr(original, "propagate") and "edge_index" in parameters
    place = parameters.index("edge_index") - 1 if is_layer else sys.maxsize

    # A small call pays for every Python function on its way to the user's code, so the tests are written out.
    @functools.wraps(getattr(original, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        function = getattr(original, name)  # PyG may have generated a new one since
        if torch.compiler.is_dynamo_compiling():
            return run_layer(self, function, args, kwargs)
        outer = current.owner
        if outer is self and (not _internals.saved_tensor_hooks(True) or is_running(self)):
            return function(self, *args, **kwargs)
        edge_index: Any = args[place] if place < len(args) else kwargs.get("edge_index") if is_layer else None
        is_small = type(edge_index) is Tensor and not _internals.jit_tracing()
        is_small = is_small and edge_index.numel() < 2 * _FEWEST_EDGES[_device.is_on_gpu(edge_index)]
        if is_small and args and type(args[0]) is Tensor and args[0].is_cpu and args[0].ndim:
            is_small = edge_index.numel() * args[0].shape[-1] ** 2 < 2 * _FEWEST_PRODUCTS
        if not is_small or torch.are_deterministic_algorithms_enabled():
            return run_layer(self, function, args, kwargs)
        if current.outcomes is not None:
            report(self, False, TOO_SMALL)
        current.owner = self
        try:
            return function(self, *args, **kwargs)
        finally:
            current.owner = outer

    return _internals.with_own_code(method, f"{original.__name__}_{name}")


@_internals.passed_through
def run_layer(layer: Any, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Captures a call of a module's method. PyG's own layers may be given a `Graph` for `edge_index`."""
    is_graph = (len(args) > 1 and type(args[1]) is Graph) or type(kwargs.get("edge_index")) is Graph
    if is_graph and method.__module__.startswith("torch_geometric.nn.conv."):
        args = tuple(map(_unweighted_edges, args))
        kwargs = {name: _unweighted_edges(value) for name, value in kwargs.items()}
    return run(layer, method, (layer, *args), kwargs)


def _unweighted_edges(value: Any) -> Any:
    if type(value) is not Graph:
        return value
    if value.weight is not None:
        raise ValueError("edge_index is a Graph with weights; expected them as edge_weight for this call of PyG's code")
    return edge_index_of(value)


def edge_index_of(graph: Graph) -> Tensor:
    """The `[2, E]` tensor that PyG's code takes in place of `graph`."""

    def stacked() -> Tensor:
        return torch.stack([torch.as_tensor(graph.src), torch.as_tensor(graph.dst)]).long()

    def registered() -> Tensor:
        edge_index = stacked()
        if graph._structure.complete and _modes.is_direct((edge_index,)) and not _device.is_capturing():
            register(edge_index, graph)
        return edge_index

    return stacked() if torch.compiler.is_compiling() else remember(memo_of(graph), "edge_index", registered)
