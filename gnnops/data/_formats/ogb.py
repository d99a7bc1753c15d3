"""The Open Graph Benchmark's raw folders: one graph, or a collection with ids local to each graph."""

import re
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from .._dataset import DataError, Dataset
from .._edges import pointers
from .._io.files import File, beside, list_folder
from .._io.numbers import narrow_floats, read_numbers, refuse_rows
from .._job import MAX_COUNT, Job, option
from .._labels import classes, interpret

_READ = re.compile(r"(edge(-feat|_weight|_reltype)?|num-(node|edge)-list|node-(feat|label)|graph-label)\.csv")
# How many values each of a molecule's atom and bond features can take.
_CODES = {"feature": (119, 5, 12, 12, 10, 6, 6, 2, 2), "edge_feature": (5, 6, 2)}


def read_ogb(anchor: File, files: list[File], job: Job) -> Dataset:
    """Read the set whose num-node-list.csv is `anchor`."""
    folder = beside(anchor, files)
    for needed in ("edge.csv", "num-edge-list.csv"):
        if needed not in folder:
            raise DataError(f"the OGB set is incomplete: {needed}.gz not found beside it", anchor)
    raw = anchor.path.parent
    if anchor.archive is None:  # The user may have named only the raw folder, or a file in it.
        raw = Path(raw).parent.resolve() / "raw" if raw.name == "raw" else Path(raw).resolve()
        files = list_folder(raw.parent / "split", 1) if (raw.parent / "split").is_dir() else []
    name = (raw.parent.name if raw.name == "raw" else raw.name) or (anchor.archive or anchor).stem
    if re.match(r"ogbg.code", name, re.IGNORECASE):
        raise DataError("OGB's code sets have sequences of words as their labels, which are not read", anchor)
    nodes = _read_counts(anchor, None, job)
    edges = _read_counts(folder["num-edge-list.csv"], len(nodes), job)
    node_ptr, edge_ptr = pointers(nodes), pointers(edges)
    num_nodes, num_edges = int(node_ptr[-1]), int(edge_ptr[-1])
    job.check_counts(num_nodes, num_edges, anchor, rows=num_nodes if "node-feat.csv" in folder else 0)

    pairs = read_numbers(folder["edge.csv"], job, np.int64, 2, num_edges)
    outside = (pairs.min(1) < 0) | (pairs.max(1) >= np.repeat(nodes, edges))
    refuse_rows(outside, "expected node numbers from 0 to below the size of the graph", folder["edge.csv"], job)
    pairs += np.repeat(node_ptr[:-1], edges)[:, None]
    src, dst = np.ascontiguousarray(pairs.T, np.int32)

    fields: dict[str, Any] = {}
    collection = len(nodes) > 1 or "graph-label.csv" in folder
    if collection:
        fields.update(node_ptr=node_ptr, edge_ptr=edge_ptr)
    for field, owner, rows in (("feature", "node", num_nodes), ("edge_feature", "edge", num_edges)):
        if file := folder.get(f"{owner}-feat.csv"):
            fields[f"{field}s"] = read_numbers(file, job, np.float32, rows=rows)
    is_molecules = collection and all(_are_codes(fields.get(f"{field}s"), sizes) for field, sizes in _CODES.items())
    if is_molecules:
        for field, sizes in _CODES.items():
            fields[f"{field}_categories"] = tuple(tuple(range(size)) for size in sizes)
    if "edge_weight.csv" in folder and job.peek("weight_column") is None:
        fields["weight"] = read_numbers(folder["edge_weight.csv"], job, np.float32, 1, num_edges)[:, 0]
    if "edge_reltype.csv" in folder and job.peek("type_column") is None:
        types = classes(read_numbers(folder["edge_reltype.csv"], job, np.int64, 1, num_edges)[:, 0])
        fields.update(edge_type=types["labels"].astype(np.int32), type_names=types["class_names"])
    if unused := [other for other in folder if not _READ.fullmatch(other)]:
        job.note(f"files that were not used: {', '.join(unused[:8])}")
    size = len(nodes) if collection else num_nodes
    if file := folder.get("graph-label.csv" if collection else "node-label.csv"):
        # Several columns are several tasks, even if no row has two positives.
        labels = narrow_floats(read_numbers(file, job, np.float64, rows=size, missing=True))
        fields.update(interpret(labels, file, job, one_hot=False))
    fields.update(_read_split(raw.parent / "split", files, size, job))
    if is_molecules or re.match(r"ogbg.mol", name, re.IGNORECASE):
        job.switch_on("undirected", "OGB lists each bond of a molecule once")
    elif job.peek("undirected") is None:
        job.note(f"OGB lists each edge of an undirected set once; {option('undirected', True)} adds the reverses")
    return Dataset(name, src, dst, num_nodes, published=True, **fields)


def _are_codes(values: np.ndarray | None, sizes: tuple[int, ...]) -> bool:
    if values is None or values.shape[1] != len(sizes):
        return False
    return bool(((values >= 0) & (values < sizes) & (values == np.round(values))).all())


def _read_counts(file: File, rows: int | None, job: Job) -> np.ndarray:
    counts = read_numbers(file, job, np.int64, 1, rows)[:, 0]
    if not len(counts):
        raise DataError("lists no graphs", file)
    refuse_rows((counts < 0) | (counts > MAX_COUNT), f"expected a count from 0 to {MAX_COUNT:,}", file, job)
    return counts


def _read_split(top: PurePath, files: list[File], size: int, job: Job) -> dict[str, np.ndarray]:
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
