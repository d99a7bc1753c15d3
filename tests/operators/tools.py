"""Small helpers for tests that state their expected values."""

import numpy as np

import gnnops
from gnnops._verify.trial import Trial, parts


def graph(backend, edges, num_nodes=None, **options):
    """From text such as "0>2 1>2"."""
    pairs = np.array([pair.split(">") for pair in edges.split()], np.int64).reshape(-1, 2)
    return gnnops.Graph(backend.put(pairs[:, 0]), backend.put(pairs[:, 1]), num_nodes, **options)


def floats(backend, values, *tail):
    x = np.array(values, np.float32)
    return backend.put(x.reshape(len(x), *tail) if tail else x)


def same(backend, found, expected):
    """To six decimals, which is how the expected values are written."""
    found, expected = backend.get(found).astype(np.float64), np.array(expected, np.float64)
    assert found.size == expected.size and len(found) == len(expected)
    np.testing.assert_allclose(found.ravel(), expected.ravel(), rtol=1e-6, atol=1e-6)


def gradient(backend, name, op, *args, **kwargs):
    """Of the sum of the first result."""
    result, pullback = gnnops.vjp(op, *args, wrt=(name,), **kwargs)
    return pullback(backend.xp.ones_like(parts(result)[0]))[0]


def level_attention(backend, kind, g, x, **common):
    """An operator, its arguments and the name of its values, such that all scores are equal."""
    at_src, at_dst = (backend.put(np.zeros((count, 1, 1)), "float32") for count in (g.num_src, g.num_dst))
    x = x.reshape(g.num_src, 1, 1)
    op, values, arrays = {
        "gat": (gnnops.gat, "x", {"src_score": at_src[:, 0], "dst_score": at_dst[:, 0]}),
        "gatv2": (gnnops.gatv2, "src_x", {"dst_x": at_dst, "att": floats(backend, [[0]])}),
        "dot": (gnnops.dot_attention, "v", {"q": at_dst, "k": at_src}),
    }[kind]
    return op, {"graph": g, values: x, **arrays, **common}, values


def step(trial: Trial):
    """The results and all gradients of a trial's call, left on the device."""
    result, pullback = gnnops.vjp(trial.function, **trial.arrays, **trial.fixed)
    results = parts(result)
    return *results, *pullback(results[: len(trial.floats)])


def bits(backend, arrays):
    return [backend.get(x).tobytes() for x in arrays]


def check(trials, tangents=True):
    count = 0
    for count, trial in enumerate(trials, 1):  # noqa: B007
        trial.check_values()
        trial.check_gradients()
        if tangents:
            trial.check_tangents()
    assert count
