"""Reductions of the runs between pointers, along the pointers' last axis."""

import torch
from torch import Tensor

from .._axes import broadcast
from .._internals import is_scripting
from . import _groups, _host
from ._segment_coo import gather_coo


def _runs(indptr: Tensor, length: int) -> Tensor:
    """Each position's run. Those before the first pointer or from the last on share one more, spare run."""
    positions = torch.arange(length, device=indptr.device).expand(list(indptr.shape[:-1]) + [length])  # noqa: RUF005
    runs = torch.searchsorted(indptr.contiguous(), positions.contiguous(), right=True) - 1
    return runs.masked_fill(runs < 0, _run_count(indptr))


def _run_count(indptr: Tensor) -> int:
    return max(indptr.size(-1) - 1, 0)


def _without_spare(result: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    result = result.narrow(indptr.dim() - 1, 0, _run_count(indptr))
    return result.contiguous() if out is None else out.copy_(result)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduces `src` between each pointer and the next, as `segment_coo` would. `out` is overwritten.

    The pointers must not decrease. They need not start at 0, or reach the end.
    """
    if not is_scripting():
        found = _host.reduce(src, indptr, 0, None, reduce, False, True)
        if found is not None:
            return found[0] if out is None else out.copy_(found[0])
    dim = indptr.dim() - 1
    runs = _runs(indptr, src.size(dim))
    result = _groups.reduce_by_name(src, runs, dim, None, _run_count(indptr) + 1, reduce, "trunc")
    return _without_spare(result, indptr, out)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with a sum."""
    return segment_csr(src, indptr, out, "sum")


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with a mean."""
    return segment_csr(src, indptr, out, "mean")


def _extreme(src: Tensor, indptr: Tensor, out: Tensor | None, how: str) -> tuple[Tensor, Tensor]:
    if not is_scripting():
        found = None if out is not None else _host.reduce(src, indptr, 0, None, how, True, True)
        if found is not None:
            return found
    dim = indptr.dim() - 1
    values, arg = _groups.extreme(src, _runs(indptr, src.size(dim)), dim, None, _run_count(indptr) + 1, how)
    return _without_spare(values, indptr, out), _without_spare(arg, indptr, None)


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`scatter_min` for runs."""
    return _extreme(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`scatter_max` for runs."""
    return _extreme(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each run's row of `src` for its members. Positions in no run keep `out`'s value, or are 0."""
    dim = indptr.dim() - 1
    if dim == 0 and out is None and indptr.size(0) == src.size(0) + 1 and int(indptr[0]) == 0:
        return src.index_select(0, torch.repeat_interleave(indptr.diff()))
    length = 0
    if out is not None:
        length = out.size(dim)
    elif src.numel() > 0:
        length = int(indptr.flatten()[-1])
    runs = _runs(indptr, length)
    spare = src.new_zeros(_groups.result_shape(src, runs, dim, None, 1))
    rows = gather_coo(torch.cat([src, spare], dim), runs)
    if out is None:
        return rows
    return out.copy_(torch.where(broadcast(runs == _run_count(indptr), out, dim), out, rows))
