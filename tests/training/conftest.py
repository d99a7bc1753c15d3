import pytest

from gnnops.training import _group
from gnnops.training._run import recorder


@pytest.fixture(autouse=True)
def runs_on_the_fixtures_device(torch_device, monkeypatch):
    """`train`, `predict` and the commands use it wherever a test names no device."""
    monkeypatch.setattr(_group, "default_device", lambda: torch_device)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(recorder.Recorder, "plot", lambda *_: None)  # most of a tiny run's time


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
