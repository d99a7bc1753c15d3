"""How much of a row one walk over the edges gathers. That depends on a graph's size, and changes no result."""

from __future__ import annotations

from gnnops._arrays.dtypes import ITEMSIZE, accumulator
from gnnops._backends.cpu.pages import STAGING_BYTES
from gnnops._backends.problem import Problem

# Measured on two cores of an AMD EPYC (Zen 4) with 1 MiB of L2 each and a shared L3.
_L2_BYTES = 2**20
#: A slice's bytes, and the size of the whole array above which it pays.
_SLICES = {256: 2 * _L2_BYTES, 128: 4 * _L2_BYTES, 64: 4 * _L2_BYTES}
#: From this mean degree on, rows are read so often that slices of them pay.
_DENSE = 32
#: The sums that half of AVX2's registers hold.
_NARROW_BYTES = 256


def is_plain(problem: Problem) -> bool:
    """Whether each edge only adds one gathered row to one vector, so that the time goes into waiting for rows."""
    first, *others = problem.passes
    return not others and first.staged is not None and first.state_vectors == 1 and problem.heads == 1


def wide_tiles(problem: Problem, num_src: int, edges: int) -> bool:
    """Whether a tile takes 16 vectors, even if some spill. On a sparse graph, another walk would cost more."""
    sums = problem.value_width * ITEMSIZE[accumulator(problem.dtype)]
    return is_plain(problem) and sums > _NARROW_BYTES and edges < _DENSE * num_src


def staged_bytes(problem: Problem, num_src: int, edges: int) -> int:
    """The room of each staged row in a buffer that one pass fills and then gathers from; 0 for no copy.

    A wide row is copied in slices. Gathering a slice where it lies gains nothing: its lines fall into a fraction of
    the cache's sets. A narrow row of an odd size is padded, so that it touches no more cache lines than it must.
    """
    if edges < _DENSE * num_src or len(problem.passes) > 1 or not problem.passes[0].staged or problem.heads > 1:
        return 0
    row = problem.value_width * ITEMSIZE[problem.dtype]
    choices = [size for size, least in _SLICES.items() if row >= 2 * size and num_src * row > least]
    padded = next((size for size in (16, 32, 64, 128, 192, 256) if size >= row), row)
    if padded > row > 8:
        choices.insert(0, padded)
    return next((size for size in choices if num_src * size <= STAGING_BYTES), 0)
