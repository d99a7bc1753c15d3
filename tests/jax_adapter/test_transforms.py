"""Every operator under every transform, against `segment_sum` in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnops
from tests.jax_adapter.plain import CASES, NODES, assert_close, edges, in_float64, jit, loss

SRC, DST = edges()
GRAPH = gnnops.Graph(SRC, DST, NODES)


def gradient(f):
    return lambda xs: jax.grad(lambda xs: loss(f(*xs)))(xs)


def with_gradient(f):
    return lambda xs: (f(*xs), gradient(f)(xs))


def tangent(f):
    return lambda xs: jax.jvp(f, xs, jax.tree.map(jnp.cos, xs))


def stack(xs):
    return tuple(jnp.stack([x, jnp.cos(x)]) for x in xs)


def scanned(f):
    return lambda *xs: jax.lax.scan(lambda total, xs: (total + loss(f(*xs)), None), 0.0, stack(xs))[0]


def first_mapped(f):
    return lambda x, *xs: jax.vmap(lambda x: f(x, *xs), 1, 1)(jnp.stack([x, jnp.cos(x)], 1))


def branched(f):
    return lambda *xs: jax.lax.cond(xs[0].sum() < 1e9, lambda: loss(f(*xs)), lambda: xs[0].sum())


def together(*transforms):
    """One program for several transforms, since compiling takes most of a test's time."""
    return lambda f: lambda xs: [transform(f)(xs) for transform in transforms]


EACH = together(
    with_gradient,
    tangent,
    lambda f: lambda xs: jax.vmap(with_gradient(f))(stack(xs)),
    lambda f: with_gradient(scanned(jax.checkpoint(f))),
)
COMPOSED = {
    "grad of vmap": lambda f: with_gradient(first_mapped(f)),
    "vmap of vmap": lambda f: lambda xs: jax.vmap(with_gradient(first_mapped(f)))(stack(xs)),
    "grad of vmap of jit": lambda f: gradient(first_mapped(jax.jit(f))),
    "grad of cond": lambda f: gradient(branched(f)),
    "jvp of grad": lambda f: tangent(lambda *xs: gradient(f)(xs)),
    "grad of grad": lambda f: gradient(lambda *xs: gradient(f)(xs)),
    "grad of jvp": lambda f: gradient(lambda *xs: tangent(f)(xs)),
    "jacobians": lambda f: (
        lambda xs: [mode(lambda x: f(x, *xs[1:])[:2, 0])(xs[0]) for mode in (jax.jacfwd, jax.jacrev)]
    ),
    "transpose of vmap of linearize": lambda f: lambda xs: gradient(jax.vmap(jax.linearize(f, *xs)[1]))(stack(xs)),
}


def expected(case, transform, xs):
    return in_float64(transform(functools.partial(case.plain, SRC, DST)), xs)


@pytest.mark.parametrize("name", CASES)
def test_grad_jvp_vmap_scan_and_checkpoint(name):
    case = CASES[name]
    xs = case.arrays()
    assert_close(jit(EACH(functools.partial(case.ours, GRAPH)))(xs), expected(case, EACH, xs))


@pytest.mark.parametrize("transform", COMPOSED)
@pytest.mark.parametrize("name", ["spmm", "dropped_gat"])
def test_compositions(name, transform, reference_backend):
    """On the reference back end, since each number of folded heads would compile kernels of its own."""
    case, transform = CASES[name], COMPOSED[transform]
    xs = case.arrays()
    found = jit(lambda src, dst, xs: transform(functools.partial(case.ours, gnnops.Graph(src, dst, NODES)))(xs))
    assert_close(found(SRC, DST, xs), expected(case, transform, xs), 1e-3)


@pytest.mark.parametrize("name", ["max", "gat"])
def test_without_jit(name):
    case = CASES[name]
    xs, transform = case.arrays(), together(with_gradient, tangent, lambda f: lambda xs: first_mapped(f)(*xs))
    found = transform(functools.partial(case.ours, gnnops.Graph(jnp.asarray(SRC), jnp.asarray(DST), NODES)))(xs)
    assert all(isinstance(y, jax.Array) for y in jax.tree.leaves(found))
    assert_close(found, expected(case, transform, xs))


@pytest.mark.parametrize("moving", range(3))
def test_attention_by_one_argument(moving):
    case = CASES["gat"]
    xs = case.arrays()

    def transform(f):
        def at(xs):
            one = lambda x: f(*xs[:moving], x, *xs[moving + 1 :])  # noqa: E731
            return together(gradient, tangent)(one)((xs[moving],))

        return at

    assert_close(jit(transform(functools.partial(case.ours, GRAPH)))(xs), expected(case, transform, xs))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float16", 2e-2), ("bfloat16", 1e-1)])
@pytest.mark.parametrize("name", ["spmm", "dropped_gat"])
def test_float_types(name, dtype, tolerance):
    case, transform = CASES[name], together(with_gradient, tangent)
    with jax.enable_x64(dtype == "float64"):
        xs = case.arrays(dtype=jnp.dtype(dtype))
        found = jit(transform(functools.partial(case.ours, GRAPH)))(xs)
    assert {y.dtype.name for y in jax.tree.leaves(found)} == {dtype}
    assert_close(found, expected(case, transform, xs), tolerance)


def test_a_linear_solver_transposes_spmm():
    (x,) = CASES["mean"].arrays()

    def diffuse(mean):
        def solve(x):
            return jax.scipy.sparse.linalg.bicgstab(lambda y: y - 0.3 * mean(y), x, tol=1e-7)[0]

        return with_gradient(solve)

    found = jit(diffuse(lambda y: gnnops.spmm(GRAPH, y, reduce="mean")))((x,))
    assert_close(found, expected(CASES["mean"], diffuse, (x,)))
    with pytest.raises(TypeError, match="expected a sum or a mean"):
        jax.linear_transpose(lambda y: gnnops.spmm(GRAPH, y, reduce="max"), x)(x)


def test_the_core_s_own_vjp_and_jvp_take_tracers():
    case = CASES["gat"]
    xs = case.arrays()

    def ours(xs):
        out, pullback = gnnops.vjp(gnnops.gat, GRAPH, *xs)
        return [pullback(jnp.cos(out)), gnnops.jvp(gnnops.gat, (GRAPH, *xs), (None, *map(jnp.cos, xs)))]

    assert_close(jit(ours)(xs), expected(case, together(gradient, tangent), xs))


def test_winning_edges_under_grad_and_vmap():
    index, values = np.array([0, 0, 0, 2]), jnp.array([[4.0, 4, 1, 9], [1, 2, 2, -1]])

    def top(values):
        out, arg = gnnops.scatter(values, index, 3, reduce="max", return_arg=True)
        return out.sum(), arg

    grads, arg = jit(jax.vmap(jax.grad(top, has_aux=True)))(values)
    assert arg.tolist() == [[0, -1, 3], [1, -1, 3]]
    assert grads.tolist() == [[1, 0, 0, 1], [0, 1, 0, 1]]
