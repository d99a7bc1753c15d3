"""Classifies the molecules of MUTAG with JAX and optax, in batches padded the way jraph pads them.

    python examples/mutag_jax.py MUTAG.zip

Every batch has the same shapes, so the training step compiles once.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gnnops
import gnnops.data
from gnnops.adapters.jax import from_jraph

BATCH, WIDTH, LAYERS = 32, 16, 3
OPTIMISER = optax.adam(5e-3)


class GraphsTuple(NamedTuple):
    """The fields of jraph's tuple that this model needs. `globals` holds the labels, and -1 for padding."""

    nodes: Any
    senders: Any
    receivers: Any
    globals: Any
    n_node: Any
    n_edge: Any


def padded_batches(data: gnnops.data.Dataset, members: np.ndarray) -> Iterator[GraphsTuple]:
    """One more graph takes the spare nodes, and the spare edges as loops on its first node."""
    n_node, n_edge = np.diff(data.node_ptr), np.diff(data.edge_ptr)
    # Room for the largest graphs all at once, and for at least one padding node.
    nodes, edges = np.sort(n_node)[-BATCH:].sum() + 1, np.sort(n_edge)[-BATCH:].sum()
    for start in range(0, len(members), BATCH):
        chosen = members[start : start + BATCH]
        node_ids = np.concatenate([np.arange(*data.node_ptr[g : g + 2]) for g in chosen])
        edge_ids = np.concatenate([np.arange(*data.edge_ptr[g : g + 2]) for g in chosen])
        renumbered = np.empty(data.num_nodes, np.int32)
        renumbered[node_ids] = np.arange(len(node_ids))
        spare_nodes, spare_edges = nodes - len(node_ids), edges - len(edge_ids)
        loops, empty = np.full(spare_edges, len(node_ids), np.int32), [0] * (BATCH - len(chosen))
        yield GraphsTuple(
            nodes=np.pad(data.features[node_ids], ((0, spare_nodes), (0, 0))),
            senders=np.concatenate([renumbered[data.src[edge_ids]], loops]),
            receivers=np.concatenate([renumbered[data.dst[edge_ids]], loops]),
            globals=np.pad(data.labels[chosen], (0, 1 + len(empty)), constant_values=-1),
            n_node=np.array([*n_node[chosen], spare_nodes, *empty]),
            n_edge=np.array([*n_edge[chosen], spare_edges, *empty]),
        )


def initialise(rng: np.random.Generator, features: int, classes: int) -> list[dict[str, Any]]:
    sizes = [features, *[WIDTH] * LAYERS, classes]
    return [
        {"weight": rng.normal(0, rows**-0.5, (rows, columns)), "bias": np.zeros(columns)}
        for rows, columns in itertools.pairwise(sizes)
    ]


def logits(parameters: Any, graphs: GraphsTuple) -> jax.Array:
    graph, x = from_jraph(graphs), graphs.nodes  # sorted once, for all layers
    *layers, head = parameters
    for layer in layers:
        x = x @ layer["weight"]
        x = jnp.tanh(x + gnnops.spmm(graph, x) + layer["bias"])
    return gnnops.segment_reduce(x, graph.node_ptr) @ head["weight"] + head["bias"]


@jax.jit
def train_step(parameters: Any, state: Any, graphs: GraphsTuple) -> tuple[Any, Any]:
    def loss(parameters: Any) -> jax.Array:
        labels = jnp.maximum(graphs.globals, 0)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits(parameters, graphs), labels)
        return losses.mean(where=graphs.globals >= 0)

    updates, state = OPTIMISER.update(jax.grad(loss)(parameters), state)
    return optax.apply_updates(parameters, updates), state


@jax.jit
def count_correct(parameters: Any, graphs: GraphsTuple) -> jax.Array:
    return (logits(parameters, graphs).argmax(1) == graphs.globals).sum()


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="MUTAG in the TU format, as an archive or a folder")
    parser.add_argument("--epochs", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)

    try:
        data, rng = gnnops.data.load(arguments.data), np.random.default_rng(arguments.seed)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    test, train = np.split(rng.permutation(data.num_graphs), [data.num_graphs // 5])
    parameters = jax.device_put(initialise(rng, data.features.shape[1], data.num_classes))
    state = OPTIMISER.init(parameters)
    for _ in range(arguments.epochs):
        for graphs in padded_batches(data, rng.permutation(train)):
            parameters, state = train_step(parameters, state, graphs)

    def accuracy(members: np.ndarray) -> float:
        return sum(int(count_correct(parameters, g)) for g in padded_batches(data, members)) / len(members)

    return {"train_accuracy": accuracy(train), "test_accuracy": accuracy(test)}


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.3f}")
