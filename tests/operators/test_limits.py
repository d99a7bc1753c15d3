"""Operands at the edge of what a kernel can hold, and graphs that die early."""

import gc

import numpy as np
import pytest

import gnnops
from gnnops._runtime import execute


@pytest.mark.parametrize("width", [1_200_000, 16_411])  # the second is prime
def test_a_dot_product_of_any_width(width):
    rng = np.random.default_rng(0)
    graph, x = gnnops.Graph([0, 1, 1], [1, 0, 1]), rng.standard_normal((2, width))
    want = (x[[0, 1, 1]] * x[[1, 0, 1]]).sum(1)
    np.testing.assert_allclose(gnnops.sddmm(graph, x, x), want, rtol=1e-10)
    _, pullback = gnnops.vjp(gnnops.spmm, graph, x, np.ones(3), wrt=("edge_weight",))
    np.testing.assert_allclose(pullback(x)[0], want, rtol=1e-10)


def test_attention_refuses_a_head_that_no_kernel_can_hold():
    x = np.zeros((2, 1, 2**14 + 1), np.float32)
    with pytest.raises(ValueError, match="q has heads of width 16385; expected at most 16384"):
        gnnops.dot_attention(gnnops.Graph([0], [1]), x, x, x)


def test_row_ordered_weights_outlive_a_graph_that_dies_during_the_call(monkeypatch):
    rng = np.random.default_rng(0)
    (src, dst), weight = rng.integers(50, size=(2, 5000)), rng.random(5000)
    graphs = [gnnops.Graph(src, dst, 50, weight=weight)]
    _, pullback = gnnops.vjp(gnnops.spmm, graphs[0], np.ones((50, 4)))
    schedule, litter = execute.PreparedLaunch._schedule, []

    def schedule_after_the_graph_has_died(*arguments):
        graphs.clear()
        gc.collect()
        litter.extend(np.full(5000, np.nan) for _ in range(20))  # lands on whatever was freed
        return schedule(*arguments)

    monkeypatch.setattr(execute.PreparedLaunch, "_schedule", schedule_after_the_graph_has_died)
    np.testing.assert_allclose(pullback(np.ones((50, 4)))[0][:, 0], np.bincount(src, weight, 50))
