"""The peers of each operator. Their formats, and the transposes for backward, are made before timing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from gnnops._bench.cases import HALVES, Contender, Entry
from gnnops._bench.inputs.problem import Problem
from gnnops._bench.peers import gpu_limit, limit


def contenders(problem: Problem) -> Iterator[Contender]:
    chosen = problem.case.peers
    if "cusparse" in chosen:
        from gnnops._bench.peers import cusparse

        for name, algorithm in cusparse.ALGORITHMS.items():
            yield Contender("cuSPARSE", partial(cusparse.entry, problem, algorithm), name)
    if {"torch", "pyg", "pyg-compiled"} & set(chosen):
        from gnnops._bench.peers import peers_torch

        yield from peers_torch.contenders(problem)
    if "dgl" in chosen:
        from gnnops._bench.peers import peers_dgl

        yield from peers_dgl.contenders(problem)
    if "scipy" in chosen:
        yield Contender("SciPy", partial(_scipy, problem), "one thread")
    if "jax" in chosen:
        from gnnops._bench.peers import peers_jax

        yield from peers_jax.contenders(problem)
    if "limit" in chosen:
        yield from limit.with_writing(problem) if problem.xp is np else gpu_limit.contenders(problem)


def _scipy(problem: Problem) -> Entry:
    edges, dtype = problem.edges, problem.case.dtype
    if dtype in HALVES:
        raise NotImplementedError(f"SciPy has no {dtype} matrices")

    def matrix(csr: Any) -> Any:
        parts = problem.values(csr).astype(dtype), csr.indices, csr.indptr
        return scipy.sparse.csr_array(parts, shape=(edges.num_nodes,) * 2)

    (x,) = problem.inputs("numpy")
    a, transposed = matrix(edges.csr), matrix(edges.transposed) if problem.case.backward else None
    return problem.entry("numpy", lambda g: (a @ x,) if g is None else (a @ x, transposed @ g))
