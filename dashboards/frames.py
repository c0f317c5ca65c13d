"""What the pages' scripts ask for: a view, what a view wants of its server, and a decision."""

import os
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from ..actors import parsing
from ..events import Json
from ..events.errors import ConflictError, NotFoundError
from .source import Source


class ToolCall(BaseModel):
    name: str
    arguments: Json = {}
    key: str  # the page asks again under it while an approval waits


class Reading(BaseModel):
    uri: str


class Decision(BaseModel):
    decision: str
    scope: str = "call"
    note: str = ""  # a denial's reason, or a result as JSON
    step_ended: bool = False  # whether the card said that nothing can be sent


def routes(source: Source) -> APIRouter:
    client = source.client

    async def view(mission: str, seq: int, number: int) -> Json:
        line = await source.timeline(mission)
        try:
            return (await source.data(line.events[seq - 1]["views"]))[number]
        except LookupError:
            raise NotFoundError("There is no such view.") from None

    async def server_of(mission: str, seq: int, number: int) -> str:
        """The log says which server a view belongs to. The view is not asked."""
        name = (await view(mission, seq, number))["tool"].partition(".")[0]
        chat: Json = (
            await source.data((await source.timeline(mission)).registered.get("chat")) or {}
        )
        return dict(chat.get("servers") or {}).get(name) or name

    async def call(mission: str, seq: int, number: int, asked: ToolCall) -> Json:
        server = await server_of(mission, seq, number)
        body = await client.call_as_view(server, asked.name, asked.arguments, asked.key, mission)
        if body["status"] == "waiting":
            return {"waits": await source.render("waiting", approvals=body["approvals"])}
        return {"result": body["result"]} if body["result"] else {"error": "It was cancelled."}

    async def read(mission: str, seq: int, number: int, asked: Reading) -> Json:
        return {"result": await client.resource(await server_of(mission, seq, number), asked.uri)}

    async def decide(request: Request, approval: str, given: Decision) -> Json:
        more: Any = {"reason": given.note} if given.decision == "deny" else {}
        is_resend = given.decision == "retry" and not given.step_ended
        if is_resend and await source.has_step_ended(approval):
            raise ConflictError("Its step has just ended, so the call cannot be sent again.")
        if given.decision == "result":
            note = given.note.strip() or ("null" if given.step_ended else "")  # no code reads it
            more["result"] = parsing.parse(os.fsencode(note), "The result", False)
        who = f"pages ({request.client.host if request.client else 'unknown'})"
        return await client.decide(
            approval, decision=given.decision, scope=given.scope, by=who, **more
        )

    router, place = APIRouter(), "/view/{mission}/{seq}/{number}"
    router.get(place)(view)
    router.post(f"{place}/call")(call)
    router.post(f"{place}/read")(read)
    router.post("/decide/{approval}")(decide)
    return router
