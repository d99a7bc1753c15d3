"""`torch.func`, forward mode and higher derivatives."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap

import gnnops
from gnnops._structure.edge_list import EdgeList
from gnnops.adapters.torch._compile import batching
from tests.torch_adapter import cases
from tests.torch_adapter.cases import CASES, EDGES, E, N, close, every_case, randn, scalar


def _all(inputs):
    return tuple(range(len(inputs)))


def _forward_ad(f, x, batch):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(*(forward_ad.make_dual(a, b[0]) for a, b in zip(x, batch)))))


def _double_backward(f, x, batch):
    x = [a.detach().requires_grad_() for a in x]
    first = torch.autograd.grad(scalar(f)(*x), x, create_graph=True)
    return torch.autograd.grad(sum((g * b[0]).sum() for g, b in zip(first, batch)), x)


def _backward_through_vmap(f, x, batch):
    return cases.value_and_gradients(vmap(f), batch)


def _grad_of_last_by_first(f, x, batch):
    return grad(lambda *y: grad(scalar(f), len(y) - 1)(*y).square().sum())(*x)


def _late_pullback(f, x, batch):
    out, pullback = vjp(f, *x)
    return pullback(out)


def _one_batched(f, x, batch):
    axes = [[batch[at].dim() - 1 if n == at else None for n in _all(x)] for at in _all(x)]
    return [vmap(f, tuple(axes[at]))(*x[:at], batch[at].movedim(0, -1), *x[at + 1 :]) for at in _all(x)]


TRANSFORMS = {
    "backward": lambda f, x, batch: cases.value_and_gradients(f, x),
    "grad": lambda f, x, batch: grad(scalar(f), _all(x))(*x),
    "vjp": _late_pullback,
    "jvp": lambda f, x, batch: jvp(f, x, tuple(b[0] for b in batch)),
    "forward_ad": _forward_ad,
    "vmap of one": _one_batched,
    "vmap of vmap": lambda f, x, batch: vmap(vmap(f))(*(torch.stack([b, b + 1]) for b in batch)),
    "vmap of grad": lambda f, x, batch: vmap(grad(scalar(f), _all(x)))(*batch),
    "grad of vmap": lambda f, x, batch: grad(scalar(vmap(f)), _all(x))(*batch),
    "jvp of vmap": lambda f, x, batch: jvp(vmap(f), batch, batch),
    "backward of vmap": _backward_through_vmap,
    "double backward": _double_backward,
    "grad of grad": _grad_of_last_by_first,
    "hessian": lambda f, x, batch: hessian(scalar(f), _all(x))(*x),
    "jacfwd of jacfwd": lambda f, x, batch: jacfwd(jacfwd(scalar(f), len(x) - 1))(*x),
    "jacrev of jacfwd": lambda f, x, batch: jacrev(jacfwd(scalar(f), len(x) - 1))(*x),
    "batched gradients": lambda f, x, batch: torch.autograd.functional.jacobian(
        lambda *y: f(*y)[:3], x, vectorize=True
    ),
}


@every_case
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_matches_plain_pytorch(case, transform):
    inputs, batch = case.inputs(), case.inputs(3)
    ours, twin = case.pair()
    close(transform(ours, inputs, batch), transform(twin, inputs, batch))


@pytest.mark.parametrize("name", ["spmm", "gcn", "gat", "gatv2", "sddmm", "dropout"])
def test_vmap_is_one_launch_on_the_same_graph(name, launches, monkeypatch):
    ours, _ = CASES[name].pair()
    ours(*CASES[name].inputs())
    launches.clear()
    monkeypatch.setattr(EdgeList, "__init__", lambda *_: pytest.fail("the edges were copied"))
    vmap(ours)(*CASES[name].inputs(5))
    assert len(launches) == 1


def test_vmap_over_edges_loops_and_says_so_once():
    edges, x = torch.stack([cases.random_edges(N, E) for _ in range(3)]), randn(3, N, 4)

    def ours(x, edges):
        graph = gnnops.Graph.from_edge_index(edges, N)
        return gnnops.gcn(graph, x) + graph.csr()[0][1:, None] + graph.out_degree[:, None]

    batching._announce_loop.cache_clear()
    with pytest.warns(UserWarning, match="once for each graph") as caught:
        found = vmap(grad(scalar(ours)))(x, edges)
    assert len(caught) == 1
    close(found, torch.stack([grad(scalar(ours))(*one) for one in zip(x, edges)]))
    edges[1, 0, 2] = N
    with pytest.raises(ValueError, match=r"edge_index\[0\] holds 7"):
        vmap(ours)(x, edges)
    with pytest.raises(ValueError, match="num_nodes is None"):
        vmap(lambda edges: gnnops.Graph.from_edge_index(edges).in_degree)(edges)


def test_vmap_over_a_graphs_weights_and_over_pointers():
    graph, x, weights = cases.graph(), randn(N, 4), randn(3, E).abs()
    close(vmap(lambda w: gnnops.gcn(graph.with_weight(w), x))(weights), vmap(lambda w: cases.gcn(x, w))(weights))
    pointers = torch.tensor([[0, 2, N], [0, N, N]])
    pool = vmap(lambda pointer: gnnops.segment_reduce(x, pointer))
    close(pool(pointers), torch.stack([torch.stack([x[:cut].sum(0), x[cut:].sum(0)]) for cut in (2, N)]))
    with pytest.raises(ValueError, match="indptr decreases"):
        pool(torch.tensor([[0, 2, N], [0, N + 1, N]]))


def test_vmap_follows_its_randomness_flag():
    x = torch.ones(3, 200)
    same = vmap(lambda x: gnnops.dropout(x, 0.5)[1], randomness="same")(x)
    different = vmap(lambda x: gnnops.dropout(x, 0.5)[1], randomness="different")(x)
    assert torch.equal(same[0], same[1]) and not torch.equal(different[0], different[1])


@pytest.mark.emulate
def test_a_graph_built_inside_a_transform_outlives_it(place):
    kept, x, weight = [], randn(N, 4), randn(E).abs()

    def loss(x):
        indptr, indices, order = gnnops.Graph.from_edge_index(EDGES + 0).csr()
        indptr = torch.cat([indptr, indptr[-1:]])
        kept.append(gnnops.Graph.batch([gnnops.Graph.from_csr(indptr, indices, weight=weight[order])]))
        return gnnops.gcn(kept[-1], x).sin().sum()

    close(hessian(loss)(x), hessian(scalar(lambda x: cases.gcn(x, weight)))(x))
    close(gnnops.gcn(kept[0], x), cases.gcn(x, weight))
    if place == "host":
        close(torch.from_numpy(gnnops.gcn(kept[0], x.numpy())), cases.gcn(x, weight))


def test_a_graphs_weights_refuse_every_kind_of_derivative():
    graph, w = cases.graph(), randn(E)

    def loss(w):
        return gnnops.spmm(graph.with_weight(w), randn(N, 4)).sum()

    attempts = (
        lambda: grad(loss)(w),
        lambda: jvp(loss, (w,), (w,)),
        lambda: grad(lambda w: vmap(loss, randomness="same")(w).sum())(w[None]),
        lambda: jvp(vmap(loss, randomness="same"), (w[None],), (w[None],)),
        lambda: _forward_ad(loss, (w,), (w[None],)),
    )
    for attempt in attempts:
        with pytest.raises(ValueError, match="weight requires a gradient"):
            attempt()
