"""Runs a public function on placeholders, to learn which steps it comes down to.

The function's checks run as usual, since they read only shapes and types. Operators, casts and a few small library
calls are noted as steps. A reshape becomes one only where the library has to see the shape, as kernels take addresses.
Any other method of the library raises `UnpreparableError`, and a placeholder has no arithmetic of its own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.owned import Owned
from gnnops._backends.selection import select
from gnnops._operators.base import Library, Operator
from gnnops._operators.declarations import Signature, row_counts
from gnnops._runtime.adapters import FINDERS
from gnnops._runtime.binding import bind
from gnnops._structure.structure import Structure
from gnnops._structure.topology import Topology


class UnpreparableError(Exception):
    """The function does more than a prepared call can repeat."""


@dataclasses.dataclass(slots=True)
class Placeholder:
    rehearsal: Rehearsal
    shape: Shape
    dtype: str
    #: Where the array is that it stands for. That may have another shape.
    slot: int
    #: Whether that array has another type.
    is_cast: bool = False


FINDERS[Placeholder] = lambda x: x.rehearsal


class LibraryStep(NamedTuple):
    #: Takes the arrays of `inputs` as one sequence.
    function: Callable[[Sequence[Array]], Array]
    inputs: Sequence[int]
    output: int


class OperatorStep(NamedTuple):
    op: Operator
    topology: Topology
    signature: Signature
    #: The slots of the operands that are present. Those of the outputs are adjacent.
    inputs: dict[str, int]
    outputs: dict[str, int]


class Rehearsal:
    """Stands in for `library`. Arrays live in numbered slots, of which the first hold the function's arguments."""

    def __init__(self, library: Library, arguments: int) -> None:
        self.library, self.backend = library, select(library.device)
        self.name, self.device, self.rank = library.name, library.device, library.rank
        self.index_type, self.storage = library.index_type, library.storage
        self.steps: list[LibraryStep | OperatorStep] = []
        #: Of each slot's array. An operator's output has none until something reads it.
        self.shapes: list[Shape | None] = [None] * arguments
        #: The graph's arrays on the host, by slot.
        self.constants: dict[int, Owned] = {}

    def __getattr__(self, name: str) -> Any:
        raise UnpreparableError(name)

    def argument(self, x: Array, position: int) -> Placeholder:
        shape = self.shapes[position] = tuple(x.shape)
        return Placeholder(self, shape, self.library.dtype(x), position)

    def slot_of(self, x: Placeholder, in_shape: bool = True) -> int:
        """A slot that holds `x` in its type and, if `in_shape`, in its shape."""
        if type(x) is not Placeholder:
            raise UnpreparableError("an array that the function made")
        library, slot, shape, dtype = self.library, x.slot, x.shape, x.dtype
        if self.shapes[slot] is None:
            self.shapes[slot] = shape
        if in_shape and self.shapes[slot] != shape:
            slot = self._add_step(lambda arrays: library.reshape(arrays[0], shape), [slot], shape)
        if x.is_cast:
            slot = self._add_step(lambda arrays: library.astype(arrays[0], dtype), [slot], self.shapes[slot])
        return slot

    def add_slot(self, shape: Shape | None) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def _add_step(self, function: Callable[..., Array], inputs: Sequence[int], shape: Shape | None) -> int:
        slot = self.add_slot(shape)
        self.steps.append(LibraryStep(function, inputs, slot))
        return slot

    def _result(self, function: Callable[..., Array], shape: Shape, dtype: str, *inputs: Placeholder) -> Placeholder:
        return Placeholder(self, shape, dtype, self._add_step(function, list(map(self.slot_of, inputs)), shape))

    # The library's methods.

    def constant(self, owned: Owned) -> Placeholder:
        library, shape, dtype = self.library, tuple(owned.array.shape), owned.library.dtype(owned.array)
        if owned.library.device != "cpu":  # each call's stream has to wait for the array
            return self._result(lambda _: owned.on(library), shape, dtype)
        slot = self.add_slot(shape)
        self.constants[slot] = owned
        return Placeholder(self, shape, dtype, slot)

    def seed(self, seed: int | None) -> Placeholder:
        library, sample = self.library, self.library.seed(0)
        return self._result(lambda _: library.seed(seed), tuple(sample.shape), library.dtype(sample))

    def full(self, shape: Shape, value: float, dtype: str) -> Placeholder:
        library = self.library
        return self._result(lambda _: library.full(shape, value, dtype), shape, dtype)

    def number(self, value: float, dtype: str) -> Placeholder:
        library = self.library
        return self._result(lambda _: library.number(value, dtype), (1, 1, 1), dtype)

    def dtype(self, x: Placeholder) -> str:
        return x.dtype

    def reshape(self, x: Placeholder, shape: Shape) -> Placeholder:
        return Placeholder(self, tuple(shape), x.dtype, x.slot, x.is_cast)

    def astype(self, x: Placeholder, dtype: str) -> Placeholder:
        if dtype == x.dtype:
            return x
        return Placeholder(self, x.shape, dtype, self.slot_of(x, in_shape=False) if x.is_cast else x.slot, is_cast=True)

    def rows(self, x: Placeholder, start: int, stop: int) -> Placeholder:
        library, shape = self.library, (len(range(x.shape[0])[start:stop]), *x.shape[1:])
        return self._result(lambda arrays: library.rows(arrays[0], start, stop), shape, x.dtype, x)

    def moveaxis(self, x: Placeholder, source: int, destination: int) -> Placeholder:
        library, sizes = self.library, list(x.shape)
        size = sizes.pop(source)
        sizes.insert(destination % len(x.shape), size)
        return self._result(lambda arrays: library.moveaxis(arrays[0], source, destination), tuple(sizes), x.dtype, x)

    def matmul(self, a: Placeholder, b: Placeholder) -> Placeholder:
        """The product has the type of `a` even under autocast, since the kernels that read it are bound to that."""
        library, shape, dtype = self.library, (*a.shape[:-1], b.shape[-1]), a.dtype
        return self._result(lambda arrays: library.astype(library.matmul(*arrays), dtype), shape, dtype, a, b)

    def apply(self, op: Operator, graph: Structure | None, *inputs: Placeholder | None) -> tuple[Array, ...]:
        if not isinstance(graph, Topology):
            raise UnpreparableError("an operator without a graph")
        slots = {name: self.slot_of(x, in_shape=False) for name, x in zip(op.input_names, inputs) if x is not None}
        signature = tuple([None if x is None else (x.shape[1:], x.dtype) for x in inputs])
        rows = row_counts(graph, inputs)
        made = {
            name: Placeholder(self, (rows[result.rows], *result.tail), result.dtype, self.add_slot(None))
            for name, result in bind(self.backend, op, signature).outputs.items()
        }
        self.steps.append(OperatorStep(op, graph, signature, slots, {name: x.slot for name, x in made.items()}))
        return tuple(map(made.get, op.output_names))
