"""The adapter is the same above every back end, so most of these tests use the one that compiles nothing."""

import logging
import sys

import pytest
import torch

from gnnops import _execute
from gnnops._topology import Topology
from gnnops.adapters.torch import _lookup, _shortcut
from tests.conftest import use_backend


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    # pytest listens to loggers that do not propagate, and with a listener this one records every compilation.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    torch.manual_seed(0)
    for cache in (_lookup._recent, _lookup._built, _lookup._copies):
        cache.clear()
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    with use_backend("reference"):
        yield


@pytest.fixture
def launches(monkeypatch):
    """The operators that ran, in order."""
    log, bind, call = [], _execute.bind, _shortcut._Call.__call__
    monkeypatch.setattr(_execute, "bind", lambda backend, op, signature: log.append(op) or bind(backend, op, signature))
    monkeypatch.setattr(_shortcut._Call, "__call__", lambda self, *inputs: log.append(self.op) or call(self, *inputs))
    return log


@pytest.fixture
def sorts(monkeypatch, fresh_state):
    """One entry for each direction that was sorted, on the compiled back end: the other never sorts."""
    log, sort = [], Topology._sort

    def logged(self, *args):
        log.append(self.num_edges)
        return sort(self, *args)

    monkeypatch.setattr(Topology, "_sort", logged)
    with use_backend("cpu"):
        yield log
