"""Uniform neighbour sampling without replacement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gnnops import Graph
from gnnops.sampling import _checks, _compiled
from gnnops.sampling._numpy import mix


@dataclass(frozen=True, eq=False)
class Block:
    """The sampled edges of one layer: a bipartite graph whose targets are also its first sources.

    `nodes` holds the sources' ids in the whole graph, and its first `num_dst` entries are the targets.
    `src` and `dst` index into `nodes`. `edge_ids` gives each edge's position in the whole edge list.
    """

    nodes: np.ndarray
    num_dst: int
    src: np.ndarray
    dst: np.ndarray
    edge_ids: np.ndarray

    def graph(self) -> Graph:
        """The block as a `Graph` of `len(nodes)` sources and `num_dst` targets."""
        return Graph(self.src, self.dst, (len(self.nodes), self.num_dst))


class NeighborSampler:
    """Samples the edges that enter a batch of nodes, hop by hop.

    `fanouts[k]` is the most edges kept per node at `k` hops from the batch; -1 keeps all. A node's edges at
    a hop depend only on the seed, not on the rest of the batch, so a batch may be split among processes
    without changing its result. The sampler keeps 8 bytes per edge and per node. It can be pickled, and
    shared by threads and forked workers.
    """

    def __init__(self, src: ArrayLike, dst: ArrayLike, num_nodes: int, fanouts: Sequence[int]) -> None:
        if not np.iterable(fanouts) or len(fanouts) == 0:
            raise ValueError(f"fanouts must hold one count for each hop, found {fanouts!r}")
        self.fanouts = tuple(_checks.integer("a fanout", fanout, -1) for fanout in fanouts)
        src, dst = _checks.edges(src, dst, num_nodes)
        self._indptr, self._indices, self._edge_ids = _compiled.loops().group_edges(src, dst, int(num_nodes))

    @property
    def num_nodes(self) -> int:
        """The number of nodes in the whole graph."""
        return len(self._indptr) - 1

    def sample(self, nodes: ArrayLike, seed: int) -> list[Block]:
        """One block per hop, in the order that layers use them: the last block's targets are `nodes`."""
        loops = _compiled.loops()
        targets = _checks.ids("nodes", nodes, self.num_nodes)
        stream = mix(np.array([_checks.integer("seed", seed, 0, 2**64)], np.uint64))
        keys = mix(stream + np.arange(len(self.fanouts), dtype=np.uint64))
        distinct = len(loops.renumber(targets)[0])
        if distinct != len(targets):
            raise ValueError(f"nodes must be distinct, found {len(targets) - distinct} repeated")
        blocks = []
        for fanout, key in zip(self.fanouts, keys):
            degree = self._indptr[targets + 1] - self._indptr[targets]
            counts = degree if fanout < 0 else np.minimum(degree, fanout)
            slots = loops.choose_slots(self._indptr, targets, counts, int(key))
            sources, local = loops.renumber(np.concatenate([targets, self._indices[slots]]))
            dst = np.repeat(np.arange(len(targets), dtype=np.int32), counts)
            blocks.append(Block(sources, len(targets), local[len(targets) :], dst, self._edge_ids[slots]))
            targets = sources
        return blocks[::-1]

    def fill(self, nodes: ArrayLike, seed: int, *, max_nodes: int | None = None, max_edges: int | None = None) -> int:
        """The largest `n` for which `sample(nodes[:n], seed)` stays within a budget.

        `max_nodes` bounds the first block's sources, and `max_edges` the edges of all blocks together.
        Raises `ValueError` if the first node alone is over the budget.
        """
        nodes = np.asarray(nodes)
        tried = 256
        while True:
            batch = nodes[:tried]
            added = _growth(self.sample(batch, seed))
            what = f"node {batch[0]}" if len(batch) else ""
            count = _checks.count_within(what, *added, max_nodes, max_edges)
            if count < tried or tried >= len(nodes):
                return count
            tried *= 2


def _growth(blocks: list[Block]) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and the edges that each node of the batch adds to those needed by the nodes before it."""
    size = blocks[-1].num_dst
    first_user = np.arange(size)
    edges = np.zeros(size, np.int64)
    for block in reversed(blocks):
        edge_user = first_user[block.dst]
        edges += np.bincount(edge_user, minlength=size)
        first_user = np.concatenate([first_user, np.full(len(block.nodes) - block.num_dst, size)])
        np.minimum.at(first_user, block.src, edge_user)
    return np.bincount(first_user, minlength=size), edges
