"""Lays an index along one axis of the values that it scatters. TorchScript compiles these functions."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` with the shape of `other`. A 1-D `src` lies along `dim`; any other gains trailing axes."""
    leading = axis_of(other, dim) if src.dim() == 1 else 0
    shape = [1] * leading + list(src.shape)
    return src.view(shape + [1] * (other.dim() - len(shape))).expand(other.shape)


def axis_of(src: Tensor, dim: int) -> int:
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dim is {dim}; expected an axis of src, which has {src.dim()}")
    return dim + src.dim() if dim < 0 else dim
