"""Run by test_internals.py. Hides each private part of PyTorch in turn, and prints what comes of three calls."""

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
    outcomes = [outcome(call) for call in (eager, transformed, built_inside_a_transform)]
    print(json.dumps([path, [str(warning.message) for warning in caught], outcomes]), flush=True)


if __name__ == "__main__":
    torch.func.grad(torch.sin)(torch.tensor(0.0))  # its slow imports are done once, before the forks
    for path in dict.fromkeys(runpy.run_path(Path(gnnops.__file__).parent / "adapters/torch/_internals.py")["PATHS"]):
        if not os.fork():
            report_without(path)
            os._exit(0)
        assert os.wait()[1] == 0, path
