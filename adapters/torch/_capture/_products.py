"""Rules that combine the elements of one edge's value: sums, norms and linear maps."""

import math
from typing import Any

import torch
from torch import Tensor

from . import _algebra, _launch, _nodes
from ._arithmetic import on_nodes, ordinary
from ._lazy import Lazy, make, pending, read
from ._nodes import Node
from ._rules import name_of, require, rule

#: A sum over the last axis that leaves no more than this is a score for each head. It is computed at
#: once, since a softmax would otherwise compute it three times.
_MOST_SCORES = 16


@rule("sum", "mean")
def _sum(func: Any, input: Any, dim: Any, keepdim: bool = False) -> Tensor:
    dims = dim if isinstance(dim, tuple | list) else [dim]
    axes = tuple(sorted({pending(input).inner_axis(one) for one in dims}))
    require(0 < len(axes) == len(dims) and input.is_floating_point())
    like = func(input.empty(), dim, keepdim)
    summed = input.node.shape
    count = math.prod(summed[axis] for axis in axes)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(summed) if keepdim or axis not in axes)
    axis = input.axis if keepdim else input.axis - sum(other < input.axis for other in axes)
    node = _algebra.reshape(_algebra.total(read(input), axes, like.dtype), shape)
    result: Tensor
    if node.op != "gather" and len(summed) - 1 in axes and node.width <= _MOST_SCORES and count > 1:
        result = _launch.edge_values(node).movedim(0, axis).contiguous()
    else:
        result = make(node, axis, input.count, input.device)
    return result / count if name_of(func) == "mean" else result


def _length(input: Any, order: Any, dim: Any, keepdim: bool) -> Tensor:
    require(order in (2, "fro") and dim is not None and pending(input).is_floating_point())
    require(input.dtype in (torch.float32, torch.float64))  # a half's square may overflow
    for one in dim if isinstance(dim, tuple | list) else [dim]:
        input.inner_axis(one)
    squares = input.square().sum(dim, keepdim)
    zero = squares == 0  # where PyTorch's gradient is 0
    return squares.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


@rule("norm")
def _norm(func: Any, input: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    require(dtype is None)
    return _length(input, p, dim, keepdim)


@rule("linalg_vector_norm", "linalg_norm")
def _vector_norm(func: Any, input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Tensor:
    require(type(dim) is int)
    return _length(input, 2 if ord is None else ord, dim, keepdim)


@rule("normalize")
def _normalize(func: Any, input: Any, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    return input / _length(input, p, dim, True).clamp_min(eps)


@rule("softmax", "log_softmax")
def _softmax(func: Any, input: Any, dim: Any, **options: Any) -> Lazy:
    pending(input).inner_axis(dim)
    return on_nodes(input, lambda rows: func(rows, dim, **options))


@rule("layer_norm")
def _layer_norm(func: Any, input: Any, normalized_shape: Any, **options: Any) -> Lazy:
    require(pending(input).axis < input.ndim - len(normalized_shape))
    return on_nodes(input, lambda rows: func(rows, normalized_shape, **options))


def mapped(node: Node, like: Tensor, weight: Any, bias: Any) -> Node:
    """`functional.linear` of an expression. `like` is its tensor with no edges."""
    weight, bias = ordinary(weight), None if bias is None else ordinary(bias)
    require(weight.ndim == 2 and node.shape[-1:] == weight.shape[1:] and weight.numel())
    require(bias is None or bias.shape == weight.shape[:1])
    require(torch.is_autocast_enabled(like.device.type) or like.dtype == weight.dtype)
    require(like.is_floating_point() and like.device == weight.device)
    with torch.no_grad():
        dtype = torch.nn.functional.linear(like, weight, bias).dtype
    with _nodes.without_autocast(like.device):
        return _algebra.linear(node, weight.to(dtype).T, None if bias is None else bias.to(dtype))


def _follows_a_launch(result: Node, operand: Node) -> bool:
    """Whether `result` is a costly product of values that a kernel has read before.

    Those are the edges' state, passed from layer to layer. Unless it is stored, each layer repeats all before it.
    """
    before = _nodes.walk(operand)
    if not any(node.launched and node.args for node in before):
        return False
    return any(_launch.is_costly(node) and node not in before for node in _nodes.walk(result))


@rule("linear")
def _linear(func: Any, input: Any, weight: Any, bias: Any = None) -> Lazy:
    pending(input).inner_axis(-1)
    node = mapped(input.node, input.empty(), weight, bias)
    require(not _follows_a_launch(node, input.node))
    result = make(node, input.axis, input.count, input.device)
    read(input)
    return result


@rule("matmul", "mm")
def _matmul(func: Any, input: Any, other: Any) -> Tensor:
    matrix = ordinary(other)
    require(matrix.ndim in (1, 2) and (name_of(func) == "matmul" or input.ndim == matrix.ndim == 2))
    if matrix.ndim == 2:
        return _linear(func, input, matrix.T)
    return _linear(func, input, matrix.unsqueeze(0)).squeeze(-1)
