"""The operators written with `jax.ops.segment_sum`, and the cases that compare gnnops with them."""

import dataclasses
from collections.abc import Callable

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_max, segment_sum

import gnnops

NODES, EDGES, HEADS, WIDTH = 11, 37, 2, 4


def edges(seed=0):
    """With a loop and a duplicate, and a last node that receives nothing."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(NODES, size=EDGES), rng.integers(NODES - 1, size=EDGES)
    src[0], src[2], dst[2] = dst[0], src[1], dst[1]
    return src.astype(np.int32), dst.astype(np.int32)


def _spread(w, like):
    return w.reshape(w.shape + (1,) * (like.ndim - w.ndim))


def reduce(messages, dst, how="sum"):
    count = _spread(segment_sum(jnp.ones(len(dst), messages.dtype), dst, NODES), messages)
    if how in ("max", "min"):
        sign = 1 if how == "max" else -1
        return jnp.where(count > 0, sign * segment_max(sign * messages, dst, NODES), 0)
    return segment_sum(messages, dst, NODES) / (jnp.maximum(count, 1) if how == "mean" else 1)


def softmax(scores, dst):
    weights = jnp.exp(scores - segment_max(jax.lax.stop_gradient(scores), dst, NODES)[dst])
    return weights / segment_sum(weights, dst, NODES)[dst]


def attend(scores, messages, dst, factor=1):
    attention = softmax(scores, dst)
    return segment_sum((attention * factor)[..., None] * messages, dst, NODES), attention


def leaky(z):
    return jnp.where(z > 0, z, 0.2 * z)


def gat(src, dst, x, a, b, factor=1):
    return attend(leaky(a[src] + b[dst]), x[src], dst, factor)[0]


def looped_gat(src, dst, x, a, b, e):
    masked = jnp.concatenate([src == dst, jnp.zeros(NODES, bool)])
    src, dst = (jnp.concatenate([end, jnp.arange(NODES)]) for end in (src, dst))
    scores = leaky(a[src] + b[dst] + jnp.pad(e, ((0, NODES), (0, 0))))
    return attend(jnp.where(masked[:, None], -1e9, scores), x[src], dst)


def gcn(src, dst, x, w=None):
    w = jnp.ones(len(src), x.dtype) if w is None else w**2
    loop = segment_sum((src == dst).astype(x.dtype), dst, NODES) == 0
    scale = (segment_sum(w, dst, NODES) + loop) ** -0.5
    return reduce(_spread(scale[src] * w * scale[dst], x) * x[src], dst) + _spread(loop * scale**2, x) * x


def kept_attention():
    """The factors that NumPy arrays get from seed 5, seen on a graph where each edge has a row to itself."""
    alone = gnnops.Graph(np.arange(EDGES), np.arange(EDGES))
    ones = np.ones(EX, np.float32)
    return gnnops.gat(alone, ones, ones[..., 0], ones[..., 0], dropout=0.5, seed=5)[..., 0]


@dataclasses.dataclass
class Case:
    shapes: tuple
    #: Takes a graph and the arrays.
    ours: Callable
    #: Takes sources, targets and the arrays.
    plain: Callable

    def arrays(self, seed=0, lead=(), dtype=np.float32):
        rng = np.random.default_rng(seed)
        return tuple(jnp.asarray(rng.normal(size=lead + shape).astype(dtype)) for shape in self.shapes)


X, S, N = (NODES, HEADS, WIDTH), (NODES, HEADS), (NODES,)
EX, ES, E = (EDGES, HEADS, WIDTH), (EDGES, HEADS), (EDGES,)
POINTER = np.array([0, 3, 3, 4, 9, 10, 20, 21, 30, 31, 36, 37])
RUNS = np.repeat(np.arange(NODES), np.diff(POINTER))

CASES = {
    "spmm": Case(
        (X, E, N),
        lambda g, x, w, own: gnnops.spmm(g, x, w, self_weight=own),
        lambda s, d, x, w, own: reduce(_spread(w, x) * x[s], d) + _spread(own, x) * x,
    ),
    "mean": Case((X,), lambda g, x: gnnops.spmm(g, x, reduce="mean"), lambda s, d, x: reduce(x[s], d, "mean")),
    "max": Case(
        (X, ES),
        lambda g, x, w: gnnops.spmm(g, x, w, reduce="max"),
        lambda s, d, x, w: reduce(w[..., None] * x[s], d, "max"),
    ),
    "aggregate": Case(
        (X, EX),
        lambda g, x, e: gnnops.aggregate(g, x, e, activation="relu"),
        lambda s, d, x, e: reduce(jax.nn.relu(x[s] + e), d),
    ),
    "sddmm": Case((X, X), gnnops.sddmm, lambda s, d, a, b: (a[s] * b[d]).sum(-1)),
    "edge_softmax": Case((ES,), gnnops.edge_softmax, lambda s, d, z: softmax(z, d)),
    "gcn": Case((X,), gnnops.gcn, gcn),
    "weighted_gcn": Case((X, E), lambda g, x, w: gnnops.gcn(g, x, w**2), gcn),
    "gat": Case((X, S, S), gnnops.gat, gat),
    "dropped_gat": Case(
        (X, S, S),
        lambda g, x, a, b: gnnops.gat(g, x, a, b, dropout=0.5, seed=jax.random.key(5)),
        lambda s, d, x, a, b: gat(s, d, x, a, b, kept_attention()),
    ),
    "looped_gat": Case(
        (X, S, S, ES),
        lambda g, x, a, b, e: gnnops.gat(g, x, a, b, edge_score=e, self_loops=True, return_attention=True),
        looped_gat,
    ),
    "gatv2": Case(
        (X, X, (HEADS, WIDTH)),
        gnnops.gatv2,
        lambda s, d, a, b, att: attend((att * leaky(a[s] + b[d])).sum(-1), a[s], d)[0],
    ),
    "dot_attention": Case(
        (X, X, X, EX),
        lambda g, q, k, v, e: gnnops.dot_attention(g, q, k, v, edge_x=e),
        lambda s, d, q, k, v, e: attend((q[d] * (k[s] + e)).sum(-1) / WIDTH**0.5, v[s] + e, d)[0],
    ),
    "scatter": Case(
        (EX,), lambda g, e: gnnops.scatter(e, g.dst, NODES, reduce="min"), lambda s, d, e: reduce(e, d, "min")
    ),
    "logsumexp": Case(
        (ES,),
        lambda g, e: gnnops.scatter(e, RUNS - (RUNS > 0), NODES - 1, reduce="logsumexp"),
        lambda s, d, e: jnp.log(segment_sum(jnp.exp(e), RUNS - (RUNS > 0), NODES - 1)),
    ),
    "segment_reduce": Case(
        (EX,),
        lambda g, e: gnnops.segment_reduce(e, POINTER, reduce="mean"),
        lambda s, d, e: reduce(e, RUNS, "mean"),
    ),
    "dropout": Case(
        (X,),
        lambda g, x: gnnops.dropout(x, 0.5, seed=jax.random.key(5))[0],
        lambda s, d, x: x * gnnops.dropout(np.ones(X, np.float32), 0.5, seed=5)[0],
    ),
}


def loss(outputs):
    """A scalar whose gradient differs from entry to entry."""
    return sum(jnp.sin(y).sum() for y in jax.tree.leaves(outputs))


def jit(function):
    """`jax.jit` without the code generator's optimisations, which would take most of the tests' time."""
    quick = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):
        quick["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=quick)


def in_float64(function, *arguments):
    """`function` on float64 copies of the float arguments."""

    def widen(x):
        return np.asarray(x).astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else np.asarray(x)

    with jax.enable_x64():
        return jax.device_get(jit(function)(*jax.tree.map(widen, arguments)))


def assert_close(found, expected, tolerance=2e-4):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(
            np.asarray(ours).astype(np.float64), theirs, rtol=tolerance, atol=tolerance, equal_nan=False
        )


def equations(jaxpr):
    """Those of a jaxpr and of all the jaxprs inside it."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def launches(function, *arguments):
    """How many callbacks the compiled program holds."""
    return jit(function).lower(*arguments).compile().as_text().count('custom_call_target="xla_buffer_python')
