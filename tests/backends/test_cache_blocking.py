"""The cpu back end gathers wide rows of a dense graph slice by slice, from a compact copy."""

import numpy as np
import pytest
import scipy.sparse

import gnnops
from gnnops._backends import cpu
from gnnops._backends.cpu.tuning import staged_bytes
from gnnops._operators.reduce import Reduce
from gnnops.kernels_cu._variant import Problem


@pytest.mark.parametrize(
    ("nodes", "degree", "width", "want"),
    [
        (30_000, 200, 256, 256),
        (50_000, 200, 256, 128),
        (100_000, 120, 256, 64),
        (30_000, 200, 64, 128),
        (30_000, 15, 256, 0),  # too sparse to repay the copy
        (2_000, 200, 256, 0),  # fits as it is
        (100_000, 120, 16, 0),  # one slice already
        (2_000_000, 50, 256, 0),  # no slice would fit
    ],
)
def test_the_rule(nodes, degree, width, want):
    problem = Problem.of(Reduce(), (((1, width), "float32"), None, None, None, None))
    assert staged_bytes(problem, nodes, nodes * degree) == want


@pytest.mark.parametrize(("size", "dtype", "tolerance"), [(64, "float32", 1e-4), (256, "float16", 2e-3)])
def test_slices_change_no_bit(monkeypatch, size, dtype, tolerance):
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")
    rng = np.random.default_rng(0)
    src, dst = rng.integers(1500, size=9000), np.minimum(rng.integers(1000, size=9000), 499)  # 499 is a hub
    weight, x = rng.random(9000, np.float32), rng.random((1500, 171)).astype(dtype)
    graph = gnnops.Graph(src, dst, (1500, 500), weight=weight)
    whole = gnnops.spmm(graph, x)
    monkeypatch.setattr(cpu, "staged_bytes", lambda *sizes: size)
    sliced = gnnops.spmm(graph, x)
    np.testing.assert_array_equal(sliced, whole)
    matrix = scipy.sparse.coo_array((weight.astype(float), (dst, src)), (500, 1500))
    np.testing.assert_allclose(sliced, matrix @ x.astype(float), rtol=tolerance)
