"""Reductions of plain tensors on the host, in one compiled pass. A call takes a few microseconds."""

import functools
import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import gnnops
from gnnops._backends import cpu, threads
from gnnops._backends.variant import Variant

from .. import _device, _internals, _modes

_TYPES = {torch.float32: ("float", "__FLT_MAX__"), torch.float64: ("double", "__DBL_MAX__")}
_SIGNS = {"sum": 0, "add": 0, "mean": 0, "max": 1, "min": -1}
_pack = struct.Struct("11q").pack  # `Call` in loops.cpp


@functools.cache
def _kernel(dtype: torch.dtype, how: str) -> Callable[[bytes], int] | None:
    if dtype not in _TYPES or how not in _SIGNS or gnnops.backend("cpu") != "cpu":
        return None
    name, largest = _TYPES[dtype]
    defines = ("T", name), ("LARGEST", largest), ("HOW", _SIGNS[how])
    return cpu.load(Variant("scatter", (cpu.HERE / "threads.h", Path(__file__).with_name("loops.cpp")), defines)).run


class _Sums(torch.autograd.Function):
    """Gives sums or means that are already made their gradient."""

    @staticmethod
    def forward(ctx: Any, src: Tensor, groups: Tensor, call: tuple[Any, ...]) -> Tensor:
        out, *ctx.call = call
        ctx.save_for_backward(groups)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (groups,), (counts, dim, rows, are_pointers) = ctx.saved_tensors, ctx.call
        trailing = gradient.dim() - dim - 1
        if counts is not None:
            gradient = gradient / counts.view(-1, *[1] * trailing)
        index = torch.repeat_interleave(groups.diff()) if are_pointers else groups
        shape = (*gradient.shape[:dim], len(index), *gradient.shape[dim + 1 :])
        spread = gradient.contiguous().gather(dim, index.view(-1, *[1] * trailing).expand(shape))
        if len(index) < rows:  # the pointers leave out the first or the last rows
            spread = torch.nn.functional.pad(spread, [0, 0] * trailing + [int(groups[0]), rows - int(groups[-1])])
        return spread, None, None


_with_gradient = _internals.direct_apply(_Sums)


def reduce(
    src: Tensor, groups: Tensor, dim: int, size: int | None, how: str, with_arg: bool, are_pointers: bool = False
) -> tuple[Tensor, Tensor] | None:
    """Each group's reduction, and `with_arg` the winners' positions. None for a call that does not fit.

    `groups` is an index along `dim`, or pointers. If they are out of range, PyTorch is left to raise.
    """
    if torch.compiler.is_compiling() or not _modes.is_direct((src, groups)) or _device.is_on_gpu(src):
        return None
    kernel, shape = _kernel(src.dtype, how), list(src.shape)
    if not (kernel and src.is_cpu and groups.is_cpu and groups.dtype is torch.int64 and groups.dim() == 1):
        return None
    rows = shape[dim] if shape else 0
    if not rows or 0 in shape or src.is_neg() or not (len(groups) > 1 if are_pointers else len(groups) == rows):
        return None
    size = shape[dim] = len(groups) - 1 if are_pointers else int(groups.max()) + 1 if size is None else int(size)
    is_tracked, is_sum = src.requires_grad and torch.is_grad_enabled(), not _SIGNS[how]
    out = src.new_empty(shape)
    arg = groups.new_empty(shape) if with_arg or (is_tracked and not is_sum) else None
    counts = groups.new_zeros(size) if how == "mean" else None
    values, groups = src.contiguous(), groups.contiguous()
    arrays = (values, *((None, groups) if are_pointers else (groups, None)), out, arg, counts)
    sizes = math.prod(shape[:dim]), rows, math.prod(shape[dim + 1 :]), size, threads.requested()
    if not kernel(_pack(*[0 if x is None else x.data_ptr() for x in arrays], *sizes)):
        return None
    if is_tracked and arg is None:
        out = _with_gradient(src, groups, (out, counts, dim, rows, are_pointers))
    elif is_tracked and arg is not None:
        out = src.gather(dim, arg.clamp(max=rows - 1)).masked_fill(arg == rows, 0)
    return out, out if arg is None else arg
