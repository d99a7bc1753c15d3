"""Rules for the calls on ordinary tensors that give lazy ones, and the mode that sees all calls."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import _internals, _maps, _modes
from ..._compile.numpy_operators import call_as_written
from ..._compile.sizes import example, is_certain
from .. import _context, _expansions, _sharing, _state, _terms
from .._frame import Frame
from .._history import tensors_in
from .._index import as_vector, before_copying, copied, end_by, is_repetition
from .._lazy import GRADIENT_REQUESTS, Lazy, check_not_bypassed, computed, make
from .._rules import Declined, attempt, axis_of, name_of, require, written_by
from . import _unfused
from ._arithmetic import ordinary
from ._matrices import added_product, dense_product, gru_cell, sparse_product
from ._products import mapped
from ._relu import relu
from ._scatters import rows_of_runs
from ._shapes import joined, spelled_out

#: On a GPU, only a map of this many edge features or fewer starts a lazy tensor. The library is as good at the others.
_NARROWEST_MAP = 16
#: With fewer copies than this, an `expand` is not taken for a node's neighbours.
_FEWEST_NEIGHBOURS = 4
_GATHERS = {"getitem", "index_select", "gather", "take_along_dim"}
_PRODUCTS = {"linear", "mm", "matmul"}
#: Taken for the width of a gather that no rule knows.
_USUAL_WIDTH = 64
#: These hand a tensor's memory to code whose writes nobody sees.
_EXPORTS = {"numpy", "array", "dlpack", "get __cuda_array_interface__"}
#: An exported program has a block for each, and must not compute an earlier tensor in a later block.
_SWITCHES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast"}


def _is_worth_it(shape: Sequence[int], axes: range, count: int) -> bool:
    """For `count` rows of a table of this shape, whose rows lie along `axes`."""
    rows = math.prod(shape[axes.start : axes.stop])
    width = math.prod((*shape[: axes.start], *shape[axes.stop :]))
    return not is_certain(rows == 0) and _state.scope().is_worth_it(count, rows, width)


def _gather(table: Any, dim: Any, index: Any, may_wrap: bool = False) -> Lazy:
    """The table is copied, so that neither the expression nor its gradient minds a later write."""
    require(isinstance(table, Tensor) and table.ndim > 1 and table.is_floating_point())
    require(isinstance(index, Tensor) and index.ndim)
    axis = axis_of(dim, table.ndim)
    _state.scope().note_gather(index.numel(), table.shape[axis])
    require(_is_worth_it(table.shape, range(axis, axis + 1), index.numel()))
    table, vector = ordinary(table), ordinary(as_vector(index.flatten() if index.ndim > 1 else index))
    require(vector.device == table.device and table.device.type in ("cpu", "cuda") and table.element_size() > 1)
    end = end_by(vector, table.shape[axis], may_wrap)
    copy = (table.movedim(axis, 0) if axis else table).clone(memory_format=torch.contiguous_format)
    shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
    frame = Frame.within(shape, math.prod(shape[:axis]), vector.shape[0])
    _sharing.start_expression()
    return make(_terms.gather(copy.view(end.rows, *frame.inner(shape)), end), table.dtype, frame, table.device)


def _gather_in_batches(table: Tensor, batch: Tensor, index: Tensor, may_wrap: bool = False) -> Lazy:
    """`table[batch, index]`, as a gather from the rows of all the batches."""
    require(table.ndim > 2 and batch.dtype == index.dtype == torch.int64 and batch.device == index.device)
    require(_is_worth_it(table.shape, range(2), math.prod(torch.broadcast_shapes(batch.shape, index.shape))))
    rows = table.shape[1]
    if _state.scope().is_opaque:  # an entry that is out of range in its own batch must be so in the whole
        index = torch.where(index < 0, index + rows, index) if may_wrap else index
        flat = torch.where((index >= 0) & (index < rows), index + batch * rows, table.shape[0] * rows)
    else:
        end_by(ordinary(index).flatten(), rows)
        flat = torch.add(index, batch, alpha=rows)
    return _gather(table.flatten(0, 1), 0, flat, may_wrap)


def _index_select(func: Any, input: Any, dim: Any, index: Any) -> Tensor:
    require(isinstance(index, Tensor) and index.ndim == 1)
    with contextlib.suppress(Declined):
        return _gather(input, dim, index)
    return _unfused.compiled_gather(input, dim, index)


def _subscript(func: Any, input: Any, key: Any) -> Tensor:
    if input.dtype is torch.int64 and input.ndim == 2 and is_certain(input.shape[0] == 2):
        kept = func(input, key)  # an edge list, less its loops for one
        _state.scope().edge_counts.update(map(_state.scope().example, kept.shape[1:]) if kept.ndim == 2 else ())
        return kept
    require(isinstance(key, Tensor | tuple) and input.is_floating_point())
    chosen = [
        (dim, item)
        for dim, item in enumerate(spelled_out(key, input.ndim))
        if not (isinstance(item, slice) and item.start is item.stop is item.step is None)
    ]
    if [dim for dim, item in chosen if isinstance(item, Tensor)] == [0, 1] and len(chosen) == 2:
        return _gather_in_batches(input, chosen[0][1], chosen[1][1], may_wrap=True)
    require(len(chosen) == 1)
    with contextlib.suppress(Declined):
        return _gather(input, *chosen[0], may_wrap=True)
    return _unfused.subscript(input, *chosen[0])


def _gather_elements(func: Any, input: Any, dim: Any, index: Any) -> Lazy:
    require(isinstance(index, Tensor) and index.ndim == input.ndim and not is_certain(index.numel() == 0))
    axis, index = axis_of(dim, input.ndim), before_copying(index)
    require(all(other == axis or size == input.shape[other] for other, size in enumerate(index.shape)))
    varying = [other for other, size in enumerate(index.shape) if size > 1 and index.stride(other)]
    if (axis > 0 and 0 in varying) or any(other != axis and is_certain(input.stride(other) == 0) for other in varying):
        return _gather_lists(input, axis, index, max(axis, *varying) + 1)
    require(_is_worth_it(input.shape, range(axis, axis + 1), index.shape[axis]))
    return _gather(input, axis, as_vector(index, axis))


def _gather_lists(input: Tensor, axis: int, index: Tensor, count: int) -> Lazy:
    """`gather` by dense lists of neighbours, which lie along the first `count` axes of `index`.

    Axis 0 may be a batch. `input` has its rows along `axis`, and must be expanded along the rest of those axes.
    """
    has_own_columns = axis < count - 1 == index.ndim - 1 and not is_certain(input.stride(-1) == 0)  # as from `repeat`
    count -= has_own_columns
    has_batch = axis > 0 and not is_certain(input.stride(0) == 0)
    spread = [other for other in range(has_batch, count) if other != axis]
    require(all(is_certain((input.stride(other) == 0) | (input.shape[other] == 1)) for other in spread))
    lists = index[(slice(None),) * count + (0,) * (index.ndim - count)]
    table_shape = [size for other, size in enumerate(input.shape) if other not in spread]
    require(_is_worth_it(table_shape, range(1 + has_batch), lists.numel()))
    require(not has_own_columns or is_repetition(index, index[..., :1]))
    table = _expansions.unexpanded(input, spread)
    require(all(table.shape[other] == 1 for other in spread))
    table = table.squeeze(spread) if spread else table
    if not has_batch:
        return _gather(table, 0, lists)
    batch = torch.arange(index.shape[0], device=index.device).view(-1, *[1] * (count - 1))
    return _gather_in_batches(table, batch, lists)


def _embedding(func: Any, input: Any, weight: Any, norm_type: float = 2.0, **options: Any) -> Tensor:
    require(all(option is None or option is False for option in options.values()))
    with contextlib.suppress(Declined):
        require(input.ndim == 1 and _state.scope().example(input.shape[0]) in _state.scope().edge_counts)
        return _gather(weight, 0, input)
    return _unfused.compiled_gather(weight, 0, input)


def _repeat_interleave(func: Any, input: Any, repeats: Any, dim: Any, *, output_size: int) -> Lazy:
    """PyG's gather for edges that are sorted by target."""
    axis = axis_of(dim, input.ndim)
    require(
        isinstance(repeats, Tensor)
        and repeats.shape == (input.shape[axis],)
        and isinstance(output_size, int | torch.SymInt)
    )
    require(input.ndim > 1 and _is_worth_it(input.shape, range(axis, axis + 1), output_size))
    return _gather(input, axis, rows_of_runs(repeats, output_size))


def _cat(func: Any, tensors: Any, dim: int = 0) -> Lazy:
    """Joins a node's features, expanded along its neighbours, to those of its edges."""
    require(
        isinstance(tensors, list | tuple) and all(_modes.is_plain(x) and x.layout is torch.strided for x in tensors)
    )
    require(tensors and tensors[0].ndim > 2 and axis_of(dim, tensors[0].ndim) == tensors[0].ndim - 1)
    *edges, _ = tensors[0].shape
    nodes = next((x for x in tensors if x.ndim == len(edges) + 1 and not x.stride(-2) and x.stride(-1)), None)
    require(nodes is not None and edges[-1] >= _FEWEST_NEIGHBOURS and nodes.device.type in ("cpu", "cuda"))
    require(_state.scope().is_worth_it(math.prod(edges), math.prod(edges[:-1]), nodes.shape[-1]))  # type: ignore[union-attr]
    _sharing.start_expression()
    return joined(tensors, dim, Frame.within(tensors[0].shape, 1, math.prod(edges)))


def _linear(func: Any, input: Any, weight: Any, bias: Any = None) -> Tensor:
    """A lazy map of the edges' features if it can be; or else, if it is large, a product by the host's kernel."""
    with contextlib.suppress(Declined):
        return _map_of_edges(input, weight, bias)
    require(isinstance(weight, Tensor) and _state.scope().takes_product(input, weight))
    return _maps.learned_linear(input, weight, bias)


def _map_of_edges(input: Any, weight: Any, bias: Any) -> Lazy:
    scope, counts = _state.scope(), itertools.accumulate(input.shape[:-1], operator.mul)
    count = next((count for count in counts if scope.example(count) in scope.edge_counts), 0)
    has_rows = input.ndim == weight.ndim == 2 and not is_certain(input.shape[0] < 2)
    if has_rows and scope.keeps_map_lazy(len(weight), input.shape[0]):
        count = input.shape[0]
    else:
        # Its input is stored already. On the host it then saves as much as a gather with four edges to a node.
        rows = 0 if scope.is_on_gpu else count // 4
        require(weight.ndim == 2 and scope.is_worth_it(count, rows, len(weight), weight.numel()))
        require(not scope.is_on_gpu or input.shape[-1] < min(len(weight), _NARROWEST_MAP + 1))
    tensor, frame = ordinary(input), Frame.within(input.shape, 1, count)
    require(tensor.device.type in ("cpu", "cuda"))
    like = tensor.new_empty(frame.around(frame.inner(tensor.shape), [0] * len(frame.edges)))
    _sharing.start_expression()
    return make(*mapped(_terms.edge(frame.rows_of(tensor)), like, weight, bias), frame, tensor.device)


def _product(func: Any, input: Any, other: Any) -> Tensor:
    """A sparse matrix's product; or, on a large graph, that of features and a parameter by the host's kernel."""
    if input.layout is not torch.strided:
        return sparse_product(func, input, other)
    if type(input) is Tensor and other.ndim == 2 and other.shape[1] in _state.scope().mapped_widths:
        return _map_of_edges(input, other.T, None)
    require(input.ndim == 2 or name_of(func) == "matmul")
    return dense_product(input, other)


def _relu(func: Any, input: Any, inplace: bool = False) -> Tensor:
    require(_state.scope().is_traced and not inplace)
    return relu(input)


_RULES: dict[str, Callable[..., Any]] = {
    "index_select": _index_select,
    "getitem": _subscript,
    "gather": _gather_elements,
    "embedding": _embedding,
    "repeat_interleave": _repeat_interleave,
    "linear": _linear,
    "relu": _relu,
    "addmm": added_product,
    "gru_cell": gru_cell,
    **dict.fromkeys(("index_add", "index_add_"), _unfused.index_add),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), _expansions.noted),
    **dict.fromkeys(("repeat", "tile", "clone", "contiguous", "long", "to"), copied),
    **dict.fromkeys(("cat", "concat"), _cat),
    **dict.fromkeys(("mm", "matmul"), _product),
    **dict.fromkeys(("_sparse_mm", "spmm", "dsmm"), sparse_product),
}


class Capture(TorchFunctionMode):
    """Makes gathers lazy, and guards what lazy tensors read against writes."""

    @_internals.only_inlined
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            _context.regions().mark_whole_graph()
            return call_as_written(func, args, kwargs)
        result = _intercept(func, args, kwargs)
        return func(*args, **kwargs) if result is None else result


@_context.outside_dynamo
def _intercept(func: Any, args: Any, kwargs: Any) -> Any:
    name = name_of(func)
    for target in written_by(name, args, kwargs):
        if not isinstance(target, Lazy):
            _terms.before_write(target)
    if name in _EXPORTS and args and not isinstance(args[0], Lazy):
        _terms.before_write(args[0])
    if name in _SWITCHES and torch.compiler.is_exporting():
        for lazy in list(_sharing.pending.lazies.values()):
            computed(lazy, "it is in use where gradients or autocast are switched")
    if name == "set data" and isinstance(args[1], Lazy):  # which would take its memory without asking it
        computed(args[1], _state.reason_for(name))
    if name in GRADIENT_REQUESTS:
        check_not_bypassed(name, args, kwargs)
    if args and isinstance(args[0], Lazy):
        is_gather = name in _GATHERS and tensors_in([args[1:], kwargs], [])
        if not (is_gather or (name in _PRODUCTS and args[0].value is not None)):
            return None
        args = computed(args[0], "rows are gathered from it"), *args[1:]
    scope = _state.current.scope if name in _GATHERS and args else None
    if scope:
        scope.note_table(args[0])
    result = attempt(_RULES.get(name), func, args, kwargs)
    if (
        result is None
        and scope
        and (_modes.is_unobserved() or _modes.is_only_compiled() or torch.compiler.is_exporting())
    ):
        result = func(*args, **kwargs)
        _note_unfused_gather(scope, name, args[0], result)
    return result


def _note_unfused_gather(scope: _state.Scope, name: str, table: Any, result: Any) -> None:
    """Keeps the reason for `describe` and the warning, if the gather was large enough to be fused."""
    if not (_modes.is_plain(result) and result.ndim > 1 and result.is_floating_point()):
        return
    edges, rows = (example(x.numel(), 0) // _USUAL_WIDTH for x in (result, table))
    if 2 * edges > 3 * rows and scope.is_worth_it(edges, rows, _USUAL_WIDTH, 0):
        scope.note_stored(_state.reason_for(name), example(result.shape[-1], 0))
