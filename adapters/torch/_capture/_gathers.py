"""Rules for the calls on ordinary tensors that give lazy ones, and the mode that sees those calls."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _internals, _maps
from . import _context, _launch, _nodes, _state
from ._arithmetic import ordinary
from ._index import as_vector
from ._lazy import Lazy, make
from ._products import mapped
from ._rules import Declined, attempt, axis_of, name_of, require, written_by
from ._scatters import rows_of_runs
from ._shapes import spelled_out

_NARROWEST_MAP = 16  # input features of the edges that a kernel may widen by itself


def _scope() -> _state.Scope:
    assert _state.current.scope is not None
    return _state.current.scope


def _is_worth_it(table: Any, axis: int, count: int) -> bool:
    shape = table.shape
    return _scope().is_worth_it(count, shape[axis], math.prod(shape[:axis]) * math.prod(shape[axis + 1 :]))


def _gather(table: Any, dim: Any, index: Any) -> Lazy:
    """The table is copied, so that neither the expression nor its gradient minds a later write."""
    require(isinstance(table, Tensor) and table.ndim > 1 and table.is_floating_point())
    require(isinstance(index, Tensor) and index.ndim == 1)
    axis = axis_of(dim, table.ndim)
    require(_is_worth_it(table, axis, len(index)))
    table, index = ordinary(table), ordinary(as_vector(index))
    require(index.device == table.device and table.device.type in ("cpu", "cuda") and table.element_size() > 1)
    rows = _scope().index(index)
    require(rows.fits(table.shape[axis]))
    copy = table.movedim(axis, 0).clone(memory_format=torch.contiguous_format)
    return make(_nodes.gather(copy, rows), axis, rows.count, table.device)


def _index_select(func: Any, input: Any, dim: Any, index: Any) -> Lazy:
    return _gather(input, dim, index)


def _subscript(func: Any, input: Any, key: Any) -> Tensor:
    if input.dtype is torch.int64 and input.ndim == 2 and len(input) == 2:
        kept = func(input, key)  # an edge list, less its loops for one
        _scope().edge_counts.update(kept.shape[1:] if kept.ndim == 2 else ())
        return kept
    require(isinstance(key, Tensor | tuple) and input.is_floating_point())
    chosen = [
        (dim, item)
        for dim, item in enumerate(spelled_out(key, input.ndim))
        if not (isinstance(item, slice) and item.start is item.stop is item.step is None)
    ]
    require(len(chosen) == 1)
    return _gather(input, *chosen[0])


def _gather_elements(func: Any, input: Any, dim: Any, index: Any) -> Lazy:
    require(isinstance(index, Tensor) and index.ndim == input.ndim)
    axis = axis_of(dim, input.ndim)
    require(all(other == axis or size == input.shape[other] for other, size in enumerate(index.shape)))
    require(_is_worth_it(input, axis, index.shape[axis]))
    return _gather(input, axis, as_vector(index, axis))


def _embedding(func: Any, input: Any, weight: Any, norm_type: float = 2.0, **options: Any) -> Lazy:
    require(all(option is None or option is False for option in options.values()))
    require(input.ndim == 1 and len(input) in _scope().edge_counts)
    return _gather(weight, 0, input)


def _repeat_interleave(func: Any, input: Any, repeats: Any, dim: Any, *, output_size: int) -> Lazy:
    """PyG's gather for edges that are sorted by target."""
    axis = axis_of(dim, input.ndim)
    require(isinstance(repeats, Tensor) and repeats.shape == (input.shape[axis],) and type(output_size) is int)
    require(input.ndim > 1 and _is_worth_it(input, axis, output_size))
    return _gather(input, axis, rows_of_runs(repeats, output_size))


def _linear(func: Any, input: Any, weight: Any, bias: Any = None) -> Tensor:
    """A lazy map of the edges' features if it can be; or else, on a large graph, a product by the host's kernel."""
    with contextlib.suppress(Declined):
        return _widening_map(input, weight, bias)
    require(_scope().is_large)
    _scope().has_mapped = True
    return _maps.learned_linear(input, weight, bias)


def _widening_map(input: Any, weight: Any, bias: Any) -> Lazy:
    """A map that widens the edges' own features."""
    require(input.ndim == weight.ndim == 2 and len(input) in _scope().edge_counts)
    require(
        input.shape[1] < len(weight) and input.shape[1] <= _NARROWEST_MAP and weight.numel() <= _launch.LARGEST_MATRIX
    )
    require(_scope().is_worth_it(len(input), 0, len(weight)))
    rows = ordinary(input)
    require(rows.device.type in ("cpu", "cuda"))
    return make(mapped(_nodes.edge(rows), rows.detach()[:0], weight, bias), 0, len(rows), rows.device)


def _product(func: Any, input: Any, other: Any) -> Tensor:
    """A sparse matrix's product; or, on a large graph, that of features and a parameter by the host's kernel."""
    if input.layout is not torch.strided:
        return _sparse_product(func, input, other)
    require(_scope().is_large and type(other) is torch.nn.Parameter and input.ndim == other.ndim == 2)
    require(type(input) is Tensor)  # PyG's EdgeIndex has a product of its own
    _scope().has_mapped = True
    return _maps.matmul(input, other)


def _sparse_product(func: Any, matrix: Any, other: Any, reduce: str = "sum") -> Tensor:
    require(matrix.layout in (torch.sparse_coo, torch.sparse_csr) and matrix.ndim == matrix.sparse_dim() == 2)
    is_csr = matrix.layout is torch.sparse_csr
    require(reduce == "sum" or (reduce == "mean" and is_csr))
    # The gradient of the matrix itself is sparse or dense by which function was called.
    require(not matrix.requires_grad and not torch.is_autocast_enabled(matrix.device.type))
    require(ordinary(other).ndim == 2 and (len(other), other.dtype) == (matrix.shape[1], matrix.dtype))
    values = matrix.values() if is_csr else matrix._values()
    require(_is_worth_it(other, 0, len(values)))
    messages = _gather(other, 0, matrix.col_indices() if is_csr else matrix._indices()[1])
    targets = rows_of_runs(matrix.crow_indices().diff(), len(values)) if is_csr else matrix._indices()[0]
    out = other.new_zeros(len(matrix), other.shape[1]).index_add_(0, targets, messages * values.unsqueeze(1))
    return out if reduce == "sum" else out / matrix.crow_indices().diff().clamp(min=1).unsqueeze(1)


_RULES: dict[str, Callable[..., Any]] = {
    "index_select": _index_select,
    "getitem": _subscript,
    "gather": _gather_elements,
    "embedding": _embedding,
    "repeat_interleave": _repeat_interleave,
    "linear": _linear,
    **dict.fromkeys(("mm", "matmul"), _product),
    **dict.fromkeys(("_sparse_mm", "spmm", "dsmm"), _sparse_product),
}


class Capture(TorchFunctionMode):
    """Makes gathers lazy, and guards what lazy tensors read against writes."""

    @_internals.only_inlined
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = None if torch.compiler.is_compiling() else _intercept(func, args, kwargs)
        return func(*args, **kwargs) if result is None else result


@_context.outside_dynamo
def _intercept(func: Any, args: Any, kwargs: Any) -> Any:
    name = name_of(func)
    for target in written_by(name, args, kwargs):
        if not isinstance(target, Lazy):
            _nodes.before_write(target)
    return None if args and isinstance(args[0], Lazy) else attempt(_RULES.get(name), func, args, kwargs)
