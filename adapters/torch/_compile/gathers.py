"""A gather whose gradient repeats in compiled code too."""

from torch import Tensor

from .. import _modes
from .._axes import broadcast


def select_rows(table: Tensor, axis: int, index: Tensor) -> Tensor:
    """`index_select`. On the host, Inductor adds its gradient with atomics, but leaves that of `gather` to PyTorch."""
    if not (_modes.is_compiled_for_host(table) and table.requires_grad):
        return table.index_select(axis, index)
    like = table.new_empty(()).expand(*table.shape[:axis], index.shape[0], *table.shape[axis + 1 :])
    return table.gather(axis, broadcast(index.long(), like, axis))
