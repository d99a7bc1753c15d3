"""The edge weights that a graph holds."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.dtypes import accumulator
from gnnops._arrays.owned import Owned, may_keep
from gnnops._structure.edge_list import EdgeList, SortedEdges

#: Constant weights by address, so that they are recognised after any trip through a framework.
CONSTANTS: weakref.WeakValueDictionary[int, Constant] = weakref.WeakValueDictionary()


class Constant(Owned):
    """Constant edge weights in float32 or float64, and all that is derived from them."""

    def __init__(self, xp: Arrays, array: Array) -> None:
        super().__init__(xp, array)
        self.dtype = xp.dtype(array)
        #: `_functions/normalisation.py` keeps GCN's weights here.
        self.normalised: weakref.WeakKeyDictionary[EdgeList, dict[Hashable, Any]] = weakref.WeakKeyDictionary()
        self._ordered: weakref.WeakKeyDictionary[SortedEdges, Owned] = weakref.WeakKeyDictionary()
        self._as_type: dict[str, Constant] = {}
        #: None until it is read. Setting it to False spares the wait, and a negative degree then gives NaN.
        self.has_negative: bool | None = None
        if len(array):
            CONSTANTS[self.address] = self

    def astype(self, xp: Arrays, dtype: str) -> Constant:
        found = self if dtype == self.dtype else self._as_type.get(dtype)
        if found is None:
            storage = xp.storage
            with storage.untraced():
                found = Constant(storage, storage.astype(self.on(storage), dtype))
            if may_keep(storage, self):
                found = self._as_type.setdefault(dtype, found)
        return found

    def in_row_order(self, xp: Arrays, edges: SortedEdges) -> Owned | None:
        """A copy in the order of `edges`, which a kernel reads without jumping about.

        None where a CUDA graph would repeat the copy on every replay, though the weights and edges are fixed.
        """
        ordered = self._ordered.get(edges)
        if ordered is None and may_keep(xp, self, edges):
            storage = xp.storage
            with storage.untraced():
                _, _, edge_ids = edges.csr(storage)
                ordered = Owned(storage, self.on(storage)[edge_ids])
            ordered = self._ordered.setdefault(edges, ordered)
        return ordered

    def any_negative(self, xp: Arrays) -> bool:
        """Waits for the device the first time."""
        if self.has_negative is None:
            with xp.storage.untraced():
                self.has_negative = bool((self.on(xp.storage) < 0).any())
        return self.has_negative


class Weights:
    """Weights that a framework is tracing, which can only be passed along."""

    def __init__(self, array: Array, dtype: str, is_constant: bool = False) -> None:
        self.array = array
        #: The type in which users get them back.
        self.dtype = dtype
        #: Whether `array` is, or stands for, a graph's `Constant`. A launch may then find that again.
        self.is_constant = is_constant

    def on(self, xp: Arrays, dtype: str) -> Array:
        """As a float32 or float64 array of `xp`. It must not reach a user."""
        return xp.base.astype(self.array, dtype)


class KnownWeights(Weights):
    """A private copy of weights whose values are known."""

    def __init__(self, xp: Arrays, array: Array, dtype: str) -> None:
        storage = xp.storage
        with xp.untraced(), storage.untraced():
            wide = storage.adopt(xp.astype(array, accumulator(dtype)))
            self.constant = Constant(storage, storage.contiguous(storage.copy(wide)))
            xp.wait_for_storage()
        super().__init__(self.constant.array, dtype, is_constant=True)

    def on(self, xp: Arrays, dtype: str) -> Array:
        return self.constant.astype(xp, dtype).on(xp)
