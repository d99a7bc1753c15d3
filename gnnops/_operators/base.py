"""What an operator states about itself.

Every operand is laid out as `[rows, heads, ...]`, and heads never interact. Features have the storage
type; weights and scores have its accumulator type. An absent operand is None.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from gnnops._library import Array, Library, Shape
    from gnnops._structure import Structure

#: For each input, its shape without the rows and its type.
Signature: TypeAlias = "tuple[tuple[Shape, str] | None, ...]"
#: Arrays by operand name. A missing name and None mean the same: absent, or a zero derivative.
Named: TypeAlias = "Mapping[str, Array]"

# What an operand has one row for; indices into `row_counts`.
SRC, DST, EDGE, EDGE_AND_LOOP, ONE = range(5)


def row_counts(structure: Any, inputs: Sequence[Array]) -> tuple[int, ...]:
    """An operator without a graph treats its first input's rows as edges."""
    if structure is None:
        return 0, 0, inputs[0].shape[0], 0, 1
    return (
        structure.num_src,
        structure.num_dst,
        structure.num_edges,
        structure.num_edges + structure.num_dst,
        1,
    )


class Result(NamedTuple):
    rows: int
    tail: Shape
    dtype: str


class Pass(NamedTuple):
    """One sweep over the graph."""

    name: str
    #: Whether rows are sources rather than targets.
    transposed: bool = False
    #: Whether it goes row by row. If not, it takes the edges in the caller's order and needs no sort.
    sorted: bool = True


@dataclasses.dataclass(frozen=True)
class Operator:
    """A frozen description. Fields are strings, bools and floats, so that frameworks can carry them."""

    #: The stem of the source files, and the key of the reference function.
    kernel: ClassVar[str]
    #: Operand names in the order of `kernels_cu/operands.h`, with what each input has a row for.
    inputs: ClassVar[dict[str, int]]
    outputs: ClassVar[tuple[str, ...]]
    #: The inputs and outputs that derivatives flow through. The rest are constants.
    differentiable: ClassVar[frozenset[str]] = frozenset()
    #: The outputs with a row for each edge, which are 0 for a dropped edge.
    per_edge: ClassVar[tuple[str, ...]] = ()

    def input_rows(self) -> dict[str, int]:
        """`inputs`, corrected where what an input has a row for depends on a field."""
        return self.inputs

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        raise NotImplementedError

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        """The storage type, the heads, and a head's width in keys and in values."""
        tail, dtype = next(entry for entry in signature if entry)
        return dtype, tail[0], tail[1], tail[1]

    def options(self) -> dict[str, Any]:
        """Compile-time choices for the kernels."""
        return {}

    def scalars(self, signature: Signature) -> tuple[float, ...]:
        """Run-time numbers, passed after the outputs."""
        return ()

    def passes(self) -> tuple[Pass, ...]:
        return (Pass(self.kernel),)

    def for_gradients(self, needs: Collection[str]) -> Operator:
        """This operator with the extra outputs that derivatives by the inputs in `needs` call for."""
        return self

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        """The inputs and outputs that `backward` reads, where present."""
        return ()

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        """Gradients of the inputs in `needs`. `grads` has at least one output's."""
        raise NotImplementedError

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        """Tangents of the outputs. `values` has all inputs and outputs, `tangents` at least one input's."""
        raise NotImplementedError

    def __call__(self, xp: Library, graph: Structure | None, /, **inputs: Array) -> Array:
        """The first output."""
        return xp.apply(self, graph, *map(inputs.get, self.inputs))[0]


def total(xp: Library, terms: Iterable[Array]) -> Array:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(xp.add, present) if present else None


def cast(xp: Library, x: Array, dtype: str) -> Array:
    return None if x is None else xp.astype(x, dtype)


def column(xp: Library, x: Array) -> Array:
    """`[rows, heads]` as `[rows, heads, 1]`."""
    return None if x is None else xp.reshape(x, (*x.shape, 1))
