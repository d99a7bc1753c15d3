"""A training step of each research model, on generated inputs of its field's usual size."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from gnnops._bench.cases import FUSED_AND_COMPILED, ON_OUR_PRODUCTS, Case, Contender, Entry, Trial
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.peers import peers_torch
from gnnops._bench.works import research_models as models
from gnnops._bench.works.research_models import Inputs
from gnnops._bench.works.steps import device_of, take
from gnnops.adapters.torch import _maps, fuse

#: The steps of one call, each on other edges.
_STEPS = 2
_USERS, _ITEMS, _LIKES = 29_858, 40_981, 810_128  # as in Gowalla


def _particles(nodes: int, degree: float, features: int, edge_features: int) -> Inputs:
    """Points in a plane, each joined to those near it."""
    pos = torch.rand(nodes, 2) * math.sqrt(nodes * math.pi / degree)
    pairs = torch.tensor(KDTree(pos.numpy()).query_pairs(1.0, output_type="ndarray")).T
    edge_index = torch.cat([pairs, pairs.flip(0)], 1)
    edge_index = edge_index[:, edge_index[0].argsort(stable=True)]
    x, e = torch.randn(nodes, features), torch.randn(edge_index.shape[1], edge_features)
    return {"pos": pos, "edge_index": edge_index, "x": x, "e": e}


def _molecules(count: int, atoms: int, share: float) -> Inputs:
    """About `share` of the pairs within each molecule are joined."""
    molecule, src, dst = ((torch.rand(count, atoms, atoms) < share) & ~torch.eye(atoms).bool()).nonzero().T
    pos, kind = torch.randn(count * atoms, 3) * 1.2, torch.randint(10, (count * atoms,))
    return {"pos": pos, "kind": kind, "edge_index": torch.stack([src, dst]) + molecule * atoms}


def _protein() -> Inputs:
    chain = torch.randn(500, 3).cumsum(0)
    return {"neighbours": torch.cdist(chain, chain).argsort()[None, :, :48], "e": torch.randn(1, 500, 48, 416)}


def _likes() -> Inputs:
    pairs = torch.stack([torch.randint(_USERS, (_LIKES,)), _USERS + (torch.rand(_LIKES) ** 2 * _ITEMS).long()])
    ends, shape = torch.cat([pairs, pairs.flip(0)], 1), (_USERS + _ITEMS,) * 2
    matrix = torch.sparse_coo_tensor(ends, torch.rand(2 * _LIKES) / 20, shape, check_invariants=True).coalesce()
    return {"matrix": matrix, "triples": torch.randint(shape[0], (3, 2048))}


def _queries(nodes: int, triples: int) -> Inputs:
    edges = {"edge_index": torch.randint(nodes, (2, triples)), "kind": torch.randint(474, (triples,))}
    return edges | {"boundary": torch.randn(2, nodes, 64), "relations": torch.randn(2, 474, 64)}


#: For each of `cases.MODELS["research"]`: the model, one step's inputs, and their nodes.
_WORK: dict[str, tuple[Callable[[], torch.nn.Module], Callable[[], Inputs], int]] = {
    "gns": (models.Simulator, partial(_particles, 2000, 13, 30, 0), 2000),
    "egnn": (models.Egnn, partial(_molecules, 66, 18, 0.99), 1188),
    "gatedgcn": (models.GatedGcn, partial(_particles, 15_000, 6.1, 96, 96), 15_000),
    "proteinmpnn": (models.Protein, _protein, 500),
    "schnet": (models.SchNet, partial(_molecules, 48, 21, 0.85), 1008),
    "painn": (models.Painn, partial(_molecules, 48, 21, 0.85), 1008),
    "nequip": (models.Nequip, partial(_molecules, 8, 21, 0.85), 168),
    "lightgcn": (partial(models.LightGcn, _USERS + _ITEMS), _likes, _USERS + _ITEMS),
    "ultra": (models.Reasoner, partial(_queries, 14_541, 40_000), 14_541),
}


def _edge_count(inputs: Inputs) -> int:
    if "matrix" in inputs:
        return len(inputs["matrix"].values())
    return inputs["neighbours"].numel() if "neighbours" in inputs else inputs["edge_index"].shape[1]


def _renewed(inputs: Inputs) -> Inputs:
    """New indices and positions, as from a loader. A recommender's matrix stays."""
    return {name: x if x.is_floating_point() and name != "pos" else x.clone() for name, x in inputs.items()}


def _gradients(model: torch.nn.Module, call: Callable[[Inputs], torch.Tensor], inputs: Inputs) -> Any:
    """Those of the parameters. Dropout is off, since a compiler draws other masks."""
    dropouts = torch.nn.ModuleList(part for part in model.modules() if isinstance(part, torch.nn.Dropout))
    dropouts.eval()
    call(_renewed(inputs)).backward()
    dropouts.train()
    return take(torch.cat([(x * 0 if x.grad is None else x.grad).detach().flatten() for x in model.parameters()]))


def _on_our_products(model: torch.nn.Module) -> torch.nn.Module:
    for part in model.modules():
        if isinstance(part, torch.nn.Linear):
            part.forward = partial(_maps.linear, weight=part.weight, bias=part.bias)  # type: ignore[method-assign]
    return model


_PEERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "torch": ("PyTorch", lambda model: model),
    "torch-compiled": ("PyTorch compiled", partial(peers_torch.compiled, dynamic=True)),
    "gnnops-compiled": (FUSED_AND_COMPILED, lambda model: peers_torch.compiled(fuse(model), dynamic=True)),
    "torch-products": (ON_OUR_PRODUCTS, _on_our_products),
}


def trial(case: Case, graphs: Graphs) -> Trial:
    (make, draw, nodes), device = _WORK[str(case.model)], device_of(graphs)
    torch.manual_seed(graphs.seed)
    original = make().to(device)
    batches = [{name: x.to(device) for name, x in draw().items()} for _ in range(_STEPS)]
    batches = batches[:1] * _STEPS if "matrix" in batches[0] else batches
    exact = copy.deepcopy(original).double()
    answer = _gradients(exact, exact, {k: x.double() if x.is_floating_point() else x for k, x in batches[0].items()})
    scale = np.sqrt(np.square(answer).mean())

    def verify(gradients: Any) -> None:
        oracle.compare("the parameters' gradient", gradients / scale, answer / scale, "float16")  # ReLUs have kinks

    def build(change: Callable[[Any], Any]) -> Entry:
        model = copy.deepcopy(original)
        call, optimizer = change(model), torch.optim.Adam(model.parameters(), 1e-5)

        def run() -> None:
            for inputs in batches:
                optimizer.zero_grad()
                call(_renewed(inputs)).backward()
                optimizer.step()

        return Entry(run, partial(_gradients, model, call, batches[0]), verify, needs_warm_up=True)

    entrants = [("gnnops", fuse), *(_PEERS[peer] for peer in case.peers)]
    contenders = [Contender(name, partial(build, change)) for name, change in entrants]
    return Trial(contenders, nodes, _edge_count(batches[0]), _STEPS)
