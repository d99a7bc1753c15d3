"""Runs terms through the compiler. It says which of their indices are the sources and the targets of a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops import Graph
from gnnops._arrays.dtypes import accumulator
from gnnops._compiler.expr.leaves import REAL, STORED
from gnnops._compiler.expr.nodes import TABLE, Expr
from gnnops._compiler.schedule.roles import inputs_of, plan_with_roles
from gnnops._compiler.schedule.steps import Context
from gnnops._graph.types import own_types, types_of
from gnnops._operators.declarations import DST, SRC

from .._compile.sizes import example
from .._library import library_named
from . import _context, _saved, _state
from ._index import End
from ._terms import ROUNDINGS, Leaf, as_operand, cut_off


class Goal(NamedTuple):
    expr: Expr
    #: EDGE; or DST for a reduction, and ONE for a total.
    rows: int
    dtype: torch.dtype


class Edges(NamedTuple):
    size: int
    device: torch.device
    #: What a reduction goes by.
    targets: End | None = None


def run(goals: Sequence[Goal], leaves: Mapping[Expr, Leaf], edges: Edges) -> list[Tensor]:
    """Each goal as `[rows, *shape]`."""
    exprs = tuple(goal.expr for goal in goals)
    inputs, constants = inputs_of(exprs), cut_off(exprs)
    data = [leaves[node].current() for node in inputs]
    if constants:
        data = [x.detach() if node in constants and isinstance(x, Tensor) else x for node, x in zip(inputs, data)]
    ends = sorted(dict.fromkeys(x for x in data if isinstance(x, End)), key=lambda end: -example(end.rows))
    src, dst = _source_and_target(ends, edges.targets)
    graph = dst.by.graph_from(src.by, src.rows, dst.rows) if src and dst else _graph_of_one_node(edges)
    others = [end for end in ends if end not in (src, dst)]

    types = {x.dtype for x in data if isinstance(x, Tensor)} | {goal.dtype for goal in goals}
    dtype = next((kind for kind in (torch.float64, *ROUNDINGS) if kind in types), torch.float32)
    roles = [
        (DST if x == dst else SRC if x == src else TABLE - others.index(x))
        if isinstance(x, End)
        else (STORED if getattr(x, "dtype", None) is dtype else REAL)
        for x in data
    ]
    xp = library_named(graph.device)
    plan = plan_with_roles(tuple((x, rows, kind is dtype) for x, rows, kind in goals), tuple(roles), xp.device != "cpu")
    context = Context(xp, graph._structure, str(dtype).removeprefix("torch."))
    real = accumulator(context.dtype)

    def array(slot: int) -> Tensor:
        if slot >= len(inputs):
            return _index_array(xp, graph, others[slot - len(inputs)])
        if not isinstance(data[slot], Tensor):
            return xp.number(data[slot], real)
        return as_operand(data[slot] if roles[slot] == STORED else xp.astype(data[slot], real), inputs[slot])

    if _state.current.scope:
        _state.current.scope.has_kernels = True
    with xp.own_precision(), _saved.guarded([leaves[node] for node in inputs]):
        results = plan.run(context, {slot: array(slot) for slot in plan.inputs})
    return [x.view(x.shape[0], *goal.expr.shape).to(goal.dtype) for x, goal in zip(results, goals)]


def _source_and_target(ends: Sequence[End], targets: End | None) -> tuple[End | None, End | None]:
    """`ends` are those that are gathered by, the largest table first."""
    if targets or not ends:
        return next((end for end in ends if end != targets), targets), targets
    src, dst = ends[0], ends[min(1, len(ends) - 1)]
    # A checkpoint must save the same tensors in the same order twice, whatever was sorted in between.
    return (dst, src) if _context.saving_hook() is None and src.by.has_graph_from(dst.by) else (src, dst)


def _graph_of_one_node(edges: Edges) -> Graph:
    """For terms that gather nothing."""
    zeros = torch.zeros(edges.size, dtype=torch.int32, device=edges.device)
    return Graph(zeros, zeros, 1, validate=False)


def _index_array(xp: Any, graph: Graph, end: End) -> Tensor:
    """A third index counts as the edges' types, so that they are sorted by it only once."""
    return own_types(xp, types_of(end.by.as_types_of(graph, end.rows), "a table")).view(-1, 1, 1)
