"""Where the edges lie among a tensor's axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gnnops._compiler.expr.nodes import Shape

from .._compile.sizes import is_certain
from ._rules import Declined, axis_of, require


class Frame(NamedTuple):
    """The edges take adjacent axes from `axis` on: one, or more as in a list of `[N, K]` neighbours.

    Neither the first nor the last of them has length 1. The other axes are *inner* ones, those of one edge's value.
    """

    axis: int
    edges: Shape

    @classmethod
    def within(cls, shape: Sequence[int], before: int, count: int) -> Frame:
        """The frame of `count` edges that come after axes with `before` elements. Declines a shape that mixes them."""
        starts = (axis for axis, size in enumerate(shape) if not is_certain(size == 1))
        start = next((axis for axis in starts if is_certain(math.prod(shape[:axis]) == before)), len(shape))
        for stop in range(start + 1, len(shape) + 1):
            if is_certain(math.prod(shape[start:stop]) == count):
                return cls(start, tuple(shape[start:stop]))
        raise Declined

    @property
    def size(self) -> int:
        return math.prod(self.edges)

    @property
    def axes(self) -> range:
        return range(self.axis, self.axis + len(self.edges))

    def edges_after(self, axis: int) -> int:
        """By how many edges one step along `axis` goes on."""
        return math.prod(self.edges[axis - self.axis + 1 :])

    def shifted(self, by: int) -> Frame:
        return Frame(self.axis + by, self.edges) if by else self

    def around(self, inner: Sequence[int], edges: Sequence[int]) -> Shape:
        return (*inner[: self.axis], *edges, *inner[self.axis :])

    def inner(self, shape: Sequence[int]) -> Shape:
        """As numbers, since a kernel is compiled for them."""
        return tuple(map(int, (*shape[: self.axis], *shape[self.axes.stop :])))

    def inner_axis(self, dim: Any, ndim: int) -> int:
        """Which inner axis `dim` is. Declines an axis of the edges."""
        axis = axis_of(dim, ndim)
        require(axis not in self.axes)
        return axis - len(self.edges) * (axis > self.axis)

    def rows_of(self, tensor: Tensor) -> Tensor:
        """With the edges, or what stands in their axes, as the one first axis."""
        flat = tensor.flatten(self.axis, self.axes[-1]) if len(self.edges) > 1 else tensor
        return flat.movedim(self.axis, 0) if self.axis else flat

    def tensor_of(self, rows: Tensor, edges: Sequence[int] | None = None) -> Tensor:
        """The inverse of `rows_of`."""
        flat = rows.movedim(0, self.axis) if self.axis else rows
        return flat.unflatten(self.axis, edges or self.edges) if len(self.edges) > 1 else flat
