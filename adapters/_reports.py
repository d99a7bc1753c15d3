"""Says what was fused, and what runs its own code."""

import functools
import warnings
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Row:
    """One layer, or under JAX one reduction. Its fields can also be read as `row["name"]`.

    Attributes:
        name: as in `named_modules()`, or a function's name, or under JAX a place in the source.
        kind: its class's name, or the kind of reduction.
        fused: whether one of its reductions over edges ran fused.
        reason: why none did, or else None.
        note: why a fused layer still stores a wide array for each edge, if it does.
    """

    name: str
    kind: str
    fused: bool
    reason: str | None = None
    note: str | None = None

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


@dataclass(frozen=True, repr=False)
class Report:
    """A row for each layer. It prints as a table."""

    rows: list[Row]

    def __repr__(self) -> str:
        lines = [(row.name or "(the model)", row.kind, _verdict(row)) for row in self.rows]
        names, kinds = (max((len(line[column]) for line in lines), default=0) for column in (0, 1))
        table = [f"{name:{names}}  {kind:{kinds}}  {verdict}" for name, kind, verdict in lines]
        return "\n".join([*table, f"{sum(row.fused for row in self.rows)} of {len(self.rows)} fused"])


def _verdict(row: Row) -> str:
    if not row.fused:
        return f"not fused: {row.reason}"
    return f"fused, but stores an array for each edge: {row.note}" if row.note else "fused"


@functools.cache
def warn_of_slower_code(name: str, reason: str) -> None:
    """Once for each class of layer and reason."""
    warnings.warn(f"gnnops left {name} to its own, slower code: {reason}", stacklevel=2)
