"""On a GPU, XLA keeps plain and weighted sums up to a far larger size than other messages."""

import jax
import jax.numpy as jnp
import pytest

from gnnops.adapters.jax import describe, fuse

pytestmark = pytest.mark.emulate
NODES, EDGES, WIDTH = 10, 100_000, 64
LAYERS = {
    "sum": lambda x, src, dst: jax.ops.segment_sum(x[src], dst, NODES),
    "weighted": lambda x, src, dst: jax.ops.segment_sum(x[src] * x[:, :1][dst], dst, NODES),
    "max": lambda x, src, dst: jax.ops.segment_max(x[src], dst, NODES),
    "product": lambda x, src, dst: jax.ops.segment_sum(x[src] * x[dst], dst, NODES),
    "tanh": lambda x, src, dst: jax.ops.segment_sum(jnp.tanh(x[src]), dst, NODES),
}


@pytest.mark.parametrize("name", LAYERS)
def test_only_sums_are_left_to_xla(jax_device, name):
    ends = jnp.zeros(EDGES, "int32")
    (row,) = describe(fuse(LAYERS[name]), jnp.ones((NODES, WIDTH)), ends, ends).rows
    assert row.fused == (name not in ("sum", "weighted"))


@pytest.mark.parametrize(
    ("message", "dtype", "least_edges"),
    [(lambda x: 2 * x, "float32", 420_000), (lambda x: 2 * x, "bfloat16", 27_000), (jnp.tanh, "float32", 27_000)],
)
def test_fuse_leaves_plain_sums_to_xla_for_longer(jax_device, message, dtype, least_edges):
    def layer(x, src, dst):
        return jax.ops.segment_sum(message(x[src]), dst, len(x))

    for count, is_fused in ((least_edges, True), (least_edges * 9 // 10, False)):
        ends = jnp.zeros(count, "int32")
        assert [row.fused for row in describe(fuse(layer), jnp.ones((10, 64), dtype), ends, ends).rows] == [is_fused]
