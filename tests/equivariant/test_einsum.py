"""`M.einsum` with a constant, against PyTorch's dense one."""

import json

import numpy as np
import pytest
import torch

import gnnops
from gnnops import messages as M
from gnnops._compiler.expr import program
from gnnops._compiler.rewrite import contractions
from gnnops._messages import define
from gnnops._verify import graphs
from tests.messages.support import ROLES, compare, exact, rows

EDGES = graphs.standard()["small"]


def sparse(*shape, entries):
    rng, table = np.random.default_rng(0), np.zeros(shape)
    table.flat[rng.choice(table.size, entries, replace=False)] = rng.normal(size=entries)
    return table


#: The subscripts, the constant, each argument's role and shape, and the arguments that the einsum takes.
CASES = {
    "a path": ("ijk,ic,j,c->kc", sparse(3, 5, 3, entries=9), {"src": (3, 20), "edge": (5,), "dst": (20,)}, None),
    "channels first": ("ijk,ci,j->ck", sparse(3, 3, 5, entries=9), {"src": (20, 3), "edge": (3,)}, None),
    "a cube": ("kijl,ic,jc,lc->kc", sparse(2, 3, 3, 3, entries=30), {"src": (3, 6)}, [0, 0, 0]),
    "no channels": ("ijk,i,j", sparse(4, 3, 2, entries=7), {"src": (4,), "edge": (3,)}, None),
    "summed channels": ("ijk,ic,jc->k", sparse(3, 3, 2, entries=7), {"src": (3, 20), "dst": (3, 20)}, None),
    "then a matrix": (
        "ijk,ic,j,cd->dk",
        sparse(2, 3, 2, entries=5),
        {"src": (2, 6), "edge": (3,), "one": (6, 4)},
        None,
    ),
    "shared letters": ("pik,pic,pc->pkc", sparse(2, 3, 2, entries=6), {"src": (2, 3, 5), "edge": (2, 5)}, None),
    "only zeros": ("ik,ic->kc", np.zeros((3, 2)), {"src": (3, 5)}, None),
}


def check(backend, subscripts, table, arguments, chosen, order, reduces=True):
    chosen = chosen or range(len(arguments))

    def message(*values):
        product = M.einsum(subscripts, table, *(values[at] for at in chosen))
        return M.reduce(product, "sum") if reduces else product

    def unfused(*tensors):
        src, dst, count = torch.tensor(EDGES.src), torch.tensor(EDGES.dst), EDGES.num_edges
        picks = {"src": lambda x: x[src], "dst": lambda x: x[dst], "one": lambda x: x.expand(count, *x.shape)}
        values = [picks.get(role, lambda x: x)(x) for role, x in zip(arguments, tensors)]
        product = torch.vmap(lambda *xs: torch.einsum(subscripts, torch.tensor(table), *xs))(
            *(values[i] for i in chosen)
        )
        return product.new_zeros(EDGES.num_dst, *product.shape[1:]).index_add(0, dst, product) if reduces else product

    op, graph, rng = (
        define(message, [ROLES[role] for role in arguments]),
        backend.graph(EDGES),
        np.random.default_rng(1),
    )
    inputs = [exact(rng, (*rows(EDGES, role), *shape)) for role, shape in arguments.items()]
    compare(backend, lambda *xs: op(graph, *xs), unfused, inputs, order=order)
    return op.describe(graph, *map(backend.put, inputs))


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(reference_backend, name):
    check(reference_backend, *CASES[name], order=2)


@pytest.mark.parametrize("name", ["a path", "a cube"])
def test_kernels(compiled_backend, name):
    check(compiled_backend, *CASES[name], order=1)


@pytest.mark.parametrize("reduces", [True, False])
@pytest.mark.parametrize("components", [1, 12])
def test_a_large_contraction_takes_several_passes(reference_backend, components, reduces):
    table, arguments = sparse(12, 9, 5, components, entries=450), {"src": (12, 4), "edge": (9,), "dst": (5, 4)}
    told = check(reference_backend, "ijpk,ic,j,pc->kc", table, arguments, None, order=2, reduces=reduces)
    assert told.partition("Backward")[0].count("a pass over the edges") >= 3


def test_a_gpu_divides_the_channels(emulated_backend, monkeypatch):
    monkeypatch.setattr(contractions, "_MOST_CELLS", 8)
    arguments = {"src": (2, 64), "edge": (3,), "dst": (64,)}
    told = check(emulated_backend, "ijk,ic,j,c->kc", sparse(2, 3, 2, entries=5), arguments, None, order=0)
    assert told.partition("Backward")[0].count("[num_dst, 2, 32]") == 2


def test_it_is_one_operation_and_follows_its_constant(reference_backend):
    table, graph, x = np.ones((40, 40)), gnnops.Graph([0], [0]), np.ones((1, 40))
    op = define(lambda x: M.einsum("ik,i->k", table, x), [M.Edge])
    assert op(graph, x).tolist() == [[40] * 40]
    table[0] = 0
    x[0, 0] = np.nan  # which only zeros multiply
    assert op(graph, x).tolist() == [[39] * 40]


@pytest.mark.parametrize(
    ("operands", "cause"),
    [
        (lambda x: ("ik,i->k", np.ones((4, 2)), x), "the axis i has 3 elements; expected 4"),
        (lambda x: ("i,i->", np.array([1, np.inf, 0]), x), "expected finite reals"),
        (lambda x: ("i,i->", np.ones(3, complex), x), "expected finite reals"),
        (lambda x: ("i,i,i->", np.ones(3), np.ones(3), x), "2 NumPy operands"),
    ],
)
def test_bad_constants(reference_backend, operands, cause):
    with pytest.raises(ValueError, match=cause):
        define(lambda x: M.einsum(*operands(x)), [M.Edge])(gnnops.Graph([0], [0]), np.ones((1, 3)))


@pytest.mark.parametrize("settings", [[2, 0, 3, 0], [2, 2, 0, 0], [2, -1, 0, 0], [2, 0, 0], []])
def test_a_stored_program_cannot_read_past_its_arguments(settings):
    def text(settings):
        nodes = [["read", [], [0, 2, 0, 3]], ["contraction", [0], settings], ["store", [1], [2, 0]]]
        return json.dumps([1, nodes, [2]])

    assert program.parse(text([2, 1, 2, 0])).outputs[0].shape == (2,)
    with pytest.raises(ValueError, match="not one that this version"):
        program.parse(text(settings))
