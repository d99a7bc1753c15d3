"""A PyTorch or JAX release that drops a private name costs speed or gives a clear error, and never a wrong result."""

import json
import re
import sys
from pathlib import Path

import pytest

from gnnops.adapters.torch import _internals
from tests.backends.test_host import ROOT, finish, start

PRIVATE = re.compile(
    r"(?<!adapters\.)\b(torch|jax)(\.\w+)*\._[A-Za-z]|^from (torch|jax)\S* import .*\b_[A-Za-z]|forward_ad\._"
    r"|\._version\b|\bjax\.(core|experimental|extend|interpreters)\b"
)


def test_private_names_stay_in_one_module_of_each_adapter():
    found = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for path in (ROOT / "adapters").rglob("*.py")
        if path.name != "_internals.py"
        for line in path.read_text().splitlines()
        if PRIVATE.search(re.sub(r'"[^"]*"|`[^`]*`', "", line))
    ]
    assert found == []
    assert PRIVATE.search("x = torch._C._is_tracing()") and PRIVATE.search("from torch import Tensor, _C")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_pytorch_without_each_private_name():
    program = Path(__file__).with_name("without_internals.py").read_text()
    reports = [json.loads(line) for line in finish(start(program, GNNOPS_BACKEND="reference"))[0].splitlines()]
    assert {path for path, _, _ in reports} == set(_internals.PATHS)
    for path, warnings, (eager, *others) in reports:
        name = path.replace(":", ".")
        assert eager == "right", path
        assert len(warnings) <= 1 and all(name in warning and "2.11 to" in warning for warning in warnings)
        assert all(outcome == "right" or (name in outcome and "2.11 to" in outcome) for outcome in others), others
    assert any(warnings for _, warnings, _ in reports) and any(set(last) != {"right"} for *_, last in reports)


def test_jax_without_an_unstable_name():
    program = """
import jax, jax.interpreters.batching, numpy as np, gnnops
del jax.interpreters.batching.fancy_primitive_batchers
graph = gnnops.Graph([0], [1])
print(gnnops.spmm(graph, np.float32([3, 4])).tolist())
try:
    gnnops.spmm(graph, jax.numpy.ones(2))
except ImportError as error:
    print(error)
"""
    with_numpy, with_jax = finish(start(program))[0].splitlines()
    assert with_numpy == "[0.0, 3.0]" and "fancy_primitive_batchers" in with_jax and "0.10 to" in with_jax
