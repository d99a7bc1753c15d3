"""Messages under PyTorch's and JAX's transforms."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gnnops
from gnnops import messages as M
from gnnops._verify import graphs
from tests.messages import plain
from tests.messages.support import close, exact, rows
from tests.torch_adapter.cases import slow

EDGES = graphs.standard()["more sources"]


def attend(M, x, score, w):
    """A softmax, a maximum, a narrow product and a total in one pass."""
    m = M.tanh((x * score) @ w)
    return (M.reduce(M.softmax(score * x[:1]) * m, "sum") + M.reduce(m, "max"),)


CASES = {
    "sloped": (
        lambda M, x, y, w: (M.reduce(M.sigmoid(M.concat([x, y], -1) @ w) * x, "mean"),),
        [("src", (4,)), ("dst", (3,)), ("one", (7, 4))],
    ),
    "attend": (attend, [("src", (4,)), ("dst", ()), ("one", (4, 4))]),
    "chunked": (
        lambda M, x, y, w: (M.reduce(M.sin(M.tanh(x * y) @ w), "max"),),
        [("src", (33,)), ("dst", ()), ("one", (33, 4))],
    ),
}

pytestmark = pytest.mark.usefixtures("small_chunks")


class Case:
    def __init__(self, name):
        function, arguments = CASES[name]
        rng = np.random.default_rng(0)
        self.inputs = [exact(rng, (*rows(EDGES, role), *shape)) for role, shape in arguments]

        @gnnops.message
        def op(x: M.Src, y: M.Dst, w: M.Shared):
            return function(M, x, y, w)[0]

        self.op = op
        self.oracle = lambda *tensors: plain.run(function, [role for role, _ in arguments], EDGES, tensors)[0]

    def tensors(self, dtype=torch.float32, device="cpu"):
        return [torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in self.inputs]

    def expected(self):
        """The result, and the gradients of the sum of its sines."""
        tensors = self.tensors(torch.float64)
        out = self.oracle(*tensors)
        return [x.detach().numpy() for x in (out, *torch.autograd.grad(out.sin().sum(), tensors))]


@pytest.fixture(params=CASES)
def case(request):
    return Case(request.param)


def agree(found, expected):
    for x, y in zip(found, expected, strict=True):
        x, y = (z.detach().cpu().numpy() if isinstance(z, torch.Tensor) else np.asarray(z) for z in (x, y))
        close(x, y, "float32")


def torch_graph(device):
    ends = (torch.tensor(end, device=device) for end in (EDGES.src, EDGES.dst))
    return gnnops.Graph(*ends, (EDGES.num_src, EDGES.num_dst))


@pytest.mark.emulate
@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_has_no_break(case, dynamic, torch_device):
    torch.compiler.reset()
    graph, tensors = torch_graph(torch_device), case.tensors(device=torch_device)
    out = torch.compile(lambda *xs: case.op(graph, *xs), backend="aot_eager", fullgraph=True, dynamic=dynamic)(*tensors)
    agree([out, *torch.autograd.grad(out.sin().sum(), tensors)], case.expected())


@slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor(case, dynamic, torch_device):
    torch.compiler.reset()
    graph, tensors = torch_graph(torch_device), case.tensors(device=torch_device)

    @torch.compile(fullgraph=True, dynamic=dynamic)
    def step(*xs):
        out = case.op(graph, *xs)
        return out, out.sin().sum()

    out, loss = step(*tensors)
    agree([out, *torch.autograd.grad(loss, tensors)], case.expected())


def test_an_exported_program_carries_the_message(case, torch_device):
    class Model(torch.nn.Module):
        def forward(self, src, dst, *arrays):
            return case.op(gnnops.Graph(src, dst, (EDGES.num_src, EDGES.num_dst)), *arrays)

    graph, saved = torch_graph(torch_device), io.BytesIO()
    arguments = graph.src, graph.dst, *case.tensors(device=torch_device)
    torch.export.save(torch.export.export(Model(), arguments), saved)
    out = torch.export.load(saved).module()(*arguments)
    agree([out, *torch.autograd.grad(out.sin().sum(), arguments[2:])], case.expected())


def test_torch_func(case, torch_device):
    graph, (x, y, w) = torch_graph(torch_device), case.tensors(device=torch_device)
    x64, y64, w64 = case.tensors(torch.float64)

    def per_sample(function, x, y, w):
        gradient = torch.func.grad(lambda x, w: function(x, y, w).sin().sum(), (0, 1))
        return torch.vmap(gradient, (0, None))(torch.stack([x, 2 * x, -x]), w)

    def looped(function, x, y, w):
        pairs = (torch.autograd.grad(function(z, y, w).sin().sum(), (z, w)) for z in (x, 2 * x, -x))
        return map(torch.stack, zip(*pairs))

    agree(per_sample(lambda *xs: case.op(graph, *xs), x, y, w), looped(case.oracle, x64, y64, w64))
    tangent = torch.func.jvp(lambda w: case.op(graph, x, y, w), (w.detach(),), (w.detach(),))[1]
    agree([tangent], [torch.autograd.functional.jvp(lambda w: case.oracle(x64, y64, w), w64, w64)[1]])


@pytest.mark.emulate
def test_a_gradient_through_vmap(case, torch_device):
    """The operator is recorded with the batch as its heads, so its derivative sees several."""
    graph, (x, y, w) = torch_graph(torch_device), case.tensors(device=torch_device)
    x64, y64, w64 = case.tensors(torch.float64)
    out = torch.vmap(lambda x: case.op(graph, x, y, w))(torch.stack([x, 2 * x, -x]))
    expected = torch.stack([case.oracle(z, y64, w64) for z in (x64, 2 * x64, -x64)])
    agree(torch.autograd.grad(out.sin().sum(), (x, y, w)), torch.autograd.grad(expected.sin().sum(), (x64, y64, w64)))


@pytest.mark.emulate
@pytest.mark.parametrize("traced_edges", [False, True])
def test_jax_jit_and_grad(case, traced_edges, jax_device):
    sizes = EDGES.num_src, EDGES.num_dst
    ends, arrays = (jnp.array(EDGES.src), jnp.array(EDGES.dst)), [jnp.array(x, jnp.float32) for x in case.inputs]
    known = gnnops.Graph(*ends, sizes)

    def loss(arrays, ends):
        out = case.op(gnnops.Graph(*ends, sizes) if traced_edges else known, *arrays)
        return jnp.sin(out).sum(), out

    gradients, out = jax.jit(jax.grad(loss, has_aux=True))(arrays, ends)
    agree([out, *gradients], case.expected())


def test_jax_vmap_and_second_derivatives(case, jax_device):
    graph = gnnops.Graph(jnp.array(EDGES.src), jnp.array(EDGES.dst), (EDGES.num_src, EDGES.num_dst))
    (x, y, w), (x64, y64, w64) = (jnp.array(x, jnp.float32) for x in case.inputs), case.tensors(torch.float64)
    batch = jax.vmap(lambda x: case.op(graph, x, y, w))(jnp.stack([x, 2 * x, -x]))
    agree([batch], [torch.stack([case.oracle(z, y64, w64) for z in (x64, 2 * x64, -x64)])])
    product = jax.jvp(jax.grad(lambda w: jnp.sin(case.op(graph, x, y, w)).sum()), (w,), (w,))[1]
    agree([product], [torch.autograd.functional.hvp(lambda w: case.oracle(x64, y64, w).sin().sum(), w64, w64)[1]])


def test_autocast_gives_the_half_type_of_the_features(torch_device):
    @gnnops.message
    def op(x: M.Src, weight: M.Edge, w: M.Shared):
        return M.reduce(weight * (x @ w), "sum")

    graph = torch_graph(torch_device)
    x, weight, w = (torch.ones(shape, device=torch_device) for shape in ((EDGES.num_src, 4), EDGES.num_edges, (4, 4)))
    with torch.autocast(torch_device.type, torch.bfloat16):
        out = op(graph, x @ w, weight, w)
    assert out.dtype == torch.bfloat16
    agree([out[:, 0].float() / 16], [graph.in_degree.double()])


@gnnops.message
def relational(x: M.Src, y: M.Dst, relation: M.PerType, scale: M.Shared, seed: M.Shared):
    return M.reduce(M.dropout(x * y * relation * scale, 0.5, seed), "sum")


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=slow)])
def test_types_numbers_and_seeds_in_compiled_code(compiler, torch_device, jax_device):
    rng = np.random.default_rng(0)
    ends, sizes, types = (EDGES.src, EDGES.dst), (EDGES.num_src, EDGES.num_dst), rng.integers(0, 3, EDGES.num_edges)
    arrays = [exact(rng, (count, 4)).astype(np.float32) for count in (*sizes, 3)]
    out, pullback = gnnops.vjp(relational, gnnops.Graph(*ends, sizes).with_types(types), *arrays, 0.5, 7)
    expected = [x.astype(np.float64) for x in (out, *pullback(np.ones_like(out)))]

    torch.compiler.reset()
    graph = torch_graph(torch_device).with_types(torch.tensor(types, device=torch_device))
    tensors = [torch.tensor(x, device=torch_device, requires_grad=True) for x in arrays]
    out = torch.compile(relational, backend=compiler, fullgraph=True)(graph, *tensors, 0.5, 7)
    agree([out, *torch.autograd.grad(out.sum(), tensors)], expected)

    @jax.jit
    def step(graph, arrays, key):
        out, pull = jax.vjp(lambda *arrays: relational(graph, *arrays, 0.5, key), *arrays)
        return out, *pull(jnp.ones_like(out))

    graph = gnnops.Graph(*map(jnp.array, ends), sizes).with_types(jnp.array(types))
    agree(step(graph, list(map(jnp.array, arrays)), jax.random.key(7)), expected)
