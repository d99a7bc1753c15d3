"""Linear maps of the nodes' features on the host: several maps and their bias are added in one pass over the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gnnops._backends.cpu import linear as kernels
from gnnops._backends.selection import host
from gnnops._runtime.adapters import library_of
from gnnops._runtime.entry import entry
from gnnops.adapters.torch import _device, _internals, _modes
from gnnops.adapters.torch._compile.numpy_operators import call_as_written
from gnnops.adapters.torch._compile.ops import define
from gnnops.adapters.torch._compile.sizes import example, is_certain
from gnnops.adapters.torch._internals import is_awaited

#: With fewer rows, the call's Python costs more than the kernel saves.
LEAST_ROWS = 1024
#: Unless they are wide. These many rows and elements still repay the call, and the packing of the matrix.
_FEWEST_WIDE_ROWS, _FEWEST_ELEMENTS = 256, 2**16
#: A larger weight may leave the last cache, and needs the blocking of a BLAS.
#: With fewer than `LEAST_ROWS`, packing the weight pays only for a smaller one.
_MOST_ENTRIES, _MOST_ENTRIES_FOR_FEW_ROWS = 2**22, 2**18


def call(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`network(x)`, whose linear layers run on the kernel where they can."""
    if not may_serve(x) or (torch.compiler.is_dynamo_compiling() and _internals.is_in_subgraph()):
        return network(x)
    with _OnKernel():
        return network(x)


class _OnKernel(TorchFunctionMode):
    @_internals.only_inlined
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and not kwargs:
            return learned_linear(*args)
        return call_as_written(func, args, kwargs)


def learned_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` for users' calls. Any weight but a parameter could be data, whose every new width would be compiled."""
    return (linear if is_learned(weight) else functional.linear)(x, weight, bias)


def is_learned(weight: Any) -> bool:
    """Whether `weight` is a parameter, or a view of one that has no size of its own, such as `W.T` or `W[relation]`.

    A compiler's back end sees no parameters. It keeps their sizes fixed.
    """
    if type(weight) is torch.nn.Parameter:
        return True
    if type(weight) is Tensor and not torch.compiler.is_dynamo_compiling():
        whole = _internals.viewed_by(weight)
        return type(whole) is torch.nn.Parameter and set(weight.shape) <= set(whole.shape)
    return _internals.is_stand_in_type(type(weight)) and all(type(size) is int for size in weight.shape)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, on the kernel where it can."""
    return sum_of_maps(bias, x, weight)


@entry
def sum_of_maps(bias: Tensor | None, x: Tensor, weight: Tensor, *others: Tensor) -> Tensor:
    """`linear(x, weight, bias)`, plus the map of each further pair of features and a weight."""
    if not others and _has_rows_in_order(x) and may_serve(rows := x.flatten(0, -2)):
        return _internals.reshape_new(sum_of_maps(bias, rows, weight), (*x.shape[:-1], *weight.shape[:-1]))
    pairs = [(x, weight), *_pairs(others)]
    if may_serve(x) and all(is_readable(weight) and weight.dim() == 2 for _, weight in pairs):
        operands = [factor for x, weight in pairs for factor in (x, weight.T)]
        if _can_multiply(bias, operands):
            return _record(bias, *operands)
    return sum((functional.linear(*pair) for pair in pairs[1:]), functional.linear(x, weight, bias))


def _has_rows_in_order(x: Any) -> bool:
    """Whether `x` has batch axes that can be flattened. Strides that are symbols are left to the compiler."""
    return is_readable(x) and x.dim() > 2 and (type(x) not in _modes.ORDINARY or x.is_contiguous())


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for matrices, on the kernel if `a` is tall, or if it is the transpose of an array as tall as `b`."""
    if may_serve(a) and _can_multiply(None, (a, b)):
        return _record(None, a, b)
    is_recorded = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if is_recorded or not (may_serve(b) and is_readable(a) and a.T.is_contiguous() and _can_sum(a.T, b)):
        return a @ b
    return _sum_products(a.T, b, False)[0].T.contiguous()


def may_serve(x: Any) -> bool:
    """Whether these features, and PyTorch's present state, allow the kernel.

    While Dynamo traces, this only rules out what never could. Its back end asks again.
    """
    if torch.compiler.is_dynamo_compiling():
        return _modes.is_only_compiled() and isinstance(x, Tensor) and x.is_cpu and x.layout is torch.strided
    if not is_readable(x) or x.dim() != 2 or _is_short(x) or torch.is_autocast_enabled("cpu"):
        return False
    if type(x) in _modes.ORDINARY and (
        not _modes.allows_shortcuts() or any(map(_may_change_products, _internals.function_modes()))
    ):
        return False
    return _device.name_of(x.device) == "cpu" and host().name == "cpu" and kernels.is_fast()


def _can_multiply(bias: Tensor | None, operands: Any) -> bool:
    """Whether the kernel takes these pairs of features and a matrix. It takes none that PyTorch would refuse."""
    if not all(is_readable(operand) and operand.dim() == 2 for operand in operands):
        return False
    rows, width = operands[0].shape[0], operands[1].shape[1]
    if bias is not None and not (is_readable(bias) and bias.shape == (width,)):
        return False
    for x, matrix in _pairs(operands):
        if not is_certain((x.shape[0] == rows) & (matrix.shape[0] == x.shape[1]) & (matrix.shape[1] == width)):
            return False
        if not is_certain(matrix.numel() <= _most_entries(rows)):
            return False
    return True


def _can_sum(x: Tensor, y: Tensor) -> bool:
    """Whether the kernel takes `x.T @ y`."""
    if not (is_readable(x) and is_readable(y) and x.dim() == y.dim() == 2):
        return False
    return is_certain((x.shape[0] == y.shape[0]) & (x.shape[1] * y.shape[1] <= _most_entries(x.shape[0])))


def _is_short(x: Tensor) -> bool:
    """Whether `x` has too few rows for the kernel. For a symbol, the call that is being compiled decides.

    A guard would use up Dynamo's few compilations. Code that takes the kernel asks again when it runs.
    """
    rows, width = map(example, x.shape)
    return rows < _FEWEST_WIDE_ROWS or (rows < LEAST_ROWS and rows * width < _FEWEST_ELEMENTS)


def _most_entries(rows: int) -> int:
    return _MOST_ENTRIES_FOR_FEW_ROWS if is_certain(rows < LEAST_ROWS) else _MOST_ENTRIES


def _may_change_products(mode: Any) -> bool:
    """Whether a `TorchFunctionMode` is neither one of ours nor that of `torch.set_default_device`."""
    return not type(mode).__module__.startswith(("gnnops.", "torch.utils._device"))


def is_readable(x: Any) -> bool:
    """Whether `x` is a float32 array on the host, or stands for one while `torch.compile` traces."""
    is_ordinary = type(x) in _modes.ORDINARY
    if not (is_ordinary or (_modes.is_plain(x) and _modes.is_only_compiled())):
        return False
    if x.dtype is not torch.float32 or not x.is_cpu or x.layout is not torch.strided or x.is_nested or x.is_neg():
        return False
    return not is_ordinary or (_internals.has_storage(x) and x.data_ptr() != 0)


def _pairs(operands: Any) -> list[tuple[Any, Any]]:
    return list(zip(operands[::2], operands[1::2]))


def _map_rows(bias: Tensor | None, operands: Sequence[Tensor]) -> Tensor:
    """`bias + x @ matrix`, summed over the pairs."""
    if type(operands[0]) not in _modes.ORDINARY:
        return _MAP_ROWS(bias, operands)
    pairs = [(x.contiguous(), matrix) for x, matrix in _pairs(operands)]
    terms = [kernels.term(x.data_ptr(), matrix.data_ptr(), x.shape[1], *matrix.stride()) for x, matrix in pairs]
    bias = None if bias is None else bias.contiguous()
    x, matrix = pairs[0]
    out = x.new_empty(x.shape[0], matrix.shape[1])
    kernels.map_rows(terms, 0 if bias is None else bias.data_ptr(), out.data_ptr(), *out.shape)
    return out


def _sum_products(x: Tensor, y: Tensor, sums_y: bool) -> list[Tensor]:
    """`y.T @ x`, as a weight is laid out; and `y.sum(0)` if it is asked for."""
    if type(y) not in _modes.ORDINARY:
        return _SUM_PRODUCTS(x, y, sums_y)
    x, y, (rows, width) = x.contiguous(), y.contiguous(), y.shape
    results = _room_for_sums(x, y, sums_y)
    total = results[1].data_ptr() if sums_y else 0
    kernels.sum_products(x.data_ptr(), x.shape[1], y.data_ptr(), results[0].data_ptr(), total, rows, width)
    return results


def _room_for_sums(x: Tensor, y: Tensor, sums_y: bool) -> list[Tensor]:
    product = x.new_empty(y.shape[1], x.shape[1])
    return [product, x.new_empty(y.shape[1])] if sums_y else [product]


# `_map_rows` and `_sum_products` as operators. Compiled code may give them any number of rows, and expects float32
# even if its backward pass runs under autocast.


def _compiled_map_rows(bias: Tensor | None, operands: Sequence[Tensor]) -> Tensor:
    if _can_multiply(bias, operands) and not _is_short(operands[0]):
        return _map_rows(bias, operands)
    with library_of(operands[0]).own_precision():
        (x, matrix), *others = _pairs(operands)
        out = x @ matrix if bias is None else torch.addmm(bias, x, matrix)
        for x, matrix in others:
            out.addmm_(x, matrix)
        return out


def _compiled_sum_products(x: Tensor, y: Tensor, sums_y: bool) -> list[Tensor]:
    if _can_sum(x, y) and not _is_short(x):
        return _sum_products(x, y, sums_y)
    with library_of(x).own_precision():
        return [y.T @ x, y.sum(0)] if sums_y else [y.T @ x]


_MAP_ROWS = define(
    "map_rows",
    "(Tensor? bias, Tensor[] operands) -> Tensor",
    _compiled_map_rows,
    lambda bias, operands: operands[0].new_empty(operands[0].shape[0], operands[1].shape[1]),
    host_only=True,
)
_SUM_PRODUCTS = define(
    "sum_products",
    "(Tensor x, Tensor y, bool sums_y) -> Tensor[]",
    _compiled_sum_products,
    _room_for_sums,
    host_only=True,
)


class _Maps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor | None, *operands: Tensor) -> Tensor:
        # A factor is saved only for the gradient of the other one, as `linear` does.
        saved = []
        for (x, matrix), (x_needs, matrix_needs) in zip(_pairs(operands), _pairs(ctx.needs_input_grad[1:])):
            saved += [x if matrix_needs else None, matrix if x_needs else None]
        ctx.save_for_backward(*saved)
        return _map_rows(bias, operands)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        is_watched = type(gradient) in _modes.ORDINARY and not _modes.is_unobserved()
        may_launch = not (torch.is_grad_enabled() or is_watched) and is_readable(gradient)
        gradient, bias_needs = gradient.contiguous() if may_launch else gradient, ctx.needs_input_grad[0]
        factors = ctx.saved_tensors
        if not may_launch:  # as for forces, whose first backward pass wants no weight's gradient
            nodes = [node for node, _ in ctx.next_functions[-len(factors) :]]
            others = [node for pair in _pairs(nodes) for node in reversed(pair)]
            factors = [x if x is not None and is_awaited(node) else None for x, node in zip(factors, others)]
        of_bias, of_operands = None, []
        for x, matrix in _pairs(factors):
            # The `data` of a saved factor may have been replaced, so its shape is checked again.
            of_x = of_matrix = None
            if matrix is not None:
                pair = gradient, matrix.T
                of_x = _map_rows(None, pair) if may_launch and _can_multiply(None, pair) else matmul(*pair)
            if x is not None and may_launch and _can_sum(x, gradient):
                of_weight, *totals = _sum_products(x, gradient, bias_needs and of_bias is None)
                of_matrix, of_bias = of_weight.T, next(iter(totals), of_bias)
            elif x is not None:
                of_matrix = x.T @ gradient
            of_operands += [of_x, of_matrix]
        if bias_needs and of_bias is None:
            of_bias = gradient.sum(0)
        return of_bias, *of_operands


_record = _internals.direct_apply(_Maps)
