"""Functions along the axes of one edge's value, against PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from gnnops import messages as M
from gnnops._messages import define
from gnnops._verify import graphs
from tests.messages.support import compare, exact

EDGES = graphs.standard()["small"]
#: A message and the same in PyTorch, of a source's `[3, 20]`, an edge's `[3]` and a shared `[20, 20]`.
CASES = {
    "layer norm": (
        lambda x, r, w: M.layer_norm(x * r[:, None], w[0], w[1], 1e-3) + M.layer_norm(r)[:, None],
        lambda x, r, w: F.layer_norm(x * r[..., None], [20], w[0], w[1], 1e-3) + F.layer_norm(r, [3])[..., None],
    ),
    "softmax": (
        lambda x, r, w: M.softmax(x * 400 * r[0], axis=-1) + M.softmax(x + r[:, None], 0) * M.softmax(r, 0)[1],
        lambda x, r, w: (
            (x * 400 * r[:, :1, None]).softmax(-1) + (x + r[..., None]).softmax(1) * r.softmax(1)[:, 1:2, None]
        ),
    ),
    "cross": (
        lambda x, r, w: M.cross(x, r[:, None], axis=0) * M.cross(r, x[:, 0])[:, None],
        lambda x, r, w: torch.cross(x, r[..., None], dim=1) * torch.cross(r, x[..., 0], dim=1)[..., None],
    ),
    "einsum": (
        lambda x, r, w: M.einsum("ic,j,j,dc->id", x, r, r, w) + M.einsum("...c,i", x[0], r).T + M.einsum("ic->", x),
        lambda x, r, w: (
            torch.einsum("eic,ej,ej,dc->eid", x, r, r, w)
            + torch.einsum("ec,ei->eic", x[:, 0], r)
            + x.sum((1, 2), keepdim=True)
        ),
    ),
    "slices of a map": (
        lambda x, r, w: M.tanh(r @ w[:3] + w[4])[None, 5:12] * x[:, :7],
        lambda x, r, w: (r @ w[:3] + w[4]).tanh()[:, None, 5:12] * x[..., :7],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(backend, name):
    ours, theirs = CASES[name]
    op, graph = define(lambda *xs: M.reduce(ours(*xs), "sum"), [M.Src, M.Edge, M.Shared]), backend.graph(EDGES)
    rng, (src, dst) = np.random.default_rng(0), map(torch.tensor, (EDGES.src, EDGES.dst))
    inputs = [exact(rng, shape) for shape in ((EDGES.num_src, 3, 20), (EDGES.num_edges, 3), (20, 20))]

    def unfused(x, r, w):
        messages = theirs(x[src], r, w)
        return messages.new_zeros(EDGES.num_dst, *messages.shape[1:]).index_add(0, dst, messages)

    compare(backend, lambda *xs: op(graph, *xs), unfused, inputs, order=2 if backend.backend == "reference" else 1)


@pytest.mark.parametrize("subscripts", ["i->j", "ij->i", "i,i", "i1->i", "ii"])
def test_bad_subscripts(reference_backend, subscripts):
    with pytest.raises(ValueError, match="subscripts is"):
        define(lambda r: M.einsum(subscripts, r), [M.Edge])(
            reference_backend.graph(EDGES), np.ones((EDGES.num_edges, 3))
        )
