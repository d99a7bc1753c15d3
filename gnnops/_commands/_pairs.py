"""A user's list of links to score, in the numbers of the graph that they are scored on."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnops._commands._data_options import load_from_arguments

if TYPE_CHECKING:
    from gnnops.data import Dataset


def read_pairs(path: str, dataset: "Dataset") -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The sources, targets and types of the edge list at `path`, in its order."""
    ids = _node_ids(dataset)
    reading: dict[str, Any] = {"undirected": False, "ids": "text" if isinstance(ids[0], str) else "integer"}
    if dataset.edge_type is None:
        reading["type_column"] = "none"
    pairs = load_from_arguments(path, argparse.Namespace(), **reading)
    left = dataset.num_left
    listed, what = _node_ids(pairs), f"{path} names the node"
    src = _numbers(listed, pairs.src, ids[:left], what)
    dst = _numbers(listed, pairs.dst, ids[left:], what) + (left or 0)
    if dataset.edge_type is None:
        return src, dst, None
    if pairs.edge_type is None:
        raise ValueError(f"the graph has types, so {path} needs a column of them: source, relation, target")
    listed, known = (data.type_names or range(data.num_types or 0) for data in (pairs, dataset))
    return src, dst, _numbers(listed, pairs.edge_type, known, f"{path} names the type")


def _node_ids(dataset: "Dataset") -> Sequence[Any]:
    return range(dataset.num_nodes) if dataset.node_ids is None else dataset.node_ids.tolist()


def _numbers(listed: Sequence[Any], chosen: np.ndarray, known: Sequence[Any], what: str) -> np.ndarray:
    """The places in `known` of `listed[chosen]`."""
    places = {str(name): place for place, name in enumerate(known)}
    numbers = np.array([places.get(str(name), -1) for name in listed], np.int64)[chosen]
    if (numbers < 0).any():
        raise ValueError(f"{what} {listed[chosen[numbers.argmin()]]!r}, which the graph lacks in that place")
    return numbers
