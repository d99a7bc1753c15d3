import copy
import dataclasses

import numpy as np
import pytest
import scipy.sparse
import torch
import torch_geometric.nn as pyg

from gnnops.training import (
    GraphClassifier,
    GraphLoader,
    NeighborLoader,
    NodeClassifier,
    SparseFeatures,
    half_features,
    stratified_folds,
)
from gnnops.training._transfers import make_graph
from tests.training.support import NODE_MODELS, communities, rings_and_stars, small

PYG = {
    "gcn": pyg.GCNConv,
    "sage": pyg.SAGEConv,
    "gat": pyg.GATConv,
    "gatv2": pyg.GATv2Conv,
    "transformer": pyg.TransformerConv,
}
pytestmark = pytest.mark.usefixtures("default_torch_device")
CLOSE = {"atol": 2e-5, "rtol": 1e-4, "check_dtype": False}


def here():
    return torch.get_default_device()


def whole(data):
    return make_graph(data.src, data.dst, data.num_nodes, here(), data.weight)


def classifier(kind, **options):
    torch.manual_seed(0)
    shape = small(kind)
    model = NodeClassifier(kind, 16, shape["hidden"], 4, heads=shape.get("heads", 1), dropout=0.0, **options)
    for parameter in model.parameters():  # biases start at 0, which would hide a missing one
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    return model


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", NODE_MODELS)
def test_node_models_match_pyg_in_float64(kind, sparse):
    data, model = communities(weighted=kind == "gcn"), classifier(kind)
    features = np.where(np.abs(data.features) > 1, data.features, 0)
    attends = "heads" in small(kind)
    first = PYG[kind](16, 4, heads=2) if attends else PYG[kind](16, 8)
    theirs = torch.nn.ModuleList([first, PYG[kind](8, 4)]).double()
    theirs.load_state_dict(model.convs.state_dict())
    edges = [torch.tensor(np.stack([data.src, data.dst])).long()]
    edges += [] if data.weight is None else [torch.tensor(data.weight).double()]
    activation = torch.nn.functional.elu if attends else torch.relu
    expected = theirs[1](activation(theirs[0](torch.tensor(features).double(), *edges)), *edges)

    out = model(
        SparseFeatures(scipy.sparse.csr_array(features), here()) if sparse else torch.tensor(features), whole(data)
    )
    torch.testing.assert_close(out, expected, **CLOSE)
    for result in (out, expected):
        result.square().mean().backward()
    for name, parameter in theirs.named_parameters():
        torch.testing.assert_close(model.convs.get_parameter(name).grad, parameter.grad, **CLOSE)


@pytest.mark.parametrize("kind", NODE_MODELS)
def test_blocks_with_every_neighbour_give_the_whole_graphs_logits(kind):
    data, model, ids = communities(weighted=True), classifier(kind), [79, 5, 0, 33]
    expected = model(torch.tensor(data.features), whole(data))[ids]
    torch.testing.assert_close(
        model(*NeighborLoader(data, [-1, -1], batch_size=4, device=here()).load(ids)), expected, **CLOSE
    )


@pytest.mark.parametrize("kind", ["gat", "gatv2", "transformer"])
def test_edge_features_act_as_in_pyg_on_whole_graphs_and_on_blocks(kind):
    data, model = communities(), classifier(kind, edge_dim=3)
    data = dataclasses.replace(data, edge_features=np.float32(np.random.default_rng(0).normal(size=(len(data.src), 3))))
    options = {"edge_dim": 3} | ({} if kind == "transformer" else {"fill_value": 0.0})
    theirs = torch.nn.ModuleList([PYG[kind](16, 4, heads=2, **options), PYG[kind](8, 4, **options)]).double()
    theirs.load_state_dict(model.convs.state_dict())
    x, edge_x = torch.tensor(data.features), torch.tensor(data.edge_features)
    edges = torch.tensor(np.stack([data.src, data.dst])).long(), edge_x.double()
    expected = theirs[1](torch.nn.functional.elu(theirs[0](x.double(), *edges)), *edges)
    torch.testing.assert_close(model(x, whole(data), edge_x), expected, **CLOSE)
    loader = NeighborLoader(data, [-1, -1], batch_size=4, edge_features=True, device=here())
    torch.testing.assert_close(model(*loader.load([79, 5, 0, 33])), expected[[79, 5, 0, 33]], **CLOSE)
    with pytest.raises(ValueError, match="edge_x is missing; the model was built for rows of 3"):
        model(x, whole(data))


def test_residual_connections_and_normalisation_follow_their_formula():
    data, model = communities(), classifier("sage", layers=3, residual=True, norm="layer")
    theirs = torch.nn.ModuleList(pyg.SAGEConv(*widths) for widths in ((16, 8), (8, 8), (8, 4))).double()
    theirs.load_state_dict(model.convs.state_dict())
    own, edges = copy.deepcopy(model).double(), torch.tensor(np.stack([data.src, data.dst])).long()
    h = x = torch.tensor(data.features).double()
    h = own.norms[0](theirs[0](h, edges) + h @ own.skips[0].weight.T).relu()
    h = own.norms[1](theirs[1](h, edges) + h).relu()
    expected = theirs[2](h, edges) + h @ own.skips[2].weight.T
    torch.testing.assert_close(model(x.float(), whole(data)), expected, **CLOSE)
    batch = NeighborLoader(data, [-1] * 3, batch_size=2, device=here()).load([79, 5])
    torch.testing.assert_close(model(*batch), expected[[79, 5]], **CLOSE)


def test_pools_are_sums_scaled_sums_or_means():
    loader = GraphLoader(rings_and_stars(), batch_size=8, device=here())
    pools = {}
    for name, options in {"sum": {}, "scaled": {"graph_size": 5.0}, "mean": {"pooling": "mean"}}.items():
        torch.manual_seed(0)
        model = GraphClassifier("gin", loader.num_features, 8, 2, **options).eval()
        model.head[0].register_forward_pre_hook(lambda _, inputs, name=name: pools.update({name: inputs[0]}))
        model(*loader.load([0, 10]))  # rings of 4 and 9 nodes
    torch.testing.assert_close(pools["scaled"], pools["sum"] / 5)
    torch.testing.assert_close(pools["mean"], pools["sum"] / torch.tensor([[4], [9]]))


def test_a_sampled_gcn_layer_is_unbiased():
    data = communities(weighted=True)
    model, loader = (
        NodeClassifier("gcn", 16, 8, 4, layers=1).eval(),
        NeighborLoader(data, [2], batch_size=80, device=here()),
    )
    with torch.no_grad():
        draws = torch.stack([model(*loader.load(np.arange(80), seed)) for seed in range(300)])
        error = (draws.mean(0) - model(torch.tensor(data.features), whole(data))).abs()
    assert draws.std(0).median() > 0.1
    assert (error <= 5 * draws.std(0) / 300**0.5 + 1e-5).all()


def test_sparse_dropout_drops_and_scales_the_non_zeros():
    matrix = scipy.sparse.random_array((500, 8), density=0.5, random_state=0, format="csr")
    features, dense = SparseFeatures(matrix, here()), torch.tensor(matrix.toarray()).float()
    dropped = features.dropout(0.25) @ torch.eye(8)
    torch.testing.assert_close(dropped[dropped != 0], dense[dropped != 0] / 0.75)
    assert (dropped != 0).sum().item() / matrix.nnz == pytest.approx(0.75, abs=0.05)
    torch.testing.assert_close(features @ torch.eye(8), dense)


@pytest.mark.parametrize("kind", ["gin", "gcn"])
def test_a_graphs_logits_do_not_depend_on_its_batch(kind):
    loader = GraphLoader(rings_and_stars(), batch_size=8, device=here())
    model = GraphClassifier(kind, loader.num_features, 8, 2).eval()
    alone = torch.cat([model(*loader.load([graph])) for graph in (7, 0, 12)])
    torch.testing.assert_close(model(*loader.load([7, 0, 12])), alone, **CLOSE)


def test_a_batch_of_one_node_can_be_trained_on():
    data = rings_and_stars()
    data = dataclasses.replace(
        data,
        num_nodes=data.num_nodes + 1,
        node_ptr=np.r_[data.node_ptr, data.num_nodes + 1],
        edge_ptr=np.r_[data.edge_ptr, data.num_edges],
    )
    loader = GraphLoader(data, batch_size=1, device=here())
    model = GraphClassifier("gin", loader.num_features, 8, 2, dropout=0.0)
    torch.testing.assert_close(model(*loader.load([30])), copy.deepcopy(model).eval()(*loader.load([30])))


@pytest.mark.parametrize("leaves", [999, 1000])
def test_degrees_stand_in_for_missing_features(leaves):
    ends = {"src": np.arange(1, leaves + 1), "dst": np.zeros(leaves, int), "num_nodes": leaves + 1}
    pointers = {"node_ptr": np.array([0, leaves + 1]), "edge_ptr": np.array([0, leaves])}
    x = GraphLoader(dataclasses.replace(rings_and_stars(), **ends, **pointers), batch_size=1, device=here()).load([0])[
        0
    ]
    degree = np.r_[leaves, np.zeros(leaves, int)]
    expected = np.eye(1000)[degree] if leaves < 1000 else ((degree - degree.mean()) / degree.std())[:, None]
    np.testing.assert_allclose(x.cpu(), expected, rtol=1e-6)


@pytest.mark.parametrize("processes", [1, 3])
def test_graph_batches_are_filled_to_the_budget(processes):
    data = rings_and_stars()
    loader, seen = GraphLoader(data, max_nodes=24, max_edges=42, device=here()), []
    nodes, edges = np.diff(data.node_ptr), np.diff(data.edge_ptr)
    for rank in range(processes):
        batches = [ids for ids, _ in loader.batches(np.arange(30), rank=rank, processes=processes)]
        for ids in batches:
            _, graph, _ = loader.load(ids)
            assert graph.num_dst <= 24 and graph.num_edges <= 42
            seen += list(ids)
        for ids, following in zip(batches, batches[1:]):  # noqa: RUF007
            longer = [*ids, following[0]]
            assert nodes[longer].sum() > 24 or edges[longer].sum() > 42
    assert sorted(seen) == list(range(30))
    with pytest.warns(UserWarning, match="max_nodes is 8, but graph 10 alone needs 9 nodes"):
        batches = [ids.tolist() for ids, _ in GraphLoader(data, max_nodes=8, device=here()).batches([0, 1, 10, 11, 2])]
    assert batches == [[0, 1], [10], [11], [2]]


def test_sampled_batches_stay_within_the_budget_and_cover_every_node():
    loader = NeighborLoader(communities(), [2, 2], batch_size=7, max_nodes=30, device=here())
    batches = list(loader.batches(np.arange(80), seed=3))
    assert np.concatenate([ids for ids, _ in batches]).tolist() == list(range(80))
    assert max(len(loader.load(*batch)[0]) for batch in batches) <= 30
    assert max(len(ids) for ids, _ in batches) <= 7


@pytest.mark.parametrize("named", [False, True])
def test_half_features_are_mapped_and_reach_the_model_as_float32(tmp_path, named):
    data = communities()
    halves = half_features(data.features, tmp_path / "x.npy" if named else None)
    assert isinstance(halves, np.memmap) and not halves.flags.writeable
    np.testing.assert_array_equal(halves, data.features.astype(np.float16), strict=True)
    x, _ = NeighborLoader(dataclasses.replace(data, features=halves), [0], batch_size=2, device=here()).load([9, 4])
    np.testing.assert_array_equal(x.cpu().numpy(), np.float32(halves[[9, 4]]), strict=True)


def test_a_value_too_large_for_a_half_is_refused_and_the_old_file_kept(tmp_path):
    half_features(np.ones((2, 2)), tmp_path / "x.npy")
    with pytest.raises(ValueError, match=r"found 70000\.0 in row 1"):
        half_features(np.array([[0.0, 1], [7e4, 1]]), tmp_path / "x.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), np.ones((2, 2)))


def test_folds_are_stratified_and_disjoint():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, -1], [53, 21, 7, 9]))
    folds, labelled = stratified_folds(labels, 5, seed=1), np.flatnonzero(labels >= 0).tolist()
    assert sorted(np.concatenate([fold.test for fold in folds])) == labelled
    for fold in folds:
        assert sorted(np.concatenate(fold)) == labelled
        for part in (fold.val, fold.test):
            assert (np.abs(np.bincount(labels[part]) - np.array([53, 21, 7]) / 5) < 1).all()
    assert folds[0].test.tolist() != stratified_folds(labels, 5, seed=2)[0].test.tolist()


def test_a_model_refuses_what_it_cannot_use():
    data = communities()
    with pytest.raises(ValueError, match="heads must be 1"):
        NodeClassifier("gcn", 16, 8, 4, heads=2)
    with pytest.raises(ValueError, match="a hop for each of 2 layers, found 1"):
        classifier("gcn")(*NeighborLoader(data, [2], batch_size=1, device=here()).load([0]))
    with pytest.raises(TypeError, match="found Tensor"):
        classifier("gcn")(torch.tensor(data.features), torch.zeros(2, 3).long())
