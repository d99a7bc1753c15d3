"""A graph with exactly one loop at each node."""

from gnnops._arrays.owned import capturing
from gnnops._operators.base import Library
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology


def with_loops(xp: Library, graph: Structure) -> Structure:
    """The edges with their loops dropped, followed by one loop for each node. Known edges keep the result."""
    if not isinstance(graph, Topology):
        return _build(xp.base, graph)
    storage = xp.storage
    looped = graph.edges.looped.get(graph.gas)
    if looped is None:
        with storage.untraced():
            looped = _build(storage, Topology(graph.edges, graph.gas))
        if not capturing(storage):
            graph.edges.looped[graph.gas] = looped
    return looped.reverse() if graph.flipped else looped


def _build(xp: Library, graph: Structure) -> Structure:
    src, dst = graph.ends(xp)
    nodes = xp.arange(graph.num_dst)
    src = xp.concat([xp.where(src != dst, src, -1), nodes])
    dst = xp.concat([dst, nodes])
    return xp.structure(src, dst, graph.num_src, graph.num_dst, graph.gas, False)
