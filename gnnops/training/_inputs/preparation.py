"""From a data set to a model's input, alike for training and prediction."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse

from gnnops.data import Dataset
from gnnops.data._edges import mirror_edges
from gnnops.training._inputs import columns
from gnnops.training._inputs.columns import FEATURE_FIELDS, Columns
from gnnops.training._inputs.features import degree_table, half_features, in_degree, is_mostly_zero
from gnnops.training._settings import Settings


def prepare(dataset: Dataset, settings: Settings, data: dict[str, Any], fitted: dict[str, Any]) -> Dataset:
    """The data set as the model reads it. `data` and `fitted` describe what the model is, or was, trained on."""
    changes = {field: _matrix(dataset, field, fitted) for field in FEATURE_FIELDS}
    features = changes["features"]
    if data["degrees"]:
        changes["features"] = degree_table(in_degree(dataset, settings.flow), data["degrees"])
    one_hot = "features" in fitted["encodings"] and scipy.sparse.issparse(features)
    # A collection's batches are made dense one at a time. One graph's table is sparse only where that pays.
    if one_hot and (settings.half or (dataset.node_ptr is None and not is_mostly_zero(features))):
        features = changes["features"] = features.toarray()
    if settings.half:
        if features is None or scipy.sparse.issparse(features):
            raise ValueError(f"half needs dense features, but those of {dataset.name} are sparse or absent")
        if not (isinstance(features, np.memmap) and features.dtype == np.float16):
            changes["features"] = half_features(features)
    if settings.flow == "target_to_source" and not settings.mode:  # fuseGNN's layers apply the flow themselves
        changes |= {"src": dataset.dst, "dst": dataset.src}
    if settings.model not in ("gcn", "sage"):
        changes["weight"] = None
    if "types" not in data:
        changes |= {"edge_type": None, "type_names": None}
    dataset = dataclasses.replace(dataset, **changes)
    return mirror_edges(dataset, dataset.src != dataset.dst) if settings.flow == "both" else dataset


def _matrix(dataset: Dataset, field: str, fitted: dict[str, Any]) -> Any:
    """One feature matrix, encoded; None if the model does not read it."""
    table, encoding = Columns.of(dataset, field), fitted["encodings"].get(field)
    if field not in fitted["widths"]:
        return None
    return table.values if encoding is None else columns.encode(table, encoding)
