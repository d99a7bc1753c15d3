"""A graph's edges and sorted forms as JAX arrays, which may be traced."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gnnops._backends.layout import Layout
from gnnops._library import Array, Library
from gnnops._structure import Structure
from gnnops._topology import Topology
from gnnops.adapters.jax import _buffers
from gnnops.adapters.jax._buffers import ENDS, FORMS, ORDERED, Sizes
from gnnops.adapters.jax._primitives import define, gathered, loop, vary_alike
from gnnops.adapters.jax._views import constant_of, view

if TYPE_CHECKING:
    from jax.extend.core import Primitive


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


def sizes_of(structure: Structure) -> Sizes:
    return Sizes(structure.num_src, structure.num_dst, structure.num_edges, structure.gas)


def _in_range(index: Array, count: int) -> Array:
    """Compared in the index's own type: narrowing first would bring wide values into range."""
    if count > np.iinfo(index.dtype).max:
        return index >= 0
    return (index >= 0) & (index < index.dtype.type(count))


class Traced(Structure):
    """Edges that JAX holds. It never changes once made, so it cannot keep a tracer beyond its trace.

    `parts` has the names in `ENDS` and perhaps those in `FORMS`. They are whatever a pytree was given as
    leaves, and so are checked on use.
    """

    tracer: Library

    def __init__(self, xp: Library, sizes: Sizes, parts: Mapping[str, Any], weight: Array = None) -> None:
        self.tracer, self.device, self.sizes, self.parts = xp, xp.device, sizes, parts
        self.num_src, self.num_dst, self.num_edges, self.gas = sizes
        #: Inside a derivative rule, the weights of which `parts` may have the copies in `ORDERED`.
        self.weight = weight

    @classmethod
    def build(cls, xp: Library, src: Array, dst: Array, sizes: Sizes) -> Traced:
        """Drops the edges that are out of range, and sorts. A form that nothing reads is dead code."""
        wanted = FORMS[:1] if src is None else FORMS
        src = jnp.zeros(dst.shape, np.int32) if src is None else src
        kept = _in_range(src, sizes.num_src) & _in_range(dst, sizes.num_dst)
        ends = {name: jnp.where(kept, end.astype(np.int32), -1) for name, end in zip(ENDS, (src, dst))}
        return cls(xp, sizes, cls(xp, sizes, ends).operands(wanted))

    def operands(self, forms: Collection[str], spare: Collection[str] = ()) -> dict[str, Array]:
        """The ends, the `forms`, and those of the `spare` forms that are sorted already."""
        found = {name: self._part(name, self.num_edges) for name in ENDS}
        for transposed, name in enumerate(FORMS):
            layout = self.sizes.layout(self.device, bool(transposed))
            if name in self.parts and (name in forms or name in spare):
                found[name] = self._part(name, layout.words)
            elif name in forms:
                ends = vary_alike(gathered(found[end]) for end in (ENDS[::-1] if transposed else ENDS))
                (found[name],) = sort_p.bind(*ends, call=_Sort(self.device, layout))
        return found

    def _part(self, name: str, length: int) -> Array:
        x = self.parts[name]
        shape, dtype = getattr(x, "shape", None), getattr(x, "dtype", type(x).__name__)
        if shape != (length,) or dtype != np.int32:
            raise ValueError(
                f"graph has a leaf {name} of shape {shape} and type {dtype}; expected ({length},) and int32. "
                "Use a stack of graphs through vmap, pmap or scan, or pick one with jax.tree.map"
            )
        return x

    def reverse(self) -> Traced:
        return Traced(self.tracer, self.sizes.reverse(), _buffers.reversed_parts(self.parts), self.weight)

    def ends(self, xp: Library) -> tuple[Array, Array]:
        src, dst = map(jnp.asarray, self.operands(()).values())
        return src, dst

    def csr(self, xp: Library) -> tuple[Array, Array, Array]:
        words, at = jnp.asarray(self.operands(FORMS[:1])[FORMS[0]]), self.sizes.layout(self.device, False)
        return words[at.indptr : at.indices], words[at.indices : at.edge_ids], words[at.edge_ids :]

    def known(self) -> Structure:
        """A `Topology` of these edges if their values are there, as in a graph that `jit` returned."""
        src, dst = self.operands(()).values()
        return self.tracer.structure(src, dst, self.num_src, self.num_dst, self.gas, False)

    def clustered(self, xp: Library) -> Structure:
        known = self.known()
        return super().clustered(xp) if known.tracer else known.clustered(xp)


def operands(xp: Library, structure: Any, forms: Collection[str], spare: Collection[str]) -> dict[str, Array]:
    """`Traced.operands` for any structure. Known edges sort their spare forms now, once for all calls."""
    if not isinstance(structure, Topology):
        return structure.operands(forms, spare)
    found = {name: view(xp, structure.edges, at ^ structure.flipped) for at, name in enumerate(ENDS)}
    scatters = structure.gas and structure.device != "cpu"
    for transposed, name in enumerate(FORMS):
        if name in forms or (name in spare and not scatters):
            found[name] = view(xp, structure.form(xp, bool(transposed)))
    return found


def row_ordered(xp: Library, structure: Any, weight: Array, forms: Collection[str]) -> dict[str, Array]:
    """Where `weight` is a graph's constant, its copies in the row order of each of `forms`."""
    if not isinstance(structure, Topology):
        held = structure.parts if weight is structure.weight else ()
        return {name: structure.parts[name] for name in ORDERED if name in held}
    constant, found = constant_of(xp, weight), {}
    for transposed, name in enumerate(ORDERED):
        if constant is not None and FORMS[transposed] in forms:
            ordered = constant.in_row_order(structure.form(xp, bool(transposed)), xp)
            if ordered is not None:
                found[name] = view(xp, ordered)
    return found
