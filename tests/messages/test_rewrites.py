"""Each rewrite keeps the value, and has its effect."""

import numpy as np
import pytest

import gnnops
from gnnops import messages as M
from gnnops._bench.works.message_examples import EXAMPLES
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import reference, shapes
from gnnops._compiler.expr.leaves import STORED, read, slot_of
from gnnops._compiler.expr.nodes import transform, walk
from gnnops._compiler.expr.products import edge_matmul, matmul, store
from gnnops._compiler.expr.reductions import (
    max_of,
    softmax,
    squared_deviations_of,
    sum_of,
    top_of,
    total_of,
    weighted_sum_of,
)
from gnnops._compiler.rewrite import linear_maps, passes
from gnnops._compiler.rewrite import softmax as softmaxes
from gnnops._compiler.rewrite.pipeline import rewrite
from gnnops._operators.declarations import DST, EDGE, ONE, SRC
from gnnops._operators.kept_edges import KeptEdges
from gnnops._verify import graphs

X, Y, E, C = (
    read(0, SRC, STORED, (40,)),
    read(1, DST, STORED, (40,)),
    read(2, EDGE, STORED, (8,)),
    read(3, EDGE, STORED, ()),
)
W, JOINED, NARROW = (read(slot, ONE, STORED, (rows, 6)) for slot, rows in ((4, 40), (5, 88), (6, 8)))
BIAS = read(7, ONE, STORED, (6,))


def value(x):
    edges = graphs.standard()["more sources"]
    rows = edges.num_src, edges.num_dst, edges.num_edges, 0, 1
    leaves = [node for node in walk([x]) if node.op is read]
    inputs = {slot_of(z): np.random.default_rng(slot_of(z)).normal(size=(rows[z.rows], z.size)) for z in leaves}
    kept = KeptEdges(edges.src, edges.dst, np.arange(edges.num_edges), rows)
    return reference.evaluate([store(x, EDGE)], reference.EdgeValues(kept, inputs))[0]


def rewritten(x, *rules):
    """The nodes of the result, whose value is checked."""
    y = x
    for rule in rules:
        (y,) = rule([y]) if rule is passes.hoist else transform([y], rule)
    np.testing.assert_allclose(value(y), value(x), 1e-10, 1e-10)
    return walk([y])


def rows_of(nodes, op):
    return sorted(node.rows for node in nodes if node.op is op)


def test_equal_expressions_are_one():
    assert ops.sigmoid(ops.add(X, Y)) is ops.sigmoid(ops.add(X, Y))
    assert ops.mul(X, float("nan")) is ops.mul(X, float("nan")) and ops.mul(X, 0.0) is not ops.mul(X, -0.0)


@pytest.mark.parametrize(
    ("x", "products"),
    [
        (matmul(shapes.concat([X, Y, E], 0), JOINED), [SRC, DST, EDGE]),
        (matmul(shapes.reshape(shapes.concat([X, Y, E], 0), (1, 88)), JOINED), [SRC, DST, EDGE]),
        (matmul(ops.mul(X, C), W), [SRC]),
        (matmul(ops.sub(X, Y), W), [EDGE]),
        (matmul(ops.mul(ops.add(X, Y), C), W), [EDGE]),
        (matmul(ops.mul(X, Y), W), [EDGE]),
        (matmul(ops.add(X, C), W), [EDGE]),
    ],
)
def test_before_gather(x, products):
    assert rows_of(rewritten(x, linear_maps.before_gather), matmul) == products


@pytest.mark.parametrize(
    ("term", "products"),
    [
        (lambda product: product, [DST]),
        (lambda product: ops.mul(C, ops.sub(BIAS, product)), [DST]),
        (lambda product: ops.sub(matmul(ops.add(X, Y), W), product), [EDGE, EDGE]),
        (ops.relu, [EDGE]),
        (lambda product: ops.mul(product, product), [EDGE]),
    ],
)
def test_after_sum(term, products):
    x = sum_of(DST, term(matmul(ops.mul(X, Y), W)))
    assert rows_of(rewritten(x, linear_maps.after_sum), matmul) == products


def test_a_product_does_not_move_past_a_maximum():
    assert rows_of(rewritten(max_of(DST, matmul(ops.mul(X, Y), W)), linear_maps.after_sum), matmul) == [EDGE]


@pytest.mark.parametrize(
    ("x", "by_library", "in_chunks"),
    [(matmul(X, W), [SRC], []), (matmul(E, NARROW), [], []), (matmul(ops.mul(X, Y), W), [], [EDGE])],
)
def test_place_product(x, by_library, in_chunks):
    nodes = rewritten(x, lambda node: linear_maps.place_product(node, on_gpu=False))
    assert (rows_of(nodes, matmul), rows_of(nodes, edge_matmul)) == (by_library, in_chunks)


@pytest.mark.parametrize(("shape", "in_chunks"), [((8, 48), True), ((3, 128), False), ((384, 1), False)])
def test_a_product_with_many_heads_leaves_the_kernel(shape, in_chunks):
    product = matmul(read(2, EDGE, STORED, (20,)), read(4, ONE, STORED, (20, 384)))
    message = ops.mul(shapes.reshape(ops.tanh(product), shape), read(0, SRC, STORED, shape))
    (result,) = rewrite([store(message, EDGE)], on_gpu=False)
    assert bool(rows_of(walk([result]), edge_matmul)) == in_chunks
    np.testing.assert_allclose(value(result), value(message), 1e-10, 1e-10)


def test_fuse_softmax():
    attention = shapes.reshape(ops.mul(softmax.node([E]), C), (8, 1))
    nodes = rewritten(sum_of(DST, ops.mul(shapes.reshape(X, (8, 5)), attention)), softmaxes.fuse_softmax)
    assert rows_of(nodes, weighted_sum_of) == [DST, DST] and not rows_of(nodes, softmax) + rows_of(nodes, sum_of)


def test_expand_softmax():
    assert not rows_of(rewritten(softmax.node([E]), softmaxes.expand_softmax), softmax)


def test_unfuse_across_chunks():
    score = edge_matmul(ops.mul(X, Y), W)
    x = ops.add(ops.add(weighted_sum_of(DST, score, C), squared_deviations_of(DST, score)), top_of(DST, C))
    nodes = rewritten(x, passes.unfuse_across_chunks)
    assert not rows_of(nodes, weighted_sum_of) + rows_of(nodes, squared_deviations_of) and rows_of(nodes, top_of) == [
        DST
    ]


def test_finish_total_outside():
    nodes = rewritten(total_of(EDGE, shapes.sum_to(ops.mul(X, Y), ())), passes.finish_total_outside)
    assert [node.shape for node in nodes if node.op is total_of] == [(40,)]


def test_sum_stored():
    term = ops.mul(X, Y)
    results = [store(term, EDGE), store(sum_of(DST, term), DST), store(sum_of(SRC, ops.sin(term)), SRC)]
    found = passes.sum_stored(results)
    assert found == [results[0], store(sum_of(DST, results[0]), DST), results[2]]
    assert passes.sum_stored(results[:2]) == results[:2]  # one pass does both


@pytest.mark.parametrize(
    ("x", "stored"),
    [
        (ops.tanh(X), [SRC]),
        (ops.log(ops.mul(Y, Y)), [DST]),
        (shapes.sum_to(X, ()), [SRC]),
        (sum_of(DST, X), [DST]),
        (ops.relu(X), []),
        (ops.tanh(ops.add(X, Y)), []),
    ],
)
def test_hoist(x, stored):
    assert rows_of(rewritten(ops.mul(x, C), passes.hoist), store) == stored


def described(name):
    arrays = [np.ones((1,) * bool(x.rows) + x.shape, np.float32) for x in EXAMPLES[name].arguments(64)]
    return EXAMPLES[name].function.describe(gnnops.Graph([0], [0]).with_types([0]), *arrays)


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - {"egnn"}))
def test_the_examples_take_one_pass_forward_and_at_most_two_back(name):
    forward, backward = described(name).split("Backward")
    assert forward.count("pass over the edges") == 1 and backward.count("pass over the edges") <= 2
    assert backward.endswith("Stored for each edge, besides the results: nothing")


@pytest.mark.parametrize("name", ["gated", "res_gated", "cgconv"])
def test_slopes_leave_one_pass_back(name):
    assert described(name).split("Backward")[1].count("pass over the edges") == 1


def test_describe_says_what_is_kept_and_why():
    assert "Kept for backward: k, q, v, a slope [num_dst, 64]\n" in described("gated")
    assert "the largest scores [num_dst, 4, 1]" in described("gat")
    assert "[64]: the result of a product with a 64 x 64 matrix" in described("egnn")


def test_a_gradient_keeps_only_what_it_reads(reference_backend):
    @gnnops.message
    def op(x: M.Src, weight: M.Edge):
        return M.reduce(weight * x, "mean")

    graph, x, weight = gnnops.Graph([0], [0]), np.ones((1, 3)), np.ones(1)
    assert list(gnnops.vjp(op, graph, x, weight, wrt=("x",))[1].saved) == ["weight"]
