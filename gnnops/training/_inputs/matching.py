"""New data against a run's record: what plainly is the same is matched, and what is not is refused."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from gnnops._migrations.runs import as_first_read
from gnnops.data import Dataset
from gnnops.training._inputs import columns
from gnnops.training._inputs.columns import FEATURE_FIELDS, Columns, places_of, plain
from gnnops.training._inputs.record import checksum, graph_checksums, has_direction, type_names
from gnnops.training._notes import note


def match(dataset: Dataset, saved: dict[str, Any], model: str, own_direction: bool = False) -> Dataset:
    """The data with the direction, weights, columns and types that the checkpoint `saved` was trained on.

    Messages call the checkpoint `model`. With `own_direction`, it overrules a `reverse` that the data was read with.
    """
    dataset, record = as_first_read(dataset, saved, checksum), saved["data"]
    if (record["task"] == "graph") != (dataset.node_ptr is not None):
        job = f"classifies {record['task']}s" if record["task"] != "link" else "predicts links"
        kind = "a single graph" if dataset.node_ptr is None else "a collection of graphs"
        raise ValueError(f"{model} {job}, but {dataset.name} is {kind}")
    if (record.get("num_left", dataset.num_left) is None) != (dataset.num_left is None):
        flag = "--bipartite" if dataset.num_left is None else "--no-bipartite"
        raise ValueError(f"only one of {dataset.name} and the graph of {model} is bipartite; pass {flag}")
    dataset = _direction(dataset, saved, model, own_direction)
    _check_edges(dataset, record, model)
    changes = _weights(dataset, record, model)
    for field in FEATURE_FIELDS:
        if field in saved["fitted"]["widths"]:
            changes |= _columns_in_order(dataset, field, record)
    if "types" in record:
        changes |= _types(dataset, record["types"])
    if dataset.class_names and dataset.labels is not None:
        places = places_of(dataset.class_names, record["classes"])
        if sorted(places) == list(range(len(record["classes"]))):
            changes |= {"labels": np.append(places, -1)[dataset.labels], "class_names": tuple(record["classes"])}
    return dataclasses.replace(dataset, **changes)


def _direction(dataset: Dataset, saved: dict[str, Any], model: str, own_direction: bool) -> Dataset:
    """The data with its edges running as they did in training."""
    record, trained, options = saved["data"], saved["reading"], dataset.options or {}
    ends, trained_ends = ([plain(name) for name in reading.get("columns") or ()] for reading in (options, trained))
    if ends and ends[::-1] == trained_ends and (dataset.num_left or not record.get("symmetric")):
        source, target = trained["columns"]
        cause = f"{model} was trained on edges from {source!r} to {target!r}, and those of {dataset.name} run back"
        raise ValueError(f"{cause}; pass --columns {source},{target}")
    # A `reverse` that the user gave says how the new file is listed, and stands.
    is_open = own_direction or (dataset.options is not None and "reverse" not in options)
    if not (is_open and has_direction(record)) or bool(options.get("reverse")) == bool(trained.get("reverse")):
        return dataset
    if record["task"] == "link":
        raise ValueError(f"{model} was trained with --reverse, which gives its links their direction; pass that too")
    note(f"the edges of {dataset.name} were turned round for {model}, to run as they did in its training")
    return dataclasses.replace(dataset, src=dataset.dst, dst=dataset.src)


def _check_edges(dataset: Dataset, record: dict[str, Any], model: str) -> None:
    (edges, turned), options = graph_checksums(dataset, record), dataset.options or {}
    if edges != turned == record["checksums"].get("edges"):
        cause = f"{dataset.name} is the graph of {model} with every edge turned round"
        raise ValueError(f"{cause}; give --reverse if you did not, and leave it out if you did")
    if edges != turned and record.get("symmetric"):
        cause = f"{model} was trained on edges that run both ways, and not all those of {dataset.name} do"
        if dataset.options is not None and "undirected" not in options:
            raise ValueError(f"{cause}; pass --undirected, or --no-undirected to go on")
        note(cause)
    if record.get("symmetric") is False and options.get("undirected"):
        note(f"{model} was trained on edges with a direction, and {dataset.name} was read as undirected")
    learnt_nodes = record["task"] != "graph" and not record["has_features"] and dataset.features is None
    if learnt_nodes and (dataset.num_nodes, edges) != (record["num_nodes"], record["checksums"].get("edges", edges)):
        cause = f"the data differ from {record['name']}, and {model} learnt a vector for each of its nodes"
        raise ValueError(f"{cause}, so it fits no other graph")


def _weights(dataset: Dataset, record: dict[str, Any], model: str) -> dict[str, Any]:
    has_weights = dataset.weight is not None
    if record.get("weighted", has_weights) == has_weights:
        return {}
    if not has_weights:
        cause = f"{model} was trained on edges with weights, and those of {dataset.name} have none"
        raise ValueError(f"{cause}; add a column named weight, or name one with --weight-column")
    note(f"{model} was trained without edge weights, so it does not use those of {dataset.name}")
    return {"weight": None}


def _columns_in_order(dataset: Dataset, field: str, record: dict[str, Any]) -> dict[str, Any]:
    table, stem, what = Columns.of(dataset, field), field.removesuffix("s"), field.replace("_", " ")
    trained = record.get(f"{stem}_names")
    if trained and table.names and list(table.names) != trained:
        order = places_of(trained, table.names)
        if (order < 0).any():
            lacking = trained[order.argmin()]
            raise ValueError(f"the model was trained on a feature named {lacking!r}, which {dataset.name} lacks")
        if len(set(order)) < len(order) or len(set(table.names)) < len(table.names):
            raise ValueError(f"the {what} of {dataset.name} repeat a name, and are not in the model's order")
        table = Columns(table.values[:, order], trained, table.categories and [table.categories[j] for j in order])
    expected = record[f"num_{field}"] if field != "features" or record["has_features"] else "no"
    found = "no" if table.values is None else table.values.shape[1]
    if found != expected:
        raise ValueError(f"the model was trained on {expected} {what}, but {dataset.name} has {found} {what}")
    if record.get(f"{stem}_codes") not in (None, table.words()):
        raise ValueError(f"the model reads the codes of its {what} as numbers, and {dataset.name} has other categories")
    return {field: table.values, f"{stem}_names": table.names, f"{stem}_categories": table.categories}


def _types(dataset: Dataset, trained: list[str]) -> dict[str, Any]:
    """The edges' types, numbered as they were in training."""
    if dataset.edge_type is None:
        raise ValueError(f"the model was trained on edges with types, and those of {dataset.name} have none")
    names = type_names(dataset)
    numbers = places_of(names, trained)
    if (numbers < 0).any():
        unknown = names[numbers.argmin()]
        raise ValueError(f"{dataset.name} has edges of the type {unknown!r}, which the model was not trained on")
    return {"edge_type": numbers[dataset.edge_type], "type_names": tuple(trained)}


def count_unseen(dataset: Dataset, encodings: dict[str, columns.Encoding], allowed: bool) -> None:
    """Notes the categories and gaps that the model has not learnt. A feature with nothing else must be `allowed`."""
    for field, encoding in encodings.items():
        table = Columns.of(dataset, field)
        for column, entry in enumerate(encoding):
            for count, total, what in _unseen(table, column, entry):
                cause = f"{count:,} of {total:,} values of the feature {table.title(column)} are {what}"
                if count == total and not allowed:
                    raise ValueError(f"{cause}; give them as in training, or pass --allow-unseen to go on")
                note(cause)


def _unseen(table: Columns, column: int, entry: dict[str, Any]) -> Iterator[tuple[int, int, str]]:
    """How many of a column's values are new to the model, out of how many, and what they are."""
    may_have_gaps = not entry["gaps"] and not isinstance(table.values, np.memmap)
    if may_have_gaps and (gaps := np.isnan(table.values[:, column])).any():
        yield gaps.sum(), len(gaps), "gaps, of which training had none"
    if known := entry.get("categories"):
        _, codes, words = columns.categories_of(table, column)
        if (is_new := places_of(words, known)[codes] < 0).any():
            example = words[codes[is_new.argmax()]]
            yield is_new.sum(), len(codes), f"unseen categories, such as {example!r} (a known one is {known[0]!r})"
