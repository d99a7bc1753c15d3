"""The samplers that PyG's loaders call."""

import pytest
import torch
from torch.testing import assert_close

from gnnops.adapters.torch._extensions import graphs, samplers

NODES = 30


@pytest.fixture
def graph():
    """By target: pointers, sources, targets, and a time that ascends within each row."""
    torch.manual_seed(0)
    src, dst = torch.randint(NODES, (200,)), torch.randint(NODES - 1, (200,)).sort().values
    indptr = graphs.ind2ptr(dst, NODES)
    return indptr, src, dst, torch.arange(200) - indptr[dst]


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_reached_node_gets_its_share_of_real_edges(graph, disjoint, replace, weighted):
    (indptr, src, dst, _), seeds = graph, torch.tensor([3, NODES - 1, 8, 3])
    options = {"edge_weight": torch.rand(200) if weighted else None, "replace": replace, "disjoint": disjoint}
    row, col, node, edge, nodes, edges = samplers.neighbor_sample(indptr, src, seeds, [4, 3], csc=True, **options)
    batch, ids = node.t() if disjoint else (node * 0, node)
    assert ids[:4].equal(seeds) and len(node.unique(dim=0)) == sum(nodes) - (not disjoint)
    assert ids[row].equal(src[edge]) and ids[col].equal(dst[edge]) and batch[row].equal(batch[col])
    fanouts, degrees = torch.tensor([4, 3, 0]).repeat_interleave(torch.tensor(nodes)), indptr.diff()[ids]
    expected = fanouts * (degrees > 0) if replace else fanouts.minimum(degrees)
    assert col.bincount(minlength=len(ids)).equal(expected) and edges[0] == expected[:4].sum()
    assert replace or len((col * 200 + edge).unique()) == len(edge)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weight", [None, torch.tensor([1.0, 0, 3, 4])])
def test_chances(replace, weight):
    torch.manual_seed(0)
    arguments = torch.tensor([0, 4]), torch.zeros(4).long(), torch.zeros(4000).long(), [1]
    edge = samplers.neighbor_sample(*arguments, edge_weight=weight, replace=replace, disjoint=True)[3]
    assert_close(edge.bincount() / 4000, torch.full((4,), 0.25) if weight is None else weight / 8, atol=0.03, rtol=0)


@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_no_edge_is_later_than_its_seed(graph, strategy):
    (indptr, src, _, time), now = graph, torch.tensor([0, 2, 5, -1])
    options = {"edge_time": time, "seed_time": now, "csc": True, "disjoint": True, "temporal_strategy": strategy}
    _, col, node, edge, *_ = samplers.neighbor_sample(indptr, src, torch.arange(4), [2, 2], **options)
    latest = now[node[col, 0]].minimum(indptr.diff()[node[col, 1]] - 1)
    assert len(edge) > 10 and (time[edge] <= latest).all()
    assert (time[edge] >= latest - 1).all() == (strategy == "last")


def test_types_and_budgets(graph):
    indptr, src, dst, _ = graph
    kinds = [("a", "x", "b"), ("b", "y", "a"), ("b", "z", "b")]
    lists = [dict.fromkeys(map("__".join, kinds), x) for x in (indptr, src, [2, 2])]
    seeds = {"b": torch.tensor([1, 2])}
    induced = samplers.sparse_hetero_neighbor_sample(["a", "b"], kinds, *lists[:2], seeds, lists[2], 2, False, False)
    budgeted = samplers.hgt_sample(*lists[:2], seeds, {"a": [3, 2], "b": [1, 4]}, 2)
    assert [len(budgeted[0][kind].unique()) for kind in "ab"] == [5, 7]
    for node, row, col, edge in (induced, budgeted):
        for (source, _, target), name in zip(kinds, edge):
            among = (torch.isin(src, node[source]) & torch.isin(dst, node[target])).nonzero().flatten()
            assert edge[name].sort().values.equal(among)
            assert node[source][row[name]].equal(src[edge[name]]) and node[target][col[name]].equal(dst[edge[name]])


def test_metis_cuts_one_edge():
    blocks = torch.block_diag(torch.ones(6, 6), torch.ones(6, 6)).triu()  # with loops, and in one direction
    blocks[0, 11] = 1
    row, col = blocks.nonzero().t()
    parts = graphs.metis(graphs.ind2ptr(row, 12), col, 2, recursive=True)
    assert (parts[row] != parts[col]).sum() == 1
