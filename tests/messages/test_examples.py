"""Layers from the literature, against the same layers in plain PyTorch and float64."""

import inspect
import os
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch

import gnnops
from gnnops._bench.peers import message_peers
from gnnops._bench.works.message_examples import EXAMPLES
from gnnops._compiler.schedule import chunks
from gnnops._runtime import checks
from gnnops._verify.trial import parts
from tests.conftest import use_backend
from tests.messages.support import close, compare, exact

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
TYPES = 5


def problem(backend, name, width, sources=19, targets=13, edges=70):
    """No edge is repeated, since the peers share the gradient of a tie. The last two targets have none."""
    rng = np.random.default_rng(0)
    dst, src = np.divmod(rng.choice(sources * (targets - 2), edges, replace=False), sources)
    types = rng.integers(0, TYPES - 1, edges)
    graph = gnnops.Graph(backend.put(src), backend.put(dst), (sources, targets)).with_types(backend.put(types), TYPES)
    counts = {"src": (sources,), "dst": (targets,), "edge": (edges,), "type": (TYPES,), None: ()}
    inputs = [exact(rng, (*counts[x.rows], *x.shape), x.scale) for x in EXAMPLES[name].arguments(width)]
    return graph, message_peers.EdgeTensors(torch.tensor(src), torch.tensor(dst), targets, torch.tensor(types)), inputs


def check(backend, name, width, **options):
    graph, edges, inputs = problem(backend, name, width)
    peer = getattr(message_peers, name)
    compare(backend, lambda *xs: EXAMPLES[name].function(graph, *xs), lambda *xs: peer(edges, *xs), inputs, **options)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", EXAMPLES)
def test_values_and_derivatives(backend, name):
    """Second derivatives take a dozen more kernels each, so only the slow tests compile them all."""
    second = SLOW or backend.backend == "reference" or name in ("genconv", "nbfnet")
    check(backend, name, 36 if name == "egnn" else 12, order=2 if second else 1)


@pytest.mark.parametrize(
    ("name", "dtype"), [("gated_gcn", "bfloat16"), ("genconv", "float16"), ("exphormer", "float32")]
)
def test_other_types(compiled_backend, name, dtype):
    check(compiled_backend, name, 16, dtype=dtype, order=1)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_second_call_skips_the_plan_and_changes_no_bit(reference_backend, name):
    graph, _, inputs = problem(reference_backend, name, 36)
    function = EXAMPLES[name].function
    expected = function(graph=graph, **dict(zip(list(inspect.signature(function).parameters)[1:], inputs)))
    function(graph, *inputs)
    with mock.patch.object(checks, "arrays", side_effect=AssertionError("checked again")):
        np.testing.assert_equal(function(graph, *inputs), expected)


def test_training_on_forces(reference_backend, torch_device):
    """Forces are an energy's gradient by the positions, so a loss on them takes a second derivative."""
    _, edges, inputs = problem(reference_backend, "painn", 4, sources=13)
    graph = gnnops.Graph(edges.src.to(torch_device), edges.dst.to(torch_device), 13)

    def weight_gradient(layer, graph, device):
        x, mu, pos, _, frequencies, w = (torch.tensor(x, device=device, requires_grad=True) for x in inputs)
        scalar, vector = layer(graph, x, mu, pos, pos, frequencies, w)
        (forces,) = torch.autograd.grad(scalar.tanh().sum() + vector.square().sum(), pos, create_graph=True)
        return torch.autograd.grad(forces.square().sum(), w)[0].cpu().numpy()

    found = weight_gradient(EXAMPLES["painn"].function, graph, torch_device)
    close(found, weight_gradient(message_peers.painn, edges, "cpu"), "float64")


@pytest.fixture
def cpu_backend():
    with use_backend("cpu") as device:
        yield device


@pytest.mark.parametrize("name", EXAMPLES)
def test_nothing_is_allocated_for_each_edge_and_feature(cpu_backend, name, monkeypatch):
    """On a dense graph, one such array would outweigh all else. NumPy reports its allocations to tracemalloc."""
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 2**14)
    width, example = 36 if name == "egnn" else 12, EXAMPLES[name]
    graph, _, inputs = problem(cpu_backend, name, width, sources=300, targets=300, edges=80_000)
    seeds = parts(example.function(graph, *inputs))
    gnnops.vjp(example.function, graph, *inputs)[1](seeds)  # compiles and sorts
    tracemalloc.start()
    try:
        results, pullback = gnnops.vjp(example.function, graph, *inputs)
        returned = sum(x.nbytes for x in (*parts(results), *pullback(seeds)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - returned < 0.25 * graph.num_edges * width * 8
    assert bool(example.function.stored(graph, *inputs)) == (name == "egnn")
