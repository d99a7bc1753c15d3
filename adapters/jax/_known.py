"""From a compiled program's buffers on the host back to the graph whose pytree leaves they are.

That lets a `Composite` operator reach the graph's caches. Leaves that were stacked or moved are not found.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._runtime.graph_state import GraphState
from gnnops._structure.structure import Sizes
from gnnops._structure.topology import Topology
from gnnops._structure.weights import Constant, KnownWeights


class _Record:
    """Keeps leaves alive, so that only donation can put anything else at their addresses."""

    def __init__(self, value: Topology | Constant, leaves: Sequence[Array]) -> None:
        self.value, self.leaves = value, leaves


class _Records(NamedTuple):
    leaves: Sequence[Array]
    records: list[_Record]


_BY_GRAPH: weakref.WeakKeyDictionary[GraphState, _Records] = weakref.WeakKeyDictionary()
_BY_ADDRESS: weakref.WeakValueDictionary[tuple[object, ...], _Record] = weakref.WeakValueDictionary()


def remember(graph: GraphState, src: Array, dst: Array, weight: Array) -> None:
    """Notes the leaves of a graph whose edges are known, for as long as it lives."""
    topology, weights, leaves = graph._structure, graph._weights, (src, dst, weight)
    kept = _BY_GRAPH.get(graph)
    if not isinstance(topology, Topology) or (kept and all(old is new for old, new in zip(kept.leaves, leaves))):
        return
    records = [
        _record(topology.sizes, topology, src, dst),
        _record(topology.sizes.reverse(), topology.reverse(), dst, src),
    ]
    if isinstance(weights, KnownWeights):
        records.append(_record(topology.num_edges, weights.constant, weight))
    _BY_GRAPH[graph] = _Records(leaves, records)


def _record(size: Sizes | int, value: Topology | Constant, *leaves: Array) -> _Record:
    """Graphs that share leaves share their record, so that it outlives any one of them."""
    key = size, *(x.unsafe_buffer_pointer() for x in leaves)
    record = _BY_ADDRESS.get(key)
    if record is None or any(old is not new for old, new in zip(record.leaves, leaves)):
        record = _BY_ADDRESS[key] = _Record(value, leaves)
    return record


def _recall(*key: object) -> Topology | Constant | None:
    record = _BY_ADDRESS.get(key)
    return None if record is None or any(x.is_deleted() for x in record.leaves) else record.value


def topology_at(sizes: Sizes, src: int, dst: int) -> Topology | None:
    found = _recall(sizes, src, dst)
    return found if isinstance(found, Topology) else None


def constant_at(length: int, address: int) -> Constant | None:
    found = _recall(length, address)
    return found if isinstance(found, Constant) else None
