"""Samples one subgraph for all hops, as PyG's loaders want it, with the loops that sample blocks.

Nodes have types, and each relation lists its edges by target. A plain graph has one of each.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gnnops.sampling import _compiled
from gnnops.sampling._numpy import ranges

#: In disjoint samples a node is `(its seed's number << SEED_SHIFT) + its id`, so that seeds share no nodes.
SEED_SHIFT = 40
ID_MASK = 2**SEED_SHIFT - 1
#: Budget sampling reads at most this many edges of a node, as its authors do.
_BUDGET_FANOUT = 50
_NONE = np.empty(0, np.int64)


class Relation(NamedTuple):
    source: Hashable
    target: Hashable
    indptr: np.ndarray
    indices: np.ndarray
    #: For each hop; -1 keeps all edges.
    fanouts: Sequence[int] = ()
    weight: np.ndarray | None = None
    #: Of each edge, or else of each source. Within a row, time must not decrease.
    edge_time: np.ndarray | None = None
    source_time: np.ndarray | None = None


class Edges(NamedTuple):
    """The ends are places among the sampled nodes, and `slots` are places in the relation's `indices`."""

    src: np.ndarray
    dst: np.ndarray
    slots: np.ndarray


def bisect(is_before: Any, low: Any, high: Any) -> Any:
    """In each range, the first place at which `is_before(places)` is false. It serves NumPy and PyTorch."""
    while (is_open := low < high).any():
        middle = (low + high) // 2 * is_open
        goes_up = is_open & is_before(middle)
        low, high = low + goes_up * (middle + 1 - low), high + (is_open & ~goes_up) * (middle - high)
    return low


def choose(
    rng: np.random.Generator, starts: np.ndarray, ends: np.ndarray, fanout: Any, replace: bool, weight: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The slots that are drawn from each range, and how many each gave."""
    degrees = ends - starts
    if degrees.min(initial=0) < 0:
        raise ValueError("the graph's pointers decrease; expected each to be at least the one before")
    if fanout < 0:
        return ranges(starts, degrees), degrees
    counts = (degrees > 0) * fanout if replace else np.minimum(degrees, fanout)
    if weight is None and replace:
        return starts.repeat(counts) + rng.integers(degrees.repeat(counts)), counts
    if weight is None:
        bounds, key = np.stack([starts, ends], 1).ravel(), int(rng.integers(2**63))
        return _compiled.loops().choose_slots(bounds, np.arange(0, len(bounds), 2), counts, key), counts
    slots, firsts = ranges(starts, degrees), degrees.cumsum() - degrees
    weights, rows = weight[slots].astype(np.float64), np.arange(len(starts)).repeat(degrees)
    totals = np.bincount(rows, weights, len(starts))
    if not (weights >= 0).all() or (replace and not totals[rows].all()):
        raise ValueError("an edge weight is negative or NaN, or all of a node's are 0; expected chances to sample by")
    if replace:  # each row's chances fill one unit
        draws = ((degrees > 0).cumsum() - 1).repeat(counts) + rng.random(counts.sum())
        places = np.searchsorted((weights / totals[rows]).cumsum(), draws, "right")
        return slots[places.clip(firsts.repeat(counts), (firsts + degrees - 1).repeat(counts))], counts
    with np.errstate(all="ignore"):  # the first to arrive in a race, where the weights are the rates
        arrivals = (rng.exponential(size=len(slots)) * totals[rows] / weights).astype(np.float32)
    order = np.argsort(rows << 32 | arrivals.view(np.uint32))  # positive floats ascend as their bits do
    return slots[order[ranges(firsts, counts)]], counts


def _extended(known: np.ndarray, found: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`known` followed by the nodes that are new, and the place of each found node among those."""
    distinct, places = _compiled.loops().renumber(np.concatenate([known, *found]))
    old, places = places[: len(known)], places[len(known) :]
    count = old.max(initial=-1) + 1
    if count == len(known):
        return distinct, places
    firsts = np.unique(old, return_index=True)[1]  # a seed that was given twice keeps both places
    renamed = np.concatenate([firsts, len(known) + np.arange(len(distinct) - count)])
    return np.concatenate([known, distinct[count:]]), renamed[places]


def _draw(
    rng: np.random.Generator, relation: Relation, targets: np.ndarray, fanout: int, replace: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    rows = targets & ID_MASK
    return choose(rng, relation.indptr.take(rows), relation.indptr.take(rows + 1), fanout, replace, relation.weight)


def _draw_earlier(
    rng: np.random.Generator, relation: Relation, targets: np.ndarray, fanout: int, replace: bool, now: Any, last: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Among the edges that are no later than `now`; with `last`, the latest of them."""

    def is_earlier(slots: np.ndarray) -> np.ndarray:
        edge_time: Any = relation.edge_time
        return (
            edge_time[slots] if relation.source_time is None else relation.source_time[relation.indices[slots]]
        ) <= now

    starts = relation.indptr[targets & ID_MASK]
    ends = bisect(is_earlier, starts, relation.indptr[(targets & ID_MASK) + 1])
    starts = np.maximum(starts, ends - fanout) if last and fanout >= 0 else starts
    return choose(rng, starts, ends, fanout, replace, relation.weight)


def sample_hops(
    rng: np.random.Generator,
    relations: Mapping[Any, Relation],
    seeds: Mapping[Any, np.ndarray],
    replace: bool = False,
    disjoint: bool = False,
    seed_times: np.ndarray | None = None,
    last: bool = False,
) -> tuple[dict[Any, np.ndarray], dict[Any, Edges], dict[Any, list[int]], dict[Any, list[int]]]:
    """The nodes by type and the edges by relation, and how many of each every hop added.

    `seeds` has every type. With `disjoint`, they carry their numbers, by which `seed_times` is read.
    """
    nodes = dict(seeds)
    node_counts = {kind: [len(own)] for kind, own in nodes.items()}
    hops: dict[Any, list[Edges]] = {name: [] for name in relations}
    for hop in range(max((len(relation.fanouts) for relation in relations.values()), default=0)):
        found: dict[Any, dict[Any, Edges]] = {kind: {} for kind in nodes}
        for name, relation in relations.items():
            first = len(nodes[relation.target]) - node_counts[relation.target][-1]
            targets = nodes[relation.target][first:]
            drawing = rng, relation, targets, relation.fanouts[hop], replace
            if seed_times is None or (relation.edge_time is None and relation.source_time is None):
                slots, counts = _draw(*drawing)
            else:
                slots, counts = _draw_earlier(*drawing, seed_times[targets >> SEED_SHIFT], last)
            sources = relation.indices.take(slots)
            sources = sources + (targets & ~ID_MASK).repeat(counts) if disjoint else sources
            found[relation.source][name] = Edges(sources, np.arange(first, first + len(targets)).repeat(counts), slots)
        for kind, by_relation in found.items():
            nodes[kind], places = _extended(nodes[kind], [edges.src for edges in by_relation.values()])
            node_counts[kind].append(len(nodes[kind]) - sum(node_counts[kind]))
            for name, edges in by_relation.items():
                hops[name].append(edges._replace(src=places[: len(edges.src)]))
                places = places[len(edges.src) :]
    joined = {name: Edges(*map(np.concatenate, zip((_NONE,) * 3, *parts))) for name, parts in hops.items()}
    return nodes, joined, node_counts, {name: [len(part.src) for part in parts] for name, parts in hops.items()}


def edges_among(
    rng: np.random.Generator, relation: Relation, nodes: Mapping[Any, np.ndarray], fanout: int = -1
) -> Edges:
    """The edges between sampled nodes, among `fanout` of each target's."""
    sources, targets = nodes[relation.source], nodes[relation.target]
    slots, counts = _draw(rng, relation, targets, fanout)
    _, places = _extended(sources, [relation.indices[slots] + (targets & ~ID_MASK).repeat(counts)])
    kept = places < len(sources)
    return Edges(places[kept].astype(np.int64), np.arange(len(targets)).repeat(counts)[kept], slots[kept])


def sample_by_budget(
    rng: np.random.Generator,
    relations: Mapping[Any, Relation],
    seeds: Mapping[Any, np.ndarray],
    sizes: Mapping[Any, Sequence[int]],
) -> tuple[dict[Any, np.ndarray], dict[Any, Edges]]:
    """HGT's sampling (Hu and others, 2020). Each hop adds `sizes[type][hop]` nodes of each type.

    A sampled node shares a budget of 1 among its neighbours, and chances are the squares of the summed budgets.
    """
    nodes, latest = dict(seeds), dict(seeds)
    offers = {kind: [(_NONE, np.empty(0))] for kind in nodes}
    for hop in range(max(map(len, sizes.values()), default=0)):
        for relation in relations.values():
            slots, counts = _draw(rng, relation, latest[relation.target], _BUDGET_FANOUT)
            offers[relation.source].append((relation.indices[slots], 1 / counts.repeat(counts)))
        for kind, known in nodes.items():
            offered, shares = zip(*offers[kind])
            candidates, places = _extended(known, offered)
            budgets = np.bincount(places, np.concatenate(shares), len(candidates))
            bounds = np.array([len(known)]), np.array([len(candidates)])
            latest[kind] = candidates[choose(rng, *bounds, sizes[kind][hop], False, budgets**2)[0]]
            nodes[kind] = np.concatenate([known, latest[kind]])
    return nodes, {name: edges_among(rng, relation, nodes, _BUDGET_FANOUT) for name, relation in relations.items()}
