"""Graphs from and to other layouts, devices and pickles."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnops import _checks
from gnnops._dtypes import LIMIT, accumulator
from gnnops._libraries import NUMPY, cupy_library, library_of
from gnnops._library import Array, Library
from gnnops._owned import capturing
from gnnops._topology import IndexRangeError, Topology
from gnnops._weights import Weights, hold

if TYPE_CHECKING:
    from gnnops._graph import Graph

_PICKLE_VERSION = 1


def _unstaged(xp: Library, x: Array) -> contextlib.AbstractContextManager[Any]:
    """`jit` defers even work on known arrays, but indices must stay known to be checked and sorted once."""
    return xp.plain() if xp.name == "JAX" and not xp.is_traced(x) else contextlib.nullcontext()


def _plain(xp: Library, traced: bool) -> contextlib.AbstractContextManager[Any]:
    """Work on traced arrays must stay in their trace."""
    return contextlib.nullcontext() if traced else xp.plain()


def from_edge_index(cls: type[Graph], edge_index: Array, num_nodes: Any, flow: str, options: Any) -> Graph:
    _checks.choice("flow", flow, ("source_to_target", "target_to_source"))
    edge_index = _checks.listed(edge_index)
    xp = library_of(edge_index, "edge_index")
    _checks.shape("edge_index", edge_index, "[2, num_edges]", 2, None)
    src, dst = (0, 1) if flow == "source_to_target" else (1, 0)
    with _unstaged(xp, edge_index):
        ends = edge_index[src], edge_index[dst]
    _checks.indices(xp, "edge_index", ends[0])
    try:
        return cls(*ends, num_nodes, **options)
    except IndexRangeError as error:
        row = src if error.name == "src" else dst
        raise IndexRangeError(f"edge_index[{row}]", error.found, error.count) from None


def rows_of(xp: Library, indptr: Array, entries: int, validate: bool) -> Array:
    """For each of `entries` positions, the run of `indptr` that holds it."""
    _checks.indices(xp, "indptr", indptr)
    if indptr.shape[0] == 0:
        raise ValueError("indptr is empty; expected one entry more than there are rows")
    if isinstance(entries, int) and entries >= LIMIT:
        raise ValueError(f"indptr divides {entries} entries; expected fewer than 2^31")
    with _unstaged(xp, indptr):
        return _runs(xp, xp.astype(indptr, xp.index_type), entries, validate)


def _runs(xp: Library, indptr: Array, entries: int, validate: bool) -> Array:
    if validate:
        if xp.device != "cpu" and not xp.is_traced(indptr) and capturing(xp.storage):
            raise ValueError("indptr cannot be checked during CUDA graph capture; expected validate=False")
        xp.require(indptr[1:] >= indptr[:-1], "indptr decreases; expected each entry to be at least the one before")
        total = entries if isinstance(entries, int) else "their number"
        covers = (indptr[:1] == 0) & (indptr[-1:] == entries)
        xp.require(covers, f"indptr does not cover the entries; expected it to start at 0 and end at {total}")
    return xp.searchsorted(indptr, xp.astype(xp.arange(entries), xp.index_type)) - 1


def from_csr(cls: type[Graph], indptr: Array, indices: Array, num_src: int | None, options: Any) -> Graph:
    _checks.given(indptr=indptr, indices=indices)
    named = {"indptr": _checks.listed(indptr), "indices": _checks.listed(indices)}
    xp, (indptr, indices) = _checks.arrays(None, named)
    _checks.indices(xp, "indices", indices)
    with _plain(xp, xp.is_traced(indptr)):
        dst = rows_of(xp, indptr, indices.shape[0], options.get("validate", True))
    num_dst = indptr.shape[0] - 1
    try:
        return cls(
            indices,
            dst,
            (num_dst if num_src is None else _checks.count("num_src", num_src), num_dst),
            **options,
        )
    except IndexRangeError as error:
        raise IndexRangeError("indices", error.found, error.count) from None


def from_scipy(cls: type[Graph], matrix: Any, options: Any) -> Graph:
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    if not any(module and module.issparse(matrix) for module in modules):
        raise TypeError(f"A is of type {type(matrix).__name__}; expected a SciPy or CuPy sparse matrix")
    if len(matrix.shape) != 2:
        raise ValueError(f"A has shape {matrix.shape}; expected two axes")
    sizes = _checks.count("A.shape[1]", matrix.shape[1]), _checks.count("A.shape[0]", matrix.shape[0])
    on_host = not type(getattr(matrix, "data", None)).__module__.startswith("cupy")
    with (NUMPY if on_host else library_of(matrix.data)).plain():  # CuPy converts on the current device
        entries = matrix.tocoo()
    return cls(entries.col, entries.row, sizes, **{"weight": entries.data, **options})


def to_scipy(graph: Graph) -> Any:
    if graph.device == "cpu":
        import scipy.sparse as sparse

        xp: Library = NUMPY
    else:
        xp = cupy_library(int(graph.device.partition(":")[2]))
        import cupyx.scipy.sparse as sparse  # type: ignore[no-redef]
    with xp.plain():
        src, dst = _known(graph, "to_scipy()").ends(xp)
        held, kept = graph._weights, dst >= 0
        data = xp.full((graph.num_edges,), 1, "float32") if held is None else held.on(xp, accumulator(held.dtype))
        return sparse.coo_matrix((data[kept], (dst[kept], src[kept])), (graph.num_dst, graph.num_src)).tocsr()


def batch(cls: type[Graph], graphs: Iterable[Graph]) -> Graph:
    if not isinstance(graphs, Iterable):
        raise TypeError(f"graphs is of type {type(graphs).__name__}; expected a list of Graphs")
    graphs = list(graphs)
    if not graphs:
        raise ValueError("graphs is empty; expected at least one Graph")
    first = graphs[0]
    for at, graph in enumerate(graphs):
        if not isinstance(graph, cls):
            raise TypeError(f"graphs[{at}] is of type {type(graph).__name__}; expected a Graph")
        if graph.num_src != graph.num_dst:
            raise ValueError(f"graphs[{at}] is bipartite; expected square graphs")
        for what in ("device", "strategy"):
            if getattr(graph, what) != getattr(first, what):
                found, expected = getattr(graph, what), getattr(first, what)
                raise ValueError(f"graphs[{at}] has {what} {found!r}; expected {expected!r}, like graphs[0]")
    xp = next((graph._structure.tracer for graph in graphs if graph._structure.tracer), first._library)
    node_ptr = [0, *itertools.accumulate(graph.num_dst for graph in graphs)]
    edge_ptr = [0, *itertools.accumulate(graph.num_edges for graph in graphs)]
    nodes = _checks.count("the batch's number of nodes", node_ptr[-1])
    edges = _checks.count("the batch's number of edges", edge_ptr[-1])
    traced = any(graph._structure.tracer or type(graph._weights) is Weights for graph in graphs)
    with _plain(xp, traced):
        pointers = tuple(xp.from_numpy(np.array(ptr, np.int32)) for ptr in (node_ptr, edge_ptr))
        shift = pointers[0][xp.searchsorted(pointers[1], xp.arange(edges)) - 1]
        ends = [xp.concat(list(end)) for end in zip(*(graph._structure.ends(xp) for graph in graphs))]
        src, dst = (xp.where(end >= 0, end + shift, -1) for end in ends)
        complete = all(getattr(graph._structure, "complete", False) for graph in graphs)
        structure = xp.structure(src, dst, nodes, nodes, first._structure.gas, complete)
        return cls._of(xp, structure, hold(xp, structure, _joined_weights(xp, graphs)), pointers)


def _joined_weights(xp: Library, graphs: list[Graph]) -> Array:
    """A graph without weights has weights of 1."""
    dtypes = {graph._weights.dtype for graph in graphs if graph._weights}
    if not dtypes:
        return None
    wide = "float64" if "float64" in dtypes else "float32"
    parts = [g._weights.on(xp, wide) if g._weights else xp.full((g.num_edges,), 1, wide) for g in graphs]
    return xp.astype(xp.concat(parts), dtypes.pop() if len(dtypes) == 1 else wide)


def settle(graph: Graph) -> None:
    """Lets an adapter replace traced edges with known ones, where their trace has ended."""
    if hasattr(graph._structure, "settle"):
        graph._structure.settle(graph)


def _known(graph: Graph, action: str) -> Topology:
    settle(graph)
    structure = graph._structure
    if hasattr(structure, "known"):  # a graph that left a JAX transform holds its edges as plain arrays
        structure = structure.known()
    if not isinstance(structure, Topology):
        raise ValueError(f"{action} was called on traced edges; expected a graph built outside the trace")
    return structure


def state(graph: Graph) -> dict[str, Any]:
    """All that defines a graph, in NumPy arrays and plain values."""
    structure, xp, held = _known(graph, "copying"), graph._library, graph._weights
    storage = xp.storage
    with storage.plain():
        src, dst = (storage.to_numpy(end) for end in structure.ends(storage))
        return {
            "version": _PICKLE_VERSION,
            "library": xp.name,
            "device": graph.device,
            "src": src,
            "dst": dst,
            "sizes": (graph.num_src, graph.num_dst),
            "strategy": graph.strategy,
            "clustered": structure.edges.natural is not None,
            "weight": held and storage.to_numpy(held.on(storage, accumulator(held.dtype))),
            "weight_type": held and held.dtype,
            "pointers": graph._pointers and tuple(xp.to_numpy(ptr) for ptr in graph._pointers),
        }


def reduce(graph: Graph) -> tuple[Any, ...]:
    saved = state(graph)
    if saved["library"] == "PyTorch":
        from gnnops.adapters.torch._pickles import reduce_graph

        return reduce_graph(saved)
    return restore, (saved,)


def restore(saved: dict[str, Any]) -> Graph:
    """Pickles name this function, so it keeps its name and its module."""
    from gnnops._graph import Graph

    if saved["version"] > _PICKLE_VERSION:
        raise ValueError(f"the pickled graph has format {saved['version']}; this gnnops reads up to {_PICKLE_VERSION}")
    xp = _library_on(saved["library"], saved["device"])
    with xp.plain():
        complete = not (saved["dst"] < 0).any()
        src, dst = xp.from_numpy(saved["src"]), xp.from_numpy(saved["dst"])
        num_src, num_dst = saved["sizes"]
        structure = xp.structure(src, dst, num_src, num_dst, saved["strategy"] == "gas", complete)
        weight = None if saved["weight"] is None else xp.astype(xp.from_numpy(saved["weight"]), saved["weight_type"])
        pointers = saved["pointers"] and tuple(xp.from_numpy(ptr.copy()) for ptr in saved["pointers"])
        graph = Graph._of(xp, structure, hold(xp, structure, weight), pointers)
    return graph.clustered() if saved["clustered"] else graph


def _library_on(name: str, device: str) -> Library:
    if name == "PyTorch":
        from gnnops.adapters.torch._library import library_on as torch_on

        return torch_on(device)
    if name == "JAX":
        from gnnops.adapters.jax._library import library_on as jax_on

        return jax_on(device)
    return NUMPY if device == "cpu" else cupy_library(int(device.partition(":")[2]))


def move(graph: Graph, device: Any) -> Graph:
    name = "cpu" if str(device) == "cpu:0" else str(device)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'")
    if name == "cuda":
        from gnnops._backends.cuda.runtime import import_cupy

        name = f"cuda:{import_cupy().cuda.runtime.getDevice()}"
    return graph if name == graph.device else restore({**state(graph), "device": name})
