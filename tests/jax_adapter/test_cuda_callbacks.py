"""The callbacks' CUDA side, on the emulator. XLA cannot use emulated memory, so the test plays its part."""

import types

import numpy as np
import pytest

import gnnops
from gnnops._graph.structure import Sizes
from gnnops._operators.attention import Attention
from gnnops._operators.reduce import Reduce
from gnnops.adapters.jax import _buffers
from tests import emulator
from tests.jax_adapter.plain import HEADS, NODES, WIDTH, assert_close

STREAM, EDGES = 0x5150, 2500


@pytest.mark.parametrize("gas", [False, True])
def test_launches_use_xla_s_buffers_and_stream(emulated_backend, monkeypatch, gas):
    cupy = emulator.cupy

    def buffer_callback(callback, results):
        def call(*operands):
            outputs = [cupy.empty(result.shape, result.dtype) for result in results]
            with emulator.record() as log:
                callback(types.SimpleNamespace(stream=STREAM), outputs, *operands)
            assert (log.streams, log.host_waits, log.allocations) == ({STREAM}, [], [])
            return outputs

        return call

    monkeypatch.setattr(_buffers, "buffer_callback", buffer_callback)
    rng, sizes = np.random.default_rng(0), Sizes(NODES, NODES, EDGES, gas)
    src, dst = rng.integers(NODES, size=(2, EDGES), dtype=np.int32)
    src[:3] = dst[:3] = -1
    dst[100:] = NODES - 1  # padding: a row long enough to be split, which takes scratch
    x, score = (rng.normal(size=(NODES, HEADS, *tail)).astype(np.float32) for tail in ((WIDTH,), ()))
    graph = gnnops.Graph(src, dst, NODES, validate=False)

    parts = {"graph.src": cupy.asarray(src), "graph.dst": cupy.asarray(dst)}
    signature = _buffers.signature_of(Reduce("mean"), {"x": x})
    assert _buffers.sorted_parts_read("cuda:0", Reduce("mean"), signature, gas) == (set() if gas else {"graph.by_dst"})
    parts["graph.by_dst"] = _buffers.sort("cuda:0", sizes.layout("cuda:0", False), *parts.values())
    (mean,) = _buffers.run("cuda:0", Reduce("mean"), sizes, {**parts, "x": cupy.asarray(x)})
    assert_close(mean.get(), gnnops.spmm(graph, x.astype(np.float64), reduce="mean"))
    inputs = {name: cupy.asarray(array) for name, array in zip("qkv", (score, score, x))}
    out, _, attention = _buffers.run("cuda:0", Attention("gat", 0.2, attention=True), sizes, parts | inputs)
    expected = gnnops.gat(graph, x.astype(np.float64), score, score, return_attention=True)
    assert_close((out.get(), attention.get()), expected)
