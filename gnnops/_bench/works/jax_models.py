"""A loss and its gradients under `jax.jit`, with and without `fuse`. The layers compute what jraph's do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_max, segment_sum

from gnnops._bench.cases import Case, Contender, Entry, Trial, WrongResult
from gnnops._bench.inputs.edges import Graphs, to_host
from gnnops.adapters.jax import fuse

WIDTH, HEADS, GRAPHS_IN_BATCH = 64, 8, 512
_Dense = Callable[[Any, int], Any]


def _gcn(dense: _Dense, x: Any, src: Any, dst: Any) -> Any:
    for _ in range(2):
        ends = [jnp.concatenate([end, jnp.arange(len(x))]) for end in (src, dst)]
        sent, received = (jax.lax.rsqrt(segment_sum(jnp.ones_like(end), end, len(x)) * 1.0)[:, None] for end in ends)
        x = segment_sum((jax.nn.relu(dense(x, WIDTH)) * sent)[ends[0]], ends[1], len(x)) * received
    return x


def _gat(dense: _Dense, x: Any, src: Any, dst: Any) -> Any:
    for _ in range(2):
        heads = dense(x, WIDTH).reshape(len(x), HEADS, -1)
        sent = heads[src]
        scores = jax.nn.leaky_relu(dense(jnp.concatenate([sent, heads[dst]], -1), 1))
        weights = jnp.exp(scores - segment_max(scores, dst, len(x))[dst])
        weights /= segment_sum(weights, dst, len(x))[dst]
        x = jax.nn.leaky_relu(segment_sum(sent * weights, dst, len(x))).reshape(len(x), WIDTH)
    return x


def _graph_network(dense: _Dense, x: Any, src: Any, dst: Any, e: Any, u: Any, *counts: Any) -> Any:
    """`counts` are each graph's nodes and edges. The last graph is padding."""

    def mlp(*parts: Any) -> Any:
        return dense(jax.nn.relu(dense(jnp.concatenate(parts, 1), WIDTH)), WIDTH)

    x, e, u = (dense(features, WIDTH) for features in (x, e, u))
    of_node, of_edge = (jnp.arange(len(u)).repeat(n, total_repeat_length=len(y)) for n, y in zip(counts, (x, e)))
    for _ in range(3):
        e = mlp(e, x[src], x[dst], u[of_edge])
        x = mlp(x, segment_sum(e, src, len(x)), segment_sum(e, dst, len(x)), u[of_node])
        u = mlp(segment_sum(x, of_node, len(u)), segment_sum(e, of_edge, len(u)), u)
    return u[:-1]


def _inputs(case: Case, graphs: Graphs, draw: Callable[..., Any]) -> list[Any]:
    edges = graphs.edges(case.graph)
    src, dst = to_host(edges.src), to_host(edges.dst)
    if case.model != "graph-network":
        return [draw(edges.num_nodes, WIDTH), src, dst]
    node_ptr = np.asarray(graphs.datasets[case.graph].node_ptr)[: GRAPHS_IN_BATCH + 1]
    edge_ptr = np.searchsorted(dst, node_ptr)
    nodes, count = (int(ptr[-1] * 1.05) + 1 for ptr in (node_ptr, edge_ptr))
    ends = [np.pad(end[: edge_ptr[-1]], (0, count - edge_ptr[-1]), constant_values=node_ptr[-1]) for end in (src, dst)]
    counts = np.diff(node_ptr, append=nodes), np.diff(edge_ptr, append=count)
    return [draw(nodes, 8), *ends, draw(count, 4), draw(len(node_ptr), 2), *counts]


def trial(case: Case, graphs: Graphs) -> Trial:
    rng = np.random.default_rng(graphs.seed)
    model: Any = {"gcn": _gcn, "gat": _gat, "graph-network": _graph_network}[case.model or ""]
    inputs = jax.device_put(_inputs(case, graphs, lambda *shape: rng.standard_normal(shape, np.float32)))
    parameters: list[Any] = []

    def new_dense(x: Any, width: int) -> Any:
        weight = rng.standard_normal((x.shape[-1], width), np.float32) / np.float32(x.shape[-1] ** 0.5)
        parameters.append((weight, np.zeros(width, np.float32)))
        return x @ weight

    jax.eval_shape(partial(model, new_dense), *inputs)
    parameters = jax.device_put(parameters)

    def loss(parameters: list[Any], *inputs: Any) -> Any:
        each = iter(parameters)

        def dense(x: Any, width: int) -> Any:
            weight, bias = next(each)
            return x @ weight + bias

        return jnp.mean(model(dense, *inputs) ** 2)

    def verify(found: Any) -> None:
        """Against plain JAX, since float64 would not fit in memory. Its own sums are good to about 1e-3."""
        for x, y in zip(found, _flat(plain(parameters, *inputs))):
            if not np.linalg.norm(x - y) <= 1e-2 * np.linalg.norm(y):
                raise WrongResult("the loss or its gradient differs from that of plain JAX")

    def build(step: Any) -> Entry:
        def run() -> Any:
            return jax.block_until_ready(step(parameters, *inputs))

        return Entry(run, lambda: _flat(run()), verify)

    plain, fused = (jax.jit(jax.value_and_grad(function)) for function in (loss, fuse(loss)))
    contenders = [Contender("gnnops", partial(build, fused)), Contender("jax.jit", partial(build, plain))]
    return Trial(contenders, len(inputs[0]), len(inputs[1]))


def _flat(step: Any) -> tuple[Any, Any]:
    value, gradients = step
    return np.ravel(value), np.concatenate([np.ravel(x) for x in jax.tree.leaves(gradients)])
