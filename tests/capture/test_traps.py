"""Code that would get a wrong value or gradient from a tensor that is computed late, or never."""

import contextlib
import copy
import functools
import gc
import pickle
import weakref

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import to_dlpack

from gnnops._compiler.expr.leaves import read
from gnnops._compiler.expr.nodes import walk
from gnnops._compiler.rewrite.linear_maps import is_costly
from gnnops.adapters.torch import fuse, nn
from gnnops.adapters.torch._capture import _launch
from gnnops.adapters.torch._capture._lazy import _LONGEST, Lazy
from tests.layers.support import EDGES, NODES

from .support import WIDTH, assert_same, inputs, outcome, report, total

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.(script|trace)")
TRAPS = []


def trap(function):
    TRAPS.append(function)
    return function


class Reversed(torch.autograd.Function):
    """Its backward is not the derivative of its forward."""

    @staticmethod
    def forward(ctx, x, how):
        if how == "in place":
            ctx.mark_dirty(x.mul_(2))
        ctx.save_for_backward(x)
        return x * 2 if how == "new" else x

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.saved_tensors[0], None


def both(g):
    return g.x[g.src] * g.y[g.dst]


for _how in ("new", "same", "in place"):

    @trap
    def custom_function(g, how=_how):
        m = both(g)
        return total(g, Reversed.apply(m, how) * g.x[g.src] + m)


@trap
def custom_function_of_dependent_tensors(g):
    return total(g, Reversed.apply(g.x[g.src] * g.e * g.e.exp(), "new"))


@trap
def custom_function_after_writes(g):
    m, n = both(g), both(g)
    m *= g.e
    n[:, :2] *= 3
    return total(g, Reversed.apply(m, "new") + Reversed.apply(n, "new"))


@trap
def block_without_gradients(g):
    m = both(g)
    with torch.no_grad():
        gate, other, first = m.sigmoid(), g.x[g.src], m.cumsum(0)
    return total(g, gate * m * other + first)


@trap
def write_without_gradients(g):
    m = both(g)
    with torch.no_grad():
        m.clamp_(-0.1, 0.1)
    return total(g, m * g.e)


@trap
def write_after_a_read(g):
    m = both(g)
    earlier = m * 2
    m += g.e
    return total(g, earlier * m)


@trap
def write_after_a_read_of_a_computed_tensor(g):
    m = both(g)
    earlier = m + 2
    m[0] = 7
    return total(g, earlier.cumsum(1) * m)


@trap
def write_to_a_view_and_its_base(g):
    m, n = both(g), both(g)
    half, other_half = m[:, :4], n.view(-1, 2, 4)
    m += 1
    other_half *= 3
    return total(g, half), total(g, n)


@trap
def write_to_the_table(g):
    h = g.x.clone()
    m = h[g.src] * h[g.dst]
    h += 1
    out = total(g, m)
    h.relu_()
    return out, h


@trap
def write_to_edge_features_and_shared_values(g):
    e, v = g.e.clone(), g.v.clone()
    m = g.x[g.src] + e + v
    e[:, 1] = 5
    F.relu(e, inplace=True)
    v.mul_(2)
    return total(g, m * m), e


@trap
def write_through_out(g):
    e = g.e.detach().clone()
    m = g.x[g.src] + e
    torch.mul(e, 2, out=e)
    return total(g, m.tanh())


@trap
def write_to_the_index(g):
    src = g.src.clone()
    m = g.x.detach()[src]
    (src.data if src.is_cpu else src).zero_()  # a GPU learns of a write to `.data` only later
    return total(g, m * g.x[src])


def _helper(m: torch.Tensor) -> torch.Tensor:
    return m.tanh() * m


def _writer(m: torch.Tensor) -> torch.Tensor:
    return m.mul_(3)


@trap
def scripted_helper(g):
    m = both(g)
    return total(g, torch.jit.script(_helper)(m) + m)


@trap
def scripted_write(g):
    m = both(g)
    torch.jit.script(_writer)(m)
    return total(g, m * g.x[g.src])


@trap
def compiled_helper(g):
    return total(g, torch.compile(_helper, backend="eager")(both(g)) * g.x[g.src])


@trap
def branch_on_data(g):
    m = both(g)
    return total(g, m * 2 if m.max() > 0 else -m)


@trap
def numpy_and_sizes(g):
    m = both(g)
    return total(g, m * float(m.detach().cpu().numpy().std()) * int(m.size(0)) / len(m))


@trap
def across_the_edges(g):
    m = both(g)
    return total(g, F.batch_norm(m, None, None, training=True) + m.mean(0) + m.softmax(0) + m.flip(0) + m.sum())


@trap
def the_edges_axis_in_a_reshape(g):
    m = both(g)
    return total(g, m.view(WIDTH, EDGES).T * m.view(-1, 2).repeat(1, 2).view(EDGES, -1)[:, :WIDTH])


@trap
def rows_that_no_edge_reads(g):
    h = torch.cat([g.x[:-1].abs() + 1, torch.zeros(1, WIDTH), torch.full((1, WIDTH), torch.nan)])
    return total(g, (h[g.src].log() * g.v).sqrt().nan_to_num() + 1 / h[g.src] + h[g.src] @ g.m)


@trap
def the_length_of_a_loop(g):
    return total(g, (g.x[g.src] - g.x[g.dst]).norm(dim=1, keepdim=True) * g.y[g.src])


@trap
def negative_and_boolean_indices(g):
    return total(g, g.x[g.src - NODES]), g.x[g.x[:, 0] > 0]


@trap
def an_index_for_each_column(g):
    index = (g.dst[:, None] + torch.arange(WIDTH)) % NODES
    return g.y.scatter_add(0, index, both(g))


@trap
def a_narrower_type(g):
    return total(g, both(g).half().double() + g.x.detach()[g.src].float())


@trap
def hooks_and_retained_gradients(g):
    m = both(g)
    m.register_hook(lambda grad: grad * 3)
    return total(g, m * m)


@trap
def forces(g):
    vectors = g.x[:, :3][g.src] - g.x[:, :3][g.dst]
    energy = total(g, vectors.square().sum(1, keepdim=True) * g.y[g.src]).tanh().sum()
    return torch.autograd.grad(energy, [vectors, g.x], create_graph=True)


for _reentrant in (False, True):

    @trap
    def checkpoint_inside(g, reentrant=_reentrant):
        out = total(
            g, checkpoint(lambda m: (m * g.e.detach()).tanh() * g.y.detach()[g.src], both(g), use_reentrant=reentrant)
        )
        if not reentrant:
            return out
        out.sum().backward()  # this kind of checkpoint refuses `autograd.grad`
        return out.detach(), g.x.grad, g.y.grad


@trap
def transform_inside(g):
    return total(g, torch.vmap(torch.tanh)(both(g))), torch.func.grad(lambda x: total(g, x[g.src].sin()).sum())(g.x)


@trap
def results_for_each_edge(g):
    m = both(g)
    return m, m.detach(), g.x[g.src], total(g, m)


@trap
def our_own_layers_inside(g):
    layer = nn.GINEConv(torch.nn.Identity(), edge_dim=None).double()
    return layer(g.x, torch.stack([g.src, g.dst]), both(g))


@trap
def masks_after_a_linear_map(g):
    m = F.linear(both(g).relu(), g.m, g.v)
    return total(g, m * (g.w > 0)), total(g, m * (g.w > 0).byte()), total(g, m + (g.e > 0)), total(g, m + (both(g) > 0))


@trap
def a_comparison_has_no_gradient(g):
    gate = (both(g) > 0).double()
    assert not gate.requires_grad
    return total(g, Reversed.apply(gate, "new") * g.e)


@trap
def a_narrow_comparison_of_masked_values(g):
    m = (g.x.float()[g.src] * g.y.float()[g.dst]).masked_fill(g.e > 0, 0)
    return g.e[(m @ g.v.float()) > 0.1]


@trap
def views_that_rely_on_the_layout(g):
    m = g.x.view(NODES, 2, 4)[g.src].transpose(1, 2) * g.w[:, None]
    return (
        m.transpose(1, 2).view(EDGES, -1),
        both(g).T.clone().T.view(-1),
        g.x.T.index_add(1, g.dst, both(g).T).view(-1),
    )


@trap
def write_through_the_out_of_a_product(g):
    e = g.e.detach().clone()
    m = g.x[g.src] + e
    torch.mm(g.e.detach(), g.m.detach(), out=e)
    return total(g, m.tanh())


@trap
def requires_grad_set_midway(g):
    e, m = g.e.detach().clone(), g.x.detach()[g.src]
    earlier = g.x[g.src] * e
    e.requires_grad = m.requires_grad = True
    energy = total(g, earlier * e * Reversed.apply(m, "new")).sum()
    return torch.autograd.grad(energy, [e, m], create_graph=True)


@trap
def write_after_the_scatter(g):
    e = g.e * 2
    out = total(g, (g.x[g.src] + e).tanh())
    e += out[g.dst]
    return out, e.sin()


@trap
def write_after_a_map_of_a_concatenation(g):
    e = g.e * 2
    rows = torch.cat([g.x[g.src], e], 1)
    wide = (rows @ g.big.repeat(2, 1)).tanh()
    e += (rows @ g.m.repeat(2, 1)).cumsum(1) + total(g, wide)[g.dst, :8]
    return e.sin()


for _change in (lambda m: m.transpose_(1, 2), lambda m: m.unsqueeze_(1), lambda m: m.detach_()):

    @trap
    def a_view_of_a_tensor_that_changes_its_shape_or_history(g, change=_change):
        m = (g.x[g.src][:, :4, None] * g.y[g.dst][:, None, :4]).tanh() * 2
        row = m[:, 0]
        change(m)
        return total(g, row), m.sum(0)


@trap
def memory_taken_without_asking(g):
    holder, m = torch.empty(0, dtype=torch.float64), both(g)
    holder.data = m
    return holder, torch.nn.Parameter(both(g)) * 2, total(g, m * g.x[g.src])


@trap
def the_gradient_of_an_expanded_tensor(g):
    expanded = g.y[:10, None].expand(-1, 4, -1)
    expanded.retain_grad()
    out = (g.x[g.src[:40].view(10, 4)] * expanded).sum(1)
    return torch.autograd.grad(out.sum(), expanded, create_graph=True)


def neighbours(g):
    return g.x[g.src[:40].view(10, 4)]


@trap
def a_custom_view_that_is_expanded(g):
    return (neighbours(g) * Reversed.apply(g.y, "same")[:10, None].expand(-1, 4, -1)).sum(1)


@trap
def the_gradient_of_a_view_that_is_expanded(g):
    view = g.y[:10]
    out = (neighbours(g) * view[:, None].expand(-1, 4, -1) * view[0].expand(4, -1)).sum(1)
    return torch.autograd.grad(out.sum() + view.sum(), view, create_graph=True)


@trap
def write_after_an_expand(g):
    y = g.y[:10].clone()
    expanded = y[:, None].expand(-1, 4, -1)
    y.mul_(g.v)
    return (neighbours(g) * expanded).sum(1)


@trap
def nested_checkpoints_are_given_an_expanded_tensor(g):
    def inner(expanded):
        return (neighbours(g) * expanded).tanh().sum(1)

    def outer(expanded):
        return checkpoint(inner, expanded, use_reentrant=False) * 2

    return checkpoint(outer, g.y[:10, None].expand(-1, 4, -1), use_reentrant=False)


@trap
def a_checkpoint_fills_a_list(g):
    def block(x, found):
        found.append(total(g, x[g.src] * found[0]))
        return x * 2

    found = [both(g)]
    return checkpoint(block, g.x, found, use_reentrant=False), found[1].detach()


@trap
def batch_normalisation_of_the_longest_term(g):
    m, statistics = both(g), torch.ones(2, WIDTH, dtype=torch.float64)
    while isinstance(m, Lazy) and m.term.length < _LONGEST:
        m = m * 1
    return F.batch_norm(m, *statistics, training=True), statistics


@trap
def a_traced_helper_keeps_its_constants(g):
    scale = 2
    helper = torch.jit.trace(lambda m: m * scale, torch.ones(1))
    scale = 3
    return total(g, helper(both(g)))


@trap
def unusual_arguments(g):
    return both(g).softmax(1, torch.float32).detach(), total(g, F.linear(g.x[g.src], g.m, g.e))


@trap
def the_gradient_of_a_sign(g):
    return torch.autograd.grad(total(g, both(g).sign()).sum(), g.x)


for _cut in (torch.detach, lambda m: m > 0):
    for _reader in (total, lambda g, m: Reversed.apply(m, "new")):

        @trap
        def a_backward_pass_for_each_of_two_losses(g, cut=_cut, reader=_reader):
            hidden = (g.y.tanh()[g.src] * g.y[g.dst]).repeat(1, 5)
            m = F.linear(hidden, g.big[:, :40])
            reader(g, g.x[g.src] * cut(m)).sum().backward()
            return total(g, m.tanh()), g.x.grad


@pytest.mark.parametrize("function", TRAPS, ids=lambda function: function.__name__)
def test_trap(function):
    assert_same(function)


@pytest.mark.parametrize("function", [custom_function_of_dependent_tensors, scripted_helper, write_after_a_read])
def test_second_derivatives(function):
    assert_same(function, order=2)


@pytest.mark.parametrize("function", [block_without_gradients, write_after_a_read, write_to_the_table, forces])
def test_these_still_fuse(function):
    assert report(function).fused


def test_a_checkpoint_around_fused_code():
    fused = fuse(lambda g, x: total(g, (x[g.src] * g.y[g.dst]).tanh()))

    def function(g):
        return checkpoint(fused, g, g.x, use_reentrant=False)

    assert_same(function)
    assert_same(lambda g: torch.autograd.grad(function(g).sum(), g.x))


def test_a_checkpoint_around_attention_on_a_new_graph():
    def attend(g):
        return total(g, (g.x[g.dst] * g.y[g.src]).sum(-1, keepdim=True).tanh() * g.y[g.src])

    found = outcome(lambda g: checkpoint(fuse(attend), g, use_reentrant=False))
    torch.testing.assert_close(found, outcome(attend))


def test_a_checkpoint_of_fused_code_that_is_given_a_lazy_tensor():
    inner = fuse(lambda g, m: total(g, (m * g.x[g.src]).tanh()))
    assert_same(lambda g: checkpoint(inner, g, both(g), use_reentrant=False))


def test_a_module_that_checkpoints_its_own_fused_method():
    class Layer(torch.nn.Module):
        def forward(self, g):
            return checkpoint(self.step, g, use_reentrant=False)

        @fuse
        def step(self, g):
            return total(g, both(g).tanh())

    torch.testing.assert_close(outcome(fuse(Layer())), outcome(lambda g: total(g, both(g).tanh())))


def test_a_write_after_the_scatter_in_a_checkpoint():
    found = outcome(lambda g: checkpoint(fuse(write_after_the_scatter), g, use_reentrant=False))
    torch.testing.assert_close(found, outcome(write_after_the_scatter))


@pytest.mark.parametrize("call", [lambda block, g: block(g), functools.partial(checkpoint, use_reentrant=False)])
def test_a_write_after_the_call_is_an_error(call, place):
    def block(g, change=fuse):
        e = g.e.repeat(1, 3)
        out = change(lambda: total(g, (g.x.repeat(1, 3)[g.src] + e).tanh()))()
        return out.sum() + e.add_(1).sin().sum()

    if place != "host" and not isinstance(call, functools.partial):  # a GPU saves a copy, and so stays right
        torch.testing.assert_close(outcome(block), outcome(functools.partial(block, change=lambda step: step)))
        return
    loss = call(block, inputs())
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_a_checkpoint_keeps_no_edge_features():
    memories = []

    def block(g):
        e = g.e * 2
        memories.append(weakref.ref(e.untyped_storage()))
        return total(g, (g.x[g.src] + e).tanh())

    out = checkpoint(fuse(block), inputs(), use_reentrant=False)
    assert out.requires_grad and memories[0]() is None


def test_nothing_waits_for_the_garbage_collector():
    g = inputs()
    g.e = g.e.detach()
    alive = weakref.ref(g.e)
    gc.disable()
    try:
        fuse(lambda g: total(g, g.x[g.src] * g.e))(g).sum().backward()
        del g
        assert alive() is None
    finally:
        gc.enable()


def test_inference_mode():
    g = inputs()
    with torch.inference_mode():
        found = fuse(write_to_edge_features_and_shared_values)(inputs())
    torch.testing.assert_close(found, write_to_edge_features_and_shared_values(g))


def test_a_kept_tensor_outlasts_writes_and_copies():
    g, kept = inputs(), []
    fuse(lambda: kept.append(g.x.detach()[g.src] + g.e.detach()))()
    expected = (g.x[g.src] + g.e).detach()
    g.e.data.zero_()
    for tensor in (kept[0], copy.deepcopy(kept[0]), pickle.loads(pickle.dumps(kept[0]))):
        assert torch.equal(tensor, expected)


@pytest.mark.host_only
@pytest.mark.parametrize("is_returned", [True, False])
def test_a_tensor_that_escapes_has_memory(is_returned):
    def function(g, kept):
        kept.append(both(g))
        return total(g, kept[0].tanh()), kept[0]

    g, kept = inputs(), []
    m = fuse(function)(g, kept)[1] if is_returned else (fuse(function)(g, kept), kept[0])[1]
    holder, parameter = torch.empty(0, dtype=torch.float64), torch.nn.Parameter(m)
    holder.data = m
    for tensor in (holder, parameter, torch.from_dlpack(to_dlpack(m)), torch.from_numpy(m.detach().numpy())):
        assert torch.equal(tensor, both(g))
    parameter.square().sum().backward()
    torch.optim.SGD([parameter], lr=0.5).step()
    assert isinstance(parameter, torch.nn.Parameter) and not parameter.any()


@pytest.mark.host_only
def test_a_tensor_that_has_no_memory_yet_gives_no_address():
    with pytest.raises(RuntimeError, match="data pointer"):
        fuse(lambda g: to_dlpack(both(g)))(inputs())


@pytest.mark.host_only
@pytest.mark.parametrize("write", [lambda e: e.detach().numpy().fill(3), lambda e: e.data.zero_()])
@pytest.mark.parametrize("copies", [1, 3], ids=["narrow", "wide"])
def test_an_uncounted_write_before_backward_changes_no_gradient(write, copies):
    def gradient(wrap):
        g = inputs()
        e = g.e.repeat(1, copies)
        out = wrap(lambda: total(g, (g.x.repeat(1, copies)[g.src] + e).relu()))()
        write(e)
        return torch.autograd.grad(out.sum(), g.x)

    with contextlib.nullcontext() if copies == 1 else pytest.raises(RuntimeError, match="changed in place"):
        torch.testing.assert_close(gradient(fuse), gradient(lambda function: function))


@pytest.mark.host_only
def test_a_write_through_numpy_during_the_call():
    def function(g):
        array = g.e.detach().numpy().copy()
        m = g.x[g.src] + torch.from_numpy(array)
        later = g.e * 1
        n = g.x[g.src] + later
        array[:] = later.detach().numpy()[:] = 7
        return total(g, (m * n).tanh())

    assert_same(function)


def test_the_gradient_of_a_tensor_that_was_fused_away_is_refused():
    def function(g, retain):
        m = both(g)
        if retain:
            m.retain_grad()
        return m, total(g, m.tanh())

    m, out = fuse(function)(inputs(), False)
    for ask in (m.retain_grad, lambda: torch.autograd.grad(out.sum() + m.sum(), m)):
        with pytest.raises(RuntimeError, match="retain_grad"):
            ask()
    m, out = fuse(function)(inputs(), True)
    out.sum().backward()
    torch.testing.assert_close(m.grad, 1 - m.tanh() ** 2)


def test_the_gradient_of_an_expansion_that_was_fused_away_is_refused():
    def function(g):
        expanded = g.y[:10, None].expand(-1, 4, -1)
        return torch.autograd.grad((neighbours(g) * expanded).sum(1).sum() + expanded.sum(), expanded)

    with pytest.raises(RuntimeError, match="retain_grad"):
        fuse(function)(inputs())


def test_a_returned_dict_is_the_one_that_was_given():
    def function(g, batch):
        batch["messages"] = both(g)
        batch["sums"] = [total(g, batch["messages"])]
        return batch

    batch = {}
    assert fuse(function)(inputs(), batch) is batch


def test_a_write_that_cannot_be_watched_is_an_error():
    def function(g):
        e = g.e.clone()
        m = g.x[g.src] + e
        torch.jit.script(_writer)(e)
        return total(g, m)

    with pytest.raises(RuntimeError, match="changed in place"):
        fuse(function)(inputs())


@pytest.mark.host_only
@pytest.mark.parametrize(
    "function",
    [
        lambda g: g.x[g.src + 5],
        lambda g: g.x.new_zeros(3, WIDTH).index_add_(0, g.dst, both(g)),
        lambda g: g.x.float().index_add(0, g.dst, both(g)),
        lambda g: both(g) + g.e[:, :3],
        lambda g: both(g).view(-1, 7),
        lambda g: both(g) @ g.m[:3],
    ],
)
def test_errors_are_pytorchs(function):
    errors = []
    for call in (function, fuse(function)):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            call(inputs())
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_a_residual_for_each_edge_is_not_summed_from_the_start_in_every_layer(monkeypatch):
    def layers(g):
        x, e, sums = g.x.repeat(1, 5), g.e.repeat(1, 5), []
        for layer in range(8):
            e = e + x[g.src] * (g.e.repeat(1, 5) + layer)
            sums.append(total(g, e.tanh()))
        return tuple(sums)

    arrays, run = [], _launch.run

    def counting(goals, *others):
        arrays.append(sum(node.op is read and node.size == 40 for node in walk(goal.expr for goal in goals)))
        return run(goals, *others)

    monkeypatch.setattr(_launch, "run", counting)
    assert_same(layers)
    assert max(arrays) <= 5


@pytest.mark.parametrize("carried", [True, False], ids=["from layer to layer", "by several scatters"])
def test_no_wide_product_is_computed_by_two_kernels(carried, monkeypatch):
    def layers(g):
        x, matrix = g.x.repeat(1, 5), g.m.repeat(5, 5) / 40
        e, sums = ((x[g.src] * x[g.dst]) @ matrix).tanh(), []
        for power in (1, 2, 3):
            sums.append(total(g, e**power))
            e = e + (e @ matrix + x[g.src]).tanh() if carried else e
        return tuple(sums)

    products, run = [], _launch.run

    def counting(goals, *others):
        products.extend(node for node in walk(goal.expr for goal in goals) if is_costly(node, on_gpu=False))
        return run(goals, *others)

    monkeypatch.setattr(_launch, "run", counting)
    assert_same(layers)
    assert len(products) == (3 if carried else 1)
