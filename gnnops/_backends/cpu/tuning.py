"""The choices that depend on a graph's size. None of them changes a result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from gnnops.kernels_cu._variant import Problem


class Tuning(NamedTuple):
    #: At most this much of a row is gathered in one pass.
    tile_bytes: int
    prefetch: int
    distance: int = 8


_WHOLE = Tuning(1024, 16, 16)


def tune(problem: Problem, rows: Sequence[int]) -> Tuning:
    return _WHOLE
