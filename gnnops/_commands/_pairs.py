"""A user's list of links to score, in the numbers of the graph that they are scored on."""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnops.data import DataError, Dataset, load
from gnnops.training._inputs.columns import plain


def read_pairs(path: str, dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The sources, targets and types of the edge list at `path`, in its order."""
    pairs, ids, left = _load(path, dataset), _node_ids(dataset), dataset.num_left
    for note in pairs.notes:
        print(f"note: {note}", file=sys.stderr)
    listed, what = _node_ids(pairs), f"{path} names the node"
    src = _numbers(listed, pairs.src, ids[:left], what)
    dst = _numbers(listed, pairs.dst, ids[left:], what) + (left or 0)
    if dataset.edge_type is None:
        return src, dst, None
    if pairs.edge_type is None:
        raise ValueError(f"the graph's edges have types, so {path} needs source, relation and target")
    listed, known = (data.type_names or range(data.num_types or 0) for data in (pairs, dataset))
    return src, dst, _numbers(listed, pairs.edge_type, known, f"{path} names the type")


def _load(path: str, dataset: Dataset) -> Dataset:
    """Where a short list leaves the reader in doubt about its layout, the graph's ids and types settle it."""
    ids, typed = _node_ids(dataset), dataset.edge_type is not None
    reading: dict[str, Any] = {"undirected": False, "matrix": False, "graph_column": "none"}
    reading["ids"] = "text" if isinstance(ids[0], str) else "integer"
    # The list may have the graph's columns in another order, such as items before users.
    known = dataset.options or {}
    with contextlib.suppress(DataError):
        pairs = load(path, defaults=reading | {"columns": known.get("columns") or dataset.side_names})
        listed, own = (plain(options.get("columns")) for options in (pairs.options or {}, known))
        if known.get("reverse") and typed and listed == own:  # it is written as the graph's file was
            pairs = dataclasses.replace(pairs, src=pairs.dst, dst=pairs.src)
        if pairs.edge_type is not None or not typed:
            return pairs
    reading |= {"columns": (1, 3), "type_column": 2} if typed else {"columns": (1, 2)}
    rows = load(path, defaults=reading | {"header": False, "ids": "text"})
    first_row = [_node_ids(rows)[end[0]] for end in (rows.src, rows.dst)]
    is_header = set(first_row).isdisjoint(map(str, ids)) and not any(map(str.isdigit, first_row))
    if is_header:
        print(f"note: the first row of {path} names no node, and was taken as a header", file=sys.stderr)
        ends = [plain(name) for name in known.get("columns") or ()]
        # The names of the target and the source, in that order. With `reverse`, the graph's file had them so.
        if list(map(plain, first_row)) == (ends if known.get("reverse") and typed else ends[::-1]):
            reading["columns"] = reading["columns"][::-1]
    return load(path, defaults=reading | {"header": is_header})


def _node_ids(dataset: Dataset) -> Sequence[Any]:
    return range(dataset.num_nodes) if dataset.node_ids is None else dataset.node_ids.tolist()


def _numbers(listed: Sequence[Any], chosen: np.ndarray, known: Sequence[Any], what: str) -> np.ndarray:
    """The places in `known` of `listed[chosen]`."""
    places = {str(name): place for place, name in enumerate(known)}
    numbers = np.array([places.get(str(name), -1) for name in listed], np.int64)[chosen]
    if (numbers < 0).any():
        raise ValueError(f"{what} {listed[chosen[numbers.argmin()]]!r}, which the graph does not have in that role")
    return numbers
