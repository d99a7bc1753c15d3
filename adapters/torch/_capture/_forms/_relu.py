"""ReLU in compiled code on the host. Inductor would store a mask for its gradient, at 15 times the cost of ReLU."""

from typing import Any

import torch
from torch import Tensor

from ... import _modes


class _Rectified(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = x.relu()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (result,) = ctx.saved_tensors
        # The sign changes nothing. It makes the comparison read the gradient, so that forward cannot make it.
        return gradient.masked_fill(result.copysign(gradient.detach()) == 0, 0)


def relu(x: Tensor) -> Tensor:
    return _Rectified.apply(x) if _modes.is_compiled_for_host(x) and x.requires_grad else x.relu()
