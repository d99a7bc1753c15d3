"""Softmax and log-sum-exp over each row's edges."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, ClassVar

from gnnops._dtypes import accumulator
from gnnops._operators.base import DST, EDGE, Named, Operator, Pass, Result, Signature
from gnnops._operators.reduce import SUM, EdgeMap

if TYPE_CHECKING:
    from gnnops._library import Array, Library
    from gnnops._structure import Structure


@dataclasses.dataclass(frozen=True)
class Softmax(Operator):
    """`out[e] = exp(scores[e] - top[dst]) / mass[dst]`, or with `log` each row's `top + log(mass)`.

    `top` and `mass` are the kernels' working space.
    """

    log: bool = False

    kernel = "softmax"
    inputs: ClassVar = {"scores": EDGE}
    outputs = ("out", "top", "mass")
    differentiable = frozenset({"scores", "out"})

    @property
    def per_edge(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.log else ("out",)

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, width, _ = self.widths(signature)
        if self.log:
            return Result(DST, (heads, width), dtype), None, None
        working = Result(DST, (heads, width), accumulator(dtype))
        return Result(EDGE, (heads, width), dtype), working, working

    def passes(self) -> tuple[Pass, ...]:
        return (Pass("measure"),) if self.log else (Pass("measure"), Pass("normalise", sorted=False))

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
