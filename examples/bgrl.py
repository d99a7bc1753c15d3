"""Self-supervised node embeddings with BGRL (Thakoor and others, 2022).

Each step makes two views of the graph, with edges dropped and feature columns masked. An online network
learns to predict, from one view, what a moving average of itself makes of the other. No labels and no
negative examples are needed; `--supervised W` adds a classification loss of weight W beside it. A linear
classifier on the frozen embeddings measures the result.

    python examples/bgrl.py --data Cora
"""

import argparse
import json

import numpy as np
import scipy.sparse
import torch
from torch.nn.functional import cosine_similarity, cross_entropy, normalize
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import gnnops
from gnnops.data import Dataset, load
from gnnops.training import SparseFeatures, stratified_folds

VIEWS = ((0.5, 0.4), (0.4, 0.5))  # the shares of edges dropped and of features masked


class Encoder(torch.nn.Module):
    """Two GCN layers, each followed by batch normalisation and PReLU."""

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        shapes = ((num_features, 2 * width), (2 * width, width))
        self.weights = torch.nn.ParameterList(torch.nn.init.xavier_uniform_(torch.empty(s)) for s in shapes)
        self.after = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.BatchNorm1d(out), torch.nn.PReLU()) for _, out in shapes
        )

    def forward(self, x: SparseFeatures | torch.Tensor, graph: gnnops.Graph, kept: torch.Tensor) -> torch.Tensor:
        # Masking a feature is masking its row of the weights, which spares a copy of the features.
        first, second = self.weights
        hidden = self.after[0](gnnops.gcn(graph, x @ (kept[:, None] * first)))
        return self.after[1](gnnops.gcn(graph, hidden @ second))


def make_view(data: Dataset, width: int, drop: float, mask: float) -> tuple[gnnops.Graph, torch.Tensor]:
    edges = (torch.rand(data.num_edges) >= drop).numpy()
    weight = None if data.weight is None else data.weight[edges]
    graph = gnnops.Graph(data.src[edges], data.dst[edges], data.num_nodes, weight=weight)
    return graph, (torch.rand(width) >= mask).float()


def probe(embeddings: torch.Tensor, labels: torch.Tensor, split: list[torch.Tensor]) -> tuple[float, float]:
    """The validation and test accuracy of a linear classifier, at its best step by validation."""
    train, val, test = split
    x = normalize(embeddings)
    classifier = torch.nn.Linear(x.shape[1], int(labels.max()) + 1)
    optimizer = torch.optim.Adam(classifier.parameters(), lr=0.01)
    scores = []
    for _ in range(200):
        optimizer.zero_grad()
        cross_entropy(classifier(x[train]), labels[train]).backward()
        optimizer.step()
        right = (classifier(x).argmax(1) == labels).float()
        scores.append((right[val].mean().item(), right[test].mean().item()))
    return max(reversed(scores), key=lambda score: score[0])


def run(data: Dataset, epochs: int, width: int, supervised: float, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    table = scipy.sparse.eye_array(data.num_nodes) if data.features is None else data.features
    x = SparseFeatures(table) if scipy.sparse.issparse(table) else torch.tensor(np.float32(table))
    if data.labels is None or data.num_classes is None or data.node_ptr is not None:
        raise SystemExit(f"{data.name} has no node classes, which this example needs to judge its embeddings")
    labels = torch.tensor(data.labels)
    ids = stratified_folds(data.labels, 5, seed)[0] if data.train is None else (data.train, data.val, data.test)
    split = [torch.tensor(part) for part in ids]

    online = Encoder(x.shape[1], width)
    target = AveragedModel(online, multi_avg_fn=get_ema_multi_avg_fn(0.99)).requires_grad_(False)
    predictor = torch.nn.Sequential(
        torch.nn.Linear(width, 4 * width),
        torch.nn.BatchNorm1d(4 * width),
        torch.nn.PReLU(),
        torch.nn.Linear(4 * width, width),
    )
    classifier = torch.nn.Linear(width, data.num_classes)
    optimizer = torch.optim.AdamW(
        torch.nn.ModuleList([online, predictor, classifier]).parameters(), lr=5e-4, weight_decay=1e-5
    )

    def judge() -> tuple[float, float]:
        with torch.no_grad():  # the batch is the whole graph, so its statistics are the ones to use
            embeddings = online(x, data.graph(), torch.ones(x.shape[1]))
        return probe(embeddings, labels, split)

    untrained, losses = judge(), []
    for _ in range(epochs):
        views = [make_view(data, x.shape[1], *shares) for shares in VIEWS]
        embeddings = [online(x, *view) for view in views]
        goals = [target(x, *view) for view in reversed(views)]
        loss = sum(1 - cosine_similarity(predictor(h), goal).mean() for h, goal in zip(embeddings, goals))
        if supervised:
            loss = loss + supervised * cross_entropy(classifier(embeddings[0][split[0]]), labels[split[0]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        target.update_parameters(online)
        losses.append(loss.item())
    val_accuracy, test_accuracy = judge()
    return {
        "first_loss": losses[0],
        "last_loss": losses[-1],
        "untrained_test_accuracy": untrained[1],
        "val_accuracy": val_accuracy,
        "test_accuracy": test_accuracy,
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="karate", help="a known name or a path")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--width", type=int, default=128, help="of an embedding")
    parser.add_argument("--supervised", type=float, default=0.0, metavar="W", help="weight of the label loss")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.epochs < 1 or args.width < 1 or args.supervised < 0:
        parser.error("--epochs and --width must be positive, and --supervised at least 0")
    try:
        data = load(args.data)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    print(json.dumps(run(data, args.epochs, args.width, args.supervised, args.seed)))


if __name__ == "__main__":
    main()
