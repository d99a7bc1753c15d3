"""torch_sparse's functions of a `[2, E]` index and its values, for a matrix of `m` rows and `n` columns."""

from typing import Any

import torch
from torch import Tensor

from ._arithmetic import matmul, sparse_product
from ._storage import SparseStorage
from ._tensor import SparseTensor

Listed = tuple[Tensor, Tensor | None]


def _matrix(index: Tensor, value: Tensor | None, m: int, n: int) -> SparseTensor:
    return SparseTensor(index[0], None, index[1], value, (m, n))


def _listed(entries: SparseStorage) -> Listed:
    return torch.stack([entries.row(), entries.col()]), entries.value()


def coalesce(index: Tensor, value: Tensor | None, m: int, n: int, op: str = "add") -> Listed:
    return _listed(_matrix(index, value, m, n).storage.coalesce(op))


def transpose(index: Tensor, value: Tensor | None, m: int, n: int, coalesced: bool = True) -> Listed:
    return coalesce(index.flip(0), value, n, m) if coalesced else (index.flip(0), value)


def eye(m: int, dtype: torch.dtype | None = None, device: Any = None) -> Listed:
    return _listed(SparseTensor.eye(m, dtype=dtype, device=device).storage)


def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    matrix = matrix.to(torch.promote_types(matrix.dtype, value.dtype))
    return matmul(SparseTensor(index[0], None, index[1], value, (m, n), True, True), matrix)  # a sum needs no order


def spspmm(
    indexA: Tensor,
    valueA: Tensor | None,
    indexB: Tensor,
    valueB: Tensor | None,
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> Listed:
    a, b = _matrix(indexA, valueA, m, k), _matrix(indexB, valueB, k, n)
    return _listed(sparse_product(a, b).storage)


def spadd(indexA: Tensor, valueA: Tensor, indexB: Tensor, valueB: Tensor, m: int, n: int) -> Listed:
    return coalesce(torch.cat([indexA, indexB], 1), torch.cat([valueA, valueB]), m, n)


def to_torch_sparse(index: Tensor, value: Tensor, m: int, n: int) -> Tensor:
    return torch.sparse_coo_tensor(index, value, (m, n))


def from_torch_sparse(A: Tensor) -> Listed:
    return A.indices().detach(), A.values()


def to_scipy(index: Tensor, value: Tensor, m: int, n: int) -> Any:
    return _matrix(index, value, m, n).to_scipy()


def from_scipy(A: Any) -> Listed:
    return _listed(SparseTensor.from_scipy(A).storage)
