"""Indices whose values cannot be read: they are traced or batched, or a CUDA graph is being recorded."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from gnnops import Graph
from gnnops._structure.topology import Topology

from .. import _internals, _modes
from .contents import remember_for


def identity_of(vector: Tensor) -> Hashable:
    """Equal for two views of the same elements, unless PyTorch has counted a write in between."""
    inner = _modes.innermost(vector)
    place = inner.storage_offset(), inner.shape, inner.stride()  # symbols have no hash, but they have names
    version = None if vector.is_inference() else _internals.version(vector)
    return inner.untyped_storage(), str(place), vector.dtype, version


class OpaqueIndex:
    """Does the work of an `Index`. Nobody else may write to `values`, which should name rows below `rows`.

    The entries are checked when the code runs. With `may_wrap` a negative one counts from the end, as in `x[index]`.
    """

    def __init__(self, values: Tensor, rows: int, may_wrap: bool) -> None:
        self._values, self._rows, self.may_wrap = values, rows, may_wrap
        self.count = values.shape[0]
        self._graphs: dict[tuple[OpaqueIndex, bool, bool], Graph] = {}

    @classmethod
    def of(cls, vector: Tensor, rows: int, may_wrap: bool) -> OpaqueIndex:
        """The index for `vector`. All the layers in one CUDA graph get the same one, and so sort their edges once."""
        return remember_for([vector], (cls, str(rows), may_wrap), lambda: cls(vector.clone(), rows, may_wrap))

    def current(self) -> Tensor:
        values = self._values
        return (torch.where(values < 0, values + self._rows, values) if self.may_wrap else values).long()

    def _checked(self) -> Tensor:
        """The values. A CUDA graph cannot raise an error, so there a dummy gather stops the device on a bad one."""
        values = self.current()
        if not _modes.is_traced(values):
            values.new_empty(1, dtype=torch.bool).expand(self._rows).index_select(0, values)
        return values

    def _marks(self) -> Tensor:
        """Positive for the rows that are named, and 0 for the others."""
        values = self.current()
        if not values.is_cpu:
            return values.new_zeros(self._rows, dtype=torch.uint8).index_fill(0, values, 1)
        # Inductor leaves this sum to PyTorch. Its own loop is slower, and ends the process on a bad index.
        return values.new_zeros(self._rows).scatter_add(0, values, torch.ones_like(values))

    def with_stand_ins(self, table: Tensor) -> Tensor:
        is_named = self._marks()
        stand_in = table.detach().index_select(0, is_named.argmax(0, keepdim=True))
        return torch.where(is_named.bool().view(-1, *[1] * (table.ndim - 1)), table, stand_in)

    def paired_with(self, other: OpaqueIndex, other_rows: int) -> OpaqueIndex:
        second = other.current()
        pairs = torch.where((second >= 0) & (second < other_rows), self.current() * other_rows + second, -1)
        return OpaqueIndex(pairs, self._rows * other_rows, False)

    def graph_from(self, src: OpaqueIndex, num_src: int, num_dst: int) -> Graph:
        key = src, src.may_wrap, self.may_wrap
        if key not in self._graphs:
            reverse = src._graphs.get((self, self.may_wrap, src.may_wrap))
            self._graphs[key] = reverse.reverse() if reverse else self._new_graph(src, (num_src, num_dst))
        return self._graphs[key]

    def _new_graph(self, src: OpaqueIndex, sizes: tuple[int, int]) -> Graph:
        ends = src._checked(), self._checked()
        graph = Graph(*ends, sizes, validate=_modes.is_traced(ends[0]))
        if isinstance(known := graph._structure, Topology):  # which then needs no masks for dropped edges
            known.complete = known.edges.complete = True
        return graph

    def has_graph_from(self, src: OpaqueIndex) -> bool:
        return any(other is src for other, *_ in self._graphs)

    def as_types_of(self, graph: Graph, count: int) -> Any:
        return graph.with_types(self._checked(), count)
