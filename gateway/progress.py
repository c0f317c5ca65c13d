"""A mission as a chat shows it: tokens, thoughts, actions, observations, and how it ends."""

import asyncio
import json
from collections.abc import AsyncIterator

from ..events import Json
from ..events.call_sender import CHECK
from ..events.model import (
    ANSWERS,
    ActionChosen,
    ApprovalRequested,
    CallDoubted,
    ObservationMade,
    ThoughtFormed,
    step_of,
)
from ..events.requests import Listen, Said
from ..events.rows import Row, decode
from ..events.values import Value
from .approvals import Approvals, get_reason
from .operations import Operations

_ACTS = ("ActionChosen", "ObservationMade")
_SHOWN = {"ThoughtFormed", *_ACTS, "ApprovalRequested", "CallDoubted", *ANSWERS}


def _worth_showing(rows: list[Row]) -> list[Row]:
    """Nobody is asked about a doubt that its tool's check has settled."""
    settled = (row for row in rows if row.type == "CallSettled")
    checked = {(r.key, r.ordinal) for r in settled if json.loads(r.payload).get("by") == CHECK}
    return [row for row in rows if row.type in _SHOWN and (row.key, row.ordinal) not in checked]


class Progress:
    def __init__(self, operations: Operations, mission: str) -> None:
        self._operations, self._mission = operations, mission
        self._writer = operations.writer(mission)

    async def _plain(self, value: Value) -> object:
        [text] = await self._writer.shown([value])
        return json.loads(text) if value.format == "json" else text

    async def _message(self, row: Row) -> Json:
        about: Json = {
            "seq": row.seq,
            "step": step_of(row.path),
            "path": row.path,
            "agent": row.agent,
        }
        match event := decode(row):
            case ThoughtFormed():
                return {"type": "thought", **about, "text": await self._plain(event.text)}
            case ActionChosen():
                about |= {"id": event.action, "tool": event.tool}
                return {"type": "action", **about, "arguments": await self._plain(event.arguments)}
            case ObservationMade():
                about |= {"id": event.action, "tool": event.tool, "failed": event.failed}
                about["views"] = await self._plain(event.views) if event.views else []
                return {"type": "observation", **about, "text": await self._plain(event.text)}
            case ApprovalRequested():
                return {
                    "type": "approval",
                    **about,
                    **await Approvals(self._operations).shown(event),
                }
            case CallDoubted():
                about |= {"id": f"{row.mission}-{row.seq}", "detail": event.reason}
                return {"type": "approval", **about, "reason": get_reason(event)}
            case _:
                about["decision"] = json.loads(row.payload)["decision"]
                return {"type": "decision", **about, "id": f"{row.mission}-{row.cause}"}

    async def follow(self, after: int, idle: float) -> AsyncIterator[list[Json]]:
        """Pages of messages, and an empty page after `idle` seconds. The last message is `end`."""
        heard, rejoined = 0, after
        while True:
            try:
                listening = self._operations.submit(Listen(self._mission, after, heard))
                news: tuple[list[Row], list[Said]] = await asyncio.wait_for(listening, idle)
            except TimeoutError:
                yield []
                continue
            rows, said = news
            if not rows and not said:
                break
            after, heard = rows[-1].seq if rows else after, said[-1].number if said else heard
            placed = [(row.seq, await self._message(row)) for row in _worth_showing(rows)]
            for _, seq, say in said:
                about = {"step": step_of(say.path), "path": say.path, "reply": say.reply}
                if seq >= rejoined:
                    placed.append((seq, {"type": "token", **about, "text": say.text}))
            if placed:
                yield [message for _, message in sorted(placed, key=lambda pair: pair[0])]
        yield [{"type": "end", **await self.outcome(0, with_calls=False)}]

    async def outcome(self, wait: float, with_calls: bool = True) -> Json:
        """The results, with the last step's output as `response`."""
        ended = await self._operations.results(self._mission, wait)
        last = [*ended["results"].values()][-1:] if ended["status"] == "completed" else []
        stuck = ended["status"] == "waiting" or ended["in_doubt"]
        body: Json = {
            **ended,
            "response": last[0]["content"] if last else None,
            "approvals": await Approvals(self._operations).waiting(self._mission) if stuck else [],
        }
        if with_calls:
            calls: dict[tuple[str, str], Json] = {}
            for row in await self._writer.rows():
                if row.type in _ACTS:
                    message = await self._message(row)
                    del message["type"], message["seq"]
                    calls.setdefault((row.path, message["id"]), {}).update(message)
            body["tool_calls"] = list(calls.values())
        return body
