"""Batch normalisation over the edges. Two passes find the statistics, and the rest is elementwise.

The values are centred before they are squared or scaled, so a large mean costs no digits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.reductions import total_of
from gnnops._operators.declarations import EDGE, ONE

from ... import _internals
from .. import _sharing, _terms
from .._launch import Goal
from .._lazy import Lazy, pending
from .._rules import require, rule
from .._terms import Term
from ._arithmetic import derived, like_result, ordinary


def _means(lazy: Lazy, term: Term, *values: Expr) -> list[Tensor]:
    """Over all edges, of values that read the leaves of `term`."""
    dtype = torch.float64 if term.is_double() else torch.float32
    with _internals.no_torch_function():
        totals = _sharing.run([Goal(total_of(EDGE, x), ONE, dtype) for x in values], term, lazy.edges(), False)
    return [total[0] / lazy.shape[0] for total in totals]


def _centred(lazy: Lazy, centre: Tensor) -> Term:
    return _terms.combined(ops.sub, lazy.term, _terms.shared(centre))


@rule("batch_norm")
def _batch_norm(
    func: Any,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Lazy:
    require(func is functional.batch_norm and pending(input).ndim == 2 and list(input.frame.axes) == [0])
    given = [None if x is None else ordinary(x) for x in (running_mean, running_var, weight, bias)]
    require(all(x is None or x.shape == input.shape[1:] for x in given) and input.permuted is None and eps > 0)
    require(
        (running_mean is None) == (running_var is None) and input.term.is_double() == (input.dtype is torch.float64)
    )
    dtype = like_result(func, input.empty(), *given, training).dtype
    if training:
        require(dtype not in _terms.ROUNDINGS)  # added to a rounded gradient, that of the statistics would be lost
        # The first pass finds a centre, which has no gradient. The second finds how far the mean is from it, and
        # that small excess carries the mean's gradient.
        with torch.no_grad():
            (centre,) = _means(input, input.term, input.term.expr)
        distance = _centred(input, centre)
        excess, square = _means(input, distance, distance.expr, ops.mul(distance.expr, distance.expr))
        variance = square - excess * excess
    else:
        wide = torch.promote_types(dtype, torch.float32)
        centre, variance = running_mean.detach().to(wide, copy=True), running_var.detach().to(wide)
        excess = torch.zeros_like(centre)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - excess * scale
    parts = _centred(input, centre), _terms.shared(scale), _terms.shared(shift)
    term = _terms.combined(lambda x, scale, shift: ops.add(ops.mul(x, scale), shift), *parts, length=2)
    result = derived(_terms.rounded(term, dtype), dtype, input.frame, input)
    # This comes last: if a step above declines, PyTorch updates the statistics.
    if training and running_mean is not None:
        unbiased = variance * (input.shape[0] / (input.shape[0] - 1))
        for running, new in zip((running_mean, running_var), (centre + excess, unbiased)):
            untracked = running.data if input.grad_mode is None else running.detach()
            untracked.lerp_(new.detach().to(running.dtype), momentum)
    return result
