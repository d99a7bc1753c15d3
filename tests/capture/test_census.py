"""Every layer of PyG after `accelerate`, against itself before."""

import os

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from tests.layers.support import flatten, seeded

from . import census

SAMPLE = ["APPNP", "ResGatedGraphConv", "GENConv", "EdgeConv"]


def outcome(name, layer, dtype, autocast=False):
    """The results, the gradients of a fixed projection of them, and the buffers afterwards."""
    given = census.inputs(dtype=dtype)
    leaves = {key: value.requires_grad_() for key, value in vars(given).items() if value.is_floating_point()}
    leaves |= dict(layer.named_parameters())
    torch.manual_seed(1)
    with torch.autocast(given.x.device.type, torch.bfloat16, enabled=autocast):
        results = [result for result in flatten(census.LAYERS[name][1](layer, given)) if result is not None]
    generator = seeded(2)
    loss = sum((result * torch.randn(result.shape, generator=generator)).sum() for result in results)
    gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True) if loss.requires_grad else ()
    return dict(enumerate(results)) | dict(zip(leaves, gradients)) | dict(layer.named_buffers())


def assert_matches(name, training=True):
    fast, slow = (outcome(name, layer.train(training), torch.float64) for layer in census.pair(name))
    assert_close(fast, slow, rtol=1e-8, atol=1e-9)


def test_no_layer_is_missing():
    def descendants(cls):
        return {name for sub in cls.__subclasses__() for name in (describe(sub), *descendants(sub))}

    def describe(cls):
        return cls.__name__ if cls.__module__.startswith("torch_geometric.nn.") else None

    assert descendants(pyg.MessagePassing) - {None} == census.LAYERS.keys() | census.NEED_EXTENSIONS


@pytest.mark.parametrize("training", [True, False], ids=["training", "evaluation"])
@pytest.mark.parametrize("name", census.LAYERS)
def test_values_and_gradients(name, training):
    assert_matches(name, training)


@pytest.mark.parametrize("name", census.LAYERS if os.environ.get("GNNOPS_SLOW_TESTS") else SAMPLE)
def test_on_compiled_kernels(name, compiled_kernels):
    assert_matches(name)


@pytest.mark.parametrize("name", census.LAYERS)
def test_autocast_gives_pygs_types_and_is_about_as_accurate(name):
    fast, slow = census.pair(name, torch.float32)
    exact = outcome(name, census.pair(name, torch.float32)[1], torch.float32)
    try:
        expected = outcome(name, slow, torch.float32, autocast=True)
    except RuntimeError as error:
        pytest.skip(f"PyG's layer fails under autocast: {error}")
    for key, found in outcome(name, fast, torch.float32, autocast=True).items():
        assert found.dtype == expected[key].dtype, key
        ours, theirs = ((value.float() - exact[key]).norm() for value in (found, expected[key]))
        share = 0.03 if isinstance(key, int) else 0.15  # rounding moves a maximum, and its gradient, to another edge
        assert ours <= 3 * theirs + share * exact[key].float().norm() + 1e-3, key


@pytest.mark.host_only
def test_most_layers_keep_nothing_wide_and_the_docs_list_them():
    rows = census.survey()
    assert sum(map(census.is_lean, rows.values())) >= 48
    assert census.table(rows) in census.DOCS.read_text(), "run: python -m tests.capture.census"
