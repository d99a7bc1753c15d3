"""`vmap` rules."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Library, Operator
from gnnops._operators.batching import apply_batched, can_fold

Batched = tuple[tuple[Array, ...], tuple[int | None, ...]]


@functools.cache
def _announce_loop() -> None:
    warnings.warn(
        "vmap over indices runs gnnops once for each graph. Graph.batch joins graphs into one launch.",
        stacklevel=2,
    )


def loop(run: Callable[..., Sequence[Array]], size: int, axes: Sequence[Any], args: Sequence[Any]) -> Batched:
    """One call for each member of the batch: its graphs differ, so they share no work."""
    _announce_loop()
    members = [run(*(x if axis is None else x.select(axis, at) for x, axis in zip(args, axes))) for at in range(size)]
    outputs = tuple(None if parts[0] is None else torch.stack(parts) for parts in zip(*members))
    return outputs, tuple(None if y is None else 0 for y in outputs)


def batch(
    xp: Library,
    op: Operator,
    run: Callable[..., Sequence[Array]],
    size: int,
    axes: Sequence[Any],
    args: Sequence[Array],
) -> Batched:
    """`run` takes `args`: the packed edges or None, and then `op`'s inputs."""
    if axes[0] is not None or not can_fold(op, axes[1:]):
        return loop(run, size, axes, args)
    outputs = apply_batched(xp, op, functools.partial(run, args[0]), args[1:], axes[1:], size)
    return tuple(outputs), tuple(None if y is None else 1 for y in outputs)
