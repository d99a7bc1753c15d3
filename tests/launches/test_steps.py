"""A training step takes fewer launches than PyG's, and hardly waits."""

import pytest
import torch

from tests.launches.steps import CAPTURED, CASES, count, draw, fixed_and_new, models

pytestmark = pytest.mark.usefixtures("emulated_torch")

#: Layers that make a second list of edges, with loops.
TWO_LISTS = ("APPNP", "AGNNConv")


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("EdgeConv", "EGNN")])
def test_a_training_step(name):
    torch.manual_seed(0)
    ours, theirs = models(name)
    in_pyg, (fixed, new) = count(theirs, draw(name)), fixed_and_new(ours, name)
    assert fixed.waits == [] and len(fixed.launches) < len(in_pyg.launches)
    assert len(new.waits) <= 1 + (name in TWO_LISTS) and len(new.launches) <= 1.25 * len(in_pyg.launches)
    assert fixed.launches.count("compare") == len(ours)
    assert any("by_item" in launch for launch in fixed.launches)
    with torch.inference_mode():
        arguments = draw(name)
        count(ours, arguments)
        fixed = count(ours, arguments)
        assert fixed.waits == []
        assert name in CAPTURED or len(fixed.launches) < len(count(theirs, arguments).launches)
