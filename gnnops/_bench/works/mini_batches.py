"""Training steps that each meet a new graph: a batch of small graphs, sampled neighbours, or many relations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, ModuleList, functional

from gnnops._bench.cases import Case, Trial
from gnnops._bench.inputs import shapes
from gnnops._bench.inputs.edges import Graphs, to_host
from gnnops._bench.works import steps
from gnnops._bench.works.steps import HEADS, HIDDEN, Batch, Model
from gnnops.sampling import Block, NeighborSampler

BATCHES = 4
_GRAPHS = 128  # in a batch
_SEEDS, _FANOUTS = 1024, (25, 10)
_NODE_TYPES = ("a", "b", "c", "d")
_RELATIONS = [(src, name, dst) for src in _NODE_TYPES for dst in _NODE_TYPES if src != dst for name in ("p", "q")]


def _trial(case: Case, graphs: Graphs, make: Callable[[Any], torch.nn.Module], batches: list[Batch]) -> Trial:
    def num_edges(edges: Any) -> int:
        return sum(map(num_edges, edges.values())) if isinstance(edges, dict) else edges.shape[1]

    nodes, edges = np.mean([(len(batch.x), num_edges(batch.edge_index)) for batch in batches], 0)
    return Trial(steps.contenders(case, graphs, make, batches), int(nodes), int(edges), steps=len(batches))


def batch_trial(case: Case, graphs: Graphs) -> Trial:
    data, rng = graphs.datasets.get(case.graph), np.random.default_rng(graphs.seed)
    if data is None:
        edges = min(graphs.shape(case.graph)[1], 2 * shapes.ATOMS * _GRAPHS * BATCHES)
        src, dst, nodes = shapes.generate(np, "molecules", edges, graphs.seed)
        owner = np.arange(nodes) // shapes.ATOMS
        count = nodes // shapes.ATOMS
    else:
        src, dst, nodes, count = data.src, data.dst, data.num_nodes, data.num_graphs
        owner = np.repeat(np.arange(count), np.diff(np.asarray(data.node_ptr)))
    x, labels = steps.examples(data, nodes, count, rng)
    batches = []
    for turn in range(BATCHES):
        chosen = np.sort(rng.permutation(count)[:_GRAPHS])
        kept = np.isin(owner, chosen)
        number, inside = kept.cumsum() - 1, kept[src]
        parts = np.stack([number[src[inside]], number[dst[inside]]]), np.searchsorted(chosen, owner[kept])
        edge_index, place = map(torch.from_numpy, parts)
        if data is None or count <= _GRAPHS:  # the batches' edges would be equal, and so be sorted only once
            edge_index = edge_index.roll(turn, 1)
        batches.append(Batch(x[torch.from_numpy(kept)], edge_index, labels[torch.from_numpy(chosen)], place))
    sizes = x.shape[1], steps.num_classes(labels)
    return _trial(case, graphs, lambda layers: Model(layers, str(case.model), *sizes, pooled=True), batches)


class _OnBlocks(Model):
    """Each layer has a bipartite block, whose targets are its first sources."""

    def forward(self, batch: Batch) -> Tensor:
        assert batch.hops is not None
        x, (new_nodes, _) = batch.x, batch.hops
        for layer, conv in enumerate(self.convs):
            targets = x[: sum(new_nodes[: -1 - layer])]
            x = functional.elu(conv((x, targets), batch.edge_index[layer]))
        return self.head(x)


class _Trimmed(Model):
    """All layers share one subgraph, as from PyG's `NeighborLoader`, and each drops a hop as `trim_to_layer` does."""

    def forward(self, batch: Batch) -> Tensor:
        assert batch.hops is not None
        x, (new_nodes, new_edges) = batch.x, batch.hops
        for layer, conv in enumerate(self.convs):
            nodes, edges = sum(new_nodes[: len(new_nodes) - layer]), sum(new_edges[: len(new_edges) - layer])
            x = functional.elu(conv(x[:nodes], batch.edge_index[:, :edges]))
        return self.head(x[: new_nodes[0]])


def _sampled_batch(blocks: list[Block], x: Tensor, labels: Tensor, trimmed: bool) -> Batch:
    indices = [torch.from_numpy(np.stack([block.src, block.dst])).long() for block in blocks]
    totals = [0, blocks[-1].num_dst, *(len(block.nodes) for block in reversed(blocks))]
    # In a subgraph, each hop adds only the edges into the nodes that the hop before it found.
    added = [index[:, index[1] >= earlier] for index, earlier in zip(reversed(indices), totals)]
    hops = np.diff(totals).tolist(), [index.shape[1] for index in added]
    nodes = torch.from_numpy(blocks[0].nodes).long()
    edges = torch.cat(added, 1) if trimmed else dict(enumerate(indices))
    return Batch(x[nodes], edges, labels[nodes[: blocks[-1].num_dst]], hops=hops)


def sampled_trial(case: Case, graphs: Graphs) -> Trial:
    edges, rng = graphs.edges(case.graph), np.random.default_rng(graphs.seed)
    x, labels = steps.examples(graphs.datasets.get(case.graph), edges.num_nodes, edges.num_nodes, rng)
    sampler = NeighborSampler(to_host(edges.src), to_host(edges.dst), edges.num_nodes, _FANOUTS)
    samples = [sampler.sample(rng.permutation(edges.num_nodes)[:_SEEDS], seed) for seed in range(BATCHES)]
    trimmed = case.model == "sage-trim"
    batches = [_sampled_batch(blocks, x, labels, trimmed) for blocks in samples]
    model, sizes = _Trimmed if trimmed else _OnBlocks, (x.shape[1], steps.num_classes(labels))
    return _trial(case, graphs, lambda layers: model(layers, "sage", *sizes, pooled=False), batches)


class _Heterogeneous(torch.nn.Module):
    """Two of PyG's layers for several types of node and of edge. Each type has an equal share of the nodes."""

    def __init__(self, kind: str, features: int, classes: int) -> None:
        super().__init__()
        pyg = steps.pyg_layers()

        def conv(width: int) -> torch.nn.Module:
            if kind == "hgt":
                return pyg.HGTConv(width, HIDDEN, (list(_NODE_TYPES), _RELATIONS), HEADS)
            return pyg.HeteroConv({relation: pyg.SAGEConv(width, HIDDEN) for relation in _RELATIONS})

        self.convs, self.head = ModuleList([conv(features), conv(HIDDEN)]), Linear(HIDDEN, classes)

    def forward(self, batch: Batch) -> Tensor:
        x = dict(zip(_NODE_TYPES, batch.x.chunk(len(_NODE_TYPES))))
        for conv in self.convs:
            x = {name: functional.elu(rows) for name, rows in conv(x, batch.edge_index).items()}
        return self.head(torch.cat([x[name] for name in _NODE_TYPES]))


def hetero_trial(case: Case, graphs: Graphs) -> Trial:
    """Every relation is the case's graph, with its nodes numbered at random."""
    edges, rng = graphs.edges(case.graph), np.random.default_rng(graphs.seed)
    nodes = edges.num_nodes * len(_NODE_TYPES)
    x, labels = steps.examples(None, nodes, nodes, rng)

    def renumbered() -> Tensor:
        ends = [rng.permutation(edges.num_nodes)[to_host(end)] for end in (edges.src, edges.dst)]
        return torch.from_numpy(np.stack(ends))

    batches = [Batch(x, {relation: renumbered() for relation in _RELATIONS}, labels) for _ in range(BATCHES)]
    sizes = x.shape[1], steps.num_classes(labels)
    return _trial(case, graphs, lambda _: _Heterogeneous(str(case.model), *sizes), batches)
