"""`Graph` as a pytree. Only sizes are static, so that graphs of equal size share one compiled program."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._graph.graph import Graph
from gnnops._runtime.adapters import library_of
from gnnops._structure.structure import Sizes
from gnnops._structure.types import EdgeTypes, KnownTypes
from gnnops._structure.weights import KnownWeights, Weights
from gnnops.adapters.jax import _edges, _host_graphs, _known, _views
from gnnops.adapters.jax._buffers import ENDS, SORTED
from gnnops.adapters.jax._library import Jax, default_library, library_on

_PARTS, _POINTERS = (*ENDS, *SORTED), ("node_ptr", "edge_ptr")


class _Static(NamedTuple):
    sizes: Sizes
    device: str
    weight_type: str | None
    batch: bool
    num_types: int | None

    def names(self) -> tuple[str, ...]:
        weight = ("weight",) if self.weight_type else ()
        edge_type = () if self.num_types is None else ("edge_type",)
        return (*_PARTS, *weight, *edge_type, *(_POINTERS if self.batch else ()))


def _weight(xp: Jax, weights: Weights) -> tuple[Array, str]:
    """The leaf and its type. Without x64, JAX has no float64."""
    dtype = xp.native(weights.dtype).name
    if not isinstance(weights, KnownWeights):
        return weights.array, dtype
    x = _views.view(xp, weights.constant.astype(xp, accumulator(dtype)))
    if x.dtype != dtype:
        with xp.untraced():
            x = x.astype(dtype)
    return x, dtype


def _pointer(xp: Jax, x: Array) -> Array:
    """A copy, which the user is free to change or donate."""
    return xp.copy(x) if isinstance(x, jax.Array) else library_of(x).to_numpy(x).astype("int32")


def _flatten(graph: Graph) -> tuple[list[Any], _Static]:
    graph = _host_graphs.fetch(graph, default_library().device)
    structure, pointers, weight_type = graph._structure, list(graph._pointers or ()), None
    xp = library_on(structure.device)
    if isinstance(structure, _edges.Traced):
        parts = structure.parts
    else:
        parts, pointers = _edges.operands(xp, structure, SORTED, ()), [_pointer(xp, x) for x in pointers]
    leaves = [parts[name] for name in _PARTS]
    weight = None
    if graph._weights is not None:
        weight, weight_type = _weight(xp, graph._weights)
        leaves.append(weight)
    types = graph._types
    if types is not None:
        leaves.append(_views.view(xp, types.owned) if isinstance(types, KnownTypes) else types.array)
    if xp.device == "cpu":
        _known.remember(graph, parts[ENDS[0]], parts[ENDS[1]], weight)
    # Sorted edges are laid out alike on every GPU, and a pytree may be moved between them.
    device = "cpu" if xp.device == "cpu" else "cuda:0"
    return [*leaves, *pointers], _Static(structure.sizes, device, weight_type, bool(pointers), graph.num_types)


def _flatten_with_keys(graph: Graph) -> tuple[list[tuple[Any, Any]], _Static]:
    leaves, static = _flatten(graph)
    return [(jax.tree_util.GetAttrKey(_edges.leaf_name(name)), x) for name, x in zip(static.names(), leaves)], static


def _unflatten(static: _Static, leaves: Iterable[Any]) -> Graph:
    """JAX passes any object as a leaf, so nothing here may look at one."""
    xp, named = library_on(static.device), dict(zip(static.names(), leaves))
    kind = _edges.HostLeaves if static.device == "cpu" else _edges.Traced
    structure = kind(xp, static.sizes, {name: named[name] for name in _PARTS})
    weights = Weights(named["weight"], static.weight_type, is_constant=True) if static.weight_type else None
    types = None if static.num_types is None else EdgeTypes(named["edge_type"], static.num_types)
    return Graph._of(xp, structure, weights, tuple(named[n] for n in _POINTERS) if static.batch else None, types)


jax.tree_util.register_pytree_with_keys(Graph, _flatten_with_keys, _unflatten, _flatten)
