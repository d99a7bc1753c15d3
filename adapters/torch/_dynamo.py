"""Public functions under `torch.compile`. Imported only while Dynamo traces, since it imports Dynamo.

Dynamo never reads the core. It traces `call`, which takes each `Graph` apart into tensors and plain values
and hands them to `_in_graph`. That is one opaque node, inside which the function runs as ordinary Python on
fake tensors and leaves registered operators behind.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnops._dtypes import FLOATS
from gnnops._entry import FUNCTIONS
from gnnops._graph import Graph
from gnnops._owned import Owned
from gnnops._weights import ConstantWeights, Weights
from gnnops.adapters.torch._library import library_on
from gnnops.adapters.torch._traced import Lent, Traced

_DEVICES = ("cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count())))
_LIBRARIES = {device: library_on(device) for device in _DEVICES}
_GRAPH = "gnnops.Graph"
#: Those that return a graph.
_BUILDERS = ("Graph.__init__", "Graph.from_edge_index", "Graph.from_csr", "Graph.batch", "Graph.with_weight")
#: Those that take or return what no compiled graph can hold.
_EAGER = (
    "Graph.to",
    "Graph.to_scipy",
    "Graph.from_scipy",
    "Graph.clustered",
    "vjp",
    "jvp",
    "Pullback.__call__",
)
#: The position and name of the count without which a result's size depends on the indices' values.
_COUNTS = {
    "Graph.__init__": (3, "num_nodes"),
    "Graph.from_edge_index": (2, "num_nodes"),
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


def _view(owned: Owned) -> Tensor:
    return owned.on(_LIBRARIES[owned.library.device])


def _pointer_views(graph: Graph) -> tuple[Tensor, ...]:
    if "_pointer_views" not in vars(graph):
        xp = _LIBRARIES[graph.device]
        with xp.plain():
            vars(graph)["_pointer_views"] = tuple(xp.copy(xp.adopt(xp.storage.adopt(x))) for x in graph._pointers or ())
    return vars(graph)["_pointer_views"]


# A graph's memory may be NumPy's or CuPy's. Dynamo cannot read the second, and its guards on the first fail
# in inference mode and under `torch.func`. So it is shown tensors, which become inputs of the compiled code.
Owned.tensor = _opaque_property(_view)  # type: ignore[attr-defined]
Graph._pointer_tensors = _opaque_property(_pointer_views)  # type: ignore[attr-defined]


def _flatten(graph: Any) -> tuple[Any, ...]:
    structure = graph._structure
    if isinstance(structure, Traced):
        packed, sizes = structure.packed, structure.sizes
    else:
        packed, sizes = structure.edges.tensor, structure.edges.sizes
    held, weights = graph._weights, None
    if held is not None:
        array = held.first.tensor if isinstance(held, ConstantWeights) else held.array  # type: ignore[attr-defined]
        weights = array, FLOATS.index(held.dtype), isinstance(held, (ConstantWeights, Lent))
    pointers = graph._pointers
    if pointers is not None and graph._library.name != "PyTorch":
        pointers = graph._pointer_tensors
    return packed, sizes[0], sizes[1], structure.gas, structure.flipped, weights, pointers


def _unflatten(graph: Graph, flat: tuple[Any, ...]) -> Graph:
    packed, num_src, num_dst, gas, flipped, weights, pointers = flat
    held = None if weights is None else (Lent if weights[2] else Weights)(weights[0], FLOATS[weights[1]])
    structure = Traced(packed, (num_src, num_dst), gas, flipped)
    return graph._fill(_LIBRARIES[structure.device], structure, held, pointers)


def _lower(value: Any) -> Any:
    if isinstance(value, Graph):
        return _GRAPH, _flatten(value)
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
        return _flatten(function(*args, **kwargs) if name == "Graph.with_weight" else function(Graph, *args, **kwargs))
    return function(*args, **kwargs)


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
    if isinstance(values[-1] if name == "Graph.with_weight" else kwargs.get("weight"), (tuple, list)):
        return False
    return name == "Graph.batch" or any(isinstance(value, (Tensor, Graph)) for value in values)


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What Dynamo traces in place of the public function `name`."""
    if name == "Graph.prepare":
        return args[0]  # operators sort on first use
    if name == "Graph.reverse":
        # Only a graph from outside can show its pointers as tensors, so a batch does that first.
        graph = args[0] if args[0]._pointers is None else _unflatten(object.__new__(type(args[0])), _flatten(args[0]))
        return FUNCTIONS[name](graph)
    if name == "Graph.to" and len(args) == 2 and str(args[1]) == args[0].device:
        return args[0]
    # `_in_graph` supplies the class or the empty graph that comes first.
    given = args[1:] if name in _BUILDERS and name != "Graph.with_weight" else args
    values = [*given, *kwargs.values()]
    if not _is_traceable(name, args, kwargs, values):
        return _eagerly(name, args, kwargs)
    if name == "Graph.batch":
        given, kwargs = (list(values[0]),), {}
    result = _in_graph(name, *map(_lower, given), **{key: _lower(value) for key, value in kwargs.items()})
    if name == "Graph.__init__":
        _unflatten(args[0], result)
        return None
    if name in _BUILDERS:
        kind = type(args[0]) if name == "Graph.with_weight" else args[0]
        return _unflatten(object.__new__(kind), result)
    if not any(isinstance(value, Tensor) for value in values) and values[0]._library.name == "NumPy":
        return _as_numpy(result)  # a graph hands out the kind of array that it was built from
    return result


def _as_numpy(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_as_numpy(part) for part in result)
    return None if result is None else result.numpy()
