"""The cpu back end gathers wide rows of a dense graph slice by slice, from a compact copy."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import gnnops
from gnnops._backends.cpu import launch
from gnnops._backends.cpu.tuning import staged_bytes, wide_tiles
from gnnops._backends.problem import Problem
from gnnops._operators.reduce import Reduce


def spmm(width, dtype="float32"):
    return Problem.of(Reduce(), (((1, width), dtype), None, None, None, None))


def staged(nodes, degree, width):
    return staged_bytes(spmm(width), nodes, nodes * degree)


def test_only_wide_rows_of_a_dense_graph_that_outgrows_the_cache_are_sliced():
    assert staged(50_000, 200, 256)
    assert not staged(50_000, 3, 256)  # too sparse to repay the copy
    assert not staged(500, 200, 256)  # fits as it is
    assert not staged(12_000, 200, 64)  # narrow slices cost more than so small an excess
    assert not staged(100_000, 200, 64)  # and the narrowest more than a large one
    assert staged(5000, 200, 128) and not staged(12_000, 200, 128)  # two slices pay only if one nearly fits the L2
    assert not staged(50_000, 200, 8)  # one slice already
    assert not staged(20_000_000, 50, 256)  # no slice would fit


def test_more_nodes_get_narrower_slices_of_whole_cache_lines():
    sizes = [staged(nodes, 200, 256) for nodes in (30_000, 50_000, 100_000)]
    assert sizes[0] > sizes[-1] and sizes == sorted(sizes, reverse=True)
    assert all(size and size % 64 == 0 for size in sizes)


def test_only_odd_narrow_rows_of_a_dense_graph_are_padded():
    assert [staged(1000, 200, width) for width in (1, 3, 7, 16, 41, 48, 63, 65)] == [0, 16, 32, 0, 192, 0, 256, 0]
    assert not staged(1000, 3, 41)
    assert not staged(1_000_000, 200, 7)  # the copy would outgrow its buffer


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize("width", [5, 29])
def test_padding_changes_no_bit(monkeypatch, width, dtype, tolerance):
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")
    rng = np.random.default_rng(0)
    src, dst = rng.integers(90, size=9000), np.minimum(rng.integers(180, size=9000), 89)
    x, own = rng.random((90, width)).astype(dtype), rng.random(90).astype(dtype)
    assert staged_bytes(spmm(width, dtype), 90, 9000) > x[0].nbytes
    padded = gnnops.spmm(gnnops.Graph(src, dst, 90), x, self_weight=own)
    monkeypatch.setattr(launch, "staged_bytes", lambda *sizes: 0)
    np.testing.assert_array_equal(gnnops.spmm(gnnops.Graph(src, dst, 90), x, self_weight=own), padded)
    matrix = scipy.sparse.coo_array((np.ones(9000), (dst, src)), (90, 90)) + np.diag(own.astype(float))
    np.testing.assert_allclose(padded, matrix @ x.astype(float), rtol=tolerance)


def test_threads_do_not_share_a_copy(monkeypatch):
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")
    rng = np.random.default_rng(0)
    graph = gnnops.Graph(*rng.integers(500, size=(2, 100_000)), 500).prepare()
    inputs = list(rng.random((40, 500, 29), np.float32))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(partial(gnnops.spmm, graph), inputs))
    np.testing.assert_array_equal(together, [gnnops.spmm(graph, x) for x in inputs])


def test_only_wide_rows_of_a_sparse_graph_get_wide_tiles():
    assert wide_tiles(spmm(128), 1000, 5000)
    assert not wide_tiles(spmm(64), 1000, 5000)
    assert not wide_tiles(spmm(128), 1000, 100_000)


@pytest.mark.parametrize(("size", "dtype", "tolerance"), [(64, "float32", 1e-4), (256, "float16", 2e-3)])
def test_slices_change_no_bit(monkeypatch, size, dtype, tolerance):
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")
    rng = np.random.default_rng(0)
    src, dst = rng.integers(1500, size=9000), np.minimum(rng.integers(1000, size=9000), 499)  # 499 is a hub
    weight, x = rng.random(9000, np.float32), rng.random((1500, 171)).astype(dtype)
    whole = gnnops.spmm(gnnops.Graph(src, dst, (1500, 500), weight=weight), x)
    rule = mock.Mock(return_value=size)
    monkeypatch.setattr(launch, "staged_bytes", rule)
    monkeypatch.setattr(launch, "wide_tiles", lambda *sizes: False)
    sliced = gnnops.spmm(gnnops.Graph(src, dst, (1500, 500), weight=weight), x)  # a graph keeps its choice
    assert rule.called
    np.testing.assert_array_equal(sliced, whole)
    matrix = scipy.sparse.coo_array((weight.astype(float), (dst, src)), (500, 1500))
    np.testing.assert_allclose(sliced, matrix @ x.astype(float), rtol=tolerance)


def test_a_split_row_adds_its_own_slices(monkeypatch):
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")
    rng, nodes = np.random.default_rng(0), 5000
    src, dst = rng.integers(nodes, size=(2, 40 * nodes))
    dst[:30_000] = 7
    x, own = rng.random((nodes, 128), np.float32), rng.random(nodes, np.float32)
    assert staged(nodes, 40, 128)
    got = gnnops.spmm(gnnops.Graph(src, dst, nodes), x, self_weight=own)
    matrix = scipy.sparse.coo_array((np.ones(len(src)), (dst, src)), (nodes, nodes))
    np.testing.assert_allclose(got, matrix @ x.astype(float) + own[:, None] * x, rtol=1e-5)
