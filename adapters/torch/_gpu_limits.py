"""From which size a call on a GPU is fused. `gnnops/_backends/cuda/policy.py` has the numbers and their reasons."""

import torch

from gnnops._backends.cuda import policy, runtime

from . import _device


def may_be_replayed(gpu: torch.device) -> bool:
    """Whether a CUDA graph may be recording or warming up. PyTorch requires a side stream for both."""
    return _device.current_stream(gpu) != 0


def least_elements(gpu: torch.device, is_compiled: bool) -> int:
    """The elements of messages from which fusing repays the host's time."""
    return policy.least_elements(runtime.total_memory(_device.name_of(gpu)), is_compiled)


def is_short_of_memory(gpu: torch.device) -> bool:
    return policy.is_short_of_memory(_device.allocated_bytes(gpu), runtime.total_memory(_device.name_of(gpu)))
