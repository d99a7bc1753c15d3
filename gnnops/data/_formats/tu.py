"""The TU format: a collection of graphs in NAME_A.txt and the files beside it."""

from typing import Any

import numpy as np

from .._dataset import DataError, Dataset
from .._edges import group_by_graph, pair_keys, pointers, repeats, take_edges
from .._io.files import File, beside
from .._io.numbers import narrow_floats, read_numbers, refuse_rows
from .._job import Job, option
from .._labels import classes

PARTS = r"a|graph_indicator|(?:graph|node|edge)_(?:labels|attributes)"


def read_tu(anchor: File, files: list[File], job: Job) -> Dataset:
    """Read the set whose NAME_A.txt is `anchor`."""
    name = anchor.name[: -len("_A.txt")]
    folder = beside(anchor, files)

    def part(suffix: str) -> File | None:
        return folder.get(f"{name}_{suffix}.txt".lower())

    indicator = folder[f"{name}_graph_indicator.txt".lower()]
    owner = read_numbers(indicator, job, np.int64, width=1)[:, 0]
    if not len(owner):
        raise DataError("lists no nodes", indicator)
    step = np.diff(owner, prepend=0)
    bad = (owner < 1) | (step < 0) | (step > 1)
    refuse_rows(bad, "expected graph numbers that start at 1 and rise in steps of 1", indicator, job)
    num_nodes, num_graphs = len(owner), int(owner[-1])

    edges = read_numbers(anchor, job, np.int64, width=2) - 1
    if not len(edges):
        raise DataError("lists no edges", anchor)
    job.check_counts(num_nodes, len(edges), anchor, rows=num_nodes)
    outside = ((edges < 0) | (edges >= num_nodes)).any(1)
    refuse_rows(outside, f"expected node numbers from 1 to {num_nodes:,}", anchor, job)
    src, dst = np.ascontiguousarray(edges.T, np.int32)
    refuse_rows(owner[src] != owner[dst], "expected an edge within one graph", anchor, job)

    targets: dict[str, Any] = {}
    like_pyg = job.take("like_pyg")
    as_pyg = f"{option('like_pyg', True)} reads the set as PyG does"
    has_both = part("graph_labels") and part("graph_attributes")
    if has_both and not like_pyg:
        job.note(f"the graphs' labels were taken, and not their attributes; {as_pyg}")
    if (file := part("graph_labels")) and not (has_both and like_pyg):
        targets = classes(read_numbers(file, job, np.int64, width=1, rows=num_graphs)[:, 0])
    elif file := part("graph_attributes"):
        values = narrow_floats(read_numbers(file, job, np.float64, rows=num_graphs, missing=True))
        targets = {"labels": values[:, 0] if values.shape[1] == 1 else values}
    data = Dataset(
        name,
        src,
        dst,
        num_nodes,
        features=_features(part("node_labels"), part("node_attributes"), num_nodes, job),
        edge_features=_features(part("edge_labels"), part("edge_attributes"), len(src), job),
        node_ids=np.arange(1, num_nodes + 1),
        node_ptr=pointers(np.bincount(owner)[1:]),
        published=True,
        **targets,
    )
    # The file lists the entries of an adjacency matrix, so a repeat is the same edge.
    repeated = repeats(pair_keys(src, dst))
    if repeated.any():
        job.note(f"{repeated.sum():,} repeated rows of {anchor.name} were dropped")
    loops = (src == dst) & ~repeated
    if loops.any() and not like_pyg:
        job.note(f"{loops.sum():,} loops were kept; {as_pyg}")
    return group_by_graph(take_edges(data, ~(repeated | loops) if like_pyg else ~repeated))


def _features(labels: File | None, attributes: File | None, rows: int, job: Job) -> np.ndarray | None:
    """One-hot labels, after the attributes if those are asked for or are all there is."""
    columns = []
    if attributes is not None:
        wanted = job.take("attributes")
        if wanted or (wanted is None and labels is None):
            columns.append(read_numbers(attributes, job, np.float32, rows=rows))
        elif wanted is None:
            job.note(f"{attributes.name} was left out; {option('attributes', True)} adds it to the features")
    if labels is not None:
        for column in read_numbers(labels, job, np.int64, rows=rows).T:
            names, numbers = np.unique(column, return_inverse=True)
            count, span = len(names), int(names[-1]) - int(names[0]) + 1
            if job.peek("like_pyg"):
                count, numbers = span, column - names[0]
            elif count < span:
                job.note(f"values that {labels.name} skips got no column; {option('like_pyg', True)} gives them one")
            width = count + sum(part.shape[1] for part in columns)
            job.check_size(4 * rows * width, f"{width:,} one-hot columns", labels)
            columns.append((numbers[:, None] == np.arange(count)).astype(np.float32))
    return np.hstack(columns) if columns else None
