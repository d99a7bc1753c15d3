"""The edges that one layer aggregates over: a whole graph, a sampled block, or one process's share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

import gnnops
from gnnops import Graph
from gnnops.training._transfers import Device, make_graph, to_device


def pick_rows(x: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """`x[rows]`, with a gradient that repeats bit for bit on a GPU too."""
    return gnnops.spmm(make_graph(rows, np.arange(len(rows)), (len(x), len(rows)), x.device), x)


def gcn_scales(src: np.ndarray, dst: np.ndarray, weight: Any, num_dst: int) -> tuple[np.ndarray, np.ndarray]:
    """Each target's `degree ** -0.5` as `gnnops.gcn` counts it, and whether it needs a loop added."""
    needs_loop = np.ones(num_dst, bool)
    needs_loop[dst[src == dst]] = False
    degree = np.bincount(dst, weight, minlength=num_dst).astype(np.float64) + needs_loop
    if (degree < 0).any():
        raise ValueError(f"GCN needs degrees of at least 0, but a node's edge weights sum to {degree.min()}")
    return np.divide(1, np.sqrt(degree), out=np.zeros(num_dst), where=degree > 0), needs_loop


class WholeHop:
    """Every edge of a graph that is in one place."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.num_dst = graph, graph.num_dst

    def sources(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def gcn(self, x: torch.Tensor) -> torch.Tensor:
        return gnnops.gcn(self.graph, x)

    def attend(self, operator: Callable[..., Any], *arrays: torch.Tensor, **options: Any) -> torch.Tensor:
        return operator(self.graph, *arrays, self_loops=True, **options)


class PartialHop:
    """The edges into some of a graph's nodes. The targets are also the first sources.

    The operators add loops and count degrees only on a square graph, so here the loops are listed, and
    `gcn_terms` gives what the whole graph knows: a factor per source, a factor per target for its listed
    edges, and the weight of each target's added loop.
    """

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, weight: Any, num_src: int, num_dst: int, device: Device
    ) -> None:
        self.src, self.dst, self.weight = src, dst, weight
        self.num_src, self.num_dst, self.device = num_src, num_dst, device

    def sources(self, x: torch.Tensor) -> torch.Tensor:
        """A row for every source, given the rows that this process holds."""
        return x

    def gcn_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        raise NotImplementedError

    def gcn(self, x: torch.Tensor) -> torch.Tensor:
        return gnnops.spmm(self._normalised, x)

    def attend(self, operator: Callable[..., Any], *arrays: torch.Tensor, **options: Any) -> torch.Tensor:
        for name in ("edge_score", "edge_x"):
            if (term := options.get(name)) is not None:  # the added loops have no edge term
                options[name] = torch.cat([term[self._not_loops], term.new_zeros(self.num_dst, *term.shape[1:])])
        return operator(self._looped, *arrays, **options)

    @cached_property
    def _not_loops(self) -> torch.Tensor:
        return to_device(np.flatnonzero(self.src != self.dst), self.device)

    @cached_property
    def graph(self) -> Graph:
        return make_graph(self.src, self.dst, (self.num_src, self.num_dst), self.device, self.weight)

    @cached_property
    def _looped(self) -> Graph:
        keep = self.src != self.dst
        return self._with_loops(self.src[keep], self.dst[keep], None)

    @cached_property
    def _normalised(self) -> Graph:
        source_scale, target_scale, loop_weight = self.gcn_terms()
        weight = source_scale[self.src] * target_scale[self.dst] * (1 if self.weight is None else self.weight)
        return self._with_loops(self.src, self.dst, np.concatenate([weight, loop_weight]))

    def _with_loops(self, src: np.ndarray, dst: np.ndarray, weight: np.ndarray | None) -> Graph:
        loops = np.arange(self.num_dst, dtype=np.int32)
        src, dst = np.concatenate([src, loops]), np.concatenate([dst, loops])
        return make_graph(src, dst, (self.num_src, self.num_dst), self.device, weight)


Hop = WholeHop | PartialHop
