"""What the callbacks do on a GPU, from the emulator's record."""

import jax
import numpy as np
import pytest

import gnnops
from gnnops import messages as M
from tests import emulator
from tests.jax_adapter.plain import HEADS, NODES, WIDTH, assert_close, jit

EDGES = 2500


@pytest.mark.emulate
@pytest.mark.parametrize("strategy", ["gar", "gas"])
def test_launches_use_only_xla_s_buffers_and_stream(place, strategy):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(NODES, size=(2, EDGES), dtype=np.int32)
    src[:3] = dst[:3] = -1
    dst[100:] = NODES - 1  # padding: a row long enough to be split, which takes scratch
    x, score = (rng.normal(size=(NODES, HEADS, *tail)).astype(np.float32) for tail in ((WIDTH,), ()))

    def mean(src, dst, x, score):
        return gnnops.spmm(gnnops.Graph(src, dst, NODES, strategy=strategy, validate=False), x, reduce="mean")

    def attend(src, dst, x, score):
        graph = gnnops.Graph(src, dst, NODES, strategy=strategy, validate=False)
        return gnnops.gat(graph, x, score, score, return_attention=True)

    for function in (mean, attend):
        with emulator.record() as log:
            found = jax.block_until_ready(jit(function)(src, dst, x, score))
        assert_close(found, function(src, dst, x.astype(np.float64), score))
        if place == "emulated":
            assert log.launches and 0 not in log.streams and not log.host_waits and not log.allocations
            sorts = any(launch.name.startswith("sort") for launch in log.launches)
            assert sorts == (strategy == "gar") or function is attend


@gnnops.message
def mapped(x: M.Src, y: M.Dst, w: M.Shared):
    return M.reduce(M.tanh((x * y) @ w), "sum")


@pytest.mark.emulate
def test_a_message_with_a_wide_product_does_not_sort_a_prepared_graph_again(place):
    rng = np.random.default_rng(0)
    graph = gnnops.Graph(*jax.numpy.array(rng.integers(NODES, size=(2, 100))), NODES).prepare()
    x, w = (np.float32(rng.normal(size=(rows, 64))) for rows in (NODES, 64))
    with emulator.configure(runs_operators=False), emulator.record() as log:
        jax.block_until_ready(jit(jax.grad(lambda x, w: mapped(graph, x, x, w).sum(), (0, 1)))(x, w))
    assert not any(launch.name.startswith(("sort", "pack")) for launch in log.launches)
    assert place != "emulated" or any("matmul" in call.name for call in log.operations)
