"""Dropout as a pure function of seed, row and head."""

import dataclasses
from collections.abc import Collection, Iterable

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._operators.base import HEADERS, Library, Named, Operator
from gnnops._operators.declarations import EDGE, ONE, Operand, Pass, Result, Role, Signature, Walk
from gnnops._operators.kept_edges import KeptEdges
from gnnops._structure.structure import Structure

_GOLDEN = np.uint32(0x9E3779B9)


def dropout_scalars(p: float) -> dict[str, float]:
    """The 24-bit hash below which an entry is dropped, and the factor on the others."""
    return {"threshold": float(round(p * 2**24)), "dropout_scale": 1 / (1 - p) if p < 1 else 0.0}


def _mix(x: Array) -> Array:
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def uniform_bits(low_word: Array, high_word: Array, row: Array, head: Array) -> Array:
    """24 random bits from a seed's two words, by the hash of `kernels_cu/operators/random.h`."""
    row = row.astype(np.int64)
    low_word, high_word, low, high, head = (x.astype(np.uint32) for x in (low_word, high_word, row, row >> 32, head))
    first = _mix(low_word + _GOLDEN)
    second = _mix(high_word ^ first) + head * _GOLDEN
    return _mix((_mix(low ^ first) ^ high) + second) >> 8


def kept_entries(seed: Array, rows: Array, heads: int, p: float) -> Array:
    """`[rows, heads]` booleans."""
    words = seed.view(np.uint32).reshape(-1, 2)
    run, head = np.divmod(np.arange(heads), heads // len(words))
    return uniform_bits(words[run, 0], words[run, 1], rows[:, None], head) >= dropout_scalars(p)["threshold"]


@dataclasses.dataclass(frozen=True)
class Dropout(Operator):
    """Drops entries of `x`, `[rows, heads]`. It takes no graph.

    The heads form as many equal runs as there are seeds. Each run has its own seed and counts its heads from 0,
    which lets `vmap` fold a batch into the heads.
    """

    p: float
    mask: bool = False

    kernel = "dropout"
    inputs = (Operand("x", EDGE), Operand("seed", ONE, Role.SEED))
    outputs = (Operand("out", EDGE), Operand("mask", EDGE, Role.FLAGS))
    headers = (HEADERS / "random.h", HEADERS / "dropout.h")

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        assert signature[0] is not None
        (heads,), dtype = signature[0]
        return dtype, heads, 1, 1

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, _, _ = self.widths(signature)
        return Result(EDGE, (heads,), dtype), Result(EDGE, (heads,), "bool") if self.mask else None

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        return (Pass("dropout", Walk.ENTRIES),)

    def scalars(self) -> dict[str, float]:
        return dropout_scalars(self.p)

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        rows, heads = x["x"].shape
        mask = kept_entries(x["seed"], np.arange(rows, dtype=np.int64), heads, self.p)
        return {"out": np.where(mask, x["x"] * self.scalars()["dropout_scale"], 0), "mask": mask}

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return ("seed",)

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        return {"x": Dropout(self.p)(xp, None, x=grads["out"], seed=saved["seed"])}

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        return {"out": Dropout(self.p)(xp, None, x=tangents["x"], seed=values["seed"])}
