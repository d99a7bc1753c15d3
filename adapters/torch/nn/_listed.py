"""Sums and means over a small `edge_index` on the host, with no sort.

A layer that can use them has `_without_sorting(x, edge_index)`, which gives None for a call that it cannot serve.
If its `forward` takes an `edge_weight`, so does that method.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from gnnops import Graph
from gnnops._arrays.dtypes import LIMIT
from gnnops._backends.cpu.listed import WIDEST, ListedEdges, Scaling
from gnnops._backends.selection import host

from .. import _device, _internals, _modes
from .._compile.ops import define
from .._compile.sizes import is_certain, is_known
from .._edges.contents import is_constant
from ._base import REDUCTIONS

#: Up to these, a sort costs a mini-batch more than it saves, and would save a fixed graph a fraction of a millisecond.
_MOST_EDGES, _MOST_EDGE_FEATURES = 2**17, 2**22
_TYPES = {torch.float32: "float32", torch.float64: "float64"}
_SCALINGS = {"sum": Scaling.SUM, "mean": Scaling.MEAN}


def _is_plain(x: Any, axes: int = 2) -> bool:
    """Whether `x` is a dense float array on the host."""
    if type(x) not in _modes.ORDINARY:
        return False
    return x.dtype in _TYPES and x.is_cpu and x.layout is torch.strided and x.dim() == axes and _has_memory(x)


def _has_memory(x: Tensor) -> bool:
    return torch.compiler.is_dynamo_compiling() or _internals.has_storage(x)


@_internals.constant_for_dynamo
def _has_kernel() -> bool:
    return _device.name_of(torch.device("cpu")) == "cpu" and host().name == "cpu"


def fits(layer: Any, x: Any, edge_index: Any) -> bool:
    """Whether the arguments, and PyTorch's present state, allow `_without_sorting`."""
    if type(edge_index) is not Tensor or not edge_index.is_cpu or edge_index.layout is not torch.strided:
        return False
    if not (_modes.is_only_compiled() if torch.compiler.is_dynamo_compiling() else _modes.allows_shortcuts()):
        return False
    if edge_index.dtype is not torch.int64 or edge_index.dim() != 2 or edge_index.shape[0] != 2 or not _has_kernel():
        return False
    if not is_known(edge_index.shape[1] <= _MOST_EDGES) or layer.flow != "source_to_target":
        return False
    if torch.are_deterministic_algorithms_enabled():  # under which every size adds in the same order
        return False
    if torch.is_autocast_enabled("cpu") or (type(x) is tuple and len(x) != 2):
        return False
    return all(map(_is_plain, pair(x))) and _has_memory(edge_index)


def if_tiny(layer: Any, x: Any, edge_index: Any, *weight: Any) -> Tensor | None:
    """The layer's result, if the graph is so small that sorting it would make a step slower than PyG's; or None."""
    if torch.compiler.is_compiling() or not fits(layer, x, edge_index) or edge_index.shape[1] >= layer._least_edges:
        return None
    return layer._without_sorting(x, edge_index, *weight)


class _Traced(NamedTuple):
    """Edges that compiled code lists when it runs."""

    edge_index: Tensor
    #: What `_list` gave.
    ticket: Tensor
    num_dst: int
    scaling: int
    has_own: bool = False


def edges_of(
    edge_index: Tensor, x: Any, width: int, scaling: Scaling | None, own: float = 0, weight: Any = None
) -> ListedEdges | _Traced | None:
    """`x` is the layer's, and `width` that of the rows that will be added."""
    (x_src, x_dst), count = pair(x), edge_index.shape[1]
    if scaling is None or not 0 < width <= WIDEST or is_certain(count * width > _MOST_EDGE_FEATURES):
        return None
    if weight is not None and not _is_constant_weight(weight, count, x_src.dtype):
        return None
    if torch.compiler.is_dynamo_compiling():
        ticket = _COMPILED_LIST(edge_index, x_src.shape[0], x_dst.shape[0], scaling.value, x_src.dtype)
        return _Traced(edge_index, ticket, x_dst.shape[0], scaling.value)
    return _listed(edge_index, (x_src.shape[0], x_dst.shape[0]), scaling, own, x_src.dtype, weight)


def _is_constant_weight(weight: Any, count: int, dtype: torch.dtype) -> bool:
    if torch.compiler.is_compiling() or type(weight) is not Tensor:
        return False
    return _is_plain(weight, 1) and (len(weight), weight.dtype) == (count, dtype) and is_constant(weight)


def _listed(
    edge_index: Tensor, sizes: Any, scaling: Scaling, own: float, dtype: torch.dtype, weight: Tensor | None = None
) -> ListedEdges | None:
    if max(sizes) >= LIMIT:
        return None
    src, (to_targets, stride) = edge_index.data_ptr(), edge_index.stride()
    ends = src, src + 8 * to_targets, stride, edge_index.shape[1]
    weight = None if weight is None else weight.resolve_neg().contiguous()
    try:
        return ListedEdges(*ends, sizes, scaling, own, 0 if weight is None else weight.data_ptr(), _TYPES[dtype])
    except ValueError:
        return None  # the usual route words the error


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: ListedEdges, transposed: bool) -> Tensor:
        ctx.edges, ctx.transposed = edges, transposed
        return _launch(x, edges, transposed)

    @staticmethod
    @_modes.hidden_from_dynamo
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return sum_over(ctx.edges, gradient, not ctx.transposed), None, None


_record = _internals.direct_apply(_Sum)


def _launch(x: Tensor, edges: ListedEdges, transposed: bool) -> Tensor:
    x = x.resolve_neg().contiguous()
    out = x.new_empty(edges.sizes[not transposed], x.shape[1])
    edges.sum(x.data_ptr(), out.data_ptr(), x.shape[1], transposed)
    return out


# Compiled code passes only tensors. So a *ticket* stands for the listed edges, and all layers and backward share one.

_by_ticket: weakref.WeakKeyDictionary[UntypedStorage, ListedEdges] = weakref.WeakKeyDictionary()


def _checked(edge_index: Tensor, sizes: tuple[int, int], scaling: int, dtype: torch.dtype) -> ListedEdges:
    edges = _listed(edge_index, sizes, Scaling(scaling), float(scaling == Scaling.GCN), dtype)
    if edges is None:
        Graph.from_edge_index(edge_index, sizes)  # which raises for a wrong index or size
        raise MemoryError("there is no memory to count the degrees")
    return edges


def _new_ticket(edge_index: Tensor, *options: Any) -> Tensor:
    return edge_index.new_zeros(1)


def _list(edge_index: Tensor, num_src: int, num_dst: int, scaling: int, dtype: torch.dtype) -> Tensor:
    ticket = _new_ticket(edge_index)
    _by_ticket[ticket.untyped_storage()] = _checked(edge_index, (num_src, num_dst), scaling, dtype)
    return ticket


def _sum_listed(x: Tensor, edge_index: Tensor, ticket: Tensor, rows: int, scaling: int, transposed: bool) -> Tensor:
    """`rows` are those of the result. If the ticket was copied on its way here, the edges are listed again."""
    sizes = (rows, len(x)) if transposed else (len(x), rows)
    edges = _by_ticket.get(ticket.untyped_storage())
    if edges is None or (edges.sizes, edges.dtype) != (sizes, _TYPES[x.dtype]):
        edges = _checked(edge_index, sizes, scaling, x.dtype)
    return _launch(x, edges, transposed)


def _save_edges(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, edge_index, ticket, _, scaling, transposed = inputs
    ctx.save_for_backward(edge_index, ticket)
    ctx.options = x.shape[0], scaling, not transposed


_COMPILED_LIST = define(
    "list_edges",
    "(Tensor edge_index, SymInt num_src, SymInt num_dst, int scaling, ScalarType dtype) -> Tensor",
    _list,
    _new_ticket,
    host_only=True,
)
_COMPILED_SUM = define(
    "listed_sum",
    "(Tensor x, Tensor edge_index, Tensor ticket, SymInt rows, int scaling, bool transposed) -> Tensor",
    _sum_listed,
    lambda x, edge_index, ticket, rows, *options: x.new_empty(rows, x.shape[1]),
    host_only=True,
)
torch.library.register_autograd(
    _COMPILED_SUM,
    lambda ctx, gradient: (_COMPILED_SUM(gradient, *ctx.saved_tensors, *ctx.options), *[None] * 5),
    setup_context=_save_edges,
)


def sum_over(edges: ListedEdges | _Traced, x: Tensor, transposed: bool = False) -> Tensor:
    if isinstance(edges, _Traced):
        return _COMPILED_SUM(x, edges.edge_index, edges.ticket, edges.num_dst, edges.scaling, transposed)
    is_readable = _is_plain(x) and x.data_ptr() and _modes.is_unobserved()
    if not is_readable or _TYPES[x.dtype] != edges.dtype or not edges.serves(x.shape[0], x.shape[1], transposed):
        return _sum_in_pytorch(edges, x, transposed)
    if x.requires_grad and torch.is_grad_enabled():
        return _record(x, edges, transposed)
    return _launch(x, edges, transposed)


def _sum_in_pytorch(edges: ListedEdges, x: Tensor, transposed: bool) -> Tensor:
    """For what the kernel cannot read, such as the batched gradients of a Jacobian."""
    ends, weight, own = (torch.tensor(array.copy()) for array in edges.arrays())
    far, near = ends.T.flip(0) if transposed else ends.T
    out = own.to(x)[:, None] * x if edges.has_own else x.new_zeros(edges.sizes[not transposed], x.shape[1])
    return out.index_add(0, near, weight.to(x)[:, None] * x.index_select(0, far))


def scaling_of(layer: Any) -> Scaling | None:
    return _SCALINGS.get(REDUCTIONS[str(layer.aggr)])


def pair(x: Any) -> tuple[Tensor, Tensor]:
    return x if type(x) is tuple else (x, x)
