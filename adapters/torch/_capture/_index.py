"""The indices of gathers and scatters."""

from typing import Any

import torch
from torch import Tensor

from .._edges.index import Index

__all__ = ["Index", "as_vector"]


def as_vector(index: Any, axis: int = 0) -> Tensor | None:
    """`index` as a plain 1-D tensor, if it is one of integers that varies along `axis` alone."""
    if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32) or not index.dim():
        return None
    if hasattr(index, "as_tensor"):  # PyG's Index
        index = index.as_tensor()
    if type(index) is not Tensor or not index.numel():
        return None
    if index.dim() == 1:
        return index
    first = index[tuple(slice(None) if other == axis else slice(1) for other in range(index.dim()))]
    steps = enumerate(zip(index.shape, index.stride()))
    expanded = all(other == axis or size == 1 or stride == 0 for other, (size, stride) in steps)
    if expanded or torch.equal(index, first.expand_as(index)):  # one made by `repeat` has to be read
        return first.view(-1) if first.is_contiguous() else first.squeeze()
    return None
