"""Runs plain gather and scatter code with and without `fuse`."""

from types import SimpleNamespace

import torch
from torch.testing import assert_close

from gnnops.adapters.torch import describe, fuse
from tests.layers.support import EDGES, NODES, edges, flatten, seeded

WIDTH = 8


def inputs(whole_numbers=False):
    """Node features `x` and `y`, edge features `e`, weights `w`, a matrix `m`, a vector `v`, and the indices.

    Whole numbers make ties, and put values exactly on the kinks of relu, abs and clamp.
    """
    generator = seeded(0)
    shapes = {"x": (NODES, WIDTH), "y": (NODES, WIDTH), "e": (EDGES, WIDTH), "w": (EDGES, 1)}
    shapes |= {"m": (WIDTH, WIDTH), "v": (WIDTH,), "big": (WIDTH, 1100)}
    leaves = {name: torch.randn(shape, generator=generator, dtype=torch.float64) for name, shape in shapes.items()}
    leaves = {name: (value.round() if whole_numbers else value).requires_grad_() for name, value in leaves.items()}
    src, dst = edges()
    return SimpleNamespace(**leaves, src=src, dst=dst, kind=torch.arange(EDGES) % 3)


def total(g, messages):
    return messages.new_zeros(NODES, *messages.shape[1:]).index_add_(0, g.dst, messages)


def reduced(g, messages, how, start=None, **options):
    start = messages.new_zeros(NODES, WIDTH) if start is None else start
    return start.scatter_reduce(0, g.dst.view(-1, 1).expand_as(messages), messages, how, **options)


def outcome(function, order=1, **options):
    g = inputs(**options)
    leaves = {name: value for name, value in vars(g).items() if value.requires_grad}
    torch.manual_seed(1)
    results = flatten(function(g))
    found = {"results": [result.detach().clone() for result in results]}
    generator = seeded(1)
    for step in range(order):
        loss = sum((result * torch.randn(result.shape, generator=generator)).sum() for result in results)
        if not loss.requires_grad:
            break
        results = torch.autograd.grad(
            loss, list(leaves.values()), create_graph=step + 1 < order, materialize_grads=True
        )
        found[f"gradients of order {step + 1}"] = dict(zip(leaves, results))
    return found


def assert_same(function, **options):
    """`fuse` changes neither the results of `function` nor their gradients."""
    assert_close(outcome(fuse(function), **options), outcome(function, **options), rtol=1e-9, atol=1e-9, equal_nan=True)


def report(function):
    (row,) = describe(fuse(function), inputs()).rows
    return row
