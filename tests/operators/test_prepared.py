"""A graph remembers a call, and repeating it gives what the function itself would."""

from unittest import mock

import numpy as np
import pytest

import gnnops
from gnnops._runtime import checks
from gnnops._verify import graphs
from gnnops._verify.cases import basic
from gnnops._verify.trial import Trial

CALLS = basic("spmm", "aggregate", "sddmm", "edge_softmax", "gcn", "gat", "gatv2", "dot_attention")


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_second_call_skips_the_checks_and_changes_no_bit(backend, call):
    trial = Trial(call, graphs.standard()["small"], backend)
    arguments = {**trial.arrays, **trial.fixed, **({"seed": 3} if "seed" in trial.fixed else {})}
    graph = arguments.pop("graph")
    want = trial.function(graph=graph, **arguments)  # only a graph given by position is asked for its calls
    trial.function(graph, **arguments)
    with mock.patch.object(checks, "shape", side_effect=AssertionError("checked again")):
        got = trial.function(graph, **arguments)
    np.testing.assert_array_equal(backend.get(got), backend.get(want))


def test_options_that_compare_equal_are_told_apart(reference_backend):
    graph, x = gnnops.Graph([0], [1]), np.ones(2)
    gnnops.spmm(graph, x, reduce="max", initial=1)
    with pytest.raises(TypeError, match="initial is of type bool"):
        gnnops.spmm(graph, x, reduce="max", initial=True)


def test_each_call_draws_its_own_seed_and_a_graph_keeps_only_so_many(reference_backend):
    graph, x, score = gnnops.Graph(np.arange(64), np.arange(64)), np.ones((64, 1, 1)), np.ones((64, 1))
    first, second = (gnnops.gat(graph, x, score, score, dropout=0.5) for _ in range(2))
    assert (first != second).any()
    for seed in range(100):
        gnnops.gat(graph, x, score, score, dropout=0.5, seed=seed)
    assert len(graph._calls) < 100
