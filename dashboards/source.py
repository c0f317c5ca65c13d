"""What all pages draw on: the client, the missions that were looked at lately, and templates."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, cast

from cachetools import LRUCache, TTLCache
from jinja2 import Environment, PackageLoader

from ..events import Json
from ..events.errors import NotFoundError
from ..gateway import AsyncClient
from .formats import FILTERS
from .timeline import Timeline

_PAGE = 10_000  # events


class Source:
    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self._timelines = LRUCache[str, Timeline](64)
        self._answers = TTLCache[object, asyncio.Future[Any]](256, 2.5)
        self._texts = TTLCache[str, str](64 << 20, 60, getsizeof=len)
        self._templates = Environment(
            loader=PackageLoader(str(__package__)),
            autoescape=True,
            enable_async=True,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        cast(Any, self._templates).filters |= FILTERS
        cast(Any, self._templates).globals |= {"text": self.text, "data": self.data}
        cast(Any, self._templates).globals["has_step_ended"] = self.has_step_ended

    async def render(self, template: str, **values: Any) -> str:
        return await self._templates.get_template(f"{template}.html").render_async(values)

    async def offer_replacement(self, target: str, replacement: str, origin: str) -> str:
        """Render HTML that fills the text box with id `target`, or asks first if it was edited."""
        values = {"target": target, "replacement": replacement, "origin": origin}
        return await self.render("replacement", nonce=secrets.token_hex(4), **values)

    async def has_step_ended(self, approval_id: str) -> bool:
        """Whether settling the held call `approval_id` can no longer run anything."""
        mission, _, seq = approval_id.partition("-")
        line = await self.timeline(mission)
        span = line.spans.get(int(seq)) if seq.isdecimal() else None
        return bool(span) and not line.is_step_running(span.start["path"])

    async def lately[T](self, key: object, ask: Callable[[], Awaitable[T]]) -> T:
        """For polling: however many pages are open, the log is asked once."""
        if not (answer := self._answers.get(key)):
            answer = self._answers[key] = asyncio.ensure_future(ask())
        return await asyncio.shield(answer)

    def forget(self) -> None:
        self._answers.clear()

    async def text(self, value: Json | None) -> str:
        """Of a value or a body in an event."""
        if not value or not (blob := value.get("blob")):
            return (value or {}).get("inline", "")
        if (text := self._texts.get(blob)) is None:
            text = (await self.client.content(blob)).decode(errors="replace")
            if len(text) < self._texts.maxsize:
                self._texts[blob] = text
        return text

    async def data(self, value: Json | None) -> Any:
        text = await self.text(value)
        return json.loads(text) if value and value.get("format") == "json" else text

    async def whole_id(self, start: str) -> str:
        found = (await self.client.missions(limit=2, prefix=start.strip()))["missions"]
        if len(found) != 1 or not start.strip():
            raise NotFoundError(
                f"No one mission has the id '{start[:40]}'. Pick one from the list."
            )
        return found[0]["missionId"]

    async def timeline(self, mission: str) -> Timeline:
        """Brought up to date."""
        line = self._timelines.get(mission) or Timeline(mission)
        while True:
            events = (await self.client.events(mission, len(line.events), _PAGE))["events"]
            if line.events and any(event["type"] == "MissionErased" for event in events):
                line = Timeline(mission)
                continue
            line.extend(events)
            if len(events) < _PAGE:
                self._timelines[mission] = line
                return line
