"""Says which layers of a model were fused, and why the others were not."""

from dataclasses import dataclass
from typing import Any

import torch

from . import _capture
from ._accelerate import is_pyg_layer
from ._capture._state import current
from .nn._base import Conv

__all__ = ["describe"]


@dataclass(frozen=True)
class Row:
    """One layer. Its fields can also be read as `row["name"]`.

    Attributes:
        name: as in `named_modules()`, or a function's name.
        kind: its class's name.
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


def describe(model: Any, *args: Any, **kwargs: Any) -> Report:
    """Runs `model(*args, **kwargs)` once, and reports what became of each graph layer and fused function."""
    if not callable(model):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module or a function")
    outcomes: dict[Any, list[Any]] = {}
    outer, current.outcomes = current.outcomes, outcomes
    try:
        model(*args, **kwargs)
    finally:
        current.outcomes = outer
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    # PyG's own layers inside a module that `fuse` changed are captured with it, and its row speaks for them.
    inside = {part for owner in outcomes if isinstance(owner, torch.nn.Module) for part in owner.modules()}
    names = {
        module: name
        for name, module in modules
        if module in outcomes
        or isinstance(module, Conv)
        or (is_pyg_layer(module) and (module not in inside or _capture.original_class(module)))
    }
    names |= {owner: getattr(owner, "__name__", type(owner).__name__) for owner in outcomes if owner not in names}
    return Report([_row(name, owner, outcomes.get(owner, [])) for owner, name in names.items()])


def _row(name: str, owner: Any, outcomes: list[Any]) -> Row:
    kind = type(owner).__name__
    if fused := [outcome for outcome in outcomes if outcome.fused]:
        return Row(name, kind, True, note=next((outcome.reason for outcome in fused if outcome.reason), None))
    if outcomes:
        return Row(name, kind, False, outcomes[0].reason)
    if _capture.original_class(owner):
        return Row(name, kind, False, "it was not called, or only in compiled code")
    return Row(name, kind, True) if isinstance(owner, Conv) else Row(name, kind, False, "it is not accelerated")
