"""Graphs from jraph's `GraphsTuple`, read by its fields alone."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._graph.graph import Graph
from gnnops._graph.relation_tiles import running_total
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.adapters import library_of
from gnnops._structure.topology import IndexRangeError

_FIELDS = ("nodes", "senders", "receivers", "n_node", "n_edge")


def from_jraph(graphs_tuple: Any, num_nodes: int | None = None, **options: Any) -> Graph:
    """The batch in a jraph `GraphsTuple` as one `Graph` with `node_ptr` and `edge_ptr`.

    Padding graphs stay in the batch like any others. The fields may be traced; otherwise they are checked
    against each other.

    Args:
        graphs_tuple: anything with the fields `nodes`, `senders`, `receivers`, `n_node` and `n_edge`.
        num_nodes: the nodes of the whole batch. Needed only where `nodes` is None and `n_node` is traced.
        options: `weight`, `strategy` and `validate`, as in `Graph`.
    """
    missing = [name for name in _FIELDS if not hasattr(graphs_tuple, name)]
    if missing:
        raise TypeError(
            f"graphs_tuple is a {type(graphs_tuple).__name__} without {', '.join(missing)}; expected the "
            "fields of a jraph.GraphsTuple"
        )
    named = {name: checks.listed(getattr(graphs_tuple, name)) for name in _FIELDS[1:]}
    if named["senders"] is None and named["receivers"] is None:  # jraph's way to say that there are no edges
        named["senders"] = named["receivers"] = np.zeros(0, np.int32)
    checks.given(**named)
    xp, (senders, receivers, n_node, n_edge) = checks.arrays(None, named)
    for name, x in zip(named, (senders, receivers, n_node, n_edge)):
        checks.indices(xp, name, x)
    checks.shape("receivers", receivers, "the shape of senders", senders.shape[0])
    checks.shape("n_edge", n_edge, "the shape of n_node", n_node.shape[0])
    num_nodes = _count_nodes(xp, graphs_tuple.nodes, n_node, num_nodes)
    if options.get("validate", True):
        _check_counts(xp, "n_node", n_node, num_nodes, "nodes")
        _check_counts(xp, "n_edge", n_edge, senders.shape[0], "senders")
    try:
        graph = Graph(senders, receivers, num_nodes, **options)
    except IndexRangeError as error:
        name = "senders" if error.name == "src" else "receivers"
        raise IndexRangeError(name, error.found, error.count) from None
    return Graph._of(xp, graph._structure, graph._weights, (_pointer(xp, n_node), _pointer(xp, n_edge)))


def _pointer(xp: Library, counts: Array) -> Array:
    with contextlib.nullcontext() if xp.is_traced(counts) else xp.untraced():
        return running_total(xp, counts)


def _count_nodes(xp: Library, nodes: Any, n_node: Array, given: int | None) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(nodes)]
    rows = {shape[0] if shape else None for shape in shapes}
    if given is not None:
        rows.add(checks.count("num_nodes", given))
    if len(rows) > 1 or None in rows:
        expected = "the same number of rows" if given is None else f"num_nodes = {given} rows"
        raise ValueError(f"nodes holds arrays of shapes {shapes}; expected {expected} in each")
    if rows:
        return checks.count("the number of nodes", rows.pop())
    if xp.is_traced(n_node):
        raise ValueError("num_nodes is None, with no nodes to count and a traced n_node; expected a count")
    return checks.count("the sum of n_node", library_of(n_node).to_numpy(n_node).sum())


def _check_counts(xp: Library, name: str, counts: Array, total: int, what: str) -> None:
    if xp.is_traced(counts):
        return
    counts = library_of(counts).to_numpy(counts)
    if (counts < 0).any():
        raise ValueError(f"{name} holds {counts.min()}; expected counts of at least 0")
    if counts.sum() != total:
        raise ValueError(f"{name} sums to {counts.sum()}; expected {total}, the number of {what}")
