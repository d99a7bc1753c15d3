"""The edge types that a graph holds."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.owned import Owned
from gnnops._graph.edge_list import EdgeList


class EdgeTypes:
    """Types that a framework is tracing. Every entry is at least 0 and below `count`; a dropped edge has 0."""

    def __init__(self, array: Array, count: int) -> None:
        #: int32 `[E]`.
        self.array, self.count = array, count

    def on(self, xp: Arrays) -> Array:
        """As an array of `xp`. It must not reach a user."""
        return self.array


class KnownTypes(EdgeTypes):
    """Types whose values are known. `array` was just made by `storage`, and nobody else has it."""

    def __init__(self, storage: Arrays, array: Array, count: int) -> None:
        super().__init__(array, count)
        self.owned = Owned(storage, array)
        #: `_functions/relation_plan.py` keeps its plans here.
        self.plans: weakref.WeakKeyDictionary[EdgeList, dict[Hashable, Any]] = weakref.WeakKeyDictionary()

    def on(self, xp: Arrays) -> Array:
        return self.owned.on(xp)
