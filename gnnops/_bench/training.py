"""Whole training steps: on a fixed graph, on a new batch of graphs, and an epoch of `gnnops train`."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

from gnnops._bench import oracle, peers_torch, shapes
from gnnops._bench.arrays import Torch
from gnnops._bench.cases import CAPTURED, Case, Contender, Entry, Trial
from gnnops._bench.edges import Graphs
from gnnops.adapters.torch import accelerate, nn
from gnnops.data import Dataset

HIDDEN, HEADS, BATCH_SIZE, BATCHES = 64, 8, 128, 4
_FEATURES, _CLASSES = 64, 8  # of a graph that has none
#: Rounding moves their messages across a ReLU, a maximum or a clamp, so they are checked as loosely as halves.
_WITH_KINKS = ("gen", "pna", "ogb-gin")
_take = Torch(np).take


class Batch(NamedTuple):
    x: torch.Tensor
    edge_index: torch.Tensor
    labels: torch.Tensor
    owner: torch.Tensor | None = None  # each node's graph, where graphs are classified

    def to(self, device: torch.device, copy: bool = False) -> "Batch":
        moved: list[Any] = [None if part is None else part.to(device, copy=copy) for part in self]
        return Batch(*moved)


class Model(torch.nn.Module):
    """Two layers of PyG's or of gnnops's, with ELU. ReLU's kink would let rounding change the gradients."""

    def __init__(self, layers: Any, kind: str, features: int, classes: int, pooled: bool) -> None:
        super().__init__()
        linear = torch.nn.Linear

        def conv(width: int) -> torch.nn.Module:
            if kind == "gat":
                return layers.GATConv(width, HIDDEN // HEADS, heads=HEADS)
            if kind == "gcn":
                return layers.GCNConv(width, HIDDEN, cached=not pooled)
            return layers.GINConv(torch.nn.Sequential(linear(width, HIDDEN), torch.nn.ELU(), linear(HIDDEN, HIDDEN)))

        self.convs, self.head = torch.nn.ModuleList([conv(features), conv(HIDDEN)]), linear(HIDDEN, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        x = batch.x
        for conv in self.convs:
            x = functional.elu(conv(x, batch.edge_index))
        if batch.owner is not None:
            x = x.new_zeros(len(batch.labels), HIDDEN).index_add_(0, batch.owner, x)
        return self.head(x)


def _pyg_layers() -> Any:
    import torch_geometric.nn

    return torch_geometric.nn


def _device(graphs: Graphs) -> torch.device:
    return torch.device("cpu") if graphs.xp is np else torch.device("cuda", torch.cuda.current_device())


def _dense(features: Any) -> torch.Tensor:
    return torch.tensor(features.toarray() if scipy.sparse.issparse(features) else features, dtype=torch.float32)


def _examples(data: Dataset | None, nodes: int, count: int, rng: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Features for `nodes` and `count` labels: the data's own, or else random ones."""
    if data is None or data.features is None:
        x = torch.from_numpy(rng.standard_normal((nodes, _FEATURES), np.float32)).clone()
    else:
        x = _dense(data.features)
    if data is not None and data.num_classes and data.labels is not None and data.labels.shape == (count,):
        return x, torch.tensor(np.maximum(data.labels, 0))
    return x, torch.from_numpy(rng.integers(_CLASSES, size=count))


def _steps(case: Case, graphs: Graphs, batches: list[Batch], classes: int) -> list[Contender]:
    """Contenders that take one Adam step on each batch, from the same weights."""
    device, pooled = _device(graphs), batches[0].owner is not None

    def make(layers: Any) -> torch.nn.Module:
        if case.model in CAPTURED:
            from gnnops._bench.pyg_models import CapturedModel

            model = CapturedModel(case.model, batches[0].x.shape[1], HIDDEN, classes, batches[0].edge_index).to(device)
            return accelerate(model) if layers is nn else model
        return Model(layers, str(case.model), batches[0].x.shape[1], classes, pooled).to(device)

    def gradients(model: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        logits = model(batch)
        loss = functional.cross_entropy(logits, batch.labels, reduction="sum")
        parts = torch.autograd.grad(loss, list(model.parameters()))
        return logits.detach(), torch.cat([part.flatten() for part in parts])

    torch.manual_seed(graphs.seed)
    exact, first = make(nn), batches[0].to(device)
    weights = {name: value.clone() for name, value in exact.state_dict().items()}
    answers = [_take(part) for part in gradients(exact.double(), first._replace(x=first.x.double()))]

    def verify(results: Any) -> None:
        for what, got, want in zip(("the model's output", "the parameters' gradient"), results, answers):
            oracle.compare(what, _take(got), want, "float16" if case.model in _WITH_KINKS else "float32")

    def build(layers: Any, change: Callable[[Any], Any]) -> Entry:
        model = make(layers)
        model.load_state_dict(weights)
        model, optimizer = change(model), torch.optim.Adam(model.parameters(), 1e-3, fused=True)

        def run() -> None:
            for batch in batches:
                if pooled:  # new tensors, as from a loader: nothing about their edges is remembered
                    batch = batch.to(device, copy=True)
                optimizer.zero_grad()
                functional.cross_entropy(model(batch), batch.labels).backward()
                optimizer.step()

        return Entry(run, partial(gradients, model, first), verify)

    def unchanged(model: Any) -> Any:
        return model

    if not importlib.util.find_spec("torch_geometric"):
        return [Contender("gnnops", partial(build, nn, unchanged))]
    compiled = partial(peers_torch.compiled, dynamic=pooled)
    others: dict[str, Any] = {"pyg": ("PyG", unchanged), "pyg-compiled": ("PyG compiled", compiled)}
    entrants = [("gnnops", accelerate), *(others[peer] for peer in case.peers)]
    return [Contender(name, partial(build, _pyg_layers(), change)) for name, change in entrants]


def step_trial(case: Case, graphs: Graphs) -> Trial:
    edges, rng = graphs.edges(case.graph), np.random.default_rng(graphs.seed)
    x, labels = _examples(graphs.datasets.get(case.graph), edges.num_nodes, edges.num_nodes, rng)
    batch = Batch(x, peers_torch.edge_index(edges), labels).to(_device(graphs))
    return Trial(_steps(case, graphs, [batch], max(int(labels.max()) + 1, 2)), edges.num_nodes, edges.num_edges)


def batch_trial(case: Case, graphs: Graphs) -> Trial:
    data, rng = graphs.datasets.get(case.graph), np.random.default_rng(graphs.seed)
    if data is None:
        edges = min(graphs.shape(case.graph)[1], 2 * shapes.ATOMS * BATCH_SIZE * BATCHES)
        src, dst, nodes = shapes.generate(np, "molecules", edges, graphs.seed)
        owner = np.arange(nodes) // shapes.ATOMS
        count = nodes // shapes.ATOMS
    else:
        src, dst, nodes, count = data.src, data.dst, data.num_nodes, data.num_graphs
        owner = np.repeat(np.arange(count), np.diff(np.asarray(data.node_ptr)))
    x, labels = _examples(data, nodes, count, rng)
    batches = []
    for _ in range(BATCHES):
        chosen = np.sort(rng.permutation(count)[:BATCH_SIZE])
        kept = np.isin(owner, chosen)
        number, inside = kept.cumsum() - 1, kept[src]
        parts = np.stack([number[src[inside]], number[dst[inside]]]), np.searchsorted(chosen, owner[kept])
        edge_index, place = map(torch.from_numpy, parts)
        batches.append(Batch(x[torch.from_numpy(kept)], edge_index, labels[torch.from_numpy(chosen)], place))
    sizes = np.mean([(len(batch.x), batch.edge_index.shape[1]) for batch in batches], 0)
    contenders = _steps(case, graphs, batches, max(int(labels.max()) + 1, 2))
    return Trial(contenders, int(sizes[0]), int(sizes[1]), steps=BATCHES)


class _Script(torch.nn.Module):
    """The model of PyG's examples for GCN and GAT: dropout on dense features, and two layers."""

    def __init__(self, layers: Any, settings: Any, features: int, classes: int) -> None:
        super().__init__()
        hidden, self.p = settings.hidden, settings.dropout
        if settings.model == "gcn":
            convs = [layers.GCNConv(features, hidden), layers.GCNConv(hidden, classes)]
        else:
            convs = [
                layers.GATConv(features, hidden, settings.heads, dropout=self.p),
                layers.GATConv(hidden * settings.heads, classes, dropout=self.p),
            ]
        self.convs = torch.nn.ModuleList(convs)
        self.activation: Any = functional.relu if settings.model == "gcn" else functional.elu

    def forward(self, x: torch.Tensor, *graph: torch.Tensor) -> torch.Tensor:
        x = self.activation(self.convs[0](functional.dropout(x, self.p, self.training), *graph))
        return self.convs[1](functional.dropout(x, self.p, self.training), *graph)


def epoch_trial(case: Case, graphs: Graphs) -> Trial:
    """An epoch is one step, and one evaluation of the three parts of the split."""
    from gnnops.training import Settings, _setup
    from gnnops.training._experiment import Experiment
    from gnnops.training._group import Group
    from gnnops.training._loop import Loop

    data, device = graphs.datasets[case.graph], _device(graphs)
    plain: dict[str, Any] = {"task": "classify", "metric": "accuracy", "ignore_edge_features": True}  # as the peer
    settings: Any = Settings(model=case.model, seed=graphs.seed, **plain).for_dataset(data)
    experiment = Experiment(data, settings)
    labels, summary, (split,) = data.labels, experiment.data, experiment.splits
    data = _setup.prepare(data, settings, summary, experiment.fitted[0])
    torch.manual_seed(graphs.seed)
    model = experiment.model(0).to(device)
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    x, y = _dense(data.features).to(device), torch.tensor(labels, device=device)
    graph = [torch.tensor(np.stack([data.src, data.dst]), dtype=torch.int64, device=device)]
    graph += [] if data.weight is None else [_dense(data.weight).to(device)]

    def script(layers: Any) -> _Script:
        made = _Script(layers, settings, x.shape[1], len(summary["classes"])).to(device)
        made.load_state_dict(weights)
        return made

    with torch.no_grad():
        answer = _take(script(nn).double().eval()(x.double(), graph[0], *(w.double() for w in graph[1:])))

    def verify(logits: torch.Tensor) -> None:
        scale = np.abs(answer).mean() or 1  # rows that sum to 1 give tiny logits, which would all pass
        oracle.compare("the model's output", _take(logits) / scale, answer / scale)

    def ours() -> Entry:
        group = Group(device)
        feed: Any = experiment.feed(0, group)
        loop = Loop(model, feed, settings, group, graphs.seed, cuda_graph=False)
        probe = torch.no_grad()(lambda: next(feed.outputs(model.eval(), 0)))
        return Entry(partial(loop.run_epoch, lambda: False, lambda: None), probe, verify)

    def theirs(compile: bool) -> Entry:
        peer, parts = script(_pyg_layers()), [torch.tensor(ids, device=device) for ids in split]
        peer = peers_torch.compiled(peer) if compile else peer
        optimizer = torch.optim.Adam(peer.parameters(), settings.lr, weight_decay=settings.weight_decay)
        predict = torch.no_grad()(lambda: peer.eval()(x, *graph))

        def run() -> list[float]:
            optimizer.zero_grad()
            loss = functional.cross_entropy(peer.train()(x, *graph)[parts[0]], y[parts[0]])
            loss.backward()
            optimizer.step()
            guess = predict().argmax(1)
            return [loss.item(), *(int((guess[ids] == y[ids]).sum()) / len(ids) for ids in parts)]

        return Entry(run, predict, verify)

    names = {"pyg": "PyG", "pyg-compiled": "PyG compiled"}
    others = [Contender(names[peer], partial(theirs, peer == "pyg-compiled")) for peer in case.peers]
    return Trial([Contender("gnnops", ours), *others], data.num_nodes, data.num_edges)
