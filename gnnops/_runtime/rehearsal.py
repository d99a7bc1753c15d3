"""Runs a public function on placeholders, to learn which one operator it comes down to.

The function's checks run as usual, since they read only shapes and types. Reshapes and casts are noted. Any other
method of the library raises `UnpreparableError`, and a placeholder has no arithmetic of its own.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.owned import Owned
from gnnops._backends.selection import select
from gnnops._graph.structure import Structure
from gnnops._operators.base import Library, Operator
from gnnops._operators.declarations import Signature, row_counts
from gnnops._runtime.adapters import FINDERS
from gnnops._runtime.binding import bind


class UnpreparableError(Exception):
    """The function does more than a prepared call can repeat."""


@dataclasses.dataclass(slots=True)
class Placeholder:
    rehearsal: Rehearsal
    shape: Shape
    dtype: str
    #: An argument's position, an array of the graph's, what draws a seed, or an output's name.
    source: int | Owned | Callable[[], Array] | str
    #: The shape of an input before it was reshaped.
    source_shape: Shape
    #: Whether the source has another type.
    is_cast: bool = False


FINDERS[Placeholder] = lambda x: x.rehearsal


class Rehearsal:
    """Stands in for `library`."""

    def __init__(self, library: Library) -> None:
        self.library, self.backend = library, select(library.device)
        self.name, self.device, self.rank = library.name, library.device, library.rank
        self.index_type, self.storage = library.index_type, library.storage
        #: The operator, its graph, its inputs and their signature.
        self.applied: tuple[Operator, Structure | None, tuple[Placeholder | None, ...], Signature] | None = None

    def __getattr__(self, name: str) -> Any:
        raise UnpreparableError(name)

    def placeholder(self, x: Array, source: int | Callable[[], Array]) -> Placeholder:
        shape = tuple(x.shape)
        return Placeholder(self, shape, self.library.dtype(x), source, shape)

    def constant(self, owned: Owned) -> Placeholder:
        shape = tuple(owned.array.shape)
        return Placeholder(self, shape, owned.library.dtype(owned.array), owned, shape)

    def seed(self, seed: int | None) -> Placeholder:
        return self.placeholder(self.library.seed(0), functools.partial(self.library.seed, seed))

    def full(self, shape: Shape, value: float, dtype: str) -> Placeholder:
        library = self.library
        return self.placeholder(library.full(shape, value, dtype), lambda: library.full(shape, value, dtype))

    def dtype(self, x: Placeholder) -> str:
        return x.dtype

    def reshape(self, x: Placeholder, shape: Shape) -> Placeholder:
        return Placeholder(self, shape, x.dtype, x.source, x.source_shape, x.is_cast)

    def astype(self, x: Placeholder, dtype: str) -> Placeholder:
        if dtype == x.dtype:
            return x
        if x.is_cast:
            raise UnpreparableError("a second cast")
        return Placeholder(self, x.shape, dtype, x.source, x.source_shape, is_cast=True)

    def apply(self, op: Operator, graph: Structure | None, *inputs: Placeholder | None) -> tuple[Array, ...]:
        if self.applied or not all(x is None or type(x) is Placeholder for x in inputs):
            raise UnpreparableError("a second operator, or an array that the function made")
        signature = tuple([None if x is None else (x.shape[1:], x.dtype) for x in inputs])
        self.applied = op, graph, inputs, signature
        rows = row_counts(graph, inputs)
        made = {
            name: Placeholder(self, (rows[result.rows], *result.tail), result.dtype, name, ())
            for name, result in bind(self.backend, op, signature).outputs.items()
        }
        return tuple(map(made.get, op.output_names))
