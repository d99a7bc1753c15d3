"""Cache blocking: the one choice that depends on a graph's size. It does not change a result."""

from __future__ import annotations

from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._backends.problem import Problem

# Measured on two cores of an AMD EPYC (Zen 4) with 1 MiB of L2 each and a shared L3.
_L2_BYTES = 2**20
_SLICE_BUDGET = 8 * 2**20
#: Below this mean degree, copying the slices costs as much as it saves.
_DENSE = 32


def staged_bytes(problem: Problem, num_src: int, edges: int) -> int:
    """How much of each staged row one pass copies to a compact buffer and gathers from there; 0 for no copy.

    Gathering a slice where it lies gains nothing: its lines fall into a fraction of the cache's sets.
    """
    if edges < _DENSE * num_src or len(problem.passes) > 1 or not problem.passes[0].staged or problem.heads > 1:
        return 0
    row = problem.value_width * ITEMSIZE[problem.dtype]
    if num_src * row <= 4 * _L2_BYTES:
        return 0
    return next((size for size in (256, 128, 64) if num_src * size <= _SLICE_BUDGET and row >= 2 * size), 0)
