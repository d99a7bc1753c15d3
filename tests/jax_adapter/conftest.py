import pytest


@pytest.fixture(autouse=True)
def arrays_on_the_device(jax_device):
    """Every test here runs on each device."""
