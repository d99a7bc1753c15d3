"""Linear maps of the nodes' features on the host: several maps and their bias are added in one pass over the rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gnnops._backends.cpu import linear as kernels
from gnnops._backends.selection import host
from gnnops.adapters.torch import _device, _internals, _modes

#: With fewer rows, the call's Python costs more than the kernel saves.
LEAST_ROWS = 1024
#: A larger weight leaves the second cache, and needs the blocking of a BLAS.
_MOST_ENTRIES = 2**18


def mapped(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`network(x)`, whose calls of `functional.linear` run on the kernel where they can."""
    if not may_serve(x):
        return network(x)
    with _OnKernel():
        return network(x)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, on the kernel where it can."""
    out = sum_of_maps(bias, input, weight) if may_serve(input) else None
    return functional.linear(input, weight, bias) if out is None else out


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for matrices, on the kernel if `a` is tall, or if the sum runs over the rows of two tall arrays."""
    if may_serve(a) and (out := sum_of_maps(None, a, b.T)) is not None:
        return out
    is_recorded = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if is_recorded or not (may_serve(b) and _is_readable(a)):
        return a @ b
    fits = a.shape[1] == len(b) and len(a) * b.shape[1] <= _MOST_ENTRIES
    return _weight_gradient(b, a.T.contiguous(), None) if fits else a @ b


class _OnKernel(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return linear(*args) if func is functional.linear and not kwargs else func(*args, **kwargs or {})


def may_serve(x: Any) -> bool:
    """Whether `x`, and PyTorch's present state, allow `sum_of_maps`."""
    if torch.compiler.is_compiling() or not _modes.allows_shortcuts() or type(x) not in _modes.ORDINARY:
        return False
    if x.is_nested or x.dim() != 2 or x.shape[0] < LEAST_ROWS or not _is_readable(x):
        return False
    if torch.is_autocast_enabled("cpu") or any(map(_may_change_products, _internals.function_modes())):
        return False
    return _device.name_of(x.device) == "cpu" and host().name == "cpu" and kernels.is_fast()


def sum_of_maps(bias: Tensor | None, *operands: Tensor) -> Tensor | None:
    """`bias + x @ weight.T`, summed over `operands`: an `x` that `may_serve`, its weight, and any more such pairs.

    Gives None for operands that the kernel cannot take, among them those that PyTorch would refuse.
    """
    rows, width = operands[0].shape[0], operands[1].shape[:1]
    if bias is not None and not (_is_readable(bias) and bias.shape == width):
        return None
    for x, weight in _pairs(operands):
        if not (_is_readable(x) and _is_readable(weight) and weight.dim() == 2 and weight.numel() <= _MOST_ENTRIES):
            return None
        if x.shape != (rows, weight.shape[1]) or weight.shape[:1] != width:
            return None
    return _record(bias, *operands)


def _may_change_products(mode: Any) -> bool:
    """Whether a `TorchFunctionMode` is neither one of ours nor that of `torch.set_default_device`."""
    return not type(mode).__module__.startswith(("gnnops.", "torch.utils._device"))


def _is_readable(x: Any) -> bool:
    if type(x) not in _modes.ORDINARY or x.dtype is not torch.float32 or not x.is_cpu:
        return False
    if x.layout is not torch.strided or x.is_nested or x.is_neg():
        return False
    return _internals.has_storage(x) and x.data_ptr() != 0


def _pairs(operands: Any) -> list[tuple[Any, Any]]:
    return list(zip(operands[::2], operands[1::2]))


def _map_rows(pairs: list[tuple[Tensor, Tensor]], bias: Tensor | None, axis: int) -> Tensor:
    """Each `x` meets this axis of its weight."""
    compact = [x.contiguous() for x, _ in pairs]
    terms = [
        kernels.term(x.data_ptr(), weight.data_ptr(), x.shape[1], weight.stride(axis), weight.stride(1 - axis))
        for x, (_, weight) in zip(compact, pairs)
    ]
    bias = None if bias is None else bias.contiguous()
    rows, width = compact[0].shape[0], pairs[0][1].shape[1 - axis]
    out = compact[0].new_empty(rows, width)
    kernels.map_rows(terms, 0 if bias is None else bias.data_ptr(), out.data_ptr(), rows, width)
    return out


def _weight_gradient(x: Tensor, gradient: Tensor, bias: Tensor | None) -> Tensor:
    """Also fills `bias` with its gradient."""
    x, (rows, width) = x.contiguous(), gradient.shape
    weight = x.new_empty(width, x.shape[1])
    outputs = weight.data_ptr(), 0 if bias is None else bias.data_ptr()
    kernels.sum_products(x.data_ptr(), x.shape[1], gradient.data_ptr(), *outputs, rows, width)
    return weight


class _Maps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor | None, *operands: Tensor) -> Tensor:
        # A factor is saved only for the gradient of the other one, as `linear` does.
        saved = []
        for (x, weight), (x_needs, weight_needs) in zip(_pairs(operands), _pairs(ctx.needs_input_grad[1:])):
            saved += [x if weight_needs else None, weight if x_needs else None]
        ctx.save_for_backward(*saved)
        return _map_rows(_pairs(operands), bias, 1)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, bias_needs = ctx.saved_tensors, ctx.needs_input_grad[0]
        present = [gradient, *(factor for factor in saved if factor is not None)]
        is_native = not torch.is_grad_enabled() and _modes.is_unobserved() and all(map(_is_readable, present))
        gradient = gradient.contiguous()
        of_bias, of_operands = None, []
        for x, weight in _pairs(saved):
            of_x = of_weight = None
            if weight is not None:
                of_x = _map_rows([(gradient, weight)], None, 0) if is_native else gradient @ weight
            if x is not None and not is_native:
                of_weight = gradient.T @ x
            elif x is not None and bias_needs and of_bias is None:
                of_bias = gradient.new_empty(gradient.shape[1])
                of_weight = _weight_gradient(x, gradient, of_bias)
            elif x is not None:
                of_weight = _weight_gradient(x, gradient, None)
            of_operands += [of_x, of_weight]
        if bias_needs and of_bias is None:
            of_bias = gradient.sum(0)
        return of_bias, *of_operands


_record = _internals.direct_apply(_Maps)
