"""Training runs of earlier releases: their checkpoints, their pickled models, and the data as they read it.

Logs and results need nothing here. No run reads them, and a resumed one writes them anew from its checkpoint.
"""

import dataclasses
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

_TABLES = ("feature", "edge_feature", "graph_feature")
# Up to version 2, a category that was one of these words, in any case, was a gap.
_GAPS = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "?", "-"}
_DIFFERENT = -1  # equals no checksum
# The modules of `gnnops.training` that old pickles name: each class's name there, and its public name today.
_OLD_MODULES = {
    "_models": {"NodeClassifier": "NodeClassifier", "GraphClassifier": "GraphClassifier", "_BatchNorm": "BatchNorm"},
    "_node_model": {"NodeClassifier": "NodeClassifier", "BatchNorm": "BatchNorm"},
    "_graph_model": {"GraphClassifier": "GraphClassifier"},
    "_features": {"SparseFeatures": "SparseFeatures"},
}
# The attributes that a model of version 1 lacks.
_ADDED: dict[str, dict[str, Any]] = {
    "NodeClassifier": {"edge_dim": None},
    "GraphClassifier": {"edge_dim": None, "graph_dim": None, "pooling": "sum", "graph_size": 1.0},
}


def provide_old_modules(training: types.ModuleType) -> None:
    """Lets pickle find the old names. Python imports the package `training`, which calls this, before it looks."""
    for name, classes in _OLD_MODULES.items():
        module = sys.modules[f"{training.__name__}.{name}"] = types.ModuleType(f"{training.__name__}.{name}")
        vars(module).update({old: _stand_in(getattr(training, new)) for old, new in classes.items()})


def _stand_in(current: Any) -> type:
    """A class whose `__new__` gives an empty object of today's class, which pickle then fills."""

    def create(_: type) -> Any:
        empty = current.__new__(current)
        vars(empty).update(_ADDED.get(current.__name__, {}))
        return empty

    return type(current.__name__, (), {"__new__": create})


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint in today's format. It spells out what its release did, so that new defaults change nothing."""
    for version, step in ((1, _from_version_1), (2, _from_version_2)):
        if content["version"] == version:
            content = content | step(content) | {"version": version + 1}
    return content


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    data = content["data"]
    settings = {"task": "classify", "metric": "accuracy", "preprocess": False, "ignore_edge_features": True}
    if data["task"] == "graph":
        settings["pooling"] = "sum"
    return {
        "settings": settings | content["settings"],
        "fitted": {"widths": {"features": data["num_features"]}, "encodings": {}, "task": {}},
        "reading": {"undirected": False, "bipartite": False, "type_column": "none", "graph_column": "none"},
    }


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    data, reading = content["data"], content["reading"] | {"names_as_ids": False}
    if content["settings"]["task"] == "multilabel" and len(set(map(_words, data["classes"]))) < len(data["classes"]):
        reading |= {"label_kind": "classes"}  # as tags, "a b" and "b a" could not be told apart
    if data["classes"] == ["0", "1"] and "missing" not in content.get("notes", {}):
        reading = reading | {"missing": "-1"}  # beside 0 and 1, the reader now asks about -1
    old = {name: value for name, value in data.items() if name.endswith("checksum")}
    record = {name: value for name, value in data.items() if name not in old}
    # What version 2 did not record is left out, and so goes unchecked.
    record |= {"checksums": {}, "old_checksums": old, "old_gaps": True}
    if reading.get("undirected"):
        record["symmetric"] = True
    return {"settings": content["settings"] | {"allow_leaks": True}, "data": record, "reading": reading}


def as_first_read(dataset: Any, content: dict[str, Any], checksum: Callable[..., int]) -> Any:
    """The `Dataset` as the release that began the run read it. The checkpoint learns what the data can tell it."""
    record = content["data"]
    if record.get("old_gaps"):
        dataset = _without_new_columns(dataset, record.get("feature_names"))
        for stem in _TABLES:
            dataset = _with_old_gaps(dataset, stem)
        if dataset.from_table and dataset.features.dtype == np.float64:  # the model learnt from rounded values
            dataset = dataclasses.replace(dataset, features=dataset.features.astype(np.float32))
        if content["settings"]["task"] == "multilabel" and dataset.labels is not None:
            dataset = _with_whole_phrases(dataset, record["classes"])
    if old := record.pop("old_checksums", None):
        _compare_old_checksums(dataset, content, old, checksum)
    return dataset


def _with_old_gaps(dataset: Any, stem: str) -> Any:
    categories = list(getattr(dataset, f"{stem}_categories") or ())
    values = getattr(dataset, f"{stem}s")
    for column, words in enumerate(categories):
        if not all(kept := [str(word).lower() not in _GAPS for word in words or ()]):
            codes = np.append(np.where(kept, np.cumsum(kept) - 1, np.nan), np.nan)
            values = values.copy()
            values[:, column] = codes[np.nan_to_num(values[:, column], nan=-1).astype(int)]
            categories[column] = tuple(itertools.compress(words, kept))
    return dataclasses.replace(dataset, **{f"{stem}s": values, f"{stem}_categories": tuple(categories) or None})


def _without_new_columns(dataset: Any, trained: list[str] | None) -> Any:
    """A column of time stamps was text, and was left out if none of them repeated."""
    if not trained or not set(trained) < set(dataset.feature_names or ()):
        return dataset
    kept = [name in trained for name in dataset.feature_names]
    names = tuple(itertools.compress(dataset.feature_names, kept))
    categories = tuple(itertools.compress(dataset.feature_categories or (), kept)) or None
    features = dataset.features.compress(kept, 1)
    return dataclasses.replace(dataset, features=features, feature_names=names, feature_categories=categories)


def _words(phrase: str) -> frozenset[str]:
    return frozenset(word.strip("'\"") for word in phrase.split())


def _with_whole_phrases(dataset: Any, phrases: list[str]) -> Any:
    """Tags were not split at blanks, so "Comedy Drama" was a label of its own."""
    labels = dataset.labels
    if list(dataset.class_names or ()) == phrases:
        rows, gaps = labels[:, None] == np.arange(len(phrases)), labels < 0
    elif set(phrases) != set(tags := dataset.label_names or ()) == set().union(*map(_words, phrases)):
        rows = np.stack([(labels == [tag in _words(phrase) for tag in tags]).all(1) for phrase in phrases], 1)
        gaps = np.isnan(labels).any(1)
    else:
        return dataset
    labels = np.where(gaps[:, None], np.nan, rows).astype(np.float32)
    return dataclasses.replace(dataset, labels=labels, class_names=None, label_names=tuple(phrases))


def _compare_old_checksums(data: Any, content: dict[str, Any], old: dict[str, int], checksum: Any) -> None:
    """Where the data fail an old checksum, the record gets one of today's that they fail too."""
    record, settings = content["data"], content["settings"]
    failed = record["checksums"]
    if checksum(data.src, data.dst) != old["edge_checksum"]:
        failed["edges"] = _DIFFERENT
    for name, values, today in (
        ("split", data.edge_split, "edge values"),
        ("type", data.edge_type, "edge values"),
        ("edge_feature", data.edge_features, "edge values"),
        ("graph_feature", data.graph_features, "graph features"),
    ):
        if f"{name}_checksum" in old and old[f"{name}_checksum"] not in map(checksum, _precisions(values)):
            failed[today] = _DIFFERENT
    # One checksum covered the weights, features, targets and split. A reader of the day may have missed the weights.
    labels = None if settings["task"] == "link" else data.labels
    if labels is not None and settings["task"] == "regress" and labels.dtype.kind != "f":
        labels = np.where(labels < 0, np.nan, np.array(data.class_names)[labels] if data.class_names else labels)
    weights = [None] if data.weight is None else [data.weight, None]
    for weight, *arrays in itertools.product(weights, _precisions(data.features), _precisions(labels)):
        if checksum(weight, *arrays, data.train, data.val, data.test) == old["checksum"]:
            record["weighted"] = weight is not None and settings["model"] in ("gcn", "sage")
            return
    failed["features"] = _DIFFERENT


def _precisions(values: Any) -> list[Any]:
    """Tables were read as float32, and arrays as they were stored."""
    is_wide = values is not None and values.dtype == np.float64 and not isinstance(values, np.memmap)
    return [values, values.astype(np.float32)] if is_wide else [values]
