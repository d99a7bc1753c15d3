"""A graph on the device, in the forms that contenders start from, and the part of it that is checked."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gnnops._bench.inputs import shapes
from gnnops.data import Dataset

CHECKED_EDGES = 100_000


def to_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


class Sample(NamedTuple):
    """All edges into some targets. `src` and `dst` are positions in `sources` and `targets`."""

    sources: np.ndarray
    targets: np.ndarray
    edges: np.ndarray
    src: np.ndarray
    dst: np.ndarray


class Csr(NamedTuple):
    indptr: Any
    rows: Any
    indices: Any
    order: Any  # where each entry stands among the sorted edges


class Edges:
    """int32 edges sorted by target and then source, which suits every contender best."""

    def __init__(self, xp: Any, src: Any, dst: Any, num_nodes: int, seed: int) -> None:
        if not len(src):
            raise ValueError("the graph has no edges, so there is nothing to time")
        self.xp, self.num_nodes, self.num_edges, self.seed = xp, num_nodes, len(src), seed
        keys = xp.sort(dst.astype("int64") * num_nodes + src)
        self.src, self.dst = (keys % num_nodes).astype("int32"), (keys // num_nodes).astype("int32")

    def _indptr(self, rows: Any) -> Any:
        return self.xp.searchsorted(rows, self.xp.arange(self.num_nodes + 1, dtype="int32")).astype("int32")

    @cached_property
    def csr(self) -> Csr:
        return Csr(self._indptr(self.dst), self.dst, self.src, slice(None))

    @cached_property
    def transposed(self) -> Csr:
        order = self.xp.argsort(self.src.astype("int64") * self.num_nodes + self.dst)
        rows = self.src[order]
        return Csr(self._indptr(rows), rows, self.dst[order], order)

    @cached_property
    def sample(self) -> Sample:
        """Every row of a small graph; else the longest, the shortest, the two ends and random others."""
        indptr = to_host(self.csr.indptr).astype(np.int64)
        degree = np.diff(indptr)
        shuffled = np.random.default_rng(self.seed).permutation(self.num_nodes)
        shuffled = shuffled[shuffled != degree.argmax()]  # a hub would leave no room for other rows
        drawn = shuffled[np.cumsum(degree[shuffled]) <= CHECKED_EDGES]
        targets = np.union1d(drawn, [degree.argmax(), degree.argmin(), 0, self.num_nodes - 1])
        dst = np.repeat(np.arange(len(targets)), degree[targets])
        edges = np.arange(len(dst)) + (indptr[targets + 1] - degree[targets].cumsum())[dst]
        senders = to_host(self.src[self.xp.asarray(edges)])
        sources = np.union1d(senders, targets)  # the targets add rows whose gradient must stay 0
        return Sample(sources, targets, edges, np.searchsorted(sources, senders), dst)


def with_inverses(data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """A typed graph's training edges, and each again backwards under a new type, in the order of `Edges`.

    Returns the sources, the targets, the types and the number of types.
    """
    assert data.edge_type is not None and data.num_types is not None
    kept = slice(None) if data.edge_split is None else data.edge_split == 0
    head, tail, relation = (x[kept].astype(np.int64) for x in (data.src, data.dst, data.edge_type))
    src, dst, edge_type = np.r_[head, tail], np.r_[tail, head], np.r_[relation, relation + data.num_types]
    order = np.lexsort((src, dst))
    return src[order], dst[order], edge_type[order], 2 * data.num_types


class Graphs:
    """Finds a case's graph: a data set that was read, or a shape. It keeps the latest."""

    def __init__(self, xp: Any, datasets: dict[str, Dataset], seed: int) -> None:
        self.xp, self.datasets, self.seed = xp, datasets, seed
        self._latest: dict[str, Edges] = {}

    def edges(self, name: str) -> Edges:
        if name not in self._latest:
            self._latest.clear()
            if data := self.datasets.get(name):
                src, dst = self.xp.asarray(data.src), self.xp.asarray(data.dst)
                self._latest[name] = Edges(self.xp, src, dst, data.num_nodes, self.seed)
            else:
                self._latest[name] = self.shaped(*self.shape(name))
        return self._latest[name]

    def shape(self, name: str) -> tuple[str, int]:
        kind, edges = shapes.parse(name) or (name, None)
        return kind, edges or shapes.SHAPES[kind].edges

    def shaped(self, kind: str, edges: int, nodes: int | None = None) -> Edges:
        return Edges(self.xp, *shapes.generate(self.xp, kind, edges, self.seed, nodes), self.seed)
