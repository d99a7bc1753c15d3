"""Each of these faults, planted in an adapter, must fail the case that is there to catch it."""

import pytest

from gnnops._arrays.owned import Owned
from gnnops._backends.cuda.runtime import borrowed_stream
from gnnops.adapters.jax import _buffers
from gnnops.adapters.torch import _device
from gnnops.adapters.torch._library import Torch
from tests.conftest import has_gpu
from tests.emulator import KernelError
from tests.gpu import test_jax, test_streams

pytestmark = [pytest.mark.emulate, pytest.mark.skipif(has_gpu(), reason="a planted fault would poison a real GPU")]


def test_pytorch_launches_on_the_default_stream(torch_device, cuda, monkeypatch):
    monkeypatch.setattr(_device, "current_stream", lambda gpu: 0)
    with pytest.raises(AssertionError, match="not close"):
        test_streams.test_a_side_stream_behind_a_long_delay(torch_device, cuda, "spmm")


def test_pytorch_passes_a_misaligned_view(torch_device, cuda, monkeypatch):
    monkeypatch.setattr(Torch, "contiguous", lambda self, x: x.contiguous())
    with pytest.raises(KernelError, match="misaligned"):
        test_streams.test_views_that_are_misaligned_or_strided(torch_device, cuda, "spmm")


def test_pytorch_does_not_wait_for_the_stream_that_built_the_graph(torch_device, cuda, monkeypatch):
    monkeypatch.setattr(Owned, "read_on", lambda self, stream: self.address)
    with pytest.raises((AssertionError, KernelError), match=r"not close|out-of-bounds"):
        test_streams.test_a_stream_waits_for_the_one_that_builds_the_graph(torch_device, cuda)


def test_pytorch_waits_for_the_device_needlessly(torch_device, cuda, monkeypatch):
    stream = Torch.stream
    monkeypatch.setattr(Torch, "stream", lambda self: stream(self).synchronize() or stream(self))
    with pytest.raises(AssertionError, match="query"):
        test_streams.test_a_step_does_not_wait_for_the_device(torch_device, cuda, "spmm", True)


def test_jax_launches_on_the_default_stream(jax_device, monkeypatch):
    monkeypatch.setattr(_buffers, "borrowed_stream", lambda address: borrowed_stream(0))
    with pytest.raises(AssertionError, match=r"nan location mismatch|Not equal"):
        test_jax.test_each_way_to_hold_a_graph("closed over", "JAX")
