"""Compares a message with PyTorch's autograd in float64, on any back end."""

import numpy as np
import torch

import gnnops
from gnnops import messages as M
from gnnops._messages import define
from gnnops._operators.recorders import pull_back, push_forward
from gnnops._runtime.adapters import library_of
from gnnops._verify.trial import parts
from tests.messages import plain

ROLES = {"src": M.Src, "dst": M.Dst, "edge": M.Edge, "one": M.Shared}
#: Relative to an element's own size plus the typical size of its array's.
TOLERANCES = {"float64": 1e-9, "float32": 3e-4, "float16": 1e-2, "bfloat16": 8e-2}


def rows(edges, role):
    return {"src": (edges.num_src,), "dst": (edges.num_dst,), "edge": (edges.num_edges,)}.get(role, ())


def exact(rng, shape, scale=1.0):
    """Entries that every float type holds exactly."""
    return torch.from_numpy(np.asarray(rng.normal(size=shape) * scale)).bfloat16().half().double().numpy()


def close(found, expected, dtype, what=""):
    assert found.shape == expected.shape, what
    finite = np.abs(expected[np.isfinite(expected)])
    typical = max(np.sqrt(np.mean(finite**2)) if finite.size else 0, 1e-2)
    tolerance = TOLERANCES[dtype]
    np.testing.assert_allclose(found.astype(np.float64), expected, tolerance, tolerance * typical, err_msg=what)


def _gradients(outputs, inputs, seeds):
    live = [(y, seed) for y, seed in zip(outputs, seeds) if y.requires_grad]
    if not live:
        return [torch.zeros_like(x) for x in inputs]
    ys, seeds = zip(*live)
    return torch.autograd.grad(ys, inputs, seeds, create_graph=True, allow_unused=True, materialize_grads=True)


def compare(backend, call, oracle, inputs, dtype="float64", order=2, seed=0):
    """`call` takes the back end's arrays, and `oracle` float64 tensors. Order 1 is the gradients; order 2 adds the
    tangents, and the gradients' gradients."""
    rng = np.random.default_rng(seed)
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    arrays = {str(at): backend.put(x, dtype) for at, x in enumerate(inputs)}
    xp = library_of(arrays["0"])

    def drawn(likes):
        values = [exact(rng, tuple(x.shape)) for x in likes]
        return [torch.tensor(x, requires_grad=True) for x in values], {
            str(at): backend.put(x, dtype) for at, x in enumerate(values)
        }

    def check(what, found, expected):
        for at, tensor in enumerate(expected):
            result = found.get(str(at))
            assert result is None or result.dtype.name == dtype, f"{what} {at}"
            result = np.zeros(tensor.shape) if result is None else backend.get(backend.xp.asarray(result))
            close(result, tensor.detach().numpy(), dtype, f"{what} {at}")

    def forward(_, named):
        return {str(at): y for at, y in enumerate(parts(call(*named.values())))}

    outputs = parts(oracle(*tensors))
    check("result", forward(xp, arrays), outputs)
    if order == 0:
        return
    seeds, given = drawn(outputs)
    gradients = _gradients(outputs, tensors, seeds)

    def backward(library, named):
        return pull_back(library, forward, named, list(named), given)

    check("gradient", backward(xp, arrays), gradients)
    if order == 1:
        return
    directions, moves = drawn(tensors)
    check("tangent", push_forward(xp, forward, arrays, moves), _gradients(gradients, seeds, directions))
    check("second", pull_back(xp, backward, arrays, list(arrays), moves), _gradients(gradients, tensors, directions))


def compare_function(backend, function, arguments, edges, dtype="float64", order=2, seed=0, **options):
    """`function(namespace, *values)` gives a tuple. `arguments` holds a role and a shape for each; a role that is a
    number is a table of that many rows."""
    rng = np.random.default_rng(seed)
    indices = {role: rng.integers(0, role, edges.num_edges) for role, _ in arguments if isinstance(role, int)}
    places = {role: len(arguments) + at for at, role in enumerate(indices)}
    roles = [M.Lookup(places[role]) if role in indices else ROLES[role] for role, _ in arguments]
    op = define(lambda *values: function(M, *values[: len(arguments)]), [*roles, *[M.Edge] * len(indices)])
    graph, put = backend.graph(edges, **options), [backend.put(index) for index in indices.values()]
    inputs = [exact(rng, (*((role,) if role in indices else rows(edges, role)), *shape)) for role, shape in arguments]
    plain_roles = [indices.get(role, role) for role, _ in arguments]
    compare(
        backend,
        lambda *arrays: op(graph, *arrays, *put),
        lambda *tensors: plain.run(function, plain_roles, edges, tensors),
        inputs,
        dtype,
        order,
        seed,
    )


def graph_of(backend, pairs, num_nodes=None, **options):
    src, dst = np.array(pairs).reshape(-1, 2).T
    return gnnops.Graph(backend.put(src), backend.put(dst), num_nodes, **options)
