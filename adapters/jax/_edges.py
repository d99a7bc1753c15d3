"""A graph's edges, listed and sorted, as JAX arrays, which may be traced."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gnnops._arrays.arrays import Array, Arrays
from gnnops._operators.base import Library
from gnnops._structure.layout import Layout
from gnnops._structure.structure import Sizes, Structure
from gnnops._structure.topology import Topology
from gnnops.adapters.jax import _buffers
from gnnops.adapters.jax._buffers import ENDS, ORDERED, SORTED
from gnnops.adapters.jax._internals import Primitive
from gnnops.adapters.jax._primitives import define, gathered, loop, vary_alike
from gnnops.adapters.jax._views import constant_of, view


class _Sort(NamedTuple):
    device: str
    layout: Layout

    def __repr__(self) -> str:
        return f"{self.layout.edges} edges into {self.layout.rows} rows"


sort_p: Primitive = define(
    "gnnops_sort",
    lambda call, src, dst: [jax.ShapeDtypeStruct((call.layout.words,), np.int32)],
    lambda call, src, dst: [_buffers.sort(call.device, call.layout, src, dst)],
    lambda call, ends, axes, size: loop(sort_p, call, ends, axes),
)


def leaf_name(part: str) -> str:
    return part.removeprefix("graph.")


def _in_range(index: Array, count: int) -> Array:
    """Compared in the index's own type: narrowing first would bring wide values into range."""
    if count > np.iinfo(index.dtype).max:
        return index >= 0
    return (index >= 0) & (index < index.dtype.type(count))


class Traced(Structure):
    """Edges that JAX holds. It never changes once made, so it cannot keep a tracer beyond its trace.

    `parts` has the names in `ENDS` and perhaps those in `SORTED`. They are whatever a pytree was given as
    leaves, and so are checked on use.
    """

    tracer: Library

    def __init__(self, xp: Library, sizes: Sizes, parts: Mapping[str, Any], weight: Array = None) -> None:
        self.tracer, self.device, self.parts = xp, xp.device, parts
        self.num_src, self.num_dst, self.num_edges, self.gas = sizes
        #: Inside a derivative rule, the weights of which `parts` may have the copies in `ORDERED`.
        self.weight = weight

    @classmethod
    def build(cls, xp: Library, src: Array, dst: Array, sizes: Sizes) -> Traced:
        """Drops the edges that are out of range, and sorts. A sort that nothing reads is dead code."""
        wanted = SORTED[:1] if src is None else SORTED
        src = jnp.zeros(dst.shape, np.int32) if src is None else src
        kept = _in_range(src, sizes.num_src) & _in_range(dst, sizes.num_dst)
        ends = {name: jnp.where(kept, end.astype(np.int32), -1) for name, end in zip(ENDS, (src, dst))}
        return cls(xp, sizes, cls(xp, sizes, ends).operands(wanted))

    def operands(self, needed: Collection[str], optional: Collection[str] = ()) -> dict[str, Array]:
        """The ends, the `needed` sorted edges, and those of the `optional` ones that are there already."""
        found = {name: self._part(name, self.num_edges) for name in ENDS}
        for transposed, name in enumerate(SORTED):
            layout = self.sizes.layout(self.device, bool(transposed))
            if name in self.parts and (name in needed or name in optional):
                found[name] = self._part(name, layout.words)
            elif name in needed:
                ends = vary_alike(gathered(found[end]) for end in (ENDS[::-1] if transposed else ENDS))
                (found[name],) = sort_p.bind(*ends, call=_Sort(self.device, layout))
        return found

    def _part(self, name: str, length: int) -> Array:
        x = self.parts[name]
        shape, dtype = getattr(x, "shape", None), getattr(x, "dtype", type(x).__name__)
        if shape != (length,) or dtype != np.int32:
            raise ValueError(
                f"graph has a leaf {leaf_name(name)} of shape {shape} and type {dtype}; expected ({length},) and "
                "int32. Use a stack of graphs through vmap, pmap or scan, or pick one with jax.tree.map"
            )
        return x

    def reverse(self) -> Traced:
        return Traced(self.tracer, self.sizes.reverse(), _buffers.reversed_parts(self.parts), self.weight)

    def ends(self, xp: Arrays) -> tuple[Array, Array]:
        src, dst = map(jnp.asarray, self.operands(()).values())
        return src, dst

    def csr(self, xp: Arrays) -> tuple[Array, Array, Array]:
        words, at = jnp.asarray(self.operands(SORTED[:1])[SORTED[0]]), self.sizes.layout(self.device, False)
        return words[at.indptr : at.indices], words[at.indices : at.edge_ids], words[at.edge_ids :]

    def known(self) -> Structure:
        src, dst = self.operands(()).values()
        return self.tracer.structure(src, dst, self.num_src, self.num_dst, self.gas, False)


class HostLeaves(Traced):
    """The edges of a graph that was put together from a pytree's leaves, on the host. See `_known.py`."""

    known_at_launch = True


def operands(xp: Library, structure: Any, needed: Collection[str], optional: Collection[str]) -> dict[str, Array]:
    """`Traced.operands` for any structure. Known edges sort the optional directions now, once for all calls."""
    if not isinstance(structure, Topology):
        return structure.operands(needed, optional)
    found = {name: view(xp, structure.edges, at ^ structure.flipped) for at, name in enumerate(ENDS)}
    scatters = structure.gas and structure.device != "cpu"
    for transposed, name in enumerate(SORTED):
        if name in needed or (name in optional and not scatters):
            found[name] = view(xp, structure.sorted_edges(xp, bool(transposed)))
    return found


def row_ordered(xp: Library, structure: Any, weight: Array, parts: Collection[str]) -> dict[str, Array]:
    """Where `weight` is a graph's constant, its copy in the order of each of the sorted edges among `parts`."""
    if not isinstance(structure, Topology):
        copies = structure.parts if weight is structure.weight else ()
        return {name: structure.parts[name] for name in ORDERED if name in copies}
    constant, found = constant_of(xp, weight), {}
    for transposed, name in enumerate(ORDERED):
        if constant is not None and SORTED[transposed] in parts:
            ordered = constant.in_row_order(xp, structure.sorted_edges(xp, bool(transposed)))
            if ordered is not None:
                found[name] = view(xp, ordered)
    return found
