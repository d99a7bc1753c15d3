"""Runs a neighbour search on one device, and compares its result with brute force."""

from __future__ import annotations

from typing import Any

import numpy as np

import gnnops

from . import brute
from .devices import Device
from .trial import Mismatch

SEARCHES = ("radius_graph", "knn_graph", "farthest_points")
SEARCH_TYPES = ("float32", "float64")

_POINTS = 400
_CELL = np.array([[8.0, 0, 0], [2, 8, 0], [0, -3, 8]])


def listed(device: Device, found: Any) -> Any:
    """A graph, or a graph and its shifts, as `brute.edges` lists them."""
    graph, shifts = found if isinstance(found, tuple) else (found, None)
    shifts = np.zeros((graph.num_edges, 3), int) if shifts is None else device.get(shifts)
    return np.column_stack([device.get(graph.src), device.get(graph.dst), shifts])


def check_search(name: str, dtype: str, device: Device) -> None:
    """Raises `Mismatch` unless the search gives exactly the expected edges or points."""
    rng = np.random.default_rng(0)
    pos = rng.integers(0, 128, (_POINTS, 3)) / 16  # every type holds these, and their squared distances, exactly
    batch = np.sort(rng.integers(0, 2, _POINTS))
    points, groups = device.put(pos, dtype), device.put(batch)
    if name == "radius_graph":
        found = listed(device, gnnops.radius_graph(points, 1.5, batch=groups, cell=device.put(_CELL, dtype)))
        expected = brute.edges(pos, 1.5, batch=batch, cell=_CELL)
    elif name == "knn_graph":
        found = listed(device, gnnops.knn_graph(points, 5, batch=groups))
        expected = brute.edges(pos, most=5, batch=batch, nearest_first=True)
    else:
        found = device.get(gnnops.farthest_points(points, 0.25, batch=groups))
        expected = brute.farthest(pos, 0.25, batch)
    if not np.array_equal(found, expected):
        raise Mismatch(f"{name} in {dtype}: its {len(found)} rows are not the {len(expected)} of brute force")
