"""The Open Graph Benchmark's raw folders: one graph, or a collection with ids local to each graph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ._dataset import DataError, Dataset
from ._edges import pointers
from ._files import File, beside
from ._job import MAX_COUNT, Job, option
from ._labels import interpret
from ._numbers import read_numbers, refuse_rows


def read_ogb(anchor: File, files: list[File], job: Job) -> Dataset:
    """Read the set whose num-node-list.csv is `anchor`."""
    folder = beside(anchor, files)
    for needed in ("edge.csv", "num-edge-list.csv"):
        if needed not in folder:
            raise DataError(f"the OGB set is incomplete: {needed}.gz not found beside it", anchor)
    nodes = _read_counts(anchor, None, job)
    edges = _read_counts(folder["num-edge-list.csv"], len(nodes), job)
    node_ptr, edge_ptr = pointers(nodes), pointers(edges)
    num_nodes, num_edges = int(node_ptr[-1]), int(edge_ptr[-1])
    job.check_counts(num_nodes, 0, anchor)
    job.check_counts(0, num_edges, folder["num-edge-list.csv"])

    pairs = read_numbers(folder["edge.csv"], job, np.int64, 2, num_edges)
    outside = (pairs.min(1) < 0) | (pairs.max(1) >= np.repeat(nodes, edges))
    refuse_rows(outside, "expected node numbers from 0 to below the size of the graph", folder["edge.csv"], job)
    pairs += np.repeat(node_ptr[:-1], edges)[:, None]
    src, dst = np.ascontiguousarray(pairs.T, np.int32)

    fields: dict[str, Any] = {}
    collection = len(nodes) > 1 or "graph-label.csv" in folder
    if collection:
        fields.update(node_ptr=node_ptr, edge_ptr=edge_ptr)
    for field, name, rows in (("features", "node", num_nodes), ("edge_features", "edge", num_edges)):
        if file := folder.get(f"{name}-feat.csv"):
            fields[field] = read_numbers(file, job, np.float32, rows=rows)
    size = len(nodes) if collection else num_nodes
    if file := folder.get("graph-label.csv" if collection else "node-label.csv"):
        fields.update(interpret(read_numbers(file, job, np.float32, rows=size, missing=True), file))
    fields.update(_read_split(anchor, files, size, job))
    if not job.undirected:
        job.note(f"OGB lists each edge of an undirected set once; {option('undirected', True)} adds the reverses")
    home = anchor.path.parent.parent if anchor.path.parent.name == "raw" else anchor.path.parent
    name = Path(home).resolve().name if anchor.archive is None else home.name or anchor.archive.stem
    return Dataset(name, src, dst, num_nodes, **fields)


def _read_counts(file: File, rows: int | None, job: Job) -> np.ndarray:
    counts = read_numbers(file, job, np.int64, 1, rows)[:, 0]
    if not len(counts):
        raise DataError("lists no graphs", file)
    refuse_rows((counts < 0) | (counts > MAX_COUNT), f"expected a count from 0 to {MAX_COUNT:,}", file, job)
    return counts


def _read_split(anchor: File, files: list[File], size: int, job: Job) -> dict[str, np.ndarray]:
    top = anchor.path.parent.parent / "split"
    schemes = {f.path.parent.name: f for f in files if f.name == "train.csv" and f.path.parent.parent == top}
    if not schemes:
        return {}
    chosen = job.take("split")
    if chosen is None and len(schemes) == 1:
        (chosen,) = schemes
    if chosen not in schemes:
        found = "" if chosen is None else f", not {chosen!r}"
        raise DataError(f"the splits are {', '.join(schemes)}{found}; choose one with {option('split')}", top)
    folder, parts = beside(schemes[chosen], files), {}
    for part, name in (("train", "train.csv"), ("val", "valid.csv"), ("test", "test.csv")):
        if file := folder.get(name):
            index = parts[part] = read_numbers(file, job, np.int64, 1)[:, 0]
            refuse_rows((index < 0) | (index >= size), f"expected a number from 0 to {size - 1:,}", file, job)
    return parts
