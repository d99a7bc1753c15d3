"""The one `vmap` rule: heads never interact, so a batch of signals on one graph is just more heads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gnnops._arrays.arrays import Array, Arrays
from gnnops._operators.base import Operator
from gnnops._operators.declarations import Role

_HAS_WIDTH = (Role.FEATURES, Role.WIDE_FEATURES, Role.INDICES)
_NO_HEADS = (Role.GRAPH, Role.LOOKUP)


def can_fold(op: Operator, axes: Sequence[int | None]) -> bool:
    """Whether one launch can serve inputs that are batched along `axes`. If not, the caller loops."""
    return all(axis is None for operand, axis in zip(op.inputs, axes) if operand.role in _NO_HEADS)


def _shares_weights(op: Operator, inputs: Sequence[Array], axes: Sequence[int | None]) -> bool:
    """Whether the whole batch has one weight for each row. It can then widen the only head, and copy no weights."""
    if not op.divisible or any(output.role not in _HAS_WIDTH for output in op.outputs):
        return False
    others = [
        (operand, x, axis)
        for operand, x, axis in zip(op.inputs, inputs, axes)
        if x is not None and operand.role not in _HAS_WIDTH
    ]
    return bool(others) and all(
        operand.role is Role.PER_HEAD and axis is None and x.shape[1] == 1 for operand, x, axis in others
    )


def _batch_second(xp: Arrays, x: Array, axis: int | None, size: int) -> Array:
    """`x` as `[rows, batch, heads, ...]`."""
    if axis is not None:
        return xp.moveaxis(x, axis, 1)
    rows, *rest = x.shape
    return xp.broadcast_to(xp.reshape(x, (rows, 1, *rest)), (rows, size, *rest))


def apply_batched(
    xp: Arrays,
    op: Operator,
    run: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    axes: Sequence[int | None],
    size: int,
) -> list[Array]:
    """Calls `run` once on inputs batched along `axes` (None: shared). Outputs are batched along axis 1."""
    widens = _shares_weights(op, inputs, axes)
    unchanged = (*_NO_HEADS, Role.PER_HEAD) if widens else _NO_HEADS
    folded, heads, width = [], 0, 0
    for operand, x, axis in zip(op.inputs, inputs, axes):
        if x is not None and operand.role not in unchanged:
            x = _batch_second(xp, x, axis, size)
            rows, _, count, *tail = x.shape
            if operand.role is not Role.SEED:
                heads = count
            if widens:
                (width,) = tail
                x = xp.reshape(x, (rows, 1, size * width))
            else:
                x = xp.reshape(x, (rows, size * count, *tail))
        folded.append(x)

    def unfold(y: Array) -> Array:
        tail = (width,) if widens else y.shape[2:]
        return xp.reshape(y, (y.shape[0], size, heads, *tail))

    return [None if y is None else unfold(y) for y in run(*folded)]
