"""The indices of gathers and scatters."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _modes
from .._compile.sizes import is_certain
from .._edges.index import Index
from .._edges.opaque import OpaqueIndex, identity_of
from . import _state
from ._rules import require

_INTEGERS = torch.int64, torch.int32


class End(NamedTuple):
    """What a gather or a scatter goes by: each edge's row, and how many rows there are."""

    by: Any  # an `Index` or an `OpaqueIndex`
    rows: int


class _OpaqueEnd(End):
    def __hash__(self) -> int:
        return hash(self.by)  # which has one number of rows, and that may be a symbol


def end_by(vector: Tensor, rows: int, may_wrap: bool = False) -> End:
    """Declines an index that can be read and is out of range. Any other is checked when the code runs."""
    scope = _state.scope()
    if scope.is_opaque:
        key = identity_of(vector), str(rows)
        if key not in scope.opaque:
            scope.opaque[key] = _OpaqueEnd(OpaqueIndex.of(vector, rows, may_wrap), rows)
            scope.edge_counts.add(scope.example(vector.shape[0]))
        scope.opaque[key].by.may_wrap &= may_wrap
        return scope.opaque[key]
    if scope.is_traced and _modes.is_traced(vector):
        scope.note_stored("vmap maps over its indices", 1)
        require(False)
    index: Index = scope.index(vector)
    require(index.fits(rows))
    return End(index, rows)


class _Origin(NamedTuple):
    """What an index was copied from, and the identities that both had then."""

    source: Tensor
    identities: tuple[Hashable, Hashable]


def copied(func: Any, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The rule for `repeat` and other copies of an index. Where values cannot be read, its origin tells them."""
    require(_state.scope().is_opaque and _modes.is_plain(input) and input.dtype in _INTEGERS)
    require(input.layout is torch.strided and not input.is_nested)
    result = func(input, *args, **kwargs)
    sizes = zip(input.shape[::-1], result.shape[::-1])
    is_broadcast = all(is_certain((old == 1) | (old == new)) for old, new in sizes)
    keeps_values = is_broadcast and result.device == input.device and result.dtype in (input.dtype, torch.int64)
    if result is not input and keeps_values and not (input.is_inference() or result.is_inference()):
        _state.scope().origins[result] = _Origin(input, (identity_of(input), identity_of(result)))
    return result


def before_copying(index: Tensor) -> Tensor:
    """The same values, expanded from what `index` was copied from, unless one of the two was written to since."""
    scope = _state.current.scope
    origin = scope.origins.get(index) if scope else None
    if origin is None or origin.identities != (identity_of(origin.source), identity_of(index)):
        return index
    return before_copying(origin.source).expand(index.shape)


def as_vector(index: Any, axis: int = 0) -> Tensor | None:
    """`index` as a plain 1-D tensor, if it is one of integers that varies along `axis` alone."""
    if not isinstance(index, Tensor) or index.dtype not in _INTEGERS or not index.dim():
        return None
    if hasattr(index, "as_tensor"):  # PyG's Index
        index = index.as_tensor()
    if not _modes.is_plain(index) or is_certain(index.numel() == 0):
        return None
    if index.dim() == 1:
        return index
    index = before_copying(index)
    vector = index[tuple(slice(None) if other == axis else 0 for other in range(index.dim()))]
    steps = enumerate(zip(index.shape, index.stride()))
    expanded = all(other == axis or is_certain((size == 1) | (stride == 0)) for other, (size, stride) in steps)
    return vector if expanded or is_repetition(index, vector.view(-1, *[1] * (index.dim() - axis - 1))) else None


def is_repetition(index: Tensor, part: Tensor) -> bool:
    """Whether `index` can be read, and has the values of `part` expanded."""
    return _state.can_read(index) and torch.equal(index, part.expand_as(index))
