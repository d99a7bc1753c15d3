"""The one `vmap` rule: heads never interact, so a batch of signals on one graph is just more heads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gnnops._operators.base import Operator
from gnnops._operators.reduce import Reduce

if TYPE_CHECKING:
    from gnnops._library import Array, Library


def apply_batched(
    xp: Library,
    op: Operator,
    run: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    axes: Sequence[int | None],
    size: int,
) -> list[Array]:
    """Calls `run` once on inputs batched along `axes` (None: shared). Outputs are batched along axis 1."""
    shared = {name: x for name, x, axis in zip(op.inputs, inputs, axes) if x is not None and axis is None}
    factors = [name for name, x in zip(op.inputs, inputs) if x is not None and name.endswith("weight")]
    # One weight for all signals needs no copy: the batch widens the only head instead.
    widen = isinstance(op, Reduce) and bool(factors) and all(n in shared and shared[n].shape[1] == 1 for n in factors)
    folded, heads, width = [], 0, 0
    for name, x, axis in zip(op.inputs, inputs, axes):
        if x is not None and not (widen and name in factors):
            if axis is None:
                x = xp.broadcast_to(xp.reshape(x, (x.shape[0], 1, *x.shape[1:])), (x.shape[0], size, *x.shape[1:]))
            else:
                x = xp.moveaxis(x, axis, 1)
            rows, _, count, *tail = x.shape
            heads, width = (heads, width) if name == "seed" else (count, tail[0] if widen else 0)
            x = xp.reshape(x, (rows, 1, size * width) if widen else (rows, size * count, *tail))
        folded.append(x)
    return [
        None if y is None else xp.reshape(y, (y.shape[0], size, heads, *((width,) if widen else y.shape[2:])))
        for y in run(*folded)
    ]
