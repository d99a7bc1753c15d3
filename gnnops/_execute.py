"""Runs one operator on concrete arrays: the short path from a call to a cached launch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gnnops import _backends
from gnnops._operators.base import Operator, Signature, row_counts
from gnnops._operators.reduce import Reduce
from gnnops._owned import CONSTANTS, Owned

if TYPE_CHECKING:
    from gnnops._backends.base import Backend, Launch
    from gnnops._library import Array, Library


@functools.lru_cache(maxsize=4096)
def bind(backend: Backend, op: Operator, signature: Signature) -> Launch:
    """The compiled launch for inputs of this signature, on graphs of any size."""
    return backend.bind(op, signature)


def signature_of(xp: Library, inputs: Sequence[Array]) -> Signature:
    return tuple([None if x is None else (tuple(x.shape[1:]), xp.dtype(x)) for x in inputs])


@functools.cache
def _ordered(op: Reduce) -> Reduce:
    return dataclasses.replace(op, ordered=True)


def read_in_row_order(
    op: Reduce, topology: Any, xp: Library, weight: Array, addresses: list[int]
) -> tuple[Reduce, Owned | None]:
    """Points `addresses` at the row-ordered copy of `weight`, if that is a graph's constant.

    The caller must hold the copy until it has launched: its graph may be collected at any moment.
    """
    constant = CONSTANTS.get(addresses[1])
    if constant is None or weight.shape != (len(constant.array), 1) or xp.dtype(weight) != constant.dtype:
        return op, None
    if topology.gas and topology.device != "cpu":
        return op, None
    ordered = constant.in_row_order(topology.form(xp), xp)
    if ordered is None:
        return op, None
    addresses[1] = ordered.read_on(xp.stream())
    return _ordered(op), ordered


def execute(op: Operator, topology: Any, xp: Library, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """Allocates the outputs through `xp` and fills them on its stream. `topology` is None for `Dropout`."""
    backend = _backends.select(xp.device)
    inputs = [None if x is None else xp.contiguous(x) for x in inputs]
    addresses = [0 if x is None else xp.address(x) for x in inputs]
    if type(op) is Reduce and addresses[1] and backend.reads_row_order:
        op, _held = read_in_row_order(op, topology, xp, inputs[1], addresses)
    launch = bind(backend, op, signature_of(xp, inputs))
    rows = row_counts(topology, inputs)
    outputs = tuple([r and xp.empty((rows[r.rows], *r.tail), r.dtype) for r in launch.results])
    addresses += [0 if x is None else xp.address(x) for x in outputs]
    size = launch.scratch(topology, xp)
    scratch = xp.empty((size,), "uint8") if size else None
    launch.run(topology, xp, rows, addresses, xp.address(scratch) if size else 0)
    return outputs
