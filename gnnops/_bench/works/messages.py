"""Layers written as messages, beside the same layers in plain PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import gnnops
from gnnops._bench.cases import HALVES, Case, Contender, Entry, Trial, WrongResult
from gnnops._bench.inputs.arrays import Torch
from gnnops._bench.inputs.edges import Edges, Graphs, with_inverses
from gnnops._bench.peers import message_peers
from gnnops._bench.peers.peers_torch import compiled
from gnnops._bench.works.message_examples import EXAMPLES

#: For a graph without types of its own: as many as FB15k-237 has with its inverse edges.
TYPES = 474
#: Rounding moves a few elements across a kink or a tie, where the gradient jumps.
_STRAYS = 1e-3


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _typed_edges(name: str, graphs: Graphs) -> tuple[Edges, Any, int]:
    """The edges, their types and the number of types."""
    data = graphs.datasets.get(name)
    if data is None or data.edge_type is None:
        edges = graphs.edges(name)
        return edges, np.random.default_rng(edges.seed).integers(0, TYPES, edges.num_edges), TYPES
    src, dst, types, count = with_inverses(data)
    return Edges(graphs.xp, graphs.xp.asarray(src), graphs.xp.asarray(dst), data.num_nodes, graphs.seed), types, count


class _Problem:
    """The inputs, and the float64 answer on the sample's edges. The check's seeds are 0 on all others."""

    def __init__(self, case: Case, graphs: Graphs) -> None:
        self.case = case
        assert case.model is not None and case.width is not None
        self.example, self.peer = EXAMPLES[case.model], getattr(message_peers, case.model)
        arguments = self.example.arguments(case.width)
        if any(x.rows == "type" for x in arguments):
            self.edges, edge_type, self.num_types = _typed_edges(case.graph, graphs)
        else:
            self.edges, edge_type, self.num_types = graphs.edges(case.graph), None, 0
        edges, sample, rng = self.edges, self.edges.sample, np.random.default_rng(self.edges.seed)
        self._put = lambda x, dtype=None: Torch(edges.xp).put(edges.xp.asarray(x), dtype)
        counts = {"src": edges.num_nodes, "dst": edges.num_nodes, "edge": edges.num_edges, "type": self.num_types}
        self._sampled = {"src": sample.sources, "dst": sample.targets, "edge": sample.edges}

        def drawn(rows: str | None, shape: Sequence[int], scale: float = 1.0) -> torch.Tensor:
            values = rng.standard_normal((*([counts[rows]] if rows else []), *shape), np.float32)
            return self._put(np.asarray(values * scale), case.dtype)

        self.inputs = [drawn(x.rows, x.shape, x.scale).requires_grad_(x.learned and case.backward) for x in arguments]
        self.types = None if edge_type is None else self._put(edge_type)
        self.src, self.dst = self._put(edges.src, "int64"), self._put(edges.dst, "int64")

        small = [
            self._part(x, argument.rows).requires_grad_(x.requires_grad) for x, argument in zip(self.inputs, arguments)
        ]
        types = None if self.types is None else self._part(self.types, "edge").long()
        graph = message_peers.EdgeTensors(
            torch.tensor(sample.src), torch.tensor(sample.dst), len(sample.targets), types
        )
        results = _as_tuple(self.peer(graph, *small))
        kinds = ["edge" if at in self.example.edge_results else "dst" for at in range(len(results))]
        self._answers: list[tuple[str | None, torch.Tensor]] = list(zip(kinds, results))
        self.seeds = [drawn(rows, y.shape[1:]) for rows, y in self._answers] if case.backward else []
        self.masked = [self._masked(g, rows) for g, rows in zip(self.seeds, kinds)]
        if case.backward:
            seeds = [self._part(g, rows) for g, rows in zip(self.seeds, kinds)]
            gradients = torch.autograd.grad(results, [x for x in small if x.requires_grad], seeds)
            self._answers += zip((x.rows for x in arguments if x.learned), gradients)

    def _part(self, x: torch.Tensor, rows: str | None) -> torch.Tensor:
        """The sample's rows, on the host in float64."""
        return torch.from_numpy(Torch(self.edges.xp).take(x, self._sampled.get(rows or "")))

    def _masked(self, g: torch.Tensor, rows: str) -> torch.Tensor:
        masked, kept = torch.zeros_like(g), self._put(self._sampled[rows], "int64")
        masked[kept] = g[kept]
        return masked

    def _verify(self, found: Sequence[torch.Tensor]) -> None:
        tolerance = 0.1 if self.case.dtype in HALVES else 2e-3
        for at, ((rows, want), got) in enumerate(zip(self._answers, found, strict=True)):
            want, got = want.detach(), self._part(got, rows)
            wrong = ~((got - want).abs() <= tolerance * (want.abs() + want.square().mean().sqrt()))
            if got.shape != want.shape or wrong.sum() > _STRAYS * wrong.numel():
                raise WrongResult(f"result or gradient {at} is wrong in {wrong.sum():,} of {wrong.numel():,} values")

    def entry(self, function: Callable[..., Any]) -> Entry:
        def call(seeds: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            results = _as_tuple(function(*self.inputs))
            learned = [x for x in self.inputs if x.requires_grad]
            return (*results, *torch.autograd.grad(results, learned, seeds)) if seeds else results

        return Entry(partial(call, self.seeds), partial(call, self.masked), self._verify)

    def ours(self, operator: Callable[..., Any]) -> Entry:
        graph = gnnops.Graph(self.src, self.dst, self.edges.num_nodes)
        graph = graph if self.types is None else graph.with_types(self.types, self.num_types)
        return self.entry(partial(operator, graph.prepare()))

    def plain(self, is_compiled: bool) -> Entry:
        graph = message_peers.EdgeTensors(self.src, self.dst, self.edges.num_nodes, self.types)
        return self.entry(partial(compiled(self.peer) if is_compiled else self.peer, graph))


def _contenders(problem: _Problem) -> Iterator[Contender]:
    case = problem.case
    yield Contender("gnnops", partial(problem.ours, problem.example.function))
    if case.model in ("spmm", "gat"):
        yield Contender("built-in", partial(problem.ours, getattr(gnnops, case.model)))
    if "torch" in case.peers:
        yield Contender("PyTorch", partial(problem.plain, False))
    if "torch-compiled" in case.peers:
        yield Contender("PyTorch compiled", partial(problem.plain, True))


def trial(case: Case, graphs: Graphs) -> Trial:
    problem = _Problem(case, graphs)
    return Trial(list(_contenders(problem)), problem.edges.num_nodes, problem.edges.num_edges)
