"""`torch.sparse` and PyG as peers of the operators."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from gnnops._bench.cases import SUMS, Contender, Entry
from gnnops._bench.inputs.arrays import Torch
from gnnops._bench.inputs.edges import Csr, Edges
from gnnops._bench.inputs.problem import Problem
from gnnops.adapters.torch._internals import with_own_code


def contenders(problem: Problem) -> Iterator[Contender]:
    case, on_host = problem.case, problem.xp is np
    builders: dict[str, Callable[[str], Entry]] = {}
    if "torch" in case.peers and case.work in SUMS:
        builders["torch A @ x"] = partial(_product, problem, torch.matmul)
        if on_host:  # reductions exist for the CPU alone
            builders["torch.sparse.mm"] = partial(_product, problem, lambda a, x: torch.sparse.mm(a, x, "sum"))
    elif "torch" in case.peers and case.work == "max" and on_host:
        builders["torch.sparse.mm"] = partial(_maximum, problem)
    elif "torch" in case.peers and case.work == "sddmm":
        builders["torch sampled_addmm"] = partial(_sampled, problem)
    for name, build in builders.items():
        for index in ("int32", "int64"):
            yield Contender(name, partial(build, index), index)
    if "pyg" in case.peers:
        yield Contender("PyG", partial(_pyg, problem, False))
    if "pyg-compiled" in case.peers:
        yield Contender("PyG compiled", partial(_pyg, problem, True))


def compiled(function: Any, dynamic: bool = False) -> Any:
    """`dynamic` is for sizes that change from call to call.

    Each contender starts from code of its own. After one's graph break in a loop, Dynamo would skip a shared
    `forward` for all of them.
    """

    def call(*args: Any) -> Any:
        return function(*args)

    return torch.compile(with_own_code(call, "contender"), dynamic=dynamic)


def edge_index(edges: Edges) -> torch.Tensor:
    put = Torch(edges.xp).put
    return torch.stack([put(edges.src, "int64"), put(edges.dst, "int64")])


def _pattern(problem: Problem, csr: Csr, index: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """Maps values to the matrix that holds them."""
    put, size = Torch(problem.xp).put, (problem.edges.num_nodes,) * 2
    indptr, indices = put(csr.indptr, index), put(csr.indices, index)
    return lambda values: torch.sparse_csr_tensor(indptr, indices, values, size, check_invariants=False)


def _product(problem: Problem, multiply: Callable[..., torch.Tensor], index: str) -> Entry:
    def matrix(csr: Csr) -> torch.Tensor:
        return _pattern(problem, csr, index)(Torch(problem.xp).put(problem.values(csr), x_type))

    x_type, x = problem.case.dtype, problem.inputs("torch")[0].detach()
    a = matrix(problem.edges.csr)
    if not problem.case.backward:
        return problem.entry("torch", lambda _: (multiply(a, x),))
    transposed = matrix(problem.edges.transposed)  # autograd would build it again in every call
    return problem.entry("torch", lambda g: (multiply(a, x), multiply(transposed, g)))


def _maximum(problem: Problem, index: str) -> Entry:
    (x,) = problem.inputs("torch")
    a = _pattern(problem, problem.edges.csr, index)(x.new_ones(problem.edges.num_edges))
    return problem.entry("torch", Torch(np).differentiated(lambda x: torch.sparse.mm(a, x, "amax"), [x]))


def _sampled(problem: Problem, index: str) -> Entry:
    edges, (src_x, dst_x) = problem.edges, (x.detach() for x in problem.inputs("torch"))
    matrix = _pattern(problem, edges.csr, index)
    a = matrix(src_x.new_zeros(edges.num_edges))

    def forward() -> torch.Tensor:
        return torch.sparse.sampled_addmm(a, dst_x, src_x.T, beta=0).values()

    if not problem.case.backward:
        return problem.entry("torch", lambda _: (forward(),))
    transposed, order = (
        _pattern(problem, edges.transposed, index),
        Torch(edges.xp).put(edges.transposed.order),
    )
    return problem.entry("torch", lambda g: (forward(), transposed(g[order]) @ dst_x, matrix(g) @ src_x))


def _pyg(problem: Problem, compile: bool) -> Entry:
    """The message passing of PyG's own layers, without their linear maps."""
    from torch_geometric import nn

    case, index, inputs = problem.case, edge_index(problem.edges), problem.inputs("torch")
    conv: Any
    if case.work in (*SUMS, "max"):
        conv = nn.SimpleConv("max" if case.work == "max" else "sum")
        weight = problem.array("weight", "torch") if case.work == "spmm" else None
    elif case.work != "sddmm":
        layer = {"gat": nn.GATConv, "gatv2": nn.GATv2Conv, "dot_attention": nn.TransformerConv}[case.work]
        conv = layer(1, case.width, heads=case.heads)
    if case.work == "gatv2":
        conv.att = inputs[2] = torch.nn.Parameter(inputs[2].detach(), requires_grad=case.backward)

    def reduce(x: Any) -> Any:
        return conv(x, index, weight)

    def sddmm(src_x: Any, dst_x: Any) -> Any:
        return (src_x.index_select(0, index[0]) * dst_x.index_select(0, index[1])).sum(-1)

    def gat(x: Any, src_score: Any, dst_score: Any) -> Any:
        alpha = conv.edge_updater(index, alpha=(src_score, dst_score), edge_attr=None)
        return conv.propagate(index, x=(x, x), alpha=alpha)

    def gatv2(src_x: Any, dst_x: Any, att: Any) -> Any:
        alpha = conv.edge_updater(index, x=(src_x, dst_x), edge_attr=None)
        return conv.propagate(index, x=(src_x, dst_x), alpha=alpha)

    def dot_attention(q: Any, k: Any, v: Any) -> Any:
        return conv.propagate(index, query=q, key=k, value=v, edge_attr=None)

    functions = {"sddmm": sddmm, "gat": gat, "gatv2": gatv2, "dot_attention": dot_attention}
    function: Any = functions.get(case.work, reduce)
    call = Torch(problem.xp).differentiated(compiled(function) if compile else function, inputs)
    return problem.entry("torch", call)
