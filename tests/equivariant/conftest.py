import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_and_in_float64():
    """e3nn rounds its coefficients to the default type."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    yield
    torch.set_default_dtype(before)
