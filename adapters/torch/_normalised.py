"""GCN's aggregation as one operator, so that compiled code reuses the weights that it worked out before.

They cannot be an operator's result, because compiled code may overwrite a result once it has read it.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Collection, Iterable
from typing import Any, ClassVar

from gnnops._dtypes import accumulator
from gnnops._functions.gcn import gcn_weights
from gnnops._graph import Graph
from gnnops._library import Array, Library
from gnnops._operators.base import DST, EDGE, SRC, Named, Operator, Result, Signature
from gnnops._operators.reduce import SUM
from gnnops._owned import CONSTANTS, capturing
from gnnops._structure import Structure
from gnnops._topology import Edges, Topology
from gnnops._weights import hold

#: `Graph._norms`, by edges, then by their constant weights (or the edges again), then by direction.
_norms: weakref.WeakKeyDictionary[Edges, weakref.WeakKeyDictionary[Any, Any]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Normalised(Operator):
    """`gcn(graph, x)`, or its transpose. `weight` is the graph's own, `[E, 1]` and constant."""

    self_loops: bool
    improved: bool
    degree: str
    #: Whether the weights are those of the reverse of the graph that is given.
    transposed: bool = False

    kernel = "gcn"
    inputs: ClassVar = {"x": SRC, "weight": EDGE}
    outputs = ("out",)
    differentiable = frozenset({"x", "out"})

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, width, _ = self.widths(signature)
        return (Result(DST, (heads, width), dtype),)

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return ("weight",)

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        back = dataclasses.replace(self, transposed=not self.transposed)
        return {"x": back(xp, graph.reverse(), x=grads["out"], weight=saved.get("weight"))}

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        return {"out": self(xp, graph, x=tangents["x"], weight=values["weight"])}

    def run(self, xp: Library, topology: Topology, x: Array, weight: Array) -> tuple[Array]:
        rows, heads, width = x.shape
        scaled, loop = self._weights(xp, topology, weight, accumulator(xp.dtype(x)))
        out = SUM(xp, topology, x=x.reshape(rows, 1, heads * width), weight=scaled, self_weight=loop)
        return (out.reshape(topology.num_dst, heads, width),)

    def _weights(self, xp: Library, topology: Topology, weight: Array, dtype: str) -> tuple[Array, Array]:
        topology = topology.reverse() if self.transposed else topology
        options, edges = (self.self_loops, self.improved, self.degree), topology.edges
        owner = edges if weight is None else CONSTANTS.get(weight.data_ptr())
        norms = {}
        if owner is not None:
            by_owner = _norms.setdefault(edges, weakref.WeakKeyDictionary())
            norms = by_owner.setdefault(owner, {}).setdefault((topology.flipped, topology.gas), {})
        held = None
        if weight is not None and (options, dtype) not in norms:
            held = hold(xp, topology, weight[:, 0])
        graph = Graph._of(xp, topology, held)
        graph._norms = dict(norms) if capturing(xp) else norms
        return gcn_weights(xp, graph, None, dtype, options)
