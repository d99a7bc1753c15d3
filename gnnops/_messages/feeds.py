"""What fills each slot of a message's plan at a call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._compiler.schedule.steps import Context
from gnnops._graph.graph import Graph
from gnnops._graph.types import own_types, types_of
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.adapters import library_of


class Call(NamedTuple):
    context: Context
    graph: Graph
    #: In the order of the function's parameters.
    arguments: Sequence[Any]
    names: Sequence[str]


def is_number(x: Any) -> bool:
    return isinstance(x, int | float | np.integer | np.floating | np.bool_) or type(x).__name__ == "SymInt"


def _as_rows(xp: Library, x: Array, is_shared: bool) -> Array:
    """As `[rows, 1, size]`."""
    return xp.reshape(x, (1, 1, math.prod(x.shape)) if is_shared else (x.shape[0], 1, math.prod(x.shape[1:])))


class Argument(NamedTuple):
    """An argument, as floats."""

    position: int
    is_shared: bool

    def array(self, call: Call) -> Array:
        xp, dtype, x = call.context.xp, call.context.dtype, call.arguments[self.position]
        if is_number(x):
            return xp.number(x, accumulator(dtype))
        is_stored = not self.is_shared and xp.dtype(x) == dtype
        return _as_rows(xp, x if is_stored else xp.astype(x, accumulator(dtype)), self.is_shared)


class Number(NamedTuple):
    """A number that the function used. It is no part of a kernel, so a new value compiles nothing."""

    value: float
    position: None = None

    def array(self, call: Call) -> Array:
        return call.context.xp.number(self.value, accumulator(call.context.dtype))


class Word(NamedTuple):
    """The low or the high 32 bits of an integer argument, or else of `value`."""

    is_high: bool
    position: int | None = None
    is_shared: bool = True
    value: int = 0

    def array(self, call: Call) -> Array:
        xp = call.context.xp.base
        x = self.value if self.position is None else call.arguments[self.position]
        if is_number(x):
            word = (int(x) >> 32 * self.is_high) % 2**32
            return xp.full((1, 1, 1), word - 2**32 * (word >> 31), "int32")
        assert self.position is not None
        x = _signed(x, call.names[self.position])
        if library_of(x).dtype(x) == "int32":  # JAX may have no wider type
            word = x >> 31 if self.is_high else x
        else:
            word = x >> 32 if self.is_high else x << 32 >> 32
        return _as_rows(xp, xp.astype(word, "int32"), self.is_shared)


def _signed(x: Array, name: str) -> Array:
    """Integers in the widest signed type of their library."""
    own = library_of(x)
    wide = own.astype(x, own.index_type)
    if own.dtype(x) == f"u{own.index_type}":
        fits = (wide >= 0) & (wide < np.iinfo(own.index_type).max)
        own.require(fits, f"{name} holds a value that {own.index_type} cannot; expected it viewed as {own.index_type}")
    return wide


class Index(NamedTuple):
    """An argument that picks a table's row for each edge. Without a position, it is the graph's edge types."""

    position: int | None = None

    def array(self, call: Call) -> Array:
        xp = call.context.xp
        if self.position is None:
            index = own_types(xp, types_of(call.graph, "a PerType argument"))
        else:
            checks.indices(xp, call.names[self.position], call.arguments[self.position])
            index = xp.astype(call.arguments[self.position], "int32")
        return xp.reshape(index, (call.graph.num_edges, 1, 1))


class Seed(NamedTuple):
    """An argument, or a fixed value. With neither, each call draws one."""

    position: int | None = None
    value: int | None = None

    def array(self, call: Call) -> Array:
        return checks.seed(call.context.xp, self.value if self.position is None else call.arguments[self.position])


Feed = Argument | Number | Word | Index | Seed
