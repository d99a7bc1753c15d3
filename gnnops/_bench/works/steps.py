"""Contenders that take training steps, with the model and the data that most cases use."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

from gnnops._bench.cases import DENSE_LIMIT, FUSED_AND_COMPILED, MINI_BATCHES, Case, Contender, Entry
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.arrays import Torch
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.peers import peers_torch
from gnnops.adapters.torch import accelerate, nn
from gnnops.adapters.torch.nn._sage import Reduction
from gnnops.data import Dataset

HIDDEN, HEADS = 64, 8
_FEATURES, _CLASSES = 64, 8  # of a graph that has none
#: Rounding moves their messages across a ReLU, a maximum or a clamp, so they are checked as loosely as halves.
_WITH_KINKS = ("gen", "pna", "ogb-gin")
take = Torch(np).take


class Batch(NamedTuple):
    x: torch.Tensor
    #: One tensor; or a dict of them, with one for each layer or relation.
    edge_index: Any
    labels: torch.Tensor
    #: Each node's graph, where graphs are classified.
    owner: torch.Tensor | None = None
    #: Of sampled batches: how many nodes, and how many edges, each hop added.
    hops: tuple[list[int], list[int]] | None = None

    def to(self, device: torch.device, copy: bool = False) -> "Batch":
        def moved(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: moved(value) for key, value in part.items()}
            return part.to(device, copy=copy) if isinstance(part, torch.Tensor) else part

        return Batch(*map(moved, self))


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
            if kind == "sage":
                return layers.SAGEConv(width, HIDDEN)
            return layers.GINConv(torch.nn.Sequential(linear(width, HIDDEN), torch.nn.ELU(), linear(HIDDEN, HIDDEN)))

        self.convs, self.head = torch.nn.ModuleList([conv(features), conv(HIDDEN)]), linear(HIDDEN, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        x = batch.x
        for conv in self.convs:
            x = functional.elu(conv(x, batch.edge_index))
        if batch.owner is not None:
            owners = batch.owner.unsqueeze(1).expand_as(x)  # as in PyG's `global_add_pool`
            x = x.new_zeros(len(batch.labels), HIDDEN).scatter_add_(0, owners, x)
        return self.head(x)


def pyg_layers() -> Any:
    import torch_geometric.nn

    return torch_geometric.nn


def device_of(graphs: Graphs) -> torch.device:
    return torch.device("cpu") if graphs.xp is np else torch.device("cuda", torch.cuda.current_device())


def dense(features: Any) -> torch.Tensor:
    return torch.tensor(features.toarray() if scipy.sparse.issparse(features) else features, dtype=torch.float32)


def examples(data: Dataset | None, nodes: int, count: int, rng: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Features for `nodes` and `count` labels: the data's own, or else random ones."""
    if data is None or data.features is None:
        x = torch.from_numpy(rng.standard_normal((nodes, _FEATURES), np.float32)).clone()
    else:
        x = dense(data.features)
    if data is not None and data.num_classes and data.labels is not None and data.labels.shape == (count,):
        return x, torch.tensor(np.maximum(data.labels, 0))
    return x, torch.from_numpy(rng.integers(_CLASSES, size=count))


def num_classes(labels: torch.Tensor) -> int:
    return max(int(labels.max()) + 1, 2)


def _gradients(model: Any, call: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    logits = call(batch)
    loss = functional.cross_entropy(logits, batch.labels, reduction="sum")
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return logits.detach(), torch.cat([part.flatten() for part in parts])


def _without_messages(model: Any) -> Any:
    """Each target of an accelerated `SAGEConv` gets its own row in place of its neighbours' mean."""

    def forward(conv: Any, x: Any, edge_index: Any) -> torch.Tensor:
        sources, targets = x if isinstance(x, tuple) else (x, x)
        return conv._combine(sources, targets, len(targets), Reduction(lambda rows: targets))

    for conv in accelerate(model).convs:
        conv.forward = partial(forward, conv)
    return model


def _on_csr(batch: Batch, model: Any) -> Any:
    """The model on the batch's edges as a CSR `adj_t`, which is normalised once, beforehand."""
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    nodes, first = len(batch.x), model.convs[0]
    edge_index, weight = batch.edge_index, batch.x.new_ones(batch.edge_index.shape[1])
    if getattr(first, "normalize", False):
        loops = getattr(first, "add_self_loops", False)
        edge_index, weight = gcn_norm(edge_index, weight, nodes, add_self_loops=loops)
        for conv in model.convs:
            conv.normalize = False
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (nodes, nodes), check_invariants=True).to_sparse_csr()
    model.register_forward_pre_hook(lambda _, args: (args[0]._replace(edge_index=adj_t),))
    return model


def _verify_nothing(results: Any) -> None:
    """For a limit, which computes no right result."""


def contenders(
    case: Case, graphs: Graphs, make: Callable[[Any], torch.nn.Module], batches: list[Batch]
) -> list[Contender]:
    """Each takes one Adam step on each batch, from the same weights.

    `make` builds the model from a module of layers: gnnops's `nn`, or PyG's.
    """
    device, renewed = device_of(graphs), case.work in MINI_BATCHES
    torch.manual_seed(graphs.seed)
    exact, first = make(nn).to(device), batches[0].to(device)
    weights = {name: value.clone() for name, value in exact.state_dict().items()}

    def probe(model: Any, call: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        return _gradients(model, call, batch.to(device, copy=renewed))

    answers = [take(part) for part in probe(exact.double(), exact, first._replace(x=first.x.double()))]

    def verify(results: Any) -> None:
        for what, got, want in zip(("the model's output", "the parameters' gradient"), results, answers):
            oracle.compare(what, take(got), want, "float16" if case.model in _WITH_KINKS else "float32")

    def build(layers: Any, change: Callable[[Any], Any]) -> Entry:
        model = make(layers).to(device)
        model.load_state_dict(weights)
        call, optimizer = change(model), torch.optim.Adam(model.parameters(), 1e-3, fused=True)

        def run() -> None:
            for batch in batches:
                if renewed:  # new tensors, as from a loader: nothing about their edges is remembered
                    batch = batch.to(device, copy=True)
                optimizer.zero_grad()
                functional.cross_entropy(call(batch), batch.labels).backward()
                optimizer.step()

        check = _verify_nothing if change is _without_messages else verify
        return Entry(run, partial(probe, model, call, first), check, needs_warm_up=renewed)

    def unchanged(model: Any) -> Any:
        return model

    if not importlib.util.find_spec("torch_geometric"):
        return [Contender("gnnops", partial(build, nn, unchanged))]
    compiled = partial(peers_torch.compiled, dynamic=renewed)
    others: dict[str, Any] = {"pyg": ("PyG", unchanged), "pyg-compiled": ("PyG compiled", compiled)}
    others["pyg-csr"] = "PyG CSR", partial(_on_csr, first)
    others["gnnops-compiled"] = FUSED_AND_COMPILED, lambda model: compiled(accelerate(model))
    others["limit"] = DENSE_LIMIT, _without_messages
    entrants = [("gnnops", accelerate), *(others[peer] for peer in case.peers)]
    return [Contender(name, partial(build, pyg_layers(), change)) for name, change in entrants]
