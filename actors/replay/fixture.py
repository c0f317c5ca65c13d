"""The pytest plugin, with which a bundle is a regression test. Every test run imports it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture
def missionlog_replay(request: pytest.FixtureRequest) -> Callable[..., dict[str, Any]]:
    """Fails the test unless your agents still do what a bundle recorded."""

    def check(bundle: str | Path, config: str | Path | None = None) -> dict[str, Any]:
        import asyncio

        from ...events import bundles
        from .. import settings
        from .process import account, replay

        __tracebackhide__ = True
        here = request.path.parent
        above = (folder / "missionlog.yaml" for folder in (here, *here.parents))
        file = here / config if config else next((one for one in above if one.exists()), None)
        report = asyncio.run(
            replay(bundles.read((here / bundle).read_bytes()), settings.load(file))
        )
        if not report["identical"] or not report["steps"]:  # a test that ran nothing shows nothing
            pytest.fail(account(report), pytrace=False)
        return report

    return check
