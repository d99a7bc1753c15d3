"""Products, sums and reductions of a `SparseTensor`. The functions here hide Python's `sum`, `min` and `max`."""

import weakref
from typing import Any

import torch
from torch import Tensor

import gnnops

from .. import _device, _modes
from .._edges import contents
from .._edges.index import graph_of
from .._edges.memos import memo_of, remember
from .._internals import is_scripting, unscripted
from ..scatter import scatter, segment_csr
from ._storage import is_by_column
from ._tensor import SparseTensor

#: From here on it pays to hash constant values, and let the graph keep them in the order of each direction.
_MANY_ENTRIES = 2**17
_EXACT = (torch.int32, torch.int64)


@unscripted
def sparse_product(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    product = torch.sparse.mm(a.to_torch_sparse_coo_tensor(b.dtype()), b.to_torch_sparse_coo_tensor(a.dtype()))
    return SparseTensor.from_torch_sparse_coo_tensor(product, a.has_value() or b.has_value())


def _graph(row: Tensor, col: Tensor, sizes: tuple[int, int]) -> gnnops.Graph:
    """As in torch_sparse, a matrix's indices are not to be changed. So they are hashed only once."""

    def build(validate: bool) -> gnnops.Graph:
        return gnnops.Graph(col, row, sizes, validate=validate)

    if torch.compiler.is_compiling() or not _modes.is_direct((row, col)):
        return build(True)
    return remember(memo_of(col), (weakref.ref(row), sizes), lambda: graph_of((col, row), sizes, build) or build(True))


def on_kernels(src: SparseTensor, x: Tensor, reduce: str, with_winners: bool = False) -> Any:
    """The product with `x`, whose first axis has a row for each column."""
    row, col, value = src.coo()
    graph = _graph(row, col, src.sparse_sizes()[::-1])
    if value is not None and (value.dtype is not torch.float32 or x.dtype in (torch.float64, *_EXACT)):
        value = value.to(x.dtype)
    is_large = value is not None and value.numel() >= _MANY_ENTRIES and not _device.is_on_gpu(value)
    if is_large and value is not None and value.is_floating_point() and contents.is_constant(value):
        graph, value = contents.remember_for([value], graph, lambda: graph.with_weight(value)), None
    return gnnops.spmm(graph, x, value, reduce="sum" if reduce == "add" else reduce, return_arg=with_winners)


def _product(src: SparseTensor, other: Any, reduce: str) -> Any:
    """None for the types that the kernels do not take."""
    if isinstance(other, SparseTensor):
        if reduce not in ("sum", "add"):
            raise NotImplementedError(f"reduce is {reduce!r}; expected a sum for two sparse matrices")
        return sparse_product(src, other)
    if not (other.is_floating_point() or (other.dtype in _EXACT and reduce != "mean")):
        return None
    if other.dim() == 2:
        return on_kernels(src, other, reduce)
    return on_kernels(src, other.movedim(-2, 0), reduce).movedim(0, -2).contiguous()


def matmul(src: SparseTensor, other: Tensor, reduce: str = "sum") -> Tensor:
    """Row `i` reduces `value * other[..., j, :]` over its entries. `other` may also be sparse, outside TorchScript."""
    if not is_scripting():
        product = _product(src, other, reduce)
        if product is not None:
            return product
    row, col, value = src.coo()
    terms = other.index_select(-2, col)
    terms = terms if value is None else terms * value.to(other.dtype).unsqueeze(-1)
    return scatter(terms, row, -2, None, src.size(0), reduce)


def _for_entries(src: SparseTensor, other: Tensor) -> Tensor:
    """A column or a row of factors, as one for each entry."""
    if other.size(0) == src.size(0) and other.size(1) == 1:
        return other.squeeze(1).index_select(0, src.storage.row())
    if other.size(0) == 1 and other.size(1) == src.size(1):
        return other.squeeze(0).index_select(0, src.storage.col())
    raise ValueError(f"other has shape {other.shape}; expected ({src.size(0)}, 1, ...) or (1, {src.size(1)}, ...)")


def _joined(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The entries of both, of which those at one place lie side by side."""
    row, col = torch.cat([a.storage.row(), b.storage.row()]), torch.cat([a.storage.col(), b.storage.col()])
    value = torch.cat([a.values_or_ones(), b.values_or_ones()]) if a.has_value() and b.has_value() else None
    sizes = [a.size(dim) if a.size(dim) > b.size(dim) else b.size(dim) for dim in [0, 1]]
    return SparseTensor(row, None, col, value, (sizes[0], sizes[1]))


def _common(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    if not (a.storage.is_coalesced() and b.storage.is_coalesced() and a.has_value() and b.has_value()):
        raise ValueError("a factor has duplicates or no values; expected coalesced matrices with values")
    both = _joined(a, b)
    row, col, value = both.storage.row(), both.storage.col(), both.values_or_ones()
    pairs = ((row[1:] == row[:-1]) & (col[1:] == col[:-1])).nonzero().flatten()
    return SparseTensor(row[pairs], None, col[pairs], value[pairs] * value[pairs + 1], both.sparse_sizes(), True, True)


def mul_nnz(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    value, other = src.storage.value(), other[src.storage.csc2csr()] if is_by_column(layout) else other
    return src.set_value(other if value is None else value * other.to(value.dtype))


def add_nnz(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    value, other = src.storage.value(), other[src.storage.csc2csr()] if is_by_column(layout) else other
    return src.set_value(other + 1 if value is None else value + other.to(value.dtype))


def mul(src: SparseTensor, other: Tensor | SparseTensor) -> SparseTensor:
    """By a column or a row of factors, or entry by entry with another sparse matrix."""
    return mul_nnz(src, _for_entries(src, other)) if isinstance(other, Tensor) else _common(src, other)


def add(src: SparseTensor, other: Tensor | SparseTensor) -> SparseTensor:
    """Adds a column or a row to the entries, or another sparse matrix."""
    if isinstance(other, Tensor):
        return add_nnz(src, _for_entries(src, other))
    return src.from_storage(_joined(src, other).storage.coalesce())


def _reduced(src: SparseTensor, dim: int, reduce: str) -> Tensor:
    value, dim = src.values_or_ones(), dim + src.dim() if dim < 0 else dim
    if dim == 0:
        return scatter(value, src.storage.col(), 0, None, src.size(1), reduce)
    if dim == 1:
        return segment_csr(value, src.storage.rowptr(), None, reduce)
    zeros = src.storage.col().new_zeros(src.size(dim))
    return scatter(value, zeros, dim - 1, None, 1, reduce).squeeze(dim - 1)


def sum(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.values_or_ones().sum() if dim is None else _reduced(src, dim, "sum")


def mean(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.values_or_ones().mean() if dim is None else _reduced(src, dim, "mean")


def min(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.values_or_ones().min() if dim is None else _reduced(src, dim, "min")


def max(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.values_or_ones().max() if dim is None else _reduced(src, dim, "max")
