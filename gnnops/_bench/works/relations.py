"""One R-GCN layer on a knowledge graph, beside PyG's two."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch

from gnnops._bench.cases import Case, Contender, Entry, Trial
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.arrays import Torch
from gnnops._bench.inputs.edges import Graphs, with_inverses
from gnnops.adapters.torch import nn


def _answers(edges: Sequence[np.ndarray], x: np.ndarray, weight: np.ndarray, root: np.ndarray, g: np.ndarray) -> Any:
    """The layer's result with a bias of 0, and the gradients of `x` and `weight`, relation by relation."""
    src, dst, edge_type = edges
    out, x_gradient, weight_gradient = x @ root, g @ root.T, np.zeros_like(weight)
    bounds = np.searchsorted(edge_type, np.arange(len(weight) + 1))
    for relation, run in enumerate(map(slice, bounds, bounds[1:])):
        sources, column = np.unique(src[run], return_inverse=True)
        targets, row, count = np.unique(dst[run], return_inverse=True, return_counts=True)
        mean = scipy.sparse.csr_array((1 / count[row], (row, column)), (len(targets), len(sources)))
        neighbours = mean @ x[sources]
        out[targets] += neighbours @ weight[relation]
        weight_gradient[relation] = neighbours.T @ g[targets]
        x_gradient[sources] += mean.T @ (g[targets] @ weight[relation].T)
    return {"the result": out, "the gradient of x": x_gradient, "the gradient of weight": weight_gradient}


def trial(case: Case, graphs: Graphs) -> Trial:
    data, arrays, width = graphs.datasets[case.graph], Torch(graphs.xp), case.width or 0
    *edges, num_types = with_inverses(data)
    by_type = np.argsort(edges[2], kind="stable")  # the order that suits PyG best
    edges = [x[by_type] for x in edges]
    src, dst, edge_type = (arrays.put(graphs.xp.asarray(x), "int64") for x in edges)
    edge_index = torch.stack([src, dst])

    torch.manual_seed(graphs.seed)
    state = nn.RGCNConv(width, width, num_types).state_dict()
    x, g = torch.randn(2, data.num_nodes, width)
    answers = _answers(edges, *(value.double().numpy() for value in (x, state["weight"], state["root"], g)))
    x, g = x.to(src.device, copy=True).requires_grad_(case.backward), g.to(src.device)

    def verify(results: Sequence[torch.Tensor]) -> None:
        for (what, want), got in zip(answers.items(), results):
            oracle.compare(what, arrays.take(got), want)

    def build(kind: Any) -> Entry:
        layer = kind(width, width, num_types, is_sorted=True).to(src.device).requires_grad_(case.backward)
        layer.load_state_dict(state)

        def run() -> tuple[torch.Tensor, ...]:
            out = layer(x, edge_index, edge_type)
            return (out, *torch.autograd.grad(out, [x, *layer.parameters()], g)) if case.backward else (out,)

        return Entry(run, run, verify)

    layers: dict[str, Any] = {"gnnops": nn.RGCNConv}
    if case.peers:
        import torch_geometric.nn as pyg

        layers |= {"PyG": pyg.RGCNConv, "PyG FastRGCNConv": pyg.FastRGCNConv}
    return Trial([Contender(name, partial(build, kind)) for name, kind in layers.items()], data.num_nodes, len(src))
