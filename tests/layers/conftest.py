import pytest
import torch

from gnnops._structure.edge_list import EdgeList
from gnnops.adapters.torch._edges import contents, index
from gnnops.adapters.torch.nn import _listed
from gnnops.data import load
from tests.datasets import data_path


@pytest.fixture(autouse=True)
def _seeded(default_torch_device):
    torch.manual_seed(0)


@pytest.fixture
def always_sorted(monkeypatch):
    """Sends the tests' tiny graphs along the route of large ones."""
    monkeypatch.setattr(_listed, "if_tiny", lambda *_: None)


@pytest.fixture(params=["tiny", "large"])
def both_routes(request):
    if request.param == "large":
        request.getfixturevalue("always_sorted")


@pytest.fixture
def builds(monkeypatch):
    """A list that grows whenever edges are listed anew, and so would have to be sorted."""
    calls, original = [], EdgeList.__init__

    def counted(*args, **kwargs):
        calls.append(None)
        original(*args, **kwargs)

    for known in (contents._by_hash, index._by_digest):  # an earlier test's equal edges may be alive
        known.clear()
    monkeypatch.setattr(EdgeList, "__init__", counted)
    return calls


@pytest.fixture
def cora(_cora_on_host, torch_device):
    return _cora_on_host.clone().to(torch_device)


@pytest.fixture(scope="session")
def _cora_on_host():
    """Cora, with its 1,433 words projected onto 64 components to keep the tests short."""
    from torch_geometric.data import Data

    data = load(data_path("planetoid/ind.cora"))
    features = data.features.toarray() if hasattr(data.features, "toarray") else data.features
    torch.manual_seed(0)
    left, _, _ = torch.pca_lowrank((torch.tensor(features) > 0).float(), q=64)
    arrays = {"y": data.labels, "train_nodes": data.train, "test_nodes": data.test}
    return Data(
        x=left * 20,
        edge_index=torch.stack([torch.tensor(data.src), torch.tensor(data.dst)]).long(),
        **{name: torch.tensor(array).long() for name, array in arrays.items()},
    )
