"""What a checkpoint records of the training data: what its parts meant, and checksums that tell it from other data."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gnnops.data import Dataset
from gnnops.data._edges import pair_keys
from gnnops.sampling._numpy import mix
from gnnops.training._inputs import features
from gnnops.training._inputs.columns import Columns, plain
from gnnops.training._settings import Settings

_PIECE = 2**16  # values


def describe(
    dataset: Dataset, settings: Settings, targets: np.ndarray | None, names: list[str], fields: dict[str, bool]
) -> dict[str, Any]:
    """`fields` are the feature matrices that the model reads, and whether each is encoded first."""
    pooled, degrees = dataset.node_ptr is not None, None
    if dataset.features is not None:
        width = dataset.features.shape[1]
    elif pooled:
        degrees = features.degree_summary(features.in_degree(dataset, settings.flow))
        width = features.degree_table(np.zeros(1, int), degrees).shape[1]
    else:
        width = dataset.num_nodes
    record: dict[str, Any] = {
        "name": str(dataset.name),
        "task": "link" if settings.task == "link" else "graph" if pooled else "node",
        "num_nodes": int(dataset.num_nodes),
        "num_edges": len(dataset.src),
        "num_left": dataset.num_left and int(dataset.num_left),
        "num_features": int(width),
        "has_features": dataset.features is not None,
        "weighted": dataset.weight is not None and settings.model in ("gcn", "sage"),
        "degrees": degrees,
        "classes": names,
    }
    if dataset.edge_type is not None and (settings.task == "link" or settings.model == "rgcn"):
        record["types"] = type_names(dataset)
    values = {}
    for field, is_encoded in fields.items():
        table, stem = Columns.of(dataset, field), field.removesuffix("s")
        values[field] = _comparable(table)
        if table.names:
            record[f"{stem}_names"] = [str(name) for name in table.names]
        if table.categories and not is_encoded:  # the model reads the codes themselves
            record[f"{stem}_codes"] = table.words()
        if field != "features":
            record[f"num_{field}"] = table.values.shape[1]
    edges, turned = graph_checksums(dataset, record)
    on_edges: list[Any] = [dataset.weight] * record["weighted"] + [dataset.edge_type] * ("types" in record)
    on_edges += [dataset.edge_split] * (settings.task == "link") + [values.get("edge_features")]
    on_edges = [array for array in on_edges if array is not None]
    checksums = {
        "edges": edges,
        "edge values": _edge_checksum(dataset.src, dataset.dst, on_edges) if on_edges else 0,
        "features": checksum(values.get("features")),
        "graph features": checksum(values.get("graph_features")),
        "labels": checksum(targets),
        "split": checksum(*(np.unique(ids) for ids in (dataset.train, dataset.val, dataset.test) if ids is not None)),
    }
    return record | {"symmetric": edges == turned, "checksums": checksums}


def check_same_data(saved: dict[str, Any], record: dict[str, Any]) -> None:
    """Refuses to resume on other data. Only what the `saved` record holds is compared."""
    old, new = (data | data["checksums"] for data in (saved, record))
    for name in old:
        if name not in ("name", "checksums") and new.get(name, old[name]) != old[name]:
            raise ValueError(f"cannot resume: the data differ from {saved['name']} in {name}")


def type_names(dataset: Dataset) -> list[str]:
    return [str(name) for name in dataset.type_names or range(dataset.num_types or 0)]


def has_direction(record: dict[str, Any]) -> bool:
    """A link without a type has none."""
    return record["task"] != "link" or "types" in record


def graph_checksums(dataset: Dataset, record: dict[str, Any]) -> tuple[int, int]:
    """Those of the edges in any order: as they are, and with each turned round."""
    if has_direction(record):
        return _edge_checksum(dataset.src, dataset.dst), _edge_checksum(dataset.dst, dataset.src)
    pairs = int(mix(np.unique(pair_keys(dataset.src, dataset.dst, unordered=True)).view(np.uint64)).sum())
    return pairs, pairs


def _edge_checksum(src: np.ndarray, dst: np.ndarray, arrays: Sequence[np.ndarray] = ()) -> int:
    """A sum of hashes, one of each edge with its rows of `arrays`, so that the edges' order does not count."""
    total = 0
    for start in range(0, len(src), _PIECE):
        rows = slice(start, start + _PIECE)
        hashes = mix(pair_keys(src[rows], dst[rows]).view(np.uint64))
        for array in arrays:
            for column in array[rows].reshape(len(hashes), -1).T:
                hashes = mix(hashes + column.astype(np.float64).view(np.uint64))
        total += int(hashes.sum())
    return total % 2**64


def checksum(*arrays: Any) -> int:
    """Very long arrays are read at a stride, so that a mapped file stays on disk."""
    value = 0
    for array in arrays:
        if scipy.sparse.issparse(array):
            rows = array.tocsr()
            value = zlib.crc32(checksum(rows.indptr, rows.indices, rows.data).to_bytes(4, "little"), value)
        elif array is not None:
            pieces = 1 + array.size // 2**20
            for piece in np.array_split(array, pieces) if array.size <= features.MOST_READ else [array[::pieces]]:
                value = zlib.crc32(np.ascontiguousarray(piece, "<f8").tobytes(), value)
    return value


def _comparable(table: Columns) -> Any:
    """The values, with codes that do not depend on how the categories are spelt."""
    values = table.values.astype(np.float64) if table.categories else table.values
    for column, words in enumerate(table.categories or ()):
        if words:
            codes = [*(zlib.crc32(plain(word).encode()) for word in words), np.nan]
            values[:, column] = np.take(codes, np.nan_to_num(values[:, column], nan=-1).astype(int))
    return values
