"""Functions that choose, move or add a matrix's entries."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._extensions import graphs, samplers
from ._storage import is_by_column
from ._tensor import SparseTensor


def _kept(
    src: SparseTensor, kept: Tensor, row: Tensor, col: Tensor, rows: int, columns: int, is_sorted: bool
) -> SparseTensor:
    """The values of the entries `kept`, at new places."""
    value = src.storage.value()
    return SparseTensor(
        row, None, col, value if value is None else value.index_select(0, kept), (rows, columns), is_sorted, True
    )


def t(src: SparseTensor) -> SparseTensor:
    own, order = src.storage, src.storage.csr2csc()
    return _kept(src, order, own.col()[order], own.row()[order], src.size(1), src.size(0), True)


def masked_select_nnz(src: SparseTensor, mask: Tensor, layout: str | None = None) -> SparseTensor:
    kept = (mask[src.storage.csc2csr()] if is_by_column(layout) else mask).nonzero().flatten()
    return _kept(src, kept, src.storage.row()[kept], src.storage.col()[kept], src.size(0), src.size(1), True)


def index_select_nnz(src: SparseTensor, idx: Tensor, layout: str | None = None) -> SparseTensor:
    kept = src.storage.csr2csc()[idx] if is_by_column(layout) else idx
    return _kept(src, kept, src.storage.row()[kept], src.storage.col()[kept], src.size(0), src.size(1), False)


def index_select(src: SparseTensor, dim: int, idx: Tensor) -> SparseTensor:
    """Rows, columns or parts of the values, which may repeat."""
    dim, own = range(src.dim())[dim], src.storage
    if dim > 1:
        return src.set_value(src.values_or_ones().index_select(dim - 1, idx))
    pointers, counts = (own.colptr(), own.colcount()[idx]) if dim else (own.rowptr(), own.rowcount()[idx])
    place = torch.repeat_interleave(counts)
    kept = torch.arange(len(place), device=place.device) + (pointers[:-1][idx] - counts.cumsum(0) + counts)[place]
    if dim == 0:
        return _kept(src, kept, place, own.col()[kept], len(idx), src.size(1), True)
    kept = own.csr2csc()[kept]
    return _kept(src, kept, own.row()[kept], place, src.size(0), len(idx), False)


def masked_select(src: SparseTensor, dim: int, mask: Tensor) -> SparseTensor:
    return index_select(src, dim, mask.nonzero().flatten())


def narrow(src: SparseTensor, dim: int, start: int, length: int) -> SparseTensor:
    start = int(start) + src.size(dim) * (start < 0)
    if range(src.dim())[dim] != 1:
        return index_select(src, dim, torch.arange(start, start + length, device=src.device()))
    row, col, _ = src.coo()
    kept = ((col >= start) & (col < start + length)).nonzero().flatten()
    return _kept(src, kept, row[kept], col[kept] - start, src.size(0), int(length), True)


def select(src: SparseTensor, dim: int, idx: int) -> SparseTensor:
    return narrow(src, dim, idx, 1)


def permute(src: SparseTensor, perm: Tensor) -> SparseTensor:
    return index_select(index_select(src, 0, perm), 1, perm)


def cat(tensors: Sequence[SparseTensor], dim: Any) -> SparseTensor:
    """Along rows, columns or an axis of the values; with `dim=(0, 1)`, along the diagonal."""
    dims = [range(tensors[0].dim())[axis] for axis in (dim if isinstance(dim, tuple | list) else [dim])]
    if dims[0] > 1:
        return tensors[0].set_value(torch.cat([matrix.values_or_ones() for matrix in tensors], dims[0] - 1))
    ends, sizes = [], []
    for axis in (0, 1):
        parts, size = [], 0
        for matrix in tensors:
            parts.append(matrix.coo()[axis] + size if axis in dims else matrix.coo()[axis])  # type: ignore[operator]
            size = size + matrix.size(axis) if axis in dims else max(size, matrix.size(axis))
        ends.append(torch.cat(parts))  # type: ignore[arg-type]
        sizes.append(size)
    value = torch.cat([m.values_or_ones() for m in tensors]) if all(m.has_value() for m in tensors) else None
    return SparseTensor(ends[0], None, ends[1], value, (sizes[0], sizes[1]), 0 in dims, True)


def remove_diag(src: SparseTensor, k: int = 0) -> SparseTensor:
    return masked_select_nnz(src, src.storage.row() + k != src.storage.col())


def set_diag(src: SparseTensor, values: Tensor | None = None, k: int = 0) -> SparseTensor:
    """Replaces diagonal `k` by `values`, or by ones. A matrix without values stays so."""
    row, col, value = remove_diag(src, k).coo()
    first = max(-k, 0)
    diagonal = torch.arange(first, max(min(src.size(0), src.size(1) - k), first), device=row.device)
    # Both lists are sorted, so each entry's place follows from how many of the other list come before it.
    earlier = (row - first + (col > row + k)).clamp(0, len(diagonal))
    old = torch.arange(len(row), device=row.device) + earlier
    new = diagonal - first + earlier.bincount(minlength=len(diagonal) + 1).cumsum(0)[:-1]
    places = torch.cat([old, new])
    row, col = _placed(places, row, diagonal), _placed(places, col, diagonal + k)
    if value is not None:
        ones = value.new_ones([len(diagonal)] + src.sizes()[2:])  # noqa: RUF005  (TorchScript has no unpacking)
        value = _placed(places, value, ones if values is None else ones * values.to(value.dtype))
    return SparseTensor(row, None, col, value, src.sparse_sizes(), True, True)


def _placed(places: Tensor, old: Tensor, new: Tensor) -> Tensor:
    both = torch.cat([old, new])
    return torch.empty_like(both).index_copy_(0, places, both)


def fill_diag(src: SparseTensor, fill_value: float, k: int = 0) -> SparseTensor:
    return set_diag(src, torch.full([1], fill_value, dtype=src.values_or_ones().dtype, device=src.device()), k)


def get_diag(src: SparseTensor) -> Tensor:
    diagonal = masked_select_nnz(src, src.storage.row() == src.storage.col())
    value = diagonal.values_or_ones()
    return value.new_zeros(min(src.sparse_sizes()), *value.shape[1:]).index_put_((diagonal.storage.row(),), value)


def saint_subgraph(src: SparseTensor, node_idx: Tensor) -> tuple[SparseTensor, Tensor]:
    """The entries between these nodes, and their positions in `src`."""
    (row, col, _), count = src.coo(), len(node_idx)
    numbered = SparseTensor(row, src.storage.rowptr(), col, None, src.sparse_sizes(), True, True)
    row, col, kept = index_select(numbered.set_value_(torch.arange(len(col), device=col.device)), 0, node_idx).coo()
    assert kept is not None
    col = col.new_full((src.size(1),), -1).index_put_((node_idx,), torch.arange(count, device=col.device))[col]
    inside = col >= 0
    return _kept(src, kept[inside], row[inside], col[inside], count, count, True), kept[inside]


def sample(src: SparseTensor, num_neighbors: int, subset: Tensor | None = None) -> Tensor:
    """Columns of each row, drawn with replacement."""
    rows = slice(None) if subset is None else subset
    firsts, counts = src.storage.rowptr()[:-1][rows, None], src.storage.rowcount()[rows, None]
    draws = torch.randint(2**31 - 1, (len(firsts), num_neighbors), device=firsts.device)
    return src.storage.col()[firsts + draws % counts.clamp(min=1)]


def sample_adj(
    src: SparseTensor, subset: Tensor, num_neighbors: int, replace: bool = False
) -> tuple[SparseTensor, Tensor]:
    """Entries of the rows `subset`, with their columns renumbered; and the old number of each column."""
    rowptr, col, _ = src.csr()
    row, col, nodes, kept, *_ = samplers.neighbor_sample(rowptr, col, subset, [num_neighbors], replace=replace)
    return _kept(src, kept, row, col, len(subset), len(nodes), False), nodes


def random_walk(src: SparseTensor, start: Tensor, walk_length: int) -> Tensor:
    return graphs.walk(src.storage.rowptr(), src.storage.col(), start, walk_length, 1.0, 1.0)[0]


def partition(
    src: SparseTensor,
    num_parts: int,
    recursive: bool = False,
    weighted: bool = False,
    node_weight: Tensor | None = None,
    balance_edge: bool = False,
) -> tuple[SparseTensor, Tensor, Tensor]:
    """The matrix in the order of METIS's parts, where each part starts, and that order."""
    rowptr, col, value = src.csr()
    node_weight = src.storage.colcount() if balance_edge else node_weight
    parts, order = graphs.metis(rowptr, col, num_parts, node_weight, value if weighted else None, recursive).sort(
        stable=True
    )
    return permute(src, order), graphs.ind2ptr(parts, num_parts), order


def reverse_cuthill_mckee(src: SparseTensor, is_symmetric: bool | None = None) -> tuple[SparseTensor, Tensor]:
    import scipy.sparse.csgraph

    src = src if is_symmetric or src.is_symmetric() else src.to_symmetric()
    order = torch.tensor(scipy.sparse.csgraph.reverse_cuthill_mckee(src.to_scipy("csr"), True).copy()).long()
    return permute(src, order.to(src.device())), order.to(src.device())
