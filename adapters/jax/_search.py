"""The primitive that runs a neighbour search inside a compiled program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Library
from gnnops._search import launch
from gnnops._search.request import TRACERS, Inputs, Request
from gnnops.adapters.jax import _device
from gnnops.adapters.jax._buffers import entered
from gnnops.adapters.jax._internals import Primitive
from gnnops.adapters.jax._primitives import define, gathered, loop, vary_alike


class _Search(NamedTuple):
    device: str
    request: Request
    #: The inputs that are present.
    names: tuple[str, ...]

    def results(self, *operands: Any) -> list[Any]:
        return [jax.ShapeDtypeStruct(shape, np.int32) for shape in self.request.shapes("cell" in self.names)]


@functools.lru_cache(maxsize=4096)
def _callback(call: _Search) -> Callable[..., None]:
    def callback(context: Any, outputs: Sequence[Any], *operands: Any) -> None:
        with entered(call.device, context, outputs[0]) as (xp, _, view):
            inputs = Inputs(**dict(zip(call.names, map(view, operands))))
            for output, result in zip(outputs, launch.run(xp, call.request, inputs)):
                view(output)[...] = result

    return callback


search_p: Primitive = define(
    "gnnops_search",
    _Search.results,
    lambda call, *operands: _device.with_buffers(_callback(call), call.results())(*operands),
    lambda call, operands, axes, size: loop(search_p, call, operands, axes),
)


def _trace(xp: Library, request: Request, inputs: Inputs) -> list[Array]:
    named = {name: jax.numpy.asarray(x) for name, x in inputs._asdict().items() if x is not None}
    return search_p.bind(*vary_alike(map(gathered, named.values())), call=_Search(xp.device, request, tuple(named)))


TRACERS["JAX"] = _trace
