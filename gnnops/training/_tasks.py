"""What a step and an evaluation are, on a whole graph and in mini-batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from gnnops.data import Dataset
from gnnops.training import _features, _fusegnn
from gnnops.training._group import Group
from gnnops.training._hops import make_graph
from gnnops.training._loaders import GraphLoader, Loader, NeighborLoader
from gnnops.training._partition import PartitionedGraph
from gnnops.training._settings import Settings
from gnnops.training._splits import Split, derive_seed


def _score(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The summed loss, the hits and the count: figures that add up over batches and processes."""
    loss, hits = cross_entropy(logits, labels, reduction="sum"), (logits.argmax(1) == labels).sum()
    return torch.stack([loss.double(), hits.double(), torch.full_like(hits, len(labels)).double()])


class WholeGraphTask:
    """One step an epoch, on the whole graph or on this process's share of it."""

    monitored = ("train", "val", "test")  # one forward pass gives all three

    def __init__(self, dataset: Dataset, settings: Settings, group: Group) -> None:
        self._device = device = group.device
        self._part: PartitionedGraph | None = None
        table = _features.node_table(dataset.features, dataset.num_nodes)
        src, dst, count, weight = dataset.src, dataset.dst, dataset.num_nodes, dataset.weight
        self._inputs: tuple[Any, ...]
        if settings.mode:
            if group.size > 1:
                raise ValueError(f"mode runs fuseGNN's models in one process, found {group.size}")
            self._inputs = (_fusegnn.data_object(dataset, _features.dense_rows(table, None, device)),)
        elif group.size > 1:
            self._part = PartitionedGraph(src, dst, count, weight=weight, device=device)
            self._inputs = (_features.feature_rows(table, self._part.nodes, device), self._part)
        else:
            graph = make_graph(src, dst, count, device, weight).prepare()
            self._inputs = (_features.feature_rows(table, None, device), graph)

    def use(self, split: Split, labels: np.ndarray) -> None:
        self.num_train, self._targets = len(split.train), {}
        for name, ids in split._asdict().items():
            rows = ids
            if self._part is not None:
                ids, rows, _ = np.intersect1d(self._part.nodes, ids, return_indices=True)
            self._targets[name] = [torch.tensor(array, device=self._device) for array in (rows, labels[ids])]

    def batches(self, seed: int) -> Iterator[Any]:
        return iter([()])

    def loss(self, model: torch.nn.Module, batch: Any) -> tuple[torch.Tensor | None, int]:
        """The summed loss of a batch, and the number of examples in it."""
        rows, labels = self._targets["train"]
        return cross_entropy(model(*self._inputs).index_select(0, rows), labels, reduction="sum"), len(rows)

    def score(self, model: torch.nn.Module, names: Sequence[str]) -> torch.Tensor:
        logits = model(*self._inputs)
        targets = (self._targets[name] for name in names)
        return torch.stack([_score(logits.index_select(0, rows), labels) for rows, labels in targets])

    def logits(self, model: torch.nn.Module, seed: int) -> Iterator[torch.Tensor]:
        """Every example's logits, in order."""
        yield model(*self._inputs)

    def traffic(self) -> dict[str, int]:
        if self._part is None:
            return {}
        part = self._part
        return {"nodes": len(part.nodes), "halo_nodes": len(part.halo), "row_bytes_sent": part.bytes_sent}


class BatchTask:
    """Shuffled mini-batches, of which each process takes its share."""

    monitored = ("val",)

    def __init__(self, loader: Loader, count: int, seed: int, group: Group) -> None:
        self._loader, self._count, self._group = loader, count, group
        self._evaluation_seed = derive_seed(seed, "evaluation")  # the same sample judges every epoch

    def use(self, split: Split, labels: np.ndarray) -> None:
        self.num_train, self._split, self._labels = len(split.train), split, labels

    def batches(self, seed: int) -> Iterator[Any]:
        return self._share(np.random.default_rng(seed).permutation(self._split.train), seed)

    def loss(self, model: torch.nn.Module, batch: Any) -> tuple[torch.Tensor | None, int]:
        if batch is None or not len(batch[0]):  # the other processes have more to do
            return None, 0
        return cross_entropy(*self._forward(model, *batch), reduction="sum"), len(batch[0])

    def score(self, model: torch.nn.Module, names: Sequence[str]) -> torch.Tensor:
        scores = torch.zeros(len(names), 3, dtype=torch.float64, device=self._group.device)
        for row, name in enumerate(names):
            for ids, seed in self._share(getattr(self._split, name), self._evaluation_seed):
                if len(ids):
                    scores[row] += _score(*self._forward(model, ids, seed))
        return scores

    def logits(self, model: torch.nn.Module, seed: int) -> Iterator[torch.Tensor]:
        for batch in self._loader.batches(np.arange(self._count), seed):
            yield model(*self._loader.load(*batch))

    def traffic(self) -> dict[str, int]:
        return {}

    def _share(self, ids: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, int]]:
        return self._loader.batches(ids, seed, rank=self._group.rank, processes=self._group.size)

    def _forward(self, model: torch.nn.Module, ids: np.ndarray, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        return model(*self._loader.load(ids, seed)), torch.from_numpy(self._labels[ids]).to(self._group.device)


Task = WholeGraphTask | BatchTask


def make_task(dataset: Dataset, settings: Settings, group: Group) -> Task:
    options: dict[str, Any] = {name: getattr(settings, name) for name in ("batch_size", "max_nodes", "max_edges")}
    if dataset.node_ptr is not None:
        graphs = GraphLoader(dataset, device=group.device, **options)
        return BatchTask(graphs, dataset.num_graphs, settings.seed, group)
    if settings.fanouts:
        nodes = NeighborLoader(dataset, settings.fanouts, device=group.device, **options)
        return BatchTask(nodes, dataset.num_nodes, settings.seed, group)
    return WholeGraphTask(dataset, settings, group)
