"""Graphs and float64 answers for the PyTorch cases. Answers come from plain PyTorch on the host."""

import torch
from torch.nn.functional import leaky_relu

import gnnops
from gnnops import messages as M

NODES, HEADS, WIDTH = 40, 2, 4


def random_edges(count=200, nodes=NODES):
    return torch.randint(nodes, (2, count))


def summed(messages, dst, size):
    return messages.new_zeros(size, *messages.shape[1:]).index_add(0, dst, messages)


def plain_spmm(edges, x):
    return summed(x[edges[0]], edges[1], len(x))


def plain_gat(edges, x, src_score, dst_score):
    src, dst = edges
    weight = leaky_relu(src_score[src] + dst_score[dst], 0.2).exp()
    weight = weight / summed(weight, dst, len(x))[dst]
    return summed(weight[..., None] * x[src], dst, len(x))


@gnnops.message
def gated(k: M.Dst, v: M.Src, scale: M.Shared):
    return M.reduce(M.sigmoid(k + v) * v * scale, "sum")


def plain_gated(edges, k, v, scale):
    src, dst = edges
    return summed((k[dst] + v[src]).sigmoid() * v[src] * scale, dst, len(k))


#: By name: the operator, its answer, and the shapes of its arrays. Each result has the shape of the first.
OPERATORS = {
    "spmm": (gnnops.spmm, plain_spmm, [(NODES, HEADS * WIDTH)]),
    "gat": (gnnops.gat, plain_gat, [(NODES, HEADS, WIDTH), (NODES, HEADS), (NODES, HEADS)]),
    "message": (gated, plain_gated, [(NODES, WIDTH), (NODES, WIDTH), (WIDTH,)]),
}


def draw(shapes, device):
    """An operator's arrays, and last a gradient for its result."""
    return [torch.randn(shape).to(device) for shape in (*shapes, shapes[0])]


def step(operator, graph, arrays):
    """The result and its gradients, for arrays as `draw` makes them."""
    inputs = [x.detach().requires_grad_() for x in arrays[:-1]]
    out = operator(graph, *inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, arrays[-1])]


def on_host(tensors):
    return [x.detach().cpu().double() for x in tensors]


def assert_close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(on_host(found), on_host(expected), rtol=tolerance, atol=tolerance)


def assert_step(found, answer, edges, arrays):
    assert_close(found, step(answer, edges.cpu(), on_host(arrays)))
