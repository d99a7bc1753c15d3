"""The edge types that a graph holds."""

from __future__ import annotations

import weakref
from typing import Any

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.owned import CompilerInput, Owned
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology


class EdgeTypes:
    """Types that can only be passed along: a framework is tracing them, or a CUDA graph is being captured.

    Every entry is at least 0 and below `count`. A dropped edge has 0.
    """

    def __init__(self, array: Array, count: int, plan: Any = None) -> None:
        #: int32 `[E]`.
        self.array, self.count = array, count
        #: In a compiled call of `rgcn`, the plan of the known graph that these types stand for.
        self.plan = plan

    def on(self, xp: Arrays) -> Array:
        """As an array of `xp`. It must not reach a user."""
        return self.array


class PlanSlot(CompilerInput):
    """Where `_graph/relation_plan.py` keeps one plan, beside all that it is made from."""

    def __init__(self, topology: Topology, types: Owned, count: int, by_target: bool) -> None:
        self.topology, self.types, self.count, self.by_target = topology, types, count, by_target
        self.plan: Any = None


class KnownTypes(EdgeTypes):
    """The types of known edges. `array` was just made by `storage`, and nobody else has it."""

    def __init__(self, storage: Arrays, topology: Topology, array: Array, count: int) -> None:
        super().__init__(array, count)
        self.owned = Owned(storage, array)
        #: By `Topology.flipped`, and then by whether edges must be paired by target.
        self.slots = [
            [PlanSlot(direction, self.owned, count, by_target) for by_target in (False, True)]
            for direction in (Topology(topology.edges, False, flipped) for flipped in (False, True))
        ]
        self.edges = topology.edges
        #: `_compiler/schedule/steps.py` keeps the edges grouped by type here, by `Topology.flipped`.
        self.grouped: dict[bool, Structure] = {}
        KNOWN_TYPES[self.owned.address] = self

    def on(self, xp: Arrays) -> Array:
        return self.owned.on(xp)


#: Live types by address, for operators, which get only arrays.
KNOWN_TYPES: weakref.WeakValueDictionary[int, KnownTypes] = weakref.WeakValueDictionary()
