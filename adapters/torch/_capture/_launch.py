"""Runs an expression on gnnops's kernels: a ready-made operator if one fits, or else a compiled message."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import gnnops
from gnnops import Graph
from gnnops._compiler.rewrite.linear_maps import NARROW
from gnnops._messages import Unsupported

from . import _algebra, _context, _nodes, _saved, _state
from ._index import Index
from ._messages import message_of
from ._nodes import Node, data_of, walk

#: A message multiplies by a matrix of up to this many elements, and again in backward. Past it, that
#: second product would cost more than storing the first.
LARGEST_MATRIX = 8192


class End(NamedTuple):
    """The sources or the targets: each edge's row, and how many rows there are."""

    rows_of_edges: Index
    num_rows: int


def _end(leaf: Node) -> End:
    return End(leaf.index, len(leaf.data))


def _ends(roots: Sequence[Node]) -> list[End]:
    """What the expressions gather by, the largest table first."""
    ends = dict.fromkeys(_end(node) for node in walk(*roots) if node.op == "gather")
    return sorted(ends, key=lambda end: -end.num_rows)


def _graph(src: End, dst: End) -> Graph:
    return dst.rows_of_edges.graph_from(src.rows_of_edges, src.num_rows, dst.num_rows)


def _note(reason: str, node: Node) -> None:
    if _state.current.scope:
        _state.current.scope.note_stored(reason, node.width)


def is_costly(node: Node) -> bool:
    """Whether `node` is a product that a message leaves to the array library."""
    return node.op == "linear" and node.args[1].shape[0] > NARROW and node.args[1].shape[1] > 1


def _is_large_product(node: Node, exact: bool) -> bool:
    if node.op != "linear":
        return False
    scope = _state.current.scope
    if is_costly(node) and (exact or (scope and scope.stores_products)):
        return True
    return node.args[1].width > LARGEST_MATRIX or node.known_value() is not None


def without_large_products(root: Node, exact: bool = False) -> Node:
    """`root`, with each product by a large matrix computed for every edge.

    With `exact`, two launches must give the same bits, which the array library's products do not promise.
    """
    if _is_large_product(root, exact):
        value = root.known_value()
        if value is None:
            with _nodes.recording(bool(_nodes.trainable(root))):
                value = _nodes.store(root, _saved.evaluate(root, {root.args[0]: edge_values(root.args[0])}))
            _note("a linear map follows a function of the whole edge", root)
        return _nodes.edge(value)
    args = [without_large_products(arg, exact) for arg in root.args]
    unchanged = all(new is old for new, old in zip(args, root.args))
    return root if unchanged else Node(root.op, args, root.shape, root.dtype, *root.options)


def note_repeats(roots: Sequence[Node], scope: _state.Scope | None) -> None:
    """To be called before `roots` are computed. No costly product is fused twice, since storing it is faster."""
    if scope and any(node.launched and is_costly(node) for node in walk(*roots)):
        scope.stores_products = True


def _for_launch(roots: Sequence[Node]) -> list[Node]:
    note_repeats(roots, _state.current.scope)
    fused = [without_large_products(root) for root in roots]
    for node in walk(*roots):
        node.launched = True
    return fused


def edge_values(node: Node) -> Tensor:
    """`[E, *shape]`, with none of the intermediate values stored."""
    if node.op == "reshape":
        return edge_values(node.args[0]).reshape(-1, *node.shape)
    with _nodes.without_autocast(_device(node)):
        (node,) = _for_launch([node])
        ends = _ends([node])
        if not ends or not node.args:
            return _saved.evaluate(node)
        src, dst = ends[0], ends[min(1, len(ends) - 1)]
        # A checkpoint must save the same tensors in the same order twice, whatever was sorted in between.
        if _context.saving_hook() is None and src.rows_of_edges.has_graph_from(dst.rows_of_edges):
            src, dst = dst, src
        if operands := _dot_operands(node, src, dst):
            return gnnops.sddmm(_graph(src, dst), operands[0], operands[1]).unsqueeze(-1)
        with _saved.guarded():
            return _compiled([node], src, dst, None)[0]


def _device(node: Node) -> torch.device:
    return next(leaf.data.device for leaf in walk(node) if leaf.data is not None)


def _dot_operands(node: Node, src: End, dst: End) -> list[Tensor] | None:
    if node.op != "sum" or node.options[0] != (len(node.shape) - 1,) or node.args[0].op != "mul":
        return None
    a, b = node.args[0].args
    if a.op == b.op == "gather" and a.shape == b.shape and a.dtype.is_floating_point:
        a, b = (a, b) if _end(a) == src else (b, a)
        return [a.data.to(node.dtype), b.data.to(node.dtype)]
    return None


def reduce(roots: Sequence[Node], dst: End, how: str) -> list[Tensor]:
    """The sum, max or min of each expression over each target's edges; 0 where there is none."""
    if _state.current.scope:
        _state.current.scope.launches += 1
    with _nodes.without_autocast(dst.rows_of_edges.values.device):
        roots = _for_launch(roots)
        src = next((end for end in _ends(roots) if end != dst), dst)
        with _saved.guarded():
            if len(roots) == 1 and (result := _ready_made(roots[0], src, dst, how)) is not None:
                return [result.reshape(dst.num_rows, *roots[0].shape)]
            return _compiled(roots, src, dst, how)


def _factors(node: Node) -> list[Node]:
    return [factor for arg in node.args for factor in _factors(arg)] if node.op == "mul" else [node]


def _ready_made(node: Node, src: End, dst: End, how: str) -> Tensor | None:
    """The result of `spmm` or `aggregate`, which need no kernel of their own, if one of them fits."""
    while node.op == "reshape":
        node = node.args[0]
    if node.op == "edge":
        return gnnops.aggregate(_graph(src, dst), None, data_of(node), reduce=how)
    factors = _factors(node)
    tables = [factor for factor in factors if factor.op == "gather"]
    weights = [factor for factor in factors if factor.op == "edge"]
    if len(tables) != 1 or len(weights) != len(factors) - 1 or tables[0].shape != node.shape:
        return None
    graph, x = _graph(src, dst), tables[0].data.to(node.dtype)
    if not weights:
        return gnnops.spmm(graph, x, reduce=how)
    # The weights must vary along the leading axes alone: those are the heads.
    shape = functools.reduce(lambda a, b: tuple(map(max, a, b)), (weight.shape for weight in weights))
    leading = max((axis + 1 for axis, size in enumerate(shape) if size > 1), default=0)
    if how != "sum" or shape[:leading] != node.shape[:leading] or 0 < leading == len(shape):
        return None
    weight = math.prod(map(data_of, weights[1:]), start=data_of(weights[0]))
    heads = math.prod(shape)
    weight = weight.to(torch.promote_types(node.dtype, torch.float32)).reshape(-1, heads)
    return gnnops.spmm(graph, x.reshape(len(x), heads, -1), weight)


def _compiled(roots: Sequence[Node], src: End, dst: End, how: str | None) -> list[Tensor]:
    nodes = walk(*roots)
    place = {node: position for position, node in enumerate(nodes)}
    types = {node.dtype for node in nodes if node.op not in ("number", "shared")}
    real = torch.float64 if torch.float64 in types else torch.float32
    # The kernel reads this type as well as `real`.
    kept = roots[0].dtype if real is torch.float32 and roots[0].dtype.is_floating_point else real
    graph = _graph(src, dst)
    lookups = [end for end in _ends(roots) if end not in (src, dst)]
    kinds = {src: "Src", dst: "Dst"}
    if lookups:
        first = lookups.pop(0)
        graph, kinds[first] = first.rows_of_edges.as_types_of(graph, first.num_rows), "PerType"
    arrays: list[Any] = [end.rows_of_edges.values for end in lookups]
    roles: list[Any] = ["Edge"] * len(lookups)
    steps = []
    for node in nodes:
        if node.args:
            steps.append((node.op, tuple(place[arg] for arg in node.args), node.shape, node.options))
            continue
        steps.append(("input", (), node.shape, (len(arrays),)))
        if node.op == "number":
            arrays.append(float(node.options[0]))
        else:
            arrays.append(data_of(node) if node.dtype in (kept, real) else data_of(node).to(real))
        if node.op == "gather":
            end = _end(node)
            roles.append(kinds.get(end) or lookups.index(end))
        else:
            roles.append("Edge" if node.op == "edge" else "Shared")
    message = message_of(tuple(steps), tuple(place[root] for root in roots), tuple(roles), how)
    try:
        results = message(graph, *arrays)
    except Unsupported as error:
        _note(str(error), roots[0])
        values = [_nodes.evaluate(root) for root in roots]
        return [gnnops.aggregate(graph, None, rows, reduce=how) for rows in values] if how else values
    return [result.to(root.dtype) for result, root in zip(results, roots)]


def total(node: Node, dst: End, weight: Node | None = None) -> Tensor:
    """The sum of `weight * node` over each target's edges. A last linear map is applied to the sums instead."""
    if node.op == "mul" and weight is None:
        for factor, other in (node.args, node.args[::-1]):
            if factor.op == "edge" and factor.width == 1 and _ends_in_product(other):
                return total(other, dst, _nodes.edge(data_of(factor).to(node.dtype))).to(node.dtype)
    if node.op == "add" and _ends_in_product(node):
        return (total(node.args[0], dst, weight) + total(node.args[1], dst, weight)).to(node.dtype)
    if node.op != "linear" or node.known_value() is not None:
        return reduce([node if weight is None else _algebra.binary("mul", weight, node)], dst, "sum")[0]
    operand, matrix, *bias = node.args
    with _nodes.without_autocast(matrix.data.device):
        sums = total(operand, dst, weight)
        real = torch.promote_types(sums.dtype, torch.float32)
        out = sums.to(real) @ matrix.data.to(real)
        if bias:
            count = dst.rows_of_edges.degree(dst.num_rows) if weight is None else total(weight, dst)
            out = out + count.view(-1, *[1] * len(node.shape)) * bias[0].data.to(real)
    return out.to(node.dtype if weight is None else torch.promote_types(node.dtype, weight.dtype))


def _ends_in_product(node: Node) -> bool:
    if node.op == "add":
        summable = all(
            arg.shape == node.shape and arg.op not in ("shared", "number") and arg.dtype.is_floating_point
            for arg in node.args
        )
        return summable and any(map(_ends_in_product, node.args))
    return node.op == "linear" and node.known_value() is None
