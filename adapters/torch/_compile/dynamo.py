"""Public functions under `torch.compile`. Imported only while Dynamo traces, since it imports Dynamo.

Dynamo never reads the core. It traces `call`, which takes each `Graph` apart into tensors and plain values
and hands them to `_in_graph`. That is one opaque node, inside which the function runs as ordinary Python on
fake tensors and leaves registered operators behind.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnops._arrays.dtypes import FLOATS
from gnnops._arrays.owned import Owned
from gnnops._functions.relations import NONLINEAR
from gnnops._graph.graph import Graph
from gnnops._runtime.adapters import register_compiler
from gnnops._runtime.entry import FUNCTIONS, WATCHED, Watched
from gnnops._structure.types import EdgeTypes, KnownTypes, PlanSlot
from gnnops._structure.weights import KnownWeights, Weights
from gnnops.adapters.torch import _device
from gnnops.adapters.torch._capture import _context
from gnnops.adapters.torch._compile import plans, regions
from gnnops.adapters.torch._compile.traced import Traced
from gnnops.adapters.torch._library import library_named

_LIBRARIES = {name: library_named(name) for name in _device.names()}
_GRAPH = "gnnops.Graph"
#: Those that make a graph from nothing, and those that make one from another.
_BUILDERS = ("Graph.__init__", "Graph.from_edge_index", "Graph.from_csr", "Graph.batch")
_VARIANTS = ("Graph.with_weight", "Graph.with_types")
#: Those that return a graph, and with a cell its shifts. Without a capacity, only values tell their size.
_SEARCHES = ("radius_graph", "knn_graph")
#: Those that take or return what no compiled graph can hold.
_EAGER = (
    "Graph.to",
    "Graph.to_scipy",
    "Graph.from_scipy",
    "Graph.clustered",
    "farthest_points",
    "vjp",
    "jvp",
    "Pullback.__call__",
)
#: The position and name of the count without which a result's size depends on the indices' values.
_COUNTS = {
    "Graph.__init__": (3, "num_nodes"),
    "Graph.from_edge_index": (2, "num_nodes"),
    "Graph.with_types": (2, "num_types"),
    "scatter": (2, "size"),
}


@torch.compiler.disable(
    reason="this gnnops call reads its arguments. Give it tensors and num_nodes or size, or move it outside"
)
def _eagerly(name: str, args: Any, kwargs: Any) -> Any:
    return FUNCTIONS[name](*args, **kwargs)


def _opaque_property(getter: Callable[[Any], Any]) -> property:
    """A property that Dynamo evaluates, for each call and each object, where it would trace any other.

    It does so for a getter written in C, which a dictionary's `__getitem__` is.
    """
    lookup = type("Lookup", (dict,), {"__missing__": staticmethod(torch.compiler.disable(getter))})
    return property(lookup().__getitem__)


#: The copies of a batch's pointers that compiled code reads.
_POINTERS: weakref.WeakKeyDictionary[Graph, tuple[Tensor, ...]] = weakref.WeakKeyDictionary()


def _compiler_view(owner: Owned | PlanSlot | Graph | Watched) -> Tensor | tuple[Any, ...] | str:
    """An owned array, a plan, or a batch's pointers, as tensors. They become inputs of the compiled code.

    A graph's memory may be NumPy's or CuPy's. Dynamo cannot read the second, and its guards on the first fail
    in inference mode and under `torch.func`.
    """
    if isinstance(owner, Watched):
        return owner.state()
    if isinstance(owner, Owned):
        return owner.on(_LIBRARIES[owner.library.device])
    if isinstance(owner, PlanSlot):
        return plans.flatten(_LIBRARIES[owner.topology.device], owner)
    if owner not in _POINTERS:
        xp = _LIBRARIES[owner.device]
        with xp.untraced():
            _POINTERS[owner] = tuple(xp.copy(xp.adopt(xp.storage.adopt(x))) for x in owner._pointers or ())
    return _POINTERS[owner]


def _flatten_types(graph: Any, reduce: str | None) -> tuple[Any, ...] | None:
    types = graph._types
    if not isinstance(types, KnownTypes):
        return None if types is None else (types.array, types.count, None)
    slots = types.slots[int(graph._structure.flipped)]  # Dynamo in PyTorch 2.11 takes no bool as an index
    plan = None if reduce is None else slots[int(reduce in NONLINEAR)].compiler_view
    return types.owned.compiler_view, types.count, plan


def _flatten(graph: Any, reduce: str | None = None) -> tuple[Any, ...]:
    """With `reduce`, a known graph brings along the plan that `rgcn` has for that reduction."""
    structure = graph._structure
    if isinstance(structure, Traced):
        packed, node_counts = structure.packed, structure.node_counts
    else:
        packed, node_counts = structure.edges.compiler_view, structure.edges.sizes
    own, weights = graph._weights, None
    if own is not None:
        array = own.constant.compiler_view if isinstance(own, KnownWeights) else own.array
        weights = array, FLOATS.index(own.dtype), own.is_constant
    pointers = graph._pointers
    if pointers is not None and graph._library.name != "PyTorch":
        pointers = graph.compiler_view
    types = _flatten_types(graph, reduce)
    return packed, node_counts[0], node_counts[1], structure.gas, structure.flipped, weights, pointers, types


def _unflatten(graph: Graph, flat: tuple[Any, ...]) -> Graph:
    packed, num_src, num_dst, gas, flipped, weights, pointers, types = flat
    if weights is not None:
        array, dtype, is_constant = weights
        weights = Weights(array, FLOATS[dtype], is_constant)
    structure = Traced(packed, (num_src, num_dst), gas, flipped)
    if types is not None:
        array, count, plan = types
        types = EdgeTypes(array, count, None if plan is None else plans.unflatten(plan))
    return graph._fill(_LIBRARIES[structure.device], structure, weights, pointers, types)


def _lower(value: Any, reduce: str | None = None) -> Any:
    if isinstance(value, Graph):
        return _GRAPH, _flatten(value, reduce)
    return [_lower(item) for item in value] if isinstance(value, list) else value


def _raise(value: Any) -> Any:
    if isinstance(value, torch.SymFloat):
        return float(value)  # it selects a kernel or is one of an operator's fields
    if isinstance(value, tuple) and value and isinstance(value[0], str) and value[0] == _GRAPH:
        return _unflatten(object.__new__(Graph), value[1])
    return [_raise(item) for item in value] if isinstance(value, list) else value


@torch.compiler.allow_in_graph
def _in_graph(name: str, /, *args: Any, **kwargs: Any) -> Any:
    function: Callable[..., Any] = FUNCTIONS[name]
    args, kwargs = tuple(map(_raise, args)), {key: _raise(value) for key, value in kwargs.items()}
    if name == "Graph.__init__":
        graph = object.__new__(Graph)
        function(graph, *args, **kwargs)
        return _flatten(graph)
    if name in _BUILDERS:
        return _flatten(function(Graph, *args, **kwargs))
    if name in _SEARCHES:
        found = function(*args, **kwargs)
        return (_flatten(found[0]), found[1]) if isinstance(found, tuple) else (_flatten(found), None)
    return _flatten(function(*args, **kwargs)) if name in _VARIANTS else function(*args, **kwargs)


def _is_plain(value: Any) -> bool:
    """Whether `value` can be an argument of a compiled graph's node."""
    if isinstance(value, (tuple, list)):
        return all(_is_plain(item) for item in value)
    return value is None or isinstance(value, (Tensor, Graph, bool, int, float, str, torch.SymInt))


def _is_traceable(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], values: list[Any]) -> bool:
    if name in _EAGER or not _is_plain(values):
        return False
    if name in _COUNTS:
        position, keyword = _COUNTS[name]
        if (args[position] if len(args) > position else kwargs.get(keyword)) is None:
            return False
    if name in _SEARCHES and kwargs.get("capacity") is None:
        return name == "knn_graph" and kwargs.get("batch") is None and kwargs.get("cell") is None
    per_edge = values if name in _VARIANTS else [kwargs.get("weight")]
    if any(isinstance(value, (tuple, list)) for value in per_edge):
        return False
    return name == "Graph.batch" or any(isinstance(value, (Tensor, Graph)) for value in values)


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What Dynamo traces in place of the public function `name`."""
    if name in WATCHED:
        len(WATCHED[name].compiler_view)  # using it makes Dynamo check at every call that it has not changed
    if name == "Graph.prepare":
        return args[0]  # operators sort on first use
    if name == "Graph.reverse":
        # Only a graph from outside can show its pointers as tensors, so a batch does that first.
        graph = args[0] if args[0]._pointers is None else _unflatten(object.__new__(type(args[0])), _flatten(args[0]))
        return FUNCTIONS[name](graph)
    if name == "Graph.to" and len(args) == 2 and str(args[1]) == args[0].device:
        return args[0]
    # `_in_graph` supplies the class or the empty graph that comes first.
    given = args[1:] if name in _BUILDERS else args
    values = [*given, *kwargs.values()]
    if not _is_traceable(name, args, kwargs, values):
        return _eagerly(name, args, kwargs)
    if name == "Graph.batch":
        given, kwargs = (list(values[0]),), {}
    reduce = kwargs.get("reduce", "mean") if name == "rgcn" else None
    lowered = {key: _lower(value, reduce) for key, value in kwargs.items()}
    result = _in_graph(name, *[_lower(value, reduce) for value in given], **lowered)
    if name == "Graph.__init__":
        _unflatten(args[0], result)
        return None
    if name in _SEARCHES:
        graph = _unflatten(object.__new__(Graph), result[0])
        return graph if result[1] is None else (graph, result[1])
    if name in _BUILDERS or name in _VARIANTS:
        kind = type(args[0]) if name in _VARIANTS else args[0]
        return _unflatten(object.__new__(kind), result)
    if not any(isinstance(value, Tensor) for value in values) and values[0]._library.name == "NumPy":
        return _as_numpy(result)  # a graph hands out the kind of array that it was built from
    return result


def _as_numpy(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_as_numpy(part) for part in result)
    return None if result is None else result.numpy()


register_compiler(call, _opaque_property(_compiler_view))
_context.REGIONS.append(regions)
