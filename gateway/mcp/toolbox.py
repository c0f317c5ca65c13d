"""The toolbox's tools for an MCP client. Each call is a mission, under the usual approvals."""

import asyncio
import json
import secrets
from contextlib import suppress
from dataclasses import dataclass

from cachetools import TTLCache
from mcp import types
from starlette.requests import Request

from ...actors.tools.catalog import spoken
from ...actors.tools.results import Result
from ...events import Json
from ...events.errors import NotFoundError
from ...events.expiring_set import ExpiringSet
from ..approvals import Approvals
from ..operations import Operations
from ..tools import Tools
from .missions import PATIENCE

_REMEMBERED = 10_000
_RETENTION_SECONDS = 86_400
_EARLIER = "This is the outcome of the same call, made earlier. Calling again makes a new one."


@dataclass(eq=False)
class _Call:
    key: str
    caller: Request | None  # while it may still get the outcome


def problem(text: str) -> Result:
    return {"content": [{"type": "text", "text": text}], "isError": True}


class Toolbox:
    def __init__(self, operations: Operations) -> None:
        self._operations, self._tools = operations, Tools(operations)
        self.known: dict[str, Json] = {}  # by the name that clients see
        # Calls whose caller has not had the outcome. The same call again joins one of them.
        self._unheard = TTLCache[str, list[_Call]](_REMEMBERED, _RETENTION_SECONDS)
        # The same calls as `DIGEST-KEY`, so that a repeat after a restart joins them too.
        self._stored_calls = ExpiringSet(operations.settings.home.path / "mcp-calls")
        for name in self._stored_calls.list_names():
            digest, _, key = name.partition("-")
            self._unheard.setdefault(digest, []).append(_Call(key, None))

    async def listed(self) -> list[types.Tool]:
        found = [t for t in (await self._tools.listing())["tools"] if "model" in t["visibility"]]
        self.known = dict(zip(spoken([tool["name"] for tool in found]), found, strict=True))
        return [
            types.Tool(
                name=name,
                description=tool["description"] or tool["name"],
                input_schema=tool["inputSchema"],
                annotations=types.ToolAnnotations(
                    read_only_hint=tool["effect"] == "read",
                    idempotent_hint=tool["effect"] != "write",
                ),
            )
            for name, tool in self.known.items()
        ]

    async def call(self, tool: Json, arguments: Json, caller: Request) -> Result:
        name, pages = tool["name"], f"{caller.base_url}ui/approvals"
        if tool["effect"] == "read" and not tool["needs_approval"]:  # a repeat does no harm
            body = await self._tools.call(name, arguments, PATIENCE, None)
            return body["result"] or _unfinished(body, pages)
        asked = json.dumps([name, arguments], sort_keys=True).encode()
        same = self._operations.masker.digest(asked, 16)
        calls = self._unheard[same] = self._unheard.get(same, [])
        for call in calls:
            if not call.caller or await call.caller.is_disconnected():
                call.caller = caller
                break
        else:
            calls.append(call := _Call(secrets.token_hex(16), caller))
        mission = self._operations.mission_id(call.key)
        try:
            self._stored_calls.add_name(f"{same}-{call.key}", _RETENTION_SECONDS)
            earlier = await self._await_end(mission)
            body = await self._tools.call(name, arguments, 0 if earlier else PATIENCE, call.key)
            over = body["status"] not in ("running", "waiting")
            if body["status"] == "cancelled":  # a doubt is known only once its step has stopped
                await self._await_end(mission)
                body["approvals"] = await Approvals(self._operations).waiting(mission)
            if over and not body["approvals"] and not await caller.is_disconnected():
                self._stored_calls.remove_name(f"{same}-{call.key}")
                calls[:] = [other for other in calls if other is not call]
                if not calls and self._unheard.get(same) is calls:
                    del self._unheard[same]  # or finished calls would crowd out the unheard
        finally:
            call.caller = None if call.caller is caller else call.caller
        result = (not body["approvals"] and body["result"]) or _unfinished(body, pages)
        if earlier and call not in calls:
            result["content"].append({"type": "text", "text": _EARLIER})
        return result

    async def _await_end(self, mission: str) -> bool:
        """Also while a person decides. Returns whether it was ever begun."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    async for _ in self._operations.watch(mission, 0, PATIENCE):
                        pass
        except NotFoundError:
            return False
        return True


def _unfinished(body: Json, pages: str) -> Result:
    mission, reasons = body["missionId"], {one["reason"] for one in body["approvals"]}
    if "in-doubt" in reasons:
        news = f"got no answer, and may have happened. A person must settle it at {pages}"
    elif body["status"] == "cancelled":
        return problem(f"The call was cancelled. Mission {mission} shows how far it came.")
    elif body["status"] == "waiting":
        news = f"has not run. Tell the user that it waits for their approval at {pages}"
    else:
        news = "is still running"
    return problem(
        f"The call {news}\nIt is mission {mission}. Make the same call again to wait for it."
    )
