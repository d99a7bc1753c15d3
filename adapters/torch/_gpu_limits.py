"""From which size a call on a GPU is fused. `gnnops/_backends/cuda/policy.py` has the numbers and their reasons.

The memory in use never decides. Fused attention draws other dropout masks, so a call that is run twice, as a checkpoint
is, must take the same way both times.
"""

import weakref
from typing import Any

import torch

from gnnops._backends.cuda import policy

from .._reports import warn_of_slower_code
from . import _device

#: The layers and functions that have run on a side stream, outside a CUDA graph.
_warmed_up: weakref.WeakSet[Any] = weakref.WeakSet()


def is_on_side_stream(gpu: torch.device) -> bool:
    """PyTorch requires a side stream to record a CUDA graph, and to warm one up."""
    return _device.current_stream(gpu) != 0


def may_be_warming_up(gpu: torch.device) -> bool:
    return is_on_side_stream(gpu) and not _device.is_capturing()


def may_be_replayed(gpu: torch.device, owner: Any) -> bool:
    """Whether a call of `owner` may be the warm-up of a CUDA graph, or is the recording that follows one.

    A first fused call compiles kernels and waits, so it must not be the one that is recorded.
    """
    if not is_on_side_stream(gpu):
        return False
    if not _device.is_capturing():
        _warmed_up.add(owner)
    elif owner not in _warmed_up:
        name = getattr(owner, "__name__", type(owner).__name__)
        warn_of_slower_code(name, "to fuse a small call in a CUDA graph, warm it up on a side stream")
        return False
    return True


def least_elements(gpu: torch.device, is_compiled: bool) -> int:
    """The elements of messages from which fusing repays the host's time."""
    return policy.least_elements(_device.total_bytes(gpu), is_compiled)
