import pytest

from gnnops._compiler.schedule import chunks


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(chunks.policy, "chunk_elements", lambda memory: 1)
