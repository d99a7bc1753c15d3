"""Run by test_internals.py. Hides each private part of PyTorch in turn, and prints what comes of some calls."""

import importlib
import json
import os
import pkgutil
import runpy
import warnings
from pathlib import Path
from unittest import mock

import torch

import gnnops

_resolve = pkgutil.resolve_name
DENSE = torch.tensor([[0.0, 0, 1], [1, 0, 1], [0, 1, 0]])


def eager(graph, x):
    weight = torch.ones(4, requires_grad=True)
    return torch.autograd.grad(gnnops.spmm(graph, x.requires_grad_(), weight).square().sum(), x)[0]


def transformed(graph, x):
    return torch.func.vmap(torch.func.grad(lambda x: gnnops.spmm(graph, x).square().sum()))(x[None])[0]


def built_inside_a_transform(graph, x):
    def loss(x):
        return gnnops.spmm(gnnops.Graph(graph.src, graph.dst, 3), x).square().sum()

    return torch.func.grad(loss)(x)


def in_a_layer(graph, x):
    """With enough nodes for the kernel of linear maps, and on a sparse matrix too."""
    from gnnops.adapters.torch import nn

    layer, rows = nn.GraphConv(2, 2, bias=False), torch.nn.functional.pad(x, (0, 0, 0, 2000)).requires_grad_()
    layer.load_state_dict({"lin_rel.weight": torch.eye(2), "lin_root.weight": torch.zeros(2, 2)})
    adj_t = torch.sparse_coo_tensor(graph.edge_index.flip(0), torch.ones(4), (2003, 2003), check_invariants=True)
    loss = sum(layer(rows, edges).square().sum() for edges in (graph.edge_index, adj_t.coalesce()))
    return torch.autograd.grad(loss / 2, rows)[0][:3]


def captured(graph, x):
    from gnnops.adapters.torch import describe, fuse

    @fuse
    def sums(x, src, dst):
        return torch.zeros_like(x).index_add_(0, dst, x[src])

    torch.use_deterministic_algorithms(True)  # in which no call is too small to be fused
    describe(sums, x, graph.src, graph.dst)
    return torch.autograd.grad(sums(x.requires_grad_(), graph.src, graph.dst).square().sum(), x)[0]


def outcome(call):
    x = torch.arange(6.0).reshape(3, 2)
    try:
        found = call(gnnops.Graph(torch.tensor([0, 1, 2, 2]), torch.tensor([1, 2, 0, 1])), x.clone())
    except Exception as error:
        return str(error)
    return "right" if torch.equal(found, 2 * DENSE.T @ DENSE @ x) else "wrong"


def report_without(path):
    def resolve(name):
        return _resolve(name + "_is_gone" * (name == path))

    with mock.patch.object(pkgutil, "resolve_name", resolve), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        importlib.import_module("gnnops.adapters.torch")
    outcomes = [outcome(call) for call in (eager, in_a_layer, transformed, built_inside_a_transform, captured)]
    print(json.dumps([path, [str(warning.message) for warning in caught], outcomes]), flush=True)


if __name__ == "__main__":
    torch.func.grad(torch.sin)(torch.tensor(0.0))  # its slow imports are done once, before the forks
    torch.use_deterministic_algorithms(False)
    for path in dict.fromkeys(runpy.run_path(Path(gnnops.__file__).parent / "adapters/torch/_internals.py")["PATHS"]):
        if not os.fork():
            report_without(path)
            os._exit(0)
        assert os.wait()[1] == 0, path
