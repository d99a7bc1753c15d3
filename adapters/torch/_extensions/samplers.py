"""The samplers of pyg-lib and torch_sparse, with their arguments and results. PyTorch's generator seeds them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops.sampling import _subgraphs
from gnnops.sampling._subgraphs import ID_MASK, SEED_SHIFT, Relation

Tensors = dict[str, Tensor]
#: The names of a plain graph's one type of node, and its one relation.
_NODE, _EDGE = "node", "node__to__node"
_PLAIN = [_NODE], [(_NODE, "to", _NODE)]


def _generator() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**63 - 1, (), device="cpu")))


def _array(tensors: Tensors | None, name: str) -> Any:
    x = (tensors or {}).get(name)
    if x is not None and not x.is_cpu:
        raise ValueError(f"the graph to sample is on {x.device}; expected it on the CPU")
    return None if x is None else x.detach().numpy()


def _relations(edge_types: Any, indptr: Tensors, indices: Tensors, fanouts: Any = None) -> dict[str, Relation]:
    named = {"__".join(kind): (kind[0], kind[2]) for kind in edge_types}
    return {
        name: Relation(
            *ends, _array(indptr, name).astype(np.int64, copy=False), _array(indices, name), fanouts and fanouts[name]
        )
        for name, ends in named.items()
    }


def _seeds(node_types: Any, seeds: Tensors) -> dict[str, np.ndarray]:
    """The given types come first, in their order."""
    given = {kind: _array(seeds, kind).astype(np.int64) for kind in seeds}
    if any((ids >> SEED_SHIFT).any() for ids in given.values()):
        raise IndexError("a seed is out of range; expected ids of nodes")
    return given | {kind: np.empty(0, np.int64) for kind in node_types if kind not in given}


def _tensors(nodes: dict[str, Any], edges: dict[str, Any]) -> tuple[Tensors, ...]:
    """Nodes, sources, targets and slots."""
    parts = (nodes, *({name: own[part] for name, own in edges.items()} for part in range(3)))
    return tuple({name: torch.from_numpy(x) for name, x in part.items()} for part in parts)


def hetero_neighbor_sample(
    node_types: list[str],
    edge_types: list[tuple[str, str, str]],
    rowptr_dict: Tensors,
    col_dict: Tensors,
    seed_dict: Tensors,
    num_neighbors_dict: dict[str, list[int]],
    node_time_dict: Tensors | None = None,
    edge_time_dict: Tensors | None = None,
    seed_time_dict: Tensors | None = None,
    edge_weight_dict: Tensors | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    """pyg-lib's. Without `directed`, it gives all edges between the sampled nodes."""
    if temporal_strategy not in ("uniform", "last"):
        raise ValueError(f"temporal_strategy is {temporal_strategy!r}; expected 'uniform' or 'last'")
    relations = _relations(edge_types, rowptr_dict, col_dict, num_neighbors_dict)
    for name, relation in relations.items():
        source, target = relation[:2] if csc else relation[1::-1]
        times = _array(edge_time_dict, name), _array(node_time_dict, source)  # type: ignore[arg-type]
        relations[name] = Relation(source, target, *relation[2:5], _array(edge_weight_dict, name), *times)
    seeds, seed_times = _seeds(node_types, seed_dict), None
    if node_time_dict or edge_time_dict:
        if not disjoint or not (seed_time_dict or all(kind in (node_time_dict or ()) for kind in seed_dict)):
            raise ValueError("temporal sampling needs disjoint=True, and a time for every seed")
        own_times = seed_time_dict or {kind: (node_time_dict or {})[kind][ids] for kind, ids in seed_dict.items()}
        seed_times = np.concatenate([_array(own_times, kind) for kind in seed_dict])
    for first, ids in zip(np.cumsum([0, *map(len, seeds.values())]), seeds.values() if disjoint else ()):
        ids += (first + np.arange(len(ids))) << SEED_SHIFT
    rng, last = _generator(), temporal_strategy == "last"
    nodes, edges, *counts = _subgraphs.sample_hops(rng, relations, seeds, replace, disjoint, seed_times, last)
    if not directed:
        edges = {name: _subgraphs.edges_among(rng, relation, nodes) for name, relation in relations.items()}
    if disjoint:
        nodes = {kind: np.stack([own >> SEED_SHIFT, own & ID_MASK], 1) for kind, own in nodes.items()}
    node, src, dst, slots = _tensors(nodes, edges)
    return *((src, dst) if csc else (dst, src)), node, slots if return_edge_id else None, *counts


def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    seed_time: Tensor | None = None,
    edge_weight: Tensor | None = None,
    *flags: Any,
    **named_flags: Any,
) -> tuple[Any, ...]:
    """pyg-lib's. The flags are those of `hetero_neighbor_sample`."""
    given = rowptr, col, seed, num_neighbors, node_time, edge_time, seed_time, edge_weight
    names = _EDGE, _EDGE, _NODE, _EDGE, _NODE, _EDGE, _NODE, _EDGE
    named: list[Any] = [None if x is None else {name: x} for name, x in zip(names, given)]
    return tuple(
        part and next(iter(part.values())) for part in hetero_neighbor_sample(*_PLAIN, *named, *flags, **named_flags)
    )


def sparse_hetero_neighbor_sample(*arguments: Any) -> tuple[Tensors, ...]:
    """torch_sparse's."""
    *graph_and_fanouts, _, replace, directed = arguments
    row, col, node, edge, *_ = hetero_neighbor_sample(*graph_and_fanouts, csc=True, replace=replace, directed=directed)  # type: ignore[misc]
    return node, row, col, edge


def sparse_neighbor_sample(
    colptr: Tensor, row: Tensor, seed: Tensor, num_neighbors: list[int], replace: bool, directed: bool
) -> tuple[Tensor, ...]:
    """torch_sparse's."""
    row, col, node, edge, *_ = neighbor_sample(
        colptr, row, seed, num_neighbors, csc=True, replace=replace, directed=directed
    )
    return node, row, col, edge


def hgt_sample(colptr: Tensors, row: Tensors, seeds: Tensors, sizes: Any, num_hops: int) -> tuple[Tensors, ...]:
    relations = _relations([name.split("__") for name in colptr], colptr, row)
    sizes = {kind: own[:num_hops] for kind, own in sizes.items()}
    return _tensors(*_subgraphs.sample_by_budget(_generator(), relations, _seeds(sizes, seeds), sizes))


def ego_k_hop_sample_adj(
    rowptr: Tensor, col: Tensor, roots: Tensor, depth: int, num_neighbors: int, replace: bool
) -> tuple[Tensor, ...]:
    """Each root's sampled neighbourhood with all its edges, as one CSR matrix; and where each, and its root, is."""
    relations = _relations(_PLAIN[1], {_EDGE: rowptr}, {_EDGE: col}, {_EDGE: [num_neighbors] * depth})
    firsts, rng = np.arange(len(roots) + 1) << SEED_SHIFT, _generator()
    seeds = _seeds((), {_NODE: roots})[_NODE] + firsts[:-1]
    nodes = np.sort(_subgraphs.sample_hops(rng, relations, {_NODE: seeds}, replace, True)[0][_NODE])
    src, dst, slots = _subgraphs.edges_among(rng, relations[_EDGE], {_NODE: nodes})
    indptr = dst.searchsorted(np.arange(len(nodes) + 1))
    parts = indptr, src, nodes & ID_MASK, slots, nodes.searchsorted(firsts), nodes.searchsorted(seeds)
    return tuple(map(torch.from_numpy, parts))
