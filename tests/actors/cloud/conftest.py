import pytest
from clouds import standing_in
from missionlog.actors.cloud import resources


@pytest.fixture
def cloud(monkeypatch):
    monkeypatch.setattr(resources, "PAUSES", (0.01,))
    with standing_in() as running:
        yield running
