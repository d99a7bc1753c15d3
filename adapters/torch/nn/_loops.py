"""The per-edge data of the loops that an attention layer adds."""

from typing import Any

import torch
from torch import Tensor

import gnnops

from .._edges.memos import remember
from ._base import batch_first, rows_first
from ._edges import Edges, as_tensor

_SUMS = ("add", "sum", "mean")
_OTHERS = {"max": "amax", "amax": "amax", "min": "amin", "amin": "amin", "mul": "prod"}


def fill_value_problem(fill_value: Any) -> str | None:
    """Says what is wrong with `fill_value`, if anything."""
    names = (*_SUMS, *_OTHERS)
    if fill_value is None or isinstance(fill_value, (int, float, Tensor)) or fill_value in names:
        return None
    return f"fill_value is {fill_value!r}; expected a number, a tensor or one of {', '.join(names)}"


def check_fill_value(fill_value: Any) -> None:
    """Refuses an unknown rule for the loops' features."""
    if problem := fill_value_problem(fill_value):
        raise ValueError(problem)


def append_loop_features(edges: Edges, edge_attr: Tensor, count: int, fill_value: Any, flow: str) -> Tensor:
    """`[..., E, D]` features, followed by those of the loops in `edges.with_loops(count)`."""
    rows = rows_first(edge_attr)
    shape = (count, *rows.shape[1:])
    # PyG groups the edges by the second row of edge_index, whatever the flow.
    by_target = flow == "source_to_target"
    if isinstance(fill_value, Tensor):
        loops = fill_value.to(rows).expand(shape)
    elif not isinstance(fill_value, str):
        loops = rows.new_full(shape, 1 if fill_value is None else fill_value)
    elif fill_value in _SUMS:
        # The looped graph has dropped the old loops and is sorted anyway. Its new loops add zeros.
        looped = edges.with_loops(count)
        graph = looped.graph if by_target else remember(looped.memo, "by source", looped.graph.reverse)
        loops = gnnops.aggregate(graph, None, torch.cat([rows, rows.new_zeros(shape)]))[:count]
        if fill_value == "mean":
            others = (as_tensor(graph.in_degree)[:count] - 1).clamp(min=1)
            loops = loops / others.view(count, *[1] * (rows.dim() - 1))
    else:
        src, dst = edges.ends()
        slot = torch.where(src == dst, count, (dst if by_target else src).clamp(max=count))
        slot = slot.view(-1, *[1] * (rows.dim() - 1)).expand_as(rows)
        empty = rows.new_full((count + 1, *shape[1:]), fill_value == "mul")
        loops = empty.scatter_reduce(0, slot, rows, _OTHERS[fill_value], include_self=False)[:count]
    # A replaced loop's features may be NaN, as a direction of length 0 is. The gradient of their map would read them.
    is_replaced = remember(edges.memo, ("replaced", count), lambda: edges.with_loops(count).ends()[1] < 0)
    return batch_first(torch.cat([rows, loops]).masked_fill_(is_replaced.view(-1, *[1] * (rows.dim() - 1)), 0))


def as_matrix(src: Tensor, dst: Tensor, values: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse matrix with the size and layout of `like` and a row of `values` at each edge, and its values."""
    size = (*like.shape[:2], values.shape[1])
    matrix = torch.sparse_coo_tensor(torch.stack([dst, src]), values, size, check_invariants=False).coalesce()
    # Not the compressed matrix's own `values()`, whose gradient PyTorch cannot add to the matrix's.
    values = matrix.values()
    if like.layout == torch.sparse_csc:
        values = values[matrix.indices()[1].argsort(stable=True)]
    return matrix if like.layout == torch.sparse_coo else matrix.to_sparse(layout=like.layout), values
