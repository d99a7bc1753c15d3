"""The core's matrix products. On the host, tall ones have a kernel, and large batched ones get huge pages."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gnnops._backends.cpu import pages
from gnnops.adapters.torch import _maps, _modes

#: From this many bytes on, glibc maps new pages for every array rather than reuse freed ones.
#: Faulting in small ones takes longer than the product.
_ALWAYS_FRESH = 2**25


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. Compilers, transforms and autocast see PyTorch's own product."""
    if a.ndim == b.ndim == 2:
        return _maps.matmul(a, b)
    if not (a.is_cpu and a.ndim == 3 and _modes.is_direct((a, b))) or torch.is_autocast_enabled("cpu"):
        return a @ b
    result_bytes = len(a) * a.shape[1] * b.shape[2] * a.itemsize
    return _Product.apply(a, b) if max(a.nbytes, b.nbytes, result_bytes) >= _ALWAYS_FRESH else a @ b


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None)
        out = a.new_empty((len(a), a.shape[1], b.shape[2]))
        pages.ask_for_huge(out.data_ptr(), out.nbytes)
        return torch.bmm(a, b, out=out)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        return None if b is None else matmul(g, b.mT), None if a is None else matmul(a.mT, g)
