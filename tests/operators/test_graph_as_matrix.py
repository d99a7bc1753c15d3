"""`Graph` in the terms of SciPy, PyG and NetworkX."""

import networkx
import numpy as np
import pytest

from gnnops import Graph, spmm

from .tools import floats, graph, same


def test_a_graph_acts_as_its_matrix(backend):
    g = graph(backend, "0>2 1>2 1>0", (2, 3), weight=floats(backend, [2, 3, 5]))
    assert (g.shape, g.T.shape) == ((3, 2), (2, 3))
    for _ in range(2):  # the second call is a prepared one
        same(backend, g @ floats(backend, [1, 10]), [50, 0, 32])
        same(backend, g.T @ floats(backend, [[1], [10], [100]]), [200, 305])
    with pytest.raises(ValueError, match=r"x has shape \(3,\); expected \[num_src, ...\] = \[2, ...\]"):
        g @ floats(backend, [1, 10, 100])
    with pytest.raises(TypeError):
        np.ones(3) @ g


def test_num_nodes_and_edge_index(backend):
    g = graph(backend, "0>2 1>2 1>0")
    g.edge_index[:] = 0
    assert (g.num_nodes, backend.get(g.edge_index).tolist()) == (3, [[0, 1, 1], [2, 2, 0]])
    assert backend.get(g.T.edge_index).tolist() == [[2, 2, 0], [0, 1, 1]]
    assert graph(backend, "", 2).edge_index.shape == (2, 0)
    with pytest.raises(ValueError, match=r"num_nodes was read on the bipartite .*; expected num_src or num_dst"):
        _ = graph(backend, "0>2", (1, 3)).num_nodes


def test_they_compile_in_pytorch(torch_device):
    torch = pytest.importorskip("torch")
    edge_index, x = (torch.tensor(values, device=torch_device) for values in ([[0, 1, 1], [2, 2, 0]], [1.0, 10, 100]))

    g = Graph.from_edge_index(edge_index)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def members(g, x):
        return spmm(g.T, x) + g.num_nodes + g.shape[1], g.T.edge_index

    assert [y.tolist() for y in members(g, x)] == [[106, 107, 6], [[2, 2, 0], [0, 1, 1]]]
    assert torch.compile(lambda g, x: g @ x + 1, backend="aot_eager")(g, x).tolist() == [11, 1, 12]  # with a break


def test_they_compile_in_jax(jax_device):
    jax = pytest.importorskip("jax")
    g, x = Graph.from_edge_index(jax.numpy.array([[0, 1, 1], [2, 2, 0]])), jax.numpy.array([1.0, 10, 100])
    product, edge_index = jax.jit(lambda g: (g.T @ x + g.num_nodes, g.edge_index))(g)
    assert (product.tolist(), edge_index.tolist()) == ([103, 104, 3], [[0, 1, 1], [2, 2, 0]])
    assert jax.jit(lambda: Graph.from_edge_index(g.edge_index, 3) @ x)().tolist() == [10, 0, 11]


def test_networkx_keeps_directions_and_node_numbers():
    g = Graph.from_networkx(networkx.MultiDiGraph([(2, 0), (2, 0), (0, 1)]), strategy="gas")
    assert (g.edge_index.tolist(), g.weight, g.strategy) == ([[2, 2, 0], [0, 0, 1]], None, "gas")
    assert Graph.from_networkx(networkx.empty_graph(4)).shape == (4, 4)


def test_networkx_agrees_with_its_own_adjacency_matrix():
    named = networkx.Graph([("c", "a", {"cost": 2}), ("a", "a", {"cost": 3.5}), ("a", 7)])
    named.add_node("alone")
    for source, weight in ((named, "cost"), (named, None), (networkx.karate_club_graph(), "weight")):
        expected = networkx.to_numpy_array(source, weight=weight)
        np.testing.assert_array_equal(Graph.from_networkx(source, weight).to_scipy().toarray(), expected)


def test_networkx_errors():
    labelled = networkx.Graph([(0, 1, {"label": "x"})])
    with pytest.raises(TypeError, match="G is of type list; expected a NetworkX graph"):
        Graph.from_networkx([(0, 1)])
    with pytest.raises(ValueError, match="weight is 'weight', which no edge of G has"):
        Graph.from_networkx(labelled, "weight")
    with pytest.raises(TypeError, match="an edge of G has label = 'x'; expected a real number"):
        Graph.from_networkx(labelled, "label")
    with pytest.raises(TypeError, match="weight is of type list; expected the name of an edge attribute"):
        Graph.from_networkx(labelled, [1.0])
