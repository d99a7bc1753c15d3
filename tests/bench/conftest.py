import pytest


@pytest.fixture(autouse=True)
def no_compiling(monkeypatch):
    """The benchmark is under test here, not the kernels."""
    monkeypatch.setenv("GNNOPS_BACKEND", "reference")
