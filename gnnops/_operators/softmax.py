"""Softmax and log-sum-exp over each row's edges."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._operators.base import Library, Named, Operator
from gnnops._operators.declarations import DST, EDGE, Operand, Pass, Role, Signature, Walk
from gnnops._operators.kept_edges import KeptEdges
from gnnops._operators.reduce import SUM, EdgeMap
from gnnops._structure.structure import Structure

_NORMALISE = Pass("normalise", Walk.UNSORTED)


@dataclasses.dataclass(frozen=True)
class Softmax(Operator):
    """`out[e] = exp(scores[e] - shift[dst]) / denominator[dst]`, or with `log` each row's log-sum-exp.

    `shift` and `denominator` are the kernels' working space.
    """

    log: bool = False

    kernel = "softmax"
    inputs = (Operand("scores", EDGE),)
    divisible = True

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return (
            Operand("out", DST if self.log else EDGE),
            Operand("shift", DST, Role.WIDE_FEATURES, constant=True, made=not self.log),
            Operand("denominator", DST, Role.WIDE_FEATURES, constant=True, made=not self.log),
        )

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        measure = Pass("measure", state_vectors=2)
        return (measure,) if self.log else (measure, _NORMALISE)

    def scattered_passes(self, signature: Signature) -> tuple[Pass, ...] | None:
        if self.log:
            return None
        return (
            Pass("scatter_shift", Walk.UNSORTED, fills=(("shift", 0xFF),)),
            Pass("scatter_denominator", Walk.UNSORTED, fills=(("denominator", 0),)),
            _NORMALISE,
        )

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        weights, log_sum_exp = edges.softmax(x["scores"][edges.ids])
        return {"out": log_sum_exp if self.log else edges.spread(weights)}

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return ("scores",) if self.log else ("out",)

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        if self.log:
            weights = Softmax()(xp, graph, scores=saved["scores"])
            return {"scores": EdgeMap("mul")(xp, graph, dst_x=grads["out"], edge_x=weights)}
        return {"scores": _jacobian(xp, graph, saved["out"], grads["out"])}

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        if self.log:
            weights = Softmax()(xp, graph, scores=values["scores"])
            return {"out": SUM(xp, graph, edge_x=xp.mul(weights, tangents["scores"]))}
        return {"out": _jacobian(xp, graph, values["out"], tangents["scores"])}


def _jacobian(xp: Library, graph: Structure, p: Array, v: Array) -> Array:
    """`p * (v - sum(p * v))`. The Jacobian is symmetric, so this serves both modes."""
    dtype = xp.dtype(p)
    p, v = xp.astype(p, accumulator(dtype)), xp.astype(v, accumulator(dtype))
    mean = SUM(xp, graph, edge_x=xp.mul(p, v))
    return xp.astype(xp.mul(p, EdgeMap("add")(xp, graph, dst_x=xp.mul(mean, -1), edge_x=v)), dtype)
