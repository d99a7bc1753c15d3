"""The benchmark's messages, on a tiny graph."""

import numpy as np
import pytest

from gnnops._bench.cases import Case, WrongResult
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.works import messages


@pytest.mark.usefixtures("reference_backend")
@pytest.mark.parametrize("model", ["gated_gcn", "pna", "nbfnet", "gat"])
def test_every_contender_passes_a_check_that_can_fail(model):
    case = Case("message", "arxiv:2k", 8, model=model, backward=True, arrays="torch", peers=("torch",))
    contenders = messages.trial(case, Graphs(np, {}, 0)).contenders
    assert [contender.name for contender in contenders] == ["gnnops", *["built-in"] * (model == "gat"), "PyTorch"]
    for contender in contenders:
        entry = contender.build()
        *others, last = entry.probe()
        entry.verify([*others, last])
        with pytest.raises(WrongResult):
            entry.verify([*others, last * 1.05])
