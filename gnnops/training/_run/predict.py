"""Predictions, embeddings and scores of links from checkpoints."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnnops.data import Dataset
from gnnops.sampling import _checks
from gnnops.training._feeds.labelled import labelled_feed
from gnnops.training._feeds.link_feed import Messages
from gnnops.training._group import Group, choose_device
from gnnops.training._inputs import preparation
from gnnops.training._inputs.links import Links
from gnnops.training._inputs.matching import count_unseen, match
from gnnops.training._inputs.splits import derive_seed
from gnnops.training._model.build import MakeModel, build_model
from gnnops.training._model.link import Scorer
from gnnops.training._run.checkpoint import load_checkpoint
from gnnops.training._run.folder import checkpoints_in
from gnnops.training._settings import Settings, filled
from gnnops.training._tasks import TASKS
from gnnops.training._transfers import Device

PathLike = str | os.PathLike[str]
Checkpoints = PathLike | Sequence[PathLike]
Data = Dataset | Callable[[dict[str, Any]], Dataset]  # or what reads the data for each checkpoint


def find_checkpoints(given: Checkpoints) -> list[Path]:
    """The files meant. A run's folder stands for its `best.pt`, or for that of each fold."""
    paths = []
    for path in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        found = checkpoints_in(path, "best.pt") if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} is a folder with no best.pt")
        paths += found
    if not paths:
        raise ValueError("checkpoints must name at least one file or run folder, found none")
    return paths


class Trained:
    """One checkpoint's model, on its device, and the data as that model reads it."""

    def __init__(
        self,
        path: Path,
        content: dict[str, Any],
        dataset: Dataset,
        device: Device | None,
        make_model: MakeModel | None,
        fanouts: Sequence[int] | None,
    ) -> None:
        self.path, self.data, self.fitted = path, content["data"], content["fitted"]
        settings = Settings(**content["settings"])
        if fanouts is not None:
            settings = dataclasses.replace(settings, fanouts=tuple(fanouts)).for_dataset(dataset)
        self.settings, self._dataset, self.device = filled(settings), dataset, choose_device(device)
        with torch.random.fork_rng([]):
            self.model: Any = build_model(settings, self.data, self.fitted, make_model)
        try:
            self.model.load_state_dict(content["weights"])
        except RuntimeError as error:
            raise ValueError(f"the weights in {path} do not fit the model: {error}") from error
        self.model.to(self.device).eval()

    def prepared(self) -> Dataset:
        return preparation.prepare(self._dataset, self.settings, self.data, self.fitted)

    def add_outputs(self, total: np.ndarray | None, function: Any, convert: Any, seeds: list[int]) -> np.ndarray:
        """Adds to `total` the mean over the seeds of `convert(function(...))`, which has a row for each example."""
        group = Group(self.device)
        group.rank, group.size = 0, 1  # each caller gets every row, whatever group it is in
        dataset = self.prepared()
        feed = labelled_feed(dataset, self.settings, group)
        count = dataset.num_nodes if dataset.node_ptr is None else dataset.num_graphs
        seeds = seeds if self.settings.fanouts else seeds[:1]
        for seed in seeds:
            start = 0
            for rows in map(convert, feed.outputs(function, seed)):
                total = np.zeros((count, rows.shape[1]), rows.dtype) if total is None else total
                total[start : start + len(rows)] += rows / len(seeds)
                start += len(rows)
        return check_finite(total, dataset)

    def scorer(self) -> tuple[Scorer, Links]:
        """Every link of the data carries messages here, those that training held out too."""
        if self.settings.task != "link":
            raise ValueError(f"{self.path} was trained to {self.settings.task}, and scores no links")
        dataset = self.prepared()
        links = Links(dataset)
        scorer = self.model(*Messages(dataset, links, self.settings, self.device).along(np.arange(len(links))))
        check_finite(scorer.vectors.cpu().numpy(), dataset)
        return scorer, links


def check_finite(values: Any, dataset: Dataset) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(f"the predictions hold NaN: look for NaN in the features and weights of {dataset.name}")
    return values


def load_all(
    checkpoints: Checkpoints,
    data: Data,
    device: Device | None,
    make_model: MakeModel | None,
    allow_unseen: bool,
    fanouts: Sequence[int] | None = None,
) -> list[Trained]:
    """Models whose outputs can be averaged. Each checks the data against its own record."""
    saved = [(path, load_checkpoint(path)) for path in find_checkpoints(checkpoints)]
    for path, content in saved[1:]:
        for key, expected in _output_columns(saved[0][1]).items():
            if (found := _output_columns(content)[key]) != expected:
                raise ValueError(f"checkpoints must share their {key}, but {path} has {found}, not {expected}")
    directions = {bool(content["reading"].get("reverse")) for _, content in saved}
    models = []
    for path, content in saved:
        dataset = match(data if isinstance(data, Dataset) else data(content), content, str(path), len(directions) > 1)
        count_unseen(dataset, content["fitted"]["encodings"], allow_unseen)
        models.append(Trained(path, content, dataset, device, make_model, fanouts))
    return models


def _output_columns(content: dict[str, Any]) -> dict[str, Any]:
    task, record = content["settings"]["task"], content["data"]
    types = record.get("types") if task == "link" else None
    reverse = types and bool(content["reading"].get("reverse"))
    return {"task": task, "classes": record["classes"], "types": types, "--reverse": reverse}


def _seeds(models: list[Trained], samplings: int, seed: int) -> Iterator[list[int]]:
    """For each model, the seeds of its draws of the neighbours."""
    chance = (_checks.integer("samplings", samplings, 1), _checks.integer("seed", seed, 0, 2**63))
    if chance != (1, 0) and not any(model.settings.fanouts for model in models):
        raise ValueError("samplings and seed need fanouts: no model here samples neighbours")
    return ([derive_seed(seed, index, draw) for draw in range(samplings)] for index in range(len(models)))


@torch.no_grad()
def predict(
    checkpoints: Checkpoints,
    dataset: Data,
    *,
    samplings: int = 1,
    fanouts: Sequence[int] | None = None,
    seed: int = 0,
    device: Device | None = None,
    make_model: MakeModel | None = None,
    allow_unseen: bool = False,
) -> tuple[np.ndarray, list[str]]:
    """Each node's, or each graph's, predictions, and the classes, labels or targets that the columns stand for.

    They are probabilities, or for regression values in the targets' units. They are averaged over
    `checkpoints` (files, or run folders for their best weights) and, for a model that samples neighbours,
    over `samplings` draws. `fanouts` replaces those of training. `dataset` needs no labels, and may be new
    data with the same features. `make_model` is as in `train`. `allow_unseen` accepts a feature none of
    whose categories the model knows.
    """
    models = load_all(checkpoints, dataset, device, make_model, allow_unseen, fanouts)
    if models[0].settings.task == "link":
        raise ValueError(f"{models[0].path} predicts links: call score_links or best_links")
    total: Any = None
    for trained, seeds in zip(models, _seeds(models, samplings, seed)):
        task = TASKS[trained.settings.task](trained.fitted["task"], trained.device)
        total = trained.add_outputs(total, trained.model, task.predictions, seeds)
    total /= len(models)
    return total, list(models[0].data["classes"])


@torch.no_grad()
def embed(
    checkpoint: PathLike,
    dataset: Dataset,
    *,
    samplings: int = 1,
    fanouts: Sequence[int] | None = None,
    seed: int = 0,
    device: Device | None = None,
    make_model: MakeModel | None = None,
    allow_unseen: bool = False,
) -> np.ndarray:
    """Each node's, or each graph's, last hidden vector; of a link model, the vectors that it scores.

    Two models' vectors cannot be averaged, so a run with folds gives those of its first. Your own model
    needs a method `embed` with the arguments of its `forward`. The rest is as in `predict`.
    """
    (trained,) = load_all(find_checkpoints(checkpoint)[0], dataset, device, make_model, allow_unseen, fanouts)
    (seeds,) = _seeds([trained], samplings, seed)
    if trained.settings.task == "link":
        return trained.scorer()[0].vectors.cpu().numpy()
    if not hasattr(trained.model, "embed"):
        raise ValueError(f"embeddings need a model with a method embed, and {type(trained.model).__name__} has none")
    return trained.add_outputs(None, trained.model.embed, lambda rows: rows.cpu().numpy(), seeds)
