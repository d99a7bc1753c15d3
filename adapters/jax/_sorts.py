"""On the host, edges that come back at every call, as in training on one whole graph, are not sorted each time."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from gnnops._structure.layout import Layout

#: Fewer edges are sorted about as quickly as they are compared. A copy of more would hold over 64 MB.
_KEPT_EDGES = range(2**16, 2**22 + 1)
_SAMPLES = 64


@functools.lru_cache(maxsize=4)
def _sightings(layout: Layout, sample: bytes) -> list[tuple[np.ndarray, ...] | None]:
    """Empty at first, then `[None]`, and then with copies of the edges and of their sorted form."""
    return []


def sort_or_recall(layout: Layout, src: np.ndarray, dst: np.ndarray, out: np.ndarray, sort: Callable[[], None]) -> None:
    """Fills `out`, as `sort` does. Edges are copied only when they are met again, so changing batches pay nothing."""
    if layout.edges not in _KEPT_EDGES:
        return sort()
    step = layout.edges // _SAMPLES
    seen = _sightings(layout, src[::step].tobytes() + dst[::step].tobytes())
    kept = seen[0] if seen else None
    if kept and np.array_equal(kept[0], src) and np.array_equal(kept[1], dst):
        out[:] = kept[2]
        return
    sort()
    seen[:] = [(src.copy(), dst.copy(), out.copy()) if seen else None]
