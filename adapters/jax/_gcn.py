"""GCN's weights for a graph that entered a compiled program on the host as an argument.

The program sees only the graph's leaves. Their addresses lead back to the graph and its cached weights,
which spares each call the normalisation. Leaves that were stacked or moved are normalised on the spot.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.interpreters import ad

from gnnops._functions.gcn import _normalise, gcn_weights
from gnnops._graph import Graph
from gnnops._libraries import NUMPY
from gnnops._library import Array, Library
from gnnops._operators.base import cast
from gnnops._weights import Weights
from gnnops.adapters.jax._buffers import ENDS, FORMS, Borrowed, Sizes
from gnnops.adapters.jax._edges import Traced
from gnnops.adapters.jax._primitives import define, gathered, is_zero, loop, vary_alike, zero

if TYPE_CHECKING:
    from jax.extend.core import Primitive


class _Record:
    """Keeps a graph's leaves alive, so that only donation can put anything else at their addresses."""

    def __init__(self, graph: Graph, leaves: Sequence[Array]) -> None:
        self.graph, self.leaves = weakref.ref(graph), leaves


_BY_GRAPH: weakref.WeakKeyDictionary[Graph, _Record] = weakref.WeakKeyDictionary()
_BY_ADDRESS: weakref.WeakValueDictionary[tuple[Any, ...], _Record] = weakref.WeakValueDictionary()


def remember(graph: Graph, sizes: Sizes, leaves: Sequence[Array]) -> None:
    """`leaves` holds the sources, the targets and any weights of a graph whose values are known."""
    record = _BY_GRAPH.get(graph)
    if record is None or any(old is not new for old, new in zip(record.leaves, leaves)):
        key = sizes, *(x.unsafe_buffer_pointer() for x in leaves)
        _BY_GRAPH[graph] = _BY_ADDRESS[key] = _Record(graph, leaves)


def _recall(key: tuple[Any, ...]) -> Graph | None:
    record = _BY_ADDRESS.get(key)
    return None if record is None or any(x.is_deleted() for x in record.leaves) else record.graph()


class _Norm(NamedTuple):
    xp: Library
    sizes: Sizes
    names: tuple[str, ...]
    dtype: str
    #: `self_loops`, `improved` and `degree`.
    options: tuple[bool, bool, str]

    @property
    def device(self) -> str:
        return self.xp.device

    def compute(self, xp: Library, structure: Any, weight: Array) -> list[Array]:
        found = _normalise(xp, structure, cast(xp, weight, self.dtype), self.dtype, self.options)
        return [x for x in found if x is not None]

    def __repr__(self) -> str:
        return f"{self.options} of {' '.join(self.names)}"


def _shapes(call: _Norm, *operands: Any) -> list[Any]:
    rows = call.sizes.num_edges, call.sizes.num_dst
    return [jax.ShapeDtypeStruct((count, 1), call.dtype) for count in rows[: 1 + call.options[0]]]


@functools.lru_cache(maxsize=4096)
def _callback(call: _Norm) -> Callable[..., None]:
    def callback(context: Any, outputs: Sequence[Any], *operands: Any) -> None:
        named = {name: np.asarray(x) for name, x in zip(call.names, operands)}
        at = {name: NUMPY.address(x) for name, x in named.items()}
        graph = _recall((call.sizes, *(at[n] for n in (*ENDS, "weight") if n in at)))
        found: Sequence[Array] | None = None
        if graph is not None:
            with contextlib.suppress(ValueError):  # a program cannot raise: negative degrees give NaN below
                found = gcn_weights(NUMPY, graph, None, call.dtype, call.options)
        if found is None:
            found = call.compute(NUMPY, Borrowed(call.sizes, "cpu", at), named.get("weight"))
        for output, x in zip(outputs, found):
            np.asarray(output)[...] = x

    return callback


norm_p: Primitive = define(
    "gnnops_gcn_norm",
    _shapes,
    lambda call, *operands: buffer_callback(_callback(call), _shapes(call))(*operands),
    lambda call, operands, axes, size: loop(norm_p, call, operands, axes),
)


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], *, call: _Norm) -> Any:
    if is_zero(tangents[-1]):
        outputs = norm_p.bind(*operands, call=call)
        return outputs, [zero(y) for y in outputs]
    structure = Traced(call.xp, call.sizes, dict(zip(call.names[:-1], operands)))
    return jax.jvp(functools.partial(call.compute, call.xp, structure), (operands[-1],), (tangents[-1],))


ad.primitive_jvps[norm_p] = _jvp


class HostLeaves(Traced):
    """The edges of a graph that was put together from a pytree's leaves, on the host."""

    def gcn_weights(self, held: Weights | None, dtype: str, options: Any) -> tuple[Array, Array]:
        named = self.operands(FORMS[:1] if options[2] == "in" else FORMS)
        if held is not None:
            named["weight"] = held.array
        call = _Norm(self.tracer, self.sizes, tuple(named), dtype, options)
        scaled, *loops = norm_p.bind(*vary_alike(map(gathered, named.values())), call=call)
        return scaled, loops[0] if loops else None
