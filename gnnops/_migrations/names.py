"""The names that pickled graphs and models hold, and where their code is today.

A pickle names a function or class by its module. So that code can move, new pickles name either a public package or
`gnnops.stored`, a module without a file that looks each name up here. A module that old pickles name, and that has
since gone, is served in the same way.
"""

import importlib
import sys
import types
from typing import Any, TypeVar

_Stored = TypeVar("_Stored")

_STABLE = "gnnops.stored"
_TORCH = "gnnops.adapters.torch"
_GONE = ("gnnops._conversions", f"{_TORCH}.nn._pyg")
_LAYERS = ("GCN", "GAT", "GATv2", "Transformer", "SAGE", "Graph", "GIN", "GINE", "RGCN", "FastRGCN")
_HOMES = {
    "restore": "gnnops._graph.graph",
    "load_graph": f"{_TORCH}._pickles",
    "new_module": f"{_TORCH}._capture._classes",
    "from_package": f"{_TORCH}._capture._classes",
    "Linear": f"{_TORCH}.nn._linear",
    "LazyLinear": f"{_TORCH}.nn._linear",
    "Pinned": f"{_TORCH}.nn._gcn",
    "Edges": f"{_TORCH}.nn._edges",
    "Structure": f"{_TORCH}.fusegnn._layer",
    "AcceleratedHeteroLinear": f"{_TORCH}._pyg.typed_linear",
    **{f"Accelerated{layer}Conv": f"{_TORCH}._pyg.layers" for layer in _LAYERS},
}
#: `torch.load(weights_only=True)` admits a function by the name that the file holds.
OLD_GRAPH_LOADER = f"{_TORCH}._pickles.load_graph"


def stored(thing: _Stored) -> _Stored:
    """Makes pickles name a function or class in the stable module. It needs a row in `_HOMES`."""
    thing.__module__ = _STABLE
    return thing


def _find(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"gnnops stores nothing called {name!r}; the file may be from a newer gnnops")
    return getattr(importlib.import_module(_HOMES[name]), name)


for _name in (_STABLE, *_GONE):
    sys.modules[_name] = types.ModuleType(_name)
    vars(sys.modules[_name])["__getattr__"] = _find
