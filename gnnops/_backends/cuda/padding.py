"""Wide loads for odd widths: gathering from copies whose heads are padded with zeros to a multiple of 16 bytes.

A GPU loads 16 bytes only from an aligned address, and in a compact array of odd width most rows start elsewhere.
The thresholds here bound the cost of the copy. They are reasoned, not measured.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._backends.problem import Problem
from gnnops._structure.structure import Sizes

PACK_BYTES = 16
#: A copy reads and writes each row once. From this mean degree on, that adds at most an eighth to the traffic.
_LEAST_DEGREE = 16
#: On smaller graphs a call costs little more than its launches, and the copy would be one more.
_LEAST_EDGES = 200_000


class Copy(NamedTuple):
    """An input that is copied. Widths are those of one head."""

    name: str
    rows: int  # SRC or DST
    width: int
    packs: int

    @property
    def kernel(self) -> str:
        return f"pad_{self.name}"


def _packs(problem: Problem, width: int) -> int:
    return math.ceil(width * ITEMSIZE[problem.dtype] / PACK_BYTES)


def copies(problem: Problem) -> tuple[Copy, ...]:
    """The gathered inputs whose heads do not end on a pack."""
    names, found = problem.op.gathered(problem.signature), []
    for operand, entry in zip(problem.op.inputs, problem.signature):
        if entry and operand.name in names:
            width = math.prod(entry[0]) // problem.heads
            if width * ITEMSIZE[problem.dtype] % PACK_BYTES:
                found.append(Copy(operand.name, operand.rows, width, _packs(problem, width)))
    return tuple(found)


def pays(problem: Problem, sizes: Sizes) -> bool:
    """Whether to copy. Padding may add up to a third to a head: 7 floats become 8, but 5 stay as they are."""
    if sizes.gas or sizes.num_edges < max(_LEAST_EDGES, _LEAST_DEGREE * max(sizes.num_src, sizes.num_dst)):
        return False
    growths = [copy.packs * PACK_BYTES / (copy.width * ITEMSIZE[problem.dtype]) for copy in copies(problem)]
    return bool(growths) and max(growths) <= 4 / 3
