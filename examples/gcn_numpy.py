"""Trains a two-layer GCN with NumPy or CuPy alone. `gnnops.vjp` supplies the sparse gradients.

python examples/gcn_numpy.py --data Cora
python examples/gcn_numpy.py --data Cora --device cuda
"""

import argparse
import importlib
import json
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse

import gnnops
from gnnops.data import load


def cross_entropy(xp: ModuleType, logits: Any, targets: Any) -> tuple[Any, Any]:
    """The loss and its gradient. `targets` is one-hot over the training nodes, divided by their number."""
    shifted = logits - logits.max(1, keepdims=True)
    log_p = shifted - xp.log(xp.exp(shifted).sum(1, keepdims=True))
    return -(targets * log_p).sum(), xp.exp(log_p) * targets.sum(1, keepdims=True) - targets


def loss_and_gradients(
    xp: ModuleType, graph: gnnops.Graph, x: Any, targets: Any, weights: list[Any], dropout: float, seed: int
) -> tuple[Any, list[Any]]:
    """Forward, keeping each sparse step's pullback, and then backward through the same steps."""
    first, second = weights
    hidden, through_first = gnnops.vjp(gnnops.gcn, graph, x @ first)
    (dropped, _), through_dropout = gnnops.vjp(gnnops.dropout, xp.maximum(hidden, 0), dropout, seed=seed)
    logits, through_second = gnnops.vjp(gnnops.gcn, graph, dropped @ second)
    loss, g = cross_entropy(xp, logits, targets)

    (g,) = through_second(g)
    d_second = dropped.T @ g
    (g,) = through_dropout(g @ second.T)
    (g,) = through_first(g * (hidden > 0))
    return loss, [x.T @ g, d_second]


def predict(xp: ModuleType, graph: gnnops.Graph, x: Any, weights: list[Any]) -> Any:
    hidden = xp.maximum(gnnops.gcn(graph, x @ weights[0]), 0)
    return gnnops.gcn(graph, hidden @ weights[1]).argmax(1)


def main(argv: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="karate", help="a name or path, with features, labels and a split")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.epochs < 1:
        parser.error(f"--epochs is {args.epochs}; expected at least 1")
    xp = np if args.device == "cpu" else importlib.import_module("cupy")

    try:
        data = load(args.data)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    if data.num_graphs > 1 or any(part is None for part in (data.features, data.num_classes, data.test)):
        parser.error(f"--data is {data!r}; expected one graph with features, classes and a split")
    graph = data.graph().to(args.device)
    features = data.features.toarray() if scipy.sparse.issparse(data.features) else data.features
    x, labels, test = xp.asarray(features, np.float32), xp.asarray(data.labels), xp.asarray(data.test)
    targets = np.zeros((data.num_nodes, data.num_classes), np.float32)
    targets[data.train, data.labels[data.train]] = 1 / len(data.train)
    targets = xp.asarray(targets)

    rng, shapes = np.random.default_rng(args.seed), ((x.shape[1], 16), (16, data.num_classes))
    weights = [xp.asarray(rng.uniform(-1, 1, shape) * (6 / sum(shape)) ** 0.5, np.float32) for shape in shapes]
    moments = [(xp.zeros_like(w), xp.zeros_like(w)) for w in weights]
    for step in range(1, args.epochs + 1):
        loss, gradients = loss_and_gradients(xp, graph, x, targets, weights, 0.5, int(rng.integers(2**63)))
        for w, g, (mean, square) in zip(weights, gradients, moments):  # Adam, with weight decay
            g += 5e-4 * w
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            w -= 0.01 * mean / (1 - 0.9**step) / (xp.sqrt(square / (1 - 0.999**step)) + 1e-8)

    correct = predict(xp, graph, x, weights) == labels
    return {
        "backend": gnnops.backend(graph.device),
        "train_loss": float(loss),
        "test_accuracy": float(correct[test].mean()),
    }


if __name__ == "__main__":
    print(json.dumps(main()))
