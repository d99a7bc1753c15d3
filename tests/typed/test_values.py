"""`rgcn` and `segment_matmul` against float64, beyond the one call of each that tests/operators makes."""

import tracemalloc

import numpy as np
import pytest

import gnnops
from gnnops import Graph
from gnnops._verify import graphs
from gnnops._verify.cases import case, dst, edge, rgcn
from gnnops._verify.trial import Trial
from tests.operators.tools import check, floats, graph, same

OPTIONS = (
    rgcn(reduce="sum"),
    rgcn(reduce="max", edge_weight=edge()),
    rgcn(matrix=(4, 4, 4)).but(weighted=True),
    rgcn(edge_weight=edge()).but(dtype="float16", score_type="float32"),
    case("segment_matmul", x=edge(16), weight=dst(4, 4, 4)),
)
SHAPES = ("no edges", "no sources", "only dropped edges", "more sources", "more targets", "medium with dropped edges")


@pytest.mark.parametrize("call", OPTIONS, ids=str)
def test_options(backend, call):
    check(Trial(call, graphs.standard()[name], backend) for name in SHAPES)


@pytest.mark.parametrize("matrix", [(3, 7), (2, 1, 5), (0, 3), (3, 0)], ids=str)
def test_shapes_of_matrices(reference_backend, matrix):
    check([Trial(rgcn(matrix=matrix), graphs.standard()["small"], reference_backend)])


class Lopsided(graphs.ExampleGraph):
    """Type 0 has most edges. Each other has one, but for the last ten, which have none."""

    def types(self, count):
        return np.maximum(count - 11 - np.random.default_rng(0).permutation(self.num_edges), 0)


def test_one_huge_relation_beside_a_thousand_tiny_ones(backend):
    edges = graphs.random("lopsided", 9000, 8000, 12_000)
    check([Trial(rgcn(1011, edge_weight=edge()), Lopsided(**vars(edges)), backend)], tangents=False)


def plan_of(typed):
    return typed._types.slots[typed._structure.flipped][False].plan


def test_each_relation_is_paired_by_its_cheaper_end(reference_backend):
    leaves, hub = np.arange(1, 101), np.zeros(100, int)
    stars = Graph(np.r_[leaves, hub], np.r_[hub, leaves]).with_types(np.repeat([0, 1], 100))
    x, weight = np.arange(1.0, 102)[:, None], np.array([[[2.0]], [[3.0]]])
    assert gnnops.rgcn(stars, x, weight).ravel().tolist() == pytest.approx([51.5 * 2, *[3] * 100])
    assert gnnops.rgcn(stars.T, x, weight).ravel().tolist() == pytest.approx([51.5 * 3, *[2] * 100])
    assert plan_of(stars).tiles.num_rows == plan_of(stars.T).tiles.num_rows == 2


def test_related_graphs_share_the_plan(reference_backend):
    typed, x, weight = Graph([0, 1], [1, 1]).with_types([0, 0]), np.array([[1.0], [10]]), np.ones((1, 1, 1))
    gnnops.rgcn(typed, x, weight)
    plan = plan_of(typed)
    for other, expected in ((typed.with_weight([2, 4]), 21), (typed.clustered(), 5.5), (typed.T.T, 5.5)):
        assert gnnops.rgcn(other, x, weight).tolist() == [[0], [expected]]
        assert plan_of(other) is plan


def test_nothing_grows_with_nodes_times_relations(reference_backend):
    count = 100_000  # a byte for each node and relation would be 10 GB
    typed = Graph([0, 5, count - 1], [1, 1, 2]).with_types([0, 7, count - 1])
    x, weight = np.ones((count, 1)), np.arange(count, dtype=float).reshape(count, 1, 1)
    tracemalloc.start()
    try:
        out, pullback = gnnops.vjp(gnnops.rgcn, typed, x, weight)
        pullback(out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert out[:3].tolist() == [[0], [7], [count - 1]] and peak < 500 * count


def test_an_unused_matrix_has_no_effect(backend):
    typed = graph(backend, "0>1 1>1").with_types([0, 2])
    weight = floats(backend, [2, np.nan, 3], 1, 1)
    out, pullback = gnnops.vjp(gnnops.rgcn, typed, floats(backend, [1, 10], 1), weight)
    same(backend, out, [0, 32])
    x_gradient, weight_gradient = pullback(floats(backend, [1, 1], 1))
    same(backend, x_gradient, [2, 3])
    same(backend, weight_gradient, [1, 0, 10])


def test_no_types_and_no_runs(backend):
    x, none = floats(backend, [1, 2], 1), backend.put(np.zeros((0, 1, 3), np.float32))
    same(backend, gnnops.rgcn(graph(backend, "", 2).with_types([]), x, none), np.zeros((2, 3)))
    assert gnnops.segment_matmul(x[:0], backend.put([0]), none).shape == (0, 3)


def test_rows_outside_an_unchecked_indptr_give_zero(backend):
    x, weight = floats(backend, [1, 2, 3, 4], 1), floats(backend, [10, 100], 1, 1)
    same(backend, gnnops.segment_matmul(x, backend.put([1, 2, 3]), weight, validate=False), [0, 20, 300, 0])
    same(backend, gnnops.segment_matmul(x, backend.put([-5, 1, 2**40]), weight, validate=False), [10, 200, 300, 400])


X, WEIGHT, PLAIN = np.ones((2, 4), np.float32), np.ones((3, 4, 5), np.float32), Graph([0, 1], [1, 1])
TYPED = PLAIN.with_types([0, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gnnops.rgcn(PLAIN, X, WEIGHT), r"graph has no edge types, which rgcn reads; expected .*with_types"),
        (lambda: gnnops.rgcn(TYPED, X, WEIGHT[:2]), r"weight has shape \(2, 4, 5\); expected \[num_types, .*\[3, 4, "),
        (lambda: gnnops.rgcn(TYPED, X, WEIGHT[:, 0]), r"weight has shape \(3, 5\)"),
        (lambda: gnnops.rgcn(TYPED, X, WEIGHT[:, :, :, None]), "weight has 4 blocks of 5 rows; expected 4 in all"),
        (lambda: gnnops.rgcn(TYPED, X[0], WEIGHT), r"x has shape \(4,\); expected \[num_src, width\]"),
        (lambda: gnnops.rgcn(TYPED, X, WEIGHT.astype(float)), "weight has type float64; expected float32, like x"),
        (lambda: gnnops.rgcn(TYPED, X, None), "weight is None"),
        (lambda: gnnops.rgcn(TYPED, X, WEIGHT, X[0]), r"edge_weight has shape \(4,\); expected \[num_edges\] = \[2\]"),
        (lambda: gnnops.rgcn(TYPED, X, WEIGHT, reduce="add"), "reduce is 'add'"),
        (lambda: gnnops.segment_matmul(X, [0, 2], WEIGHT), r"expected \[len\(indptr\) - 1, .*\[1, 4, any\]"),
        (lambda: gnnops.segment_matmul(X, [0, 1, 1, 3], WEIGHT), "indptr does not cover the entries"),
        (lambda: gnnops.segment_matmul(X, [0, 2, 1, 2], WEIGHT), "indptr decreases"),
        (lambda: gnnops.segment_matmul(X, [0.0, 1, 1, 2], WEIGHT), "indptr has type float64"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
