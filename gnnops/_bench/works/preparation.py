"""Sorting shuffled edges by target and by source."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import gnnops
from gnnops._bench.cases import Case, Contender, Entry, Trial
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.arrays import library
from gnnops._bench.inputs.edges import Graphs, to_host

#: What is timed, and how to read `(indptr, indices, counts)` by target and by source from its result.
Sorter = tuple[Callable[[], Any], Callable[[Any], list[Any]]]


def _gnnops(src: Any, dst: Any, count: int) -> Sorter:
    def read(graph: gnnops.Graph) -> list[Any]:
        return [(*csr[:2], None) for csr in (graph.csr(), graph.csc())]

    return lambda: gnnops.Graph(src, dst, count).prepare(), read


def _scipy(src: Any, dst: Any, count: int) -> Sorter:
    ones = np.ones(len(src), np.float32)

    def run() -> tuple[Any, Any]:
        matrix = scipy.sparse.coo_array((ones, (dst, src)), shape=(count, count)).tocsr()
        return matrix, matrix.tocsc()

    return run, lambda both: [(m.indptr, m.indices, m.data) for m in both]


def _torch(src: Any, dst: Any, count: int) -> Sorter:
    import torch

    index, ones = torch.stack([dst, src]), torch.ones(len(src), device=src.device)

    def run() -> tuple[Any, Any]:
        matrix = torch.sparse_coo_tensor(index, ones, (count, count), check_invariants=False).to_sparse_csr()
        return matrix, matrix.to_sparse_csc()

    def read(both: Any) -> list[Any]:
        a, b = both
        return [
            (a.crow_indices(), a.col_indices(), a.values()),
            (b.ccol_indices(), b.row_indices(), b.values()),
        ]

    return run, read


def _pyg(src: Any, dst: Any, count: int) -> Sorter:
    import torch
    from torch_geometric import EdgeIndex

    index = torch.stack([src, dst])

    def run() -> tuple[Any, Any]:
        ordered, _ = EdgeIndex(index, sparse_size=(count, count)).sort_by("col")
        return ordered.get_csc(), ordered.get_csr()

    return run, lambda both: [(*csr, None) for csr, _ in both]


def trial(case: Case, graphs: Graphs) -> Trial:
    edges = graphs.edges(case.graph)
    count, rng = edges.num_nodes, np.random.default_rng(edges.seed)
    order = rng.permutation(edges.num_edges)
    src, dst, x = to_host(edges.src)[order], to_host(edges.dst)[order], rng.standard_normal(count)
    products = np.bincount(dst, x[src], count), np.bincount(src, x[dst], count)

    def build(sorter: Callable[..., Sorter], arrays: str) -> Entry:
        home = library(arrays, edges.xp)
        index = "int64" if arrays == "torch" else None
        run, read = sorter(*(home.put(edges.xp.asarray(end), index) for end in (src, dst)), count)

        def verify(result: Any) -> None:
            for name, (indptr, indices, counts), want in zip(("CSR", "CSC"), read(result), products):
                rows = np.repeat(np.arange(count), np.diff(home.take(indptr).astype(int)))
                terms = x[home.take(indices).astype(int)] * (1 if counts is None else home.take(counts))
                oracle.compare(f"a product with the {name}", np.bincount(rows, terms, count), want, "float64")

        return Entry(run, run, verify)

    others = {
        "torch": Contender("torch.sparse", partial(build, _torch, "torch")),
        "scipy": Contender("SciPy", partial(build, _scipy, "numpy"), "one thread"),
        "pyg": Contender("PyG EdgeIndex", partial(build, _pyg, "torch")),
    }
    ours = Contender("gnnops", partial(build, _gnnops, case.arrays))
    return Trial([ours, *(others[peer] for peer in case.peers)], count, edges.num_edges)
