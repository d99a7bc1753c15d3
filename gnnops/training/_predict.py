"""Predictions from checkpoints."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnnops.data import Dataset
from gnnops.sampling._checks import integer
from gnnops.training import _setup
from gnnops.training._checkpoint import load_checkpoint
from gnnops.training._group import Group, choose_device
from gnnops.training._hops import Device
from gnnops.training._records import checkpoints_in
from gnnops.training._settings import Settings
from gnnops.training._splits import derive_seed
from gnnops.training._tasks import make_task

PathLike = str | os.PathLike[str]


def find_checkpoints(given: PathLike | Sequence[PathLike]) -> list[Path]:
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


def predict(
    checkpoints: PathLike | Sequence[PathLike],
    dataset: Dataset,
    *,
    samplings: int = 1,
    fanouts: Sequence[int] | None = None,
    seed: int = 0,
    device: Device | None = None,
    make_model: Callable[[int, int], torch.nn.Module] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """Each node's, or each graph's, class probabilities, and the classes that the columns stand for.

    The probabilities are averaged over `checkpoints` (files, or run folders for their best weights) and,
    for a model that samples neighbours, over `samplings` draws. `fanouts` replaces those of training.
    `dataset` needs no labels, and may be new data with the same features. `make_model` is as in `train`.
    """
    paths = find_checkpoints(checkpoints)
    saved = [load_checkpoint(path) for path in paths]
    classes = saved[0]["data"]["classes"]
    runs = [_settings(content, dataset, path, classes, fanouts) for path, content in zip(paths, saved)]
    chance = (integer("samplings", samplings, 1), integer("seed", seed, 0, 2**63))
    if chance != (1, 0) and not any(settings.fanouts for settings in runs):
        raise ValueError("samplings and seed need fanouts: no model here samples neighbours")
    group = Group(choose_device(device))
    group.rank, group.size = 0, 1  # each caller gets every row, whatever group it is in
    count = dataset.num_nodes if dataset.node_ptr is None else dataset.num_graphs
    mean = np.zeros((count, len(classes)), np.float32)
    with torch.no_grad(), torch.random.fork_rng([]):
        for index, (content, settings) in enumerate(zip(saved, runs)):
            data = content["data"]
            model = make_model(data["num_features"], len(classes)) if make_model else None
            model = _setup.build_model(settings, data) if model is None else model
            try:
                model.load_state_dict(content["weights"])
            except RuntimeError as error:
                raise ValueError(f"the weights in {paths[index]} do not fit the model: {error}") from error
            model.to(group.device).eval()
            task = make_task(_setup.prepare(dataset, settings, data), settings, group)
            draws = samplings if settings.fanouts else 1
            for draw in range(draws):
                start = 0
                for logits in task.logits(model, derive_seed(seed, index, draw)):
                    mean[start : start + len(logits)] += logits.softmax(1).cpu().numpy() / (draws * len(saved))
                    start += len(logits)
    if not np.isfinite(mean).all():
        raise ValueError(f"the predictions hold NaN: look for NaN in the features and weights of {dataset.name}")
    return mean, list(classes)


def _settings(
    content: dict[str, Any], dataset: Dataset, path: Path, classes: list[str], fanouts: Sequence[int] | None
) -> Settings:
    """The checkpoint's settings, once it is known to suit the data."""
    data = content["data"]
    if data["classes"] != classes:
        raise ValueError(f"checkpoints must share their classes, but {path} has {data['classes']}, not {classes}")
    if (data["task"] == "graph") != (dataset.node_ptr is not None):
        kind = "a single graph" if dataset.node_ptr is None else "a collection of graphs"
        raise ValueError(f"{path} classifies {data['task']}s, but {dataset.name} is {kind}")
    expected = data["num_features"] if data["has_features"] else "no"
    found = "no" if dataset.features is None else dataset.features.shape[1]
    if found != expected:
        raise ValueError(f"{path} was trained on {expected} features, but {dataset.name} has {found} features")
    if data["task"] == "node" and not data["has_features"]:
        graph = (dataset.num_nodes, _setup.checksum(dataset.src, dataset.dst))
        if graph != (data["num_nodes"], data["edge_checksum"]):
            raise ValueError(f"{path} learnt a vector for each node of {data['name']}, so it fits no other graph")
    settings = Settings(**content["settings"])
    if fanouts is not None:
        settings = dataclasses.replace(settings, fanouts=tuple(fanouts)).for_dataset(dataset)
    return settings
