"""Which values of the environment count as secrets."""

from missionlog.actors.settings import environment_secrets


def test_only_the_credentials_among_otlp_headers_are_secrets(monkeypatch):
    before = environment_secrets()
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_HEADERS",
        "Authorization=Bearer%20abc123def456, x-honeycomb-team=hc0123456789,"
        "x-honeycomb-dataset=production-missions,api-key=",
    )
    assert environment_secrets() == [*before, "abc123def456", "hc0123456789"]
