"""What a `Graph` consists of. The rest of gnnops reads these members; users do not."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import CompilerInput
from gnnops._operators.base import Library
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops._structure.types import EdgeTypes
from gnnops._structure.weights import Weights


class GraphState(CompilerInput):
    #: The library of the arrays that the graph hands out.
    _library: Library
    _structure: Structure
    _weights: Weights | None
    _types: EdgeTypes | None
    #: `node_ptr` and `edge_ptr` of a batch.
    _pointers: tuple[Array, Array] | None
    #: Its prepared calls (`prepared.py`); None if anything about the graph is traced.
    _calls: dict[Hashable, Any] | None

    def _fill(
        self, xp: Library, structure: Structure, weights: Weights | None, pointers: Any, types: EdgeTypes | None
    ) -> Self:
        self._library, self._structure, self._weights, self._pointers = xp, structure, weights, pointers
        self._types = types
        traced = not isinstance(structure, Topology) or type(weights) is Weights or type(types) is EdgeTypes
        self._calls = None if traced else {}
        return self

    @classmethod
    def _of(
        cls,
        xp: Library,
        structure: Structure,
        weights: Weights | None = None,
        pointers: Any = None,
        types: EdgeTypes | None = None,
    ) -> Self:
        return cls.__new__(cls)._fill(xp, structure, weights, pointers, types)
