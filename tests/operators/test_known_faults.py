"""Faults that users have met in other graph libraries, each with its right value."""

import math
import os

import numpy as np
import pytest

import gnnops

from .tools import floats, gradient, graph, level_attention, same

INF = math.inf
REDUCTIONS = ("sum", "mean", "max", "min")
KINDS = ("gat", "gatv2", "dot")


def litter(backend):
    """Leaves NaN in the allocator's free blocks."""
    blocks = [backend.xp.full(size, np.nan, np.float32) for size in (1, 2, 3, 4, 6, 12, 128) for _ in range(16)]
    del blocks


@pytest.mark.parametrize("nodes", [3, 0])
def test_no_edges(backend, nodes):
    g, values, zeros = graph(backend, "", nodes), [1, 2, 3][:nodes], [0] * nodes
    x = floats(backend, values)
    for reduce in REDUCTIONS:
        litter(backend)
        same(backend, gnnops.spmm(g, x, reduce=reduce), zeros)
        litter(backend)
        same(backend, gradient(backend, "x", gnnops.spmm, g, x, reduce=reduce), zeros)
    for kind in KINDS:
        op, arguments, _ = level_attention(backend, kind, g, x, return_attention=True)
        litter(backend)
        (out, attention), pullback = gnnops.vjp(op, **arguments)
        same(backend, out, zeros)
        assert attention.shape == (0, 1)
        litter(backend)
        assert not any(backend.get(part).any() for part in pullback(backend.xp.ones_like(out)))
    op, arguments, _ = level_attention(backend, "gat", g, x, self_loops=True)
    same(backend, op(**arguments), values)
    same(backend, gnnops.gcn(g, x), values)


def test_nodes_that_receive_nothing(backend):
    g, x = graph(backend, "0>2 1>2"), floats(backend, [-3, -1, 5])
    for reduce, value in (("max", -1), ("min", -3), ("mean", -2)):
        same(backend, gnnops.spmm(g, x, reduce=reduce), [0, 0, value])
    same(backend, gradient(backend, "x", gnnops.spmm, g, x, reduce="mean"), [0.5, 0.5, 0])


def test_the_earliest_input_wins_a_tie(backend):
    values, index = floats(backend, [4, 4, 1]), backend.put([0, 0, 0])
    out, arg = gnnops.scatter(values, index, reduce="max", return_arg=True)
    same(backend, out, [4])
    same(backend, arg, [0])
    same(backend, gradient(backend, "values", gnnops.scatter, values, index, reduce="max"), [1, 0, 0])
    # Sorting by source would put the later edge first.
    same(
        backend,
        gradient(backend, "x", gnnops.spmm, graph(backend, "1>0 0>0 2>0"), values, reduce="max"),
        [0, 1, 0],
    )


def test_the_winner_of_an_empty_group(backend):
    arguments = floats(backend, [2, 9]), backend.put([0, 2]), 3
    (out, arg), pullback = gnnops.vjp(gnnops.scatter, *arguments, reduce="max", return_arg=True)
    same(backend, out, [2, 0, 9])
    same(backend, arg, [0, -1, 1])
    same(backend, pullback(floats(backend, [1, 10, 100]))[0], [1, 100])


@pytest.mark.parametrize("strategy", ["gar", "gas"])
def test_softmax_does_not_overflow(backend, strategy):
    g = graph(backend, "0>0 0>0 0>1 0>1", strategy=strategy)
    out = gnnops.edge_softmax(g, floats(backend, [1000, 1001, -1000, -1001]))
    same(backend, out, [0.268941, 0.731059, 0.731059, 0.268941])


@pytest.mark.parametrize("strategy", ["gar", "gas"])
def test_a_group_of_nothing_but_minus_infinity(backend, strategy):
    logits, index = floats(backend, [-INF, -INF, -INF, 0, 0]), backend.put([0, 0, 1, 1, 1])
    options = {"reduce": "logsumexp", "strategy": strategy}
    same(backend, gnnops.scatter(logits, index, **options), [-INF, 0.693147])
    same(backend, gradient(backend, "values", gnnops.scatter, logits, index, **options), [0, 0, 0, 0.5, 0.5])
    out, pullback = gnnops.vjp(gnnops.edge_softmax, gnnops.Graph(index, index, strategy=strategy), logits)
    same(backend, out, [0, 0, 0, 0.5, 0.5])
    same(backend, pullback(floats(backend, [1, 2, 3, 4, 8]))[0], [0, 0, 0, -1, 1])


def _beyond_32_bits(backend):
    rows = 2**21 + 1
    x = backend.xp.zeros((rows, 1024), np.float16)  # on the host, untouched pages take no memory
    x[-1] = 7
    return graph(backend, f"{rows - 1}>0", (rows, 1)), x


def test_reading_beyond_32_bit_offsets(compiled_backend):
    g, x = _beyond_32_bits(compiled_backend)
    same(compiled_backend, gnnops.spmm(g, x, reduce="max")[0], [7] * 1024)
    same(compiled_backend, gnnops.sddmm(g, x, x[-1:] / 7), [7168])


def test_writing_beyond_32_bit_offsets(compiled_backend):
    if compiled_backend.backend != "cuda" and not os.environ.get("GNNOPS_LARGE_TESTS"):
        pytest.skip("fills 4 GiB of host memory; set GNNOPS_LARGE_TESTS=1")
    found = gradient(compiled_backend, "x", gnnops.spmm, *_beyond_32_bits(compiled_backend), reduce="max")
    same(compiled_backend, found[-1], [1] * 1024)
    assert not found[:-1].view(np.uint64).any()


def test_unsorted_indices(backend):
    values = floats(backend, [1, 2, 4])
    same(backend, gnnops.scatter(values, backend.put([1, 0, 1])), [2, 5])
    with pytest.raises(ValueError, match="indptr decreases"):
        gnnops.segment_reduce(values, backend.put([0, 3, 2]))


def test_nothing_cached_is_applied_to_another_graph(backend):
    x, a, b = floats(backend, [1, 2, 4]), backend.put([[0, 1], [1, 2]]), backend.put([[1, 2], [0, 1]])
    prepared, lazy = gnnops.Graph.from_edge_index(a).prepare(), gnnops.Graph.from_edge_index(a)
    same(backend, gnnops.spmm(prepared, x), [0, 1, 2])
    same(backend, gnnops.spmm(gnnops.Graph.from_edge_index(b), x), [2, 4, 0])
    a[...] = b
    same(backend, gnnops.spmm(gnnops.Graph.from_edge_index(a), x), [2, 4, 0])
    for g in (prepared, lazy):
        same(backend, gnnops.spmm(g, x), [0, 1, 2])
        same(backend, gradient(backend, "x", gnnops.spmm, g, x), [1, 1, 0])
        same(backend, gnnops.sddmm(g, x, x, "sub"), [-1, -2])
        same(backend, gnnops.gcn(g, x), [1, 0.5**0.5 + 1, 3])


def test_negative_weights(backend):
    x, g = floats(backend, [1, 2]), graph(backend, "0>1", weight=floats(backend, [-3]))
    for call in (lambda: gnnops.gcn(g, x), lambda: gnnops.gcn_norm(g)) * 2:
        with pytest.raises(ValueError, match=r"weight.*negative degree"):
            call()
    same(backend, gnnops.spmm(g, x), [0, -3])
    same(backend, gnnops.gcn(g, x, floats(backend, [-3])), [1, math.nan])
    same(backend, gnnops.gcn(g.with_weight(floats(backend, [-0.5])), x), [1, 3.292893])


def test_a_loop_is_not_doubled(backend):
    g, x = graph(backend, "0>0 0>1 1>0"), floats(backend, [2, 4])
    same(backend, gnnops.gcn(g, x), [3, 3])
    op, arguments, _ = level_attention(backend, "gat", g, x, self_loops=True)
    same(backend, op(**arguments), [3, 3])


def test_trailing_empty_groups(backend):
    values, index = floats(backend, [1, 2, 5]), backend.put([1, 1, 2])
    same(backend, gnnops.scatter(values, index, 5), [0, 3, 5, 0, 0])
    indptr = gnnops.Graph(index, index, 5).csr()[0]
    same(backend, indptr, [0, 0, 2, 3, 3, 3])
    same(backend, gnnops.segment_reduce(values, indptr), [0, 3, 5, 0, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_loops_on_a_bipartite_graph(backend, kind):
    g, x = graph(backend, "0>2 1>2 1>0", (2, 3)), floats(backend, [10, 20])
    op, arguments, values = level_attention(backend, kind, g, x, return_attention=True)
    same(backend, op(**arguments)[0], [20, 0, 15])
    same(backend, gradient(backend, values, op, **arguments), [0.5, 1.5])
    with pytest.raises(ValueError, match=r"self_loops.*bipartite"):
        op(**arguments, self_loops=True)
    with pytest.raises(ValueError, match=r"self_loops.*bipartite"):
        gnnops.gcn(g, x)


def test_per_edge_data_keeps_the_callers_order(backend):
    g, x, w = graph(backend, "0>2 0>1 1>2"), floats(backend, [1, 10, 100]), floats(backend, [2, 3, 5])
    same(backend, gnnops.edge_softmax(g, floats(backend, [0, 5, math.log(3)])), [0.25, 1, 0.75])
    same(backend, gnnops.spmm(g, x, w), [0, 3, 52])
    same(backend, gnnops.spmm(g.with_weight(w), x), [0, 3, 52])
    same(backend, gradient(backend, "edge_weight", gnnops.spmm, g, x, w), [1, 1, 10])


def test_gcn_follows_the_direction_of_flow(backend):
    g, x = graph(backend, "0>1 0>2 1>2"), floats(backend, [1, 1, 1])
    same(backend, gnnops.gcn(g, x), [1, 1.207107, 1.318932])
    same(backend, gnnops.gcn(g, x, degree="both"), [0.577350, 0.908248, 1.318932])


@pytest.mark.parametrize("strategy", ["gar", "gas"])
@pytest.mark.parametrize("bad", [2, -1, 2**32 + 1])
def test_bad_indices(backend, bad, strategy):
    values, good, index = floats(backend, [1, 2]), backend.put([0, 1]), backend.put([0, bad])
    with pytest.raises(ValueError, match=f"index holds {bad}; expected .* below 2"):
        gnnops.scatter(values, index, 2, strategy=strategy)
    for name, ends in (("src", (index, good)), ("dst", (good, index))):
        with pytest.raises(ValueError, match=f"{name} holds {bad}"):
            gnnops.Graph(*ends, 2, strategy=strategy)
    same(backend, gnnops.scatter(values, good, 2, strategy=strategy), [1, 2])
    same(backend, gnnops.scatter(values, index, 2, strategy=strategy, validate=False), [1, 0])


def test_indices_left_on_the_host(gpu_backend):
    values = floats(gpu_backend, [1, 2])
    with pytest.raises((TypeError, ValueError), match=r"index is .* on cpu"):
        gnnops.scatter(values, np.array([0, 1]), 2)
    with pytest.raises(ValueError, match=r"x is on cuda:0; expected it on cpu"):
        gnnops.spmm(gnnops.Graph(np.array([0]), np.array([1])), values)
    same(gpu_backend, gnnops.scatter(values, gpu_backend.put([0, 1]), 2), [1, 2])
