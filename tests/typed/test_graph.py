"""Typed graphs: what keeps the types, and what is refused."""

import pickle

import numpy as np
import pytest

from gnnops import Graph
from tests.operators.tools import graph

TYPES = [2, 0, 2, 1]


def typed(backend, **options):
    return graph(backend, "0>1 1>2 2>0 0>2", **options).with_types(backend.put(TYPES), 5)


def test_types_survive_every_related_graph(backend):
    g = typed(backend)
    weighted = g.with_weight(backend.put([1.0, 2.0, 3.0, 4.0]))
    for other in (g, g.reverse(), weighted, g.clustered(), g.prepare(), pickle.loads(pickle.dumps(g))):
        assert (backend.get(other.edge_type).tolist(), other.num_types) == (TYPES, 5)
    assert g.to("cpu").edge_type.tolist() == TYPES
    assert backend.get(weighted.with_types(TYPES).weight).tolist() == [1, 2, 3, 4]
    assert "num_types=5" in repr(g)


def test_a_batch_has_the_most_types_of_its_graphs(backend):
    small = graph(backend, "0>1").with_types([0])
    batch = Graph.batch([small, typed(backend)])
    assert (backend.get(batch.edge_type).tolist(), batch.num_types) == ([0, *TYPES], 5)
    with pytest.raises(ValueError, match=r"graphs\[1\] has no edge types; expected some, like graphs\[0\]"):
        Graph.batch([small, graph(backend, "0>1")])


def test_the_count_is_inferred_and_types_can_be_removed(backend):
    g = typed(backend)
    assert g.with_types(backend.put(TYPES, "uint8")).num_types == 3
    assert graph(backend, "", 2).with_types([]).num_types == 0
    assert (g.with_types(None).edge_type, g.with_types(None).num_types) == (None, None)


def test_a_graph_shares_its_types_with_nobody(backend):
    given = backend.put(TYPES, "int32")
    g = graph(backend, "0>1 1>2 2>0 0>2").with_types(given)
    given[:] = 0
    g.edge_type[:] = 0
    assert backend.get(g.edge_type).tolist() == TYPES


def test_a_dropped_edges_type_is_not_read(backend):
    g = graph(backend, "0>1 9>1", 2, validate=False).with_types(backend.put([1, -1]), 2)
    assert backend.get(g.edge_type).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("edge_type", "count", "error", "message"),
    [
        ([0, 3], 3, ValueError, "edge_type holds 3; expected types of at least 0 and below num_types = 3"),
        ([0, -1], None, ValueError, "edge_type holds -1"),
        ([0, 2**32], None, ValueError, r"edge_type holds 4294967296; expected .* below 2\^31"),
        ([0], 3, ValueError, r"edge_type has shape \(1,\); expected \[num_edges\] = \[2\]"),
        ([0.0, 1.0], 3, TypeError, "edge_type has type float64; expected an integer type"),
        ([0, 1], 2.5, TypeError, "num_types is 2.5"),
        (None, 2, ValueError, "num_types is 2, but edge_type is None"),
    ],
)
def test_bad_types_are_refused(backend, edge_type, count, error, message):
    with pytest.raises(error, match=message):
        graph(backend, "0>1 1>0").with_types(edge_type and backend.put(edge_type), count)


def test_types_pass_through_torch_compile(torch_device):
    torch = pytest.importorskip("torch")
    edge_index = torch.tensor([[0, 1, 2, 0], [1, 2, 0, 2]], device=torch_device)
    edge_type = torch.tensor(TYPES, device=torch_device)
    known = Graph.from_edge_index(edge_index).with_types(edge_type)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def run(known, edge_index, edge_type):
        built = Graph.from_edge_index(edge_index, 3).with_types(edge_type, 4)
        return known.reverse().edge_type + known.num_types, Graph.batch([known, built])

    shifted, batch = run(known, edge_index, edge_type)
    assert shifted.tolist() == [5, 3, 5, 4]
    for other in (batch, pickle.loads(pickle.dumps(batch)), batch.prepare()):
        assert (other.edge_type.tolist(), other.num_types) == (TYPES * 2, 4)
    with pytest.raises(ValueError, match="edge_type holds a type out of range"):
        run(known, edge_index, edge_type + 2)


def test_types_are_a_leaf_of_jaxs_pytree(jax_device):
    jax = pytest.importorskip("jax")
    g = Graph(jax.numpy.array([0, 1, 2, 0]), jax.numpy.array([1, 2, 0, 2])).with_types(TYPES, 5)
    returned = jax.jit(lambda g: g.reverse())(g)
    for other in (returned, pickle.loads(pickle.dumps(returned)), jax.jit(lambda g: Graph.batch([g]))(g)):
        assert (other.edge_type.tolist(), other.num_types) == (TYPES, 5)


def test_jax_drops_an_edge_whose_traced_type_is_out_of_range(jax_device):
    jax = pytest.importorskip("jax")
    g = Graph(jax.numpy.array([0, 1, 2]), jax.numpy.array([1, 2, 0]))
    typed = jax.jit(lambda types: g.with_types(types, 2))(np.array([1, 2, -1]))
    assert (typed.dst.tolist(), typed.edge_type.tolist()) == ([1, -1, -1], [1, 0, 0])
    with pytest.raises(ValueError, match="num_types is None, and traced or captured types cannot be read"):
        jax.jit(g.with_types)(np.array([1, 0, 0]))
