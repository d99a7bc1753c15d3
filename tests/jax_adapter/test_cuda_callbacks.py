"""What the callbacks do on a GPU, from the emulator's record."""

import jax
import numpy as np
import pytest

import gnnops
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
