"""A graph as NumPy arrays and plain values, which is how it is pickled and moved between devices."""

from __future__ import annotations

import re
from typing import Any, TypeVar

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import FLOATS, accumulator
from gnnops._backends.cuda.runtime import import_cupy
from gnnops._graph.constructors import known_edges
from gnnops._graph.types import copied_types
from gnnops._graph.weights import copied_weights
from gnnops._runtime import checks
from gnnops._runtime.adapters import adapter_named
from gnnops._runtime.graph_state import GraphState
from gnnops._runtime.libraries import NUMPY
from gnnops._structure.topology import IndexRangeError

_Graph = TypeVar("_Graph", bound=GraphState)

#: Version 2 adds `edge_type` and `num_types`. A graph without types is still written as version 1.
_VERSION = 2


def state(graph: GraphState) -> dict[str, Any]:
    """All that defines a graph."""
    topology, xp = known_edges(graph, "copying"), graph._library
    storage, weights, types = xp.storage, graph._weights, graph._types
    with storage.untraced():
        src, dst = (storage.to_numpy(end) for end in topology.ends(storage))
        saved = {
            "version": 1,
            "library": xp.name,
            "device": topology.device,
            "src": src,
            "dst": dst,
            "sizes": (topology.num_src, topology.num_dst),
            "strategy": "gas" if topology.gas else "gar",
            "clustered": topology.edges.natural is not None,
            "weight": weights and storage.to_numpy(weights.on(storage, accumulator(weights.dtype))),
            "weight_type": weights and weights.dtype,
            "pointers": graph._pointers and tuple(xp.to_numpy(ptr) for ptr in graph._pointers),
        }
        if types is not None:
            saved.update(version=2, edge_type=storage.to_numpy(types.on(storage)), num_types=types.count)
    return saved


def _array(saved: dict[str, Any], name: str) -> Array:
    if not isinstance(saved[name], np.ndarray):
        raise TypeError(f"{name} is of type {type(saved[name]).__name__}; expected an array")
    return saved[name]


def _check_edges(saved: dict[str, Any]) -> None:
    """Both ends of a dropped edge are -1, and those of any other are in range."""
    src, dst = _array(saved, "src"), _array(saved, "dst")
    checks.indices(NUMPY, "src", src)
    checks.indices(NUMPY, "dst", dst)
    checks.shape("dst", dst, "the shape of src", len(src))
    kept = (src != -1) | (dst != -1)
    for name, end, size in zip(("src", "dst"), (src, dst), saved["sizes"], strict=True):
        wrong = kept & ((end < 0) | (end >= checks.count("a size", size)))
        if wrong.any():
            raise IndexRangeError(name, int(end[wrong][0]), size)


def _check_pointers(node_ptr: Array, edge_ptr: Array) -> None:
    """`segment_reduce` checks their values."""
    checks.indices(NUMPY, "node_ptr", node_ptr)
    checks.indices(NUMPY, "edge_ptr", edge_ptr)
    checks.shape("edge_ptr", edge_ptr, "the shape of node_ptr", len(node_ptr))


def load(cls: type[_Graph], saved: dict[str, Any]) -> _Graph:
    """`from_state` for a state that was read from a file. Kernels trust a graph, so all of it is checked."""
    version = saved.get("version", 0)
    if version not in range(1, _VERSION + 1):
        raise ValueError(f"the pickled graph has format {version!r}; this gnnops reads 1 to {_VERSION}")
    try:
        _check_edges(saved)
        checks.choice("strategy", saved["strategy"], ("gar", "gas"))
        if saved["weight"] is not None:
            checks.choice("weight_type", saved["weight_type"], FLOATS)
            checks.features(NUMPY, {"weight": _array(saved, "weight")})
        if saved["pointers"] is not None:
            _check_pointers(*saved["pointers"])
        if version >= 2:
            checks.indices(NUMPY, "edge_type", _array(saved, "edge_type"))
        return from_state(cls, saved)
    except KeyError as error:
        raise ValueError(f"the pickled graph is damaged: it has no {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"the pickled graph cannot be loaded: {error}") from None


def from_state(cls: type[_Graph], saved: dict[str, Any]) -> _Graph:
    xp = adapter_named(saved["library"]).library_on(saved["device"])
    with xp.untraced():
        complete = not (saved["dst"] < 0).any()
        src, dst = xp.from_numpy(saved["src"]), xp.from_numpy(saved["dst"])
        num_src, num_dst = saved["sizes"]
        structure = xp.structure(src, dst, num_src, num_dst, saved["strategy"] == "gas", complete)
        weight = None if saved["weight"] is None else xp.astype(xp.from_numpy(saved["weight"]), saved["weight_type"])
        pointers = saved["pointers"] and tuple(xp.from_numpy(ptr.copy()) for ptr in saved["pointers"])
        types = None
        if saved["version"] >= 2:
            _, types = copied_types(xp, structure, xp.from_numpy(saved["edge_type"]), saved["num_types"])
        graph = cls._of(xp, structure, copied_weights(xp, structure, weight), pointers, types)
    if saved["clustered"]:
        graph._structure = known_edges(graph, "clustered()").clustered(xp)
    return graph


def move(graph: _Graph, device: Any) -> _Graph:
    name = "cpu" if str(device) == "cpu:0" else str(device)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'")
    if name == "cuda":
        name = f"cuda:{import_cupy().cuda.runtime.getDevice()}"
    return graph if name == graph._structure.device else from_state(type(graph), {**state(graph), "device": name})
