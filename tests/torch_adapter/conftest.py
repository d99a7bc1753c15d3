"""The adapter is the same above every back end, so on the host most tests use the one that compiles nothing."""

import logging
import sys

import pytest
import torch

from gnnops._structure import topology
from gnnops.adapters.torch._edges import compiled, contents, index, memos
from tests.conftest import use_backend
from tests.torch_adapter.cases import CONSTANTS


@pytest.fixture(autouse=True)
def constants_on_the_device(default_torch_device):
    """In place, as `Module.to` moves parameters, since the tests have imported them by name."""
    on_host = [constant.data for constant in CONSTANTS]
    for constant in CONSTANTS:
        constant.data = constant.to(default_torch_device)
    yield
    for constant, data in zip(CONSTANTS, on_host):
        constant.data = data


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    # pytest listens to loggers that do not propagate, and with a listener this one records every compilation.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    torch.manual_seed(0)
    for cache in (compiled._recent, compiled._copies, contents._by_hash, index._by_digest, memos._memos):
        cache.clear()
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    with use_backend("reference"):
        yield


@pytest.fixture
def sorts(monkeypatch, fresh_state):
    """One entry for each sort, on the compiled back end: the other never sorts."""
    log, sort = [], topology._sort

    def logged(xp, edges, directions, *args):
        log.extend([edges.array.shape[1]] * len(directions))
        return sort(xp, edges, directions, *args)

    monkeypatch.setattr(topology, "_sort", logged)
    with use_backend("cpu"):
        yield log
