"""`SparseTensor`. Its class holds what PyG's layers use under TorchScript, and `Unscripted` holds the rest."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._extensions.names import missing_name
from ._storage import Entries, Sizes, SparseStorage

if TYPE_CHECKING:
    DType = torch.dtype | None
else:
    DType = int | None  # as TorchScript spells it
_CASTS = {
    name: getattr(torch, name) for name in ("bfloat16", "bool", "half", "float", "double", "short", "int", "long")
}


class Unscripted:
    """The package adds its functions of a matrix here, as methods."""

    storage: SparseStorage

    def __getattr__(self, name: str) -> Any:
        if name in _CASTS:
            return functools.partial(self.to, _CASTS[name])
        return missing_name("torch_sparse's SparseTensor")(name)

    # Other formats.

    @classmethod
    def from_scipy(cls, mat: Any, has_value: bool = True) -> "SparseTensor":
        entries = mat.tocsr().tocoo()
        row, col = (torch.from_numpy(x).long() for x in (entries.row, entries.col))
        return SparseTensor(row, None, col, torch.from_numpy(entries.data) if has_value else None, mat.shape)

    @classmethod
    def from_torch_sparse_coo_tensor(cls, mat: Tensor, has_value: bool = True) -> "SparseTensor":
        mat = mat.to_sparse_coo().coalesce()
        sizes = mat.size(0), mat.size(1)
        return SparseTensor.from_edge_index(mat.indices(), mat.values() if has_value else None, sizes, True, True)

    from_torch_sparse_csr_tensor = from_torch_sparse_coo_tensor

    @classmethod
    def eye(
        cls,
        M: int,
        N: int | None = None,
        has_value: bool = True,
        dtype: Any = None,
        device: Any = None,
        fill_cache: bool = False,
    ) -> "SparseTensor":
        sizes = M, M if N is None else N
        index = torch.arange(min(sizes), device=device)
        matrix = SparseTensor(index, None, index, torch.ones_like(index, dtype=dtype or torch.float32), sizes, True)
        matrix = matrix if has_value else matrix.set_value(None)
        return matrix.fill_cache_() if fill_cache else matrix

    def csc(self) -> Entries:
        order, value = self.storage.csr2csc(), self.storage.value()
        return self.storage.colptr(), self.storage.row()[order], value if value is None else value[order]

    def to_torch_sparse_coo_tensor(self, dtype: Any = None) -> Tensor:
        return torch.sparse_coo_tensor(torch.stack(self.coo()[:2]), self.values_or_ones(dtype), self.sizes())

    def to_torch_sparse_csc_tensor(self, dtype: Any = None) -> Tensor:
        colptr, row, _ = self.csc()
        return torch.sparse_csc_tensor(colptr, row, self.values_or_ones(dtype)[self.storage.csr2csc()], self.sizes())

    def to_scipy(self, layout: str | None = None, dtype: Any = None) -> Any:
        import scipy.sparse

        row, col, value = (x.numpy(force=True) for x in (*self.coo()[:2], self.values_or_ones(dtype)))
        return scipy.sparse.coo_matrix((value, (row, col)), self.sizes()).asformat(layout or "coo")

    # Copies and casts.

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "SparseTensor":
        return self.from_storage(self.storage.map_tensors(function))

    def copy(self) -> "SparseTensor":
        return self.from_storage(self.storage)

    def clone(self) -> "SparseTensor":
        return self._mapped(Tensor.clone)

    def detach(self) -> "SparseTensor":
        return self._mapped(lambda x: x.detach() if x.requires_grad else x)

    def detach_(self) -> Any:
        self.storage.map_tensors(lambda x: x.detach_() if x.requires_grad else x)
        return self

    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """Takes `Tensor.to`'s arguments. A type applies to the values."""
        value = self.storage.value()
        like = torch.empty(0, dtype=self.dtype(), device=self.device()).to(*args, **kwargs)
        return self._mapped(lambda x: x.to(like.device, like.dtype if x is value else None))

    def type(self, dtype: torch.dtype, non_blocking: bool = False) -> "SparseTensor":
        return self.to(dtype)

    def type_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseTensor":
        return self.to(tensor.dtype)

    def to_device(self, device: Any, non_blocking: bool = False) -> "SparseTensor":
        return self.to(device)

    def device_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseTensor":
        return self.to(tensor.device)

    def cpu(self) -> "SparseTensor":
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> "SparseTensor":
        return self._mapped(lambda x: x.cuda(device, non_blocking))

    def pin_memory(self) -> "SparseTensor":
        return self._mapped(Tensor.pin_memory)

    def share_memory_(self) -> "SparseTensor":
        return self._mapped(Tensor.share_memory_)

    def is_pinned(self) -> bool:
        return self.storage.col().is_pinned()

    def is_shared(self) -> bool:
        return self.storage.col().is_shared()

    def requires_grad_(self, requires_grad: bool = True, dtype: Any = None) -> Any:
        if requires_grad or self.has_value():
            self.set_value_(self.values_or_ones(dtype).requires_grad_(requires_grad))
        return self

    def fill_value_(self, fill_value: float, dtype: Any = None) -> Any:
        return self.set_value_(self.fill_value(fill_value, dtype).storage.value())

    def fill_cache_(self) -> Any:
        self.storage.fill_cache_()
        return self

    def clear_cache_(self) -> Any:
        self.storage.clear_cache_()
        return self

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> "SparseTensor":
        return self.from_storage(self.storage.sparse_resize(sparse_sizes))

    def sparse_reshape(self, num_rows: int, num_cols: int) -> "SparseTensor":
        return self.from_storage(self.storage.sparse_reshape(num_rows, num_cols))

    def coalesce(self, reduce: str = "sum") -> "SparseTensor":
        return self.from_storage(self.storage.coalesce(reduce))

    def to_symmetric(self, reduce: str = "sum") -> "SparseTensor":
        (row, col, value), size = self.coo(), max(self.sparse_sizes())
        value = value if value is None else torch.cat([value, value])
        return SparseTensor(torch.cat([row, col]), None, torch.cat([col, row]), value, (size, size)).coalesce(reduce)

    # Questions.

    def dtype(self) -> torch.dtype:
        value = self.storage.value()
        return torch.float32 if value is None else value.dtype

    def is_floating_point(self) -> bool:
        return self.dtype().is_floating_point

    def numel(self) -> int:
        return self.values_or_ones().numel()

    def density(self) -> float:
        return self.nnz() / max(self.size(0) * self.size(1), 1)

    def sparsity(self) -> float:
        return 1 - self.density()

    def is_coalesced(self) -> bool:
        return self.storage.is_coalesced()

    def is_quadratic(self) -> bool:
        return self.size(0) == self.size(1)

    def is_symmetric(self) -> bool:
        return self == self.t()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SparseTensor) or (self.sizes(), self.has_value()) != (
            other.sizes(),
            other.has_value(),
        ):
            return False
        return all(a is None or torch.equal(a, b) for a, b in zip(self.coo(), other.coo()))  # type: ignore[arg-type]

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        parts = "".join(f"{name}={x}, " for name, x in zip(("row", "col", "val"), self.coo()) if x is not None)
        return f"SparseTensor({parts}size={tuple(self.sizes())}, nnz={self.nnz()}, density={self.density():.2%})"

    def __getitem__(self, index: Any) -> Any:
        items, matrix, dim = index if isinstance(index, tuple) else (index,), self, 0
        for at, item in enumerate(items):
            if item is Ellipsis:
                dim = self.dim() - (len(items) - at)
            elif isinstance(item, int | np.integer):
                matrix = matrix.select(dim, item)
            elif isinstance(item, slice) and item.step in (None, 1):
                kept = range(matrix.size(dim))[item]
                matrix = matrix.narrow(dim, kept.start, len(kept))
            else:
                item = torch.as_tensor(range(matrix.size(dim))[item] if isinstance(item, slice) else item)
                item = item.to(self.device()).flatten()
                matrix = matrix.masked_select(dim, item) if item.dtype is torch.bool else matrix.index_select(dim, item)
            dim += 1
        return matrix


class SparseTensor(Unscripted):
    """A sparse matrix whose entries are sorted by row and then by column. Duplicates stay, and add up in products."""

    def __init__(
        self,
        row: Tensor | None = None,
        rowptr: Tensor | None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: Sizes = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        caches = None, None, None, None, None  # TorchScript knows no defaults of a constructor
        self.storage = SparseStorage(row, rowptr, col, value, sparse_sizes, *caches, is_sorted, trust_data)

    @classmethod
    def from_storage(cls, storage: SparseStorage) -> "SparseTensor":
        matrix = SparseTensor(storage.row(), None, storage.col(), None, storage.sparse_sizes(), True, True)
        matrix.storage = storage.set_value(storage.value(), None)
        return matrix

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        sparse_sizes: Sizes = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> "SparseTensor":
        return SparseTensor(edge_index[0], None, edge_index[1], edge_attr, sparse_sizes, is_sorted, trust_data)

    @classmethod
    def from_dense(cls, mat: Tensor, has_value: bool = True) -> "SparseTensor":
        row, col = (mat != 0).unsqueeze(-1).flatten(2).any(2).nonzero().t().contiguous().unbind()
        return SparseTensor(
            row, None, col, mat[row, col] if has_value else None, (mat.size(0), mat.size(1)), True, True
        )

    def coo(self) -> Entries:
        return self.storage.row(), self.storage.col(), self.storage.value()

    def csr(self) -> Entries:
        return self.storage.rowptr(), self.storage.col(), self.storage.value()

    def has_value(self) -> bool:
        return self.storage.value() is not None

    def values_or_ones(self, dtype: DType = None) -> Tensor:
        value = self.storage.value()
        return torch.ones(self.nnz(), dtype=dtype, device=self.device()) if value is None else value

    def set_value_(self, value: Tensor | None, layout: str | None = None) -> "SparseTensor":
        self.storage.set_value_(value, layout)
        return self

    def set_value(self, value: Tensor | None, layout: str | None = None) -> "SparseTensor":
        return self.from_storage(self.storage).set_value_(value, layout)

    def fill_value(self, fill_value: float, dtype: DType = None) -> "SparseTensor":
        return self.set_value(torch.full((self.nnz(),), fill_value, dtype=dtype, device=self.device()), None)

    def sparse_sizes(self) -> tuple[int, int]:
        return self.storage.sparse_sizes()

    def sparse_size(self, dim: int) -> int:
        return list(self.sparse_sizes())[dim]

    def sizes(self) -> list[int]:
        value, sizes = self.storage.value(), list(self.sparse_sizes())
        return sizes if value is None else sizes + list(value.shape[1:])

    def size(self, dim: int) -> int:
        return self.sizes()[dim]

    def dim(self) -> int:
        return len(self.sizes())

    def nnz(self) -> int:
        return self.storage.col().numel()

    def device(self) -> torch.device:
        return self.storage.col().device

    def is_cuda(self) -> bool:
        return self.storage.col().is_cuda

    def requires_grad(self) -> bool:
        value = self.storage.value()
        return value is not None and value.requires_grad

    def to_dense(self, dtype: DType = None) -> Tensor:
        value = self.values_or_ones(dtype)
        return value.new_zeros(self.sizes()).index_put_([self.storage.row(), self.storage.col()], value)

    def to_torch_sparse_csr_tensor(self, dtype: DType = None) -> Tensor:
        return torch.sparse_csr_tensor(
            self.storage.rowptr(), self.storage.col(), self.values_or_ones(dtype), self.sizes()
        )
