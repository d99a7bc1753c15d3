"""A `cat` along the edges, as when loops or boundary values are appended. Its pieces stay apart up to the scatter.

An elementwise function is applied to each piece, and a sum adds one piece after another. Only that sum's order changes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..._axes import broadcast
from ..._compile.sizes import is_certain
from .._index import as_vector
from .._lazy import Lazy, composite, is_pending
from .._rules import axis_of, name_of, require, rule
from . import _scatters
from ._arithmetic import ELEMENTWISE, ordinary

_RULES: dict[str, Any] = {}


@dataclass(frozen=True)
class Appended:
    axis: int
    lengths: list[int]
    rules: ClassVar = _RULES

    def joined(self, pieces: list[Tensor]) -> Tensor:
        return torch.cat(pieces, self.axis)

    def split(self, tensor: Tensor) -> Sequence[Tensor]:
        return tensor.split(self.lengths, self.axis)


def _appended(pieces: Sequence[Tensor], axis: int) -> Lazy:
    lengths, shape = [piece.shape[axis] for piece in pieces], pieces[0].shape
    return composite(pieces, Appended(axis, lengths), (*shape[:axis], sum(lengths), *shape[axis + 1 :]))


def _is_appended(value: Any) -> bool:
    return isinstance(value, Lazy) and value.has_pieces() and isinstance(value.form, Appended)


def along_edges(tensors: Sequence[Any], axis: int) -> Lazy:
    """Each piece is a private copy, which for a lazy tensor costs nothing."""
    first = tensors[0]
    for x in tensors:
        require((is_pending(x) and list(x.frame.axes) == [axis]) or ordinary(x).ndim == first.ndim)
        require((x.dtype, x.device) == (first.dtype, first.device) and x.is_floating_point())
        require(not is_certain(x.numel() == 0))
        require((x.shape[:axis], x.shape[axis + 1 :]) == (first.shape[:axis], first.shape[axis + 1 :]))
    return _appended([x.clone() for x in tensors], axis)


def _cut(value: Any, like: Lazy, from_end: int) -> Sequence[Any]:
    """An operand's share for each piece of `like`, along the axis that is `from_end` before its end."""
    lengths = like.form.lengths
    if _is_appended(value):
        require(value.form == Appended(value.ndim - from_end, lengths))
        value.bypassed = torch.is_grad_enabled() and value.has_history()
        return value.pieces
    if not isinstance(value, Tensor) or ordinary(value).ndim < from_end or value.shape[-from_end] == 1:
        return [value] * len(lengths)
    require(value.shape[-from_end] == sum(lengths))
    starts = itertools.accumulate([0, *lengths])
    return [value.narrow(-from_end, start, length) for start, length in zip(starts, lengths)]


@rule(*(name for name in ELEMENTWISE if not name.endswith("_")), table=_RULES)
def _elementwise(func: Any, *args: Any, **kwargs: Any) -> Lazy:
    lead = next(filter(_is_appended, args), None)
    require(lead is not None and not kwargs.get("inplace") and not any(x is True for x in args))
    require(not any(isinstance(x, Tensor) for x in kwargs.values()))
    from_end = lead.ndim - lead.form.axis  # type: ignore[union-attr]
    pieces = [func(*shares, **kwargs) for shares in zip(*(_cut(x, lead, from_end) for x in args))]  # type: ignore[arg-type]
    return _appended(pieces, pieces[0].ndim - from_end)


@rule("new_zeros", "new_ones", "new_full", "new_empty", table=_RULES)
def _new(func: Any, input: Lazy, *args: Any, **kwargs: Any) -> Tensor:
    return func(input.scalar(), *args, **kwargs)


@rule("index_add", "index_add_", "scatter_add", "scatter_add_", table=_RULES)
def _sum(func: Any, input: Any, dim: Any, index: Any, source: Any) -> Tensor:
    require(_is_appended(source) and axis_of(dim, source.ndim) == source.form.axis)
    is_spread = name_of(func).startswith("scatter")
    require(not isinstance(input, Lazy) and isinstance(index, Tensor))
    require(index.shape == (source.shape if is_spread else (source.shape[dim],)))
    vector = as_vector(index, source.form.axis if is_spread else 0)
    require(vector is not None and _scatters.takes(input, source, source.form.axis))
    vectors = _cut(vector, source, 1)
    for part in vectors:  # so that no piece is added before a later one is found out of range
        _scatters.targets_of(part, part.shape[0], input.shape[dim])
    out = input if name_of(func).endswith("_") else input.clone()
    for part, piece in zip(vectors, _cut(source, source, source.ndim - source.form.axis)):
        out.scatter_add_(dim, broadcast(part.long(), piece, source.form.axis), piece)
    return out
