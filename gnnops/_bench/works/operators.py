"""gnnops's operators as contenders: beside the peers, or beside themselves on another graph or type."""

from functools import partial
from typing import Any

import numpy as np

import gnnops
from gnnops._bench.cases import HALVES, LIMIT, SUMS, Case, Contender, Entry, Trial
from gnnops._bench.inputs.arrays import library
from gnnops._bench.inputs.edges import Edges, Graphs
from gnnops._bench.inputs.problem import Problem
from gnnops._bench.peers import limit, peers

REPLAY_BELOW = 10_000_000  # edges; on smaller graphs a GPU would wait for Python


def _entry(problem: Problem, dtype: str | None, clustered: bool) -> Entry:
    case, edges = problem.case, problem.edges
    arrays, inputs = library(case.arrays, problem.xp), problem.inputs(case.arrays, dtype)
    weight = problem.weight
    if weight is not None:
        weight = arrays.put(weight, "float64" if case.dtype == "float64" else None)
    graph = gnnops.Graph(arrays.put(edges.src), arrays.put(edges.dst), edges.num_nodes, weight=weight)
    graph = (graph.clustered() if clustered else graph).prepare()
    operator = gnnops.spmm if case.work in ("sum", "max") else getattr(gnnops, case.work)
    options: dict[str, Any] = {"reduce": "max"} if case.work == "max" else {}
    function = partial(operator, graph, **options)
    if case.arrays == "jax":
        from gnnops._bench.peers.peers_jax import differentiated, jitted

        return jitted(problem, differentiated(lambda _, *values: function(*values)), (), dtype)
    if case.arrays == "torch":
        return problem.entry("torch", arrays.differentiated(function, inputs), dtype)

    def call(g: Any) -> tuple[Any, ...]:
        if g is None:
            return (function(*inputs),)
        out, pullback = gnnops.vjp(operator, graph, *inputs, **options)
        return out, *pullback(g)

    return problem.entry(case.arrays, call, dtype)


def _ours(name: str, problem: Problem, dtype: str | None = None, clustered: bool = False) -> Contender:
    return Contender(name, partial(_entry, problem, dtype, clustered), traffic=problem.traffic(dtype))


def trial(case: Case, graphs: Graphs) -> Trial:
    def on(edges: Edges) -> Problem:
        return Problem(case, edges).prepared()

    edges = graphs.edges(case.graph)
    problem = on(edges)
    if case.compare == "peers":
        others = [other._replace(traffic=problem.traffic()) for other in peers.contenders(problem)]
    elif case.compare == "clustered":
        others = [_ours("clustered", problem, clustered=True)]
    elif case.compare == "halves":
        others = [_ours(dtype, problem, dtype) for dtype in HALVES]
    elif case.compare == "ring":
        others = [_ours("on a ring", on(graphs.shaped("ring", max(edges.num_edges, 6))))]
    else:
        kind, count = graphs.shape(case.graph)
        denser, larger = on(graphs.shaped(kind, 10 * count, edges.num_nodes)), on(graphs.shaped(kind, 10 * count))
        others = [_ours("10x edges", denser), _ours("10x edges and nodes", larger)]
        if graphs.xp is np:
            others += [*limit.contenders(problem), *limit.contenders(larger, f"{LIMIT}, 10x edges and nodes")]
    replay = case.work in SUMS and not case.backward and edges.num_edges < REPLAY_BELOW
    return Trial([_ours("gnnops", problem), *others], edges.num_nodes, edges.num_edges, replay=replay)
