"""Data parallelism. JAX fixes its devices when it starts, so `test_devices.py` runs this in a new process."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import gnnops
from gnnops.adapters.jax import fuse
from tests.conftest import stand_in
from tests.emulator import xla
from tests.jax_adapter import plain
from tests.jax_adapter.fusing import has_scatter, kernels_in
from tests.jax_adapter.plain import CASES, NODES, assert_close, edges, in_float64, jit, loss

MESH = Mesh(np.array(jax.devices()).reshape(2), ("data",))
EXPLICIT = Mesh(MESH.devices, ("data",), axis_types=(AxisType.Explicit,))
ENDS = np.array([edges(seed) for seed in range(2)])
X = CASES["mean"].arrays(lead=(2,))[0]
PARAMETERS = CASES["gatv2"].arrays(1)[1:]


def model(parameters, graph, x):
    """The shared parameters enter the kernels directly, so their gradients need the sum over devices."""
    return loss(gnnops.gcn(graph, gnnops.gatv2(graph, x, *parameters)))


def plain_model(parameters, ends, x):
    return loss(plain.gcn(*ends, CASES["gatv2"].plain(*ends, x, *parameters)))


@functools.cache
def on_one_device(shared_graph=False):
    ends = ENDS[[0, 0]] if shared_graph else ENDS
    total = jax.value_and_grad(lambda p, x: jax.vmap(plain_model, (None, 0, 0))(p, ends, x).sum())
    return in_float64(total, PARAMETERS, X)


def stack():
    return jax.tree.map(lambda *x: jnp.stack(x), *(gnnops.Graph(*ends, NODES) for ends in ENDS))


@pytest.mark.parametrize("held", ["stacked", "traced", "closed over", "replicated"])
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map(held, check_vma):
    known = gnnops.Graph(*ENDS[0], NODES)
    given, spec, graph_of = {
        "stacked": (stack(), P("data"), lambda graphs: jax.tree.map(lambda x: x[0], graphs)),
        "traced": (ENDS, P("data"), lambda ends: gnnops.Graph.from_edge_index(ends[0], NODES)),
        "closed over": (None, P(), lambda _: known),
        "replicated": (known, P(), lambda graph: graph),
    }[held]

    @jax.shard_map(mesh=MESH, in_specs=(P(), spec, P("data")), out_specs=P(), check_vma=check_vma)
    def total(parameters, graphs, x):
        return jax.lax.psum(model(parameters, graph_of(graphs), x[0]), "data")

    assert_close(jit(jax.value_and_grad(total))(PARAMETERS, given, X), on_one_device(spec == P()))
    np.testing.assert_allclose(gnnops.spmm(known, X[0]), gnnops.spmm(known, np.asarray(X[0])), atol=1e-5)


def test_vmap_grad_and_jvp_inside_shard_map():
    @jax.shard_map(mesh=MESH, in_specs=(P(), P("data"), P("data")), out_specs=P())
    def step(parameters, graphs, x):
        def total(parameters):
            return jax.lax.psum(jax.vmap(model, (None, 0, 0))(parameters, graphs, x).sum(), "data")

        return jax.value_and_grad(total)(parameters), jax.jvp(total, (parameters,), (parameters,))[1]

    value, grads = on_one_device()
    along = sum((g * np.asarray(p)).sum() for g, p in zip(grads, PARAMETERS))
    assert_close(jit(step)(PARAMETERS, stack(), X), ((value, grads), along))


def test_shard_map_without_jit():
    graph = gnnops.Graph(*ENDS[0], NODES)
    found = jax.shard_map(
        lambda x: gnnops.spmm(graph, x), mesh=MESH, in_specs=P(None, "data"), out_specs=P(None, "data")
    )
    assert_close(found(X[0]), gnnops.spmm(graph, np.asarray(X[0], np.float64)))


def test_pmap():
    def step(parameters, graph, x):
        return jax.lax.psum(jax.value_and_grad(model)(parameters, graph, x), "data")

    found = jax.device_get(jax.pmap(step, "data", in_axes=(None, 0, 0))(PARAMETERS, stack(), X))
    for device in range(2):
        assert_close(jax.tree.map(lambda x, at=device: x[at], found), on_one_device())


@pytest.mark.parametrize("spec", [P("data"), P(None, None, "data")])
@pytest.mark.parametrize("mesh", [MESH, EXPLICIT])
def test_split_arrays_outside_shard_map_are_gathered(mesh, spec):
    graph = gnnops.Graph(*ENDS[0], NODES)

    def step(layer):
        return jax.value_and_grad(lambda x: loss(jax.vmap(layer)(x)))

    expected = in_float64(step(functools.partial(plain.gcn, *ENDS[0])), X)
    x = jax.device_put(X, NamedSharding(mesh, spec))
    said = pytest.warns(UserWarning, match="shard_map") if mesh is EXPLICIT else contextlib.nullcontext()
    with jax.set_mesh(mesh), said:
        assert_close(jit(step(functools.partial(gnnops.gcn, graph)))(x), expected)


def test_pooling_with_split_pointers():
    pointers = np.array([[0, 3, NODES], [0, 0, NODES]])
    expected = [[rows.sum(0) for rows in np.split(np.asarray(x, np.float64), p[1:2])] for x, p in zip(X, pointers)]
    with jax.set_mesh(EXPLICIT), pytest.warns(UserWarning, match="shard_map"):
        assert_close(
            jit(jax.vmap(gnnops.segment_reduce))(*jax.device_put((X, pointers), P("data"))), np.array(expected)
        )


def test_shard_map_on_an_explicit_mesh():
    graph = gnnops.Graph(*ENDS[0], NODES)

    @jax.shard_map(in_specs=(P(), P("data")), out_specs=P())
    def total(parameters, x):
        pooled = gnnops.segment_reduce(x[0], np.array([0, 3, NODES])).sum()
        return jax.lax.psum(model(parameters, graph, x[0]) + pooled - x.sum(), "data")

    with jax.set_mesh(EXPLICIT):
        found = jit(jax.value_and_grad(total))(PARAMETERS, jax.device_put(X, P("data")))
    assert_close(found, on_one_device(True))


def test_results_stay_on_their_inputs_device():
    second = jax.devices()[1]
    assert gnnops.spmm(gnnops.Graph(*ENDS[0], NODES), jax.device_put(X[0], second)).devices() == {second}


@pytest.mark.parametrize("spec", [P(), P("data")], ids=["replicated", "split"])
def test_a_gpu_graph_is_built_from_arrays_on_a_mesh(spec):
    src, dst, weight, types = np.array([[0, 1, 2, 2], [1, 2, 0, 1], [1, 2, 3, 4], [0, 1, 1, 0]], np.int32)
    with stand_in(), xla.on_the_emulator(), jax.set_mesh(MESH):
        placed = jax.device_put((src, dst, np.float32(weight), types), NamedSharding(MESH, spec))
        graph = gnnops.Graph(*placed[:2], 3, weight=placed[2]).with_types(placed[3])
        found = [x.tolist() for x in (graph.src, graph.dst, graph.weight, graph.edge_type)]
    assert found == [x.tolist() for x in (src, dst, weight, types)]


@pytest.mark.parametrize("is_outside", [False, True])
@pytest.mark.parametrize("check_vma", [True, False])
def test_fuse(is_outside, check_vma, fused_at_any_size):
    def layer(w, x, ends):
        x, (src, dst) = x[0].reshape(NODES, -1), ends[0]
        own = jax.ops.segment_sum(jnp.tanh(x[src] * w + x[dst]), dst, NODES)
        known = jax.ops.segment_sum(w[None].repeat(NODES, 0)[jnp.abs(ENDS[0, 0])], ENDS[0, 1], NODES)
        return jax.lax.psum(loss(own + known), "data")

    def mapped(f):
        return jax.shard_map(f, mesh=MESH, in_specs=(P(), P("data"), P("data")), out_specs=P(), check_vma=check_vma)

    fused, arguments = fuse(mapped(layer)) if is_outside else mapped(fuse(layer)), (X[0, 0].ravel(), X, ENDS)
    assert has_scatter(jax.grad(mapped(layer), 1), *arguments)
    assert not has_scatter(jax.grad(fused, 1), *arguments)
    found, expected = (jit(jax.value_and_grad(f, (0, 1)))(*arguments) for f in (fused, mapped(layer)))
    assert_close(found, expected)


@pytest.mark.filterwarnings("error:gnnops")
@pytest.mark.parametrize("is_known", [False, True])
def test_fuse_with_edges_that_all_devices_share(is_known, fused_at_any_size):
    def layer(x, ends):
        x, (src, dst) = x[0].reshape(NODES, -1), ENDS[0] if is_known else ends
        scores = x[src, :8] * x[dst, :8]
        weights = jnp.exp(scores - jax.ops.segment_max(scores, dst, NODES)[dst])
        weights /= jax.ops.segment_sum(weights, dst, NODES)[dst]
        return jax.ops.segment_sum(weights * x[src, -8:], dst, NODES)

    def mapped(check_vma):
        return jax.shard_map(layer, mesh=MESH, in_specs=(P("data"), P()), out_specs=P("data"), check_vma=check_vma)

    checked, unchecked = (kernels_in(fuse(mapped(check_vma)), X, ENDS[0]) for check_vma in (True, False))
    assert checked == unchecked > 0
    functions = fuse(mapped(True)), mapped(True)
    assert_close(*(jit(jax.value_and_grad(lambda *args, f=f: loss(f(*args))))(X, ENDS[0]) for f in functions))


def test_fuse_with_shared_messages_and_a_split_matrix(fused_at_any_size):
    def layer(x, w):
        return jax.ops.segment_sum(jnp.tanh(x[ENDS[0, 0]] @ w), ENDS[0, 1], NODES)

    mapped = jax.shard_map(layer, mesh=MESH, in_specs=(P(), P(None, "data")), out_specs=P(None, "data"))
    x, w = X[0].reshape(NODES, -1), X[1].reshape(NODES, -1)[:8] / 4
    assert "scatter-add" not in str(jax.make_jaxpr(fuse(mapped))(x, w))
    assert_close(*(jit(jax.grad(lambda *args, f=f: loss(f(*args)), (0, 1)))(x, w) for f in (fuse(mapped), layer)))


@pytest.mark.parametrize("check_vma", [True, False])
def test_fuse_with_a_sparse_matrix_on_each_device(check_vma, fused_at_any_size):
    def layer(x, ends):
        matrix = BCOO((jnp.cos(ends[0, 0]), ends[0].T), shape=(NODES, NODES))
        return matrix @ x[0].reshape(NODES, -1)

    mapped = jax.shard_map(layer, mesh=MESH, in_specs=P("data"), out_specs=P("data"), check_vma=check_vma)
    with pytest.warns(UserWarning, match="check_vma=False") if check_vma else contextlib.nullcontext():
        assert bool(kernels_in(fuse(mapped), X, ENDS)) != check_vma
    assert_close(jit(fuse(mapped))(X, ENDS), jnp.concatenate([layer(X[at:], ENDS[at:]) for at in range(2)]))


def test_fuse_leaves_split_arrays_to_xla(fused_at_any_size):
    def layer(x):
        sent, received = (x.at[end].get(out_sharding=P(None, "data")) for end in ENDS[0])
        return (sent * received).sum(1)

    with jax.set_mesh(EXPLICIT), pytest.warns(UserWarning, match=r"inside jax\.shard_map"):
        x = jax.device_put(X[0].reshape(NODES, -1), P(None, "data"))
        assert_close(jit(fuse(layer))(x), layer(x))
