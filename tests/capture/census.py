"""Every `MessagePassing` layer of PyG, with a call of each. Run as a module, it rewrites the table in the docs."""

import copy
import os
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch_geometric.nn as pyg
from torch.nn import Linear, ReLU, Sequential, Tanh
from torch_geometric.nn.models import attentive_fp, lpformer, schnet, visnet
from torch_geometric.nn.models.linkx import SparseLinear

from gnnops.adapters.torch import accelerate, describe
from tests.layers.support import deterministic, edges, seeded

N, D, HEADS = 13, 48, 4
DOCS = Path(__file__).parents[2] / "docs" / "pyg.md"
#: These cannot be built without pyg-lib or dgNN.
NEED_EXTENSIONS = {"FusedGATConv", "SplineConv"}


def inputs(count=60, dtype=torch.float64):
    """`count` edges, and whatever a layer may want beside them."""
    generator = seeded(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    index = edges(N, N, count)
    return SimpleNamespace(
        x=normal(N, D),
        other=normal(N, D),
        pos=normal(N, 3),
        vectors=normal(N, 3, D),
        index=index,
        weight=normal(count).abs() + 0.1,
        narrow=normal(count, 3),
        wide=normal(count, D),
        edge_type=torch.arange(count) % 3,
        node_type=torch.arange(N) % 2,
    )


def mlp(width):
    return Sequential(Linear(width, D), Tanh(), Linear(D, D))


def plain(layer, g):
    return layer(g.x, g.index)


def weighted(layer, g):
    return layer(g.x, g.index, g.weight)


def with_features(layer, g):
    return layer(g.x, g.index, g.narrow)


def typed(layer, g):
    return layer(g.x, g.index, g.edge_type)


def positioned(layer, g):
    return layer(g.x, g.pos, g.index)


def hetero(layer, g):
    return layer({"a": g.x}, {("a", "to", "a"): g.index})["a"]


def vis(layer, g):
    return layer(g.x, g.vectors, g.index, g.weight, g.wide, g.narrow)


def searching(make):
    """A layer that finds its own neighbours with an extension, which is stood in for by the given edges."""

    def build():
        with mock.patch("torch_geometric.typing.WITH_KNN", True, create=True):
            return make()

    def call(layer, g):
        with mock.patch.object(torch.ops.pyg, "knn", lambda *args: g.index.flip(0), create=True):
            return layer(g.x)

    return build, call


def mesh(layer, g):
    faces = g.index.shape[1] // 4
    index = torch.stack([g.index[0, : 4 * faces] % faces, torch.arange(faces).repeat_interleave(4)])
    return layer(g.wide[:faces], index)


META = (["a"], [("a", "to", "a")])
PNA = {"aggregators": ["mean", "min", "max", "std"], "scalers": ["identity", "amplification"]}
C = D // HEADS

LAYERS = {
    "AGNNConv": (pyg.AGNNConv, plain),
    "APPNP": (lambda: pyg.APPNP(3, 0.1, dropout=0.2), plain),
    "ARMAConv": (lambda: pyg.ARMAConv(D, D, 2, 2), weighted),
    "CFConv": (
        lambda: schnet.CFConv(D, D, D, mlp(3), 10.0),
        lambda layer, g: layer(g.x, g.index, g.weight, g.narrow),
    ),
    "CGConv": (lambda: pyg.CGConv(D, 3), with_features),
    "ChebConv": (lambda: pyg.ChebConv(D, D, 3), weighted),
    "ClusterGCNConv": (lambda: pyg.ClusterGCNConv(D, D, 0.5), plain),
    "DNAConv": (lambda: pyg.DNAConv(D, HEADS), lambda layer, g: layer(g.vectors, g.index)),
    "DynamicEdgeConv": searching(lambda: pyg.DynamicEdgeConv(Sequential(Linear(2 * D, D), ReLU()), 4)),
    "EGConv": (lambda: pyg.EGConv(D, D, ["symnorm", "max", "std"], HEADS), plain),
    "EdgeConv": (lambda: pyg.EdgeConv(mlp(2 * D)), plain),
    "FAConv": (lambda: pyg.FAConv(D, dropout=0.2), lambda layer, g: layer(g.x, g.other, g.index)),
    "FastRGCNConv": (lambda: pyg.FastRGCNConv(D, D, 3), typed),
    "FeaStConv": (lambda: pyg.FeaStConv(D, D, HEADS), plain),
    "FiLMConv": (lambda: pyg.FiLMConv(D, D, 3), typed),
    "GATConv": (lambda: pyg.GATConv(D, C, HEADS, edge_dim=3), with_features),
    "GATEConv": (lambda: attentive_fp.GATEConv(D, D, 3, dropout=0.2), with_features),
    "GATv2Conv": (lambda: pyg.GATv2Conv(D, C, HEADS), plain),
    "GCN2Conv": (lambda: pyg.GCN2Conv(D, 0.1, 0.5, 1), lambda layer, g: layer(g.x, g.other, g.index)),
    "GCNConv": (lambda: pyg.GCNConv(D, D), weighted),
    "GENConv": (lambda: pyg.GENConv(D, D, learn_t=True, edge_dim=3), with_features),
    "GINConv": (lambda: pyg.GINConv(mlp(D)), plain),
    "GINEConv": (lambda: pyg.GINEConv(mlp(D)), lambda layer, g: layer(g.x, g.index, g.wide)),
    "GMMConv": (lambda: pyg.GMMConv(D, D, 3, 2), with_features),
    "GatedGraphConv": (lambda: pyg.GatedGraphConv(D, 2), weighted),
    "GeneralConv": (lambda: pyg.GeneralConv(D, D, 3, heads=2, attention=True), with_features),
    "GraphConv": (lambda: pyg.GraphConv(D, D), weighted),
    "GravNetConv": searching(lambda: pyg.GravNetConv(D, D, 3, D, 4)),
    "HANConv": (lambda: pyg.HANConv(D, D, META, HEADS, dropout=0.2), hetero),
    "HEATConv": (
        lambda: pyg.HEATConv(D, C, 2, 3, 4, 3, 4, HEADS),
        lambda layer, g: layer(g.x, g.index, g.node_type, g.edge_type, g.narrow),
    ),
    "HGTConv": (lambda: pyg.HGTConv(D, D, META, HEADS), hetero),
    "HypergraphConv": (
        lambda: pyg.HypergraphConv(D, C, use_attention=True, heads=HEADS),
        lambda layer, g: layer(g.x, g.index, hyperedge_attr=g.other, num_edges=N),
    ),
    "LEConv": (lambda: pyg.LEConv(D, D), weighted),
    "LGConv": (pyg.LGConv, weighted),
    "LPAttLayer": (
        lambda: lpformer.LPAttLayer(D, D, None, 1, 0.0),
        lambda layer, g: layer(g.index, torch.cat([g.other, g.x], 1), g.x, g.wide),
    ),
    "LabelPropagation": (
        lambda: pyg.LabelPropagation(2, 0.9),
        lambda layer, g: layer(g.x.sigmoid(), g.index),
    ),
    "MFConv": (lambda: pyg.MFConv(D, D, 4), plain),
    "MeshCNNConv": (lambda: pyg.MeshCNNConv(D, D), mesh),
    "MixHopConv": (lambda: pyg.MixHopConv(D, D), plain),
    "NNConv": (lambda: pyg.NNConv(D, 4, Linear(3, 4 * D)), with_features),
    "NeighborEmbedding": (
        lambda: visnet.NeighborEmbedding(D, 3, 10.0),
        lambda layer, g: layer(g.node_type, g.x, g.index, g.weight, g.narrow),
    ),
    "PANConv": (
        lambda: pyg.PANConv(D, D, 2),  # its `forward` needs torch_sparse
        lambda layer, g: layer.propagate(g.index, x=g.x, edge_weight=g.weight),
    ),
    "PDNConv": (lambda: pyg.PDNConv(D, D, 3, 4), with_features),
    "PNAConv": (lambda: pyg.PNAConv(D, D, **PNA, deg=torch.arange(5), towers=2, edge_dim=3), with_features),
    "PPFConv": (lambda: pyg.PPFConv(mlp(D + 4)), lambda layer, g: layer(g.x, g.pos, g.vectors[..., 0], g.index)),
    "PointGNNConv": (lambda: pyg.PointGNNConv(Linear(D, 3), mlp(D + 3), Linear(D, D)), positioned),
    "PointNetConv": (lambda: pyg.PointNetConv(mlp(D + 3)), positioned),
    "PointTransformerConv": (lambda: pyg.PointTransformerConv(D, D), positioned),
    "RGATConv": (lambda: pyg.RGATConv(D, C, 3, heads=HEADS), typed),
    "RGCNConv": (lambda: pyg.RGCNConv(D, D, 3), typed),
    "ResGatedGraphConv": (lambda: pyg.ResGatedGraphConv(D, D, edge_dim=3), with_features),
    "SAGEConv": (lambda: pyg.SAGEConv(D, D), plain),
    "SGConv": (lambda: pyg.SGConv(D, D, 2), weighted),
    "SSGConv": (lambda: pyg.SSGConv(D, D, 0.1, 2), weighted),
    "SignedConv": (lambda: pyg.SignedConv(D, D, True), lambda layer, g: layer(g.x, g.index, g.index.flip(0))),
    "SimpleConv": (lambda: pyg.SimpleConv("max", "self_loop"), weighted),
    "SparseLinear": (lambda: SparseLinear(N, D), lambda layer, g: layer(g.index, g.weight)),
    "SuperGATConv": (
        lambda: pyg.SuperGATConv(D, C, HEADS, dropout=0.2),
        lambda layer, g: layer(g.x, g.index, g.index.flip(1)),
    ),
    "TAGConv": (lambda: pyg.TAGConv(D, D), weighted),
    "TransformerConv": (lambda: pyg.TransformerConv(D, C, HEADS), plain),
    "ViS_MP": (lambda: visnet.ViS_MP(HEADS, D, 10.0, None, False), vis),
    "ViS_MP_Vertex": (lambda: visnet.ViS_MP_Vertex(HEADS, D, 10.0, None, False), vis),
    "WLConvContinuous": (pyg.WLConvContinuous, weighted),
}


def pair(name, dtype=torch.float64):
    """An accelerated layer and PyG's, with equal parameters."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        layer = LAYERS[name][0]().to(dtype)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return accelerate(copy.deepcopy(layer)), layer


def _kept_bytes(layer, call, count):
    given = inputs(count, torch.float32)
    own = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in vars(given).values()]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, id):
        call(layer, given)
    sizes = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in saved if t.is_floating_point()}
    return sum(sizes.values()) - sum(sizes.get(tensor.data_ptr(), 0) for tensor in own)


def kept_per_edge(layer, call):
    """How many numbers backward keeps for each further edge that is no loop, besides the call's own inputs."""
    counts = (120, 480)
    few, many = (_kept_bytes(layer, call, count) for count in counts)
    return max(0, round((many - few) / 4 / (counts[1] - counts[0])))


def survey():
    """For each layer: whether it is fused, and what it keeps with and without `accelerate`."""
    rows = {}
    with deterministic():
        for name, (_, call) in LAYERS.items():
            fast, slow = pair(name, torch.float32)
            fused = any(row.fused for row in describe(call, fast, inputs(dtype=torch.float32)).rows)
            rows[name] = fused, kept_per_edge(slow, call), kept_per_edge(fast, call)
    return rows


def is_lean(row):
    return row[0] and row[2] < 0.8 * D  # layers that drop loops keep a little less than a row for each edge


def table(rows):
    groups = {
        "Fused, with no array of edges by features kept": [name for name, row in rows.items() if is_lean(row)],
        "Fused in part": [name for name, row in rows.items() if row[0] and not is_lean(row)],
        "PyG's own operations": [name for name, row in rows.items() if not row[0]],
    }
    lines = [
        f"| {kind} | {len(names)} | {', '.join(f'`{name}`' for name in names)} |" for kind, names in groups.items()
    ]
    return "\n".join(["| Outcome | Count | Layers |", "|---|---|---|", *lines])


if __name__ == "__main__":
    before, _, rest = DOCS.read_text().partition("| Outcome | Count | Layers |")
    os.environ["GNNOPS_BACKEND"] = "reference"
    DOCS.write_text(before + table(survey()) + rest[rest.index("\n\n") :])
