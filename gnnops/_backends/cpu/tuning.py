"""How much of a row one walk over the edges gathers. That depends on a graph's size, and changes no result."""

from __future__ import annotations

from gnnops._arrays.dtypes import ITEMSIZE, accumulator
from gnnops._backends.cpu.pages import STAGING_BYTES
from gnnops._backends.problem import Problem

# Measured on two cores of an AMD EPYC (Zen 5) with 1 MiB of L2 each and 32 MiB of L3.
_MIB = 2**20
#: A slice's bytes, and the size of the whole array above which it pays. Narrow slices take more walks over the edges.
_SLICES = {256: 2 * _MIB, 128: 16 * _MIB, 64: 48 * _MIB}
#: Cutting rows into only two slices pays if a slice of all of them takes at most this much.
_NEAR_L2 = 2 * _MIB
#: From this mean degree on, rows are read so often that slices of them pay.
_DENSE = 32
#: The sums that half of AVX2's registers hold.
_NARROW_BYTES = 256


def is_plain(problem: Problem) -> bool:
    """Whether the only pass is `plain`, and has one head."""
    first, *others = problem.passes
    return not others and first.plain and problem.heads == 1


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
    choices = [size for size in _SLICES if _slices_pay(size, row, num_src)]
    padded = next((size for size in (16, 32, 64, 128, 192, 256) if size >= row), row)
    if padded > row > 8:
        choices.insert(0, padded)
    return next((size for size in choices if num_src * size <= STAGING_BYTES), 0)


def _slices_pay(size: int, row: int, num_src: int) -> bool:
    fewest = 2 if num_src * size <= _NEAR_L2 else 3
    return row >= fewest * size and num_src * row > _SLICES[size]
