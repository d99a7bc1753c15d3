"""A graph in NumPy arrays under their usual names: an .npz file, or a folder of .npy files."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._dataset import DataError, Dataset
from .._io.files import File, beside, list_zip
from .._io.members import Members, read_sparse
from .._io.npy import Array, check_finite
from .._io.numbers import as_float
from .._job import Job
from .._labels import classes, interpret
from .matrices import from_entries, from_matrix

EDGE_NAMES = ("edge_index", "edges", "edge_list", "edgelist", "src", "source", "senders", "row")
_ENDS = (("src", "dst"), ("source", "target"), ("senders", "receivers"))
_FEATURES = ("features", "node_features", "x", "feature", "feat", "feats", "node_feat")
_LABELS = ("labels", "node_labels", "y", "label", "node_label", "target", "targets")
_SPLITS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_SPLIT_FORMS = ("{}", "{}_mask", "{}_masks", "{}_idx", "{}_index", "{}_indices", "{}_ids", "idx_{}")


def read_arrays(files: list[File], name: str, source: object, job: Job) -> Dataset:
    """Read one graph from .npy files or members."""
    members = Members(files, source, job)
    data = _read_edges(members)
    fields: dict[str, Any] = {}
    if array := members.pop(*_FEATURES):
        fields["features"] = array.read_features()
    elif "attr_indptr" in members.left:
        fields["features"] = read_sparse(members, "attr_").tocsr().astype(np.float32, copy=False)
    labels = members.pop(*_LABELS)
    if array := members.pop("node_ids"):
        ids = fields["node_ids"] = array.read()
        fits = ids.ndim == 1 and ids.dtype.kind in "iuU" and len(np.unique(ids)) == len(ids)
        array.expect("one distinct integer or string for each node", fits)
    for field, ranks, names in (
        ("weight", (1,), ("edge_weight", "edge_weights", "weight", "weights")),
        ("edge_features", (1, 2), ("edge_features", "edge_attr", "edge_feat")),
    ):
        if array := members.pop(*names):
            fits = array.is_numeric and len(array.shape) in ranks and array.shape[0] == data.num_edges
            array.expect(f"numbers for each of {data.num_edges:,} edges", fits)
            values = as_float(array.read(), array.file)
            check_finite(values, array.file)
            fields[field] = values[:, None] if values.ndim < max(ranks) else values

    sizes: dict[str, int] = {key: fields[key].shape[0] for key in ("features", "node_ids") if key in fields}
    if labels and labels.shape:
        sizes["labels"] = labels.shape[0]
    if array := members.pop("num_nodes"):
        array.expect("one integer", array.size == 1 and array.dtype.kind in "iu")
        sizes["num_nodes"] = array.read().item()
    if not job.nodes_are_open:
        sizes["the matrix"] = data.num_nodes
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{key} {size:,}" for key, size in sizes.items())
        raise DataError(f"the arrays disagree on the number of nodes: {counts}", source)
    splits = {part: members.pop(*(f.format(n) for n in ns for f in _SPLIT_FORMS)) for part, ns in _SPLITS.items()}
    masks = [array.shape[0] for array in splits.values() if array and array.dtype == bool and len(array.shape) == 1]
    num_nodes = next(iter([*sizes.values(), *masks]), data.num_nodes)
    job.nodes_are_open = not sizes and not any(splits.values())
    has_rows = masks or sizes.keys() & {"features", "labels", "node_ids"}
    job.check_counts(num_nodes, data.num_edges, source, rows=num_nodes if has_rows else 0)
    if job.peek("type_column") is None and (array := members.pop("edge_type", "edge_types", "etype")):
        array.expect(f"a type for each of {data.num_edges:,} edges", array.shape == (data.num_edges,))
        types = classes(array.read())
        fields.update(edge_type=types["labels"].astype(np.int32), type_names=types["class_names"])
    if data.num_nodes > num_nodes:
        raise DataError(f"an edge names node {data.num_nodes - 1:,}, but the nodes are 0 to {num_nodes - 1:,}", source)
    fields.update({part: _read_split(array, num_nodes, job) for part, array in splits.items() if array})
    if labels:
        parts = [fields[part] for part in splits if part in fields]
        fields.update(interpret(labels.read(), labels.file, job, in_split=np.concatenate(parts) if parts else None))
    if members.left:
        job.note(f"arrays that were not used: {', '.join(members.left)}")
    return replace(data, name=name, num_nodes=num_nodes, **fields)


def _read_edges(members: Members) -> Dataset:
    """The graph of an array of edges, of two arrays of ends, or of a matrix."""
    if array := members.pop(*EDGE_NAMES[:4]):
        return _from_ends(*_read_edge_array(array), array.file, members.job)
    for first, second in _ENDS:
        if first in members.left:
            array = members.need(first)
            src, dst = array.read(np.int32), members.need(second).read(np.int32)
            if src.ndim != 1 or src.shape != dst.shape:
                cause = f"expected {first} and {second} of one shape [E], found {src.shape} and {dst.shape}"
                raise DataError(cause, members.source)
            return _from_ends(src, dst, array.file, members.job)
    for prefix in ("", "adj_"):
        if file := members.left.get(f"{prefix}shape"):
            matrix = read_sparse(members, prefix)
            data = from_entries(matrix.row, matrix.col, matrix.shape, file, members.job)
            return replace(data, weight=None if (matrix.data == 1).all() else matrix.data)
    if array := members.pop("adj", "adjacency"):
        return _read_matrix(array, members.job)
    raise DataError(
        "found no edges: expected arrays named edge_index, edges, or src and dst, or a SciPy sparse matrix; "
        f"found {', '.join(members.left) or 'no arrays'}",
        members.source,
    )


def read_lone_array(file: File, job: Job) -> Dataset:
    """Read one .npy file: edges, or an adjacency matrix."""
    array = Array(file, job)
    is_square = len(array.shape) == 2 and array.shape[0] == array.shape[1] > 2
    wanted = job.take("matrix")
    if is_square if wanted is None else wanted:
        return _read_matrix(array, job)
    data = _from_ends(*_read_edge_array(array), file, job)
    job.check_counts(data.num_nodes, data.num_edges, file)
    return data


def _from_ends(src: np.ndarray, dst: np.ndarray, file: File, job: Job) -> Dataset:
    """Unlike a matrix, a list of edges does not say how many nodes there are."""
    job.nodes_are_open = True
    return Dataset(file.stem, src, dst, int(max(src.max(initial=-1), dst.max(initial=-1))) + 1)


def _read_matrix(array: Array, job: Job) -> Dataset:
    array.expect("a matrix of numbers", array.is_numeric and len(array.shape) == 2)
    matrix = array.read()
    check_finite(matrix, array.file)
    return from_matrix(matrix, array.file, job)


def _read_edge_array(array: Array) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets from an array of shape [2, E] or [E, 2]."""
    name = array.file.stem.lower()
    array.expect("edges of shape [2, E] or [E, 2]", len(array.shape) == 2 and 2 in array.shape)
    edges = array.read(np.int32)
    if array.shape == (2, 2) and name not in EDGE_NAMES[:4] and edges[0, 1] != edges[1, 0]:
        raise DataError("shape (2, 2) is ambiguous: name it edge_index for [2, E], edges for [E, 2]", array.file)
    by_rows = array.shape[1] == 2 and not (array.shape[0] == 2 and name == "edge_index")
    src, dst = edges.T if by_rows else edges
    return np.ascontiguousarray(src), np.ascontiguousarray(dst)


def _read_split(array: Array, num_nodes: int, job: Job) -> np.ndarray:
    """Node numbers, from a list of them, a mask, or several masks side by side."""
    values = array.read()
    if values.ndim == 2 and num_nodes in values.shape:
        masks = values if values.shape[1] == num_nodes else values.T
        values = masks[job.choose_split(len(masks), array.file)]
    if values.ndim == 1 and values.dtype.kind in "biuf":
        named_mask = "mask" in array.file.stem.lower()
        binary = len(values) == num_nodes and ((values == 0) | (values == 1)).all()
        if binary and (named_mask or values.dtype == bool or num_nodes > 2):
            return np.flatnonzero(values)
        numbers = values.dtype.kind in "iu" or not len(values)
        if numbers and not named_mask and ((values >= 0) & (values < num_nodes)).all():
            return values.astype(np.int64)
    cause = f"expected a mask or numbers of the {num_nodes:,} nodes, found {array.dtype} {array.shape}"
    raise DataError(cause, array.file)


def read_reddit(anchor: File, files: list[File], job: Job) -> Dataset:
    """Read reddit_graph.npz, which is `anchor`, and reddit_data.npz."""
    table = beside(anchor, files)["reddit_data.npz"]
    data = read_arrays(list_zip(anchor, job), "reddit", anchor, job)
    members = Members(list_zip(table, job), table, job)
    features, labels, types = (members.need(name) for name in ("feature", "label", "node_types"))
    for array, rank in ((features, 2), (labels, 1), (types, 1)):
        fits = array.is_numeric and len(array.shape) == rank and array.shape[0] == data.num_nodes
        array.expect(f"numbers for each of {data.num_nodes:,} nodes", fits)
    kind = types.read()
    fields: dict[str, Any] = {part: np.flatnonzero(kind == code) for code, part in enumerate(_SPLITS, 1)}
    # The publisher stores float64, twice what training needs.
    fields["features"] = features.read(np.float32)
    check_finite(fields["features"], features.file)
    # Reddit's matrix only marks the edges, so its values are dropped.
    return replace(data, weight=None, published=True, **fields, **interpret(labels.read(), labels.file, job))
