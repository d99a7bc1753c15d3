"""Operations on whole edge lists, written to take little more memory than their results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ._dataset import DataError, Dataset
from ._job import Job, option

CHUNK = 1 << 20
MERGES = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
_PER_EDGE = ("weight", "edge_features", "edge_type", "edge_split")


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def pair_keys(first: np.ndarray, second: np.ndarray, unordered: bool = False) -> np.ndarray:
    """One int64 for each pair of nodes, which sorts as the pair does."""
    keys = np.empty(len(first), np.int64)
    for part in chunks(len(keys)):
        a, b = first[part], second[part]
        if unordered:
            a, b = np.minimum(a, b), np.maximum(a, b)
        keys[part] = a.astype(np.int64) << 32 | b
    return keys


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """A mask of the elements of a sorted array that differ from the one before."""
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def repeats(values: np.ndarray) -> np.ndarray:
    """A mask of the values that repeat an earlier one."""
    mask = np.ones(len(values), bool)
    mask[np.unique(values, return_index=True)[1]] = False
    return mask


def take_edges(data: Dataset, index: np.ndarray) -> Dataset:
    """Keep the edges at `index`, with all that belongs to them."""
    names = ("src", "dst", *_PER_EDGE)
    return replace(data, **{n: getattr(data, n)[index] for n in names if getattr(data, n) is not None})


def mirror_edges(data: Dataset, chosen: np.ndarray) -> Dataset:
    """List the edges of the mask `chosen` once more, turned round."""
    longer = take_edges(data, np.concatenate([np.arange(data.num_edges), np.flatnonzero(chosen)]))
    longer.src[data.num_edges :], longer.dst[data.num_edges :] = data.dst[chosen], data.src[chosen]
    return longer


def group_by_graph(data: Dataset) -> Dataset:
    """Order a collection's edges by graph, and set `edge_ptr`."""
    if data.node_ptr is None:
        return data
    owner = np.searchsorted(data.node_ptr, data.src, side="right") - 1
    edge_ptr = pointers(np.bincount(owner, minlength=data.num_graphs))
    if (owner[1:] < owner[:-1]).any():
        data = take_edges(data, np.argsort(owner, kind="stable"))
    return replace(data, edge_ptr=edge_ptr)


def pointers(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def make_undirected(data: Dataset, job: Job, source: object) -> Dataset:
    """Every connected pair once in each direction, and every loop once; if edges have types, once for each type."""
    keys = pair_keys(data.src, data.dst, unordered=True)
    values = {n: getattr(data, n) for n in _PER_EDGE if getattr(data, n) is not None}
    if values:
        order = np.argsort(keys, kind="stable") if data.edge_type is None else np.lexsort((data.edge_type, keys))
    keys.sort()
    starts = run_starts(keys)
    if data.edge_type is not None:
        starts |= run_starts(data.edge_type[order])
    if not starts.all():
        job.note(f"{(~starts).sum():,} edges repeat a pair of nodes, and were merged")
    values = {name: _merge(data, name, order, starts, job, source) for name in values}
    pairs = int(starts.sum())
    src, dst = np.empty(2 * pairs, np.int32), np.empty(2 * pairs, np.int32)
    end = 0
    for part in chunks(len(keys)):
        distinct = keys[part][starts[part]]
        place = slice(end, end + len(distinct))
        src[place], dst[place] = distinct >> 32, distinct & 0xFFFFFFFF
        end = place.stop
    del keys
    proper = src[:pairs] != dst[:pairs]
    for part in chunks(pairs):
        low, high = src[:pairs][part][proper[part]], dst[:pairs][part][proper[part]]
        place = slice(end, end + len(low))
        src[place], dst[place] = high, low
        end = place.stop
    both: dict[str, Any] = {name: np.concatenate([v, v[proper]]) for name, v in values.items()}
    return group_by_graph(replace(data, src=src[:end], dst=dst[:end], **both))


def _merge(data: Dataset, name: str, order: np.ndarray, starts: np.ndarray, job: Job, source: object) -> np.ndarray:
    """One value for each pair, from the values of all the edges that join it."""
    values = getattr(data, name)[order]
    if name == "edge_type":
        return values[starts]
    if name == "edge_split":
        # A pair in two parts of the split stays in the earlier, so that no trained pair is tested.
        earliest, latest = (choose.reduceat(values, np.flatnonzero(starts)) for choose in (np.minimum, np.maximum))
        if count := (earliest != latest).sum():
            job.note(f"{count:,} pairs of nodes were in two parts of the split, and stay in the earlier one")
        return earliest
    # Codes of categories cannot be added or compared.
    has_codes = name == "edge_features" and data.edge_feature_categories is not None
    how = job.take("merge")
    how = None if has_codes else how
    if how is not None and len(values):
        first = np.flatnonzero(starts)
        merged = MERGES[how].reduceat(values.astype(np.float64), first)
        if how == "mean":
            merged = (merged.T / np.diff(first, append=len(values))).T
        return merged.astype(values.dtype)
    differs = (values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
    clash = np.flatnonzero((differs.any(1) if differs.ndim == 2 else differs) & ~starts[1:])
    if len(clash):
        at = clash[0]
        ends = np.array([data.src[order[at]], data.dst[order[at]]])
        a, b = (ends if data.node_ids is None else data.node_ids[ends]).tolist()
        advice = f"say what the undirected edge gets with {option('merge')}: {', '.join(MERGES)}"
        raise DataError(
            f"nodes {a!r} and {b!r} are joined more than once, with {name.replace('_', ' ')} {values[at]!s} "
            f"and {values[at + 1]!s}; {'categories cannot be merged' if has_codes else advice}",
            source,
        )
    return values[starts]
