"""Builds expressions, moving work from the edges to the nodes wherever that gives the same values.

Shapes and axes here are those of one edge's value.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._functions import FUNCTIONS
from ._nodes import Node, Shape, data_of, gather, named_rows, shared, with_data

_LEAVES = ("gather", "edge", "shared")
_MOST_PAIRS = 1024


def _on_data(leaf: Node, change: Callable[[Tensor, int], Tensor]) -> Node:
    """`change(data, number of axes before the value's)`, as a leaf of the same kind."""
    return with_data(leaf, change(data_of(leaf), int(leaf.op != "shared")))


def _same_rows(nodes: Sequence[Node]) -> bool:
    first = nodes[0]
    return all(n.op == "gather" and n.index is first.index and len(n.data) == len(first.data) for n in nodes)


def elementwise(op: str, args: Sequence[Node], shape: Shape, dtype: torch.dtype, *options: Any) -> Node:
    """A function of `FUNCTIONS`. If it reads one end of the edge alone, it runs now on the nodes."""
    varying = [arg for arg in args if arg.op not in ("shared", "number")]
    if op == "add" and len(varying) == 2 and (joint := _joint_table(*varying)):
        return joint
    if not _same_rows(varying):
        return Node(op, args, shape, dtype, *options)
    tables = [
        named_rows(arg) if arg.op == "gather" else arg.data if arg.op == "shared" else arg.options[0] for arg in args
    ]
    return gather(FUNCTIONS[op].in_torch(*tables, *options).to(dtype), varying[0].index, True)


def _joint_table(a: Node, b: Node) -> Node | None:
    """Two small tables' sum as one table with a row for each pair: a bond's embedded categories, for one."""
    if not (a.op == b.op == "gather" and a.index is not b.index):
        return None
    if len(a.data) * len(b.data) > min(_MOST_PAIRS, a.index.count // 8):
        return None
    return gather((a.data.unsqueeze(1) + b.data).flatten(0, 1), a.index.paired_with(b.index, len(b.data)))


def binary(op: str, a: Node, b: Node) -> Node:
    """`elementwise` for two arrays."""
    shape = tuple(map(max, a.shape, b.shape))
    return elementwise(op, (a, b), shape, torch.promote_types(a.dtype, b.dtype))


def reshape(node: Node, shape: Shape) -> Node:
    """The same elements. It goes inside a concatenation or a linear map, where `linear` can still find them."""
    if node.shape == shape or node.op == "number":
        return node
    if node.op in _LEAVES:
        return _on_data(node, lambda data, lead: data.reshape((*data.shape[:lead], *shape)))
    if node.op == "reshape":
        return reshape(node.args[0], shape)
    if node.shape[-1:] == shape[-1:] and node.stored is None:
        if node.op == "concat" and node.options[0] == len(node.shape) - 1:
            parts = [reshape(part, (*shape[:-1], part.shape[-1])) for part in node.args]
            return Node("concat", parts, shape, node.dtype, len(shape) - 1)
        if node.op == "linear":
            operand = reshape(node.args[0], (*shape[:-1], node.args[0].shape[-1]))
            return Node("linear", (operand, *node.args[1:]), shape, node.dtype)
    if node.op in ("add", "sub") and all(arg.shape == node.shape for arg in node.args) and node.stored is None:
        return Node(node.op, [reshape(arg, shape) for arg in node.args], shape, node.dtype)
    return Node("reshape", (node,), shape, node.dtype)


def narrow(node: Node, axis: int, start: int, length: int) -> Node:
    if length == node.shape[axis]:
        return node
    if node.op in _LEAVES:
        return _on_data(node, lambda data, lead: data.narrow(lead + axis, start, length))
    if node.op == "concat":
        along = node.options[0]
        if along != axis:
            return concat([narrow(part, axis, start, length) for part in node.args], along, node.dtype)
        parts = []
        for part in node.args:
            first, last = max(start, 0), min(start + length, part.shape[axis])
            parts += [narrow(part, axis, first, last - first)] if first < last else []
            start -= part.shape[axis]
        return concat(parts, axis, node.dtype)
    return Node("slice", (node,), resized(node.shape, axis, length), node.dtype, axis, start)


def resized(shape: Sequence[int], axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def concat(parts: Sequence[Node], axis: int, dtype: torch.dtype) -> Node:
    first = parts[0]
    if len(parts) == 1 and first.dtype == dtype:
        return first
    if _same_rows(parts):
        table = torch.cat([part.data for part in parts], axis + 1).to(dtype)
        return gather(table, first.index, all(part.options[0] for part in parts))
    shape = resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    if all(part.op == "add" and all(arg.shape == part.shape for arg in part.args) for part in parts):
        sides = list(zip(*(part.args for part in parts)))
        if all(map(_same_rows, sides)):  # towers, each a sum of a source's and a target's term
            return Node("add", [concat(side, axis, dtype) for side in sides], shape, dtype)
    return Node("concat", parts, shape, dtype, axis)


def total(node: Node, axes: tuple[int, ...], dtype: torch.dtype) -> Node:
    """The sum over `axes`, which are kept with length 1."""
    if node.op == "gather":
        return with_data(node, node.data.sum([axis + 1 for axis in axes], keepdim=True, dtype=dtype))
    return Node("sum", (node,), [1 if axis in axes else size for axis, size in enumerate(node.shape)], dtype, axes)


def linear(node: Node, matrix: Tensor, bias: Tensor | None) -> Node:
    """`node @ matrix + bias`, in the type of `matrix`. The terms that read one end are mapped on the nodes."""
    terms: list[Node] = []
    for term in _mapped_terms(node, matrix):
        twin = next((i for i, other in enumerate(terms) if _same_rows((term, other))), None)
        if twin is None:
            terms.append(term)
        else:
            terms[twin] = binary("add", terms[twin], term)
    result, *others = sorted(terms, key=lambda term: term.op != "gather")
    if bias is not None and result.op == "gather":
        result = with_data(result, result.data + bias)
    elif bias is not None:
        offset = bias + result.args[2].data if len(result.args) == 3 else bias.clone()
        result = Node("linear", (*result.args[:2], shared(offset)), result.shape, result.dtype)
    for term in others:
        result = binary("add", result, term)
    return result


def _mapped_terms(node: Node, matrix: Tensor) -> list[Node]:
    """Gathers and linear maps whose sum is `node @ matrix`."""
    if node.op == "gather":
        return [gather(named_rows(node).to(matrix.dtype) @ matrix, node.index, True)]
    if node.op == "concat" and node.options[0] == len(node.shape) - 1:
        blocks = matrix.split([part.shape[-1] for part in node.args])
        return [term for part, block in zip(node.args, blocks) for term in _mapped_terms(part, block)]
    if node.op in ("add", "sub") and _distributes(node):
        second = -matrix if node.op == "sub" else matrix
        return _mapped_terms(node.args[0], matrix) + _mapped_terms(node.args[1], second)
    shape = (*node.shape[:-1], matrix.shape[1])
    if node.op == "linear" and node.stored is None and node.args[0].shape[-1] <= node.shape[-1]:
        joined = [shared(factor.data.to(matrix.dtype) @ matrix) for factor in node.args[1:]]
        return [Node("linear", (node.args[0], *joined), shape, matrix.dtype)]
    return [Node("linear", (node, shared(matrix.clone())), shape, matrix.dtype)]


def _distributes(node: Node) -> bool:
    """Whether a map of each term of this sum costs the edges no more than a map of the sum."""
    if node.op in ("add", "sub"):
        return all(arg.shape == node.shape and _distributes(arg) for arg in node.args)
    return node.op == "gather" or (node.op == "linear" and node.args[0].shape[-1] < node.shape[-1])
