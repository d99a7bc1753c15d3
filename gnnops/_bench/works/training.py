"""Training on one fixed graph: a step, and an epoch of `gnnops train`."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gnnops._bench.cases import CAPTURED, Case, Contender, Entry, Trial
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.peers import peers_torch
from gnnops._bench.works import steps
from gnnops._bench.works.steps import HIDDEN, Batch, Model, take
from gnnops.adapters.torch import accelerate, nn


def step_trial(case: Case, graphs: Graphs) -> Trial:
    edges, rng = graphs.edges(case.graph), np.random.default_rng(graphs.seed)
    x, labels = steps.examples(graphs.datasets.get(case.graph), edges.num_nodes, edges.num_nodes, rng)
    batch = Batch(x, peers_torch.edge_index(edges), labels).to(steps.device_of(graphs))
    features, classes = x.shape[1], steps.num_classes(labels)

    def make(layers: Any) -> torch.nn.Module:
        if case.model not in CAPTURED:
            return Model(layers, str(case.model), features, classes, pooled=False)
        from gnnops._bench.works.pyg_models import CapturedModel

        model = CapturedModel(case.model, features, HIDDEN, classes, batch.edge_index)
        return accelerate(model) if layers is nn else model

    return Trial(steps.contenders(case, graphs, make, [batch]), edges.num_nodes, edges.num_edges)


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
    from gnnops.training import Settings
    from gnnops.training._group import Group
    from gnnops.training._inputs import preparation
    from gnnops.training._run.experiment import Experiment
    from gnnops.training._run.loop import Loop

    data, device = graphs.datasets[case.graph], steps.device_of(graphs)
    plain: dict[str, Any] = {"task": "classify", "metric": "accuracy", "ignore_edge_features": True}  # as the peer
    plain["flow"] = "source_to_target"
    settings: Any = Settings(model=case.model, seed=graphs.seed, **plain).for_dataset(data)
    experiment = Experiment(data, settings)
    labels, summary, (split,) = data.labels, experiment.data, experiment.splits
    data = preparation.prepare(data, settings, summary, experiment.fitted[0])
    torch.manual_seed(graphs.seed)
    model = experiment.model(0).to(device)
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    x, y = steps.dense(data.features).to(device), torch.tensor(labels, device=device)
    graph = [torch.tensor(np.stack([data.src, data.dst]), dtype=torch.int64, device=device)]
    graph += [] if data.weight is None else [steps.dense(data.weight).to(device)]

    def script(layers: Any) -> _Script:
        made = _Script(layers, settings, x.shape[1], len(summary["classes"])).to(device)
        made.load_state_dict(weights)
        return made

    with torch.no_grad():
        answer = take(script(nn).double().eval()(x.double(), graph[0], *(w.double() for w in graph[1:])))

    def verify(logits: torch.Tensor) -> None:
        scale = np.abs(answer).mean() or 1  # rows that sum to 1 give tiny logits, which would all pass
        oracle.compare("the model's output", take(logits) / scale, answer / scale)

    def ours() -> Entry:
        group = Group(device)
        feed: Any = experiment.feed(0, group)
        loop = Loop(model, feed, settings, group, graphs.seed, cuda_graph=False)
        probe = torch.no_grad()(lambda: next(feed.outputs(model.eval(), 0)))
        return Entry(partial(loop.run_epoch, lambda: False, lambda: None), probe, verify, needs_warm_up=True)

    def theirs(compile: bool) -> Entry:
        peer, parts = script(steps.pyg_layers()), [torch.tensor(ids, device=device) for ids in split]
        if compile:
            peer.compile(dynamic=False)
        optimizer = torch.optim.Adam(peer.parameters(), settings.lr, weight_decay=settings.weight_decay)
        predict = torch.no_grad()(lambda: peer.eval()(x, *graph))

        def run() -> list[float]:
            optimizer.zero_grad()
            loss = functional.cross_entropy(peer.train()(x, *graph)[parts[0]], y[parts[0]])
            loss.backward()
            optimizer.step()
            guess = predict().argmax(1)
            return [loss.item(), *(int((guess[ids] == y[ids]).sum()) / len(ids) for ids in parts)]

        return Entry(run, predict, verify, needs_warm_up=True)

    names = {"pyg": "PyG", "pyg-compiled": "PyG compiled"}
    others = [Contender(names[peer], partial(theirs, peer == "pyg-compiled")) for peer in case.peers]
    return Trial([Contender("gnnops", ours), *others], data.num_nodes, data.num_edges)
