"""An operator, and a library that can run one. docs/adding-an-operator.md walks through an example."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.dtypes import accumulator
from gnnops._arrays.owned import Owned
from gnnops._operators.declarations import Operand, Pass, Result, Role, Signature, Tiling, Walk
from gnnops._operators.kept_edges import KeptEdges
from gnnops._structure.structure import Structure
from gnnops.kernels_cu import FOLDER

#: Arrays by operand name. A missing name and None mean the same: absent, or a zero derivative.
Named: TypeAlias = Mapping[str, Array]

#: The built-in operators' headers.
HEADERS = FOLDER / "operators"
#: Every subclass of `Operator`, by its `stored_name`.
KINDS: dict[str, type[Operator]] = {}


class Library(Arrays):
    """An array library that can run operators. Functions and derivative rules are written against this."""

    def apply(self, op: Operator, graph: Structure | None, *inputs: Array) -> tuple[Array, ...]:
        """The operator's outputs, None for those it does not make. Differentiable where the library is."""
        raise NotImplementedError

    def structure(
        self, src: Array, dst: Array, num_src: int | None, num_dst: int | None, gas: bool, validate: bool
    ) -> Structure:
        """Copies checked index arrays. Sizes of None are inferred. With no `src`, all edges leave one node."""
        raise NotImplementedError

    def constant(self, owned: Owned) -> Array:
        """An array of the graph's, as an operator's input."""
        return owned.on(self)

    @property
    def base(self) -> Library:
        return self

    @property
    def storage(self) -> Library:
        return self


class _Shared(type):
    """Equal arguments give the same instance, so that what an operator declares is worked out once."""

    @functools.lru_cache(maxsize=4096, typed=True)  # noqa: B019  (classes live as long as the process)
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs)


@dataclasses.dataclass(frozen=True)
class Operator(metaclass=_Shared):
    """A frozen description. Fields are strings, numbers, bools and tuples of them, so that frameworks can carry them.

    `inputs`, `outputs` and `headers` may be class attributes or, where they depend on the fields, properties.
    """

    #: Labels its compiled kernels, and names its pass unless `passes` says otherwise.
    kernel: ClassVar[str]
    #: What exported programs call it. See `_migrations/programs.py` before you rename it or change its fields.
    stored_name: ClassVar[str]
    #: The stems of further headers that each back end has its own version of.
    vocabulary: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        is_ours = cls.__module__.startswith("gnnops.")
        cls.stored_name = cls.__qualname__ if is_ours else f"{cls.__module__}.{cls.__qualname__}"
        KINDS[cls.stored_name] = cls

    # Operands.

    @functools.cached_property
    def inputs(self) -> tuple[Operand, ...]:
        """Any of them may be absent from a call."""
        raise NotImplementedError

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        """The storage type, the heads, and a head's width in keys and in values."""
        (heads, width), dtype = next(
            entry for operand, entry in zip(self.inputs, signature) if entry and operand.role is Role.FEATURES
        )
        return dtype, heads, width, width

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        """The outputs for these inputs. By default their roles say all."""
        dtype, heads, _, width = self.widths(signature)
        by_role = {
            Role.FEATURES: ((heads, width), dtype),
            Role.WIDE_FEATURES: ((heads, width), accumulator(dtype)),
            Role.PER_HEAD: ((heads,), accumulator(dtype)),
            Role.INDICES: ((heads, width), "int32"),
        }
        return tuple(Result(out.rows, *by_role[out.role]) if out.made else None for out in self.outputs)

    # Kernels.

    @functools.cached_property
    def headers(self) -> tuple[Path, ...]:
        """The files that define its passes."""
        return (HEADERS / f"{self.kernel}.h",)

    def generated_source(self, signature: Signature) -> str:
        """C++ that follows the headers. It must hold no text of a user's."""
        return ""

    @functools.cached_property
    def divisible(self) -> bool:
        """Whether a head's features can be handled apart, because nothing sums across them."""
        return False

    def tiling(self, signature: Signature) -> Tiling | None:
        """None lets the back ends tile heads of `widths` as they like."""
        return None

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        return (Pass(self.kernel),)

    def scattered_passes(self, signature: Signature) -> tuple[Pass, ...] | None:
        """What a GPU runs under `strategy="gas"`; None to sort the edges and run `passes` after all."""
        passes = self.passes(signature)
        if not all(step.scatters for step in passes if step.sorted):
            return None
        return tuple(
            step._replace(walk=Walk.SCATTERED if step.merges else Walk.UNSORTED) if step.sorted else step
            for step in passes
        )

    def gathered(self, signature: Signature) -> Collection[str]:
        """The inputs that a GPU may copy to pad their rows. Its passes must read these, and no others, by `gather`."""
        return ()

    def options(self, signature: Signature) -> dict[str, int | str]:
        """Macros for the headers. Their values are numbers and identifiers."""
        return {}

    def lengths(self, signature: Signature) -> dict[str, int]:
        """Counts that kernels get at run time, so that a new one compiles nothing."""
        return {}

    def scalars(self) -> dict[str, float]:
        """Numbers that kernels get at run time, in the accumulator type."""
        return {}

    @functools.cached_property
    def in_row_order(self) -> tuple[int, Operator] | None:
        """An input of edge weights, and the operator that reads it in the order of the edges sorted by target."""
        return None

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        """The outputs in NumPy and float64. Working space may be left out."""
        raise NotImplementedError

    # Derivatives. They use only other operators and the arithmetic of `Library`, so they have derivatives too.

    def for_gradients(self, needs: Collection[str]) -> Operator:
        """This operator with the extra outputs that derivatives by the inputs in `needs` call for."""
        return self

    def for_tangents(self, moving: Collection[str]) -> Operator:
        """The same for `tangent` alone, which may read fewer of them."""
        return self.for_gradients(moving)

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        """The inputs and outputs that `backward` reads, where present."""
        return ()

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        """Gradients of the inputs in `needs`. `grads` has at least one output's."""
        raise NotImplementedError

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        """Tangents of the outputs. `values` has all that `saves` names, `tangents` at least one input's."""
        raise NotImplementedError

    # What follows from the above.

    @functools.cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.inputs)

    @functools.cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.outputs)

    @functools.cached_property
    def differentiable(self) -> frozenset[str]:
        """The inputs and outputs that derivatives flow through."""
        return frozenset(x.name for x in (*self.inputs, *self.outputs) if x.role.is_float and not x.constant)

    def present(self, signature: Signature) -> frozenset[str]:
        """The inputs that are given and the outputs that are made."""
        entries = zip((*self.input_names, *self.output_names), (*signature, *self.results(signature)))
        return frozenset(name for name, entry in entries if entry)

    def __call__(self, xp: Library, graph: Structure | None, /, **inputs: Array) -> Array:
        """The first output."""
        return xp.apply(self, graph, *map(inputs.get, self.input_names))[0]


def total(xp: Arrays, terms: Iterable[Array]) -> Array:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(xp.add, present) if present else None


def cast(xp: Arrays, x: Array, dtype: str) -> Array:
    return None if x is None else xp.astype(x, dtype)


def column(xp: Arrays, x: Array) -> Array:
    """`[rows, heads]` as `[rows, heads, 1]`."""
    return None if x is None else xp.reshape(x, (*x.shape, 1))
