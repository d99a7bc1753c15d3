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

from gnnops import Graph
from gnnops._backends.cuda import policy

from .. import _device, _internals
from .._edges.memos import memo_of, remember
from ._calls import TOO_SMALL, report, run
from ._state import current, is_running

#: On the host and on a GPU. With fewer, even deciding as `run` does would slow a layer down.
_FEWEST_EDGES = 8192, policy.LEAST_FUSED_EDGES
_FORMAT = 2  # of a pickled module. Format 1 has only the classes of `nn._pyg`


def original_class(module: Any) -> type | None:
    """The class that `module` had before `accelerate` or `fuse`, if either changed it."""
    return vars(type(module)).get("_gnnops_original")


def members_for(original: type) -> dict[str, Any]:
    """What every class that takes the place of `original` has."""

    def __prepare_scriptable__(self: Any) -> None:
        raise RuntimeError(
            f"torch.jit.script cannot compile a {original.__name__} that gnnops has accelerated; "
            "call gnnops.adapters.torch.restore(model) first"
        )

    def _set_jittable_templates(self: Any, raise_on_error: bool = False) -> None:
        # PyG generates `propagate` for the class of each layer that it makes or copies.
        ours, self.__class__ = type(self), original
        try:
            self._set_jittable_templates(raise_on_error)
        finally:
            self.__class__ = ours

    def __reduce_package__(self: Any, exporter: Any) -> Any:
        exporter.extern("gnnops.**")  # unless one of the user's patterns says otherwise
        return from_package, self.__reduce_ex__(2)[:3]

    members = {
        "_gnnops_original": original,
        "__prepare_scriptable__": __prepare_scriptable__,
        # Hidden on the class, or the exporter would call it to save the class too.
        "__reduce_package__": types.DynamicClassAttribute(lambda self: types.MethodType(__reduce_package__, self)),
    }
    if hasattr(original, "_set_jittable_templates"):
        members["_set_jittable_templates"] = _set_jittable_templates
    return members


@functools.cache
def captured_class(original: Any, methods: tuple[str, ...]) -> type:
    """A subclass of the same name, in which `methods` are captured."""

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        reduced = original.__reduce_ex__(self, max(protocol, 2))
        is_plain = reduced[:2] == (copyreg.__newobj__, (type(self),))  # type: ignore[attr-defined]
        return (new_module, (_FORMAT, original, methods), *reduced[2:]) if is_plain else reduced

    members = {
        **members_for(original),
        **{name: _captured_method(original, name) for name in methods},
        **{name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")},
        "__reduce_ex__": __reduce_ex__,
    }
    return type(original)(original.__name__, (original,), members)


def new_module(format: int, original: Any, methods: tuple[str, ...]) -> Any:
    """Pickles name this function, so it keeps its name and its module."""
    if format > _FORMAT:
        raise ValueError(f"this model was pickled in format {format}; expected at most {_FORMAT}. Upgrade gnnops")
    cls: Any = captured_class(original, methods)
    return cls.__new__(cls)


def from_package(importer: Any, new: Callable[..., Any], args: Any, state: Any) -> Any:
    """The archives of `torch.package` name this function, so it keeps its name and its module."""
    module = new(*args)
    module.__setstate__(state)
    return module


def _captured_method(original: type, name: str) -> Callable[..., Any]:
    parameters = list(inspect.signature(getattr(original, name)).parameters)
    is_layer = hasattr(original, "propagate") and "edge_index" in parameters
    place = parameters.index("edge_index") - 1 if is_layer else sys.maxsize

    # A small call pays for every Python function on its way to the user's code, so the tests are written out.
    @functools.wraps(getattr(original, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        function = getattr(original, name)  # PyG may have generated a new one since
        if torch.compiler.is_dynamo_compiling():
            return function(self, *args, **kwargs)
        outer = current.owner
        if outer is self and (not _internals.saved_tensor_hooks(True) or is_running(self)):
            return function(self, *args, **kwargs)
        edge_index: Any = args[place] if place < len(args) else kwargs.get("edge_index") if is_layer else None
        is_small = type(edge_index) is Tensor and not _internals.jit_tracing()
        is_small = is_small and edge_index.numel() < 2 * _FEWEST_EDGES[_device.is_on_gpu(edge_index)]
        if not is_small or torch.are_deterministic_algorithms_enabled():
            return run_layer(self, function, args, kwargs)
        if current.outcomes is not None:
            report(self, False, TOO_SMALL)
        current.owner = self
        try:
            return function(self, *args, **kwargs)
        finally:
            current.owner = outer

    return method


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

    def make() -> Tensor:
        return torch.stack([torch.as_tensor(graph.src), torch.as_tensor(graph.dst)]).long()

    return remember(None if torch.compiler.is_compiling() else memo_of(graph), "edge_index", make)
