import types

import pytest

_DELAY = 10**9  # clock cycles: about half a second


@pytest.fixture
def cuda(torch_device, place):
    """`torch.cuda` or its stand-in, with `copy_late(target, source)`: a copy queued behind a long delay."""
    import torch

    torch.manual_seed(0)
    if place == "emulated":
        from tests.emulator import pytorch

        return pytorch.cuda

    def copy_late(target, source):
        torch.cuda._sleep(_DELAY)
        target.copy_(source)

    return types.SimpleNamespace(**vars(torch.cuda), copy_late=copy_late)
