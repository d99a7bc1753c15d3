"""Better spellings, on the host, for the gathers and sums that are not fused.

Inductor adds rows by an index with atomics. Its results then vary between runs, and take up to 30 times as long. It
leaves `scatter_add` to PyTorch, which has neither fault.
"""

from typing import Any

import torch
from torch import Tensor

from ... import _internals, _modes
from ..._axes import broadcast
from ..._compile.gathers import select_rows, suits_scatter_add
from .. import _state
from .._index import as_vector
from .._lazy import Lazy
from .._rules import Declined, axis_of, name_of, require
from ._arithmetic import ordinary
from ._scatters import takes

#: A gather that is not fused runs as `index_select` if it has this many elements.
_FEWEST_SELECTED = 2**15
#: With this many, that saves more time than capturing the call costs.
_MANY_SELECTED = 2**18


def index_add(func: Any, input: Any, dim: Any, index: Any, source: Any) -> Tensor:
    """A compiled `index_add` of stored rows, by `scatter_add`."""
    require(suits_scatter_add(input))
    require(_modes.is_plain(source) or (isinstance(source, Lazy) and source.value is not None))
    axis = axis_of(dim, source.ndim)
    require(as_vector(index) is not None and index.shape == (source.shape[axis],) and takes(input, source, axis))
    add = input.scatter_add_ if name_of(func).endswith("_") else input.scatter_add
    return add(axis, broadcast(index.long(), source, axis), source)


def compiled_gather(table: Any, dim: Any, index: Any, may_wrap: bool = False) -> Tensor:
    """The rows of `table` that `index` names, with a `scatter_add` for their gradient."""
    require(suits_scatter_add(table) and table.requires_grad and isinstance(index, Tensor) and index.ndim)
    require(index.is_cpu and _modes.is_plain(index) and as_vector(index.flatten()) is not None)
    axis, rows = axis_of(dim, table.ndim), index.flatten().long()
    if may_wrap:
        rows = torch.where(rows < 0, rows + table.shape[axis], rows)
    shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
    return _internals.reshape_new(select_rows(table, axis, rows), shape)


def subscript(table: Tensor, dim: int, index: Any) -> Tensor:
    """`table[index]` by `index_select`, which with backward is 3 to 15 times as fast in eager code."""
    scope = _state.scope()
    if scope.is_traced:
        # Otherwise PyTorch's result has another order in memory, on which a `view` may rely.
        require(all(isinstance(x, Tensor) and (x.ndim == 1 or x.is_contiguous()) for x in (table, index)))
        return compiled_gather(table, dim, index, may_wrap=True)
    require(dim == 0 and not scope.is_on_gpu and type(index) is Tensor and index.ndim == 1)
    require(ordinary(table).is_contiguous() and table.dtype in (torch.float32, torch.float64))
    require(table.is_cpu and index.is_cpu and index.dtype is torch.int64)
    elements = index.numel() * table.shape[1:].numel()
    require(elements >= _FEWEST_SELECTED)
    try:
        rows = table.index_select(0, index)
    except (IndexError, RuntimeError):
        raise Declined from None  # an index counts from the end, or PyTorch has its own error for it
    scope.has_selected |= rows.requires_grad and elements >= _MANY_SELECTED
    return rows
