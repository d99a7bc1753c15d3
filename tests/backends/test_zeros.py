"""Products on the host that skip the zeros of their left side."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gnnops
from gnnops._backends.cpu import linear
from gnnops._verify import graphs
from tests.conftest import use_backend
from tests.messages.support import compare_function

pytestmark = pytest.mark.host_only
#: Several chunks of rows, and a last one that is not full.
ROWS = 333
#: Depths with whole and partial slabs; widths with a compact slab, several slabs, and a partial cell.
SHAPES = [(128, 128), (64, 64), (211, 150), (41, 129), (401, 41)]


def drawn(depth, width, density, rows=ROWS):
    """Features with this share of entries that are not 0, a matrix, a bias and a gradient."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, depth)) * (rng.random((rows, depth)) < density)
    others = (rng.normal(size=shape) for shape in ((depth, width), width, (rows, width)))
    return [array.astype(np.float32) for array in (x, *others)]


def mapped(bias, *pairs):
    out = np.full((len(pairs[0][0]), pairs[0][1].shape[1]), np.nan, np.float32)
    terms = [linear.term(x.ctypes.data, matrix.ctypes.data, *matrix.shape, 1) for x, matrix in pairs]
    linear.map_rows(terms, 0 if bias is None else bias.ctypes.data, out.ctypes.data, *out.shape)
    return out


def gradients(x, gradient):
    weight, bias = np.empty((gradient.shape[1], x.shape[1]), np.float32), np.empty(gradient.shape[1], np.float32)
    addresses = (array.ctypes.data for array in (gradient, weight, bias))
    linear.sum_products(x.ctypes.data, x.shape[1], *addresses, *gradient.shape)
    return weight, bias


def product(a, b):
    """In float64, and without a BLAS, which may skip zeros too."""
    with np.errstate(invalid="ignore"):
        return np.einsum("ik,kj->ij", a.astype(float), b.astype(float))


def assert_near(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("density", [0, 0.03, 0.4])
@pytest.mark.parametrize(("depth", "width"), SHAPES)
def test_values_and_gradients(depth, width, density):
    x, matrix, bias, gradient = drawn(depth, width, density)
    assert_near(mapped(None, (x, matrix)), product(x, matrix))
    assert_near(mapped(bias, (x, matrix), (x[::-1].copy(), matrix)), bias + product(x + x[::-1].astype(float), matrix))
    of_weight, of_bias = gradients(x, gradient)
    assert_near(of_weight, product(gradient.T, x))
    assert_near(of_bias, gradient.sum(0, float))


@pytest.mark.parametrize(("depth", "width"), SHAPES)
def test_a_row_has_the_same_bits_among_dense_rows(depth, width):
    x, matrix, bias, _ = drawn(depth, width, 0.03)
    among_dense = drawn(depth, width, 1)[0]
    among_dense[5::6] = x[5::6]
    np.testing.assert_array_equal(mapped(bias, (among_dense, matrix))[5::6], mapped(bias, (x, matrix))[5::6])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")
def test_the_same_holds_when_compiled_for_zen_2():
    """Its registers are those of AVX2, and g++ avoids some fused multiplications for it."""
    if not linear.is_fast():
        pytest.skip("the processor has no AVX2")
    program = f"import {__name__} as tests; tests.test_a_row_has_the_same_bits_among_dense_rows(64, 72)"
    settings = {**os.environ, "GNNOPS_CXXFLAGS": "-mavx2 -mfma -mtune=znver2"}
    subprocess.run([sys.executable, "-c", program], env=settings, cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize(("depth", "width"), SHAPES)
def test_zero_times_what_is_not_finite_is_nan(depth, width, value):
    x, matrix, _, gradient = drawn(depth, width, 0.03)
    x[7, 3] = matrix[-1, -1] = gradient[100, 0] = value
    assert_near(mapped(None, (x, matrix)), product(x, matrix))
    assert_near(gradients(x, gradient)[0], product(gradient.T, x))


def test_a_gradient_repeats_at_any_thread_count():
    x, _, _, gradient = drawn(128, 128, 0.55, rows=5000)
    found = []
    try:
        for threads in (1, 3):
            gnnops.set_num_threads(threads)
            found.append(gradients(x, gradient)[0])
    finally:
        gnnops.set_num_threads(None)
    np.testing.assert_array_equal(*found)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 skips zeros")
def test_the_sparse_cases_do_skip_zeros():
    """Only the order of a gradient's sum shows it. Rows 48 to 95 are a slab, in which the two ones are added first."""
    if not linear.is_fast():
        pytest.skip("the processor has no AVX2")
    x, gradient = np.zeros((96, 128), np.float32), np.ones((96, 128), np.float32)
    x[[0, 50, 60], 0] = 2**24, 1, 1
    assert gradients(x, gradient)[0][0, 0] == 2**24 + 2


@pytest.mark.parametrize("order", [1, 2])
def test_a_relu_network_on_tiles_of_edges(order):
    """The first matrix's gradient has the zeros on its right side, and the second's on both."""

    def network(M, e, w1, w2):
        return (M.reduce(M.relu(M.relu(e @ w1 * 0.2 - 1) @ w2 * 0.2), "sum"),)

    arguments = [("edge", (150,)), ("one", (150, 128)), ("one", (128, 129))]
    with use_backend("cpu") as device:
        compare_function(device, network, arguments, graphs.random("tiled", 50, 40, 500), "float32", order)
