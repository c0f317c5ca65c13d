"""Sessions. Each turn is a mission, which carries what it needs of the turns before it."""

import asyncio
import json
import secrets
from contextlib import nullcontext, suppress
from typing import Annotated, Any, cast
from weakref import WeakValueDictionary

from pydantic import Field

from ..actors.documents import Document, Name
from ..actors.mission import Budget, MissionSpec, for_one
from ..events import Json
from ..events.call_history import get_evidence
from ..events.content import dump
from ..events.errors import ConflictError, InputError, NotFoundError
from ..events.folds import Call
from ..events.masking import handles_in, live
from ..events.model import (
    CallCompleted,
    CallSettled,
    MissionRegistered,
    PreferencesChanged,
)
from ..events.requests import Find, FindViewCalls, ListSessions, Outline, Sessions, Summary
from ..events.rows import decode, moment
from ..events.writer import Writer, note
from .archive import Archive
from .cloud import Clouds
from .operations import Extras, Operations
from .tools import Tools

HISTORY = 200_000  # characters of earlier turns that a turn is given
MAX_PREFERENCES = 200

type Preferences = dict[
    Annotated[str, Field(min_length=1, max_length=100)],
    Annotated[str, Field(max_length=2_000)] | None,
]


class Turn(Document):
    message: str = Field(min_length=1)
    session_id: str | None = Field(default=None, max_length=100)
    connection: str | None = Field(default=None, max_length=200)
    agent: Name | None = None
    mcp_urls: list[str] | None = Field(default=None, max_length=64)
    budget: Budget | None = None


def _recent(history: list[Json]) -> list[Json]:
    start, room = len(history), HISTORY
    while (
        start and (room := room - sum(len(m["content"]) for m in history[start - 2 : start])) >= 0
    ):
        start -= 2
    if history and start == len(history):
        return [one | {"content": one["content"][: HISTORY // 2]} for one in history[-2:]]
    return history[start:]


def _describe_effect(call: Call) -> str | None:
    """Return "had" or "may have", or None if the write had no effect."""
    decision = call.outcome.decision if isinstance(call.outcome, CallSettled) else None
    evidence = get_evidence(call)
    if call.started.diverged or decision == "retry" or evidence == "not_applied":
        return None
    is_completed = isinstance(call.outcome, CallCompleted) and not evidence
    return "had" if is_completed or decision == "result" else "may have"


class Chats:
    def __init__(self, operations: Operations, archive: Archive) -> None:
        self._operations, self._archive = operations, archive
        self._ledger = operations.ledger
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def _turns(self, session: str, limit: int = 1_000_000) -> list[Summary]:
        """Latest first."""
        found = session and (await self._operations.find(Find(session=session, limit=limit)))[1]
        if not found:
            raise NotFoundError("Session not found")
        return [summary for summary, _ in found]

    async def _messages(self, outline: Outline) -> list[Json]:
        """The question and the answer of a turn."""
        registered = cast(MissionRegistered, decode(outline.registered))
        [question] = await self._operations.writer(registered.mission).shown([registered.text])
        ended = await self._operations.results_of(outline)
        answers = [
            one["content"] for one in ended["results"].values() if one["status"] == "success"
        ]
        if outline.status != "completed":
            lack = f"No answer: this turn is {outline.status}. {ended['error'] or ''}".strip()
            answers = ["\n".join([f"[{lack}]", *await self._changes(registered.mission)])]
        return [
            {"role": "user", "content": question},
            {"role": "assistant", "content": "".join(answers)},
        ]

    async def _changes(self, mission: str) -> list[str]:
        """What a turn did without saying so, which "try again" must not do again."""
        steps = (await self._operations.fold(mission)).steps.values()
        calls = [
            call
            for step in steps
            for call in step.calls.values()
            if call.started.kind == "tool"
            and call.started.effect != "read"
            and _describe_effect(call)
        ]
        given = await self._operations.writer(mission).shown([c.started.request for c in calls])
        return [
            f"[It {_describe_effect(call)} run {call.started.name} {arguments[:1_000]}]"
            for call, arguments in zip(calls, given, strict=True)
        ]

    async def _inherit(self, writer: Writer, mission: str, text: str) -> None:
        if handles := handles_in(live(text).encode()):
            await self._operations.inherit_secrets(writer, mission, handles)

    async def begin(
        self, turn: Turn, key: str | None, opener: str | None = None, fields: Json | None = None
    ) -> tuple[str, str]:
        """Start a turn. Returns its session and its mission.

        With an `opener`, the caller may name a new session, which that agent answers by default.
        `fields` are set in the turn's mission: its files, or a workflow of its own.
        """
        operations = self._operations
        session = turn.session_id or (
            operations.mission_id(key, "session") if key else secrets.token_hex(12)
        )
        async with self._locks.setdefault(session, asyncio.Lock()):
            chat: Json = {}
            agent, allowed, last = opener or "chat", list[str](), None
            if turn.session_id:
                with suppress(NotFoundError) if opener else nullcontext():
                    [last] = await self._turns(session, 1)
            if last:
                if last.ended is None and not (key and last.id == operations.mission_id(key)):
                    raise ConflictError(
                        f"The session's last turn is still {last.status}."
                        f" Wait for mission {last.id}, or cancel it."
                    )
                outline = await operations.outline(last.id)
                before = cast(MissionRegistered, decode(outline.registered))
                assert before.chat
                told, workflow = await operations.writer(last.id).shown(
                    [before.chat, before.workflow]
                )
                chat, steps = json.loads(told), json.loads(workflow).get("steps", {})
                agent = steps.get("answer", {}).get("agent", agent)
                chat["history"] = _recent(
                    [*chat.get("history", ()), *await self._messages(outline)]
                )
                allowed = [tool for tool, scope in outline.allowed.items() if scope == "session"]
            chat["preferences"] = await self.preferences()
            if turn.connection is not None:
                chat["connection"] = turn.connection
                chat["place"] = await Clouds(operations).place(turn.connection)
                agent = "cloud" if agent == "chat" and chat["place"] else agent
            if turn.mcp_urls is not None:
                chat["servers"] = (
                    Tools(operations).granted(turn.agent or agent, turn.mcp_urls) or None
                )
            mission = for_one(turn.agent or agent, turn.message, "answer") | {"budget": turn.budget}
            spec = MissionSpec.check(mission | (fields or {}), "The request")
            writer, registered = operations.prepare(
                spec, key, extras=Extras(chat, session, allowed)
            )
            for source in filter(None, (last and last.id, self._ledger)):
                await self._inherit(writer, source, dump(chat))
            await operations.launch(writer, registered, 0)
        return session, writer.mission

    async def sessions(self, limit: int, offset: int) -> Json:
        found: Sessions = await self._operations.submit(ListSessions(limit, offset))
        return {
            "total": found.total,
            "sessions": [
                {
                    "session_id": one.id,
                    "title": json.loads(one.first.payload)["title"],
                    "turns": one.turns,
                    "created_at": moment(one.first.time),
                    "updated_at": moment(one.latest),
                }
                for one in found.page
            ],
        }

    async def session(self, session: str) -> Json:
        messages: list[Json] = []
        for turn in reversed(await self._turns(session)):
            question, answer = await self._messages(await self._operations.outline(turn.id))
            about = {"missionId": turn.id, "status": turn.status}
            messages.append(question | about | {"time": moment(turn.created)})
            messages += [answer | about | {"time": moment(turn.ended)}] if turn.ended else []
        return {"session_id": session, "messages": messages}

    async def _stop_mission(self, mission: str) -> None:
        with suppress(ConflictError):  # it has ended
            await self._operations.cancel(mission)
        async for _ in self._operations.watch(mission, 0, idle=60):
            pass  # until its steps have stopped

    async def delete(self, session: str) -> Json:
        async with self._locks.setdefault(session, asyncio.Lock()):
            turns, clouds = await self._turns(session), Clouds(self._operations)
            for turn in turns:
                if turn.live:
                    await self._stop_mission(turn.id)
            turn_ids = [turn.id for turn in turns]
            view_calls: list[str] = await self._operations.submit(FindViewCalls(turn_ids))
            for mission in view_calls:
                await self._stop_mission(mission)
            await clouds.retain_provisions(turn_ids)
            outcome = await self._archive.erase(turn_ids + view_calls)
        return {"session_id": session, "status": "deleted", **outcome}

    async def preferences(self) -> dict[str, str]:
        writer, found = self._operations.writer(self._ledger), dict[str, Any]()
        with suppress(NotFoundError):
            events = map(decode, await writer.rows())
            changes = [event.changes for event in events if isinstance(event, PreferencesChanged)]
            for change in await writer.shown(changes):
                found |= json.loads(change)
        return {name: value for name, value in found.items() if value is not None}

    async def prefer(self, changes: Preferences) -> dict[str, str]:
        after = await self.preferences() | changes
        if sum(value is not None for value in after.values()) > MAX_PREFERENCES:
            raise InputError(f"At most {MAX_PREFERENCES} preferences are kept.")
        writer = self._operations.writer(self._ledger)
        with suppress(ConflictError):  # there is one such mission
            await note(writer, "Preferences", key="ledger")
        await writer.append(
            PreferencesChanged(key=secrets.token_hex(8), changes=writer.pack(changes))
        )
        return await self.preferences()

    async def memory(self) -> Json:
        found: Sessions = await self._operations.submit(ListSessions(1))
        counts = {"sessions": found.total, "messages": found.messages}
        return counts | {"preferences": len(await self.preferences())}
