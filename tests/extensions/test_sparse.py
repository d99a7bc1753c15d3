"""`SparseTensor` beside dense matrices."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from gnnops.adapters.torch import sparse
from gnnops.adapters.torch.sparse import SparseTensor, _arithmetic, _matmul

pytestmark = pytest.mark.usefixtures("default_torch_device")


def example(rows=5, columns=6):
    """A dense matrix with an empty row, and the same from shuffled entries."""
    torch.manual_seed(0)
    dense = torch.randint(1, 9, (rows, columns)).float() * (torch.rand(rows, columns) < 0.5)
    dense[2] = 0
    index = dense.nonzero()[torch.randperm(int(dense.count_nonzero()))].t()
    return dense, SparseTensor.from_edge_index(index, dense[index[0], index[1]], (rows, columns))


def with_diagonal(dense, k, value):
    return dense.diagonal_scatter(torch.full_like(dense.diagonal(k), value), k)


def t(*values):
    return torch.tensor(values)


#: What is done to a sparse matrix, and to the dense one if that differs.
CASES = {
    "t": [lambda a: a.t()],
    "rows": [lambda a: a[t(4, 0, 0, 2)]],
    "columns": [lambda a: a[:, [5, 1, 1]]],
    "slices": [lambda a: a[1:-1, 2:]],
    "steps": [lambda a: a[..., ::2]],
    "mask": [lambda a: a[t(True, False, True, True, False)]],
    "scaled": [lambda a: torch.arange(1.0, 6)[:, None] * a * torch.arange(1.0, 7)[None]],
    "sum": [lambda a: a + a[[4, 3, 2, 1, 0]]],
    "both": [lambda a: a * a[[4, 3, 2, 1, 0]]],
    "product": [lambda a: a @ a.t()],
    "reduced": [lambda a: torch.cat([a.sum(0), a.sum(1), a.sum()[None]])],
    "set_diag": [lambda a: a.set_diag().fill_diag(7.0, -2), lambda a: with_diagonal(with_diagonal(a, 0, 1), -2, 7)],
    "remove_diag": [lambda a: a.remove_diag(1), lambda a: with_diagonal(a, 1, 0)],
    "get_diag": [lambda a: a.get_diag(), torch.diagonal],
    "symmetric": [lambda a: a[:, :5].to_symmetric(), lambda a: a[:, :5] + a[:, :5].t()],
    "cat": [lambda a: sparse.cat([a, a], 1), lambda a: torch.cat([a, a], 1)],
    "blocks": [lambda a: sparse.cat([a, a.t()], (0, 1)), lambda a: torch.block_diag(a, a.t())],
    "reshape": [lambda a: a.sparse_reshape(-1, 3), lambda a: a.reshape(-1, 3)],
    "subgraph": [lambda a: a.saint_subgraph(t(0, 3, 4))[0], lambda a: a[[0, 3, 4]][:, [0, 3, 4]]],
    "by column": [lambda a: a.set_value(a.csc()[2] * 2, layout="csc"), lambda a: a * 2],
    "csr": [lambda a: SparseTensor.from_torch_sparse_csr_tensor(a.to_torch_sparse_csr_tensor()), lambda a: a],
    "scipy": [lambda a: SparseTensor.from_scipy(a.to_scipy("csc")).to(a.device()), lambda a: a],
    "copies": [lambda a: pickle.loads(pickle.dumps(copy.deepcopy(a.double()))), lambda a: a.double()],
}


@pytest.mark.parametrize("name", CASES)
def test_equals_the_dense_matrix(name):
    dense, matrix = example()
    found = CASES[name][0](matrix)
    assert_close(found.to_dense(), CASES[name][-1](dense))
    if isinstance(found, SparseTensor):
        keys = found.storage.row() * found.size(1) + found.storage.col()
        assert (keys.diff() > 0).all() and found.storage.rowptr()[-1] == found.nnz()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_products_and_their_gradients(reduce):
    dense, matrix = example()
    x = torch.rand(2, 6, 3, dtype=torch.float64, requires_grad=True)
    terms = dense[..., None] * x[:, None]
    counts = dense.count_nonzero(1).clamp(min=1)[:, None]
    expected = terms.amax(2) if reduce == "max" else terms.sum(2) / (counts if reduce == "mean" else 1)
    assert_close(matrix.matmul(x, reduce), expected)
    value = matrix.storage.value().double().requires_grad_()
    assert torch.autograd.gradcheck(lambda v, x: matrix.set_value(v).matmul(x, reduce), (value, x), fast_mode=True)


def test_the_winners_of_a_max():
    matrix = SparseTensor(row=t(0, 0, 2), col=t(0, 1, 0), value=t(1.0, -1, 2))
    assert [x.tolist() for x in _matmul.spmm_max(matrix, t([1.0], [-3]))] == [[[3], [0], [2]], [[1], [3], [2]]]


def test_a_product_sees_values_that_changed(monkeypatch):
    monkeypatch.setattr(_arithmetic, "_MANY_ENTRIES", 0)
    (dense, matrix), x = example(), torch.ones(6, 1)
    assert_close(matrix @ x, dense @ x)
    matrix.storage.value().data.mul_(2)
    assert_close(matrix @ x, 2 * dense @ x)


def test_duplicates_stay_until_they_are_coalesced():
    index, value, x = t([1, 0, 1], [0, 1, 0]), t(1, 2, 4), t([1], [10])
    matrix = SparseTensor.from_edge_index(index, value)
    assert matrix.nnz() == 3 and (matrix @ x).tolist() == sparse.spmm(index, value, 2, 2, x).tolist() == [[20], [5]]
    assert [part.tolist() for part in sparse.coalesce(index, value, 2, 2, "max")] == [[[0, 1], [1, 0]], [2, 4]]


def test_errors():
    with pytest.raises(ValueError, match="expected it below 2"):
        SparseTensor(row=t(0), col=t(2), sparse_sizes=(2, 2))
    with pytest.raises(AttributeError, match="stands in for torch_sparse's SparseTensor here, and has no 'bandwidth'"):
        example()[1].bandwidth()
    assert not hasattr(sparse, "padded_index")
