"""The device of this process, and the other processes that `torchrun` started with it."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from gnnops.training._transfers import Device


def default_device() -> Device:
    return "cuda" if torch.cuda.is_available() else "cpu"


def choose_device(device: Device | None) -> torch.device:
    """The device asked for; by default a GPU if there is one, and under `torchrun` this process's own."""
    try:
        chosen = torch.device(device or default_device())
    except RuntimeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu, cuda or cuda:N, found {device!r}")
    if chosen.type == "cpu":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0)) if chosen.index is None else chosen.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"device is cuda:{index}, but PyTorch finds {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator["Group"]:
    """Joins the group that `torchrun` describes, unless the caller has joined one, and selects the device."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            # Optimisers import this module, whose default arguments would then keep the group alive. Gloo's threads
            # would outlive `destroy_process_group`, and one that frees a tensor as Python exits aborts the process.
            importlib.import_module("torch.distributed.nn")
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        yield Group(device)


class Group:
    """All processes of a run. With a single process, nothing is sent."""

    def __init__(self, device: torch.device) -> None:
        started = dist.is_available() and dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if started else (0, 1)
        self.device = device
        self.gradient_bytes = 0

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """The sum over the processes, in place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def sum_gradients(self, parameters: Sequence[torch.Tensor], extra: torch.Tensor) -> torch.Tensor:
        """Sums the gradients, and a few `extra` numbers in the same message. Returns those numbers' sums."""
        parts = [(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in parameters]
        message = self.total(torch.cat([*parts, extra]))
        self.gradient_bytes += message.nbytes - extra.nbytes
        *sums, extra = message.split([*map(len, parts), len(extra)])
        for parameter, summed in zip(parameters, sums):
            parameter.grad = summed.view_as(parameter).to(parameter.dtype)
        return extra

    def copy_from_first(self, tensors: Iterator[torch.Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def collect(self, value: Any) -> list[Any]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


def peak_memory() -> int:
    """The most bytes that this process has had resident, mapped files included."""
    # On Linux, getrusage's figure starts at that of the process that launched this one.
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
