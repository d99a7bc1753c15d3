"""From a data set to a model's input, alike for training and prediction."""

import dataclasses
import warnings
import zlib
from typing import Any

import numpy as np
import scipy.sparse

from gnnops.data import Dataset
from gnnops.training import _columns, _features
from gnnops.training._columns import Table
from gnnops.training._settings import Settings

FEATURE_FIELDS = ("features", "edge_features", "graph_features")
_PIECE, _MOST_READ = 2**20, 2**26  # values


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


def describe(
    dataset: Dataset, settings: Settings, targets: np.ndarray | None, names: list[str], fields: list[str]
) -> dict[str, Any]:
    """What a checkpoint records of the training data. `fields` are the feature matrices that the model reads."""
    pooled, degrees = dataset.node_ptr is not None, None
    if dataset.features is not None:
        width = dataset.features.shape[1]
    elif pooled:
        degrees = _features.degree_summary(_in_degree(dataset, settings))
        width = _features.degree_table(np.zeros(1, int), degrees).shape[1]
    else:
        width = dataset.num_nodes
    data = {
        "name": str(dataset.name),
        "task": "link" if settings.task == "link" else "graph" if pooled else "node",
        "num_nodes": int(dataset.num_nodes),
        "num_edges": len(dataset.src),
        "num_features": int(width),
        "has_features": dataset.features is not None,
        "degrees": degrees,
        "classes": names,
        "edge_checksum": checksum(dataset.src, dataset.dst),
        "checksum": checksum(dataset.weight, dataset.features, targets, dataset.train, dataset.val, dataset.test),
    }
    for field in fields:
        table, stem = Table.of(dataset, field), field.removesuffix("s")
        if table.names:
            data[f"{stem}_names"] = [str(name) for name in table.names]
        if field != "features":
            data |= {f"num_{field}": table.values.shape[1], f"{stem}_checksum": checksum(table.values)}
    if settings.task == "link":
        data |= {"num_left": dataset.num_left and int(dataset.num_left), "split_checksum": checksum(dataset.edge_split)}
    if dataset.edge_type is not None and (settings.task == "link" or settings.model == "rgcn"):
        data |= {"types": type_names(dataset), "type_checksum": checksum(dataset.edge_type)}
    return data


def as_first_read(dataset: Dataset, saved: dict[str, Any]) -> Dataset:
    """Drops the edge weights of a version 1 run's data if the readers of its day missed them, and records that."""
    if saved["version"] > 1 or dataset.weight is None:
        return dataset
    if (
        checksum(dataset.features, dataset.labels, dataset.train, dataset.val, dataset.test)
        != saved["data"]["checksum"]
    ):
        return dataset
    saved["reading"]["weight_column"] = "none"
    return dataclasses.replace(dataset, weight=None)


def type_names(dataset: Dataset) -> list[str]:
    return [str(name) for name in dataset.type_names or range(dataset.num_types or 0)]


def _in_degree(dataset: Dataset, settings: Settings) -> np.ndarray:
    targets = dataset.dst if settings.flow == "source_to_target" else dataset.src
    return np.bincount(targets, minlength=dataset.num_nodes)


def prepare(dataset: Dataset, settings: Settings, data: dict[str, Any], fitted: dict[str, Any]) -> Dataset:
    """The data set as the model reads it. `data` and `fitted` describe what the model is, or was, trained on."""
    changes = {field: _matrix(dataset, field, data, fitted) for field in FEATURE_FIELDS}
    features = changes["features"]
    if data["degrees"]:
        changes["features"] = _features.degree_table(_in_degree(dataset, settings), data["degrees"])
    one_hot = "features" in fitted["encodings"] and scipy.sparse.issparse(features)
    # A collection's batches are made dense one at a time. One graph's table is sparse only where that pays.
    if one_hot and (settings.half or (dataset.node_ptr is None and not _features.is_mostly_zero(features))):
        features = changes["features"] = features.toarray()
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
    changes |= _types(dataset, data["types"]) if "types" in data else {"edge_type": None, "type_names": None}
    return dataclasses.replace(dataset, **changes)


def _matrix(dataset: Dataset, field: str, data: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """One feature matrix, in the model's order of columns and encoded; None if the model does not read it."""
    table = Table.of(dataset, field)
    if field != "features" and field not in fitted["widths"]:
        return None
    if table.values is not None:
        table = table.in_order(data.get(f"{field.removesuffix('s')}_names"), dataset.name)
    expected = data[f"num_{field}"] if field != "features" or data["has_features"] else "no"
    found = "no" if table.values is None else table.values.shape[1]
    if found != expected:
        what = field.replace("_", " ")
        raise ValueError(f"the model was trained on {expected} {what}, but {dataset.name} has {found} {what}")
    encoding = fitted["encodings"].get(field)
    return table.values if encoding is None else _columns.encode(table, encoding)


def _types(dataset: Dataset, trained: list[str]) -> dict[str, Any]:
    """The edges' types, numbered as they were in training."""
    if dataset.edge_type is None:
        raise ValueError(f"the model was trained on edges with types, and those of {dataset.name} have none")
    numbers = {name: number for number, name in enumerate(trained)}
    if unknown := [name for name in type_names(dataset) if name not in numbers]:
        raise ValueError(f"{dataset.name} has edges of the type {unknown[0]!r}, which the model was not trained on")
    renumbered = np.array([numbers[name] for name in type_names(dataset)], np.int32)
    return {"edge_type": renumbered[dataset.edge_type], "type_names": tuple(trained)}
