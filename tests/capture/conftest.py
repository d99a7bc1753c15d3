import pytest
import torch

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
