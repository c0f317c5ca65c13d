import pytest
from missionlog.actors.scribe import Scribe


@pytest.fixture
def still_scribe(monkeypatch):
    """Its time passes only by `replicas.tick`."""
    monkeypatch.setattr(Scribe, "_tick", lambda _: None)
