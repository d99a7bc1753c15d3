"""The backward pass of a launch that a framework has recorded. If the call was prepared, so is its backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Library, Named, Operator
from gnnops._runtime.adapters import library_of
from gnnops._runtime.binding import GradientSetup
from gnnops._runtime.execute import PreparedLaunch, present
from gnnops._runtime.prepared import prepared
from gnnops._structure.topology import Topology


class Recorded:
    """A launch that awaits its gradients. It has the two members that `prepared` reads of a graph."""

    __slots__ = "_calls", "_structure", "launch", "setup"

    def __init__(self, launch: PreparedLaunch, setup: GradientSetup, topology: Topology | None) -> None:
        self.launch, self.setup, self._structure, self._calls = launch, setup, topology, launch.backward_calls


def gradients(xp: Library, op: Operator, graph: Any, saved: Named, grads: Named, needs: Sequence[str]) -> Named:
    """`op.backward`, where some outputs may have no gradient."""
    grads = {name: g for name, g in grads.items() if g is not None and name in op.differentiable}
    return op.backward(xp, graph, saved, grads, needs) if grads and needs else {}


@prepared
def input_gradients(recorded: Recorded, needs: str, *arrays: Array) -> tuple[Array, ...]:
    """The gradient of each of the launch's inputs, in the caller's shape, or None.

    `needs` is a space-separated list of the wanted inputs. `arrays` are the saved ones, then the outputs' gradients.
    """
    launch, setup = recorded.launch, recorded.setup
    xp = next(map(library_of, present(arrays)), launch.xp)

    def as_operands(names: Sequence[str], given: Sequence[Array]) -> Named:
        return {name: xp.reshape(x, launch.operand_shape(name)) for name, x in zip(names, given) if x is not None}

    saved = as_operands(setup.saved_names, arrays)
    grads = as_operands(setup.tracked_names, arrays[len(setup.saved_names) :])
    found = gradients(xp, launch.op, recorded._structure, saved, grads, needs.split())
    shaped = {name: xp.reshape(g, launch.shapes.get(name, g.shape)) for name, g in found.items() if g is not None}
    return tuple(map(shaped.get, launch.bound.inputs))
