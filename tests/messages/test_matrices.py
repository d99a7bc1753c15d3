"""Small matrices, whose rows a kernel takes in loops."""

import numpy as np
import pytest

import gnnops
from gnnops import messages as M
from gnnops._backends import reference
from gnnops._compiler.schedule.fused import Fused
from gnnops._verify import graphs
from tests.messages.support import compare_function


def long_loop(M, x, e, w):
    return (M.reduce(x * (M.sin(e) @ w), "sum"),)


def uneven_rows(M, x, e, w):
    """The rows come out of order, with gaps, and one of them twice."""
    rows = M.concat([w[5:], w[:5:2], w[3:4], w[3:4]], 0)
    return (M.reduce(x * (e[:, None] * rows).sum(0), "sum"),)


def two_matrices(M, x, e, a, b):
    return (M.reduce(x * (e[:, None] * M.concat([a, b], 0)).sum(0), "sum"),)


def cut_rows(M, x, e, w):
    y = e @ w
    return M.reduce(x * M.tanh(y[:20]), "sum"), M.reduce(M.sin(y[20:]), "sum")


def outer_product(M, x, e):
    return (M.reduce(e[:, None] * x, "sum"),)


def after_the_sum(M, e, w):
    return ((M.tanh(M.reduce(e, "sum"))[:, None] * w).sum(0),)


CASES = {
    long_loop: [("src", (70,)), ("edge", (11,)), ("one", (11, 70))],
    uneven_rows: [("src", (10,)), ("edge", (9,)), ("one", (9, 10))],
    two_matrices: [("src", (10,)), ("edge", (9,)), ("one", (4, 10)), ("one", (5, 10))],
    cut_rows: [("src", (20,)), ("edge", (5,)), ("one", (5, 27))],
    outer_product: [("src", (10,)), ("edge", (5,))],
    after_the_sum: [("edge", (5,)), ("one", (5, 10))],
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_values_and_gradients(compiled_backend, function):
    compare_function(compiled_backend, function, CASES[function], graphs.standard()["small"], order=1)


def test_the_loops_do_not_grow_with_the_rows(reference_backend, monkeypatch):
    sources, schedule = [], reference.ReferenceLaunch.schedule

    def noted(launch, *args):
        if isinstance(launch.op, Fused):
            sources.append(launch.op.generated_source(launch.signature))
        return schedule(launch, *args)

    @gnnops.message
    def op(x: M.Src, e: M.Edge, w: M.Shared):
        return long_loop(M, x, e, w)

    def loops(rows):
        sources.clear()
        arrays = np.ones((1, 40)), np.ones((1, rows)), np.ones((rows, 40))
        results, pullback = gnnops.vjp(op, gnnops.Graph([0], [0]), *arrays)
        pullback(results)
        return ["".join(sources).count(name) for name in ("add_rows", "dot_rows", "add_outer", "store_rows")]

    monkeypatch.setattr(reference.ReferenceLaunch, "schedule", noted)
    few = loops(5)
    assert all(few) and loops(30) == few
