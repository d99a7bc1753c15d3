"""Compares a fused function with the function itself."""

import re

import jax
import jax.numpy as jnp
import numpy as np

from gnnops.adapters.jax import describe, fuse

NODES, EDGES, WIDTH = 13, 90, 12


def draw(*shape, seed=0):
    return jnp.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), "float32")


def ends(seed=0):
    """Node 3 receives nothing, node 5 sends nothing, and node 0 is a hub."""
    src, dst = np.random.default_rng(seed).integers(0, NODES, (2, EDGES), dtype="int32")
    return jnp.asarray(np.where(src == 5, 0, src)), jnp.asarray(np.where(dst == 3, 0, dst))


def with_gradients(function):
    """The results, and the gradients of the first argument."""

    def run(x, *rest):
        y, pull = jax.vjp(lambda x: function(x, *rest), x)
        return y, pull(jax.tree.map(lambda y: jnp.cos(jnp.arange(y.size)).reshape(y.shape).astype(y.dtype), y))

    return run


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(
            a, b, rtol=1e-4, atol=1e-5 * np.abs(np.nan_to_num(b, posinf=0, neginf=0)).max(initial=1)
        )


def in_float64(function, *args):
    def cast(tree, old, new):
        return jax.tree.map(lambda x: np.asarray(x, new) if x.dtype == old else np.asarray(x), tree)

    with jax.enable_x64():
        return cast(jax.jit(function)(*cast(args, "float32", "float64")), "float64", "float32")


def kernels_in(function, *args):
    return str(jax.make_jaxpr(function)(*args)).count("gnnops_kernel")


def has_scatter(function, *args):
    """Apart from that into the two rows that indices out of range read."""
    return any(
        rows != "2" for rows in re.findall(r"\[(\d*)[\d,]*\]\S* = scatter", str(jax.make_jaxpr(function)(*args)))
    )


def check(function, *args, transform=with_gradients):
    """Every reduction is fused, and the answer is that of plain JAX in float64."""
    rows = describe(function, *args).rows
    assert rows and all(row.fused for row in rows), rows
    assert kernels_in(fuse(function), *args)
    assert_close(jax.jit(transform(fuse(function)))(*args), in_float64(transform(function), *args))
    return rows
