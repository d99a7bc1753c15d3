"""Each layer against PyG's, in float64 values and gradients, over a grid of its options."""

import itertools

import pytest
import torch
import torch_geometric
import torch_geometric.nn as pyg

from gnnops.adapters.torch import nn
from gnnops.adapters.torch.nn import _gat

from .support import (
    ATTENTION,
    BIPARTITE,
    EDGES,
    NAMES,
    NODES,
    agree,
    build,
    edges,
    normal,
    outcome,
    required,
    same,
    sparse,
    twins,
    weights,
)

pytestmark = pytest.mark.usefixtures("both_routes")

FLOWS = ["source_to_target", "target_to_source"]
BOTH = [False, True]
AGGRS = ["add", "mean", "max", "min"]
GATS = ["GATConv", "GATv2Conv"]


def grid(**choices):
    points = [dict(zip(choices, values)) for values in itertools.product(*choices.values())]
    return pytest.mark.parametrize("options", points, ids=lambda point: "-".join(map(str, point.values())))


@pytest.mark.parametrize("weighted", BOTH)
@grid(flow=FLOWS, improved=BOTH, add_self_loops=BOTH, aggr=["add", "mean", "max"])
def test_gcn(options, weighted):
    index = edges().unique(dim=1) if options["aggr"] == "max" else edges()  # duplicates would tie
    agree(twins("GCNConv", **options), normal(NODES, 4), index, weights(index.shape[1]) if weighted else None)


@pytest.mark.parametrize("is_learned", BOTH)
@grid(add_self_loops=BOTH, cached=BOTH)
def test_gcn_with_tiny_degrees(options, is_learned):
    ours, theirs = twins("GCNConv", **options)
    index = torch.cat([edges(), torch.arange(NODES).expand(2, -1)], 1).unique(dim=1)
    weight = torch.full(index.shape[1:], 2.0**-1060, dtype=torch.float64, requires_grad=is_learned)
    x = normal(NODES, 4)
    same(ours(x, index, weight), theirs(x, index, weight))


@grid(heads=[1, 3])
def test_gat_with_its_scores_from_one_product(options, monkeypatch):
    monkeypatch.setattr(_gat, "_LEAST_PRODUCT_ENTRIES", 0)
    monkeypatch.setattr(nn.GATConv, "_score", None)
    agree(twins("GATConv", **options), normal(NODES, 4), edges())


@pytest.mark.parametrize("weighted", BOTH)
@grid(flow=FLOWS, bias=BOTH, aggr=["add", "mean"])
def test_gcn_without_normalising(options, weighted):
    layers = twins("GCNConv", normalize=False, **options)
    agree(layers, normal(NODES, 4), edges(), weights() if weighted else None)


@grid(flow=FLOWS, improved=BOTH, add_self_loops=BOTH, cached=BOTH)
def test_gcn_with_constant_weights_over_several_calls(options):
    ours, theirs = twins("GCNConv", **options)
    x, index, weight = normal(NODES, 4), edges(), weights()
    same(ours(x, index, weight), theirs(x, index, weight))
    same(ours(x, index, weight), theirs(x, index, weight))
    x, weight = x + 1, weight * 2
    same(ours(x, index, weight), theirs(x, index, weight))
    same(ours(x, edges(seed=1)), theirs(x, edges(seed=1)))


@pytest.mark.parametrize("name", GATS)
@grid(flow=FLOWS, heads=[1, 2], concat=BOTH, add_self_loops=BOTH, residual=BOTH)
def test_gat(name, options):
    layers = twins(name, negative_slope=0.3, bias=options["concat"], **options)
    agree(layers, normal(NODES, 4), edges())
    agree(layers, normal(NODES, 4), edges(), return_attention_weights=True)


@pytest.mark.parametrize("name", GATS)
@grid(flow=FLOWS, fill_value=["mean", "add", "max", "min", "mul", 0.5, None, torch.arange(4.0)])
def test_gat_loop_features(name, options):
    layers = twins(name, edge_dim=4, **options)
    agree(layers, normal(NODES, 4), edges(), normal(EDGES, 4))
    agree(layers, normal(NODES, 4), edges(), normal(EDGES, 4), return_attention_weights=True)


@pytest.mark.parametrize("name", GATS)
@grid(add_self_loops=BOTH)
def test_gat_with_one_edge_feature_or_none(name, options):
    layers = twins(name, edge_dim=1, **options)
    agree(layers, normal(NODES, 4), edges(), normal(EDGES))
    agree(layers, normal(NODES, 4), edges())


@pytest.mark.parametrize("name", GATS)
@pytest.mark.parametrize("sizes", [(13, 7), (7, 13), (13, 13)])
def test_gat_bipartite_loops_with_features(name, sizes):
    index = edges(sizes[0], min(sizes))  # PyG cannot average at a target that gets no loop
    layers = twins(name, (4, 8), edge_dim=4, residual=True)
    x = normal(sizes[0], 4), normal(sizes[1], 8)
    agree(layers, x, index, normal(EDGES, 4), return_attention_weights=True)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_both_forms_of_a_matrixs_attention_are_differentiable(layout):
    layer, x, index = build(nn, "GATConv").double(), normal(NODES, 4).requires_grad_(), edges().unique(dim=1)
    matrix, alpha = layer(x, sparse(index, layout), return_attention_weights=True)[1]
    assert matrix.layout == layout
    same(alpha, matrix.detach().values())
    listed = layer(x, index, return_attention_weights=True)[1][1]
    losses = matrix.to_dense().square().sum() + alpha.pow(3).sum(), (listed.square() + listed.pow(3)).sum()
    same(*(torch.autograd.grad(loss, x) for loss in losses))


@pytest.mark.parametrize("name", GATS)
def test_gat_returns_attention_after_dropout(name):
    layer = build(nn, name, dropout=0.5, bias=False).double()
    x = normal(NODES, 4)
    out, (index, alpha) = layer(x, edges(), return_attention_weights=True)
    whole = layer.eval()(x, edges(), return_attention_weights=True)[1][1]
    assert 0.3 < (alpha == 0).double().mean() < 0.7
    same(alpha, torch.where(alpha == 0, 0, 2 * whole))
    messages = (layer.lin if name == "GATConv" else layer.lin_l)(x).view(NODES, 2, 4)[index[0]]
    same(out, x.new_zeros(NODES, 8).index_add(0, index[1], (messages * alpha[..., None]).flatten(1)))


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_dropout_follows_the_seed_and_the_mode(name):
    ours, theirs = twins(name, dropout=0.5)
    x, index, outs = normal(NODES, 4), edges(), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outs.append(ours(x, index))
    assert torch.equal(outs[0], outs[1]) and not torch.allclose(outs[0], outs[2])
    agree((ours.eval(), theirs.eval()), x, index)
    agree(twins(name, dropout=1.0), x, index)


def test_gatv2_shared_weights():
    layers = twins("GATv2Conv", share_weights=True)
    agree(layers, normal(NODES, 4), edges())
    agree(layers, (normal(NODES, 4), normal(7, 4)), edges(NODES, 7))


@grid(flow=FLOWS, concat=BOTH, beta=BOTH, root_weight=BOTH, edge_dim=[None, 4])
def test_transformer(options):
    layers = twins("TransformerConv", bias=options["beta"], **options)
    edge_attr = options["edge_dim"] and normal(EDGES, 4)
    for returned in (None, False, True):
        agree(layers, normal(NODES, 4), edges(), edge_attr, return_attention_weights=returned)


@pytest.mark.parametrize("width", [4, 16])  # at 16 the linear map comes first
@grid(flow=FLOWS, aggr=AGGRS, normalize=BOTH, project=BOTH)
def test_sage(options, width):
    layers = twins("SAGEConv", width, root_weight=not options["project"], **options)
    agree(layers, normal(NODES, width), edges())


@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize("weighted", BOTH)
@grid(flow=FLOWS, aggr=AGGRS)
def test_graph_conv(options, weighted, width):
    layers = twins("GraphConv", width, bias=weighted, **options)
    agree(layers, normal(NODES, width), edges(), weights() if weighted else None)


@grid(flow=FLOWS, aggr=AGGRS, train_eps=BOTH)
def test_gin(options):
    agree(twins("GINConv", eps=0.3, **options), normal(NODES, 4), edges())


@grid(flow=FLOWS, aggr=AGGRS, edge_dim=[None, 8])
def test_gine(options):
    layers = twins("GINEConv", eps=0.3, train_eps=True, **options)
    agree(layers, normal(NODES, 4), edges(), normal(EDGES, options["edge_dim"] or 4))


@pytest.mark.parametrize("name", BIPARTITE)
@pytest.mark.parametrize("sizes", [(13, 7), (7, 13), (13, 13)])
def test_bipartite(name, sizes):
    width = 4 if name.startswith("GIN") else 8
    x, index, extra = (normal(sizes[0], 4), normal(sizes[1], width)), edges(*sizes), required(name)
    ours, theirs = twins(name, (4, width))
    agree((ours, theirs), x, index, **extra)
    if name not in ("GATv2Conv", "TransformerConv"):
        agree((ours, theirs), (x[0], None), index, size=sizes, **extra)
    expected = outcome(theirs, x, index, **extra)
    ours.flow = "target_to_source"
    same(outcome(ours, x, index.flip(0), **extra), expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges(name, nodes):
    agree(twins(name), normal(nodes, 4), torch.zeros(2, 0, dtype=torch.long), **required(name, 0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_adjacency(name, layout):
    adj_t = sparse(edges(), layout)
    ours, theirs = twins(name, **({"improved": True} if name == "GCNConv" else {}))
    x, extra = normal(NODES, 4), required(name, adj_t._nnz())
    if name in ATTENTION:
        extra["return_attention_weights"] = True
    same(outcome(ours, x, adj_t, **extra), outcome(theirs, x, adj_t.clone(), **extra))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GraphConv", "GINConv"])
def test_gradient_of_sparse_values(name):
    ours = twins(name)[0]
    matrix, x = sparse(edges(), torch.sparse_coo), normal(NODES, 4)

    def run(values):
        return ours(x, torch.sparse_coo_tensor(matrix.indices(), values, matrix.shape, check_invariants=True))

    assert torch.autograd.gradcheck(run, matrix.values().clone().requires_grad_(), fast_mode=True)
    same(ours(x, matrix.to_sparse_csc()), ours(x, matrix))


@pytest.mark.parametrize("name", NAMES)
def test_pyg_edge_index_class(name):
    ours, theirs = twins(name)
    x, extra = normal(NODES, 4), required(name)
    index = torch_geometric.EdgeIndex(edges(), sparse_size=(NODES, NODES))
    same(ours(x, index, **extra), theirs(x, edges(), **extra))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("batch", [(2,), (2, 1)])
def test_batch_axes(name, batch):
    attends = name in ATTENTION
    ours, theirs = twins(name, **({"edge_dim": 4} if attends else {}))
    extra = {"edge_attr": normal(EDGES, 4), "return_attention_weights": True} if attends else required(name)
    if name in ("GCNConv", "GraphConv"):
        extra = {"edge_weight": weights()}
    one = theirs.forward

    def one_by_one(x, index, **kwargs):
        results = [one(sample, index, **kwargs) for sample in x.flatten(0, -3)]
        if not attends:
            return torch.stack(results).unflatten(0, batch)
        out = torch.stack([out for out, _ in results]).unflatten(0, batch)
        return out, (results[0][1][0], torch.stack([alpha for _, (_, alpha) in results]).unflatten(0, batch))

    theirs.forward = one_by_one
    agree((ours, theirs), normal(*batch, NODES, 4), edges(), **extra)


@pytest.mark.parametrize("name", [*ATTENTION, "GINEConv"])
def test_batched_edge_features(name):
    ours, theirs = twins(name, edge_dim=4)
    x, index, edge_attr = normal(2, NODES, 4), edges(), normal(2, EDGES, 4)
    same(ours(x, index, edge_attr), torch.stack([theirs(x[i], index, edge_attr[i]) for i in range(2)]))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GraphConv", *ATTENTION])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_features(name, layout):
    ours, theirs = twins(name, 16)
    x = normal(NODES, 16).relu()
    expected = outcome(theirs, x, edges())
    del expected["input 0"]
    same(outcome(ours, x.to_sparse(layout=layout), edges()), expected)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("GIN")])
def test_parameters_have_pygs_order_and_distributions(name):
    options = {"heads": 2, "edge_dim": 200} if name in ATTENTION else {}
    ours, theirs = (getattr(library, name)(100, 300, **options).state_dict() for library in (nn, pyg))
    assert list(ours) == list(theirs)  # an optimiser's saved state goes by position
    for key, expected in theirs.items():
        torch.testing.assert_close(ours[key].abs().max(), expected.abs().max(), rtol=0.03, atol=0)
        torch.testing.assert_close(ours[key].std(), expected.std(), rtol=0.15, atol=0)
