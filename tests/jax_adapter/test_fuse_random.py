"""Random layers keep the promise of accuracy: a small multiple of plain JAX's own error, in the same types."""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ops import segment_max, segment_min, segment_sum

from gnnops.adapters.jax import fuse
from tests.jax_adapter.fusing import EDGES, NODES, ends, kernels_in, with_gradients

SEEDS = range(150) if os.environ.get("GNNOPS_SLOW_TESTS") else (2, 71)
WIDTH = 8


def heads(m):
    return m.reshape(len(m), 2, -1)


def attend(m, other, a, dst):
    scores = jnp.einsum("ehd,hd->eh", heads(other), a["w"][:2, :4])
    weights = jnp.exp(scores - segment_max(scores, dst, NODES)[dst])
    return (heads(m) * (weights / segment_sum(weights, dst, NODES)[dst])[..., None]).reshape(m.shape)


#: Each takes two messages, the arrays and the targets, and gives a message.
STEPS = [
    lambda m, n, a, dst: m + n,
    lambda m, n, a, dst: m - n,
    lambda m, n, a, dst: m * jax.nn.sigmoid(n),
    lambda m, n, a, dst: m / (1 + n**2),
    lambda m, n, a, dst: jnp.where(a["e"] > 0, m, n),
    lambda m, n, a, dst: jax.nn.gelu(m) + a["w"][0],
    lambda m, n, a, dst: jax.nn.elu(m) * a["e"][:, :1],
    lambda m, n, a, dst: jnp.tanh(m @ a["w"]),
    lambda m, n, a, dst: jax.nn.silu(jnp.concatenate([m, n, a["e"]], 1) @ a["wide"]) @ a["narrow"],
    lambda m, n, a, dst: jnp.einsum("ehd,fhd->ef", heads(m), heads(a["w"])),
    lambda m, n, a, dst: jnp.einsum("eh,ehd->edh", n[:, :2], heads(m)).reshape(m.shape),
    lambda m, n, a, dst: m * jnp.sqrt(1 + (n * n).sum(1, keepdims=True)),
    lambda m, n, a, dst: jax.nn.softmax(m) * n,
    lambda m, n, a, dst: jnp.concatenate([jnp.split(m, 2, 1)[1], n[:, ::2]], 1),
    lambda m, n, a, dst: jnp.stack([m, n], 1).mean(1),
    lambda m, n, a, dst: jnp.cumsum(m, 1) + n,  # which has no fused form
    lambda m, n, a, dst: m - segment_sum(n, dst, NODES)[dst] / 8,
    attend,
]


def random_layer(seed):
    def layer(a, src, dst):
        choose = random.Random(seed)
        take = choose.choice([lambda x, i: x[i], lambda x, i: x.at[i].get(mode="fill", fill_value=1)])
        values = [take(a["x"], dst), take(a["x"], src)]
        for _ in range(choose.randint(1, 4)):
            values.append(choose.choice(STEPS)(values[-1], choose.choice(values[:-1]), a, dst))
        # Near ties may go either way, so an extreme is taken only of exact values.
        extreme = choose.choice([segment_max, segment_min])(values[1], dst, NODES)
        others = [[], [], [values[-1]], [segment_sum(values[-2], src, NODES)], [extreme.clip(-99, 99)]]
        return [segment_sum(values[-1], dst, NODES), *choose.choice(others)]

    return layer


@pytest.mark.filterwarnings("ignore:gnnops left")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_layer(seed, fused_at_any_size):
    rng, dtype = np.random.default_rng(seed), ["float32", "bfloat16", "float32", "float16"][seed % 4]
    shapes = {"x": (NODES, WIDTH), "e": (EDGES, WIDTH), "w": (WIDTH, WIDTH), "wide": (24, 40), "narrow": (40, WIDTH)}
    arrays = {name: rng.normal(size=shape) / (1 if name in "xe" else 4) for name, shape in shapes.items()}
    arrays["x"] += 1000 * (seed % 8 == 2)
    arrays = {name: x.astype(jnp.dtype(dtype)) for name, x in arrays.items()}
    src, dst = (np.where(rng.random(EDGES) < 0.1, rng.integers(-20, 20, EDGES), end) for end in ends(seed))
    dst = np.where(dst % NODES == 3, 0, dst)  # or a dropped edge would divide by the sum of no edges
    layer = random_layer(seed)

    plain, fused = (jax.jit(with_gradients(f))(arrays, src, dst) for f in (layer, fuse(layer)))
    # Messages that are returned, or that cumsum reads, are stored anyway.
    may_be_plain = len(plain[0]) == 2 or "cumsum" in str(jax.make_jaxpr(layer)(arrays, src, dst))
    assert kernels_in(fuse(layer), arrays, src, dst) or may_be_plain
    with jax.enable_x64():
        exact = jax.jit(with_gradients(layer))({name: x.astype("float64") for name, x in arrays.items()}, src, dst)
    for found, own, expected in zip(*map(jax.tree.leaves, (fused, plain, exact))):
        assert (found.shape, found.dtype) == (own.shape, own.dtype)
        found, own, expected = (np.asarray(x, "float64") for x in (found, own, expected))
        if np.isfinite(own).all():
            rounding = float(jnp.finfo(dtype).eps) * np.abs(expected).max()
            assert np.abs(found - expected).max() <= 4 * np.abs(own - expected).max() + 8 * rounding
