"""Wide products for each edge, which a CPU runs tile by tile."""

import numpy as np
import pytest

import gnnops
from gnnops import messages as M
from gnnops._compiler.schedule import chunks
from gnnops._messages import define
from gnnops._verify import graphs
from tests.conftest import use_backend
from tests.messages.support import compare_function

#: Several parts of several tiles each, and a last tile that is not full.
EDGES = graphs.random("tiled", 50, 40, 2300, hubs=[300])
NONE = graphs.random("empty", 3, 3, 0)


@pytest.fixture
def cpu_backend():
    with use_backend("cpu") as device:
        yield device


def network(M, x, y, e, kind, w1, b1, w2):
    """A residual MLP whose result is both summed and returned. Each edge has two rows."""
    hidden = M.silu(M.concat([x * y, e], -1) @ w1 * 0.2 + b1 + kind)
    out = e + hidden @ w2 * 0.2
    return M.reduce(out, "sum"), out, M.reduce(hidden, "max")


ARGUMENTS = [("src", (2, 35)), ("dst", (35,)), ("edge", (2, 5)), (3, (35,))]
ARGUMENTS += [("one", (40, 35)), ("one", (35,)), ("one", (35, 5))]


@pytest.mark.parametrize("chunk_elements", [2**22, 70_000])
@pytest.mark.parametrize("edges", [EDGES, graphs.damaged(EDGES)], ids=["whole", "with dropped edges"])
def test_values_and_gradients(cpu_backend, edges, chunk_elements, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", chunk_elements)
    compare_function(cpu_backend, network, ARGUMENTS, edges, order=1)


def mapped(M, e, w):
    return (M.reduce(M.tanh(e @ w * 0.2), "mean"), e @ w)


@pytest.mark.parametrize(("dtype", "order"), [("float32", 2), ("bfloat16", 1)])
def test_other_types(cpu_backend, dtype, order):
    compare_function(cpu_backend, mapped, [("edge", (35,)), ("one", (35, 35))], EDGES, dtype, order)


def test_no_edges(cpu_backend):
    compare_function(
        cpu_backend, mapped, [("edge", (35,)), ("one", (35, 35))], graphs.random("", 3, 3, 0), "float32", 1
    )


def test_the_matrix_gradient_repeats_at_any_thread_count(cpu_backend):
    op, rng = define(lambda e, w: mapped(M, e, w), [M.Edge, M.Shared]), np.random.default_rng(0)
    arrays = [rng.normal(size=(rows, 35)).astype(np.float32) for rows in (EDGES.num_edges, 35)]
    before, found = gnnops.get_num_threads(), []
    try:
        for threads in (1, 3):
            gnnops.set_num_threads(threads)
            results, pullback = gnnops.vjp(op, cpu_backend.graph(EDGES), *arrays)
            found.append([x.tobytes() for x in (*results, *pullback(results))])
    finally:
        gnnops.set_num_threads(before)
    assert found[0] == found[1]
