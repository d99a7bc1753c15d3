"""Rules for the products that need no lazy tensor: by a sparse matrix, and of many rows by a parameter."""

from typing import Any

import torch
from torch import Tensor

from gnnops import Graph, spmm

from ... import _internals, _maps, _modes
from ..._edges.index import graph_of_rows
from .. import _state
from .._index import end_by
from .._rules import name_of, require
from ._arithmetic import ordinary


def sparse_product(func: Any, matrix: Any, other: Any, reduce: str | None = None) -> Tensor:
    """`matrix @ other` by `spmm`, with an edge for each entry of the matrix."""
    require(matrix.layout in (torch.sparse_coo, torch.sparse_csr) and matrix.ndim == matrix.sparse_dim() == 2)
    is_csr, x, scope = matrix.layout is torch.sparse_csr, ordinary(other), _state.scope()
    require(reduce is None or (reduce in ("sum", "mean") and is_csr))
    is_learned = matrix.requires_grad and torch.is_grad_enabled()
    require(not is_learned or name_of(func) == "_sparse_mm")  # the other functions give the matrix a dense gradient
    require(not torch.is_autocast_enabled(matrix.device.type))
    require(x.ndim == 2 and (len(x), x.dtype, x.device) == (matrix.shape[1], matrix.dtype, matrix.device))
    require(x.is_floating_point() and x.element_size() > 1 and x.device.type in ("cpu", "cuda"))
    entries = _internals.entry_count(matrix)
    scope.note_table(x)
    scope.note_gather(entries, len(x))
    require(len(x) and scope.is_worth_it(entries, *x.shape))
    matrix = matrix.coalesce() if is_learned and not is_csr else matrix  # or else its values would have no gradient
    values = matrix.values() if is_csr or is_learned else _internals.coo_values(matrix)
    graph = _graph_of(matrix)
    scope.launches, scope.has_kernels = scope.launches + 1, True
    return spmm(graph, x, values, reduce=reduce or "sum")


def _graph_of(matrix: Tensor) -> Graph:
    num_dst, num_src = matrix.shape
    if matrix.layout is torch.sparse_csr:
        return graph_of_rows(matrix.crow_indices(), matrix.col_indices(), num_src, None)
    dst, src = map(end_by, _internals.coo_indices(matrix), matrix.shape)
    return dst.by.graph_from(src.by, num_src, num_dst)


def dense_product(x: Any, matrix: Any) -> Tensor:
    """`x @ matrix` by the host's kernel, for many rows and a parameter."""
    _require_kernel(x, matrix)
    if x.ndim == 2:
        return _maps.matmul(x, matrix)
    require(x.is_contiguous() and _maps.may_serve(x.flatten(0, -2)))
    return _maps.linear(x, matrix.T)


def added_product(func: Any, input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`addmm` by the host's kernel.

    With a factor of 0, PyTorch ignores even NaN in its term, yet gives its tensors gradients. That is declined, unless
    the term is `mat1` again, as in GCNII.
    """
    require(all(type(factor) in (int, float) for factor in (alpha, beta)) and alpha and (beta or input is mat1))
    _require_kernel(mat1, mat2)
    require(_maps.may_serve(mat1) and ordinary(input).dtype == mat1.dtype == mat2.dtype and input.is_cpu)
    require(input.shape in ((mat1.shape[0], mat2.shape[1]), mat2.shape[1:]))
    product = _maps.matmul(mat1, mat2 if alpha == 1 else alpha * mat2)
    return product.add_(ordinary(input), alpha=beta) if beta else product


def gru_cell(func: Any, input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Tensor:
    """A GRU cell, as in gated networks and AttentiveFP, with its linear maps on the host's kernel."""
    _require_kernel(input, w_ih)
    require(_maps.may_serve(input) and _maps.may_serve(hx) and _maps.is_learned(w_hh) and w_hh.ndim == 2)
    require(hx.shape[0] == input.shape[0] and 3 * hx.shape[1] == w_ih.shape[0] == w_hh.shape[0])
    require(all(bias is None or bias.shape == w_ih.shape[:1] for bias in (b_ih, b_hh)))
    gates, new = slice(2 * hx.shape[1]), slice(2 * hx.shape[1], None)

    def rows(parameter: Tensor | None, part: slice) -> Any:
        return None if parameter is None else parameter[part]

    biases = [bias[gates] for bias in (b_ih, b_hh) if bias is not None]
    both = _maps.sum_of_maps(sum(biases[1:], biases[0]) if biases else None, input, w_ih[gates], hx, w_hh[gates])
    reset, update = both.sigmoid().chunk(2, 1)
    of_input, of_state = _maps.linear(input, w_ih[new], rows(b_ih, new)), _maps.linear(hx, w_hh[new], rows(b_hh, new))
    candidate = torch.addcmul(of_input, reset, of_state).tanh()
    return torch.addcmul(candidate, update, hx - candidate)


def _require_kernel(x: Any, matrix: Any) -> None:
    require(_maps.is_learned(matrix) and x.ndim >= matrix.ndim == 2)
    require(_modes.is_plain(x))  # PyG's EdgeIndex has a product of its own
    require(_state.scope().takes_product(x, matrix))
