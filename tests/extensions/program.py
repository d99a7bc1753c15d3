"""A user's program, which knows nothing of gnnops. It uses each feature of PyG that needs an extension."""

import copy
import io
import pickle
import sys

import torch
import torch_geometric.transforms as T
from torch_geometric import loader, nn, utils
from torch_geometric.data import Data


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.GCNConv(3, 3)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        return self.conv(x, edge_index)


class Summing(torch.nn.Module):
    def forward(self, x, edges):
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


class SummingAlone(Summing):
    """Only its `forward` is compiled."""


class Recommender(torch.nn.Module):
    def loss(self, x, edges):
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


def use_every_feature():
    from torch_sparse import SparseTensor

    pos, z, batch = torch.rand(12, 3), torch.ones(12).long(), torch.zeros(12).long()
    edges = utils.to_undirected(nn.knn_graph(pos, 3))
    data = Data(x=pos, pos=pos, edge_index=edges, time=torch.arange(12), weight=torch.rand(edges.size(1)))
    arrays = [
        nn.knn(pos, pos, 2),
        nn.radius(pos, pos, 0.5),
        nn.radius_graph(pos, 0.9),
        nn.fps(pos),
        nn.nearest(pos, pos),
        nn.graclus(edges),
        nn.voxel_grid(pos, 0.5),
        *(transform(Data(pos=pos)).pos for transform in (T.KNNGraph(), T.RadiusGraph(1), T.GridSampling(0.5))),
        nn.DynamicEdgeConv(torch.nn.Linear(6, 3), 2)(pos),
        nn.XConv(3, 4, 3, 2, 2)(pos, pos),
        nn.GravNetConv(3, 3, 3, 3, 2)(pos),
        nn.SplineConv(3, 3, 1, 2)(pos, edges, data.weight[:, None]),
        nn.PANConv(3, 3, 2)(pos, edges)[0],
        nn.Node2Vec(edges, 3, 3, 2, p=2).sample([0, 1])[0],
        utils.dropout_path(edges)[1],
        nn.SchNet(3, 3, 1, 3)(z, pos),
        nn.DimeNetPlusPlus(3, 1, 1, 3, 3, 3, 2, 2)(z, pos),
        nn.ViSNet(num_heads=1, num_layers=1, hidden_channels=4, num_rbf=3)(z, pos, batch)[0],
        nn.GCNConv(3, 3)(pos, SparseTensor.from_edge_index(edges)),
    ]
    typed = Data(x=pos, edge_index=edges).to_heterogeneous(node_type_names=["v"], edge_type_names=[("v", "to", "v")])
    loaders = [
        loader.NeighborLoader(data, [2], time_attr="time", num_workers=1),
        loader.NeighborLoader(typed, [2], input_nodes="v"),
        loader.LinkNeighborLoader(data, [2], weight_attr="weight"),
        loader.HGTLoader(typed, [2], "v"),
        loader.ClusterLoader(loader.ClusterData(data, 2, log=False)),
        loader.GraphSAINTRandomWalkSampler(data, 2, 2),
        loader.ShaDowKHopSampler(data, 2, 2),
    ]
    arrays.append(next(iter(loader.NeighborSampler(edges, [2])))[1])
    assert all(x.numel() and x.isfinite().all() for x in arrays) and all(next(iter(x)).num_nodes for x in loaders)
    assert b"gnnops" not in pickle.dumps(SparseTensor.from_edge_index(edges))


def train_and_save():
    from torch_sparse import SparseTensor

    model, x, edges = Model(), torch.rand(100, 3), torch.randint(100, (2, 40_000))
    expected = model(x, edges)
    for copied in (copy.deepcopy(model), model):
        copied(x, edges).sum().backward()
        assert b"gnnops" not in pickle.dumps(copied)
    model(x, edges)
    assert "gnnops" not in str(torch.jit.trace(model, (x, edges)).inlined_graph)
    model(x, edges)
    scripted = torch.jit.script(model.conv)
    torch.jit.save(scripted, io.BytesIO())
    torch.testing.assert_close(scripted(x, SparseTensor.from_edge_index(edges).t()), expected)


def use_models_without_an_eager_call():
    x, edges, model = torch.rand(100, 32), torch.randint(100, (2, 40_000)), Summing()
    compiled = torch.compile(lambda: model(x, edges), backend="eager", fullgraph=True)
    expected = Summing.forward(None, x.double(), edges).float()
    method = torch.compile(SummingAlone().forward, backend="eager", fullgraph=True)
    for found in (compiled(), method(x, edges), Recommender().eval().loss(x, edges)):
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)


def compile_a_method_again_and_export_it():
    x, edges, model, graphs = torch.rand(100, 32), torch.randint(100, (2, 40_000)), SummingAlone(), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for _ in range(2):
        torch.compile(model.forward, backend=backend)(x, edges)
    assert len(graphs) == 1
    model.forward = torch.compile(model.forward, backend=backend)
    assert "gnnops" not in str(torch.export.export(model, (x, edges)).graph)


if __name__ == "__main__":
    use_every_feature()
    train_and_save()
    use_models_without_an_eager_call()
    compile_a_method_again_and_export_it()
    print(sys.argv[1:])
    sys.exit(3)
