"""Dropout as a pure function of seed, row and head."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, ClassVar

from gnnops._operators.base import EDGE, ONE, Named, Operator, Pass, Result, Signature

if TYPE_CHECKING:
    from gnnops._library import Library
    from gnnops._structure import Structure


def dropout_scalars(p: float) -> tuple[float, float]:
    """The 24-bit hash below which an entry is dropped, and the factor on the others."""
    return float(round(p * 2**24)), 1 / (1 - p) if p < 1 else 0.0


@dataclasses.dataclass(frozen=True)
class Dropout(Operator):
    """Drops entries of `x`, `[rows, heads]`. It takes no graph.

    `seed` is `[1, S]` as int64 or `[1, S, 2]` as 32-bit words. The heads form S equal runs, each with
    its own seed and its own count from 0, which lets `vmap` fold a batch into the heads.
    """

    p: float
    mask: bool = False

    kernel = "dropout"
    inputs: ClassVar = {"x": EDGE, "seed": ONE}
    outputs = ("out", "mask")
    differentiable = frozenset({"x", "out"})

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, _, _ = self.widths(signature)
        return Result(EDGE, (heads,), dtype), Result(EDGE, (heads,), "bool") if self.mask else None

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        assert signature[0] is not None
        (heads,), dtype = signature[0]
        return dtype, heads, 1, 1

    def passes(self) -> tuple[Pass, ...]:
        return (Pass(self.kernel, sorted=False),)

    def scalars(self, signature: Signature) -> tuple[float, ...]:
        return dropout_scalars(self.p)

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return ("seed",)

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        return {"x": Dropout(self.p)(xp, None, x=grads["out"], seed=saved["seed"])}

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        return {"out": Dropout(self.p)(xp, None, x=tangents["x"], seed=values["seed"])}
