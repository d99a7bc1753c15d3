"""A known graph's plan for `rgcn` as tensors and plain values, so that compiled code need not make its own."""

from __future__ import annotations

import weakref
from typing import Any

from gnnops._functions.relation_plan import Plan, known_plan
from gnnops._functions.tiles import Tiles
from gnnops._graph.types import PlanSlot
from gnnops._graph.weights import Weights
from gnnops._operators.base import Library
from gnnops.adapters.torch._compile import traced

_SHARE_TYPES = ("float32", "float64")
#: Compiled code reads a flat plan many times in each call.
_FLAT: weakref.WeakKeyDictionary[PlanSlot, tuple[Any, ...]] = weakref.WeakKeyDictionary()


def flatten(xp: Library, slot: PlanSlot) -> tuple[Any, ...]:
    if slot not in _FLAT:
        plan = known_plan(slot)
        structures = tuple(traced.arguments(edges, xp)[:3] for edges in (plan.edges, plan.pairs, plan.tiles.runs))
        shares = tuple(plan.shares[dtype].on(xp, dtype) for dtype in _SHARE_TYPES)
        _FLAT[slot] = plan.by_source, plan.tiles.height, structures, shares
    return _FLAT[slot]


def unflatten(flat: tuple[Any, ...]) -> Plan:
    by_source, height, structures, shares = flat
    edges, pairs, runs = (traced.Traced(packed, (src, dst), False, False) for packed, src, dst in structures)
    by_type = {dtype: Weights(x, dtype, is_constant=True) for dtype, x in zip(_SHARE_TYPES, shares)}
    return Plan(by_source, edges, pairs, Tiles(height, runs), by_type)
