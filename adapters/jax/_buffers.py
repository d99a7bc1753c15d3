"""Runs the back ends' launches inside a compiled program, on XLA's own buffers and stream."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from gnnops import _backends
from gnnops._backends.base import host_view
from gnnops._backends.layout import Layout
from gnnops._execute import bind
from gnnops._library import Array, Library
from gnnops._operators.base import Operator, Signature, row_counts
from gnnops._structure import Structure

#: The operands that hold a graph's ends, and its forms by `transposed`.
ENDS, FORMS = ("src", "dst"), ("by_dst", "by_src")

#: Constant weights in the row order of each form, which spares a launch a random read for each edge.
ORDERED = ("weight_by_dst", "weight_by_src")
_OPPOSITE = {pair[at]: pair[1 - at] for pair in (ENDS, FORMS, ORDERED) for at in (0, 1)}


def reversed_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {_OPPOSITE[name]: x for name, x in parts.items() if name in _OPPOSITE}


class Sizes(NamedTuple):
    """All that a compiled program knows of a graph."""

    num_src: int
    num_dst: int
    num_edges: int
    gas: bool

    def reverse(self) -> Sizes:
        return self._replace(num_src=self.num_dst, num_dst=self.num_src)

    def layout(self, device: str, transposed: bool) -> Layout:
        sizes = self.reverse() if transposed else self
        return Layout.of(device, sizes.num_dst, sizes.num_src, sizes.num_edges)


class _Site(NamedTuple):
    """Where a callback runs. A launch takes it for a library, of which it asks only the stream."""

    device: str
    cuda_stream: Any
    address: Callable[[Any], int]

    def stream(self) -> Any:
        return self.cuda_stream


_HOST = _Site("cpu", None, lambda buffer: buffer.__array__().ctypes.data)


@contextlib.contextmanager
def _entered(device: str, context: Any, buffer: Any) -> Iterator[_Site]:
    if device == "cpu":
        yield _HOST
        return
    from gnnops._backends.cuda.runtime import borrowed_stream, import_cupy

    # One program may run on several GPUs, so the buffer says which one this is.
    cupy, index = import_cupy(), buffer.__dlpack_device__()[1]
    with cupy.cuda.Device(index), borrowed_stream(context.stream) as stream:
        yield _Site(f"cuda:{index}", stream, lambda buffer: cupy.from_dlpack(buffer).data.ptr)


class _Form(NamedTuple):
    layout: Layout
    address: int
    counts: None = None

    def read_on(self, stream: Any) -> int:
        return self.address  # XLA has ordered the stream after whatever filled it


class Borrowed(Structure):
    """The part of a `Topology` that operators read, over the addresses of one call."""

    complete = False

    def __init__(self, sizes: Sizes, device: str, addresses: Mapping[str, int]) -> None:
        self.num_src, self.num_dst, self.num_edges, self.gas = self._sizes = sizes
        self.device, self._addresses = device, addresses

    def reverse(self) -> Borrowed:
        return Borrowed(self._sizes.reverse(), self.device, reversed_parts(self._addresses))

    def ends(self, xp: Library) -> tuple[Array, Array]:
        """On the host only."""
        src, dst = (host_view(end, (self.num_edges,), "int32") for end in self.end_addresses(None))
        return src, dst

    def end_addresses(self, stream: Any) -> tuple[int, int]:
        return self._addresses["src"], self._addresses["dst"]

    def form(self, xp: Any, transposed: bool = False) -> _Form:
        return _Form(self._sizes.layout(self.device, transposed), self._addresses[FORMS[transposed]])


def forms_read(device: str, op: Operator, gas: bool) -> set[str]:
    if not _backends.select(device).needs_forms(op, gas):
        return set()
    return {FORMS[sweep.transposed] for sweep in op.passes() if sweep.sorted}


def signature_of(op: Operator, operands: Mapping[str, Any]) -> Signature:
    inputs = map(operands.get, op.inputs)
    return tuple(None if x is None else (tuple(x.shape[1:]), x.dtype.name) for x in inputs)


def _rows(op: Operator, sizes: Sizes | None, operands: Mapping[str, Any]) -> tuple[int, ...]:
    return row_counts(sizes, [operands.get(name) for name in op.inputs])


def results(op: Operator, sizes: Sizes | None, operands: Mapping[str, Any]) -> dict[str, Any]:
    """The shape and type of each output that `op` makes from these operands."""
    rows = _rows(op, sizes, operands)
    return {
        name: jax.ShapeDtypeStruct((rows[result.rows], *result.tail), result.dtype)
        for name, result in zip(op.outputs, op.results(signature_of(op, operands)))
        if result
    }


def _scratch(size: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((max(size, 1),), np.uint8)


@functools.lru_cache(maxsize=4096)
def _launcher(
    device: str,
    op: Operator,
    signature: Signature,
    sizes: Sizes | None,
    rows: tuple[int, ...],
    names: tuple[str, ...],
) -> Callable[..., None]:
    """The callback for buffers called `names`: the operands, then the outputs."""
    order = (*op.inputs, *op.outputs)

    def callback(context: Any, outputs: Sequence[Any], *operands: Any) -> None:
        with _entered(device, context, outputs[-1]) as site:
            *addresses, scratch = (site.address(x) for x in (*operands, *outputs))
            at = dict(zip(names, addresses))
            topology = sizes and Borrowed(sizes, site.device, at)
            launch: Any = bind(_backends.select(site.device), op, signature)
            launch.run(topology, site, rows, [at.get(name, 0) for name in order], scratch)

    return callback


def run(device: str, op: Operator, sizes: Sizes | None, operands: Mapping[str, Array]) -> list[Array]:
    """The outputs of `results`. Forms that go unread are left out, so that their sorts are dead code."""
    made, signature = results(op, sizes, operands), signature_of(op, operands)
    if not any(result.size for result in made.values()):
        return [jax.numpy.zeros(result.shape, result.dtype) for result in made.values()]
    unread = set(FORMS) - forms_read(device, op, sizes.gas) if sizes else ()
    read = {name: x for name, x in operands.items() if name not in (*unread, *ORDERED)}
    backend = _backends.select(device)
    # `vmap` may have spread the weights over the heads, and the ordered copy has one.
    if ORDERED[0] in operands and FORMS[0] in read and read["weight"].shape[1] == 1 and backend.reads_row_order:
        op, read["weight"] = dataclasses.replace(op, ordered=True), operands[ORDERED[0]]  # type: ignore[call-arg]
    scratch = bind(backend, op, signature).scratch(sizes, None)
    callback = _launcher(device, op, signature, sizes, _rows(op, sizes, operands), (*read, *made))
    return buffer_callback(callback, [*made.values(), _scratch(scratch)])(*read.values())[:-1]


@functools.lru_cache(maxsize=4096)
def _sorter(device: str, layout: Layout) -> Callable[..., None]:
    def callback(context: Any, outputs: Sequence[Any], *ends: Any) -> None:
        with _entered(device, context, outputs[-1]) as site:
            src, dst, form, scratch = (site.address(x) for x in (*ends, *outputs))
            _backends.select(site.device).sort(layout, src, dst, form, scratch, 0, site.stream())

    return callback


def sort(device: str, layout: Layout, src: Array, dst: Array) -> Array:
    """The form by target."""
    form = jax.ShapeDtypeStruct((layout.words,), np.int32)
    scratch = _scratch(_backends.select(device).sort_scratch(layout))
    return buffer_callback(_sorter(device, layout), [form, scratch])(src, dst)[0]
