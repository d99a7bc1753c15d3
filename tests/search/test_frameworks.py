"""Neighbour search on PyTorch's and JAX's arrays, and under their transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gnnops
from gnnops._verify import brute

POS, CELL = np.random.default_rng(0).random((20, 3), np.float32) * 2, np.eye(3, dtype=np.float32) * 2
BATCH = np.arange(20) % 2
EDGES = brute.edges(POS, 0.9, batch=BATCH, cell=CELL)
ENERGY = ((POS[EDGES[:, 0]] - POS[EDGES[:, 1]] + EDGES[:, 2:] @ CELL) ** 2).sum()
NEAREST = brute.edges(POS, most=3, nearest_first=True)[:, :2].T


def energy(pos, batch, cell, capacity=None):
    graph, shifts = gnnops.radius_graph(pos, 0.9, batch=batch, cell=cell, pbc=(True,) * 3, capacity=capacity)
    return ((pos[graph.src] - pos[graph.dst] + (shifts * 1.0) @ cell) ** 2).sum()  # a dropped edge adds 0


@pytest.mark.emulate
def test_torch(torch_device):
    pos, batch, cell = (torch.tensor(x, device=torch_device) for x in (POS, BATCH, CELL))
    assert energy(pos.requires_grad_(), batch, cell).item() == pytest.approx(ENERGY, rel=1e-5)
    assert torch.func.grad(energy)(pos, batch, cell).abs().sum() > 0
    assert gnnops.knn_graph(pos, 3).edge_index.tolist() == NEAREST.tolist()
    half = pos.detach().bfloat16()
    chosen = gnnops.farthest_points(half, 0.5, batch=batch)
    assert chosen.dtype == torch.int64 and chosen.tolist() == brute.farthest(half.float().cpu(), 0.5, BATCH).tolist()


def test_torch_transforms(torch_device):
    pos, batch, cell = (torch.tensor(x, device=torch_device) for x in (POS, BATCH, CELL))
    compiled = torch.compile(energy, backend="aot_eager", fullgraph=True)
    assert compiled(pos, batch, cell, 200).item() == pytest.approx(ENERGY, rel=1e-5)
    with pytest.raises(ValueError, match="capacity is 200"):
        compiled(pos * 0.01, batch, cell * 0.2, 200)
    assert torch.compile(energy, backend="eager")(pos, batch, cell).item() == pytest.approx(ENERGY, rel=1e-5)

    def nearest(pos):
        return gnnops.knn_graph(pos, 3).edge_index

    assert torch.compile(nearest, backend="aot_eager", fullgraph=True)(pos).tolist() == NEAREST.tolist()
    assert torch.vmap(nearest)(torch.stack([pos, pos * 2]))[1].tolist() == NEAREST.tolist()


@pytest.mark.emulate
def test_jax(jax_device):
    pos, cell = jnp.asarray(POS), jnp.asarray(CELL)
    value, gradient = jax.value_and_grad(energy)(pos, BATCH, cell)
    compiled = jax.jit(jax.value_and_grad(energy), static_argnums=3)(pos, jnp.asarray(BATCH), cell, 200)
    assert value == pytest.approx(ENERGY, rel=1e-5) and compiled[0] == pytest.approx(ENERGY, rel=1e-5)
    np.testing.assert_allclose(compiled[1], gradient, atol=1e-4)
    nearest = jax.jit(jax.vmap(lambda pos: gnnops.knn_graph(pos, 3).edge_index))(jnp.stack([pos, pos * 2]))
    np.testing.assert_array_equal(nearest[1], NEAREST)
    chosen = jax.jit(lambda pos: gnnops.farthest_points(pos, 0.5, batch=BATCH))(pos)
    np.testing.assert_array_equal(chosen, brute.farthest(POS, 0.5, BATCH))


def test_jit_needs_enough_capacity():
    compiled = jax.jit(energy, static_argnums=3)
    with pytest.raises(ValueError, match="capacity is None"):
        compiled(POS, BATCH, CELL)
    with pytest.raises(Exception, match="capacity is 5"):
        compiled(POS, BATCH, CELL, 5).block_until_ready()
