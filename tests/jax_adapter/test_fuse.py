"""`fuse` keeps the meaning of plain JAX code."""

import warnings

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.sparse import BCOO
from jax.ops import segment_max, segment_min, segment_sum

from gnnops.adapters._reports import warn_of_slower_code
from gnnops.adapters.jax import describe, fuse
from tests.jax_adapter.fusing import EDGES, NODES, WIDTH, assert_close, check, draw, ends, has_scatter, with_gradients

# Each new expression would take a second to compile. test_fuse_models.py and test_fuse_random.py run on kernels.
pytestmark = pytest.mark.usefixtures("fused_at_any_size", "uncompiled")
SRC, DST = ends()
X = draw(NODES, WIDTH)


def neighbours(x, src, dst):
    return segment_sum(x[src], dst, NODES)


def gated(x, src, dst):
    return segment_sum(jax.nn.sigmoid(x[dst]) * x[src], dst, NODES)


def softmax(scores, dst):
    weights = jnp.exp(scores - segment_max(scores, dst, NODES)[dst])
    return weights / segment_sum(weights, dst, NODES)[dst]


def attention(arrays, src, dst, mask=0.0):
    x, w = arrays
    x = x.reshape(NODES, 2, -1)
    scores = jax.nn.leaky_relu(jnp.concatenate([x[src], x[dst]], -1) @ w) + mask
    return segment_sum(x[src] * softmax(scores, dst), dst, NODES)


def out_of_range():
    odd = jnp.array([-1, -2, -NODES, -NODES - 1, NODES, NODES + 1, 2**31 - 1, -(2**31)])
    return SRC.at[:8].set(odd).at[16:24].set(odd), DST.at[8:24].set(jnp.tile(odd[::-1], 2))


@pytest.mark.parametrize(
    ("gather", "scatter"),
    [
        ({}, "segment"),
        ({}, "drop"),
        ({}, "clip"),
        ({"mode": "clip"}, "clip"),
        ({"mode": "fill"}, "segment"),
        ({"mode": "fill", "fill_value": 2.0}, "clip"),
    ],
    ids=str,
)
def test_indices_out_of_range(gather, scatter):
    def layer(x, src, dst):
        messages = x.at[src].get(**gather) + x.at[dst].get(**gather)
        return segment_sum(messages, dst, NODES) if scatter == "segment" else x.at[dst].add(messages, mode=scatter)

    check(layer, X, *out_of_range())


@pytest.mark.parametrize("mode", ["promise_in_bounds", "fill"])
def test_a_graph_with_extra_targets_serves_products_and_later_layers(mode):
    """A table that is read at both ends gains two target rows, which hold NaN under `fill`."""
    by_row = jax.lax.ScatterDimensionNumbers((1,), (0,), (0,))

    def layers(arrays, src, dst):
        x, weight = arrays
        sent, received = x.at[src].get(mode=mode), x.at[dst].get(mode=mode)
        x = segment_sum(jnp.tanh(sent @ weight + received @ weight.T), dst, NODES)
        largest = jax.lax.scatter_max(x, dst[:, None], x.at[src].get(mode=mode) * 0.5, by_row)
        return largest + segment_sum(largest.at[src].get(mode=mode), dst, NODES)

    arrays = X, draw(WIDTH, WIDTH) / 4
    assert f"[{NODES},1,{WIDTH}] = gnnops_kernel" not in str(jax.make_jaxpr(fuse(layers))(arrays, SRC, DST))
    check(layers, arrays, SRC, DST)


def test_forward_mode_reads_the_tangent_of_the_nearest_row():
    def tangent(function):
        return lambda x, *ends: jax.jvp(lambda x: function(x, *ends), (x,), (jnp.cos(x),))

    check(gated, X, *out_of_range(), transform=tangent)


def _wrapped_and_widened(x, src, dst):
    vectors = x[src, :3] - x[dst, :3]
    return vectors, jnp.tanh((vectors - jnp.round(vectors)) @ x[:3])


def test_narrow_messages_that_xla_reads_leave_the_wide_ones_fused():
    def layer(x, src, dst):
        vectors, messages = _wrapped_and_widened(x, src, dst)
        return vectors, segment_sum(messages, dst, NODES)

    check(layer, X, SRC, DST)
    assert_close(*(with_gradients(f)(X, SRC, DST) for f in (fuse(_wrapped_and_widened), _wrapped_and_widened)))


PARTS_OF_ROWS = {
    "a function of one edge": lambda x, src, dst: jax.vmap(lambda i, j: x[i] * jnp.tanh(x[j]))(src, dst),
    "the same, of numbers": lambda x, src, dst: jax.vmap(lambda i, j: x[i] * x[:, 0][j])(src, dst),
    "the same, of a range": lambda x, src, dst: jax.vmap(lambda i: x[i, 2:-1] * x[i, -1])(src),
    "the same, of columns": lambda x, src, dst: jax.vmap(lambda i: x.T[:, i])(src),
    "dynamic slices": lambda x, src, dst: jax.vmap(lambda i: jax.lax.dynamic_index_in_dim(x, i))(src),
    "two ranges": lambda x, src, dst: x[src, 2:11] * x[src, 1:10] + x[dst, :9],
    "one column": lambda x, src, dst: x[src] * x[dst, -2][:, None],
    "one head": lambda x, src, dst: x.reshape(NODES, 2, -1)[src, 1],
    "filled": lambda x, src, dst: x.at[src, 3:].get(mode="fill", fill_value=2.0),
}


@pytest.mark.parametrize("name", PARTS_OF_ROWS)
def test_gathers_with_several_columns_of_indices(name):
    check(lambda x, src, dst: segment_sum(PARTS_OF_ROWS[name](x, src, dst), dst, NODES), X, *out_of_range())


@pytest.mark.filterwarnings("ignore:gnnops left")
@pytest.mark.parametrize(
    "gather",
    [
        lambda x, src, dst: x[src, dst][:, None],
        lambda x, src, dst: jax.vmap(lambda i: jax.lax.dynamic_slice(x, (i, 0), (2, WIDTH)))(src),
        lambda x, src, dst: jax.vmap(lambda i: jax.lax.dynamic_slice(x, (i, 7), (1, 9)))(src),
        lambda x, src, dst: x.at[src, WIDTH].get(mode="fill", fill_value=2.0)[:, None],
    ],
    ids=["two indices", "two rows", "a start that is clipped", "a column out of range"],
)
def test_other_gathers_keep_their_meaning(gather):
    def layer(x):
        return segment_sum(gather(x, SRC, DST).reshape(EDGES, -1, 1) * x[SRC, None], DST, NODES)

    assert_close(with_gradients(fuse(layer))(X), with_gradients(layer)(X))


@pytest.mark.parametrize("dtype", ["uint8", "uint32"])
def test_types_of_index(dtype):
    check(neighbours, X, *(end.astype(dtype) for end in out_of_range()))


def test_known_indices_are_sorted_while_tracing():
    for src, dst in (ends(), out_of_range()):

        def layer(x, src=src, dst=dst):
            loops = jnp.arange(NODES)
            return neighbours(x, jnp.concatenate([src, loops]), jnp.concatenate([dst, loops]))

        check(layer, X)
        assert "gnnops_sort" not in str(jax.make_jaxpr(fuse(layer))(X))


def test_layers_share_their_sorts():
    def layers(x, pairs):
        return neighbours(neighbours(x, pairs[0], pairs[1]), pairs[0], pairs[1])

    assert str(jax.make_jaxpr(fuse(layers))(X, jnp.stack([SRC, DST]))).count("gnnops_sort") == 2


@pytest.mark.parametrize("reduce", [segment_max, segment_min])
def test_ties_share_the_gradient_and_empty_segments_are_infinite(reduce):
    check(lambda x, src, dst: reduce(x[src], dst, NODES), X.round(), SRC, DST)


def test_an_array_ties_with_what_is_scattered_into_it():
    check(lambda x, src, dst: x.at[dst].max(x[src]), X.round(), SRC, DST)


def test_an_index_that_is_computed_after_a_stored_message():
    def layer(w, x, src, dst):
        messages = jnp.tanh(x[src] @ w)
        return x.at[dst % 7].max(messages)

    check(layer, draw(WIDTH, WIDTH) / 4, X, SRC, DST)


def test_counts_in_many_columns():
    def mean(x, src, dst):
        counts = segment_sum(jnp.ones((EDGES, WIDTH), int), dst, NODES)
        return jnp.where(
            counts > 0, neighbours(x, src, dst) / segment_sum(jnp.ones_like(x[src]), dst, NODES).clip(1), 7
        )

    check(mean, X, *out_of_range())
    assert has_scatter(mean, X, SRC, DST) and not has_scatter(fuse(mean), X, SRC, DST)


@pytest.mark.emulate
def test_attention_is_one_reduction():
    assert len(check(attention, (X, draw(WIDTH, 1)), *out_of_range())) == 1


def test_a_softmax_of_nothing_but_masked_scores_is_nan():
    arguments = (X, draw(WIDTH, 1)), SRC, DST, jnp.where(DST == 1, -jnp.inf, 0).reshape(-1, 1, 1)
    found = fuse(attention)(*arguments)
    assert jnp.isnan(found[1]).all() and not found[3].any()
    assert_close(found, attention(*arguments))


def test_edge_network_with_a_third_index():
    def network(arrays, src, dst, graph):
        x, e, u, first, second = arrays
        e = jax.nn.relu(jnp.concatenate([e, x[src], x[dst], u[graph]], 1) @ first) @ second
        return e, segment_sum(e, src, NODES), segment_sum(e, dst, NODES)

    arrays = X, draw(EDGES, 3), draw(4, 2), draw(2 * WIDTH + 5, 40), draw(40, WIDTH)
    check(network, arrays, *out_of_range(), jnp.arange(EDGES) % 6 - 1)


def test_unread_rows_may_hold_nan():
    def layer(w, x, src, dst):
        return segment_sum(jnp.tanh(x[src] @ w), dst, NODES)

    check(layer, draw(WIDTH, WIDTH), X.at[5].set(jnp.nan), SRC, DST)


def test_slopes_at_corners_are_those_of_jax():
    def layer(x, src, dst):
        m = x[src] + x[dst]
        corners = abs(m) + jax.nn.relu(m) + jnp.maximum(m, 1) + jax.nn.relu6(3 * m) + m.max(1, keepdims=True)
        return segment_sum(corners + jax.nn.softplus(m), dst, NODES)

    check(layer, X.round(), SRC, DST)


@pytest.mark.filterwarnings("ignore:gnnops left")
def test_a_product_of_booleans_is_not_a_count():
    def layer(x, w):
        return segment_sum(((x[SRC] > 0) @ (w > 0)) * x[SRC], DST, NODES)

    assert_close(fuse(layer)(X, draw(WIDTH, WIDTH)), layer(X, draw(WIDTH, WIDTH)))


def sparse_matrix(weight, src, dst):
    return BCOO((weight, jnp.stack([dst, src], 1)), shape=(NODES, NODES))


@pytest.mark.parametrize("product", [lambda a, x: a @ jnp.tanh(a @ x), lambda a, x: a.T @ x, lambda a, x: x.T @ a])
def test_products_with_a_padded_sparse_matrix(product):
    def layer(arrays, src, dst):
        x, weight = arrays
        return product(sparse_matrix(weight, src, dst), x)

    check(layer, (X, draw(EDGES)), SRC.at[-5:].set(NODES), DST.at[-5:].set(NODES))


def test_edges_along_another_axis():
    check(jax.vmap(gated, (0, None, None)), draw(2, NODES, WIDTH), SRC, DST)


def test_readers_of_a_value_see_the_same_bits():
    def winners(x, src, dst):
        scores = jnp.exp(x[src] * x[dst] + x[src]).sum(1)
        return segment_sum((scores == segment_max(scores, dst, NODES)[dst]).astype(int), dst, NODES)

    assert ((jax.jit(fuse(winners))(X, SRC, DST) > 0) == (jnp.arange(NODES) != 3)).all()


def with_own_rule(layer):
    function = jax.custom_jvp(layer)

    @function.defjvp
    def rule(primals, tangents):
        return function(*primals), 3 * neighbours(tangents[0], *primals[1:])

    return function


NESTED = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "custom_jvp": with_own_rule,
    "scan": lambda f: lambda x, *ends: jax.lax.scan(lambda x, _: (f(x, *ends) / 8, None), x, length=2)[0],
    "cond": lambda f: lambda x, *ends: jax.lax.cond(ends[0][0] >= 0, f, lambda x, *ends: x, x, *ends),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_and_outer_transforms(name):
    check(NESTED[name](gated), X, SRC, DST)
    found = jax.jit(with_gradients(NESTED[name](fuse(gated))))(X, SRC, DST)
    assert_close(found, with_gradients(NESTED[name](gated))(X, SRC, DST))


def test_a_rule_that_calls_its_own_function_on_tangents():
    linear = jax.custom_jvp(neighbours)
    linear.defjvp(lambda primals, tangents: (linear(*primals), linear(2 * tangents[0], *primals[1:])))
    check(linear, X, SRC, DST)
    assert not has_scatter(with_gradients(fuse(linear)), X, SRC, DST)


def test_gather_message_and_sum_in_separate_calls():
    def layer(x, src, dst):
        message = jax.checkpoint(lambda a, b: jax.nn.sigmoid(b) * a)(*jax.jit(lambda x: (x[src], x[dst]))(x))
        return jax.jit(segment_sum, static_argnums=2)(message, dst, NODES)

    assert not check(layer, X, SRC, DST)[0].note


@pytest.mark.parametrize("parts", ["gather", "sum", "gather sum"])
def test_a_checkpoint_of_part_of_a_layer(parts):
    def part(name, function):
        return jax.checkpoint(function) if name in parts else function

    def layer(x, src, dst):
        messages = part("gather", lambda x: jax.nn.sigmoid(x[dst]) * x[src])(x)
        return part("sum", lambda messages: segment_sum(messages, dst, NODES))(messages)

    check(layer, X, SRC, DST)


@pytest.mark.filterwarnings("ignore:gnnops left")
@pytest.mark.parametrize("name", ["jit", "scan"])
def test_a_checkpoint_of_whole_layers_is_kept(name):
    def model(table, src, dst):
        return jax.checkpoint(NESTED[name](gated))(table[src[:NODES]], src, dst)

    assert "prevent_cse" in str(jax.make_jaxpr(fuse(model))(X, SRC, DST))


@pytest.mark.filterwarnings("ignore:gnnops left")
def test_a_checkpoint_of_messages_with_no_fused_form_is_kept():
    def layer(x, src, dst):
        messages = jax.checkpoint(lambda sent: jnp.sin((sent * x[dst]).cumsum(1)))(x[src])
        return gated(segment_sum(messages, dst, NODES), src, dst)

    assert "prevent_cse" in str(jax.make_jaxpr(fuse(layer))(X, SRC, DST))


def test_while_loop():
    def layers(x, src, dst):
        return jax.lax.while_loop(lambda x: abs(x).sum() < 1e4, lambda x: neighbours(x, src, dst), x)

    check(layers, X, SRC, DST, transform=lambda f: f)


def total(f):
    return lambda *args: jnp.sin(f(*args)).sum()


TRANSFORMS = {
    "jvp": lambda f: lambda x, *ends: jax.jvp(lambda x: f(x, *ends), (x,), (jnp.cos(x),)),
    "second": lambda f: jax.grad(total(jax.grad(total(f)))),
    "signals": lambda f: lambda x, *ends: jax.vmap(with_gradients(f), (0, None, None))(jnp.stack([x, -x]), *ends),
    "graphs": lambda f: (
        lambda x, *ends: jax.vmap(with_gradients(f), (None, 0, 0))(x, jnp.stack(ends), jnp.stack(ends[::-1]))
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_derivatives_and_vmap(name):
    check(gated, X / 4, SRC, DST, transform=TRANSFORMS[name])


def test_a_gradient_inside():
    check(jax.grad(total(gated)), X, SRC, DST, transform=lambda f: f)


def test_no_tracer_leaks():
    with jax.checking_leaks():
        check(gated, X, SRC, DST)


def test_arguments_and_results_that_are_not_arrays():
    @fuse
    def layer(x, *, count, name):
        return {name: segment_sum(x[SRC], DST, count), "count": count, "name": name}

    found = layer(X, count=NODES, name="sums")
    assert_close(found.pop("sums"), neighbours(X, SRC, DST))
    assert found == {"count": NODES, "name": "sums"}
    assert [row.fused for row in describe(layer, X, count=NODES, name="sums").rows] == [True]
    with pytest.raises(TypeError, match="expected a function"):
        fuse(X)


@pytest.mark.filterwarnings("ignore:gnnops left")
def test_effects_are_kept():
    seen = []

    def layer(x):
        jax.debug.callback(seen.append, x[SRC])
        return neighbours(x, SRC, DST)

    jax.block_until_ready(jax.jit(fuse(layer))(X))
    jax.effects_barrier()
    assert_close(seen, [X[SRC]])


def own_backward(x, src, dst):
    function = jax.custom_vjp(lambda x: neighbours(x, SRC, DST))
    function.defvjp(lambda x: (function(x), None), lambda _, g: (2 * g,))
    return function(x)


def own_gather(x, src, dst):
    gather = jax.custom_vjp(lambda x: 2 * x[SRC])
    gather.defvjp(lambda x: (gather(x), None), lambda _, g: (2 * segment_sum(g, SRC, NODES),))
    return segment_sum(gather(x), dst, NODES)


def with_loops(x, src, dst):
    return segment_sum(jnp.concatenate([x[src], x]), jnp.concatenate([dst, jnp.arange(NODES)]), NODES)


def solved(x, src, dst):
    return jax.scipy.sparse.linalg.cg(lambda x: x + segment_sum(x[src], src, NODES), x)[0]


def gathered_before_a_loop(messages, x, dst):
    return jax.lax.scan(lambda h, _: (segment_sum(messages * jnp.tanh(h[0]), dst, NODES), None), x, length=2)[0]


def straight_through(x, src, dst):
    step = jax.custom_jvp(jax.nn.relu)
    step.defjvp(lambda primals, tangents: (step(*primals), *tangents))
    return segment_sum(step(x[src]), dst, NODES)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda x, src, dst: segment_sum(x[src].cumsum(1), dst, NODES), "the cumsum at test_fuse.py"),
        (lambda x, src, dst: segment_sum(x[src] - x[src].mean(0), dst, NODES), "the reduce_sum at test_fuse.py"),
        (lambda x, src, dst: x.at[dst].multiply(x[src]), "scatter-mul"),
        (straight_through, "custom_jvp"),
        (own_backward, "inside custom_vjp"),
        (own_gather, "custom_vjp"),
        (with_loops, "one vector of indices"),
        (lambda x, src, dst: segment_sum(x[src][:-10], dst[:-10], NODES), "one vector of indices"),
        (lambda x, src, dst: segment_sum(x[src.reshape(-1, 3)].reshape(30, -1), dst[:30], NODES), "one vector"),
        (lambda x, src, dst: jnp.pad(x[src].cumsum(0), 1)[jnp.sort(dst[:NODES])], "one vector of indices"),
        (lambda x, src, dst: x[src[: 5 * (NODES - 1)].reshape(-1, 5)].sum(1), "one vector of indices"),
        (solved, "inside custom_linear_solve"),
        (lambda x, src, dst: x[src[: 5 * NODES]].reshape(NODES, 5, WIDTH).sum(1), "one vector of indices"),
        (lambda x, src, dst: x[src[: 5 * NODES]].reshape(NODES, -1), "one vector of indices"),
        (lambda x, src, dst: x[src[: 5 * NODES].reshape(5, NODES)].prod(0), "one vector of indices"),
        (lambda x, src, dst: jnp.tanh(x[:, :3][src.reshape(10, -1)] @ x[:3]).max(1), "one vector of indices"),
        (lambda x, src, dst: segment_sum(x[jnp.stack([src, dst])].prod(0), dst, NODES), "one vector of indices"),
        (lambda x, src, dst: segment_sum(jnp.tile(x, 2)[src, ::2], dst, NODES), "one vector of indices"),
        (lambda x, src, dst: jax.vmap(neighbours, (None, 0, 0))(x, src.reshape(2, -1), dst.reshape(2, -1)), "vmap"),
        (lambda x, src, dst: neighbours(x * 1j, src, dst).imag, "rows of floats"),
        (lambda x, src, dst: x * neighbours((x > 0).astype("int32"), src, dst), "rows of floats"),
        (lambda x, src, dst: jax.vmap(lambda i: sparse_matrix(X[i, 0], i, dst) @ x)(jnp.stack([src, dst])), "vmap"),
        (lambda x, src, dst: gathered_before_a_loop(x[src], x, dst), "the gather at"),
        (lambda x, src, dst: gathered_before_a_loop(x[src] - x[dst], x, dst), "the scan at"),
    ],
)
def test_what_is_not_fused_says_so_once(layer, reason):
    warn_of_slower_code.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [fuse(layer)(X, SRC, DST) for _ in range(2)]
    assert len(caught) == 1 and reason in str(caught[0].message)
    assert_close(found[0], layer(X, SRC, DST))
    if reason != "scatter-mul":
        assert_close(with_gradients(fuse(layer))(X, SRC, DST), with_gradients(layer)(X, SRC, DST))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(-1,), (10, -1)])
def test_an_embedding_is_no_cause_for_a_warning(shape):
    def model(table):
        pooled = jax.nn.standardize(table[SRC.reshape(shape)] @ table[:WIDTH]).max(-2)
        return pooled.sum(), (2 * table)[SRC[:80].reshape(10, -1)]

    warn_of_slower_code.cache_clear()
    assert_close(fuse(model)(X), model(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [
        lambda table: jnp.tanh(table[jnp.tile(jnp.arange(NODES), (7, 1))] @ table[:WIDTH]).mean(1),
        lambda table: (16 * table)[SRC.reshape(10, -1)].mean(1),
        lambda table: table.at[0].set(0)[SRC.reshape(10, -1)].mean(1),
    ],
    ids=["positions", "scaled", "padding"],
)
def test_other_embeddings_are_no_cause_for_a_warning(model):
    warn_of_slower_code.cache_clear()
    assert_close(fuse(model)(X), model(X))


def test_nnx_state_is_updated():
    nnx = pytest.importorskip("flax.nnx")

    class Layer(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.norm = nnx.Linear(WIDTH, WIDTH, rngs=rngs), nnx.BatchNorm(WIDTH, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.norm(segment_sum(self.dropout(self.linear(x)[SRC]), DST, NODES))

    def train(wrap):
        model = Layer(nnx.Rngs(0))
        step = nnx.jit(nnx.value_and_grad(wrap(lambda model: jnp.sin(model(X)).sum())))
        return [step(model), step(model)], nnx.state(model, nnx.BatchStat)

    assert_close(train(fuse), train(lambda f: f))
    assert_close(train(lambda f: lambda model: f(fuse(model.__call__))), train(lambda f: f))
    assert "gnnops_kernel" in str(jax.make_jaxpr(lambda: fuse(Layer(nnx.Rngs(0)))(X))())


def test_an_nnx_variable_takes_the_array_of_another():
    nnx = pytest.importorskip("flax.nnx")
    online, target = nnx.Param(X), nnx.Param(-X)
    fuse(lambda online, target: target.set_value(online.get_value()))(online, target)
    assert_close(target[...], X)


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [("uint64", 2**63, 0x9E3779B97F4A7C15), ("int64", -(2**63), -1), ("int8", 127, 1), ("int32", -7, 2)],
)
def test_a_sum_of_fixed_integers_wraps_around(dtype, a, b):
    def layer(x):
        total = jnp.array(a, dtype) + jnp.array(b, dtype)
        return segment_sum(x[SRC] * jnp.where(total < 0, -1, 2), DST, NODES), total

    with jax.enable_x64():
        assert_close(fuse(layer)(X), layer(X))


@pytest.mark.filterwarnings("ignore:scatter inputs")
def test_float64_and_wide_indices():
    with jax.enable_x64():
        arguments = X.astype("float64") / 3, *(end.astype("int64") for end in out_of_range())
        found, expected = (with_gradients(f)(*arguments) for f in (fuse(gated), gated))
        assert describe(gated, *arguments).rows[0].fused
        assert all(abs(a - b).max() < 1e-13 for a, b in zip(*map(jax.tree.leaves, (found, expected))))
