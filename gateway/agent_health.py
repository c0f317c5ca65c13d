"""Finds out why an agent would fail, without running any of its code."""

import asyncio
import os
from contextlib import suppress

import httpx

from ..actors.import_check import find_import_error
from ..actors.kinds import A2aSettings, HttpSettings, PythonSettings
from ..actors.settings import Settings
from ..events.failures import summarise
from .guard import is_loopback
from .operations import Operations

PROBE_TIMEOUT_SECONDS = 3


async def _probe_remote_agent(agent: HttpSettings | A2aSettings) -> str | None:
    token = os.environ.get(agent.token_env or "")
    if agent.token_env and not token:
        return f"it needs a token in {agent.token_env}, which is not set"
    is_a2a = isinstance(agent, A2aSettings)
    url = httpx.URL(agent.url + ("/.well-known/agent-card.json" if is_a2a else "/health"))
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        async with (
            asyncio.timeout(PROBE_TIMEOUT_SECONDS),
            httpx.AsyncClient(trust_env=not is_loopback(url.host) or url.scheme == "https") as http,
            http.stream("GET", url, headers=headers) as response,
        ):
            status = response.status_code
    except TimeoutError:
        return f"{agent.url} did not answer in {PROBE_TIMEOUT_SECONDS} s"
    except (httpx.HTTPError, OSError, ValueError) as error:
        return f"{agent.url} cannot be reached: {summarise(error)}"
    # An HTTP agent need not have the route, so 404, 405 and 501 show that it is up.
    is_failing = status != 200 if is_a2a else status == 401 or (status >= 500 and status != 501)
    return f"{url} answered {status}" if is_failing else None


async def _find_failure(settings: Settings, name: str, has_worker: bool) -> str | None:
    agent = settings.agents[name]
    if settings.site.scribe and agent.resources:
        return None  # its node has other packages, and another loopback
    if isinstance(agent, HttpSettings | A2aSettings):
        with suppress(httpx.InvalidURL):
            return await _probe_remote_agent(agent)
        return f"{agent.url} is not a valid URL"
    if isinstance(agent, PythonSettings) and not has_worker:
        return await asyncio.to_thread(find_import_error, agent.entry, settings.folder)
    return None


async def find_agent_failures(
    operations: Operations, started: set[str], load_failures: dict[str, str]
) -> dict[str, str]:
    """Return the reason for each failing agent, by name.

    The agents in `started` have a worker, which has imported their code unless `load_failures`
    has its error.
    """
    settings, masker = operations.settings, operations.masker.fresh()
    names = list(settings.agents)
    found = await asyncio.gather(*(_find_failure(settings, one, one in started) for one in names))
    reasons = {name: masker.mask_text(one) for name, one in zip(names, found, strict=True) if one}
    return reasons | load_failures
