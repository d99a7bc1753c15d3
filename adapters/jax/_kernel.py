"""The primitive that runs any operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from gnnops import _backends
from gnnops._library import Array, Library
from gnnops._operators.base import SRC, Operator
from gnnops._operators.batching import apply_batched
from gnnops.adapters.jax import _buffers, _edges
from gnnops.adapters.jax._buffers import ENDS, FORMS, ORDERED, Sizes
from gnnops.adapters.jax._primitives import define, gathered, loop, vary_alike

if TYPE_CHECKING:
    from jax.extend.core import Primitive

GRAPH = frozenset((*ENDS, *FORMS, *ORDERED))


class Call(NamedTuple):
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
        return self.sizes and _edges.Traced(self.xp, self.sizes, parts, named.get("weight"))

    def results(self, operands: Sequence[Any]) -> dict[str, Any]:
        return _buffers.results(self.op, self.sizes, self.named(operands))

    def __repr__(self) -> str:
        return f"{self.op!r} of {' '.join(self.names)}"


def _batch(call: Call, operands: Sequence[Array], axes: Sequence[int | None], size: int) -> tuple[Any, int]:
    named, at = call.named(operands), call.named(axes)
    if any(at.get(name) is not None for name in GRAPH):
        return loop(kernel_p, call, operands, axes)

    def run(*inputs: Array) -> Any:
        folded = {**named, **dict(zip(call.op.inputs, inputs))}
        return kernel_p.bind(*(folded[name] for name in call.names), call=call)

    inputs, input_axes = ([of.get(name) for name in call.op.inputs] for of in (named, at))
    return apply_batched(call.xp, call.op, run, inputs, input_axes, size), 1


kernel_p: Primitive = define(
    "gnnops_kernel",
    lambda call, *operands: call.results(operands).values(),
    lambda call, *operands: _buffers.run(call.device, call.op, call.sizes, call.named(operands)),
    _batch,
)


def apply(xp: Library, op: Operator, structure: Any, inputs: Sequence[Array]) -> tuple[Array, ...]:
    named = {name: x for name, x in zip(op.inputs, inputs) if x is not None}
    sizes = structure and _edges.sizes_of(structure)
    if structure is not None:
        # Derivative rules see only the operands, so the forms that they may read go along: the one by
        # source only for an input with a row for each source.
        spare: Sequence[str] = ()
        if any(isinstance(x, jax.core.Tracer) for x in named.values()):
            spare = FORMS if any(op.inputs[name] == SRC for name in named) else FORMS[:1]
        forms = _buffers.forms_read(xp.device, op, structure.gas)
        parts = _edges.operands(xp, structure, forms, spare)
        if "weight" in named:
            parts |= _edges.row_ordered(xp, structure, named["weight"], parts)
        named = parts | named
    call = Call(op, xp, sizes, tuple(named), _backends.select(xp.device).name)
    made = iter(kernel_p.bind(*vary_alike(map(gathered, named.values())), call=call))
    return tuple(result and next(made) for result in op.results(_buffers.signature_of(op, named)))
