"""The `edge_type` argument of a graph, and the types that a call reads."""

from __future__ import annotations

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import LIMIT
from gnnops._arrays.owned import capturing
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.graph_state import GraphState
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops._structure.types import EdgeTypes, KnownTypes


def copied_types(
    xp: Library, structure: Structure, edge_type: Array, num_types: int | None
) -> tuple[Structure, EdgeTypes | None]:
    """Checks and copies the types of a graph whose arrays are `xp`'s.

    Where a type cannot be checked, its edge is dropped if it is out of range. So this also returns the edges.
    """
    if edge_type is None:
        if num_types is not None:
            raise ValueError(f"num_types is {num_types!r}, but edge_type is None; expected both or neither")
        return structure, None
    count = None if num_types is None else checks.count("num_types", num_types)
    if isinstance(edge_type, list | tuple | range):
        with xp.untraced():
            edge_type = xp.from_numpy(checks.listed(edge_type))
    edge_type = checks.beside_graph(xp, structure, edge_type)
    xp, (edge_type,) = checks.arrays(structure, {"edge_type": edge_type})
    checks.indices(xp, "edge_type", edge_type)
    checks.shape("edge_type", edge_type, "[num_edges]", structure.num_edges)
    if isinstance(structure, Topology) and not xp.is_traced(edge_type) and not capturing(xp.storage):
        return structure, _known(xp, structure, edge_type, count)
    if count is None:
        raise ValueError("num_types is None, and traced or captured types cannot be read to infer it; expected a count")
    return _traced(xp, structure, xp.astype(edge_type, xp.index_type), count)


def _known(xp: Library, structure: Topology, edge_type: Array, count: int | None) -> KnownTypes:
    storage = xp.storage
    with xp.untraced(), storage.untraced():
        types = storage.astype(storage.adopt(edge_type), "int64")
        if not structure.complete:
            types = storage.where(structure.ends(storage)[1] >= 0, types, 0)
        low, high = 0, -1
        if structure.num_edges:
            low, high = storage.concat([storage.reshape(x, (1,)) for x in (types.min(), types.max())]).tolist()
        if low < 0 or high >= (LIMIT - 1 if count is None else count):
            limit = "2^31" if count is None else f"num_types = {count}"
            raise ValueError(
                f"edge_type holds {low if low < 0 else high}; expected types of at least 0 and below {limit}"
            )
        known = KnownTypes(storage, structure, storage.astype(types, "int32"), high + 1 if count is None else count)
        xp.wait_for_storage()
    return known


def _traced(xp: Library, structure: Structure, edge_type: Array, count: int) -> tuple[Structure, EdgeTypes]:
    src, dst = structure.ends(xp)
    kept = dst >= 0
    in_range = (edge_type >= 0) & (edge_type < count)
    if xp.checks_when_compiled and (xp.is_traced(in_range) or not capturing(xp.storage)):
        message = "edge_type holds a type out of range; expected types of at least 0 and below num_types"
        xp.require(in_range | ~kept, message)
    else:
        dst = xp.where(in_range, dst, -1)
        structure = xp.structure(src, dst, structure.num_src, structure.num_dst, structure.gas, False)
    return structure, EdgeTypes(xp.astype(xp.where(in_range & kept, edge_type, 0), "int32"), count)


def types_of(graph: GraphState, user: str) -> EdgeTypes:
    """The graph's types, which `user` cannot do without."""
    if graph._types is None:
        raise ValueError(f"graph has no edge types, which {user} reads; expected graph.with_types(edge_type)")
    return graph._types


def traced_types(graph: GraphState) -> Array:
    """The graph's types if they are traced, so that their library has a say in the call; otherwise None."""
    return graph._types.array if type(graph._types) is EdgeTypes else None


def own_types(xp: Library, types: EdgeTypes) -> Array:
    """A graph's types as an operator's input: int32 `[E]`."""
    return xp.constant(types.owned) if isinstance(types, KnownTypes) else types.array
