import pytest
import torch

from gnnops._runtime.execute import PreparedLaunch
from tests.layers.support import deterministic


@pytest.fixture(autouse=True)
def _every_call_is_captured(default_torch_device, reference_backend):
    """Most tests take the reference back end, since a kernel for each expression would take a second to compile."""
    torch.manual_seed(0)
    with deterministic():
        yield


@pytest.fixture
def compiled_kernels(monkeypatch):
    monkeypatch.setenv("GNNOPS_BACKEND", "cpu")


@pytest.fixture
def launches(monkeypatch):
    """The operators that have run."""
    found, run_at = [], PreparedLaunch.run_at
    monkeypatch.setattr(PreparedLaunch, "run_at", lambda self, *args: found.append(self.op) or run_at(self, *args))
    return found
