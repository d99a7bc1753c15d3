"""A graph as NumPy arrays and plain values, which is how it is pickled and moved between devices."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from gnnops._arrays.dtypes import accumulator
from gnnops._backends.cuda.runtime import import_cupy
from gnnops._functions.constructors import known_edges
from gnnops._functions.graph_types import copied_types
from gnnops._functions.graph_weights import copied_weights
from gnnops._runtime.adapters import adapter_named
from gnnops._runtime.graph_state import GraphState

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


def from_state(cls: type[_Graph], saved: dict[str, Any]) -> _Graph:
    if saved["version"] > _VERSION:
        raise ValueError(f"the pickled graph has format {saved['version']}; this gnnops reads up to {_VERSION}")
    xp = adapter_named(saved["library"]).library_on(saved["device"])
    with xp.untraced():
        complete = not (saved["dst"] < 0).any()
        src, dst = xp.from_numpy(saved["src"]), xp.from_numpy(saved["dst"])
        num_src, num_dst = saved["sizes"]
        structure = xp.structure(src, dst, num_src, num_dst, saved["strategy"] == "gas", complete)
        weight = None if saved["weight"] is None else xp.astype(xp.from_numpy(saved["weight"]), saved["weight_type"])
        pointers = saved["pointers"] and tuple(xp.from_numpy(ptr.copy()) for ptr in saved["pointers"])
        edge_type = xp.from_numpy(saved["edge_type"]) if saved["version"] >= 2 else None
        _, types = copied_types(xp, structure, edge_type, saved.get("num_types"))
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
