"""Rules that combine the elements of one edge's value: sums, norms and linear maps."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnops._compiler.expr import axes, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import read as read_array
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.products import matmul
from gnnops._compiler.rewrite import linear_maps

from ... import _maps
from .. import _terms
from .._lazy import Lazy, computed, is_pending, pending
from .._rules import axis_of, name_of, require, rule
from .._terms import Term
from . import _scatters
from ._arithmetic import derived, like_result, of_each_row, operand, ordinary, rows_written_out, runs_on_nodes
from ._einsum import MOST_SCORES, einsum


def _within_edge(input: Any, function: Callable[[Tensor], Tensor], build: Callable[..., Expr], *others: Term) -> Lazy:
    """PyTorch's `function` of each edge's value, which keeps the number of axes. `build` makes its expression."""
    require(pending(input).is_floating_point() and input.permuted is None)
    if runs_on_nodes(input.term, dtype=input.dtype):
        return of_each_row(input, function)
    require(shapes.unshaped(input.term.expr).op is not read_array)
    dtype = like_result(function, input.empty()).dtype
    require(all(term.is_double() == (dtype is torch.float64) for term in (input.term, *others) if term.tensors()))
    term = _terms.combined(build, input.term, *others, length=4 * rows_written_out(input.term.expr.shape))
    return derived(_terms.rounded(term, dtype), dtype, input.frame, input)


def _reduced(func: Any, input: Any, dim: Any, keepdim: bool, build: Callable[[Expr, list[int]], Expr]) -> Tensor:
    """`func(tensor, dims, keepdim)` along inner axes. `build` takes those, and keeps them with length 1."""
    dims = list(dim) if isinstance(dim, tuple | list) else [dim]
    inner = sorted({pending(input).inner_axis(one) for one in dims})
    require(0 < len(inner) == len(dims))
    result = _within_edge(input, lambda rows: func(rows, dims, True), lambda x: build(x, inner))
    is_score = input.term.expr.shape[-1] > 1 == result.term.expr.shape[-1] and result.term.expr.size <= MOST_SCORES
    kept = computed(result, "") if is_score and not _terms.end_of(result.term) else result
    return kept if keepdim else kept.squeeze(dims)


@rule("sum", "mean")
def _sum(func: Any, input: Any, dim: Any, keepdim: bool = False) -> Tensor:
    if type(dim) is int and axis_of(dim, input.ndim) in pending(input).frame.axes:
        return _scatters.along_neighbours(input, dim, keepdim, name_of(func))
    return _reduced(func, input, dim, keepdim, axes.mean if name_of(func) == "mean" else shapes.sum_over)


def _length(input: Any, order: Any, dim: Any, keepdim: bool) -> Tensor:
    def build(x: Expr, inner: list[int]) -> Expr:
        return ops.root(shapes.sum_over(ops.mul(x, x), inner))  # whose gradient at 0 is 0, as PyTorch's is

    require(order in (2, "fro") and dim is not None)
    return _reduced(lambda rows, dims, keep: torch.linalg.vector_norm(rows, 2, dims, keep), input, dim, keepdim, build)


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
def _softmax(func: Any, input: Any, dim: Any, *args: Any, **kwargs: Any) -> Lazy:
    build = getattr(axes, name_of(func))
    axis = pending(input).inner_axis(dim)
    return _within_edge(input, lambda rows: func(rows, dim, *args, **kwargs), lambda x: build(x, axis))


@rule("layer_norm")
def _layer_norm(
    func: Any, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Lazy:
    kept = pending(input).ndim - len(normalized_shape)
    require(input.frame.axes.stop <= kept)
    given = {"weight": weight, "bias": bias}
    terms = {name: _terms.shared(ordinary(x).flatten().clone()) for name, x in given.items() if x is not None}

    def build(x: Expr, eps: Expr, *parameters: Expr) -> Expr:
        flat = shapes.reshape(x, (*x.shape[: len(x.shape) - len(normalized_shape)], math.prod(normalized_shape)))
        return shapes.reshape(axes.layer_norm(flat, eps=eps, **dict(zip(terms, parameters))), x.shape)

    function = functools.partial(func, normalized_shape=normalized_shape, eps=eps, **given)
    return _within_edge(input, function, build, _terms.number(eps), *terms.values())


_before_gather = functools.lru_cache(maxsize=4096)(linear_maps.before_gather)


def mapped(term: Term, like: Tensor, weight: Any, bias: Any) -> tuple[Term, torch.dtype]:
    """`functional.linear` of a term, and its type. `like` is its tensor with no edges."""
    weight, bias = ordinary(weight), None if bias is None else ordinary(bias)
    require(weight.ndim == 2 and term.expr.shape[-1:] == weight.shape[1:] and weight.numel())
    require(bias is None or bias.shape == weight.shape[:1])
    require(torch.is_autocast_enabled(like.device.type) or like.dtype == weight.dtype)
    require(like.is_floating_point() and like.device == weight.device)
    require(term.is_double() == (weight.dtype is torch.float64))
    dtype = like_result(functional.linear, like, weight, bias).dtype
    if term.expr.op is read_array and weight.requires_grad:
        term.leaves[term.expr].is_kept_by_pytorch = like.dtype == dtype
    matrix = _terms.shared(weight.T.clone(memory_format=torch.contiguous_format))
    rows = rows_written_out((*term.expr.shape[:-1], 2**14))
    product = _terms.combined(lambda x, w: _before_gather(matmul(x, w)), term, matrix, length=4 * rows)
    product = _terms.with_tables_computed(product)
    if bias is not None:
        product = _terms.combined(ops.add, product, _terms.shared(bias.clone()), length=rows)
    return _terms.rounded(product, dtype), dtype


@rule("linear")
def _linear(func: Any, input: Any, weight: Any, bias: Any = None) -> Lazy:
    pending(input).inner_axis(-1)
    # A table of halves would round each node's summed gradient. `mapped` keeps it in float32.
    is_narrow = torch.is_autocast_enabled(input.device.type) or input.dtype in _terms.ROUNDINGS
    if input.permuted is None and not is_narrow and runs_on_nodes(input.term, dtype=input.dtype):
        require(ordinary(weight).ndim == 2 and input.shape[-1] == weight.shape[1])
        require(bias is None or ordinary(bias).ndim == 1)
        return of_each_row(input, lambda rows: _maps.learned_linear(rows, weight, bias))
    return derived(*mapped(input.term, input.empty(), weight, bias), input.frame, input)


@rule("matmul", "mm", "bmm")
def _matmul(func: Any, input: Any, other: Any) -> Tensor:
    require(name_of(func) == "matmul" or input.ndim == other.ndim == (3 if name_of(func) == "bmm" else 2))
    if other.ndim > 2:
        require(input.ndim > 2 and input.shape[-1] == other.shape[-2])
        require(name_of(func) == "matmul" or input.shape[0] == other.shape[0])
        return einsum(None, "...ik,...kj->...ij", input, other)
    matrix = ordinary(other)
    require(matrix.ndim)
    return _linear(func, input, matrix.T) if matrix.ndim == 2 else _linear(func, input, matrix[None]).squeeze(-1)


@rule("cross", "linalg_cross")
def _cross(func: Any, input: Any, other: Any, dim: Any = None) -> Lazy:
    require((dim is not None or name_of(func) != "cross") and input.ndim == other.ndim)
    dim, lazies = -1 if dim is None else dim, [x for x in (input, other) if is_pending(x)]
    lead = pending(next(iter(lazies), None))
    terms, likes = zip(*(operand(x, lead.frame, lead.ndim, lead.device) for x in (input, other)))
    axis, dtype = lead.inner_axis(dim), like_result(functools.partial(func, dim=dim), *likes).dtype
    require(all(term.is_double() == (dtype is torch.float64) for term in terms))
    term = _terms.combined(
        lambda a, b: axes.cross(a, b, axis), *terms, length=6 * rows_written_out(lead.term.expr.shape)
    )
    return derived(_terms.rounded(term, dtype), dtype, lead.frame, *lazies)
