"""The server as a whole: its parts, and figures over all missions."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from importlib.metadata import version

from ..actors.cli import confinement
from ..events import Json
from ..events.errors import InputError
from ..events.model import Status
from ..events.requests import Census, Find, Measure, Tally, Totals, Trend
from ..events.rows import moment
from . import bodies
from .agent_health import find_agent_failures
from .operations import Operations

_COST_GAPS = ("unpriced_calls", "estimated_calls")


class Overview:
    def __init__(self, operations: Operations) -> None:
        self._operations, self._settings = operations, operations.settings

    async def trend(self, seconds: int, periods: int) -> Json:
        period = seconds * 1_000_000
        since = (time.time_ns() // 1000 // period - periods + 1) * period
        found = {row[0]: row[1:] for row in await self._operations.submit(Trend(since, period))}
        names, empty = (
            ("missions", "completed", "failed", "seconds", "usd", "tokens", *_COST_GAPS),
            (0, 0, 0, None, 0, 0, 0, 0),
        )
        return {
            "periods": [
                {"start": moment(start), **dict(zip(names, found.get(start, empty), strict=True))}
                for start in range(since, since + periods * period, period)
            ]
        }

    async def stats(self, limit: int) -> Json:
        totals: Totals = await self._operations.submit(Tally())
        counts = {status: count for status, count, _ in totals.missions}
        means = {status: mean for status, _, mean in totals.missions}
        states = ("completed", "failed", "running", "waiting", "cancelled")
        columns = ("agent_name", "total_executions", "successful", "avg_duration")
        return {
            "overall": {
                "total_missions": sum(counts.values()),
                **{status: counts.get(status, 0) for status in states},
                "avg_duration": means.get("completed"),
            },
            "by_agent": [dict(zip(columns, agent, strict=True)) for agent in totals.agents],
            "recent_missions": [
                {
                    "mission_id": one.id,
                    "mission_text": bodies.title(first),
                    "status": one.status,
                    "created_at": moment(one.created),
                    "total_duration_seconds": one.started
                    and one.ended
                    and (one.ended - one.started) / 1e6,
                }
                for one, first in (await self._operations.find(Find(limit=limit)))[1]
            ],
        }

    async def overview(self) -> Json:
        states: tuple[Status, ...] = ("running", "waiting")
        counts = {
            status: (await self._operations.find(Find(status, limit=0)))[0] for status in states
        }
        shown = {"kind", "description", "replicas"}
        actors: dict[str, tuple[int, str]] = await self._operations.submit(Census())
        nodes = await asyncio.to_thread(self._operations.nodes)
        for node in nodes:
            node["actors"] = sorted(name for name, (_, at) in actors.items() if at == node["id"])
        readings = await self._operations.submit(Measure())
        queued: dict[str, int] = readings.queued
        up = Counter(address.split("/")[1] for address in actors if address.startswith("agent/"))
        failures = await find_agent_failures(self._operations, set(up), readings.load_failures)
        return {
            "version": version("missionlog"),
            "home": str(self._settings.home.path),
            "missions": counts,
            "agents": [
                {"name": name, **agent.model_dump(include=shown)}
                | {"up": up[name], "queued": queued.get(name, 0)}
                | {"problem": self._problem(name, bool(queued.get(name)) and not up[name])}
                | {"failure": failures.get(name)}
                | ({"sandbox": confinement.in_use(agent)} if agent.kind == "cli" else {})
                for name, agent in self._settings.agents.items()
            ],
            "models": self._models(),
            "tool_servers": list(self._settings.tools),
            "nodes": nodes,
            "actors": {address: pid for address, (pid, _) in actors.items()},
        }

    def _problem(self, agent: str, unplaced: bool) -> str | None:
        if (
            unplaced
            and self._settings.site.scribe
            and (needs := self._settings.agents[agent].resources)
        ):
            asked = ", ".join(f"{name}: {amount:g}" for name, amount in needs.items())
            return f"Agent '{agent}' waits for a node with {asked}."
        try:
            self._settings.check(agent)
        except InputError as error:
            return str(error)

    def _models(self) -> dict[str, str]:
        models = dict(self._settings.models)
        with suppress(InputError):
            models["default"] = self._settings.model("default")
        return {name: f"{own.model} ({own.provider})" for name, own in models.items()}
