"""Runs the back ends' launches inside a compiled program, on XLA's own buffers and stream."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.streams import Stream
from gnnops._backends.base import GraphAt, SortedAt
from gnnops._backends.cpu import pages
from gnnops._backends.cuda.runtime import borrowed_stream, import_cupy
from gnnops._backends.selection import select
from gnnops._operators.base import Operator
from gnnops._operators.declarations import Role, Signature, row_counts
from gnnops._runtime.binding import Composite, bind, row_order_variant
from gnnops._runtime.libraries import EagerLibrary, plain_library
from gnnops._structure.edge_list import EdgeList, SortedEdges, SortJob
from gnnops._structure.layout import Layout
from gnnops._structure.structure import Sizes
from gnnops._structure.topology import Topology
from gnnops.adapters.jax import _device, _known, _sorts

# A graph's parts travel among an operator's operands. The dot keeps their names apart from any operand's.
#: Its ends.
ENDS = ("graph.src", "graph.dst")
#: Its sorted edges, by whether rows are sources.
SORTED = ("graph.by_dst", "graph.by_src")
#: Its constant weights in the order of each of those.
ORDERED = ("graph.weight_by_dst", "graph.weight_by_src")
_OPPOSITE = {pair[at]: pair[1 - at] for pair in (ENDS, SORTED, ORDERED) for at in (0, 1)}


def reversed_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {_OPPOSITE[name]: x for name, x in parts.items() if name in _OPPOSITE}


class _Site(NamedTuple):
    """Where a callback runs."""

    #: NumPy, or CuPy with XLA's stream as its current one.
    xp: EagerLibrary
    stream: Stream | None
    #: Gives one of XLA's buffers as an array of `xp`.
    view: Callable[[Any], Array]


_HOST = _Site(plain_library("cpu"), None, lambda buffer: buffer.__array__())


@contextlib.contextmanager
def entered(device: str, context: Any, buffer: Any) -> Iterator[_Site]:
    if device == "cpu":
        yield _HOST
        return
    # One program may run on several GPUs, so the buffer says which one this is.
    cupy, index = import_cupy(), buffer.__dlpack_device__()[1]
    with cupy.cuda.Device(index), borrowed_stream(context.stream) as stream:
        yield _Site(plain_library(f"cuda:{index}"), stream, cupy.from_dlpack)


def signature_of(op: Operator, operands: Mapping[str, Any]) -> Signature:
    inputs = map(operands.get, op.input_names)
    return tuple(None if x is None else (tuple(x.shape[1:]), x.dtype.name) for x in inputs)


def sorted_parts_read(device: str, op: Operator, signature: Signature, gas: bool) -> set[str]:
    if isinstance(op, Composite) and device != "cpu" and not gas:
        return set(SORTED)  # on a GPU its callback cannot find the known graph, and would sort at every call
    return {SORTED[transposed] for transposed in bind(select(device), op, signature).directions(gas)}


def _rows(op: Operator, sizes: Sizes | None, operands: Mapping[str, Any]) -> tuple[int, ...]:
    return row_counts(sizes, [operands.get(name) for name in op.input_names])


def results(op: Operator, sizes: Sizes | None, operands: Mapping[str, Any]) -> dict[str, Any]:
    """The shape and type of each output that `op` makes from these operands."""
    rows = _rows(op, sizes, operands)
    return {
        name: jax.ShapeDtypeStruct((rows[result.rows], *result.tail), result.dtype)
        for name, result in zip(op.output_names, op.results(signature_of(op, operands)))
        if result
    }


def _scratch(size: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((max(size, 1),), np.uint8)


def _graph_at(device: str, sizes: Sizes, at: Mapping[str, int]) -> GraphAt:
    directions = ((sizes.layout(device, bool(transposed)), name) for transposed, name in enumerate(SORTED))
    places = tuple(SortedAt(layout, at[name]) if name in at else None for layout, name in directions)
    return GraphAt(sizes, at[ENDS[0]], at[ENDS[1]], places)


def _topology(xp: EagerLibrary, sizes: Sizes, arrays: Mapping[str, Array]) -> Topology:
    """The known graph behind these buffers, or else one that lasts for this call."""
    src, dst = (arrays[name] for name in ENDS)
    if known := _known.topology_at(sizes, xp.address(src), xp.address(dst)):
        return known
    is_complete = xp.device == "cpu" and bool(dst.min(initial=0) >= 0)  # a GPU would have to wait to tell
    edges = EdgeList(xp, select(xp.device), xp.module.stack([src, dst]), (sizes.num_src, sizes.num_dst), is_complete)
    for by_source, name in zip((False, True), SORTED):
        if name in arrays:
            edges.sorted[by_source] = SortedEdges(xp, arrays[name], sizes.layout(xp.device, by_source))
    return Topology(edges, sizes.gas)


def _run_composite(xp: EagerLibrary, op: Composite, sizes: Sizes, arrays: Mapping[str, Array]) -> None:
    inputs = {name: arrays[name] for name in op.input_names if name in arrays}
    for operand in op.inputs:
        x = inputs.get(operand.name)
        if operand.role is Role.GRAPH and x is not None and (constant := _known.constant_at(len(x), xp.address(x))):
            inputs[operand.name] = constant.array
    outputs = {name: arrays[name] for name in op.output_names if name in arrays}
    op.run(xp, _topology(xp, sizes, arrays), inputs, outputs)


@functools.lru_cache(maxsize=4096)
def _launcher(
    device: str,
    op: Operator,
    signature: Signature,
    sizes: Sizes | None,
    rows: tuple[int, ...],
    names: tuple[str, ...],
) -> Callable[..., None]:
    """The callback for buffers called `names`: the operands, then the outputs. The scratch comes last."""

    def callback(context: Any, outputs: Sequence[Any], *operands: Any) -> None:
        with entered(device, context, outputs[-1]) as (xp, stream, view):
            *arrays, scratch = map(view, (*operands, *outputs))
            if isinstance(op, Composite) and sizes:
                return _run_composite(xp, op, sizes, dict(zip(names, arrays)))
            at = dict(zip(names, map(xp.address, arrays)))
            launch = bind(select(xp.device), op, signature)
            schedule = launch.schedule(sizes and _graph_at(xp.device, sizes, at), rows)
            schedule.run([at[name] for name in launch.positions], xp.address(scratch), stream)

    return callback


def run(device: str, op: Operator, sizes: Sizes | None, operands: Mapping[str, Array]) -> list[Array]:
    """The outputs of `results`. Sorted edges that go unread are left out, so that their sorts are dead code."""
    made, signature = results(op, sizes, operands), signature_of(op, operands)
    if not any(result.size for result in made.values()):
        return [jax.numpy.zeros(result.shape, result.dtype) for result in made.values()]
    backend, gas = select(device), sizes is not None and sizes.gas
    unread = {*ORDERED, *SORTED} - sorted_parts_read(device, op, signature, gas)
    read = {name: x for name, x in operands.items() if name not in unread}
    if ORDERED[0] in operands and (variant := row_order_variant(backend, bind(backend, op, signature), gas)):
        name, op = variant
        read[name] = operands[ORDERED[0]]
    launch = bind(backend, op, signature)
    scratch = launch.scratch_bound(sizes) if sizes else 0
    callback = _launcher(device, op, signature, sizes, _rows(op, sizes, operands), (*read, *made))
    return _device.with_buffers(callback, [*made.values(), _scratch(scratch)])(*read.values())[:-1]


@functools.lru_cache(maxsize=4096)
def _sorter(device: str, layout: Layout) -> Callable[..., None]:
    def callback(context: Any, outputs: Sequence[Any], *ends: Any) -> None:
        with entered(device, context, outputs[-1]) as (xp, stream, view):
            src, dst, out, scratch = map(view, (*ends, *outputs))
            job = SortJob(layout, xp.address(src), xp.address(dst), xp.address(out), xp.address(scratch))
            if device != "cpu":
                return select(xp.device).sort([job], stream)
            pages.ask_for_huge(xp.address(out), out.nbytes)
            _sorts.sort_or_recall(layout, src, dst, out, lambda: select(device).sort([job], stream))

    return callback


def sort(device: str, layout: Layout, src: Array, dst: Array) -> Array:
    """The edges sorted by target."""
    out = jax.ShapeDtypeStruct((layout.words,), np.int32)
    scratch = _scratch(select(device).sort_scratch(layout))
    return _device.with_buffers(_sorter(device, layout), [out, scratch])(src, dst)[0]
