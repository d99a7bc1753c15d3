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
from gnnops.adapters.torch._compile.ops import define
from gnnops.adapters.torch._compile.sizes import is_certain
from gnnops.adapters.torch._internals import is_awaited

#: With fewer rows, the call's Python costs more than the kernel saves.
LEAST_ROWS = 1024
#: Unless they are wide. These many rows and elements still repay the call, and the packing of the matrix.
_FEWEST_WIDE_ROWS, _FEWEST_ELEMENTS = 256, 2**16
#: A larger weight leaves the second cache, and needs the blocking of a BLAS.
_MOST_ENTRIES = 2**18


def call(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`network(x)`, whose linear layers run on the kernel where they can."""
    if not (may_serve(x) or _is_compiled(x)):
        return network(x)
    with _OnKernel():
        return network(x)


class _OnKernel(TorchFunctionMode):
    @_internals.only_inlined
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return learned_linear(*args) if func is functional.linear and not kwargs else func(*args, **kwargs or {})


def learned_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` for users' calls. Any weight but a parameter could be data, whose every new width would be compiled."""
    return (linear if is_learned(weight) else functional.linear)(x, weight, bias)


def is_learned(weight: Any) -> bool:
    """A compiler's back end sees no parameters. It keeps their sizes fixed."""
    if type(weight) is torch.nn.Parameter:
        return True
    return _internals.is_stand_in_type(type(weight)) and all(type(size) is int for size in weight.shape)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, on the kernel where it can."""
    if _is_compiled(x, weight, bias) and weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _PRODUCT(x.flatten(0, -2), weight.T, bias).view(*x.shape[:-1], weight.shape[0])
    if x.dim() > 2 and _is_readable(x) and x.is_contiguous() and may_serve(rows := x.flatten(0, -2)):
        return linear(rows, weight, bias).view(*x.shape[:-1], *weight.shape[:-1])
    out = sum_of_maps(bias, x, matrix_of(weight)) if may_serve(x) else None
    return functional.linear(x, weight, bias) if out is None else out


def matrix_of(weight: Tensor) -> Tensor | None:
    """A layer's weight as the right factor of a product, if the kernel can read it."""
    return weight.T if _is_readable(weight) and weight.dim() == 2 else None


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for matrices, on the kernel if `a` is tall, or if it is the transpose of an array as tall as `b`."""
    if _is_compiled(a, b):
        return _PRODUCT(a, b, None)
    if may_serve(a) and (out := sum_of_maps(None, a, b)) is not None:
        return out
    is_recorded = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if is_recorded or not (may_serve(b) and _is_readable(a) and a.T.is_contiguous()):
        return a @ b
    fits = a.shape[1] == len(b) and len(a) * b.shape[1] <= _MOST_ENTRIES
    return _sum_products(a.T, b.contiguous(), False)[0].contiguous() if fits else a @ b


def may_serve(x: Any) -> bool:
    """Whether `x`, and PyTorch's present state, allow `sum_of_maps`."""
    if torch.compiler.is_compiling() or not _modes.allows_shortcuts() or type(x) not in _modes.ORDINARY:
        return False
    if x.is_nested or x.dim() != 2 or x.shape[0] < _FEWEST_WIDE_ROWS or not _is_readable(x):
        return False
    if x.shape[0] < LEAST_ROWS and x.numel() < _FEWEST_ELEMENTS:
        return False
    if torch.is_autocast_enabled("cpu") or any(map(_may_change_products, _internals.function_modes())):
        return False
    return _device.name_of(x.device) == "cpu" and host().name == "cpu" and kernels.is_fast()


def _is_compiled(x: Any, *others: Any) -> bool:
    """Whether `torch.compile` is tracing a product of `x`, which may be tall, that the kernel could take."""
    if not _modes.is_only_compiled():
        return False
    for tensor in (x, *(other for other in others if other is not None)):
        if not (_modes.is_plain(tensor) and tensor.dtype is torch.float32 and tensor.is_cpu):
            return False
        if tensor.layout is not torch.strided or tensor.is_nested:
            return False
    return x.dim() > 1 and not torch.is_autocast_enabled("cpu") and not is_certain(x.numel() < _FEWEST_ELEMENTS)


def _product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if may_serve(a) and _can_multiply(bias, (a, b)):
        return _map_rows([(a, b)], bias)
    with torch.autocast("cpu", enabled=False):  # compiled code expects float32, even if backward runs under autocast
        return a @ b if bias is None else torch.addmm(bias, a, b)


def _parameter_gradients(x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the weight and the bias in `linear(x, weight, bias)`."""
    if may_serve(gradient) and _still_fits(x, 0, gradient) and x.shape[1] * gradient.shape[1] <= _MOST_ENTRIES:
        of_matrix, of_bias = _sum_products(x, gradient.contiguous(), True)
        assert of_bias is not None
        return of_matrix.T, of_bias
    return _parameter_gradients_in_pytorch(x, gradient)


def _parameter_gradients_in_pytorch(x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    with torch.autocast("cpu", enabled=False):
        return gradient.T @ x, gradient.sum(0)


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (a_needs, b_needs, bias_needs) = ctx.saved_tensors, ctx.needs_input_grad
    of_a = _PRODUCT(gradient, b.T, None) if a_needs else None
    if not b_needs:
        return of_a, None, gradient.sum(0) if bias_needs else None
    find = _parameter_gradients_in_pytorch if torch.is_grad_enabled() else _PARAMETER_GRADIENTS
    of_weight, of_bias = find(a, gradient)
    return of_a, of_weight.T, of_bias if bias_needs else None


_PRODUCT = define(
    "product",
    "(Tensor a, Tensor b, Tensor? bias) -> Tensor",
    _product,
    lambda a, b, bias: a.new_empty(a.shape[0], b.shape[1]),
    host_only=True,
)
_PARAMETER_GRADIENTS = define(
    "parameter_gradients",
    "(Tensor x, Tensor gradient) -> (Tensor, Tensor)",
    _parameter_gradients,
    _parameter_gradients_in_pytorch,
    host_only=True,
)
torch.library.register_autograd(
    _PRODUCT, _product_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2])
)


def sum_of_maps(bias: Tensor | None, *operands: Any) -> Tensor | None:
    """`bias + x @ matrix`, summed over `operands`: an `x` that `may_serve`, its matrix, and any more such pairs.

    Gives None for operands that the kernel cannot take, among them those that PyTorch would refuse.
    """
    return _record(bias, *operands) if _can_multiply(bias, operands) else None


def _can_multiply(bias: Tensor | None, operands: Any) -> bool:
    if not all(_is_readable(operand) and operand.dim() == 2 for operand in operands):
        return False
    rows, width = operands[0].shape[0], operands[1].shape[1]
    if bias is not None and not (_is_readable(bias) and bias.shape == (width,)):
        return False
    for x, matrix in _pairs(operands):
        if x.shape[0] != rows or matrix.shape != (x.shape[1], width) or matrix.numel() > _MOST_ENTRIES:
            return False
    return True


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


def _map_rows(pairs: list[tuple[Tensor, Tensor]], bias: Tensor | None) -> Tensor:
    pairs = [(x.contiguous(), matrix) for x, matrix in pairs]
    terms = [kernels.term(x.data_ptr(), matrix.data_ptr(), x.shape[1], *matrix.stride()) for x, matrix in pairs]
    bias = None if bias is None else bias.contiguous()
    x, matrix = pairs[0]
    out = x.new_empty(x.shape[0], matrix.shape[1])
    kernels.map_rows(terms, 0 if bias is None else bias.data_ptr(), out.data_ptr(), *out.shape)
    return out


def _sum_products(x: Tensor, y: Tensor, sums_y: bool) -> tuple[Tensor, Tensor | None]:
    """`x.T @ y`, laid out as a transposed weight is; and `y.sum(0)` if it is asked for. `y` is compact."""
    x, (rows, width) = x.contiguous(), y.shape
    product, total = x.new_empty(width, x.shape[1]), x.new_empty(width) if sums_y else None
    outputs = product.data_ptr(), 0 if total is None else total.data_ptr()
    kernels.sum_products(x.data_ptr(), x.shape[1], y.data_ptr(), *outputs, rows, width)
    return product.T, total


def _still_fits(factor: Tensor | None, axis: int, gradient: Tensor) -> bool:
    """Whether the kernel can multiply a saved factor, whose `data` may have been replaced, with the gradient."""
    return factor is None or (_is_readable(factor) and factor.dim() == 2 and factor.shape[axis] == gradient.shape[axis])


class _Maps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor | None, *operands: Tensor) -> Tensor:
        # A factor is saved only for the gradient of the other one, as `linear` does.
        saved, pairs = [], _pairs(operands)
        for (x, matrix), (x_needs, matrix_needs) in zip(pairs, _pairs(ctx.needs_input_grad[1:])):
            saved += [x if matrix_needs else None, matrix if x_needs else None]
        ctx.save_for_backward(*saved)
        return _map_rows(pairs, bias)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        may_launch = not torch.is_grad_enabled() and _modes.is_unobserved() and _is_readable(gradient)
        gradient, bias_needs = gradient.contiguous() if may_launch else gradient, ctx.needs_input_grad[0]
        factors = ctx.saved_tensors
        if not may_launch:  # as for forces, whose first backward pass wants no weight's gradient
            nodes = [node for node, _ in ctx.next_functions[-len(factors) :]]
            others = [node for pair in _pairs(nodes) for node in reversed(pair)]
            factors = [x if x is not None and is_awaited(node) else None for x, node in zip(factors, others)]
        of_bias, of_operands = None, []
        for x, matrix in _pairs(factors):
            is_native = may_launch and _still_fits(x, 0, gradient) and _still_fits(matrix, 1, gradient)
            of_x = of_matrix = None
            if matrix is not None:
                of_x = _map_rows([(gradient, matrix.T)], None) if is_native else matmul(gradient, matrix.T)
            if x is not None and is_native:
                of_matrix, total = _sum_products(x, gradient, bias_needs and of_bias is None)
                of_bias = of_bias if total is None else total
            elif x is not None:
                of_matrix = x.T @ gradient
            of_operands += [of_x, of_matrix]
        if bias_needs and of_bias is None:
            of_bias = gradient.sum(0)
        return of_bias, *of_operands


_record = _internals.direct_apply(_Maps)
