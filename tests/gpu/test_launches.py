"""The launches and waits of a training step, as the GPU's profiler counts them."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from tests.launches.steps import CASES, TWO_LISTS, draw, models, step

pytestmark = pytest.mark.real_gpu


def profiled(model, arguments):
    """The kernels, copies and fills of a step; and its waits."""
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as record:
        step(model, *arguments)
    events = record.events()
    launches = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in events)
    return launches, sum(event.name == "cudaStreamSynchronize" for event in events)


@pytest.mark.parametrize("name", CASES)
def test_a_training_step(default_torch_device, name):
    torch.manual_seed(0)
    (ours, theirs), seen = models(name), draw(name)
    for model in (ours, theirs):
        step(model, *seen)
    (in_pyg, pygs_waits), (fixed, fixed_waits) = profiled(theirs, seen), profiled(ours, seen)
    new, new_waits = profiled(ours, draw(name))
    print(f"{name}: PyG {in_pyg} and {pygs_waits} waits, fixed {fixed}, new {new} and {new_waits} waits")
    assert fixed_waits == 0 and 0 < new_waits <= 1 + (name in TWO_LISTS)
    assert 0 < fixed < in_pyg and new <= 1.25 * in_pyg
