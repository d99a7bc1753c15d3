"""Seeded edge lists that take each path through the kernels."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class ExampleGraph:
    """A graph in NumPy arrays. Ends may be out of range, and those edges are dropped."""

    name: str
    src: Any
    dst: Any
    num_src: int
    num_dst: int
    weight: Any = None

    @property
    def num_edges(self) -> int:
        return len(self.src)

    @property
    def square(self) -> bool:
        return self.num_src == self.num_dst

    @functools.cached_property
    def ends(self) -> tuple[Any, Any]:
        """Sources and targets, both -1 for a dropped edge."""
        good = (self.src >= 0) & (self.src < self.num_src) & (self.dst >= 0) & (self.dst < self.num_dst)
        return np.where(good, self.src, -1), np.where(good, self.dst, -1)

    @property
    def complete(self) -> bool:
        return bool((self.ends[0] >= 0).all())

    @property
    def indptr(self) -> Any:
        dst = self.ends[1]
        return np.concatenate([[0], np.cumsum(np.bincount(dst[dst >= 0], minlength=self.num_dst))])

    def types(self, count: int) -> Any:
        """A type for each edge. Each is about half as common as the one before, and the second is unused."""
        drawn = np.random.default_rng(count).geometric(0.5, self.num_edges)
        return np.where(drawn == 1, 0, np.minimum(drawn, count - 1))

    @property
    def max_degree(self) -> int:
        """In either direction."""
        return max(int(np.bincount(end[end >= 0]).max(initial=0)) for end in self.ends)


def listed(name: str, src: Sequence[int], dst: Sequence[int], num_src: int, num_dst: int | None = None) -> ExampleGraph:
    ends = np.array(src, np.int64), np.array(dst, np.int64)
    return ExampleGraph(name, *ends, num_src, num_src if num_dst is None else num_dst)


def random(name: str, num_src: int, num_dst: int, edges: int, hubs: Sequence[int] = (), seed: int = 0) -> ExampleGraph:
    """Unsorted edges with duplicates, loops and isolated nodes.

    For each of `hubs`, one more target has exactly that in-degree, and one more source that out-degree.
    """
    rng = np.random.default_rng(seed)
    sources, targets = rng.permutation(num_src), rng.permutation(num_dst)

    def ordinary(nodes: Any, count: int) -> Any:
        return rng.choice(nodes[len(hubs) + (len(nodes) - len(hubs)) // 8 :], count)

    src, dst = ordinary(sources, edges), ordinary(targets, edges)
    loops = np.flatnonzero(np.isin(src, dst))[: edges // 10]
    dst[loops] = src[loops]
    repeated = rng.integers(0, max(edges, 1), edges // 8)
    parts = [(src, dst), (src[repeated], dst[repeated])]
    for source, target, degree in zip(sources, targets, hubs):
        parts.append((ordinary(sources, degree), np.full(degree, target)))
        parts.append((np.full(degree, source), ordinary(targets, degree)))
    src, dst = rng.permutation(np.concatenate(parts, axis=1), axis=1)
    return ExampleGraph(name, src, dst, num_src, num_dst)


def damaged(edges: ExampleGraph, seed: int = 0) -> ExampleGraph:
    """With about a fifth of the edges out of range. Some would be in range if narrowed to 32 bits."""
    rng = np.random.default_rng(seed)

    def spoil(end: Any, count: int) -> Any:
        bad = rng.choice([-1, -count - 1, count, count + 5, 2**31, 2**32, -(2**32)], len(end))
        return np.where(rng.random(len(end)) < 0.1, bad, end)

    src, dst = spoil(edges.src, edges.num_src), spoil(edges.dst, edges.num_dst)
    return dataclasses.replace(edges, name=f"{edges.name} with dropped edges", src=src, dst=dst)


@functools.cache
def standard() -> dict[str, ExampleGraph]:
    """By name. A GPU gives a row above 16 edges a block and splits one above 1,024; the host, above 2,048."""
    graphs = [
        random("small", 23, 23, 70),
        listed("no nodes", [], [], 0),
        listed("no edges", [], [], 3),
        listed("no sources", [], [], 0, 2),
        listed("no targets", [], [], 2, 0),
        listed("one loop", [0], [0], 1),
        listed("only dropped edges", [0, 3, -1], [3, 0, 1], 3),
        random("more sources", 31, 9, 80, hubs=[19]),
        random("more targets", 7, 40, 60, hubs=[33]),
        damaged(random("medium", 40, 40, 150, hubs=[40])),
        random("hubs", 150, 150, 300, hubs=[16, 17, 257, 2100]),
    ]
    return {edges.name: edges for edges in graphs}
