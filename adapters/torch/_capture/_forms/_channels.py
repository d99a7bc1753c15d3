"""Channels among the edges' axes, as in `[B, C, N, K]`, where point-cloud code writes its maps as 1 x 1 convolutions.

Such a lazy tensor has one piece, with the channels last. The rules call PyTorch's own function on that piece, with
its axes renumbered, and a 1 x 1 convolution is `linear`. A result that is computed gets PyTorch's order in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from .._lazy import Lazy, composite, is_pending, relink
from .._rules import axis_of, name_of, require, rule
from ._arithmetic import ELEMENTWISE, ordinary

_RULES: dict[str, Any] = {}


@dataclass(frozen=True)
class Permuted:
    """`order` is as for `permute`. `like` is a meta tensor with the strides that PyTorch's own tensor would have."""

    order: Sequence[int]
    like: Tensor
    rules: ClassVar = _RULES

    def joined(self, pieces: Sequence[Tensor]) -> Tensor:
        return torch.empty_like(self.like, dtype=pieces[0].dtype, device=pieces[0].device).copy_(
            pieces[0].permute(*self.order)
        )

    def split(self, tensor: Tensor) -> Sequence[Tensor]:
        return [tensor.movedim(list(range(tensor.ndim)), list(self.order))]


def permuted(base: Lazy, order: Sequence[int]) -> Lazy:
    require(base.frame.axis == 0 and len(base.term.expr.shape) == 1 and base.permuted is None)
    like = torch.empty(base.shape, device="meta").permute(*order)
    return composite([base], Permuted(order, like), like.shape)


def _piece_of(value: Any) -> Lazy:
    require(isinstance(value, Lazy) and value.has_pieces() and isinstance(value.form, Permuted))
    require(is_pending(value.pieces[0]))
    value.bypassed = torch.is_grad_enabled() and value.has_history()
    return value.pieces[0]


def _result(piece: Tensor, input: Lazy, memory_format: torch.memory_format) -> Lazy:
    shape = [piece.shape[axis] for axis in input.form.order]
    like = torch.empty(shape, device="meta", memory_format=memory_format)
    return composite([piece], Permuted(input.form.order, like), shape)


def _format_of(input: Any) -> torch.memory_format:
    """That of a convolution's or a normalisation's result. Declines a tensor whose channels are not its second axis."""
    require(isinstance(input, Lazy) and isinstance(input.form, Permuted) and input.form.order[1] == input.ndim - 1)
    is_last = input.ndim == 4 and input.form.like.is_contiguous(memory_format=torch.channels_last)
    return torch.channels_last if is_last else torch.contiguous_format


@rule("contiguous", table=_RULES)
def _contiguous(func: Any, input: Lazy) -> Lazy:
    return (
        input if input.form.like.is_contiguous() else _result(_piece_of(input).clone(), input, torch.contiguous_format)
    )


@rule("conv1d", "conv2d", table=_RULES)
def _convolution(
    func: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Lazy:
    memory_format = _format_of(input)
    require(
        ordinary(weight).shape[1:] == (input.shape[1], *[1] * (input.ndim - 2))
        and name_of(func) == f"conv{input.ndim - 2}d"
    )
    require(stride in (1, (1,), (1, 1)) and padding in (0, (0,), (0, 0)) and groups == 1)
    return _result(functional.linear(_piece_of(input), weight.flatten(1), bias), input, memory_format)


@rule("batch_norm", table=_RULES)
def _batch_norm(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    memory_format, piece = _format_of(input), _piece_of(input)
    return _result(func(piece.flatten(0, -2), *args, **kwargs).view(piece.shape).clone(), input, memory_format)


@rule(*ELEMENTWISE, table=_RULES)
def _elementwise(func: Any, input: Any, *args: Any, inplace: bool = False, **kwargs: Any) -> Lazy:
    """For activations and other functions of one tensor."""
    require(all(isinstance(x, int | float | str) and x is not True for x in (*args, *kwargs.values())))
    if inplace or name_of(func).endswith("_"):
        require(not input.origin and (torch.is_grad_enabled() or input.link is None))
        piece = _piece_of(input).clone()
        return relink(input, [func(piece, *args, **kwargs, **{"inplace": True} if inplace else {})])
    return composite([func(_piece_of(input), *args, **kwargs)], input.form, input.shape)


@rule("max", "min", "amax", "amin", "sum", "mean", table=_RULES)
def _reduce(func: Any, input: Any, dim: Any, keepdim: bool = False) -> Any:
    axis = axis_of(dim, input.ndim)
    require(isinstance(input.form, Permuted) and input.form.order[axis] != input.ndim - 1)

    def arranged(x: Tensor) -> Tensor:
        x = x.permute(*input.form.order)
        return (x if keepdim else x.squeeze(axis)).contiguous()

    found = func(_piece_of(input), input.form.order[axis], True)
    return arranged(found) if isinstance(found, Tensor) else type(found)([arranged(x) for x in found])
