"""A matrix's entries, sorted by row and then by column. Its attributes are torch_sparse's, and so are its pickles."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._extensions.graphs import ind2ptr, ptr2ind
from .._extensions.names import missing_name
from ..scatter import segment_csr

#: TorchScript cannot read `|` inside the brackets of a method's annotation.
Sizes = tuple[int | None, int | None] | None
Entries = tuple[Tensor, Tensor, Tensor | None]
_CACHES = ("rowcount", "colptr", "colcount", "csr2csc", "csc2csr")


def is_by_column(layout: str | None) -> bool:
    if layout is not None and layout not in ["coo", "csr", "csc"]:
        raise ValueError(f"layout is '{layout}'; expected coo, csr or csc")
    return layout is not None and layout == "csc"


def _extent(index: Tensor, size: int | None, is_trusted: bool) -> int:
    if index.dtype != torch.int64 or index.dim() != 1:
        raise TypeError("a row or a column index is not a vector of int64")
    if size is not None and (is_trusted or index.numel() == 0):
        return int(size)
    count = int(index.max()) + 1 if index.numel() > 0 else 0
    if count > 0 and int(index.min()) < 0:
        raise ValueError("a row or a column is negative")
    if size is not None and count > size:
        raise ValueError(f"a row or a column is {count - 1}; expected it below {size}, as sparse_sizes says")
    return count if size is None else int(size)


class _Unscripted:
    """The methods of `SparseStorage` that TorchScript need not compile. It reads only a class's own."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("has_") and name[3:] in vars(self):
            return lambda: vars(self)[name[3:]] is not None
        return missing_name("torch_sparse's SparseStorage")(name)

    def sparse_size(self, dim: int) -> Any:
        return self.sparse_sizes()[dim]

    def colptr(self) -> Tensor:
        if vars(self)["_colptr"] is None:
            self._colptr: Any = torch.nn.functional.pad(self.colcount().cumsum(0), (1, 0))
        return self._colptr

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Any:
        mapped = copy.copy(self)
        vars(mapped).update({name: function(x) for name, x in vars(self).items() if isinstance(x, Tensor)})
        return mapped

    def copy(self) -> Any:
        return copy.copy(self)

    def clone(self) -> Any:
        return self.map_tensors(Tensor.clone)

    def cached_keys(self) -> list[str]:
        return [name for name in _CACHES if vars(self)[f"_{name}"] is not None]

    def num_cached_keys(self) -> int:
        return len(self.cached_keys())

    def fill_cache_(self) -> Any:
        for name in ("row", "rowptr", *_CACHES):
            getattr(self, name)()
        return self

    def clear_cache_(self) -> Any:
        vars(self).update({f"_{name}": None for name in _CACHES})
        return self

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> "SparseStorage":
        return SparseStorage(self.row(), None, self.col(), self.value(), sparse_sizes, is_sorted=True)

    def sparse_reshape(self, num_rows: int, num_cols: int) -> "SparseStorage":
        rows, columns = self.sparse_sizes()
        sizes = torch.empty((rows, columns), device="meta").view(num_rows, num_cols).shape
        keys = self.row() * columns + self.col()
        return SparseStorage(
            keys // sizes[1], None, keys % sizes[1], self.value(), (sizes[0], sizes[1]), is_sorted=True
        )


class SparseStorage(_Unscripted):
    def __init__(
        self,
        row: Tensor | None = None,
        rowptr: Tensor | None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: Sizes = None,
        rowcount: Tensor | None = None,
        colptr: Tensor | None = None,
        colcount: Tensor | None = None,
        csr2csc: Tensor | None = None,
        csc2csr: Tensor | None = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        assert col is not None, "col is None; expected each entry's column"
        rows: int | None = None
        columns: int | None = None
        if sparse_sizes is not None:
            rows, columns = sparse_sizes
        if rowptr is not None:
            assert rows is None or rows == rowptr.numel() - 1, "rowptr does not fit sparse_sizes"
            height = rowptr.numel() - 1
        else:
            assert row is not None, "row and rowptr are both None; expected one of them"
            height = _extent(row, rows, trust_data)
        assert row is None or row.shape == col.shape, "row and col differ in length"
        assert value is None or value.size(0) == col.size(0), "value and col differ in length"
        self._row, self._rowptr, self._col, self._value = row, rowptr, col, value
        self._sparse_sizes = (height, _extent(col, columns, trust_data))
        self._rowcount, self._colptr, self._colcount = rowcount, colptr, colcount
        self._csr2csc, self._csc2csr = csr2csc, csc2csr
        if not is_sorted:
            keys = self.row() * self._sparse_sizes[1] + col
            if bool((keys[1:] < keys[:-1]).any()):
                order = keys.argsort(stable=True)
                self._row, self._col = self.row().index_select(0, order), col.index_select(0, order)
                self._value = value if value is None else value.index_select(0, order)
                self._csr2csc, self._csc2csr = None, None

    def row(self) -> Tensor:
        row = self._row
        if row is None:
            row = ptr2ind(self.rowptr(), self._col.numel())
            self._row = row
        return row

    def rowptr(self) -> Tensor:
        rowptr, row = self._rowptr, self._row
        if rowptr is None:
            assert row is not None
            rowptr = ind2ptr(row, self._sparse_sizes[0])
            self._rowptr = rowptr
        return rowptr

    def col(self) -> Tensor:
        return self._col

    def value(self) -> Tensor | None:
        return self._value

    def sparse_sizes(self) -> tuple[int, int]:
        return self._sparse_sizes

    def rowcount(self) -> Tensor:
        rowcount = self._rowcount
        if rowcount is None:
            rowcount = self.rowptr().diff()
            self._rowcount = rowcount
        return rowcount

    def colcount(self) -> Tensor:
        colcount = self._colcount
        if colcount is None:
            colcount = self._col.bincount(minlength=self._sparse_sizes[1])
            self._colcount = colcount
        return colcount

    def set_value_(self, value: Tensor | None, layout: str | None = None) -> "SparseStorage":
        if value is not None:
            assert value.size(0) == self._col.size(0), "value does not have a row for each entry"
            value = value[self.csc2csr()] if is_by_column(layout) else value
        self._value = value
        return self

    def set_value(self, value: Tensor | None, layout: str | None = None) -> "SparseStorage":
        rows, columns = self._sparse_sizes
        lists = self._rowcount, self._colptr, self._colcount, self._csr2csc, self._csc2csr
        shared = SparseStorage(self.row(), self._rowptr, self._col, None, (rows, columns), *lists, True, True)
        return shared.set_value_(value, layout)

    def csr2csc(self) -> Tensor:
        order = self._csr2csc
        if order is None:
            order = self._col.argsort(stable=True)
            self._csr2csc = order
        return order

    def csc2csr(self) -> Tensor:
        places = self._csc2csr
        if places is None:
            order = self.csr2csc()
            places = torch.empty_like(order).scatter_(0, order, torch.arange(order.numel(), device=order.device))
            self._csc2csr = places
        return places

    def _firsts(self) -> Tensor:
        """The entries that repeat no earlier one."""
        keys = self.row() * self._sparse_sizes[1] + self._col
        return keys.diff(prepend=keys[:1] - 1).nonzero().flatten()

    def is_coalesced(self) -> bool:
        return len(self._firsts()) == len(self._col)

    def coalesce(self, reduce: str = "add") -> "SparseStorage":
        firsts, value = self._firsts(), self._value
        if len(firsts) == len(self._col):
            return self
        if value is not None:
            value = segment_csr(value, torch.cat([firsts, firsts.new_full([1], len(value))]), None, reduce)
        row, col = self.row()[firsts], self._col[firsts]
        return SparseStorage(row, None, col, value, self._sparse_sizes, None, None, None, None, None, True, True)
