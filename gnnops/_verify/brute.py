"""Neighbour search as its definition reads, in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def _shifts(difference: Any, cell: Any, periodic: Any, reach: float) -> Any:
    """Every shift that could bring one of these differences within `reach`."""
    if not periodic.any():
        return np.zeros((1, 3), int)
    inverse = np.linalg.pinv(cell * periodic[:, None])
    middle, spread = -difference @ inverse, reach * np.linalg.norm(inverse, axis=0)
    low, high = np.floor(middle.min(0) - spread) * periodic, np.ceil(middle.max(0) + spread) * periodic
    shifts = np.indices((high - low + 1).astype(int)).reshape(3, -1).T + low.astype(int)
    farthest = np.linalg.norm(difference - difference[0], axis=1).max()
    return shifts[np.linalg.norm(difference[0] + shifts @ cell, axis=1) <= reach + farthest]


def edges(
    pos: Any,
    radius: float = math.inf,
    most: int | None = None,
    *,
    batch: Any = None,
    query: Any = None,
    query_batch: Any = None,
    loop: bool = False,
    cell: Any = None,
    pbc: Any = True,
    nearest_first: bool = False,
    reach: float | None = None,
) -> Any:
    """Rows of (source, target, three shifts). With a cell, no wanted edge may be longer than `reach`."""
    pos = np.asarray(pos, np.float64)
    targets = pos if query is None else np.asarray(query, np.float64)
    batch = np.zeros(len(pos), int) if batch is None else batch
    groups = batch if query is None else np.zeros(len(targets), int) if query_batch is None else query_batch
    rows = [np.zeros((0, 5), int)]
    for target, group in enumerate(groups):
        members = np.flatnonzero(batch == group)
        if not len(members):
            continue
        vectors, shifts = (pos[members] - targets[target])[:, None], np.zeros((1, 3), int)
        if cell is not None:
            own = np.asarray(cell if np.ndim(cell) == 2 else cell[group], np.float64)
            periodic = np.broadcast_to(pbc if np.ndim(pbc) < 2 else pbc[group], 3)
            shifts = _shifts(vectors[:, 0], own, periodic, reach or radius)
            vectors = vectors + shifts @ own
        squares = (vectors**2).sum(-1)
        if query is None and not loop:
            squares[np.ix_(members == target, ~shifts.any(1))] = math.inf
        kept = np.flatnonzero(np.sqrt(squares) < radius)
        kept = kept[np.argsort(squares.ravel()[kept], kind="stable")][:most]
        member, image = np.divmod(kept if nearest_first else np.sort(kept), len(shifts))
        rows.append(np.column_stack([members[member], np.full(len(kept), target), shifts[image]]))
    return np.concatenate(rows)


def farthest(pos: Any, ratio: float, batch: Any = None, starts: Any = None) -> Any:
    """The rows that farthest-point sampling chooses, in order."""
    pos = np.asarray(pos, np.float64)
    batch = np.zeros(len(pos), int) if batch is None else batch
    chosen = []
    for number, group in enumerate(np.unique(batch)):
        members = np.flatnonzero(batch == group)
        squares = np.full(len(members), math.inf)
        row = members[0] if starts is None else starts[number]
        for _ in range(math.ceil(ratio * len(members))):
            chosen.append(row)
            squares = np.minimum(squares, ((pos[members] - pos[row]) ** 2).sum(1))
            squares[members == row] = -1
            row = members[squares.argmax()]
    return np.array(chosen, int)
