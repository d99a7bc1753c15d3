"""`Graph`: its members, conversions, immutability and pickles."""

import contextlib
import copy
import importlib
import pickle
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import gnnops
from gnnops import Graph
from gnnops._backends.cpu import Cpu
from gnnops._verify import graphs
from tests import emulator
from tests.conftest import use_backend

from .tools import floats, graph, same

SHAPES = [
    *graphs.standard().values(),
    graphs.damaged(graphs.random("long", 70_000, 300, 20_000, hubs=[1500])),
    graphs.random("wide", 300, 70_000, 20_000),
    graphs.listed("repeats", [1] * 20_000, [0] * 20_000, 2),
]


def equal(backend, found, expected):
    np.testing.assert_array_equal(backend.get(found), expected, strict=True)


def check_members(backend, g, edges):
    src, dst = edges.ends
    assert (g.num_src, g.num_dst, g.num_edges) == (edges.num_src, edges.num_dst, edges.num_edges)
    assert g.device == backend.name
    equal(backend, g.src, src)
    equal(backend, g.dst, dst)
    for degree, sorted_form, rows, columns, count in (
        (g.in_degree, g.csr(), dst, src, edges.num_dst),
        (g.out_degree, g.csc(), src, dst, edges.num_src),
    ):
        counts, order = np.bincount(rows[rows >= 0], minlength=count), np.lexsort((columns, rows))
        equal(backend, degree, counts)
        equal(backend, sorted_form[0], np.concatenate([[0], counts.cumsum()]))
        kept = order[rows[order] >= 0]
        equal(backend, sorted_form[1][: len(kept)], columns[kept])
        equal(backend, sorted_form[2][: len(kept)], kept)
        assert sorted(backend.get(sorted_form[2])) == list(range(edges.num_edges))


@pytest.mark.parametrize("edges", SHAPES, ids=lambda edges: edges.name)
def test_members(backend, edges):
    g = backend.graph(edges)
    assert g.prepare() is g and g.weight is None
    check_members(backend, g, edges)
    check_members(backend, g.reverse(), graphs.ExampleGraph("", edges.dst, edges.src, edges.num_dst, edges.num_src))
    check_members(backend, backend.graph(edges, strategy="gas", validate=False), edges)
    if edges.num_edges < 10_000:
        check_members(backend, g.clustered(), edges)


@pytest.mark.parametrize("keys", ["dst src", "src dst", "dst", "src"])
@pytest.mark.parametrize("flaw", ["none", "last edge out of order", "dropped edges"])
def test_edges_that_come_sorted(compiled_backend, keys, flaw):
    edges = graphs.random("", 90, 70, 2000, hubs=[50])
    edges = graphs.damaged(edges) if flaw == "dropped edges" else edges
    order = np.lexsort([edges.ends[key == "dst"] for key in reversed(keys.split())])
    order = np.roll(order, -1) if flaw == "last edge out of order" else order
    edges = graphs.listed("", edges.src[order], edges.dst[order], 90, 70)
    check_members(compiled_backend, compiled_backend.graph(edges), edges)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_index_types(backend, dtype):
    top = min(np.iinfo(dtype).max, 40_000)  # where the type is narrow, the count does not fit it
    src, dst = backend.put([top, 0, 1], dtype), backend.put([0, top, 0], dtype)
    check_members(backend, Graph(src, dst), graphs.listed("", [top, 0, 1], [0, top, 0], top + 1))
    values = floats(backend, [1, 2, 4])
    same(backend, gnnops.scatter(values, dst)[:2], [5, 0])
    same(backend, gnnops.segment_reduce(values, backend.put([0, 1, 3], dtype)), [1, 6])
    with pytest.raises(ValueError, match="indptr decreases"):
        gnnops.segment_reduce(values, backend.put([0, 2, 1, 3], dtype))
    huge = backend.put([0, np.iinfo(dtype).max, 1], dtype)
    same(backend, gnnops.scatter(values, huge, 2, validate=False), [1, 4])
    with pytest.raises(ValueError, match=f"index holds {np.iinfo(dtype).max};"):
        gnnops.scatter(values, huge, 2)


def test_ends_of_different_types(backend):
    g = Graph(backend.put([0, 1], "uint8"), backend.put([300, 0], "int64"))
    check_members(backend, g, graphs.listed("", [0, 1], [300, 0], 301))


def test_layouts(backend):
    edges = graphs.listed("", [3, 0, 0], [0, 0, 1], 4, 3)
    edge_index = backend.put([edges.src, edges.dst])
    for g in (
        Graph.from_edge_index(edge_index, (4, 3)),
        Graph.from_edge_index(edge_index[::-1], (4, 3), flow="target_to_source"),
        Graph.from_csr(backend.put([0, 2, 3, 3]), edge_index[0], 4),
    ):
        check_members(backend, g, edges)
    g = Graph.from_csr(backend.put([0, 1, 1]), backend.put([1]), weight=floats(backend, [3]), strategy="gas")
    assert (g.num_src, g.strategy) == (2, "gas")
    same(backend, gnnops.spmm(g, floats(backend, [1, 2])), [6, 0])


def test_sparse_matrices(backend):
    sparse = scipy.sparse if backend.xp is np else importlib.import_module("cupyx.scipy.sparse")
    rng = np.random.default_rng(0)
    entries = rng.normal(size=30), (rng.integers(0, 5, 30), rng.integers(0, 7, 30))  # with duplicates
    matrix, x = scipy.sparse.coo_matrix(entries, (6, 8)), rng.normal(size=(8, 16))
    for given in (sparse.coo_matrix(matrix), sparse.csr_matrix(matrix)):
        g = Graph.from_scipy(given)
        np.testing.assert_allclose(backend.get(gnnops.spmm(g, backend.put(x))), matrix @ x, atol=1e-13)
        assert sparse.issparse(g.to_scipy())
        np.testing.assert_allclose(backend.get(g.to_scipy().toarray()), matrix.toarray(), atol=1e-13)
    dropped = graph(backend, "0>1 0>1 5>0", 2, validate=False)
    same(backend, dropped.to_scipy().toarray(), [[0, 0], [2, 0]])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("dtype", ["bool", "int64", "float32"])
def test_scipy_formats(reference_backend, form, dtype):
    dense, x = np.array([[0, 2, 0], [3, 0, 1]]).astype(dtype), np.array([1.0, 10, 100])
    g = Graph.from_scipy(getattr(scipy.sparse, f"{form}_array")(dense))
    np.testing.assert_array_equal(gnnops.spmm(g, x), dense @ x)


def test_batches(backend):
    first, empty = graph(backend, "0>1 1>2", weight=floats(backend, [2, 3])), graph(backend, "", 0)
    members = [empty, first, graph(backend, "", 2), graph(backend, "1>0 2>0 -1>1", 2, validate=False), empty]
    batch = Graph.batch(iter(members))
    check_members(backend, batch, graphs.listed("", [0, 1, 6, -1, -1], [1, 2, 5, -1, -1], 7))
    for g in (batch, batch.reverse().reverse(), pickle.loads(pickle.dumps(batch)), batch.clustered()):
        same(backend, g.node_ptr, [0, 0, 3, 5, 7, 7])
        same(backend, g.edge_ptr, [0, 0, 2, 2, 5, 5])
        out = gnnops.spmm(g, floats(backend, [1, 2, 3, 4, 5, 6, 7]))
        same(backend, out, [0, 2, 6, 0, 0, 7, 0])
        same(backend, gnnops.segment_reduce(out, g.node_ptr), [0, 8, 0, 7, 0])


def random_members():
    """Graphs of every kind that a batch can hold, among them one without edges and one without nodes."""
    rng = np.random.default_rng(0)
    sizes = (7, 30), (3, 0), (0, 0), (40, 500), (1, 2), (12, 60)
    members = [Graph(*rng.integers(max(nodes, 1), size=(2, edges)), nodes) for nodes, edges in sizes]
    return [members[0].reverse(), *members[1:], members[3].clustered().reverse(), members[5]]


@pytest.mark.parametrize(("prepared", "sorts"), [(("csr", "csc"), 0), (("csr",), 1), (("csc",), 1), ((), 2)])
def test_a_batch_sorts_only_what_its_members_have_not(prepared, sorts):
    with use_backend("cpu"):
        members = random_members()
        for member in members:
            for direction in prepared:
                getattr(member, direction)()
        with mock.patch.object(Cpu, "sort", autospec=True, side_effect=Cpu.sort) as sort:
            batch = Graph.batch(members).prepare()
        assert sort.call_count == sorts
        src = np.concatenate([member.src + first for member, first in zip(members, batch.node_ptr)])
        dst = np.concatenate([member.dst + first for member, first in zip(members, batch.node_ptr)])
        np.testing.assert_array_equal([batch.src, batch.dst], [src, dst])
        for (indptr, indices, ids), rows, columns in ((batch.csr(), dst, src), (batch.csc(), src, dst)):
            order = np.lexsort((columns, rows))
            np.testing.assert_array_equal(ids, order)
            np.testing.assert_array_equal(indices, columns[order])
            np.testing.assert_array_equal(indptr, np.searchsorted(rows[order], np.arange(batch.num_dst + 1)))


def test_nothing_handed_in_or_out_can_change_a_graph(backend):
    for index_type in ("int32", "int64"):
        src, dst = backend.put([0, 1, 0], index_type), backend.put([1, 2, 2], index_type)
        weight, x = floats(backend, [2, 3, 5]), floats(backend, [1, 10, 100])
        g = Graph(src, dst, weight=weight)
        batch, matrix, normalised = Graph.batch([g]), g.to_scipy(), backend.get(gnnops.gcn(g, x))
        members = [g.src, g.dst, g.weight, g.in_degree, g.out_degree, *g.csr(), *g.csc(), *gnnops.gcn_norm(g)]
        for array in (
            src,
            dst,
            weight,
            *members,
            batch.node_ptr,
            batch.edge_ptr,
            matrix.data,
            matrix.indices,
        ):
            with contextlib.suppress(ValueError):  # read-only will do
                array[...] = 0
        check_members(backend, g, graphs.listed("", [0, 1, 0], [1, 2, 2], 3))
        same(backend, gnnops.spmm(g, x), [0, 2, 35])
        same(backend, gnnops.gcn(g, x), normalised)
        same(backend, gnnops.spmm(g, x, *gnnops.gcn_norm(g)[:1], self_weight=gnnops.gcn_norm(g)[1]), normalised)
        same(backend, batch.node_ptr, [0, 3])
    for name in ("src", "weight", "num_dst", "num_edges", "device"):
        with pytest.raises(AttributeError):
            setattr(g, name, 1)


def test_weights_belong_to_one_graph(backend):
    g, x = graph(backend, "1>2 0>1", weight=floats(backend, [2, 3])), floats(backend, [1, 10, 100])
    other = g.with_weight(floats(backend, [5, 7]))
    for _ in range(2):
        same(backend, gnnops.spmm(g, x), [0, 3, 20])
        same(backend, gnnops.spmm(other, x), [0, 7, 50])
        same(backend, gnnops.spmm(g.reverse(), x), [30, 200, 0])
        same(backend, gnnops.spmm(g.with_weight(None), x), [0, 1, 10])
        same(backend, gnnops.gcn(g, x), [1, 4, 100 / 3 + 20 / 12**0.5])
        same(backend, gnnops.gcn(other, x, self_loops=False), [0, 0, 50 / 35**0.5])
        same(backend, gnnops.gcn(g.reverse(), x, self_loops=False), [30 / 6**0.5, 0, 0])
    same(backend, g.in_degree, [0, 1, 1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_copies_and_moves(backend, dtype):
    edges = graphs.damaged(graphs.standard()["more targets"])
    weight = backend.put(np.arange(edges.num_edges) / 7, dtype)
    g = backend.graph(edges, weight=weight, strategy="gas")
    moved = g.to("cpu")
    assert moved.device == "cpu" and isinstance(moved.src, np.ndarray)
    twice = pickle.loads(pickle.dumps(g.clustered().reverse())).reverse()
    for other in (pickle.loads(pickle.dumps(g)), twice, copy.copy(g), copy.deepcopy(g), moved.to(g.device)):
        check_members(backend, other, edges)
        equal(backend, other.weight, backend.get(weight))
        assert other.strategy == "gas"
    assert gnnops.gcn_norm(g, self_loops=False, degree="both")[0].dtype == np.float32


def test_lists_and_repr(reference_backend):
    assert repr(Graph([0, 1], [2, 2], weight=[1, 2])) == "Graph(num_nodes=3, num_edges=2, weighted, device='cpu')"
    assert repr(Graph([], [])) == "Graph(num_nodes=0, num_edges=0, device='cpu')"
    assert repr(Graph.from_edge_index([[0], [1]], [np.int8(1), 2])).startswith("Graph(num_nodes=(1, 2)")


def test_related_graphs_share_the_sort(emulated_backend):
    g = graph(emulated_backend, "0>1 1>2").prepare()
    with emulator.record() as log:
        g.reverse().prepare()
        g.with_weight(floats(emulated_backend, [1, 2])).prepare()
    assert not log.launches
