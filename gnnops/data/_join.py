"""Join features and labels from other files to a graph, on the user's own ids."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ._dataset import DataError, Dataset
from ._edges import chunks
from ._fields import bare_name
from ._files import File
from ._ids import own_ids
from ._job import Job, option
from ._node_tables import Rows, read_features, read_labels
from ._splits import PARTS


def join(data: Dataset, features: File | None, labels: File | None, job: Job) -> Dataset:
    """Replace the data's features and labels with those of these files."""
    nodes, per_graph = _ids(data), data.node_ptr is not None
    label_rows = None if labels is None else read_labels(labels, job, nodes, features == labels)
    # A collection is split by graphs, which a row of features is not.
    with_split = not per_graph and (label_rows is None or label_rows.parts is None)
    feature_rows = None if features is None else read_features(features, job, nodes, label_rows, with_split)
    if job.nodes_are_open:
        data = _add_isolated_nodes(data, [rows for rows in (feature_rows, label_rows) if rows], job)
    fields: dict[str, Any] = {}
    if feature_rows:
        place = _places(data, feature_rows, data.num_nodes, "nodes")
        fields.update(features=_align_features(data, feature_rows, place), feature_names=feature_rows.names)
        fields.update(_split(feature_rows, place))
    if label_rows:
        if per_graph and label_rows.ids is not None:
            cause = "a collection takes one label for each graph, in order and without ids"
            raise DataError(f"{cause}; see {option('id_column', 'none')}", label_rows.file)
        size = data.num_graphs if per_graph else data.num_nodes
        place = _places(data, label_rows, size, "graphs" if per_graph else "nodes")
        values = label_rows.values
        aligned = np.full((size, *values.shape[1:]), np.nan if values.dtype.kind == "f" else -1, values.dtype)
        aligned[place] = values
        fields.update(labels=aligned, class_names=label_rows.class_names)
        if len(place) < size:
            job.note(f"{size - len(place):,} nodes have no row in {label_rows.file.name}, and so no label")
        fields.update(_split(label_rows, place))
    data = replace(data, **fields)
    if feature_rows and label_rows and not per_graph and job.peek("feature_columns") is None:
        data = _check_copies_of_labels(data, feature_rows, label_rows, job)
    return data


def _split(rows: Rows, place: np.ndarray) -> dict[str, np.ndarray | None]:
    if rows.parts is None:
        return {}
    return {part: np.sort(place[mask]) if mask.any() else None for part, mask in zip(PARTS, rows.parts)}


def _check_copies_of_labels(data: Dataset, features: Rows, labels: Rows, job: Job) -> Dataset:
    """Leave out a column of features that has the label's values and its name; point out one that has its values."""
    table, values = features.table, data.labels
    if table is None or values is None or values.ndim > 1 or isinstance((data.class_names or [0])[0], str):
        return data
    known = np.flatnonzero(values == values if values.dtype.kind == "f" else values >= 0)
    values = (np.array(data.class_names)[values[known]] if data.class_names else values[known]).astype(np.float32)
    if not len(values) or (values == values[0]).all():
        return data
    likely = np.flatnonzero((data.features[known[:100]] == values[:100, None]).all(0)).tolist()
    names, left_out = features.names, []
    for place in (place for place in likely if (data.features[known, place] == values).all()):
        where = f"column {table.title(features.columns[place])} of {features.file.name} equals the labels"
        if names and labels.names and bare_name(names[place]) == bare_name(labels.names[0]) and len(names) > 1:
            left_out.append(place)
            job.note(f"{where}, and is not used as a feature; see {option('feature_columns')}")
        else:
            job.note(f"{where}, so a model can copy them; leave it out with {option('feature_columns')}")
    if not (left_out and names):
        return data
    names = tuple(name for place, name in enumerate(names) if place not in left_out)
    return replace(data, features=np.delete(data.features, left_out, 1), feature_names=names)


def _ids(data: Dataset) -> np.ndarray:
    return np.arange(data.num_nodes) if data.node_ids is None else data.node_ids


def _add_isolated_nodes(data: Dataset, sources: list[Rows], job: Job) -> Dataset:
    """A list of edges cannot show a node that has none, but a feature or label file can."""
    old = ids = _ids(data)
    for rows in sources:
        if rows.ids is not None:
            if len(old) and not np.isin(rows.ids, old).any():
                raise DataError(
                    f"none of its ids, such as {rows.ids[0].item()!r}, is in the graph, whose ids are like "
                    f"{old[0].item()!r}; name the column of ids with {option('id_column')}",
                    rows.file,
                )
            ids = np.union1d(ids, rows.ids)
    for rows in sources:
        count = rows.values.shape[0]
        if rows.ids is None and ids.dtype.kind == "i" and len(ids) and ids[0] >= 0:
            # Rows without ids are nodes 0 to count - 1 or, if the largest id is count, 1 to count.
            if ids[-1] < count:
                if ids[0] > 0:
                    job.note(f"row 0 of {rows.file.name} was taken as id 0, although no edge names that id")
                ids = np.arange(count)
            elif ids[0] > 0 and ids[-1] == count:
                ids = np.arange(1, count + 1)
        if rows.ids is None and not (ids.dtype.kind == "i" and len(ids) == count and ids[-1] - ids[0] < count):
            raise DataError(
                f"its {count:,} rows have no ids, and the graph's {len(ids):,} ids, {ids[0].item()!r} to "
                f"{ids[-1].item()!r}, are not their row numbers; use a table with a column of ids",
                rows.file,
            )
    if len(ids) == len(old):
        return data
    job.note(f"{len(ids) - len(old):,} nodes have features or a label but no edge")
    place = np.searchsorted(ids, old).astype(np.int32)
    # The arrays were made by this load, so they can be renumbered where they lie.
    for ends in (data.src, data.dst):
        for part in chunks(len(ends)):
            ends[part] = place[ends[part]]
    return replace(data, num_nodes=len(ids), node_ids=own_ids(ids))


def _places(data: Dataset, rows: Rows, size: int, what: str) -> np.ndarray:
    """The node that each row belongs to."""
    if rows.ids is None or rows.table is None:
        if rows.values.shape[0] != size:
            cause = f"expected a row for each of {size:,} {what}, found {rows.values.shape[0]:,}"
            raise DataError(cause, rows.file)
        return np.arange(size)
    ids = _ids(data)
    order = np.argsort(ids, kind="stable")
    unknown = ~np.isin(rows.ids, ids)
    if unknown.any():
        row = int(unknown.argmax())
        span = f", whose ids run from {ids[order[0]].item()!r} to {ids[order[-1]].item()!r}" if size else ""
        raise rows.table.error(f"id {rows.ids[row].item()!r} is not a node of the graph{span}", row)
    return order[np.searchsorted(ids[order], rows.ids)]


def _align_features(data: Dataset, rows: Rows, place: np.ndarray) -> Any:
    if rows.ids is None:
        return rows.values
    if len(place) < data.num_nodes:
        absent = np.delete(_ids(data), place)
        raise DataError(
            f"has no row for {len(absent):,} of the {data.num_nodes:,} nodes, such as {absent[0].item()!r}",
            rows.file,
        )
    return rows.values[np.argsort(place)]
