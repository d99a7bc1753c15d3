"""Cache blocking: the one choice that depends on a graph's size. It does not change a result."""

from __future__ import annotations

from gnnops._dtypes import ITEMSIZE
from gnnops.kernels_cu._variant import Problem

# Measured on two cores of an AMD EPYC (Zen 4) with 1 MiB of L2 each and a shared L3.
_L2_BYTES = 2**20
_SLICE_BUDGET = 8 * 2**20
#: Below this mean degree, copying the slices costs as much as it saves.
_DENSE = 32


def staged_bytes(problem: Problem, num_src: int, edges: int) -> int:
    """How much of each row of `x` one pass copies to a compact buffer and gathers from there; 0 for no copy.

    Gathering a slice where it lies gains nothing: its lines fall into a fraction of the cache's sets.
    """
    if edges < _DENSE * num_src or problem.kernel != "reduce" or problem.heads > 1:
        return 0
    row = problem.value_width * ITEMSIZE[problem.dtype]
    if "x" not in problem.present or problem.present & {"edge_x", "winner"} or num_src * row <= 4 * _L2_BYTES:
        return 0
    return next((size for size in (256, 128, 64) if num_src * size <= _SLICE_BUDGET and row >= 2 * size), 0)
