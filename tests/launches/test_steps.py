"""A training step takes fewer launches than PyG's, and hardly waits."""

import pytest
import torch

from tests.launches.steps import CASES, TWO_LISTS, count, draw, fixed_and_new, models

pytestmark = pytest.mark.usefixtures("emulated_torch")

#: Without a backward pass, these spend more launches on copies of tables and parameters than fusing saves.
COPYING = ("GENConv", "EdgeConv", "EGNN")


@pytest.mark.parametrize("name", CASES)
def test_a_training_step(name):
    torch.manual_seed(0)
    ours, theirs = models(name)
    in_pyg, (fixed, new) = len(count(theirs, draw(name)).launches), fixed_and_new(ours, name)
    assert fixed.waits == [] and len(new.waits) <= 1 + (name in TWO_LISTS)
    assert len(fixed.launches) < in_pyg and len(new.launches) <= 1.25 * in_pyg
    assert fixed.launches.count("compare") == len(ours)
    assert any("by_item" in launch for launch in fixed.launches)
    with torch.inference_mode():
        arguments = draw(name)
        count(ours, arguments)
        fixed = count(ours, arguments)
        assert fixed.waits == []
        assert name in COPYING or len(fixed.launches) < len(count(theirs, arguments).launches)
