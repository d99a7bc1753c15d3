"""The fixed cost of one prepared call on a tiny graph, beside `torch.mul`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import gnnops
from gnnops._bench.cases import Case, Contender, Entry, Trial
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.arrays import Torch
from gnnops._bench.inputs.edges import Graphs

_HEADS = 2


def _operator(name: str, nodes: int, edges: int, width: int) -> tuple[Callable[..., Any], dict[str, str], list[Any]]:
    """One of `CALLED`: the function, its options, and its arrays' shapes."""
    rows, head = (nodes, width), (_HEADS, max(width // _HEADS, 1))
    heads, scores = (nodes, *head), (nodes, _HEADS)
    table: dict[str, Any] = {
        "spmm": (gnnops.spmm, {}, [rows]),
        "max": (gnnops.spmm, {"reduce": "max"}, [rows]),
        "aggregate": (gnnops.aggregate, {"activation": "relu"}, [rows, (edges, width)]),
        "sddmm": (gnnops.sddmm, {}, [rows, rows]),
        "edge_softmax": (gnnops.edge_softmax, {}, [(edges, _HEADS)]),
        "gcn": (gnnops.gcn, {}, [rows]),
        "gat": (gnnops.gat, {}, [heads, scores, scores]),
        "gatv2": (gnnops.gatv2, {}, [heads, heads, head]),
        "dot_attention": (gnnops.dot_attention, {}, [heads, heads, heads]),
    }
    return table[name]


def trial(case: Case, graphs: Graphs) -> Trial:
    """`case.model` names the operator. Under `call` both contenders record for autograd, even without backward."""
    edges, rng = graphs.edges(case.graph), np.random.default_rng(graphs.seed)
    home, recorded = Torch(edges.xp), case.work == "call"
    function, options, shapes = _operator(case.model or "spmm", edges.num_nodes, edges.num_edges, case.width or 1)

    def draw(shape: tuple[int, ...]) -> torch.Tensor:
        return home.put(edges.xp.asarray(rng.random(shape, np.float32)))

    def entry(call: Callable[..., Any], inputs: list[torch.Tensor]) -> Entry:
        """The answer is the same call in float64."""
        wide = [x.detach().double().requires_grad_(case.backward) for x in inputs]
        g = draw(call(*wide).shape) if case.backward else None
        answers = home.differentiated(call, wide)(None if g is None else g.double())
        probe = partial(home.differentiated(call, inputs), g)

        def verify(results: Any) -> None:
            for got, want in zip(results, answers, strict=True):
                oracle.compare("the result", home.take(got), home.take(want))

        # Wrappers would weigh on a call this short, and more on the faster side.
        return Entry(probe if case.backward else partial(call, *inputs), probe, verify)

    def ours() -> Entry:
        graph = gnnops.Graph(home.put(edges.src), home.put(edges.dst), edges.num_nodes, weight=draw((edges.num_edges,)))
        inputs = [draw(shape).requires_grad_(recorded) for shape in shapes]
        return entry(partial(function, graph.prepare(), **options), inputs)

    def multiply() -> Entry:
        shape = edges.num_nodes, case.width or 1
        return entry(torch.mul, [draw(shape).requires_grad_(recorded) for _ in range(2)])

    others = [Contender("torch.mul", multiply)] if case.peers else []
    return Trial([Contender("gnnops", ours), *others], edges.num_nodes, edges.num_edges)
