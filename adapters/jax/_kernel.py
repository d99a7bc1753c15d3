"""The primitive that runs any operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._backends.selection import select
from gnnops._operators.base import Library, Operator
from gnnops._operators.batching import apply_batched, can_fold
from gnnops._operators.declarations import SRC
from gnnops._structure.structure import Sizes, Structure
from gnnops.adapters.jax import _buffers, _edges
from gnnops.adapters.jax._buffers import ENDS, ORDERED, SORTED
from gnnops.adapters.jax._internals import Primitive, Tracer
from gnnops.adapters.jax._primitives import define, gathered, loop, vary_alike

GRAPH = frozenset((*ENDS, *SORTED, *ORDERED))


def _orderable(op: Operator, named: Mapping[str, Array]) -> Array:
    """The input that `op` could read in row order, or None."""
    return op.in_row_order and named.get(op.input_names[op.in_row_order[0]])


class Application(NamedTuple):
    """The static side of one application of an operator."""

    op: Operator
    xp: Library
    sizes: Sizes | None
    #: The operands: parts of the graph, and then the inputs that are present.
    names: tuple[str, ...]
    #: Keeps programs that were compiled for one back end from serving another.
    backend: str

    @property
    def device(self) -> str:
        return self.xp.device

    def named(self, operands: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.names, operands))

    def graph(self, named: Mapping[str, Array]) -> Any:
        parts = {name: x for name, x in named.items() if name in GRAPH}
        return self.sizes and _edges.Traced(self.xp, self.sizes, parts, _orderable(self.op, named))

    def results(self, operands: Sequence[Any]) -> dict[str, Any]:
        return _buffers.results(self.op, self.sizes, self.named(operands))

    def __repr__(self) -> str:
        return f"{self.op!r} of {' '.join(self.names)}"


def _batch(call: Application, operands: Sequence[Array], axes: Sequence[int | None], size: int) -> tuple[Any, int]:
    op, named, at = call.op, call.named(operands), call.named(axes)
    inputs, input_axes = list(map(named.get, op.input_names)), list(map(at.get, op.input_names))
    if any(at.get(name) is not None for name in GRAPH) or not can_fold(op, input_axes):
        return loop(kernel_p, call, operands, axes)

    def run(*inputs: Array) -> Any:
        folded = {**named, **dict(zip(op.input_names, inputs))}
        return kernel_p.bind(*(folded[name] for name in call.names), call=call)

    return apply_batched(call.xp, op, run, inputs, input_axes, size), 1


kernel_p: Primitive = define(
    "gnnops_kernel",
    lambda call, *operands: call.results(operands).values(),
    lambda call, *operands: _buffers.run(call.device, call.op, call.sizes, call.named(operands)),
    _batch,
)


def apply(xp: Library, op: Operator, structure: Structure | None, inputs: Sequence[Array]) -> tuple[Array, ...]:
    named = {name: x for name, x in zip(op.input_names, inputs) if x is not None}
    signature = _buffers.signature_of(op, named)
    if structure is not None:
        # Derivative rules see only the operands, so the sorted edges that they may read go along. Only an input
        # with a row for each source has a gradient that is summed by source.
        optional: Sequence[str] = ()
        if any(isinstance(x, Tracer) for x in named.values()):
            by_source = any(operand.rows == SRC and operand.name in named for operand in op.inputs)
            optional = SORTED if by_source else SORTED[:1]
        needed = _buffers.sorted_parts_read(xp.device, op, signature, structure.gas)
        parts = _edges.operands(xp, structure, needed, optional)
        if (weight := _orderable(op, named)) is not None:
            parts |= _edges.row_ordered(xp, structure, weight, parts)
        named = parts | named
    call = Application(op, xp, structure.sizes if structure else None, tuple(named), select(xp.device).name)
    made = iter(kernel_p.bind(*vary_alike(map(gathered, named.values())), call=call))
    return tuple(result and next(made) for result in op.results(signature))
