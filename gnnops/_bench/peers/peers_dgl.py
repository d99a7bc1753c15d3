"""DGL's SpMM as a peer on the CPU. It uses LIBXSMM for a sum without weights, and plain loops with them."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from gnnops._bench.cases import HALVES, Contender, Entry
from gnnops._bench.inputs.arrays import Torch
from gnnops._bench.inputs.edges import Csr
from gnnops._bench.inputs.problem import Problem

#: No kernel needs these parts, and they import only beside the few versions of PyTorch that DGL was built for.
_LEFT_OUT = ("dgl.graphbolt", "dgl.distributed", "dgl.data", "dgl.data.utils")


def _import_dgl() -> Any:
    if "dgl" not in sys.modules:
        os.environ["DGLBACKEND"] = "pytorch"  # or DGL writes its choice to the home folder
        sys.modules.update({name: mock.MagicMock() for name in _LEFT_OUT})
    import dgl

    return dgl


def contenders(problem: Problem) -> Iterator[Contender]:
    for index in ("int32", "int64"):
        yield Contender("DGL", partial(_entry, problem, index), index)


def _entry(problem: Problem, index: str) -> Entry:
    """Calls the kernel without autograd, on a graph whose edge ids are in row order."""
    case, edges, put = problem.case, problem.edges, Torch(np).put
    if case.dtype in HALVES:
        raise NotImplementedError(f"DGL is not timed in {case.dtype}")
    dgl = _import_dgl()

    def product(csr: Csr) -> Callable[[Any], Any]:
        parts = put(csr.indptr, index), put(csr.indices, index), put(csr.indices[:0], index)  # no list of ids
        graph = dgl.graph(("csc", parts), num_nodes=edges.num_nodes).formats("csc")
        weight = None if problem.weight is None else put(problem.values(csr)[:, None], case.dtype)
        message = "copy_lhs" if weight is None else "mul"
        return lambda x: dgl._sparse_ops._gspmm(graph._graph, message, "sum", x, weight)[0]

    x, forward = problem.inputs("torch")[0].detach(), product(edges.csr)
    if not case.backward:
        return problem.entry("torch", lambda _: (forward(x),))
    backward = product(edges.transposed)
    return problem.entry("torch", lambda g: (forward(x), backward(g)))
