"""A known graph's plan for `rgcn` as tensors and plain values, so that compiled code need not make its own."""

from __future__ import annotations

import weakref
from typing import Any

from gnnops._graph.relation_plan import Plan, known_plan
from gnnops._graph.relation_tiles import Tiles
from gnnops._operators.base import Library
from gnnops._structure.types import PlanSlot
from gnnops._structure.weights import Weights
from gnnops.adapters.torch._compile import traced

_SHARE_TYPES = ("float32", "float64")
#: Compiled code reads a flat plan many times in each call.
_FLAT: weakref.WeakKeyDictionary[PlanSlot, tuple[Any, ...]] = weakref.WeakKeyDictionary()


def flatten(xp: Library, slot: PlanSlot) -> tuple[Any, ...]:
    if slot not in _FLAT:
        plan = known_plan(slot)
        structures = plan.to_rows, plan.tiles.runs, plan.to_targets
        _FLAT[slot] = (
            tuple(traced.arguments(structure, xp)[:3] for structure in structures),
            plan.tiles.height,
            tuple(plan.shares[dtype].on(xp, dtype) for dtype in _SHARE_TYPES),
            plan.by_source and plan.by_source.on(xp, "float32"),
        )
    return _FLAT[slot]


def unflatten(flat: tuple[Any, ...]) -> Plan:
    structures, height, shares, by_source = flat
    to_rows, runs, to_targets = (traced.Traced(packed, (src, dst), False, False) for packed, src, dst in structures)
    return Plan(
        to_rows,
        Tiles(height, runs),
        to_targets,
        {dtype: Weights(x, dtype) for dtype, x in zip(_SHARE_TYPES, shares)},
        None if by_source is None else Weights(by_source, "float32"),
    )
