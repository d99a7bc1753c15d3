"""The calls that run on gnnops. Each gives None where PyTorch's operations are as fast, or the only way."""

import torch
from torch import Tensor

import gnnops

from .. import _capture, _device, _modes

_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_LEAST_SIZE = 2**20  # elements
_LEAST_WIDTH = 8  # PyTorch adds narrower rows faster than they can be sorted


def _vector(src: Tensor, index: Tensor, dim: int, least_width: int) -> Tensor | None:
    """The index as one group for each slice of `src`, if a kernel should take this call."""
    if torch.compiler.is_compiling() or src.dtype not in _TYPES or not src.numel():
        return None
    is_large = src.numel() >= max(_LEAST_SIZE, least_width * src.shape[dim])
    if not (is_large or torch.are_deterministic_algorithms_enabled()) or _capture.obstacle():
        return None
    if not _modes.is_unobserved() or _device.is_capturing():
        return None
    if src.device.type not in ("cpu", "cuda") or _capture.is_fusable(src):
        return None
    return _capture.as_vector(index, dim)


def sums(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor | None:
    """Each group's sum. `index` has the shape of `src`."""
    if _device.is_on_gpu(src) and not torch.are_deterministic_algorithms_enabled():
        return None  # PyTorch's sum is one atomic launch, and a sort takes several and a wait
    vector = _vector(src, index, dim, _LEAST_WIDTH)
    return None if vector is None else gnnops.scatter(src.movedim(dim, 0), vector, size).movedim(0, dim)


def extremes(src: Tensor, index: Tensor, dim: int, size: int, how: str, with_arg: bool) -> tuple[Tensor, Tensor] | None:
    """Each group's max or min and its first position, which is negative in an empty group."""
    if not torch.compiler.is_dynamo_compiling() and _capture.is_fusable(src):
        return _capture.winners(src, index, dim, size, how, with_arg)
    vector = _vector(src, index, dim, 1)
    if vector is None:
        return None
    values, arg = gnnops.scatter(src.movedim(dim, 0), vector, size, reduce=how, return_arg=True)
    return values.movedim(0, dim), arg.movedim(0, dim).long()
