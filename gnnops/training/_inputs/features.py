"""Node features as a model takes them: dense, sparse, or half precision on disk."""

import copy
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch

import gnnops
from gnnops.data import Dataset
from gnnops.training._files import atomic_write
from gnnops.training._transfers import Device, make_graph, to_device

_SPARSE_SHARE = 0.05  # of non-zeros, below which a matrix in memory is treated as sparse
_CHUNK = 1 << 22  # elements converted at a time
MOST_READ = 1 << 26  # values; of a larger matrix, only a sample is read before training


class SparseFeatures:
    """A sparse feature matrix, as a graph from its columns to its rows with the values as edge weights.

    Dropout and a linear map then cost in proportion to the non-zeros. `NodeClassifier` takes one as `x`.
    """

    def __init__(self, matrix: Any, device: Device = "cpu") -> None:
        entries = scipy.sparse.coo_array(matrix)
        self.shape: tuple[int, int] = entries.shape
        self._graph = make_graph(entries.col, entries.row, self.shape[::-1], device)
        self._values = to_device(entries.data.astype(np.float32), device)

    def dropout(self, p: float) -> "SparseFeatures":
        """A copy with each value dropped with probability `p`, and the rest scaled by `1 / (1 - p)`."""
        dropped = copy.copy(self)
        dropped._values = gnnops.dropout(self._values, p)[0]
        return dropped

    def __matmul__(self, weight: torch.Tensor) -> torch.Tensor:
        """The product with a dense `[columns, width]` matrix, differentiable in that matrix."""
        return gnnops.spmm(self._graph, weight, self._values.to(weight.dtype))


Features = torch.Tensor | SparseFeatures


def dropout(x: Any, p: float, training: bool) -> Any:
    """Dropout on either kind of features."""
    if not training or p == 0:
        return x
    return x.dropout(p) if isinstance(x, SparseFeatures) else gnnops.dropout(x, p)[0]


def node_table(features: Any, num_nodes: int) -> Any:
    """The matrix whose rows feed a node model. Without features, each node learns its own vector."""
    if features is None:
        return scipy.sparse.eye_array(num_nodes, dtype=np.float32, format="csr")
    if scipy.sparse.issparse(features):
        return scipy.sparse.csr_array(features)
    if isinstance(features, np.memmap) or features.dtype == np.float16:
        return features
    return scipy.sparse.csr_array(features) if is_mostly_zero(features) else features


def is_mostly_zero(matrix: Any) -> bool:
    count = matrix.nnz if scipy.sparse.issparse(matrix) else np.count_nonzero(matrix)
    return count < _SPARSE_SHARE * matrix.shape[0] * matrix.shape[1]


def checked(values: np.ndarray, rows: Any) -> np.ndarray:
    """Refuses NaN and infinities. `values` are these `rows` of a table: an array of their numbers, or a range."""
    # NumPy tests float16 slowly, so its bits are compared: those of infinity and NaN are the highest of each sign.
    if values.dtype == np.float16:
        is_finite = values.view(np.int16).max(initial=0) < 0x7C00 and values.view(np.uint16).max(initial=0) < 0xFC00
    else:
        is_finite = np.isfinite(values).all()
    if not is_finite:
        row = rows[np.argwhere(~np.isfinite(values))[0][0]]
        raise ValueError(f"row {row} of the features (counted from 0) holds NaN or an infinite value")
    return values


def pieces(table: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Runs of a dense table's rows, each with its first row's number. Those of a mapped file are checked here."""
    step = max(1, _CHUNK // table.shape[1])
    for start in range(0, len(table), step):
        piece = table[start : start + step]
        yield start, checked(piece, range(start, len(table))) if isinstance(table, np.memmap) else piece


def dense_rows(table: Any, rows: np.ndarray | None, device: Device) -> torch.Tensor:
    """Rows of a table (all, for `None`) as float32. Halves cross to the device before they are widened."""
    chosen = table if rows is None else table[rows]
    chosen = chosen.toarray() if scipy.sparse.issparse(chosen) else chosen
    chosen = chosen[:, None] if chosen.ndim == 1 else chosen
    chosen = chosen if chosen.dtype == np.float16 else chosen.astype(np.float32, copy=False)
    return to_device(checked(chosen, range(len(chosen)) if rows is None else rows), device).float()


def feature_rows(table: Any, rows: np.ndarray | None, device: Device) -> Features:
    """As `dense_rows`, but a sparse table stays sparse."""
    if scipy.sparse.issparse(table):
        return SparseFeatures(table if rows is None else table[rows], device)
    return dense_rows(table, rows, device)


def half_features(features: Any, path: str | os.PathLike[str] | None = None) -> np.memmap:
    """Writes a matrix as float16, a few rows at a time, and returns it memory-mapped and read-only.

    With `path` the result is a `.npy` file, which `gnnops train --features` maps in later runs. Without,
    it is a temporary file that lasts as long as the result. A value too large for float16 is an error.
    """
    shape = np.shape(features)
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"features must be a matrix with rows and columns, found shape {shape}")
    if path is None:
        with tempfile.TemporaryFile() as file:
            _write_halves(features, file)
            return np.memmap(file, np.float16, "r", shape=shape)
    with atomic_write(Path(path)) as file:
        header = {"descr": np.dtype(np.float16).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        _write_halves(features, file)
    return np.load(path, mmap_mode="r")


def _write_halves(features: Any, file: Any) -> None:
    features = scipy.sparse.csr_array(features) if scipy.sparse.issparse(features) else np.asarray(features)
    step = max(1, _CHUNK // features.shape[1])
    for start in range(0, features.shape[0], step):
        chunk = features[start : start + step]
        chunk = chunk.toarray() if scipy.sparse.issparse(chunk) else chunk
        with np.errstate(over="ignore"):
            halves = chunk.astype(np.float16)
        if np.isinf(halves).any():
            row, column = np.argwhere(np.isinf(halves))[0]
            raise ValueError(
                f"features must fit float16 (up to 65504), found {chunk[row, column]} in row {start + row}"
            )
        file.write(halves.tobytes())
    file.flush()


def in_degree(dataset: Dataset, flow: str | None) -> np.ndarray:
    return np.bincount(dataset.src if flow == "target_to_source" else dataset.dst, minlength=dataset.num_nodes)


def degree_summary(degree: np.ndarray) -> list[float]:
    """The largest degree, the mean and the deviation: what it takes to make the same features again."""
    return [float(degree.max(initial=0)), float(degree.mean()), float(degree.std())]


def degree_table(degree: np.ndarray, summary: list[float]) -> Any:
    """One-hot degrees, or one standardised degree if the largest is 1,000 or more."""
    largest, mean, deviation = summary
    if largest >= 1000:
        return ((degree - mean) / (deviation or 1)).astype(np.float32)[:, None]
    columns = np.minimum(degree, int(largest))  # graphs met after training may have larger degrees
    entries = (np.ones(len(degree), np.float32), columns, np.arange(len(degree) + 1))
    return scipy.sparse.csr_array(entries, shape=(len(degree), int(largest) + 1))
