"""Captured code under `torch.compile`, `torch.export` and `torch.func`: it stays fused, and gives the same answers."""

import copy
import io
import os
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import remove_self_loops, softmax, to_torch_csr_tensor

from gnnops._structure.edge_list import EdgeList
from gnnops.adapters._reports import warn_of_slower_code
from gnnops.adapters.torch import accelerate, describe, fuse, scatter
from tests.layers.support import NODES, deterministic, edges, flatten, normal, seeded

from . import census, support, test_traps

pytestmark = pytest.mark.host_only

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
SAMPLE = ["APPNP", "GENConv", "EdgeConv"]
#: PyG's own code for these has graph breaks.
WITH_BREAKS = ("DynamicEdgeConv", "GravNetConv", "HEATConv", "NeighborEmbedding")


@pytest.fixture(autouse=True)
def _nothing_is_compiled_or_said_yet():
    torch.compiler.reset()
    warn_of_slower_code.cache_clear()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, **{"fullgraph": True, **options})


class Arguments:
    """A namespace that Dynamo can build."""

    def __init__(self, values):
        for name, value in values.items():
            setattr(self, name, value)


class Called(torch.nn.Module):
    """A layer of the census with its call."""

    def __init__(self, name, layer):
        super().__init__()
        self.layer, self.call = layer, census.LAYERS[name][1]

    def forward(self, given):
        return [result for result in flatten(self.call(self.layer, Arguments(given))) if result is not None]


class Twice(Called):
    """Two layers on the same edges, which a compiler would like to prepare only once."""

    def forward(self, given):
        (x,) = super().forward(given)
        return super().forward({**given, "x": x.tanh()})


def outcome(model, count=60, dtype=torch.float64):
    given = vars(census.inputs(count, dtype))
    leaves = [*(x.requires_grad_() for x in given.values() if x.is_floating_point()), *model.parameters()]
    torch.manual_seed(1)
    results, generator = model(given), seeded(2)
    loss = sum((result * torch.randn(result.shape, generator=generator)).sum() for result in results)
    return [*results, *(torch.autograd.grad(loss, leaves, materialize_grads=True) if loss.requires_grad else ())]


def gated(x, edge_index):
    src, dst = edge_index[0], edge_index[1]
    return torch.zeros_like(x).index_add_(0, dst, (x[src] + x[dst]).sigmoid() * x[src])


@pytest.mark.parametrize("name", [name for name in census.LAYERS if name != "MeshCNNConv"] if SLOW else SAMPLE)
def test_a_layer_stays_fused_as_its_edges_change(name, launches):
    fast, slow = (Called(name, layer) for layer in census.pair(name))
    fast = compiled(fast, dynamic=True, fullgraph=name not in WITH_BREAKS)
    for count in (60, 72, 100):
        launches.clear()
        assert_close(outcome(fast, count), outcome(slow, count), rtol=1e-8, atol=1e-8)
        assert launches


@pytest.mark.parametrize("name", [*SAMPLE, "GCN2Conv"] if SLOW else ["GCN2Conv"])
def test_the_default_back_end_keeps_the_promise_of_accuracy(name, launches, compiled_kernels):
    fast, slow = (Twice(name, layer) for layer in census.pair(name, torch.float32))
    eager_dropout = {"fallback_random": True}
    models = compiled(fast, "inductor", options=eager_dropout), slow
    found, own = (outcome(model, dtype=torch.float32) for model in models)
    assert launches
    for ours, theirs, exact in zip(found, own, outcome(slow.double())):
        roundings = 8 if exact.numel() > 1 else 64  # the unfused error of a single number may be small by chance
        assert (ours - exact).norm() <= 4 * (theirs - exact).norm() + roundings * 2**-24 * exact.norm()


@pytest.mark.parametrize("layer", [pyg.GCNConv(4, 4), pyg.ChebConv(4, 4, 2)], ids=["GCNConv", "ChebConv"])
def test_normalised_edges_follow_writes_in_place(layer):
    x, index = normal(NODES, 4), edges()
    slow = layer.double()
    fast = compiled(accelerate(copy.deepcopy(slow)))
    for write in (lambda: None, lambda: index[1, :5].copy_(index[0, :5]), lambda: index.numpy()[0, 9:20].fill(2)):
        write()
        assert_close(fast(x, index), slow(x, index))


@pytest.mark.parametrize("kind", [pyg.SAGEConv, pyg.GCNConv])
def test_small_graphs_are_not_sorted(kind, launches, compiled_kernels):
    slow = kind(4, 4).double()
    fast = compiled(accelerate(copy.deepcopy(slow)), dynamic=True)
    with deterministic(False):
        for count in (50, 70):
            x, index = normal(NODES, 4).requires_grad_(), edges(count=count)
            results = [layer(x, index) for layer in (fast, slow)]
            assert_close(*([result, *torch.autograd.grad(result.square().sum(), x)] for result in results))
        assert not launches
        with pytest.raises(ValueError, match="expected"):
            fast(x, index + NODES)


def test_edges_are_grouped_by_an_embeddings_rows_once_until_its_index_changes(monkeypatch):
    def layer(x, table, index, kinds):
        messages = (x[index[0]] + functional.embedding(kinds, table)).tanh() * x[index[1]]
        return torch.zeros_like(x).index_add(0, index[1], messages)

    x, table, index = normal(NODES, 4), normal(5, 4).requires_grad_(), edges()
    fast, kinds = compiled(fuse(layer)), torch.arange(index.shape[1]) % 5
    monkeypatch.setattr(EdgeList, "__init__", mock.create_autospec(EdgeList.__init__, side_effect=EdgeList.__init__))
    built = []
    for given in (kinds, kinds.clone(), kinds.flip(0) // 2):
        before = EdgeList.__init__.call_count
        assert_close(*(torch.autograd.grad(f(x, table, index, given).square().sum(), table) for f in (fast, layer)))
        built.append(EdgeList.__init__.call_count - before)
    assert built[1:] == [0, 1]


def test_a_graph_that_compiled_code_cached_serves_eager_code_too():
    x, index, slow = normal(NODES, 4), edges(), pyg.GCNConv(4, 4, cached=True).double()
    layer = accelerate(copy.deepcopy(slow))
    fast = compiled(layer)
    for call in (fast, fast, layer, lambda *given: copy.deepcopy(layer)(*given)):
        assert_close(call(x, index), slow(x, index))
        index.copy_(index.roll(1))


@pytest.mark.parametrize("trap", test_traps.TRAPS if SLOW else [test_traps.write_to_the_index])
def test_traps(trap):
    def check(function):
        torch.compiler.reset()
        fast = compiled(lambda values: function(Arguments(values)), fullgraph=False)
        assert_close(support.outcome(lambda given: fast(vars(given))), support.outcome(trap), equal_nan=True)

    try:
        check(trap)
    except (AssertionError, RuntimeError):
        pytest.skip("PyTorch's compiler gets this wrong by itself")
    check(fuse(trap))


def test_indices_are_checked_when_the_code_runs():
    x, index, fast = normal(NODES, 8), edges(), compiled(fuse(gated))
    index[0, 0] = -2  # which counts from the end
    assert_close(fast(x, index), gated(x, index))
    for row, entry in ((0, NODES), (0, -NODES - 1), (1, -1)):
        wrong = index.clone()
        wrong[row, 3] = entry
        with pytest.raises(ValueError, match="expected"):
            fast(x, wrong)


def test_dropout_follows_the_seed_and_the_mode(launches):
    class Dropping(torch.nn.Module):
        def forward(self, x, index):
            messages = functional.dropout(x[index[0]] * x[index[1]], 0.5, self.training)
            return torch.zeros_like(x).index_add(0, index[1], messages)

    x, index, fast, slow = normal(NODES, 8), edges(), compiled(fuse(Dropping())), Dropping()
    for seed, training in enumerate((True, False, True)):
        launches.clear()
        results = [torch.manual_seed(seed) and model.train(training)(x, index) for model in (fast, slow)]
        assert_close(*results)
        assert launches


def gated_without_loops(x, index):
    return gated(x, index[:, index[0] != index[1]])


@pytest.mark.parametrize(("function", "few"), [(gated, 50), (gated, NODES + 1), (gated_without_loops, 50)])
def test_code_that_was_compiled_for_few_edges_is_fused_for_many(function, few, launches):
    x, fast = normal(NODES, 8), compiled(fuse(function), dynamic=True)
    with deterministic(False):
        for count, is_fused in ((few, False), (70_000, True)):
            assert_close(fast(x, edges(count=count)), function(x, edges(count=count)))
            assert bool(launches) == is_fused


class Gated(torch.nn.Module):
    def forward(self, x, index):
        return gated(x, index)


class EmptyContainer(Gated, torch.nn.ModuleList):
    """Which is false, as any empty container is."""


@pytest.mark.parametrize("kind", [Gated, EmptyContainer])
def test_a_module_may_be_fused_after_it_was_compiled(kind):
    x, index = normal(NODES, 8), edges()
    (row,) = describe(fuse(compiled(kind())), x, index).rows
    assert (row.kind, row.fused) == (kind.__name__, True)
    assert_close(fuse(compiled(kind()))(x, index), gated(x, index))


def test_the_branches_of_cond_are_fused(launches):
    def either(x, index):
        return torch.cond(x.sum() > 0, gated, lambda x, index: gated(-x, index), (x, index))

    x, index, fast = normal(NODES, 8).abs(), edges(), compiled(fuse(either))
    for signed in (x, -x):
        launches.clear()
        assert_close(fast(signed, index), gated(x, index))
        assert launches


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_layer_is_fused_on_a_sparse_matrix(launches):
    slow = pyg.ResGatedGraphConv(8, 8).double()
    x, matrix = normal(NODES, 8), to_torch_csr_tensor(edges(), size=NODES).double()
    assert_close(compiled(accelerate(copy.deepcopy(slow)), fullgraph=False)(x, matrix), slow(x, matrix))
    assert launches


def energy(position, x, index):
    distance = (position[index[0]] - position[index[1]]).square().sum(1, keepdim=True)
    return torch.zeros_like(x).index_add(0, index[1], x[index[0]] * torch.exp(-distance)).tanh().sum()


def forces_by_autograd(energy, position, *others):
    return torch.autograd.grad(energy(position, *others), position)[0]


def forces_by_transform(energy, position, *others):
    return torch.func.grad(energy)(position, *others)


@pytest.mark.parametrize("forces", [forces_by_autograd, forces_by_transform])
def test_forces(forces, launches):
    """PyTorch can train on compiled forces only if they come from `torch.func`."""
    position, x, is_trained = normal(NODES, 3).requires_grad_(), normal(NODES, 8), forces is forces_by_transform
    x.requires_grad_(is_trained)
    found = compiled(forces, fullgraph=is_trained)(fuse(energy), position, x, edges())
    expected = forces(energy, position, x, edges())
    assert_close(found, expected)
    assert launches
    if is_trained:
        assert_close(*(torch.autograd.grad(result.square().sum(), x) for result in (found, expected)))


def test_a_graph_break_before_the_sum_says_so_once():
    def broken(x, index):
        messages = x[index[0]] * x[index[1]]
        torch._dynamo.graph_break()
        return torch.zeros_like(x).index_add(0, index[1], messages)

    x, index, fast = normal(NODES, 64), edges(count=40_000), compiled(fuse(broken), fullgraph=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_close(fast(x, index), broken(x, index))
    (message,) = [str(warning.message) for warning in caught if "gnnops" in str(warning.message)]
    assert "broken" in message and "graph break" in message


def test_describe_reports_on_a_model_as_it_is_compiled():
    (row,) = describe(compiled(accelerate(pyg.SimpleConv())), normal(NODES, 8), edges()).rows
    assert row.fused


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_fused_after_loading(strict, launches):
    fast, slow = census.pair("FeaStConv")
    given, file, auto = census.inputs(), io.BytesIO(), torch.export.Dim.AUTO
    program = torch.export.export(fast, (given.x, given.index), dynamic_shapes=({0: auto}, {1: auto}), strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    x, index = normal(20, census.D).requires_grad_(), edges(20, 20, 90)
    launches.clear()
    results = [layer(x, index) for layer in (torch.export.load(file).module(), slow)]
    assert launches
    assert_close(*([result, *torch.autograd.grad(result.square().sum(), x)] for result in results))


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.ResGatedGraphConv])
def test_functionalize_runs_pygs_code_and_says_so(kind):
    x, index, slow = normal(NODES, 4), edges(), kind(4, 4).double()
    fast = accelerate(copy.deepcopy(slow))
    with pytest.warns(UserWarning, match="functionalize"):
        assert_close(torch.func.functionalize(lambda x: fast(x, index))(x), slow(x, index))


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sin().sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),)),
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(lambda x: f(x).sin().sum()))(torch.stack([x, -x])),
    "hessian": lambda f, x: torch.func.hessian(lambda x: f(x).sin().sum())(x),
}


@pytest.mark.parametrize("is_inside", [False, True], ids=["around the fused call", "inside it"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, is_inside, launches):
    def transformed(function, x, index):
        return TRANSFORMS[name](lambda x: function(x, index), x)

    x, index = normal(NODES, 5), edges()
    found = fuse(transformed)(gated, x, index) if is_inside else transformed(fuse(gated), x, index)
    assert launches
    assert_close(found, transformed(gated, x, index))


#: Each takes a NumPy scalar.
WITH_NUMPY = [
    *(lambda c: -c, lambda c: c + 1, lambda c: 1 - c, lambda c: c - 1, lambda c: 2 * c, lambda c: 1 / c),
    *(lambda c: c / 4, lambda c: c**2, lambda c: 2**c, lambda c: c // 2, lambda c: 7 // c, lambda c: c % 2),
    *(lambda c: 7 % c, lambda c: (c > 1) & (c <= 3), lambda c: (c == 3) | (c != 2), lambda c: ~(c < 1)),
    *(lambda c: +c, lambda c: True & (c > 1), lambda c: False | (c > 1), lambda c: True ^ (c > 1)),
]


class ScaledByNumpy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = np.sqrt(9.0)

    def forward(self, x):
        total = self.scale * 1
        total += 1
        total /= 2
        total %= 1.25
        total //= 0.125
        return total * x + torch.stack([x * function(self.scale) for function in WITH_NUMPY]).cumsum(0).sin().sum(0)


def test_numpys_operators_inside_a_layers_network():
    slow, x, index = pyg.GINConv(ScaledByNumpy()).double(), normal(NODES, 4), edges()
    assert_close(compiled(accelerate(copy.deepcopy(slow)))(x, index), slow(x, index))


def test_numpys_operators_after_a_graph_break(launches):
    scaled = ScaledByNumpy()

    def layer(x, index):
        torch._dynamo.graph_break()
        return gated(scaled(x), index)

    x, index, counter = normal(NODES, 4), edges(), CompileCounterWithBackend("aot_eager")
    assert_close(compiled(fuse(layer), counter, fullgraph=False)(x, index), layer(x, index))
    assert launches and counter.frame_count


def test_a_function_that_pyg_has_wrapped_is_fused(launches):
    def layer(x, index):
        return torch.zeros_like(x).index_add(0, index[1], torch.index_select(x, 0, index[0]))

    x, index = normal(NODES, 4), edges()
    assert_close(compiled(fuse(layer))(x, index), layer(x, index))
    assert launches


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "softmax", "log_softmax", "logsumexp", "std"])
def test_torch_scatters_functions_compile_as_one_graph(name, launches):
    def layer(x, index):
        return flatten(getattr(scatter, f"scatter_{name}")(x[index[0]].sin(), index[1], 0, dim_size=len(x)))[0]

    x, index = normal(NODES, 4).requires_grad_(), edges()
    found = compiled(fuse(layer))(x, index)
    assert launches
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in (found, layer(x, index))))


def test_a_softmax_of_a_stored_product_keeps_its_gradient():
    def layer(x, weight, index):
        score = ((x[index[0]] - x[index[1]]).tanh() @ weight).relu()
        return torch.zeros_like(x).index_add(0, index[1], softmax(score, index[1], num_nodes=len(x)) * x[index[0]])

    x, weight, index = normal(NODES, 40).requires_grad_(), normal(40, 40).requires_grad_(), edges()
    results = [function(x, weight, index) for function in (compiled(fuse(layer)), layer)]
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), (x, weight))] for y in results))


def _masked_loss(x, index):
    mask = x[:, 0] > 0
    return functional.mse_loss(x[mask], x.sin()[mask]) + gated(x, index)


def _masked_edges(x, index):
    mask, weight = index[0] != index[1], index[0].double().sin()
    return torch.zeros_like(x).index_add(0, index[1][mask], x[index[0][mask]] * weight[mask].view(-1, 1))


def _mask_written_between(x, index):
    mask = index[0] != index[1]
    first = gated(x, index[:, mask])
    mask &= index[0] > 3
    return first + gated(x, index[:, mask]) * mask.sum()


def _masked_and_rearranged(x, index):
    src, dst = index[:, index[0] != index[1]]
    joined = torch.cat([x[src], x[dst]], 1).view(-1, 4, 2).transpose(1, 2).contiguous()
    return torch.zeros_like(x).index_add(0, dst, joined[:, 0] * joined[:, 1])


@pytest.mark.parametrize("function", [_masked_loss, _masked_edges, _mask_written_between, _masked_and_rearranged])
def test_edges_that_a_mask_selects_are_fused(function):
    x, index = normal(NODES, 4), edges()
    (row,) = describe(compiled(fuse(function)), x, index).rows
    assert row.fused and not row.reason
    assert_close(compiled(fuse(function))(x, index), function(x, index))


def test_inductor_may_merge_two_equal_selections(launches, compiled_kernels):
    def twice(layer):
        return lambda x, index: layer(layer(x, remove_self_loops(index)[0]), remove_self_loops(index)[0])

    x, index = normal(NODES, 4), edges()
    fast = compiled(twice(fuse(gated)), "inductor", options={"fx_graph_cache": False})
    assert_close(fast(x, index), twice(gated)(x, index))
    assert launches


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.GATConv])
def test_a_ready_made_layer_compiles_inside_a_checkpoint(kind, launches):
    slow, x, index = kind(4, 4).double(), normal(NODES, 4).requires_grad_(), edges()
    fast = accelerate(copy.deepcopy(slow))
    results = compiled(lambda x, index: checkpoint(fast, x, index, use_reentrant=False))(x, index), slow(x, index)
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in results))
    assert launches


def test_a_checkpoint_after_a_graph_break_is_fused(launches):
    def layer(x, index):
        torch._dynamo.graph_break()
        return checkpoint(gated, x.sin(), index, use_reentrant=False)

    x, index = normal(NODES, 4).requires_grad_(), edges()
    results = compiled(fuse(layer), fullgraph=False)(x, index), layer(x, index)
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in results))
    assert launches


def _copy_written(column):
    copy = column.repeat(1, 4)
    copy[:, 1] = 0
    return copy


def _source_written(column):
    column = column.clone()
    copy = column.repeat(1, 4)
    column.zero_()
    return copy


def _source_written_uncounted(column):
    column = column.clone()
    copy = column.repeat(1, 4)
    column.data.zero_()
    return copy


def _copy_written_uncounted(column):
    copy = column.repeat(1, 4)
    copy.data[:, 1] = 0
    return copy


#: Each makes four columns of one, and says whether capture can tell that they are equal.
COPIES = {
    "repeat": (lambda column: column.repeat(1, 4), True),
    "twice": (lambda column: column.repeat(1, 1).tile(4), True),
    "contiguous": (lambda column: column.expand(-1, 4).contiguous(), True),
    "clone": (lambda column: column.expand(-1, 4).clone(), True),
    "long": (lambda column: column.int().expand(-1, 4).long(), True),
    "two columns": (lambda column: torch.cat([column, column.flip(0)], 1).repeat(1, 2), False),
    "the copy is written": (_copy_written, False),
    "its source is written": (_source_written, False),
    "the copy's data are written": (_copy_written_uncounted, False),
    "its source's data are written": (_source_written_uncounted, False),
}


@pytest.mark.filterwarnings("ignore:gnnops left")
@pytest.mark.parametrize("name", COPIES)
def test_an_index_that_is_copied_for_each_column(name, launches):
    widened, is_fused = COPIES[name]

    def layer(x, index):
        src, dst = (widened(end.unsqueeze(1)) for end in index)
        return torch.zeros_like(x).scatter_add(0, dst, x.gather(0, src) * x.gather(0, dst))

    x, index = normal(NODES, 4).requires_grad_(), edges()
    results = compiled(fuse(layer), dynamic=True)(x, index), layer(x, index)
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in results))
    assert bool(launches) == is_fused


@pytest.mark.filterwarnings("ignore:gnnops left")
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("columns", [1, 2])
def test_lists_of_neighbours_that_are_copied_for_each_column(columns, is_compiled, launches):
    def layer(x, lists):
        index = lists.view(3, -1, columns).repeat(1, 1, 48 // columns)
        return (x.gather(1, index).view(3, 500, 40, 48) - x.unsqueeze(2)).sin().sum(2)

    x, lists = normal(3, 500, 48).requires_grad_(), torch.randint(500, (3, 500, 40, columns))
    fused = compiled(fuse(layer)) if is_compiled else fuse(layer)
    results = fused(x, lists), layer(x, lists)
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in results))
    assert bool(launches if is_compiled else describe(fused, x, lists).rows[0].fused) == (columns == 1)


class ByColumns(torch.nn.Module):
    def forward(self, x, src, dst):
        return torch.zeros_like(x).index_add(0, dst, x.gather(0, src))


@pytest.mark.parametrize("trace", [lambda f, args: compiled(f)(*args), torch.export.export], ids=["compile", "export"])
def test_a_gather_by_columns_of_unknown_origin_says_that_it_is_not_fused(trace):
    src, dst = edges(500, 500, 40_000)
    warn_of_slower_code.cache_clear()
    with pytest.warns(UserWarning, match="gather has no fused form"):
        trace(fuse(ByColumns()), (normal(500, 48), src.unsqueeze(1).repeat(1, 48), dst))


@pytest.mark.parametrize("layer", [pyg.TAGConv(4, 4), pyg.ChebConv(4, 4, 2)], ids=["TAGConv", "ChebConv"])
def test_normalised_edges_have_the_strides_that_were_traced(layer):
    x, index = normal(NODES, 4), edges().T.contiguous().T
    assert_close(compiled(accelerate(copy.deepcopy(layer.double())), "inductor")(x, index), layer(x, index))


def test_a_graph_stays_fused_after_a_mask_of_its_nodes(launches):
    def pooled(x, index):
        keep = x[:, 0] > -1
        kept_edges = index[:, keep[index[0]] & keep[index[1]]]
        return layer(x[keep], (keep.cumsum(0) - 1)[kept_edges])

    x, index, layer = normal(500, 48), edges(500, 500, 60_000), gated
    expected, layer = pooled(x, index), fuse(gated)
    with deterministic(False):
        assert_close(compiled(pooled)(x, index), expected)
    assert launches


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.ResGatedGraphConv])
def test_sizes_whose_range_has_no_end(kind):
    x, index, slow = normal(NODES, 4), edges(), kind(4, 4).double()
    torch._dynamo.mark_dynamic(x, 0, min=2, max=float("inf"))
    torch._dynamo.mark_dynamic(index, 1, min=2, max=float("inf"))
    with deterministic(False):
        assert_close(compiled(accelerate(copy.deepcopy(slow)))(x, index), slow(x, index))
