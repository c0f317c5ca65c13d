"""Settings for all tests."""

import os

import pytest
from background import run_in_background
from hypothesis import HealthCheck, settings
from scripted import scripted

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_environment(tmp_path_factory):
    ours = (
        "MISSIONLOG_",
        "LLM_",
        "OPENAI_",
        "ANTHROPIC_",
        "GEMINI_",
        "GOOGLE_",
        "CLAUDE_",
        "LANGSMITH_",
        "OTEL_",
        "SPIDER_",
        "INSIGHT_",
    )
    for name in [name for name in os.environ if name.startswith(ours)]:
        del os.environ[name]
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))  # which holds no one's sign-in


@pytest.fixture(scope="module")
def model():
    """A scripted model for tests that are not async."""
    with run_in_background(scripted()) as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr}"
    return report
