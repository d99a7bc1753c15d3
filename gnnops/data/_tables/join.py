"""Join features and labels from other files to a graph, on the user's own ids."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from .._dataset import DataError, Dataset
from .._edges import chunks, group_by_graph, repeats
from .._io.files import File
from .._job import Job, option
from .ids import Numbered, keys_of, number, own_ids
from .kinds import choose_sides, dense, side_by_side
from .names import bare_name
from .node_tables import NO_IDS, Rows, read_features, read_labels
from .splits import PARTS
from .table import Keys


def join(data: Dataset, features: list[File], labels: File | None, job: Job) -> Dataset:
    """Replace the data's features and labels with those of these files."""
    nodes, per_graph = keys_of(data.node_ids, data.num_nodes).values, data.node_ptr is not None
    graphs = keys_of(data.graph_ids, data.num_graphs).values if per_graph else None
    if len(features) > 1:
        job.unmatched = {"feature_columns": {*(job.peek("feature_columns") or ())}}
        job.unmatched["id_column"] = {job.peek("id_column")} - {None, "none"}
    label_rows = (
        read_labels(labels, job, graphs if per_graph else nodes, per_graph, labels in features) if labels else None
    )
    tables = [read_features(file, job, nodes, graphs, label_rows) for file in features]
    for argument, unknown in job.unmatched.items():
        if unknown:
            raise DataError(f"{option(argument)} asks for {unknown.pop()!r}, which no table has")
    sources = tables + ([label_rows] if label_rows and not per_graph else [])
    if data.num_left is not None:
        for rows in sources:
            choose_sides(data, rows, features.index(rows.file) if rows.file in features else 0, job)
    if job.nodes_are_open:
        before = data.num_nodes
        # Rows without ids must fit the nodes that the others have added.
        for rows in sorted(sources, key=lambda rows: rows.ids is None):
            data = _add_isolated_nodes(data, rows, job)
        if data.num_nodes > before:
            job.note(f"{data.num_nodes - before:,} nodes have features or a label but no edge")
    if tables:
        aligned = [_aligned(data, rows, False, job, len(tables) > 1) for rows in tables]
        data = replace(data, feature_names=None, feature_categories=None, published=False)
        data = replace(data, **(side_by_side(data, tables, aligned, job) if len(tables) > 1 else aligned[0]))
    if label_rows:
        data = replace(data, **_aligned(data, label_rows, per_graph, job))
    if len(tables) == 1 and label_rows and not per_graph and job.peek("feature_columns") is None:
        data = _check_copies_of_labels(data, tables[0], label_rows, job)
    return data


def _number_with_nodes(data: Dataset, rows: Rows, ids: Keys, job: Job) -> Numbered:
    """Number the graph's nodes and the rows' together. The two sides, or the graphs, have ids of their own."""
    nodes = keys_of(data.node_ids, data.num_nodes)
    if rows.sides is not None and data.num_left is not None:
        own = (np.arange(data.num_nodes) >= data.num_left).astype(np.int8)
        return number([nodes, ids], [Keys(pa.array([0, 1]), codes) for codes in (own, rows.sides)])
    if data.node_ptr is not None and rows.graphs and job.nodes_are_open:
        graphs = keys_of(data.graph_ids, data.num_graphs)
        return number([nodes, ids], [Keys(graphs.values, np.repeat(graphs.codes, np.diff(data.node_ptr))), rows.graphs])
    if data.node_ptr is not None and len(nodes.values.unique()) < data.num_nodes:
        raise DataError("the graphs share node ids, so the table needs a column that names each row's graph", rows.file)
    return number([nodes, ids])


def _add_isolated_nodes(data: Dataset, rows: Rows, job: Job) -> Dataset:
    """A list of edges cannot show a node that has none, but a feature or label file can."""
    if (data.node_ptr is not None and not (rows.graphs and rows.ids)) or (data.num_left and not rows.ids):
        return data
    both = _number_with_nodes(data, rows, rows.ids or _row_numbers(data, rows, job), job)
    own, theirs = both.places
    if rows.ids and len(own) and not np.isin(theirs, own).any():
        raise DataError(
            f"none of its ids, such as {rows.ids.values[0].as_py()!r}, is in the graph, whose ids are like "
            f"{both.ids[own[0]].as_py()!r}; name the column of ids with {option('id_column')}",
            rows.file,
        )
    if len(both.ids) == len(own):
        return data
    # The arrays were made by this load, so they can be renumbered where they lie.
    for ends in (data.src, data.dst):
        for part in chunks(len(ends)):
            ends[part] = own[ends[part]]
    data = replace(data, num_nodes=len(both.ids), node_ids=own_ids(both.ids))
    if both.group_ptr is None:
        return data
    if data.num_left is not None:
        return replace(data, num_left=int(both.group_ptr[1]))
    return group_by_graph(replace(data, node_ptr=both.group_ptr, graph_ids=own_ids(both.group_ids)))


def _row_numbers(data: Dataset, rows: Rows, job: Job) -> Keys:
    """Rows without ids are nodes 0 to count - 1 or, if the largest id is count, 1 to count."""
    ids = np.arange(data.num_nodes) if data.node_ids is None else data.node_ids
    low, high = ids[[0, -1]].tolist() if len(ids) else (0, 0)
    if isinstance(low, int):
        # Ids without gaps, one for each row, may start anywhere.
        first = low if high - low + 1 == len(ids) == rows.count else int(high == rows.count)
        if first == 0 < low:
            job.note(f"row 0 of {rows.file.name} was taken as id 0, although no edge names that id")
        if first <= low and high < first + rows.count:
            return keys_of(np.arange(first, first + rows.count), rows.count)
    cause = f"its {rows.count:,} rows have no ids, and the graph's {len(ids):,} ids, {low!r} to {high!r}, "
    raise DataError(cause + "are not their row numbers; use a table with a column of ids", rows.file)


def _places(data: Dataset, rows: Rows, per_graph: bool, job: Job) -> np.ndarray:
    """The node, or the graph, that each row belongs to."""
    size, what = (data.num_graphs, "graph") if per_graph else (data.num_nodes, "node")
    if rows.ids is None:
        if rows.count != size:
            raise DataError(f"expected a row for each of {size:,} {what}s, found {rows.count:,}", rows.file)
        return np.arange(size)
    graphs = keys_of(data.graph_ids, data.num_graphs)
    both = number([graphs, rows.ids]) if per_graph else _number_with_nodes(data, rows, rows.ids, job)
    own, theirs = both.places
    place = np.full(len(both.ids), -1)
    place[own] = np.arange(size)
    span = f", whose ids run from {both.ids[own.min()].as_py()!r} to {both.ids[own.max()].as_py()!r}" if size else ""
    unknown = f"is not a graph of the collection{span}" if per_graph else f"is not a node of the graph{span}"
    advice = NO_IDS
    if per_graph and job.nodes_are_open:
        advice = f"; a collection has labels for graphs, so for those of nodes pass {option('graph_column', 'none')}"
        unknown = "names a graph that has no edge; list its nodes in a feature table, or leave its label out" + advice
    for bad, cause in ((repeats(theirs), f"already has a row{advice}"), (place[theirs] < 0, unknown)):
        if bad.any() and rows.table:
            raise rows.table.error(f"id {both.ids[theirs[bad.argmax()]].as_py()!r} {cause}", int(bad.argmax()))
    return place[theirs]


def _aligned(data: Dataset, rows: Rows, per_graph: bool, job: Job, is_partial: bool = False) -> dict[str, Any]:
    """The rows' fields in the order of the nodes or graphs, with gaps for those that have no row."""
    place, fields = _places(data, rows, per_graph, job), dict(rows.fields)
    size, what = (data.num_graphs, "graphs") if per_graph else (data.num_nodes, "nodes")
    absent, gap = size - len(place), np.nan
    if absent and "features" in fields and not job.take("mixed_features"):
        if data.num_left is None and not is_partial:
            example = keys_of(data.node_ids, size).values[np.delete(np.arange(size), place)[0]].as_py()
            raise DataError(f"has no row for {absent:,} of the {size:,} nodes, such as {example!r}", rows.file)
        gap = 0
    if absent:
        lack = "no label" if "labels" in fields else "gaps for features" if gap else "features of zero"
        job.note(f"{absent:,} {what} have no row in {rows.file.name}, and so {lack}")
    for name, values in fields.items():
        if rows.ids and hasattr(values, "shape"):
            job.check_size(size * math.prod(values.shape[1:]) * values.dtype.itemsize, f"the {name}", rows.file)
            fields[name] = np.full((size, *values.shape[1:]), gap if values.dtype.kind == "f" else -1, values.dtype)
            fields[name][place] = dense(values)
    if rows.parts is not None:
        fields.update({part: np.sort(place[mask]) if mask.any() else None for part, mask in zip(PARTS, rows.parts)})
    return fields


def _check_copies_of_labels(data: Dataset, features: Rows, labels: Rows, job: Job) -> Dataset:
    """Leave out a column of features that has the label's values and its name; point out one that has its values."""
    values, names = data.labels, data.feature_names
    if not features.table or values is None or values.ndim > 1 or isinstance((data.class_names or [0])[0], str):
        return data
    known = np.flatnonzero(values == values if values.dtype.kind == "f" else values >= 0)
    values = np.array(data.class_names)[values[known]] if data.class_names else values[known]
    values = values.astype(data.features.dtype)
    if not len(values) or (values == values[0]).all():
        return data
    likely = np.flatnonzero((data.features[known[:100]] == values[:100, None]).all(0)).tolist()
    kept = list(range(data.features.shape[1]))
    for place in (place for place in likely if (data.features[known, place] == values).all()):
        where = f"column {repr(names[place]) if names else f'{place + 1} among the features'} of {features.file.name}"
        if names and len(kept) > 1 and [bare_name(names[place])] == list(map(bare_name, labels.names[:1])):
            kept.remove(place)
            job.note(f"{where} equals the labels, and is not used as a feature; see {option('feature_columns')}")
        else:
            job.note(f"{where} equals the labels, so a model can copy them; see {option('feature_columns')}")
    if not names or len(kept) == len(names):
        return data
    categories = data.feature_categories and tuple(data.feature_categories[place] for place in kept)
    names = tuple(names[place] for place in kept)
    return replace(data, features=data.features.take(kept, 1), feature_names=names, feature_categories=categories)
