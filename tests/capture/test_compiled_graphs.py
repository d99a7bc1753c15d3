"""What the back end of `torch.compile` is given on the host: none of the forms that Inductor runs badly."""

import copy
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch.nn import functional
from torch.testing import assert_close

from gnnops._backends.cpu import linear
from gnnops._backends.cpu.listed import ListedEdges
from gnnops.adapters.torch import accelerate, fuse
from gnnops.adapters.torch._compile import columns
from tests.layers.support import NODES, deterministic, edges, normal

pytestmark = pytest.mark.host_only

ROWS = 1100


class Compiled:
    """Compiles as Inductor would, up to its graphs: `forward` and `backward`. It then runs them as they are."""

    def __init__(self, function, **options):
        torch.compiler.reset()
        backend = aot_autograd(
            fw_compiler=self._keeper("forward"),
            bw_compiler=self._keeper("backward"),
            partition_fn=min_cut_rematerialization_partition,
            decompositions=select_decomp_table(),
        )
        self._compiled = torch.compile(function, backend=backend, fullgraph=True, **options)

    def _keeper(self, name):
        return lambda graph, _: setattr(self, name, graph) or make_boxed_func(graph)

    def __call__(self, *args):
        return self._compiled(*args)

    def count(self, name):
        """How many calls in both graphs have this in their names."""
        return sum(name in str(node.target) for graph in (self.forward, self.backward) for node in graph.graph.nodes)


def with_gradients(result, *leaves):
    return [result, *torch.autograd.grad(result.sin().sum(), leaves, materialize_grads=True)]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
@pytest.mark.parametrize(("shape", "dim"), [((30, 4), 0), ((2, 30, 3), -2), ((30,), 0)])
def test_stored_rows_are_not_added_atomically(shape, dim, dtype):
    def pooled(x, batch):
        out = x.narrow(dim, 0, 5).clone()
        out.index_add_(dim, batch, x.sin())
        return torch.index_add(out, dim, batch, x)

    x, batch = normal(*shape).requires_grad_(), torch.arange(30, dtype=dtype) % 5
    fast = Compiled(fuse(pooled), dynamic=True)
    assert_close(*(with_gradients(function(x, batch), x) for function in (fast, pooled)))
    assert fast.count("scatter_add") == 2 and not fast.count("index_put")


GATHERS = {
    "a vector": lambda x, index: x[:, 0][index],
    "from the end": lambda x, index: x[index - 3],
    "columns": lambda x, index: x.T.contiguous()[:, index],
    "lists": lambda x, index: x[index.view(2, -1)],
    "index_select": lambda x, index: x.T.index_select(-1, index),
    "embedding": lambda x, index: functional.embedding(index.view(2, -1), x),
}


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
@pytest.mark.parametrize("name", GATHERS)
def test_the_gradient_of_a_gather_that_is_not_fused_is_not_added_atomically(name, dtype):
    x, index = normal(7, 3).requires_grad_(), torch.arange(30, dtype=dtype) % 6
    fast = Compiled(fuse(GATHERS[name]), dynamic=True)
    with deterministic(False):
        assert_close(*(with_gradients(function(x, index), x) for function in (fast, GATHERS[name])))
    assert fast.count("scatter_add") == 1 and not fast.count("index_put")


def _table_written(x, index):
    h = x.sin()
    h += torch.zeros_like(h).index_add(0, index.flip(0), h[index])
    return h


def _result_written(x, index):
    with torch.no_grad():
        rows = x[index]
    rows += x.sum()
    return rows


def _viewed_in_its_own_order(x, index):
    return x.view(7, 1, 3).expand(7, 2, 3).contiguous().permute(2, 1, 0)[:, index % 2].permute(2, 1, 0).view(-1)


@pytest.mark.parametrize("function", [_table_written, _result_written, _viewed_in_its_own_order])
def test_such_a_gather_allows_what_pytorchs_does(function):
    x, index = normal(7, 3).requires_grad_(), torch.arange(30) % 6
    with deterministic(False):
        assert_close(*(with_gradients(call(x, index), x) for call in (Compiled(fuse(function)), function)))


def test_halves_keep_inductors_sum_in_float32():
    x, index = torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True), torch.zeros(3000, dtype=torch.int64)
    fast = Compiled(fuse(lambda x, index: functional.embedding(index.view(2, -1), x)))
    assert torch.autograd.grad(fast(x, index).sum(), x)[0][0, 0] > 2900 and not fast.count("scatter_add")


def test_rows_that_no_edge_reads_are_found_by_an_operator_that_raises():
    """Inductor's own check of an index ends the process."""
    slow = pyg.GENConv(4, 4, norm=None).double()
    fast, x, index = Compiled(accelerate(copy.deepcopy(slow))), normal(NODES, 4).requires_grad_(), edges()
    assert_close(*(with_gradients(layer(x, index), x) for layer in (fast, slow)))
    assert not fast.count("index_put")
    index[0, 3] = NODES
    with pytest.raises((RuntimeError, ValueError), match=str(NODES)):
        fast(x, index)


def _relu_of_gather(x, index):
    return torch.zeros_like(x).index_add(0, index, x[index].relu() + 1)


@pytest.mark.parametrize("function", [lambda x, _: x + functional.relu(x), _relu_of_gather], ids=["stored", "gathered"])
def test_relu_keeps_its_gradient_and_stores_no_mask(function):
    values = torch.tensor([-torch.inf, -1.0, -0.0, 0.0, 1e-40, 1.0, torch.inf, torch.nan])
    x, gradient = (part.clone() for part in torch.meshgrid(values, values, indexing="ij"))
    fast, index = Compiled(fuse(function)), torch.arange(len(x))
    results = [call(x.requires_grad_(), index) for call in (fast, function)]
    assert_close(*([y, *torch.autograd.grad(y, x, gradient)] for y in results), equal_nan=True, rtol=0, atol=0)
    saved = [node.meta["val"] for node in fast.backward.graph.find_nodes(op="placeholder")]
    assert not any(kept.dtype is torch.bool and kept.numel() == x.numel() for kept in saved)


def test_all_layers_and_their_backward_share_one_listing_of_the_edges(monkeypatch, compiled_kernels):
    def twice(layer):
        return lambda x, index: layer(layer(x, index), index)

    slow = pyg.GCNConv(4, 4).double()
    fast, x, index = Compiled(twice(accelerate(copy.deepcopy(slow)))), normal(NODES, 4).requires_grad_(), edges()
    listings = mock.create_autospec(ListedEdges.__init__, side_effect=ListedEdges.__init__)
    monkeypatch.setattr(ListedEdges, "__init__", listings)
    with deterministic(False):
        for step in (1, 2):
            assert_close(*(with_gradients(model(x, index), x) for model in (fast, twice(slow))))
            assert listings.call_count == step
            index.numpy()[0, :9] = 2


def test_an_extreme_of_both_ends_takes_one_pass_back(launches):
    def highest(a, b, index):
        return a.new_zeros(a.shape).index_reduce(0, index[1], a[index[1]] + b[index[0]], "amax", include_self=False)

    a, b, index = normal(NODES, 5).round().requires_grad_(), normal(NODES, 5).flip(0).round().requires_grad_(), edges()
    assert_close(*(with_gradients(function(a, b, index), a, b) for function in (fuse(highest), highest)))
    assert sum("sum_of" in op.program for op in launches) == 1


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_few_relations_need_no_plan(aggr):
    slow = pyg.RGCNConv(4, 5, 3, aggr=aggr).double()
    fast, x = Compiled(accelerate(copy.deepcopy(slow)), dynamic=True), normal(NODES, 4).requires_grad_(aggr != "max")
    for count in (60, 70):
        given = x, edges(count=count), torch.arange(count) % 3
        with torch.set_grad_enabled(x.requires_grad):
            results = [layer(*given) for layer in (fast, slow)]
        assert_close(*(with_gradients(y, x) if x.requires_grad else y for y in results))
    assert "gnnops.apply" in fast.forward.code and "searchsorted" not in fast.forward.code


def test_gats_scores_are_one_product(compiled_kernels):
    slow = pyg.GATConv(8, 8, heads=8)
    fast = Compiled(accelerate(copy.deepcopy(slow)), dynamic=True)
    x, index = normal(ROWS, 8).requires_grad_(), edges(ROWS, ROWS, 5000)
    found, expected = with_gradients(fast(x.float(), index), x), with_gradients(slow.double()(x, index), x)
    assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)
    assert fast.forward.code.count("map_rows.default(") == 2 or not linear.is_fast()


def _scaled(a, b, scale):
    inner = torch.cat([a, b], dim=-1)
    return torch.cat([inner * scale, 2 * inner], 1)


def _towers(a, b, scale):
    whole = torch.cat([a.view(-1, 2, 16).repeat(1, 1, 2), b.view(-1, 2, 16).repeat(1, 1, 6)], -1)
    return (whole * scale.view(whole.size(0), 1, 1))[:, 1]


def _piece_written_later(a, b, scale):
    a = a * scale
    whole = torch.cat([a, b, a, b], 1)
    a.mul_(3)
    return whole


def _whole_written(a, b, scale):
    whole = torch.cat([a, b, a, b], 1)
    whole[:, 5] = scale[:, 0]
    return whole


def _made_without_gradients(a, b, scale):
    with torch.no_grad():
        inner = torch.cat([a, b], 1)
    return torch.cat([inner, a * scale, b], 1)


#: Each gives 128 columns, and says whether their map is made piece by piece.
JOINED = {
    "factors for each row": (_scaled, True),
    "towers": (_towers, True),
    "a batch axis": (lambda a, b, scale: torch.cat([a, b, a * scale, b], -1).view(2, -1, 128), False),
    "batches of pieces": (lambda a, b, scale: torch.cat([x.view(2, -1, 32) for x in (a, b, a * scale, b)], 2), True),
    "a piece is written later": (_piece_written_later, True),
    "made without gradients": (_made_without_gradients, True),
    "the whole is written": (_whole_written, False),
    "factors for each column": (
        lambda a, b, scale: torch.cat([a, b, a, b], 1) * (scale * torch.linspace(-1, 1, 128)),
        False,
    ),
    "a slice of the columns": (lambda a, b, scale: torch.cat([a, b, a * scale, b, a], 1)[:, 9:137], False),
    "joined by rows": (lambda a, b, scale: torch.cat([a * scale, b]).repeat(1, 4), False),
    "a narrow piece": (lambda a, b, scale: torch.cat([a, b, a, b[:, 1:], scale], 1), False),
}


@pytest.mark.parametrize("name", JOINED)
def test_a_map_of_joined_columns(name, monkeypatch, compiled_kernels):
    join, is_by_pieces = JOINED[name]

    def mapped(a, b, scale, weight, bias):
        return functional.linear(join(a, b, scale), weight, bias)

    monkeypatch.setattr(columns, "_FEWEST_ELEMENTS", 0)
    shapes = (ROWS, 32), (ROWS, 32), (ROWS, 1), (5, 128), (5,)
    exact = [torch.randn(shape, dtype=torch.float64).div(4).requires_grad_() for shape in shapes]
    fast = Compiled(fuse(mapped))
    found = with_gradients(fast(*(x.float() for x in exact)), *exact)
    assert_close(found, with_gradients(mapped(*exact), *exact), rtol=1e-4, atol=1e-4, check_dtype=False)
    assert ("aten.cat" not in fast.forward.code) == (is_by_pieces and linear.is_fast())


def _features_written_later(first, second, x, y, bias):
    x = x * 2
    with torch.no_grad():
        early = first(x)
    x.sin_()
    return early + second(x) + bias


def _addend_read_again(first, second, x, y, bias):
    addend = first(x)
    return (addend + second(y)) * addend


def _sum_written(first, second, x, y, bias):
    total = first(x) + second(y)
    total[:, 0] = 1
    return total + first(y)


def _added_without_gradients(first, second, x, y, bias):
    addend = first(x)
    with torch.no_grad():
        total = addend + bias
    return total + second(y)


def _added_under_autocast(first, second, x, y, bias):
    addends = first(x), second(y)
    with torch.autocast("cpu"):
        return addends[0] + addends[1]


#: Each with the number of calls of the kernel in its forward pass.
ADDED = {
    "three maps and a bias": (lambda first, second, x, y, bias: first(x) + second(y) + bias + first(y), 1),
    "other spellings": (lambda first, second, x, y, bias: torch.add(bias, first(x).add(second(y))), 1),
    "Python's sum": (lambda first, second, x, y, bias: sum([first(x), second(y), bias]), 1),
    "added without gradients": (_added_without_gradients, 1),
    "a map and itself": (lambda first, second, x, y, bias: (lambda z: z + z)(first(x)), 1),
    "features are written later": (_features_written_later, 1),
    "an addend is read again": (_addend_read_again, 2),
    "the sum is written": (_sum_written, 2),
    "under autocast": (_added_under_autocast, 2),
    "a factor": (lambda first, second, x, y, bias: torch.add(first(x), second(y), alpha=2), 2),
    "a factor in second place": (lambda first, second, x, y, bias: torch.add(first(x), 0, second(y)), 2),
    "a number": (lambda first, second, x, y, bias: first(x) + 1 + second(y), 2),
    "a bias of one element": (lambda first, second, x, y, bias: first(x) + bias[:1] + second(y), 2),
    "a residual": (lambda first, second, x, y, bias: first(x) + second(y) + x, 1),
}


@pytest.mark.parametrize("name", ADDED)
def test_a_sum_of_maps(name, compiled_kernels):
    add, calls = ADDED[name]

    def added(x, y, bias, first, second, own_bias):
        return add(lambda z: functional.linear(z, first, own_bias), lambda z: functional.linear(z, second), x, y, bias)

    shapes = (8200, 64), (8200, 64), (64,), (64, 64), (64, 64), (64,)
    exact = [torch.randn(shape, dtype=torch.float64).div(8).requires_grad_() for shape in shapes]
    fast = Compiled(fuse(added))
    found = with_gradients(fast(*(x.float() for x in exact)), *exact)
    assert_close(found, with_gradients(added(*exact), *exact), rtol=1e-3, atol=1e-3, check_dtype=False)
    assert fast.forward.code.count("map_rows.default(") == calls * linear.is_fast()
