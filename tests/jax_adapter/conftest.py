import pytest


@pytest.fixture(autouse=True)
def arrays_on_the_device(jax_device):
    """Every test here runs on each device."""


@pytest.fixture
def fused_at_any_size(monkeypatch):
    monkeypatch.setattr("gnnops.adapters.jax._capture._sizes.is_worth_it", lambda *sizes, **options: True)


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setenv("GNNOPS_BACKEND", "reference")
