"""What compiled code may keep during a CUDA graph's capture, which is mocked here."""

import pytest
import torch

from gnnops.adapters.torch._compile import ops
from gnnops.adapters.torch._edges import compiled
from tests.torch_adapter.cases import EDGES, N

pytestmark = pytest.mark.host_only


@pytest.fixture
def capture(monkeypatch):
    """Call it to start the capture."""

    def start():
        for module in (compiled, ops):
            monkeypatch.setattr(module, "capturing", lambda xp: True)

    return start


def _edges(index):
    packed = torch.ops.gnnops.pack(index[0], index[1], N, N, True)
    return compiled.topology_of(packed, N, N, False, False).edges


def test_a_capture_neither_uses_nor_leaves_sorted_edges(capture, monkeypatch):
    index = EDGES.clone()
    before = _edges(index)
    assert _edges(index) is before
    capture()
    monkeypatch.setattr(compiled, "indices_of", lambda *_, **__: pytest.fail("comparing waits for the device"))
    assert _edges(index) is not before
    assert len(compiled._recent) == 1


def test_a_capture_reads_no_values(capture):
    capture()
    torch.ops.gnnops.require(torch.tensor(False), "was read")
    assert _edges(torch.tensor([[0, N], [1, 1]])).array.tolist() == [[0, -1], [1, -1]]


def test_recent_edges_are_bounded(monkeypatch):
    monkeypatch.setattr(compiled, "_RECENT_EDGES", 25)
    for count, kept in ((1, 1), (2, 2), (3, 3), (4, 4), (5, 4), (19, 2), (26, 0)):
        _edges(torch.zeros(2, count, dtype=torch.int64))
        assert len(compiled._recent) == kept
