"""`torch_sparse.matmul`, whose `spmm` and `spspmm` take matrices, unlike the package's."""

import functools

from torch import Tensor

from ._arithmetic import matmul, on_kernels
from ._tensor import SparseTensor

spmm = spmm_sum = spmm_add = spspmm = spspmm_sum = spspmm_add = matmul
spmm_mean = functools.partial(matmul, reduce="mean")


def _with_winners(src: SparseTensor, other: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """And the entries that won, with `nnz` for an empty row."""
    values, winners = (x.movedim(0, -2) for x in on_kernels(src, other.movedim(-2, 0), reduce, True))
    return values, winners.long().masked_fill(winners < 0, src.nnz())


spmm_min, spmm_max = (functools.partial(_with_winners, reduce=reduce) for reduce in ("min", "max"))
