"""Several kinds of node: the side that a table's rows belong to, and one matrix from a table for each kind."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy.sparse

from .._dataset import DataError, Dataset
from .._io.fields import counts_rows
from .._job import Job
from .ids import keys_of
from .names import bare_name
from .node_tables import Rows
from .table import Keys


def choose_sides(data: Dataset, rows: Rows, position: int, job: Job) -> None:
    """Set the side of each row. On a tie, the table at `position` 0 among the options is the first side's."""
    nodes = keys_of(data.node_ids, data.num_nodes).values
    sides, first = [nodes[: data.num_left], nodes[data.num_left :]], min(position, 1)
    if rows.ids is None:  # The rows are a side's nodes in order, if it has that many and its ids count from 0 or 1.
        fits = [s for s, ids in enumerate(sides) if len(ids) == rows.count and counts_rows(Keys(ids, ids).words)]
        if not fits:
            return
        side = first if first in fits else fits[0]
        rows.ids = Keys(sides[side], np.arange(rows.count))
    elif bare_name(rows.key) in (names := [bare_name(name) for name in data.side_names or ()]):
        side = names.index(bare_name(rows.key))
    else:
        hits = [pc.is_in(rows.ids.values, ids).to_numpy(zero_copy_only=False) for ids in sides]
        side = max((0, 1), key=lambda s: (hits[s].sum(), len(sides[s]) == rows.count, s == first))
        if hits[1 - side].any() and not pc.is_in(*sides).true_count:  # one table for both sides
            rows.sides = np.where(hits[1 - side], 1 - side, side)[rows.ids.codes]
            return
    job.note(f"the rows of {rows.file.name} belong to the nodes of the edges' {('first', 'second')[side]} column")
    rows.sides = np.full(rows.count, side)


def side_by_side(data: Dataset, tables: list[Rows], aligned: list[dict[str, Any]], job: Job) -> dict[str, Any]:
    """One matrix of several tables' columns. A name that two share gets the side's name before it, or the file's."""
    owners = [rows.file.stem for rows in tables]
    sides = [{*rows.sides.tolist()} if rows.sides is not None else set() for rows in tables]
    if sides in ([{0}, {1}], [{1}, {0}]):
        owners = [("source", "target")[side.pop()] for side in sides]
    columns: list[tuple[str, str, Any]] = []
    for owner, fields in zip(owners, aligned):
        width = fields["features"].shape[1]
        names = fields.get("feature_names") or [f"{owner}.{place + 1}" for place in range(width)]
        columns += zip([owner] * width, names, fields.get("feature_categories") or [None] * width)
    job.check_size(4 * data.num_nodes * len(columns), "the features", tables[-1].file)
    counts, worded = Counter(name for _, name, _ in columns), {name for _, name, words in columns if words is not None}
    if mixed := [name for _, name, words in columns if words is None and name in worded]:
        cause = f"column {mixed[0]!r} holds words in one table of features and numbers in another; rename one of them"
        raise DataError(cause)
    merged = {name: value for fields in aligned for name, value in fields.items()}
    return merged | {
        "features": np.hstack([dense(fields["features"]) for fields in aligned]),
        "feature_names": tuple(f"{owner}.{name}" if counts[name] > 1 else name for owner, name, _ in columns),
        "feature_categories": tuple(words for *_, words in columns) if worded else None,
    }


def dense(values: Any) -> Any:
    return values.toarray() if scipy.sparse.issparse(values) else values
