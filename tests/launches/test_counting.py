"""The count of launches and waits sees what it should."""

import numpy as np
import pytest
import torch

import gnnops
from tests.emulator.counting import counted

pytestmark = pytest.mark.usefixtures("emulated_torch")


def test_views_and_allocations_are_free():
    x, bias = torch.randn(5, 4), torch.randn(5)
    with counted() as counts:
        torch.nn.functional.linear(x.T.T[:, None].squeeze(1).contiguous().float(), x, bias).relu_()
        torch.empty(3).unsqueeze_(0), torch.zeros(3), x.T.reshape(-1), x.double(), x.max(), x.where(x > 0, x)
    assert counts.launches == ["addmm", "relu_", "zeros", "clone", "_to_copy", "max", "gt", "where"]
    assert counts.waits == []


def test_only_an_empty_result_is_free():
    none, x = torch.empty(0, 4), torch.randn(4, 4)
    with counted() as counts:
        kept = [none + 1, torch.cat([none, none]), torch.nn.functional.linear(none, x, x[0]), none.sum(1)]
        kept += [none.new_zeros(3), torch.cat([none, x]), none.sum(0), none.T @ none]
    assert counts.launches == ["new_zeros", "cat", "sum", "mm"]


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[0].item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.numpy(),
        lambda x: x[x > 0],
        lambda x: torch.equal(x, x),
        lambda x: x.bincount(),
        lambda x: x.unique(),
        lambda x: x.repeat_interleave(x),
        lambda x: torch.tensor([1, 2], device=x.device),
        lambda x: torch.from_numpy(np.ones(3)).to(x.device, non_blocking=True),
        lambda x: gnnops.Graph(x, x),
    ],
)
def test_each_way_to_wait_counts_once(read):
    x = torch.arange(4)
    with counted() as counts:
        read(x)
    assert len(counts.waits) == 1


def test_a_pinned_upload_does_not_wait(emulated_torch):
    with counted() as counts:
        torch.from_numpy(np.ones(3)).pin_memory().to(emulated_torch, non_blocking=True)
    assert (counts.launches, counts.waits) == (["upload"], [])


def test_kernels_and_backward_count():
    graph, x = gnnops.Graph(torch.arange(4), torch.arange(4)).prepare(), torch.randn(4, 8, requires_grad=True)
    with counted() as counts:
        torch.autograd.grad(gnnops.spmm(graph, x.sin()), x, x)
    assert sorted(counts.launches) == ["cos", "mul", "reduce_by_item", "reduce_by_item", "sin"]
