"""How examples reach a model in steps and in evaluation: a whole graph at once, or mini-batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from gnnops.data import Dataset
from gnnops.training._feeds.loaders import GraphLoader, Loader, NeighborLoader
from gnnops.training._group import Group
from gnnops.training._inputs import features
from gnnops.training._inputs.splits import Split, derive_seed
from gnnops.training._model import fusegnn
from gnnops.training._model.partition import PartitionedGraph
from gnnops.training._model.relational import relational_graph
from gnnops.training._notes import note
from gnnops.training._settings import Settings
from gnnops.training._tasks import Task
from gnnops.training._transfers import make_graph

Model = Callable[..., torch.Tensor]
Wanted = dict[str, tuple[str, ...]]  # the metrics to take on each named part of the split


class Feed(Protocol):
    """All that the loop knows of the data and the task."""

    monitored: tuple[str, ...]  # the parts of the split that every epoch evaluates
    num_train: int

    def batches(self, seed: int) -> Iterator[Any]:
        """This process's batches of one epoch. They cost little until they are loaded."""

    def load(self, batch: Any) -> Any:
        """Samples a batch and sends it to the device. None if it is empty."""

    def loss(self, model: Any, loaded: Any) -> tuple[torch.Tensor, int]:
        """The summed loss of a loaded batch, and the number of examples in it."""

    def evaluate(self, model: Any, wanted: Wanted, final: bool) -> dict[str, Any]:
        """`PART_loss` and `PART_METRIC`, alike in every process. Unless `final`, a costly one may be estimated."""

    def baselines(self, chosen: str) -> dict[str, float | None]:
        """The test value of a guess, for each metric that the result reports."""

    def traffic(self) -> dict[str, int]:
        """What this process holds and has sent."""


class LabelledFeed:
    """Examples that have targets: nodes, or a collection's graphs."""

    def __init__(self, group: Group) -> None:
        self._group = group

    def use(self, split: Split, task: Task, targets: np.ndarray) -> None:
        self.num_train, self._split, self._task, self._targets = len(split.train), split, task, targets

    def evaluate(self, model: Model, wanted: Wanted, final: bool) -> dict[str, Any]:
        batches: dict[str, list[Any]] = {name: [] for name in wanted}
        for name, ids, outputs, goal in self._judge(model, list(wanted)):
            condensed = self._task.condense(outputs, wanted[name]) if wanted[name] else None
            batches[name].append((self._task.loss(outputs, goal), ids, condensed))
        processes = self._group.collect({name: self._download(own) for name, own in batches.items() if own})
        row: dict[str, Any] = {}
        for name, metrics in wanted.items():
            losses, ids, pieces = zip(*(process[name] for process in processes if name in process))
            loss = row[f"{name}_loss"] = math.fsum(losses) / sum(map(len, ids))
            if metrics and math.isfinite(loss):
                targets, evidence = self._targets[np.concatenate(ids)], np.concatenate(pieces)
                row |= {f"{name}_{metric}": self._task.measure(metric, targets, evidence) for metric in metrics}
        return row

    def baselines(self, chosen: str) -> dict[str, float | None]:
        targets = self._targets[self._split.test]
        if (
            targets.ndim == 2
            and 0 < (alike := (~(np.fmin.reduce(targets) < np.fmax.reduce(targets))).sum()) < targets.shape[1]
        ):
            cause = f"{alike} of the {targets.shape[1]} targets have at most one value in the test set"
            note(f"{cause}, and are left out of the metrics that this makes undefined")
        return {metric: self._task.baseline(metric, targets) for metric in self._task.reported(chosen)}

    def traffic(self) -> dict[str, int]:
        return {}

    def _download(self, batches: list[Any]) -> tuple[float, np.ndarray, np.ndarray | None]:
        """The loss, examples and evidence of all these batches together, so that none of them waits by itself."""
        losses, ids, condensed = zip(*batches)
        evidence = None if condensed[0] is None else self._task.evidence(torch.cat(condensed))
        return math.fsum(torch.stack(losses).tolist()), np.concatenate(ids), evidence

    def _judge(self, model: Model, names: Sequence[str]) -> Iterator[tuple[str, Any, torch.Tensor, torch.Tensor]]:
        """Yields the part's name, some of its examples, the model's outputs for them, and their goal."""
        raise NotImplementedError


class WholeGraphFeed(LabelledFeed):
    """One step an epoch, on the whole graph or on this process's share of it."""

    monitored: tuple[str, ...] = ("train", "val", "test")  # one forward pass gives all three

    def __init__(self, dataset: Dataset, settings: Settings, group: Group) -> None:
        super().__init__(group)
        device = group.device
        self._part: PartitionedGraph | None = None
        table = features.node_table(dataset.features, dataset.num_nodes)
        src, dst, count, weight = dataset.src, dataset.dst, dataset.num_nodes, dataset.weight
        self._inputs: tuple[Any, ...]
        if group.size > 1 and (settings.mode or settings.model == "rgcn"):
            what = "mode runs fuseGNN's models" if settings.mode else "rgcn runs"
            raise ValueError(f"{what} in one process, found {group.size}")
        if settings.mode:
            self._inputs = (fusegnn.data_object(dataset, features.dense_rows(table, None, device)),)
        elif group.size > 1:
            self._part = PartitionedGraph(src, dst, count, weight=weight, device=device)
            self._inputs = (features.feature_rows(table, self._part.nodes, device), self._part)
        else:
            if settings.model == "rgcn":
                graph = relational_graph(dataset, device)
            else:
                graph = make_graph(src, dst, count, device, weight)
            self._inputs = (features.feature_rows(table, None, device), graph.prepare())
        if dataset.edge_features is not None:
            edges = None if self._part is None else self._part.edge_ids
            self._inputs = (*self._inputs, features.dense_rows(dataset.edge_features, edges, device))

    def use(self, split: Split, task: Task, targets: np.ndarray) -> None:
        super().use(split, task, targets)
        self._own = {}
        for name, ids in split._asdict().items():
            rows = ids
            if self._part is not None:
                ids, rows, _ = np.intersect1d(self._part.nodes, ids, return_indices=True)
            self._own[name] = ids, torch.tensor(rows, device=self._group.device), task.goal(targets[ids])

    def batches(self, seed: int) -> Iterator[Any]:
        return iter([()])

    def load(self, batch: Any) -> Any:
        return batch

    def loss(self, model: Model, loaded: Any) -> tuple[torch.Tensor, int]:
        ids, rows, goal = self._own["train"]
        return self._task.loss(model(*self._inputs).index_select(0, rows), goal), len(ids)

    def outputs(self, model: Model, seed: int) -> Iterator[torch.Tensor]:
        """Every example's outputs, in order."""
        yield model(*self._inputs)

    def traffic(self) -> dict[str, int]:
        if self._part is None:
            return {}
        part = self._part
        return {"nodes": len(part.nodes), "halo_nodes": len(part.halo), "row_bytes_sent": part.bytes_sent}

    def _judge(self, model: Model, names: Sequence[str]) -> Iterator[tuple[str, Any, torch.Tensor, torch.Tensor]]:
        outputs = model(*self._inputs)
        for name in names:
            ids, rows, goal = self._own[name]
            yield name, ids, outputs.index_select(0, rows), goal


class BatchFeed(LabelledFeed):
    """Shuffled mini-batches, of which each process takes its share."""

    monitored: tuple[str, ...] = ("val",)

    def __init__(self, loader: Loader, count: int, seed: int, group: Group) -> None:
        super().__init__(group)
        self._loader, self._count = loader, count
        self._evaluation_seed = derive_seed(seed, "evaluation")  # the same sample judges every epoch

    def batches(self, seed: int) -> Iterator[Any]:
        return self._share(np.random.default_rng(seed).permutation(self._split.train), seed)

    def load(self, batch: Any) -> Any:
        ids, seed = batch
        return (self._loader.load(ids, seed), self._task.goal(self._targets[ids])) if len(ids) else None

    def loss(self, model: Model, loaded: Any) -> tuple[torch.Tensor, int]:
        inputs, goal = loaded
        return self._task.loss(model(*inputs), goal), len(goal)

    def outputs(self, model: Model, seed: int) -> Iterator[torch.Tensor]:
        """Every example's outputs, in order."""
        for batch in self._loader.batches(np.arange(self._count), seed):
            yield model(*self._loader.load(*batch))

    def _judge(self, model: Model, names: Sequence[str]) -> Iterator[tuple[str, Any, torch.Tensor, torch.Tensor]]:
        for name in names:
            for batch in self._share(getattr(self._split, name), self._evaluation_seed):
                if loaded := self.load(batch):
                    yield name, batch[0], model(*loaded[0]), loaded[1]
                del loaded  # before the next one takes its memory

    def _share(self, ids: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, int]]:
        return self._loader.batches(ids, seed, rank=self._group.rank, processes=self._group.size)


def labelled_feed(dataset: Dataset, settings: Settings, group: Group) -> WholeGraphFeed | BatchFeed:
    """The feed of a data set that `_setup.prepare` returned."""
    options: dict[str, Any] = {name: getattr(settings, name) for name in ("batch_size", "max_nodes", "max_edges")}
    options |= {"device": group.device, "edge_features": dataset.edge_features is not None}
    if dataset.node_ptr is not None:
        graphs = GraphLoader(dataset, graph_features=dataset.graph_features is not None, **options)
        return BatchFeed(graphs, dataset.num_graphs, settings.seed, group)
    if settings.fanouts:
        return BatchFeed(NeighborLoader(dataset, settings.fanouts, **options), dataset.num_nodes, settings.seed, group)
    return WholeGraphFeed(dataset, settings, group)
