"""A gather whose gradient repeats in compiled code too."""

from typing import Any

from torch import Tensor

from .. import _modes
from .._axes import broadcast


def select_rows(table: Tensor, axis: int, index: Tensor) -> Tensor:
    """`index_select`. On the host, Inductor adds its gradient with atomics, but leaves that of `gather` to PyTorch."""
    if not (suits_scatter_add(table) and table.requires_grad):
        return table.index_select(axis, index)
    like = table.new_empty(()).expand(*table.shape[:axis], index.shape[0], *table.shape[axis + 1 :])
    # Autograd saves the table, to which the user may still write. The compiler drops the copy.
    return table.clone().gather(axis, broadcast(index.long(), like, axis))


def suits_scatter_add(x: Any) -> bool:
    """Whether compiled code should add to `x` by `scatter_add`. On one thread, Inductor would add halves as halves."""
    return _modes.is_compiled_for_host(x) and x.element_size() > 2
