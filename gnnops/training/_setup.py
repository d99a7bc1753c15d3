"""From a data set and settings to a model and its input, alike for training and prediction."""

import dataclasses
import warnings
import zlib
from typing import Any

import numpy as np
import scipy.sparse
import torch

from gnnops.data import Dataset
from gnnops.training import _features, _fusegnn
from gnnops.training._models import GraphClassifier, NodeClassifier
from gnnops.training._settings import Settings, filled

_PIECE, _MOST_READ = 2**20, 2**26  # values


def class_labels(dataset: Dataset) -> np.ndarray:
    """The labels, if they are classes that a model can learn."""
    labels = dataset.labels
    if labels is None:
        raise ValueError(f"training needs class labels, and {dataset.name} has none; give a table with --labels")
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise ValueError(f"training needs one class per example, found {labels.dtype} labels of shape {labels.shape}")
    known = labels[labels >= 0]
    if len(known) and known.min() == known.max():
        raise ValueError(f"training needs at least two classes, and every label of {dataset.name} is the same")
    return labels.astype(np.int64)


def checksum(*arrays: Any) -> int:
    """Tells data sets apart. Very long arrays are read at a stride, so that a mapped file stays on disk."""
    value = 0
    for array in arrays:
        if scipy.sparse.issparse(array):
            rows = array.tocsr()
            value = zlib.crc32(checksum(rows.indptr, rows.indices, rows.data).to_bytes(4, "little"), value)
        elif array is not None:
            pieces = 1 + array.size // _PIECE
            for piece in np.array_split(array, pieces) if array.size <= _MOST_READ else [array[::pieces]]:
                value = zlib.crc32(np.ascontiguousarray(piece, "<f8").tobytes(), value)
    return value


def describe(dataset: Dataset, settings: Settings) -> dict[str, Any]:
    """What a checkpoint records of the training data."""
    labels, pooled = class_labels(dataset), dataset.node_ptr is not None
    names = [] if dataset.class_names is None else [str(name) for name in dataset.class_names]
    names = names or [str(label) for label in range(labels.max(initial=-1) + 1)]
    degrees = None
    if dataset.features is not None:
        width = dataset.features.shape[1]
    elif pooled:
        degrees = _features.degree_summary(_in_degree(dataset, settings))
        width = _features.degree_table(np.zeros(1, int), degrees).shape[1]
    else:
        width = dataset.num_nodes
    rest = (dataset.weight, dataset.features, labels, dataset.train, dataset.val, dataset.test)
    return {
        "name": str(dataset.name),
        "task": "graph" if pooled else "node",
        "num_nodes": int(dataset.num_nodes),
        "num_edges": len(dataset.src),
        "num_features": int(width),
        "has_features": dataset.features is not None,
        "degrees": degrees,
        "classes": names,
        "edge_checksum": checksum(dataset.src, dataset.dst),
        "checksum": checksum(*rest),
    } | ({"feature_names": list(dataset.feature_names)} if dataset.feature_names else {})


def _in_degree(dataset: Dataset, settings: Settings) -> np.ndarray:
    targets = dataset.dst if settings.flow == "source_to_target" else dataset.src
    return np.bincount(targets, minlength=dataset.num_nodes)


def _columns(trained: list[str], given: tuple[str, ...], name: str) -> list[int]:
    """Where each of the model's features lies in a table that has its columns in another order."""
    places = {column: place for place, column in enumerate(given)}
    if missing := [column for column in trained if column not in places]:
        raise ValueError(f"the model was trained on a feature named {missing[0]!r}, which {name} lacks")
    if len(places) != len(given) or len(set(trained)) != len(trained):
        raise ValueError(f"the features of {name} repeat a name, and are not in the order that the model knows")
    return [places[column] for column in trained]


def prepare(dataset: Dataset, settings: Settings, data: dict[str, Any]) -> Dataset:
    """The data set as the model reads it. `data` describes what the model is, or was, trained on."""
    changes: dict[str, Any] = {}
    features: Any = dataset.features
    trained, given = data.get("feature_names"), dataset.feature_names
    if trained and given and trained != list(given):
        features = changes["features"] = features[:, _columns(trained, given, dataset.name)]
    if data["degrees"]:
        changes["features"] = _features.degree_table(_in_degree(dataset, settings), data["degrees"])
    if settings.half:
        if features is None or scipy.sparse.issparse(features):
            raise ValueError(f"half needs dense features, but those of {dataset.name} are sparse or absent")
        if not (isinstance(features, np.memmap) and features.dtype == np.float16):
            changes["features"] = _features.half_features(features)
    if settings.flow == "target_to_source" and not settings.mode:  # fuseGNN's layers apply the flow themselves
        changes |= {"src": dataset.dst, "dst": dataset.src}
    if dataset.weight is not None and settings.model not in ("gcn", "sage"):
        warnings.warn(f"{settings.model} does not use the edge weights of {dataset.name}", stacklevel=3)
        changes["weight"] = None
    if dataset.edge_features is not None:
        warnings.warn(f"{settings.model} does not use the edge features of {dataset.name}", stacklevel=3)
    return dataclasses.replace(dataset, **changes)


def build_model(settings: Settings, data: dict[str, Any]) -> torch.nn.Module:
    s, width, classes = filled(settings), data["num_features"], len(data["classes"])
    if s.mode:
        return _fusegnn.build_model(s, width, classes)
    if data["task"] == "graph":
        return GraphClassifier(s.model, width, s.hidden, classes, layers=s.layers, dropout=s.dropout)
    return NodeClassifier(s.model, width, s.hidden, classes, layers=s.layers, heads=s.heads or 1, dropout=s.dropout)


def decayed_parameters(model: Any) -> list[torch.Tensor]:
    """GCN's paper, and fuseGNN for both its models, apply weight decay to the first layer alone."""
    if hasattr(model, "reg_params"):
        return list(model.reg_params)
    first_only = isinstance(model, NodeClassifier) and model.kind == "gcn"
    return list((model.convs[0] if first_only else model).parameters())
