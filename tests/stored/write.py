"""Writes this folder's models and programs: `python write.py COMMIT`, with that commit's gnnops on the path.

Each file holds what was stored, with its arguments and the results and gradients that it gave then.
"""

import io
import sys
from pathlib import Path

import torch
import torch_geometric.nn as pyg

import gnnops
from gnnops.adapters.torch import accelerate, fusegnn, nn

NODES, EDGES, WIDTH = 9, 30, 4
IS_FIRST = not hasattr(gnnops, "message")  # 5e1bf50 had no messages, capture or types


def outcome(function, x, *others):
    """The results, and the gradient of `x`."""
    x = x.detach().requires_grad_()
    results = function(x, *others)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum(result.sin().sum() for result in results if result.requires_grad)
    return [*(result.detach() for result in results), *torch.autograd.grad(loss, x)]


def models():
    """By name, a layer and the names of its arguments besides `x` and `edge_index`."""
    found = {}
    for prefix, library, change in (("nn", nn, lambda layer: layer), ("accelerated", pyg, accelerate)):
        layers = {name: getattr(library, name)(WIDTH, WIDTH) for name in ("GCNConv", "SAGEConv", "GraphConv")}
        layers |= {name: getattr(library, name)(WIDTH, 2, 2) for name in ("GATConv", "GATv2Conv", "TransformerConv")}
        layers["GINConv"] = library.GINConv(torch.nn.Linear(WIDTH, WIDTH))
        found |= {f"{prefix} {name}": (change(layer), ()) for name, layer in layers.items()}
        found[f"{prefix} GINEConv"] = change(library.GINEConv(torch.nn.Linear(WIDTH, WIDTH))), ("edge_attr",)
        found[f"{prefix} cached GCNConv"] = change(library.GCNConv(WIDTH, WIDTH, cached=True)), ("edge_weight",)
        for name in () if IS_FIRST else ("RGCNConv", "FastRGCNConv"):
            found[f"{prefix} {name}"] = change(getattr(library, name)(WIDTH, WIDTH, 3)), ("edge_type",)
    found["cached fuseGNN GCN"] = fusegnn.garGCNConv(WIDTH, WIDTH, cached=True), ()
    found["fuseGNN GAT"] = fusegnn.gasGATConv(WIDTH, WIDTH), ()
    if not IS_FIRST:
        from gnnops.adapters.torch import fuse

        found["captured"] = accelerate(pyg.ResGatedGraphConv(WIDTH, WIDTH)), ()
        found["fused"] = fuse(pyg.GCN(WIDTH, WIDTH, 2)), ()
    return found


def packaged(layer):
    file = io.BytesIO()
    with torch.package.PackageExporter(file) as exporter:
        exporter.extern(["torch_geometric.**", "gnnops.**", "numpy.**"])
        exporter.save_pickle("models", "layer.pkl", layer)
    return file.getvalue()


class Operators(torch.nn.Module):
    """Every operator, on edges that are an argument and on a graph that is an attribute."""

    def __init__(self, edge_index):
        super().__init__()
        self.graph = gnnops.Graph.from_edge_index(edge_index.flip(0), NODES, weight=torch.rand(EDGES))
        self.layer = nn.GCNConv(WIDTH, WIDTH)

    def forward(self, x, edge_index, edge_attr, edge_weight, edge_type):
        graph, heads = gnnops.Graph.from_edge_index(edge_index, NODES), x.view(NODES, 2, 2)
        return (
            gnnops.spmm(graph, x, edge_weight, self_weight=x[:, 0]),
            gnnops.spmm(self.graph, x, reduce="mean"),
            *gnnops.spmm(graph, x, reduce="max", return_arg=True),
            gnnops.aggregate(graph, x, edge_attr, activation="relu"),
            gnnops.sddmm(graph, x, x),
            gnnops.edge_softmax(graph, gnnops.sddmm(graph, x, x, "sub")),
            gnnops.scatter(x[edge_index[0]], edge_index[1] % 2, 2, reduce="logsumexp"),
            gnnops.gcn(graph, x),
            gnnops.gcn(self.graph, x, improved=True),
            *gnnops.gcn_norm(graph, edge_weight),
            *gnnops.gat(graph, heads, x[:, :2], x[:, 2:], self_loops=True, return_attention=True),
            gnnops.gatv2(graph, heads, heads, heads[0], dropout=0.5, seed=1),
            gnnops.dot_attention(graph, heads, heads, heads, edge_x=edge_attr.view(EDGES, 2, 2)),
            *gnnops.dropout(x, 0.5, seed=2),
            graph.in_degree,
            *graph.csr(),
            self.layer(x, edge_index),
        )


class Messages(torch.nn.Module):
    def __init__(self):
        super().__init__()
        from gnnops import messages as M

        def gated(k: M.Dst, v: M.Src, w: M.Shared):
            return M.reduce(M.sigmoid(k + v) * v, "sum"), M.reduce(
                M.tanh(M.sin(M.concat([k * v] * 10) * w[:, 0]) @ w), "sum"
            )

        self.message, self.weight = gnnops.message(gated), torch.nn.Parameter(torch.randn(10 * WIDTH, 2) / 4)
        self.typed = nn.RGCNConv(WIDTH, WIDTH, 3)

    def forward(self, x, edge_index, edge_attr, edge_weight, edge_type):
        graph = gnnops.Graph.from_edge_index(edge_index, NODES)
        return *self.message(graph, x, x, self.weight), self.typed(x, edge_index, edge_type)


def main(folder):
    torch.manual_seed(0)
    pairs = torch.randperm(NODES * NODES)[:EDGES]  # none is repeated, so no maximum has a tie
    given = {
        "x": torch.randn(NODES, WIDTH),
        "edge_index": torch.stack([pairs // NODES, pairs % NODES]),
        "edge_attr": torch.randn(EDGES, WIDTH),
        "edge_weight": torch.rand(EDGES),
        "edge_type": torch.randint(3, (EDGES,)),
    }
    layers, expected = models(), {}
    with torch.no_grad():
        for layer, names in layers.values():
            layer(*(given[name] for name in ("x", "edge_index", *names)))  # fills the caches
    for name, (layer, names) in layers.items():
        expected[name] = outcome(layer, *(given[name] for name in ("x", "edge_index", *names)))
    folder.mkdir(exist_ok=True)
    torch.save({"layers": layers, "lazy": nn.SAGEConv(-1, WIDTH)}, folder / "models.pt")
    for name in ("accelerated SAGEConv", *([] if IS_FIRST else ["captured"])):
        (folder / f"{name.replace(' ', '_')}.package").write_bytes(packaged(layers[name][0]))
    for module in (Operators(given["edge_index"]), *([] if IS_FIRST else [Messages()])):
        name = type(module).__name__.lower()
        program = torch.export.export(module, tuple(given.values()))
        for node in program.graph.nodes:  # these would hold the paths of the machine that wrote them
            node.meta.pop("stack_trace", None)
        torch.export.save(program, folder / f"{name}.pt2")
        expected[name] = outcome(module, *given.values())
    torch.save({"given": given, "expected": expected}, folder / "results.pt")


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
