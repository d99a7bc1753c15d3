"""The indices of gathers and scatters, and what is worked out once for each."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from gnnops import Graph

from .. import _checksum, _device
from .._cache import Memo, memo_of, memo_of_tensor, remember

_KEPT = 8  # views of one tensor: the rows of an edge list, or the columns of its categories

#: Indices by their contents. A layer that adds loops makes new, equal tensors at every call.
_known: weakref.WeakValueDictionary[Hashable, Index] = weakref.WeakValueDictionary()


class Index:
    """A private copy of one row number for each edge. No later write to the user's tensor reaches it."""

    def __init__(self, values: Tensor) -> None:
        self.low, self.high = torch.stack(values.aminmax()).tolist()
        self.count = values.shape[0]
        with torch.inference_mode(False):
            self.values = values.to(torch.int32, copy=True)
        self._memo: Memo = {}
        #: What depends on a second index too.
        self._with: weakref.WeakKeyDictionary[Index, Memo] = weakref.WeakKeyDictionary()
        self._typed: weakref.WeakKeyDictionary[Graph, Memo] = weakref.WeakKeyDictionary()

    def fits(self, rows: int) -> bool:
        """Whether every entry names one of `rows` rows, counting from the start."""
        return 0 <= self.low <= self.high < rows < 2**31

    def degree(self, rows: int) -> Tensor:
        """How often each row is named."""
        return remember(self._memo, ("degree", rows), lambda: torch.bincount(self.values, minlength=rows))

    def stand_ins(self, rows: int) -> Tensor | None:
        """Each row's own number, but a named row's for those that are never named. None if all are named."""

        def make() -> Tensor | None:
            unnamed = self.degree(rows) == 0
            if not unnamed.any():
                return None
            return torch.arange(rows, device=unnamed.device).masked_fill(unnamed, self.low)

        return remember(self._memo, ("stand-ins", rows), make)

    def paired_with(self, other: Index, other_rows: int) -> Index:
        """Each edge's row in a table that has one for every pair of rows."""
        memo = self._with.setdefault(other, {})
        return remember(memo, ("pairs", other_rows), lambda: Index(self.values * other_rows + other.values))

    def graph_from(self, src: Index, num_src: int, num_dst: int) -> Graph:
        """The edges from `src` to these targets."""
        device = _device.name_of(self.values.device)

        def make() -> Graph:
            if opposite := src._with.get(self, {}).get((num_dst, num_src, device)):
                return opposite.reverse()
            sizes = num_src if num_src == num_dst else (num_src, num_dst)
            return Graph(src.values, self.values, sizes, validate=False)

        return remember(self._with.setdefault(src, {}), (num_src, num_dst, device), make)

    def as_types_of(self, graph: Graph, count: int) -> Graph:
        """`graph` with these rows as its edges' types, by which it then sorts them only once."""
        typed = self._typed.setdefault(graph, {})
        return remember(typed, count, lambda: graph.with_types(self.values, count))

    def has_graph_from(self, src: Index) -> bool:
        """Whether `graph_from(src, ...)` was asked for before."""
        return any(isinstance(kept, Graph) for kept in self._with.get(src, {}).values())


def index_of(values: Tensor) -> Index:
    """The `Index` of a 1-D tensor. It lasts at least as long as the tensor's memory."""
    views = memo_of(values.untyped_storage())
    if len(views) > _KEPT:
        del views[next(iter(views))]
    view = views.setdefault((values.storage_offset(), values.stride(), values.shape, values.dtype), _View())
    if _checksum.on_host(values):
        view.index = _recognised(values, _checksum.digest(values))
    else:
        # Only a new or changed tensor is waited for, as the check of its range needs anyway.
        memo = memo_of_tensor(values, (values,), view)
        view.index = remember(memo, "index", lambda: _recognised(values, _checksum.awaited(values)))
    return view.index


class _View:
    """Stands for one view of some memory. The user's tensor for it is often a new object at every call."""

    index: Index


def _recognised(values: Tensor, contents: Hashable) -> Index:
    index = _known.get(contents)
    if index is None:
        index = _known[contents] = Index(values)
    return index


def as_vector(index: Any, axis: int = 0) -> Tensor | None:
    """`index` as a plain 1-D tensor, if it is one of integers that varies along `axis` alone."""
    if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32) or not index.dim():
        return None
    if hasattr(index, "as_tensor"):  # PyG's Index
        index = index.as_tensor()
    if type(index) is not Tensor or not index.numel():
        return None
    if index.dim() == 1:
        return index
    first = index[tuple(slice(None) if other == axis else slice(1) for other in range(index.dim()))]
    steps = enumerate(zip(index.shape, index.stride()))
    expanded = all(other == axis or size == 1 or stride == 0 for other, (size, stride) in steps)
    if expanded or torch.equal(index, first.expand_as(index)):  # one made by `repeat` has to be read
        return first.view(-1) if first.is_contiguous() else first.squeeze()
    return None
