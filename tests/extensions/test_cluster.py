"""torch_cluster's functions, and the splines of pyg-lib."""

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from torch.testing import assert_close

from gnnops.adapters.torch import cluster
from gnnops.adapters.torch._extensions import pyg_lib

pytestmark = pytest.mark.usefixtures("default_torch_device")


def t(*values):
    return torch.tensor(values)


def test_layouts():
    x, y = t(0.0, 1, 3, 9)[:, None].expand(-1, 3), t(2.9, 8)[:, None].expand(-1, 3)
    assert cluster.knn(x, y, 2).tolist() == [[0, 0, 1, 1], [2, 1, 3, 2]]
    assert cluster.radius(x, y, 4.0, t(0, 0, 1, 1), t(0, 1)).tolist() == [[0, 1], [1, 3]]
    assert cluster.knn_graph(x, 1).tolist() == [[1, 0, 1, 2], [0, 1, 2, 3]]
    assert cluster.radius_graph(x, 2.0, flow="target_to_source").tolist() == [[0, 1], [1, 0]]
    assert cluster.nearest(y, x).tolist() == [2, 3]
    assert cluster.grid_cluster(t([0.0, 0], [5, 1], [1, 7]), t(2.0, 5)).tolist() == [0, 2, 3]


def test_the_default_cap_keeps_the_nearest_and_says_so_once(monkeypatch, recwarn):
    monkeypatch.setattr(cluster, "_has_warned", False)
    x = torch.arange(40.0)[:, None].expand(-1, 3)
    assert cluster.radius_graph(x[:33], 99.0).shape == (2, 33 * 32) and not recwarn
    cluster.radius_graph(x, 99.0, max_num_neighbors=8)
    assert not recwarn
    for _ in range(2):
        assert cluster.radius_graph(x, 99.0)[0, -32:].tolist() == list(range(7, 39))
    assert len(recwarn) == 1 and "nearest 32 are kept" in str(recwarn[0].message)


def test_fps():
    x, batch = torch.rand(107, 3), (torch.arange(107) >= 100) * 2
    assert cluster.fps(x, batch, 0.07, random_start=False)[[0, 7]].tolist() == [0, 100]
    starts = torch.stack([cluster.fps(x, ptr=[0, 100, 107], ratio=0.01) for _ in range(20)])
    assert (batch[starts] == t(0, 2)).all() and len(starts.unique()) > 10


def test_walks_follow_p_and_q():
    """From 0 to 1, a walk may return, go to their common neighbour 2, or go on to 3. Node 4 has no edges."""
    torch.manual_seed(0)
    row, col = t(0, 0, 1, 1, 1, 2, 2, 3), t(1, 2, 0, 2, 3, 0, 1, 1)
    walks, edges = cluster.random_walk(row, col, t(*[0] * 8000, 4), 2, 0.5, 4.0, return_edge_indices=True)
    assert walks[-1].tolist() == [4] * 3 and edges[-1].tolist() == [-1] * 2
    assert (col[edges[:-1]] == walks[:-1, 1:]).all()
    thirds = walks[walks[:, 1] == 1, 2]
    assert_close(thirds.bincount() / len(thirds), t(2, 0, 1, 0.25) / 3.25, atol=0.03, rtol=0)


def test_graclus_leaves_no_two_neighbours_alone():
    ends = torch.randint(60, (2, 90))
    row, col = torch.cat([ends, ends.flip(0)], 1)
    found = cluster.graclus_cluster(row, col, num_nodes=60)
    sizes, moved = found.bincount(minlength=60)[found], found != torch.arange(60)
    assert sizes.max() == 2 and not ((sizes[row] == 1) & (sizes[col] == 1) & (row != col)).any()
    assert torch.isin((found * 60 + torch.arange(60))[moved], row * 60 + col).all()
    assert cluster.graclus_cluster(t(0, 1, 1, 2, 2, 3), t(1, 0, 2, 1, 3, 2), t(5, 5, 1, 1, 5, 5)).tolist() == [
        0,
        0,
        2,
        2,
    ]


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines(degree):
    pseudo, x, weight = torch.rand(9, 2).double(), torch.rand(9, 2).double(), torch.rand(20, 2, 3).double()
    bell = BSpline.basis_element(np.arange(degree + 2), extrapolate=False)

    def values(place, count, size):
        """Of each spline along one axis. A closed axis wraps around."""
        unwrapped = np.nan_to_num(bell(place.cpu().numpy()[:, None] + degree - np.arange(count)))
        return torch.tensor(unwrapped @ np.eye(size)[np.arange(count) % size])

    dense = values(pseudo[:, 1] * 4, 4 + degree, 4)[:, :, None] * values(pseudo[:, 0] * (5 - degree), 5, 5)[:, None]
    found = pyg_lib.spline_weighting(x, weight, *pyg_lib.spline_basis(pseudo, t(5, 4), t(1, 0).byte(), degree))
    assert_close(found, torch.einsum("ek,ei,kio->eo", dense.flatten(1), x, weight))
