"""Neighbour search gives the host's edges, in the host's order."""

import numpy as np
import pytest
import torch

import gnnops

CALLS = {
    "radius": lambda pos, batch, cell: gnnops.radius_graph(pos, 0.05, batch=batch).edge_index,
    "shifts": lambda pos, batch, cell: gnnops.radius_graph(pos, 0.1, max_neighbors=8, batch=batch, cell=cell)[1],
    "nearest": lambda pos, batch, cell: gnnops.knn_graph(pos, 5, batch=batch).edge_index,
    "features": lambda pos, batch, cell: gnnops.knn_graph(pos.reshape(-1, 30), 5, cosine=True).edge_index,
    "farthest": lambda pos, batch, cell: gnnops.farthest_points(pos, 0.05, batch=batch),
}


@pytest.mark.parametrize("name", CALLS)
def test_equals_the_host(torch_device, name):
    rng = np.random.default_rng(0)
    arrays = rng.random((3000, 3), np.float32), rng.integers(2, size=3000), np.tril(np.ones((3, 3)))
    found = CALLS[name](*(torch.tensor(x, device=torch_device) for x in arrays))
    np.testing.assert_array_equal(found.cpu(), CALLS[name](*arrays))
