"""What follows from an operator and a signature, on any graph. Each answer is cached for the whole process."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gnnops._arrays.arrays import Array, Arrays
from gnnops._backends.base import Backend, Launch
from gnnops._operators.base import Library, Operator
from gnnops._operators.declarations import Signature
from gnnops._structure.topology import Topology


@dataclasses.dataclass(frozen=True)
class Composite(Operator):
    """An operator with no kernel of its own: it runs Python on concrete arrays, even inside compiled code.

    Its `passes` say only which sorted edges it reads.
    """

    def run(self, xp: Library, topology: Topology, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Fills `outputs`. Both hold the operands that are present."""
        raise NotImplementedError


@functools.lru_cache(maxsize=4096)
def bind(backend: Backend, op: Operator, signature: Signature) -> Launch:
    """The launch for inputs of this signature, on graphs of any size."""
    return Launch(op, signature) if isinstance(op, Composite) else backend.bind(op, signature)


def signature_of(xp: Arrays, inputs: Sequence[Array]) -> Signature:
    return tuple([None if x is None else (tuple(x.shape[1:]), xp.dtype(x)) for x in inputs])


@functools.lru_cache(maxsize=4096)
def row_order_variant(backend: Backend, launch: Launch, gas: bool) -> tuple[str, Operator] | None:
    """The input that could be replaced by its copy in row order, and the operator that would then run.

    A graph keeps such copies of its constant weights, which spare the kernel a random read for each edge.
    """
    if launch.op.in_row_order is None or not backend.reads_row_order or False not in launch.directions(gas):
        return None
    slot, op = launch.op.in_row_order
    entry = launch.signature[slot]
    return (op.input_names[slot], op) if entry and entry[0] == (1,) else None


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """What gives the entries at `positions`. `itemgetter` alone gives no sequence for fewer than two."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class GradientSetup(NamedTuple):
    """How to run an operator so that some of its inputs get gradients."""

    op: Operator
    needs: tuple[str, ...]
    #: The operands that `backward` reads, and what picks them from those that are present.
    saved_names: tuple[str, ...]
    pick_saved: Callable[[Sequence[Array]], Sequence[Array]]
    #: The outputs that have gradients, by name and by position among those that are made.
    tracked_names: tuple[str, ...]
    tracked_positions: tuple[int, ...]
    #: The positions of the outputs that were asked for; None if they come first.
    asked_positions: tuple[int, ...] | None


@functools.lru_cache(maxsize=4096)
def gradient_setup(backend: Backend, launch: Launch, tracked: tuple[bool, ...]) -> GradientSetup | None:
    """`tracked` has an entry for each input that is present."""
    needs = tuple(name for name, wanted in zip(launch.inputs, tracked) if wanted and name in launch.op.differentiable)
    if not needs:
        return None
    op = launch.op.for_gradients(needs)
    asked, launch = launch.outputs, bind(backend, op, launch.signature)
    saved = tuple(name for name in op.saves(needs) if name in launch.positions)
    tracked_outputs = {name: at for at, name in enumerate(launch.outputs) if name in op.differentiable}
    asked_positions = tuple(at for at, name in enumerate(launch.outputs) if name in asked)
    return GradientSetup(
        op,
        needs,
        saved_names=saved,
        pick_saved=picker([launch.positions[name] for name in saved]),
        tracked_names=tuple(tracked_outputs),
        tracked_positions=tuple(tracked_outputs.values()),
        asked_positions=None if asked_positions == tuple(range(len(asked))) else asked_positions,
    )
