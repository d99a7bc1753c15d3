"""Mini-batches: sampled neighbourhoods of one large graph, or whole graphs from a collection."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gnnops.data import Dataset
from gnnops.sampling import Block, NeighborSampler, _checks
from gnnops.sampling._numpy import ranges
from gnnops.training._inputs import features
from gnnops.training._inputs.splits import derive_seed
from gnnops.training._model.hops import PartialHop, gcn_scales
from gnnops.training._notes import note
from gnnops.training._transfers import Device, make_graph, to_device


def _asked_for(dataset: Dataset, name: str, wanted: bool) -> Any:
    if wanted and getattr(dataset, name) is None:
        raise ValueError(f"{name} is True, but {dataset.name} has none")
    return getattr(dataset, name) if wanted else None


class Loader:
    """Cuts a list of ids into batches. A subclass says how many fit a budget, and loads them."""

    def __init__(self, batch_size: int | None, max_nodes: int | None, max_edges: int | None, device: Device):
        limits = {"batch_size": batch_size, "max_nodes": max_nodes, "max_edges": max_edges}
        if not [_checks.integer(name, limit, 1) for name, limit in limits.items() if limit is not None]:
            raise ValueError("a loader needs at least one of batch_size, max_nodes and max_edges")
        self._batch_size, self._max_nodes, self._max_edges = batch_size, max_nodes, max_edges
        self._device, self._warned = device, False

    def batches(
        self, ids: ArrayLike, seed: int = 0, *, rank: int = 0, processes: int = 1
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Yields `(batch, seed)`, the arguments of `load`, until `ids` are used up. Shuffle them first.

        Of several processes, each gets its share. `batch_size` counts all their ids together, so that a
        share can be empty. The node and edge budgets are each process's own. An id that exceeds them
        alone gets a batch to itself, with one warning.
        """
        rank = _checks.integer("rank", rank, 0, _checks.integer("processes", processes, 1))
        rest, size, step = np.asarray(ids), self._batch_size, 0
        budgeted = self._max_nodes or self._max_edges
        if budgeted:
            rest, size = rest[rank::processes], size and -(-size // processes)
        while len(rest):
            batch, batch_seed = rest[:size], derive_seed(seed, step)
            if budgeted:
                batch = batch[: self._count(batch, batch_seed)]
            yield batch if budgeted else batch[rank::processes], batch_seed
            rest, step = rest[len(batch) :], step + 1

    def load(self, ids: ArrayLike, seed: int = 0) -> tuple[Any, ...]:
        raise NotImplementedError

    def _count(self, ids: np.ndarray, seed: int) -> int:
        """How many ids fit the budget, and at least one: any draw may meet a hub, which must not end the run."""
        try:
            return self._fill(ids, seed)
        except _checks.OverBudget as error:
            if not self._warned:
                note(f"{error} (numbering from 0); any that large gets a batch to itself")
            self._warned = True
            return 1

    def _fill(self, ids: np.ndarray, seed: int) -> int:
        raise NotImplementedError


class NeighborLoader(Loader):
    """Batches of a graph's nodes with their sampled neighbourhoods, for `NodeClassifier`.

    A batch ends at `batch_size` nodes, or when one more would take it past `max_nodes` or `max_edges` (see
    `NeighborSampler.fill`). Only the feature rows that it needs are read and moved to `device`.
    """

    def __init__(
        self,
        dataset: Dataset,
        fanouts: Sequence[int],
        *,
        batch_size: int | None = None,
        max_nodes: int | None = None,
        max_edges: int | None = None,
        device: Device = "cpu",
        edge_features: bool = False,
    ) -> None:
        super().__init__(batch_size, max_nodes, max_edges, device)
        self._dataset = dataset
        self._edge_table = _asked_for(dataset, "edge_features", edge_features)
        self._sampler = NeighborSampler(dataset.src, dataset.dst, dataset.num_nodes, fanouts)
        self._table = features.node_table(dataset.features, dataset.num_nodes)

    def load(self, ids: ArrayLike, seed: int = 0) -> tuple[Any, ...]:
        """`(x, hops)`, for which the model returns one row for each of `ids`.

        With `edge_features`, a third item lists the features of each hop's edges.
        """
        blocks = self._sampler.sample(ids, seed)
        x = features.feature_rows(self._table, blocks[0].nodes, self._device)
        hops = [_SampledHop(self, block) for block in blocks]
        if self._edge_table is None:
            return x, hops
        return x, hops, [features.dense_rows(self._edge_table, block.edge_ids, self._device) for block in blocks]

    def _fill(self, ids: np.ndarray, seed: int) -> int:
        return self._sampler.fill(ids, seed, max_nodes=self._max_nodes, max_edges=self._max_edges)

    @cached_property
    def _gcn(self) -> tuple[np.ndarray, ...]:
        data = self._dataset
        in_degree = np.bincount(data.dst, minlength=data.num_nodes)
        return *gcn_scales(data.src, data.dst, data.weight, data.num_nodes), in_degree


class _SampledHop(PartialHop):
    def __init__(self, loader: NeighborLoader, block: Block) -> None:
        weight = loader._dataset.weight
        weight = None if weight is None else weight[block.edge_ids]
        super().__init__(block.src, block.dst, weight, len(block.nodes), block.num_dst, loader._device)
        self._loader, self._nodes = loader, block.nodes

    def gcn_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scale, needs_loop, in_degree = self._loader._gcn
        targets = self._nodes[: self.num_dst]
        # Each edge drawn stands for those left out, so that the sum is unbiased.
        stands_for = in_degree[targets] / np.maximum(np.bincount(self.dst, minlength=self.num_dst), 1)
        return scale[self._nodes], scale[targets] * stands_for, needs_loop[targets] * scale[targets] ** 2


class GraphLoader(Loader):
    """Batches of a collection's graphs, each joined into one graph, for `GraphClassifier`.

    A batch ends at `batch_size` graphs, or when one more would take it past `max_nodes` or `max_edges`.
    Nodes without features get their one-hot in-degree, or one standardised degree if the largest is 1,000
    or more. `num_features` is the width that results.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        batch_size: int | None = None,
        max_nodes: int | None = None,
        max_edges: int | None = None,
        device: Device = "cpu",
        edge_features: bool = False,
        graph_features: bool = False,
    ) -> None:
        super().__init__(batch_size, max_nodes, max_edges, device)
        self._edge_table = _asked_for(dataset, "edge_features", edge_features)
        self._graph_table = _asked_for(dataset, "graph_features", graph_features)
        if dataset.node_ptr is None or dataset.edge_ptr is None:
            raise ValueError(f"dataset must be a collection of graphs, but {dataset.name} is a single graph")
        self._dataset, self._node_ptr, self._edge_ptr = dataset, dataset.node_ptr, dataset.edge_ptr
        self._nodes, self._edges = np.diff(self._node_ptr), np.diff(self._edge_ptr)
        self._table: Any = dataset.features
        if self._table is None:
            degree = np.bincount(dataset.dst, minlength=dataset.num_nodes)
            self._table = features.degree_table(degree, features.degree_summary(degree))
        self.num_features: int = self._table.shape[1]

    def load(self, ids: ArrayLike, seed: int = 0) -> tuple[Any, ...]:
        """`(x, graph, node_ptr)`, for which the model returns one row for each of `ids`.

        With `edge_features`, `edge_x` follows. With `graph_features`, `edge_x` (or None) and `graph_x` follow.
        Whole graphs involve no chance: `seed` is there so that both loaders are called alike.
        """
        data, ids = self._dataset, _checks.ids("ids", ids, len(self._nodes))
        nodes, edges = (
            ranges(self._node_ptr[ids], self._nodes[ids]),
            ranges(self._edge_ptr[ids], self._edges[ids]),
        )
        node_ptr = np.concatenate([[0], np.cumsum(self._nodes[ids])])
        shift = np.repeat(node_ptr[:-1] - self._node_ptr[ids], self._edges[ids])
        weight = None if data.weight is None else data.weight[edges]
        graph = make_graph(data.src[edges] + shift, data.dst[edges] + shift, len(nodes), self._device, weight)
        x = features.dense_rows(self._table, nodes, self._device)
        batch = (x, graph, to_device(node_ptr, self._device))
        edge_x = None if self._edge_table is None else features.dense_rows(self._edge_table, edges, self._device)
        if self._graph_table is not None:
            return *batch, edge_x, features.dense_rows(self._graph_table, ids, self._device)
        return batch if edge_x is None else (*batch, edge_x)

    def _fill(self, ids: np.ndarray, seed: int) -> int:
        ids = ids[: self._max_nodes]  # graphs have nodes, so no more than this many can fit
        what = f"graph {ids[0]}" if len(ids) else ""
        return _checks.count_within(what, self._nodes[ids], self._edges[ids], self._max_nodes, self._max_edges)
