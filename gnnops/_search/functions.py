"""The public functions of neighbour search."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import FLOATS, INTEGERS, LIMIT, accumulator
from gnnops._arrays.owned import capturing
from gnnops._backends.selection import select
from gnnops._graph.graph import Graph
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.adapters import library_of, register_graph_with_jax
from gnnops._runtime.entry import entry
from gnnops._search import launch
from gnnops._search.request import TRACERS, Inputs, Request, check_total
from gnnops._structure.edge_list import EdgeList
from gnnops._structure.topology import Topology


@entry
def radius_graph(
    pos: Array,
    radius: float,
    *,
    batch: Array = None,
    query: Array = None,
    query_batch: Array = None,
    loop: bool = False,
    max_neighbors: int | None = None,
    cell: Array = None,
    pbc: Any = True,
    capacity: int | None = None,
) -> Any:
    """The `Graph` with an edge `j→i` for each point `j` that is nearer than `radius` to target `i`.

    Edges are sorted by target, then by source, and then by shift.

    Args:
        pos: `[N, D]`, the sources. They are also the targets, unless there is a `query`.
        batch, query_batch: each point's group, in any order. No edge joins two groups.
        loop: whether a point is its own neighbour. Its periodic images always are.
        max_neighbors: keeps this many of a target's sources, the nearest.
        cell: `[3, 3]` with a vector in each row, or `[B, 3, 3]` with one for each group. The result is then
            `(graph, shifts)`, and an edge spans `pos[j] - pos[i] + shifts @ cell`.
        pbc: which axes are periodic: one flag, one for each axis, or `[B, 3]`.
        capacity: a fixed number of edges, for compilers and CUDA graphs. Spare ones are dropped, and too few raise.
    """
    bound = _squared_bound(checks.number("radius", radius, 0))
    most = LIMIT if max_neighbors is None else checks.count("max_neighbors", max_neighbors)
    request = Request("within", bound, int(most), loop, capacity=capacity)
    return _graph(request, Inputs(pos, batch, query, query_batch, cell), pbc)


@entry
def knn_graph(
    pos: Array,
    k: int,
    *,
    batch: Array = None,
    query: Array = None,
    query_batch: Array = None,
    loop: bool = False,
    cosine: bool = False,
    cell: Array = None,
    pbc: Any = True,
    capacity: int | None = None,
) -> Any:
    """The `Graph` with an edge to each target from its `k` nearest points, or from fewer in a small group.

    Edges are sorted by target, and then nearest first. Ties go to the lower index. With `cosine`, the nearest points
    are those at the smallest angle. The other arguments are those of `radius_graph`.
    """
    checks.flags(cosine=cosine)
    if cosine and cell is not None:
        raise ValueError("cosine is True beside a cell; expected one or the other")
    request = Request("nearest", math.inf, int(checks.count("k", k)), loop, bool(cosine), capacity=capacity)
    return _graph(request, Inputs(pos, batch, query, query_batch, cell), pbc)


@entry
def farthest_points(pos: Array, ratio: Any, *, batch: Array = None, start: Any = None) -> Array:
    """The rows of `ceil(ratio * n)` points from each group of `n`, each the farthest from those chosen before it.

    Groups come in ascending order. Ties go to the lower index, and no point is chosen twice.

    Args:
        ratio: from 0 to 1; or an array with one for each group.
        start: where each group starts, by default at its first point. An integer counts within each group, and an
            array has a row of `pos` for each group.
    """
    xp, inputs = _checked_points(Inputs(pos, batch))
    if xp.device != "cpu" and capturing(xp.storage):
        raise ValueError("farthest_points was called during CUDA graph capture; expected it before the capture")
    groups = np.zeros(pos.shape[0], np.int8) if batch is None else _on_host("batch", batch)
    samples = _samples(groups, ratio, start)
    request = Request("farthest", capacity=int(samples[:, -1].sum()))
    (chosen,), _ = _answer(xp, request, inputs._replace(samples=xp.from_numpy(samples)))
    return xp.astype(xp.adopt(chosen), xp.index_type)


def _squared_bound(radius: float) -> float:
    """The least number whose root is not below `radius`, so that a length that equals it is never inside."""
    bound = radius * radius
    while bound > 0 and math.sqrt(math.nextafter(bound, 0)) >= radius:
        bound = math.nextafter(bound, 0)
    return bound if math.sqrt(bound) >= radius else math.nextafter(bound, math.inf)


def _checked_points(given: Inputs) -> tuple[Library, Inputs]:
    checks.given(pos=given.pos)
    named = {name: checks.listed_beside(x, "pos", given.pos) for name, x in given._asdict().items()}
    xp, arrays = checks.arrays(None, named)
    inputs = Inputs(*arrays)
    dtype, (pos, query) = checks.features(xp, {"pos": inputs.pos, "query": inputs.query})
    checks.shape("pos", pos, "[points, dimensions]", None, None)
    checks.shape("query", query, "[points, dimensions of pos]", None, pos.shape[1])
    if pos.shape[1] == 0:
        raise ValueError(f"pos has shape {tuple(pos.shape)}; expected at least one dimension")
    for name, batch, points in (("batch", inputs.batch, pos), ("query_batch", inputs.query_batch, query)):
        if points is not None:
            checks.count("the number of points", points.shape[0])
        if batch is not None:
            if points is None:
                raise ValueError("query_batch was given without query; expected both or neither")
            checks.indices(xp, name, batch)
            checks.shape(name, batch, "[points]", points.shape[0])
    if query is not None and (inputs.batch is None) != (inputs.query_batch is None):
        raise ValueError("only one of batch and query_batch was given beside query; expected both or neither")
    pos, query = (x if x is None else xp.astype(x, accumulator(dtype)) for x in (pos, query))
    return xp, inputs._replace(pos=pos, query=query)


def _checked_cell(xp: Library, inputs: Inputs) -> Array:
    cell = inputs.cell
    checks.shape("pos", inputs.pos, "[points, 3] beside a cell", None, 3)
    if xp.dtype(cell) not in (*FLOATS, *INTEGERS):
        raise TypeError(f"cell has type {xp.dtype(cell)}; expected real numbers")
    if len(cell.shape) not in (2, 3) or tuple(cell.shape[-2:]) != (3, 3) or cell.shape[0] == 0:
        raise ValueError(f"cell has shape {tuple(cell.shape)}; expected [3, 3] or [groups, 3, 3]")
    cell = xp.reshape(cell, (math.prod(cell.shape[:-2]), 3, 3))
    if inputs.batch is None and cell.shape[0] != 1:
        raise ValueError(f"cell has shape {tuple(cell.shape)}, and batch is None; expected one cell, or a batch")
    return cell if xp.dtype(cell) == "float32" else xp.astype(cell, "float64")


def _with_cell(xp: Library, request: Request, inputs: Inputs, pbc: Any) -> tuple[Request, Inputs]:
    """Flags that the host knows become part of the request."""
    cell = _checked_cell(xp, inputs)
    known = isinstance(pbc, np.ndarray | np.generic | list | tuple | int)
    pbc = np.asarray(pbc) if known else pbc
    dtype = library_of(pbc, "pbc").dtype(pbc)
    if dtype != "bool" and not (known and dtype in INTEGERS and np.isin(pbc, (0, 1)).all()):
        raise TypeError(f"pbc has type {dtype}; expected True or False for each axis")
    if known and pbc.shape in ((), (3,)):
        return request._replace(axes=int((pbc * (1, 2, 4)).sum())), inputs._replace(cell=cell)
    _, (_, pbc) = checks.arrays(None, {"pos": inputs.pos, "pbc": xp.from_numpy(pbc) if known else pbc})
    cells = cell.shape[0]
    if len(pbc.shape) == 2 and cells == 1 and inputs.batch is not None:
        cells = max(pbc.shape[0], 1)
    if tuple(pbc.shape) not in ((), (3,), (1, 3), (cells, 3)):
        raise ValueError(f"pbc has shape {tuple(pbc.shape)}; expected one flag, [3] or [groups, 3] = [{cells}, 3]")
    pbc = xp.broadcast_to(xp.astype(pbc, "int32"), (cells, 3))
    return request, inputs._replace(cell=xp.broadcast_to(cell, (cells, 3, 3)), pbc=pbc)


def _graph(request: Request, given: Inputs, pbc: Any) -> Any:
    checks.flags(loop=request.loop)
    capacity = None if request.capacity is None else int(checks.count("capacity", request.capacity))
    request = request._replace(loop=bool(request.loop), capacity=capacity)
    xp, inputs = _checked_points(given)
    if request.loop and inputs.query is not None:
        raise ValueError("loop is True beside query; expected False, since a query is never its own source")
    if inputs.cell is not None:
        request, inputs = _with_cell(xp, request, inputs, pbc)
    elif not isinstance(pbc, bool):
        raise ValueError("pbc was given without a cell; expected both or neither")
    sizes = inputs.pos.shape[0], (inputs.pos if inputs.query is None else inputs.query).shape[0]
    (edges, *shifts), traced = _answer(xp, request, inputs)
    if traced:
        structure = xp.structure(edges[0], edges[1], *sizes, False, False)
    else:
        register_graph_with_jax()
        complete = capacity is None and (xp.device == "cpu" or not capturing(xp.storage))
        listed = EdgeList(xp.storage, select(xp.device), edges, sizes, complete)
        listed.is_in_order = complete and request.kind == "within"
        structure = Topology(listed, False)
    graph = Graph._of(xp, structure)
    return (graph, xp.adopt(shifts[0])) if shifts else graph


def _most_nearest(request: Request, inputs: Inputs) -> int:
    """How many edges `knn_graph` finds if no group is small. Raises if they are too many."""
    others = max(int(inputs.pos.shape[0]) - (inputs.query is None and not request.loop), 0)
    each = request.most if inputs.cell is not None else min(request.most, others)
    edges = each * int((inputs.pos if inputs.query is None else inputs.query).shape[0])
    check_total(request._replace(capacity=None), edges)
    return edges


def _answer(xp: Library, request: Request, inputs: Inputs) -> tuple[list[Array], bool]:
    """The results, and whether they are traced. If not, they are arrays of `xp.storage`."""
    inputs = Inputs(*(x if x is None else xp.detached(x) for x in inputs))
    traced = any(x is not None and xp.is_traced(x) for x in inputs)
    if request.capacity is None and (traced or (xp.device != "cpu" and capturing(xp.storage))):
        if request.kind == "within":
            raise ValueError("capacity is None in a trace or a CUDA graph; expected a fixed number of edges")
        request = request._replace(capacity=_most_nearest(request, inputs))
    elif request.kind == "nearest" and inputs.batch is None:
        _most_nearest(request, inputs)
    if traced:
        return TRACERS[xp.name](xp, request, inputs), True
    with xp.untraced():
        results = launch.run(xp.storage, request, inputs)
        xp.wait_for_storage()
    return results, False


def _on_host(name: str, x: Any) -> Array:
    x = checks.listed(x)
    xp = library_of(x, name)
    if xp.is_traced(x):
        raise ValueError(f"{name} is traced; expected known values, since they decide how many points are chosen")
    with xp.untraced():
        return xp.to_numpy(x)


def _for_each_group(name: str, x: Any, ids: Array) -> Array:
    """An array with an entry for each group that has points, or for each up to the last."""
    x = _on_host(name, x)
    if x.ndim > 1 or (x.ndim == 1 and len(x) != len(ids) and len(x) <= ids.max(initial=0)):
        raise ValueError(f"{name} has shape {x.shape}; expected one entry for each of the {len(ids)} groups")
    return x if x.ndim == 0 or len(x) == len(ids) else x[ids]


def _samples(groups: Array, ratio: Any, start: Any) -> Array:
    """`Inputs.samples`."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    begins = np.flatnonzero(np.append(len(groups) > 0, ordered[1:] != ordered[:-1]))
    ids, sizes = ordered[begins], np.diff(begins, append=len(groups))
    if isinstance(ratio, numbers.Real):
        ratio = checks.number("ratio", ratio, 0, 1)
    elif not ((ratio := _for_each_group("ratio", ratio, ids)) >= 0).all() or (ratio > 1).any():
        raise ValueError("ratio holds a number outside 0 to 1; expected a share of each group's points")
    start = np.asarray(start or 0) if start is None or np.isscalar(start) else _for_each_group("start", start, ids)
    if start.dtype.kind not in "iu":
        raise TypeError(f"start has type {start.dtype}; expected an integer type")
    if ((start < 0) | (start >= (len(groups) if start.ndim else sizes))).any():
        raise ValueError("start is out of range; expected a place within every group, or a row of pos for each")
    rows = start if start.ndim else order[begins + int(start)]
    if (groups[rows] != ids).any():
        raise ValueError("start holds a point of another group; expected a row of pos for each group, in their order")
    counts = np.ceil(ratio * sizes).astype(np.int64)
    return np.column_stack([begins, begins + sizes, rows, counts.cumsum() - counts, counts]).astype(np.int32)
