"""A search as plain values, which is how it passes through compilers."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Literal, NamedTuple

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.dtypes import LIMIT
from gnnops._operators.base import Library

#: A cell is flat if its volume is at most this share of what its vectors would span at right angles.
FLATNESS = 1e-6


class Inputs(NamedTuple):
    """Points are float32 or float64. Whatever is absent is None."""

    pos: Array
    batch: Array = None
    query: Array = None
    query_batch: Array = None
    #: `[B, 3, 3]`, or `[1, 3, 3]` for all groups.
    cell: Array = None
    #: int32, with a row for each cell.
    pbc: Array = None
    #: For farthest points, int32 rows as `Sample` in farthest.h describes them.
    samples: Array = None


class Request(NamedTuple):
    kind: Literal["within", "nearest", "farthest"]
    #: Squared distances must be below it.
    bound: float = float("inf")
    #: The most sources for one target.
    most: int = LIMIT
    loop: bool = False
    cosine: bool = False
    #: A bit for each periodic axis, unless there is a `pbc` array.
    axes: int = 0
    #: The length of the results; None for as many edges as are found.
    capacity: int | None = None

    def shapes(self, periodic: bool, length: int | None = None) -> list[Shape]:
        """Of the results, which are int32: the chosen points; or the edges, and with a cell their shifts."""
        length = self.capacity if length is None else length
        assert length is not None
        if self.kind == "farthest":
            return [(length,)]
        return [(2, length), (length, 3)] if periodic else [(2, length)]


class Failure(enum.Enum):
    """What only the arrays' values can show. Kernels report one by its position, counted from 1."""

    FAR_IMAGE = "cell is too small or too skewed for this search; expected neighbours within fewer cells"
    FAR_POINT = "a point lies 2^29 cells or more from the origin; expected points nearer to their cell"
    BAD_QUERY = "query holds NaN, an infinity or a number beyond 1e150; expected finite coordinates"
    BAD_POINT = "pos holds NaN, an infinity or a number beyond 1e150; expected finite coordinates"
    BAD_GROUP = "batch holds a negative group, or one that has no cell"
    FLAT_CELL = "cell is flat or not finite; expected independent vectors along its periodic axes"


def check_total(request: Request, total: int) -> None:
    if total >= LIMIT:
        raise ValueError(
            "the search finds 2^31 edges or more; expected fewer (lower the radius, or cap the neighbours)"
        )
    if request.capacity is not None and total > request.capacity:
        raise ValueError(f"capacity is {request.capacity}; expected at least the {total} edges that the search finds")


#: By library: what makes a request part of a compiled program. Its adapter fills this in.
TRACERS: dict[str, Callable[[Library, Request, Inputs], list[Array]]] = {}
