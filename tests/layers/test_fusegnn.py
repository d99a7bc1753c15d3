"""fuseGNN's interface: its three modes against each other, and against dense float64 formulas."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from gnnops.adapters.torch import fusegnn as fg

from .support import EDGES, NODES, accuracy_after_training, edges, normal, outcome, same, weights

FLOWS = ["source_to_target", "target_to_source"]
MODES = ["ref", "gar", "gas"]
KEYWORDS = {
    "garGCNConv": ["self_edge_weight", "tar_ptr", "src_index", "src_ptr", "tar_index", "edge_weight_b"],
    "gasGCNConv": ["edge_weight", "self_edge_weight", "src_index", "tar_index"],
    "garGATConv": ["tar_index_b", "src_index_b", "src_ptr"],
    "gasGATConv": ["src_index", "tar_index"],
}


def trio(kind, *args, dtype=torch.float64, **options):
    layers = [getattr(fg, f"{mode}{kind}Conv")(*args, **options).to(dtype) for mode in MODES]
    for layer in layers[1:]:
        layer.load_state_dict(layers[0].state_dict())
    return layers


def matrix(src, tar, values):
    return values.new_zeros(NODES, NODES).index_put((tar, src), values.flatten(), accumulate=True)


def dense_gcn(src, tar, weight, flow):
    adjacency = matrix(src, tar, weight) + torch.eye(NODES)
    degree = adjacency.sum(1 if flow == "target_to_source" else 0)
    return adjacency / (degree[:, None] * degree).sqrt()


def dense_gat(src, tar, e_pre, slope):
    counts = matrix(src, tar, torch.ones(len(src), dtype=torch.float64)) + torch.eye(NODES)
    return (torch.nn.functional.leaky_relu(e_pre[:, 0] + e_pre[:, 1:], slope) + counts.log()).softmax(1)


def exposed(layer):
    arrays = {name: getattr(layer, f"cached_{name}") for name in KEYWORDS[type(layer).__name__]}
    return {**arrays, "edge_weight": layer.cached_edge_weight_f} if isinstance(layer, fg.garGCNConv) else arrays


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("width", [5, 16, 41, 1024])
@pytest.mark.parametrize("kind", ["GCN", "weighted GCN", "GAT"])
def test_modes_agree_in_float32(kind, width, flow):
    ref, *fused = trio(kind[-3:], 8, width, flow=flow, dtype=torch.float32)
    args = [torch.randn(40, 8), edges(40, 40, 200, seed=width)] + [weights(200).float()] * ("weighted" in kind)
    expected = outcome(ref, *args)
    for layer in fused:
        found = outcome(layer, *args)
        assert_close(found.pop("results"), expected["results"], rtol=1e-5, atol=1e-5)
        for name, gradient in found.items():  # these sum up to 1,024 terms, which may cancel
            assert_close(gradient, expected[name], rtol=1e-5, atol=1e-5 * max(1, expected[name].abs().max()))


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("concat", [False, True])
def test_layers_follow_the_formulas(flow, concat):
    x, index, weight = normal(NODES, 4), edges(), weights()
    src, tar = index if flow == "source_to_target" else index.flip(0)
    for layer in trio("GCN", 4, 4, flow=flow):
        assert list(layer.state_dict()) == ["dense.weight", "dense.bias"]
        for given, used in ((None, torch.ones_like(weight)), (weight, weight), (weight[:, None], weight)):
            same(layer(x, index, given), dense_gcn(src, tar, used, flow) @ layer.dense(x))
    for layer in trio("GAT", 4, 4, heads=2, concat=concat, negative_slope=0.3, flow=flow):
        assert list(layer.state_dict()) == ["att", "dense.weight", "dense.bias"]
        for scale in (1, 1e4):  # the larger would overflow a plain exponential
            h = layer.dense(x * scale)
            expected = dense_gat(src, tar, h @ layer.att, 0.3) @ h
            same(layer(x * scale, index), expected if concat else expected.view(NODES, 2, 4).mean(1))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_format_conversions(dtype):
    (src, tar), weight = edges().to(dtype), weights()
    expected = matrix(src, tar, weight)
    by_target = fg.coo2csr(src, tar, NODES, weight[:, None])
    src_f, tar_f, tar_ptr, weight_f = by_target
    assert torch.equal(tar_f.long(), torch.repeat_interleave(tar_ptr.diff().long()))
    same(matrix(src_f, tar_f, weight_f), expected)
    same(fg.coo2csr(src_f, tar_f, NODES, weight_f, sorted=True), by_target)
    src_ptr, tar_b, weight_b = fg.csr2csc(tar_ptr, src_f, weight_f, NODES)
    same(matrix(torch.repeat_interleave(src_ptr.diff()), tar_b, weight_b), expected)
    assert {index.dtype for index in (src_f, tar_f, tar_ptr, src_ptr, tar_b)} == {dtype}
    assert fg.coo2csr(src, tar, NODES)[3] is None


@pytest.mark.parametrize("flow", FLOWS)
def test_edge_weight_functions(flow):
    src, tar, tar_ptr, weight = fg.coo2csr(*edges(), NODES, weights())
    for gcn in (
        lambda w: fg.gcn_gar_edge_weight(src, tar_ptr, tar, NODES, w, flow),
        lambda w: fg.gcn_gas_edge_weight(src, tar, NODES, w, flow),
    ):
        for given, used in ((weight, weight), (None, torch.ones(EDGES))):
            edge, own = gcn(given)
            assert_close(matrix(src, tar, edge) + own.diag(), dense_gcn(src, tar, used, flow))
        assert torch.autograd.gradcheck(gcn, weight.clone().requires_grad_(), fast_mode=True, nondet_tol=1e-12)
    tar, src, src_ptr, _ = fg.coo2csr(tar, src, NODES)
    e_pre = normal(NODES, 2).requires_grad_()
    for gat in (
        lambda e: fg.gat_gar_edge_weight(e, src_ptr, tar, src, 0.2),
        lambda e: fg.gat_gas_edge_weight(e, src, tar, 0.2),
    ):
        own, edge = gat(e_pre)
        assert (own.shape, edge.shape) == ((NODES, 1), (EDGES, 1))
        same(matrix(src, tar, edge) + own[:, 0].diag(), dense_gat(src, tar, e_pre, 0.2))
        assert torch.autograd.gradcheck(gat, e_pre, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("kind", ["GCN", "GAT"])
@pytest.mark.parametrize("mode", ["gar", "gas"])
def test_a_result_may_be_changed_in_place(kind, mode):
    layers = [getattr(fg, f"{name}{kind}Conv")(4, 4).double() for name in (mode, "ref")]
    layers[0].load_state_dict(layers[1].state_dict())
    for layer in layers:
        layer.register_forward_hook(lambda module, inputs, out: out.relu_())
    x = normal(NODES, 4)
    same(*(outcome(layer, x, edges()) for layer in layers))


def test_a_degree_of_zero_gives_weight_zero():
    weight = torch.tensor([-1.0], dtype=torch.float64)
    edge, _ = fg.gcn_gas_edge_weight(torch.tensor([0]), torch.tensor([1]), 2, weight, "target_to_source")
    assert edge.tolist() == [0]


@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize("mode", ["gar", "gas"])
def test_aggregation_and_where_its_gradients_go(mode, learnable):
    tar, src, src_ptr, weight = fg.coo2csr(*edges(), NODES, weights()[:, None])
    tar_ptr, src_f, weight_f = fg.csr2csc(src_ptr, tar, weight, NODES)
    x, weight, own = leaves = [t.requires_grad_() for t in (normal(NODES, 4), weight, normal(NODES, 1))]
    if mode == "gar":
        out = fg.fused_gar_agg(x, src_f, tar_ptr, weight_f, own, tar, src_ptr, weight, learnable)
    else:
        out = fg.fused_gas_agg(x, src, tar, weight, own, learnable)
    expected = matrix(src, tar, weight) @ x + own * x
    same(out, expected)
    gradients = torch.autograd.grad(expected.square().sum(), leaves)
    found = torch.autograd.grad(out.square().sum(), leaves, allow_unused=True)
    same(found, gradients if learnable else (gradients[0], None, None))


def test_dropout():
    x = torch.ones(500, 4)
    out, mask = fg.dropout(x, 0.75, True)
    assert torch.equal(out, 4.0 * mask) and 0.2 < mask.float().mean() < 0.3
    out, mask = fg.dropout(x, 0.75, False)
    assert torch.equal(out, x) and mask.all()


def test_masks_replace_dropout_unscaled():
    layers = trio("GAT", 4, 4, dropout=0.5, return_mask=True)
    x, index = normal(NODES, 4), edges()
    out, mask, mask_self = layers[0](x, index)
    assert (mask.shape, mask_self.shape) == ((EDGES, 1), (NODES, 1)) and 0 < mask.sum() < EDGES
    for layer in layers:
        same(layer(x, index, mask, mask_self), (out / 2, mask, mask_self))
        same(
            outcome(layer, x, index, mask * 2, mask_self * 2),
            outcome(layers[0], x, index, mask * 2, mask_self * 2),
        )
    whole = layers[0].eval()(x, index)[0]
    for layer in layers[1:]:
        assert not torch.allclose(layer(x, index)[0], whole)
        same(layer.eval()(x, index, mask, mask_self)[0], whole)


@pytest.mark.parametrize("name", KEYWORDS)
@pytest.mark.parametrize("cached", [False, True])
def test_a_layer_takes_anothers_structure(name, cached):
    first = getattr(fg, name)(4, 4, cached=cached).double()
    second = copy.deepcopy(first)
    assert set(exposed(first).values()) == {None}
    x, weight = normal(NODES, 4), [weights().requires_grad_()] * ("GCN" in name)
    for _ in range(2):
        out = first(x, edges(), *weight)
        again = second(x, **exposed(first))
        same(again, out)
        for leaf in weight:
            same(*(torch.autograd.grad(y.square().sum(), leaf, retain_graph=True) for y in (again, out)))
    same(exposed(second), exposed(first))
    with pytest.raises(ValueError, match="both edge_index"):
        second(x, edges(), **exposed(first))
    with pytest.raises(TypeError, match=f"{KEYWORDS[name][-1]} is None"):
        second(x, **{**exposed(first), KEYWORDS[name][-1]: None})


@pytest.mark.parametrize("kind", ["GCN", "GAT"])
@pytest.mark.parametrize("cached", [False, True])
def test_caching_and_copies(kind, cached):
    x = normal(NODES, 4)
    for layer in trio(kind, 4, 4, cached=cached):
        index, weight = edges(), [weights().requires_grad_()] * (kind == "GCN")
        for _ in range(2):
            out = layer(x, index, *weight)
            out.sum().backward()
        for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            same(twin(x, index, *weight), out)
        index.copy_(edges(seed=1))
        assert torch.allclose(layer(x, index, *weight), out) == cached


@pytest.mark.parametrize("mode", ["geo", *MODES])
@pytest.mark.parametrize("kind", ["GCN", "GAT"])
def test_models_honour_flow_and_split_their_parameters(kind, mode):
    sizes = (4, 4, 2, 4) if kind == "GAT" else (4, 4, 4)
    models = [getattr(fg, kind)(*sizes, mode=mode, flow=flow).double().eval() for flow in FLOWS]
    models[1].load_state_dict(models[0].state_dict())
    data = SimpleNamespace(x=normal(NODES, 4), edge_index=edges(), edge_attr=weights()[:, None])
    outs = [model(data) for model in models]
    assert not torch.allclose(*outs)
    same(outs[0].exp().sum(1), torch.ones(NODES, dtype=torch.float64))
    model = models[0]
    assert list(map(id, model.reg_params)) == list(map(id, model.conv1.parameters()))
    assert list(map(id, model.reg_params + model.non_reg_params)) == list(map(id, model.parameters()))


@pytest.mark.parametrize("mode", ["geo", *MODES])
@pytest.mark.parametrize("kind", ["GCN", "GAT"])
def test_every_mode_trains_on_cora(kind, mode, cora):
    model = fg.GCN(64, 16, 7, mode=mode) if kind == "GCN" else fg.GAT(64, 16, 1, 7, mode=mode)
    least = 0.72 if torch.get_default_device().type == "cuda" else 0.73  # a GPU draws other random numbers
    assert accuracy_after_training(model, lambda: model(cora), cora) > least


@pytest.mark.parametrize("kind", ["GCN", "GAT"])
def test_a_graph_cached_in_inference_mode_serves_training(kind):
    x, args = normal(NODES, 4), [edges()] + [weights()] * (kind == "GCN")
    for layer in trio(kind, 4, 4, cached=True):
        expected = copy.deepcopy(layer)(x, *args)
        with torch.inference_mode():
            layer(x, *(tensor.clone() for tensor in args))
        out = layer(x, *args)
        out.sum().backward()
        same(out, expected)


def test_a_model_builds_one_graph(builds):
    data = SimpleNamespace(x=torch.randn(NODES, 4), edge_index=edges())
    for model in (fg.GCN(4, 4, 4, cached=False, mode="gar"), fg.GAT(4, 4, 1, 4, mode="gar")):
        for _ in range(2):
            model(data).sum().backward()
    assert len(builds) == 2  # the second has GAT's extra loops


def test_geo_layers_are_pygs():
    assert (fg.geoGCNConv, fg.geoGATConv) == (pyg.GCNConv, pyg.GATConv)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fg.GCN(4, 4, 4, mode="fast"), "mode is 'fast'"),
        (lambda: fg.garGCNConv(4, 4, flow="both"), "flow is 'both'"),
        (lambda: fg.garGCNConv(4, 4)(torch.ones(NODES, 4)), "edge_index is None"),
        (lambda: fg.gasGCNConv(4, 4)(torch.ones(NODES, 3), edges()), "x has shape"),
        (lambda: fg.gasGCNConv(4, 4)(torch.ones(NODES, 4), edges(), weights(3)), "edge_weight has shape"),
        (lambda: fg.refGCNConv(4, 4)(torch.ones(NODES, 4), edges() - 1), "edge_index spans -1"),
        (lambda: fg.garGATConv(4, 4)(torch.ones(NODES, 4), edges(), weights()), "dp_mask_self is None"),
        (lambda: fg.coo2csr(*edges(), NODES, sorted=True), "sorted=True"),
        (lambda: fg.csr2csc(torch.tensor([0, 1]), torch.tensor([0]), None, 2), "ptr has shape"),
        (lambda: fg.gat_gas_edge_weight(normal(NODES, 3), *edges(), 0.2), "e_pre has shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
