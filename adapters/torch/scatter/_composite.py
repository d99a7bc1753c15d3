"""Functions that take several passes over each group."""

import torch
from torch import Tensor

from . import _groups


def _centred(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> tuple[Tensor, Tensor]:
    """`src` less its group's maximum, so that no exponential overflows; and the maxima."""
    if not src.is_floating_point():
        raise ValueError("src holds integers; expected floating point")
    maxima = _groups.extreme(src.detach(), index, dim, None, dim_size, "max", False)[0]
    return src - _groups.spread(maxima, index, src, dim), maxima


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax within each group. A group of nothing but -inf gives NaN."""
    centred, maxima = _centred(src, index, dim, dim_size)
    weights = centred.exp()
    return weights / _groups.spread(_groups.add(weights, index, dim, None, maxima.size(dim)), index, src, dim)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of the softmax, with `eps` added to each group's sum."""
    centred, maxima = _centred(src, index, dim, dim_size)
    sums = _groups.add(centred.exp(), index, dim, None, maxima.size(dim))
    return centred - _groups.spread((sums + eps).log(), index, src, dim)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials, `out` included. An empty group gives 0, or keeps `out`."""
    centred, maxima = _centred(src, index, dim, dim_size if out is None else out.size(dim))
    weights = centred.masked_fill(centred != centred, float("-inf")).exp()
    sums = _groups.add(weights, index, dim, None, maxima.size(dim))
    empty = (sums == 0) & maxima.isfinite()
    result = (sums.masked_fill(empty, 1) + eps).log() + maxima
    if out is None:
        return result.masked_fill(empty, 0)
    before = out.clone()
    return out.copy_(torch.where(empty, before, torch.logaddexp(before, result)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation; 0 for one element or none. The summed squares are added to `out`."""
    sums = _groups.add(src, index, dim, None, dim_size if out is None else out.size(dim))
    sizes = _groups.count(src, index, dim, sums.size(dim))
    deviations = src - _groups.spread(sums / sizes, index, src, dim)
    squares = _groups.add(deviations * deviations, index, dim, out, sums.size(dim))
    divisor = (sizes - int(unbiased)).clamp(min=1).to(torch.promote_types(squares.dtype, torch.float32)) + 1e-6
    return (squares / divisor).sqrt().to(squares.dtype)
