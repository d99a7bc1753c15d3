"""GCN's weights: the formula, the cache of constant ones, and the operator that reaches it from compiled code."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import Owned, capturing, may_keep
from gnnops._operators.base import Library, Named, cast
from gnnops._operators.declarations import DST, EDGE, SRC, Operand, Pass, Role, Signature
from gnnops._operators.gcn_weights import GcnWeights
from gnnops._operators.recorders import pull_back, push_forward
from gnnops._operators.reduce import SUM, EdgeMap
from gnnops._runtime.binding import Composite
from gnnops._runtime.execute import execute
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology
from gnnops._structure.weights import CONSTANTS, Constant

_NEGATIVE = "weight gives a node a negative degree; expected the weights at each node to sum to at least 0"


class Norm(NamedTuple):
    """The arguments of `gcn_norm`, and the type to compute in."""

    self_loops: bool
    improved: bool
    degree: str
    dtype: str

    @property
    def loop_weight(self) -> float:
        """Of the loop that a node without one is given."""
        if not self.self_loops:
            return 0.0
        return 2.0 if self.improved else 1.0


def normalise(xp: Library, graph: Structure, weight: Array, norm: Norm, check: bool = False) -> tuple[Array, Array]:
    """Weights `[E, 1]`, and the added loops' `[N, 1]` or None. With `check`, a negative degree raises."""
    base, edges = xp.base, graph.num_edges
    unweighted, loop = weight is None, None
    weight = base.full((edges, 1, 1), 1, norm.dtype) if unweighted else xp.reshape(weight, (edges, 1, 1))
    if not unweighted and not graph.complete:
        # A dropped edge's result is 0 even if its weight is NaN, as padding's may be.
        weight = xp.where(base.reshape(graph.ends(base)[1] >= 0, (edges, 1, 1)), weight, 0)
    if norm.self_loops:
        src, dst = graph.ends(base)
        listed_loops = SUM(base, graph, edge_x=base.reshape(base.astype(src == dst, norm.dtype), (edges, 1, 1)))
        loop = base.astype(listed_loops == 0, norm.dtype) * norm.loop_weight

    def inverse_root_degree(direction: Structure) -> Array:
        degree = SUM(xp, direction, edge_x=weight)
        degree = degree if loop is None else xp.add(degree, loop)
        if check:
            base.require(~(xp.raw(degree) < 0), _NEGATIVE)
        used = xp.raw(degree) != 0
        return xp.where(used, xp.rsqrt(xp.where(used, degree, 1)), 0)

    at_dst = inverse_root_degree(graph.reverse() if norm.degree == "out" else graph)
    at_src = inverse_root_degree(graph.reverse()) if norm.degree == "both" else at_dst
    if unweighted:
        scaled = EdgeMap("mul")(xp, graph, src_x=at_src, dst_x=at_dst)
    else:  # the scales of tiny degrees would overflow if they were multiplied first
        scaled = EdgeMap("mul")(xp, graph, src_x=at_src, edge_x=weight)
        scaled = EdgeMap("mul")(xp, graph, dst_x=at_dst, edge_x=scaled)
    own = None if loop is None else xp.reshape(xp.mul(xp.mul(at_src, loop), at_dst), (graph.num_dst, 1))
    return xp.reshape(scaled, (edges, 1)), own


def _constant_weights(xp: Library, topology: Topology, weight: Array, norm: Norm, check: bool) -> tuple[Array, Array]:
    """`normalise`, in one launch where one direction's sorted edges serve."""
    if norm.degree == "both" or topology.gas:
        return normalise(xp, topology, weight, norm, check)
    op = GcnWeights(norm.loop_weight, norm.dtype)
    weight = None if weight is None else xp.reshape(weight, (topology.num_edges, 1))
    scaled, loop, degree, _ = xp.apply(op, topology.reverse() if norm.degree == "out" else topology, weight)
    if check:
        xp.require(~(degree < 0), _NEGATIVE)
    return scaled, loop


def cached(xp: Library, topology: Topology, weights: Constant | None, norm: Norm, check: bool) -> tuple[Array, Array]:
    """As `normalise`, worked out once for as long as the edges and the weights both live."""
    storage, edges = xp.storage, topology.edges
    check = check and weights is not None and not capturing(storage) and weights.any_negative(storage)
    kept = edges.normalised if weights is None else weights.normalised.setdefault(edges, {})
    key = norm, topology.flipped, topology.gas
    scaled, loop, checked = kept.get(key) or (None, None, False)
    if scaled is None or (check and not checked):
        with storage.untraced():
            weight = weights and weights.astype(storage, norm.dtype).on(storage)
            scaled, loop = _constant_weights(storage, topology, weight, norm, check)
            scaled = Constant(storage, storage.reshape(scaled, (topology.num_edges,)))
            loop = None if loop is None else Owned(storage, loop)
        if may_keep(storage, edges, weights):
            kept[key] = scaled, loop, check
    return xp.reshape(xp.constant(scaled), (topology.num_edges, 1)), loop and xp.constant(loop)


@dataclasses.dataclass(frozen=True)
class Normalised(Composite):
    """`gcn(graph, x)` with the graph's own `weight`, `[E]`; or without `aggregates`, GCN's weights themselves.

    It is for traced edges that are known at launch, where it finds the cache. `gcn` is one operator because
    compiled code may overwrite a result, so cached weights could only be handed over as a copy.
    """

    #: The fields of `Norm`.
    norm: tuple[bool, bool, str, str]
    check: bool
    aggregates: bool
    #: Whether the weights are those of the reverse of the graph that is given.
    transposed: bool = False

    kernel = "gcn"
    inputs = (Operand("x", SRC), Operand("weight", EDGE, Role.GRAPH))

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        self_loops = Norm(*self.norm).self_loops
        return (
            Operand("out", DST, made=self.aggregates),
            Operand("edge_weight", EDGE, Role.PER_HEAD, made=not self.aggregates),
            Operand("self_weight", DST, Role.PER_HEAD, made=not self.aggregates and self_loops),
        )

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        return super().widths(signature) if self.aggregates else (Norm(*self.norm).dtype, 1, 1, 1)

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        both = self.transposed or Norm(*self.norm).degree != "in"
        return (Pass("targets"), Pass("sources", transposed=True)) if both else (Pass("targets"),)

    def run(self, xp: Library, topology: Topology, inputs: Named, outputs: Named) -> None:
        norm, weight = Norm(*self.norm), inputs.get("weight")
        normalised = topology.reverse() if self.transposed else topology
        constant = None if weight is None else CONSTANTS.get(xp.address(weight))
        if weight is None or (constant is not None and len(constant.array) == len(weight)):
            scaled, loop = cached(xp, normalised, constant, norm, self.check)
        else:  # the weights were copied on their way here, or their graph has died
            check = self.check and not capturing(xp)
            scaled, loop = normalise(xp, normalised, xp.astype(weight, norm.dtype), norm, check)
        if self.aggregates:
            execute(SUM, topology, xp, (_one_head(xp, inputs["x"]), scaled, None, loop, None), [outputs["out"]])
        else:
            for output, values in zip(outputs.values(), (scaled, loop)):
                output[...] = values

    def _unfused(self, xp: Library, graph: Structure, inputs: Named) -> Named:
        """For derivatives by the weights."""
        norm = Norm(*self.norm)
        normalised = graph.reverse() if self.transposed else graph
        scaled, loop = normalise(xp, normalised, cast(xp, inputs.get("weight"), norm.dtype), norm)
        if not self.aggregates:
            return {"edge_weight": scaled, "self_weight": loop}
        x = inputs["x"]
        out = SUM(xp, graph, x=_one_head(xp, x), weight=scaled, self_weight=loop)
        return {"out": xp.reshape(out, (graph.num_dst, *x.shape[1:]))}

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return ("weight", "x") if "weight" in needs else ("weight",)

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        if "weight" in needs:
            return pull_back(xp, lambda xp, x: self._unfused(xp, graph, x), saved, needs, grads)
        back = dataclasses.replace(self, transposed=not self.transposed)
        return {"x": back(xp, graph.reverse(), x=grads["out"], weight=saved.get("weight"))}

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        if "weight" in tangents:
            inputs = {name: values.get(name) for name in self.input_names}
            return push_forward(xp, lambda xp, x: self._unfused(xp, graph, x), inputs, tangents)
        return {"out": self(xp, graph, x=tangents["x"], weight=values.get("weight"))}


def _one_head(xp: Library, x: Array) -> Array:
    rows, heads, width = x.shape
    return xp.reshape(x, (rows, 1, heads * width))
