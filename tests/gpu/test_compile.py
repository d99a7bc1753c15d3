"""`torch.compile`, on features and edges that change from call to call."""

import pytest
import torch

import gnnops
from tests.gpu.support import NODES, OPERATORS, assert_step, draw, random_edges, step

_REAL = pytest.mark.real_gpu
OPTIONS = [
    pytest.param({"backend": "aot_eager"}, id="aot_eager"),
    pytest.param({}, id="inductor"),
    pytest.param({"mode": "reduce-overhead"}, id="reduce-overhead", marks=_REAL),
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("edges_as", ["a graph", "indices"])
def test_a_compiled_step(torch_device, options, edges_as):
    torch.manual_seed(0)
    torch.compiler.reset()
    operator, answer, shapes = OPERATORS["gat"]

    @torch.compile(fullgraph=True, **options)
    def compiled(graph, x, *scores):
        if edges_as == "indices":
            graph = gnnops.Graph.from_edge_index(graph, NODES)
        return operator(graph, x.sin(), *scores).tanh()

    def plain(edges, x, *scores):
        return answer(edges, x.sin(), *scores).tanh()

    for _ in range(4):  # "reduce-overhead" warms up, records, and only then replays
        torch.compiler.cudagraph_mark_step_begin()
        edges, arrays = random_edges().to(torch_device), draw(shapes, torch_device)
        graph = edges if edges_as == "indices" else gnnops.Graph.from_edge_index(edges, NODES)
        assert_step(step(compiled, graph, arrays), plain, edges, arrays)
