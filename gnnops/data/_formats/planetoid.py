"""Planetoid's eight files: Cora, CiteSeer and PubMed with their public split."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from .._dataset import DataError, Dataset
from .._edges import pair_keys, repeats, take_edges
from .._io.files import File, beside
from .._io.numbers import read_numbers, refuse_rows
from .._io.pickles import read_pickle
from .._job import Job, quote

PARTS = ("x", "y", "tx", "ty", "allx", "ally", "graph", "test.index")
_VALIDATION_NODES = 500


def read_planetoid(anchor: File, files: list[File], job: Job) -> Dataset:
    """Read the set that `anchor`, any one of its files, belongs to."""
    name = anchor.name.removesuffix(".index").rpartition(".")[0].removeprefix("ind.")
    folder = {key: replace(file, encoding="utf-8") for key, file in beside(anchor, files).items()}
    found = {part: folder.get(f"ind.{name}.{part}".lower()) for part in PARTS}
    stand_in = None if found["allx"] else folder.get(f"{name}.feature".lower())
    found["allx"] = found["allx"] or stand_in
    parts = {part: file for part, file in found.items() if file is not None}
    if len(parts) < len(PARTS):
        absent = ", ".join(f"ind.{name}.{part}" for part in PARTS if part not in parts)
        raise DataError(f"the Planetoid set is incomplete: {absent} not found beside it", anchor)

    y, ally, ty = (_read_matrix(parts[part], job, dense=True) for part in ("y", "ally", "ty"))
    x, tx = (_read_matrix(parts[part], job) for part in ("x", "tx"))
    allx = _read_stand_in(stand_in, x, len(ally), job) if stand_in else _read_matrix(parts["allx"], job)
    test = read_numbers(parts["test.index"], job, np.int64, width=1, rows=len(ty))[:, 0]
    for part, matrix, shape in (
        ("x", x, (min(len(y), len(ally)), x.shape[1])),
        ("allx", allx, (len(ally), x.shape[1])),
        ("tx", tx, (len(ty), x.shape[1])),
        ("ty", ty, (len(ty), ally.shape[1])),
        ("y", y, (x.shape[0], ally.shape[1])),
    ):
        if matrix.shape != shape:
            raise DataError(f"expected shape {shape} to fit the other files, found {matrix.shape}", parts[part])
    cause = f"expected test nodes that are distinct and {len(ally):,} or above"
    refuse_rows(repeats(test) | (test < len(ally)), cause, parts["test.index"], job)
    src, dst, listed = _read_edges(parts["graph"], job)
    num_nodes = max(len(ally), int(test.max(initial=-1)) + 1, listed)
    job.check_counts(num_nodes, len(src), parts["graph" if num_nodes == listed else "test.index"], rows=len(ally))
    if len(src) and dst.max() >= num_nodes:
        raise DataError(f"names neighbour {dst.max()}, but the set has {num_nodes:,} nodes", parts["graph"])

    # CiteSeer skips some numbers in its test range. Those nodes keep a row of zeros and have no label.
    described = np.concatenate([np.arange(len(ally)), test])
    if len(described) < num_nodes:
        job.note(f"{num_nodes - len(described):,} nodes have no features and no label")
    one_hot = np.concatenate([ally, ty])
    labels = np.full(num_nodes, -1, np.int64)
    labels[described] = np.where(one_hot.any(1), one_hot.argmax(1), -1)
    data = Dataset(
        name,
        src,
        dst,
        num_nodes,
        features=_scaled_rows(scipy.sparse.vstack([allx, tx]), described, num_nodes),
        labels=labels,
        train=np.arange(len(y)),
        val=np.arange(len(y), min(len(y) + _VALIDATION_NODES, len(ally))),
        test=np.sort(test),
        published=True,
    )
    return take_edges(data, ~repeats(pair_keys(src, dst)) & (src != dst))


def _read_matrix(file: File, job: Job, dense: bool = False) -> Any:
    matrix = read_pickle(file, job)
    if isinstance(matrix, dict) or matrix.ndim != 2 or not matrix.shape[1]:
        raise DataError("expected a pickled matrix", file)
    job.check_size(8 * matrix.shape[1] * (matrix.shape[0] if dense else 1), "the declared shape", file)
    matrix = scipy.sparse.csr_array(matrix)
    if not np.isfinite(matrix.data).all():
        raise DataError("holds NaN or infinite values", file)
    return matrix.toarray() if dense else matrix


def _read_stand_in(file: File, x: Any, rows: int, job: Job) -> Any:
    """`allx` from a text matrix with a row for every node, which must begin as `x` does."""
    matrix = read_numbers(file, job, np.float32, width=x.shape[1])
    start = matrix[: x.shape[0]]
    if start.shape != x.shape or not np.allclose(start, x.toarray(), atol=1e-5):
        raise DataError("cannot stand in for the allx file: its first rows differ from the x file", file)
    job.note(f"{file.path.name} stands in for the missing allx file")
    return scipy.sparse.csr_array(matrix[:rows])


def _read_edges(file: File, job: Job) -> tuple[np.ndarray, np.ndarray, int]:
    """The edges, and the number of nodes that the dict's keys imply."""
    neighbours = read_pickle(file, job)
    if not isinstance(neighbours, dict) or not all(isinstance(v, list) for v in neighbours.values()):
        raise DataError("expected a pickled dict of neighbour lists", file)
    counts = [len(targets) for targets in neighbours.values()]
    job.check_counts(len(counts), sum(counts), file)
    dst = [target for targets in neighbours.values() for target in targets]
    for node in (*neighbours, *dst):
        if not isinstance(node, int) or not 0 <= node < 2**31:
            found = quote(node) if isinstance(node, int | float | str) else type(node).__name__
            raise DataError(f"expected node numbers from 0, found {found}", file)
    src = np.repeat(np.array(list(neighbours), np.int32), counts)
    return src, np.array(dst, np.int32), max(neighbours, default=-1) + 1


def _scaled_rows(matrix: Any, nodes: np.ndarray, num_nodes: int) -> scipy.sparse.csr_array:
    """Row `i` of the matrix, scaled to sum to 1, as row `nodes[i]`."""
    entries = matrix.tocoo()
    sums = np.bincount(entries.row, entries.data, len(nodes))
    values = entries.data / np.where(sums == 0, 1, sums)[entries.row]
    place = (nodes[entries.row].astype(np.int32), entries.col)
    return scipy.sparse.csr_array((values.astype(np.float32), place), shape=(num_nodes, matrix.shape[1]))
