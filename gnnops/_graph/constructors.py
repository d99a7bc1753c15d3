"""Graphs from and to other layouts."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import numbers
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import LIMIT, accumulator
from gnnops._arrays.owned import capturing
from gnnops._backends.selection import select
from gnnops._graph.types import copied_types, traced_types
from gnnops._graph.weights import copied_weights, with_structure
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.adapters import library_of, register_graph_with_jax
from gnnops._runtime.graph_state import GraphState
from gnnops._runtime.libraries import NUMPY, plain_library
from gnnops._structure.structure import Structure
from gnnops._structure.topology import IndexRangeError, Topology

_Graph = TypeVar("_Graph", bound=GraphState)


def _keeping_known(xp: Library, x: Array) -> contextlib.AbstractContextManager[Any]:
    """`jit` defers even work on known arrays, but indices must stay known to be checked and sorted once."""
    return xp.untraced() if xp.name == "JAX" and not xp.is_traced(x) else contextlib.nullcontext()


def _untraced_unless(xp: Library, traced: bool) -> contextlib.AbstractContextManager[Any]:
    """Work on traced arrays must stay in their trace."""
    return contextlib.nullcontext() if traced else xp.untraced()


def from_edge_index(cls: Callable[..., _Graph], edge_index: Array, num_nodes: Any, flow: str, options: Any) -> _Graph:
    checks.choice("flow", flow, ("source_to_target", "target_to_source"))
    edge_index = checks.listed(edge_index)
    xp = library_of(edge_index, "edge_index")
    checks.shape("edge_index", edge_index, "[2, num_edges]", 2, None)
    src, dst = (0, 1) if flow == "source_to_target" else (1, 0)
    with _keeping_known(xp, edge_index):
        ends = edge_index[src], edge_index[dst]
    checks.indices(xp, "edge_index", ends[0])
    try:
        return cls(*ends, num_nodes, **options)
    except IndexRangeError as error:
        row = src if error.name == "src" else dst
        raise IndexRangeError(f"edge_index[{row}]", error.found, error.count) from None


def checked_indptr(xp: Library, indptr: Array, entries: int, validate: bool) -> Array:
    """`indptr` in the library's index type. With `validate`, its runs divide `entries` entries exactly."""
    checks.indices(xp, "indptr", indptr)
    if indptr.shape[0] == 0:
        raise ValueError("indptr is empty; expected one entry more than there are rows")
    if isinstance(entries, int) and entries >= LIMIT:
        raise ValueError(f"indptr divides {entries} entries; expected fewer than 2^31")
    with _keeping_known(xp, indptr):
        indptr = xp.astype(indptr, xp.index_type)
        if validate:
            _check_runs(xp, indptr, entries)
    return indptr


def _check_runs(xp: Library, indptr: Array, entries: int) -> None:
    if xp.device != "cpu" and not xp.is_traced(indptr) and capturing(xp.storage):
        raise ValueError("indptr cannot be checked during CUDA graph capture; expected validate=False")
    ascends, covers = indptr[1:] >= indptr[:-1], (indptr[:1] == 0) & (indptr[-1:] == entries)
    if not xp.is_traced(covers) and bool(ascends.all() & covers.all()):  # one wait for both
        return
    xp.require(ascends, "indptr decreases; expected each entry to be at least the one before")
    total = entries if isinstance(entries, int) else "their number"
    xp.require(covers, f"indptr does not cover the entries; expected it to start at 0 and end at {total}")


def rows_of(xp: Library, indptr: Array, entries: int, validate: bool) -> Array:
    """For each of `entries` positions, the run of `indptr` that holds it."""
    indptr = checked_indptr(xp, indptr, entries, validate)
    with _keeping_known(xp, indptr):
        return xp.searchsorted(indptr, xp.astype(xp.arange(entries), xp.index_type)) - 1


def from_csr(cls: Callable[..., _Graph], indptr: Array, indices: Array, num_src: int | None, options: Any) -> _Graph:
    checks.given(indptr=indptr, indices=indices)
    named = {"indptr": checks.listed(indptr), "indices": checks.listed(indices)}
    xp, (indptr, indices) = checks.arrays(None, named)
    checks.indices(xp, "indices", indices)
    with _untraced_unless(xp, xp.is_traced(indptr)):
        dst = rows_of(xp, indptr, indices.shape[0], options.get("validate", True))
    num_dst = indptr.shape[0] - 1
    try:
        return cls(
            indices,
            dst,
            (num_dst if num_src is None else checks.count("num_src", num_src), num_dst),
            **options,
        )
    except IndexRangeError as error:
        raise IndexRangeError("indices", error.found, error.count) from None


def from_scipy(cls: Callable[..., _Graph], matrix: Any, options: Any) -> _Graph:
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    if not any(module and module.issparse(matrix) for module in modules):
        raise TypeError(f"A is of type {type(matrix).__name__}; expected a SciPy or CuPy sparse matrix")
    if len(matrix.shape) != 2:
        raise ValueError(f"A has shape {matrix.shape}; expected two axes")
    sizes = checks.count("A.shape[1]", matrix.shape[1]), checks.count("A.shape[0]", matrix.shape[0])
    on_host = not type(getattr(matrix, "data", None)).__module__.startswith("cupy")
    with (NUMPY if on_host else library_of(matrix.data)).untraced():  # CuPy converts on the current device
        entries = matrix.tocoo()
    return cls(entries.col, entries.row, sizes, **{"weight": entries.data, **options})


def from_networkx(cls: Callable[..., _Graph], graph: Any, weight: str | None, options: Any) -> _Graph:
    networkx = sys.modules.get("networkx")
    if networkx is None or not isinstance(graph, networkx.Graph):
        raise TypeError(f"G is of type {type(graph).__name__}; expected a NetworkX graph")
    nodes = range(len(graph)) if all(number in graph for number in range(len(graph))) else graph
    number_of = {node: number for number, node in enumerate(nodes)}
    edges = [(number_of[u], number_of[v], attributes) for u, v, attributes in graph.edges(data=True)]
    if not graph.is_directed():
        edges += [(v, u, attributes) for u, v, attributes in edges if u != v]
    src, dst = (np.array([edge[end] for edge in edges], np.int64) for end in (0, 1))
    weights = None if weight is None else _attribute([attributes for _, _, attributes in edges], weight)
    return cls(src, dst, len(graph), weight=weights, **options)


def _attribute(edges: list[dict[str, Any]], name: str) -> Array:
    if not isinstance(name, str):
        raise TypeError(f"weight is of type {type(name).__name__}; expected the name of an edge attribute")
    if edges and not any(name in attributes for attributes in edges):
        raise ValueError(f"weight is {name!r}, which no edge of G has; expected the name of an edge attribute")
    values = [attributes.get(name, 1) for attributes in edges]
    for value in values:
        if not isinstance(value, numbers.Real):
            raise TypeError(f"an edge of G has {name} = {value!r}; expected a real number")
    return np.array(values, np.float64)


def known_edges(graph: GraphState, action: str) -> Topology:
    structure = graph._structure.known()
    if not isinstance(structure, Topology):
        raise ValueError(f"{action} was called on traced edges; expected a graph built outside the trace")
    with_structure(graph, structure)
    return structure


def to_scipy(graph: GraphState) -> Any:
    topology, weights = known_edges(graph, "to_scipy()"), graph._weights
    xp = plain_library(topology.device)
    sparse = importlib.import_module("scipy.sparse" if xp is NUMPY else "cupyx.scipy.sparse")
    with xp.untraced():
        src, dst = topology.ends(xp)
        kept = dst >= 0
        data = weights.on(xp, accumulator(weights.dtype)) if weights else xp.full((topology.num_edges,), 1, "float32")
        return sparse.coo_matrix((data[kept], (dst[kept], src[kept])), (topology.num_dst, topology.num_src)).tocsr()


def _members(cls: type[_Graph], graphs: Iterable[Any]) -> list[Any]:
    """The graphs of a batch, checked."""
    if not isinstance(graphs, Iterable):
        raise TypeError(f"graphs is of type {type(graphs).__name__}; expected a list of Graphs")
    graphs = list(graphs)
    if not graphs:
        raise ValueError("graphs is empty; expected at least one Graph")
    for at, graph in enumerate(graphs):
        if not isinstance(graph, cls):
            raise TypeError(f"graphs[{at}] is of type {type(graph).__name__}; expected a Graph")
        if graph._structure.num_src != graph._structure.num_dst:
            raise ValueError(f"graphs[{at}] is bipartite; expected square graphs")
        if (graph._types is None) != (graphs[0]._types is None):
            typed, untyped = (0, at) if graph._types is None else (at, 0)
            raise ValueError(f"graphs[{untyped}] has no edge types; expected some, like graphs[{typed}]")
        own, first = graph._structure, graphs[0]._structure
        if own.device != first.device or own.gas != first.gas:
            what = "device" if own.device != first.device else "strategy"
            found, expected = getattr(graph, what), getattr(graphs[0], what)
            raise ValueError(f"graphs[{at}] has {what} {found!r}; expected {expected!r}, like graphs[0]")
    return graphs


def batch(cls: type[_Graph], graphs: Iterable[_Graph]) -> _Graph:
    members = _members(cls, graphs)
    structures = [graph._structure for graph in members]
    tracers = [structure.tracer for structure in structures if structure.tracer]
    tracers += [library_of(types) for types in map(traced_types, members) if types is not None]
    xp = tracers[0] if tracers else members[0]._library
    node_ptr = [0, *itertools.accumulate(structure.num_dst for structure in structures)]
    edge_ptr = [0, *itertools.accumulate(structure.num_edges for structure in structures)]
    nodes = checks.count("the batch's number of nodes", node_ptr[-1])
    checks.count("the batch's number of edges", edge_ptr[-1])
    traced = any(graph._calls is None for graph in members)
    with _untraced_unless(xp, traced):
        pointers = tuple(xp.from_numpy(np.array(ptr, np.int32)) for ptr in (node_ptr, edge_ptr))
        joined = None if traced else _joined_by_back_end(structures)
        joined = joined or _concatenated(xp, structures, nodes, *pointers)
        joined, types = copied_types(xp, joined, *_joined_types(xp, members))
        return cls._of(xp, joined, copied_weights(xp, joined, _joined_weights(xp, members)), pointers, types)


def _joined_by_back_end(structures: list[Any]) -> Structure | None:
    if not all(type(structure) is Topology and structure.complete for structure in structures):
        return None
    register_graph_with_jax()
    edges = select(structures[0].device).join(structures)
    return None if edges is None else Topology(edges, structures[0].gas)


def _concatenated(xp: Library, structures: list[Structure], nodes: int, node_ptr: Array, edge_ptr: Array) -> Structure:
    """The union by the array library's own functions, which serve traced graphs and every device."""
    ends = [xp.concat(list(end)) for end in zip(*(structure.ends(xp) for structure in structures))]
    shift = node_ptr[xp.searchsorted(edge_ptr, xp.arange(ends[0].shape[0])) - 1]
    src, dst = (xp.where(end >= 0, end + shift, -1) for end in ends)
    complete = all(structure.complete for structure in structures)
    return xp.structure(src, dst, nodes, nodes, structures[0].gas, complete)


def _joined_types(xp: Library, graphs: list[GraphState]) -> tuple[Array, int | None]:
    """A type means the same in every graph, so the batch has as many as the graph with the most."""
    types = [graph._types for graph in graphs if graph._types]
    if not types:
        return None, None
    return xp.concat([own.on(xp) for own in types]), max(own.count for own in types)


def _joined_weights(xp: Library, graphs: list[GraphState]) -> Array:
    """A graph without weights has weights of 1."""
    dtypes = {graph._weights.dtype for graph in graphs if graph._weights}
    if not dtypes:
        return None
    wide = "float64" if "float64" in dtypes else "float32"
    parts = [g._weights.on(xp, wide) if g._weights else xp.full((g._structure.num_edges,), 1, wide) for g in graphs]
    return xp.astype(xp.concat(parts), dtypes.pop() if len(dtypes) == 1 else wide)
