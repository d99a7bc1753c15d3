"""Second derivatives and `torch.func`, against plain PyTorch in float64 on the host."""

import pytest
import torch

import gnnops
from tests.gpu.support import NODES, OPERATORS, assert_close, draw, on_host, random_edges


def second_derivatives(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    gradients = torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), inputs)


def tangent(function, inputs):
    return torch.func.jvp(function, tuple(inputs), tuple(x.cos() for x in inputs))


def mapped_gradient(function, inputs):
    gradient = torch.func.grad(lambda *x: function(*x).sin().sum())
    return [torch.func.vmap(gradient)(*(torch.stack([x, -x]) for x in inputs))]


@pytest.mark.parametrize("transform", [second_derivatives, tangent, mapped_gradient])
@pytest.mark.parametrize("name", OPERATORS)
def test_a_transform(torch_device, name, transform):
    torch.manual_seed(0)
    operator, answer, shapes = OPERATORS[name]
    edges, inputs = random_edges(), draw(shapes, torch_device)[:-1]
    graph = gnnops.Graph.from_edge_index(edges.to(torch_device), NODES)
    found = transform(lambda *x: operator(graph, *x), inputs)
    assert_close(found, transform(lambda *x: answer(edges, *x), on_host(inputs)), 1e-3)
