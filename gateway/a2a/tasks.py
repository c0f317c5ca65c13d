"""Shows a mission as a task. All of it is read from the log."""

import json
import mimetypes
from collections.abc import AsyncIterator
from contextlib import suppress

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import Error, ParseDict

from ...actors.a2a_parts import data_of
from ...events.model import ANSWERS, ENDINGS, QUESTIONS, STEP_OUTCOMES, Status, StepCompleted
from ...events.requests import Outline
from ...events.rows import moment
from .. import bodies
from ..operations import Operations

type Update = a2a.Task | a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

STATES: dict[Status, a2a.TaskState] = {
    "registered": a2a.TASK_STATE_SUBMITTED,
    "running": a2a.TASK_STATE_WORKING,
    # Not INPUT_REQUIRED, which asks for a reply: the answer must come another way.
    "waiting": a2a.TASK_STATE_AUTH_REQUIRED,
    "completed": a2a.TASK_STATE_COMPLETED,
    "failed": a2a.TASK_STATE_FAILED,
    "cancelled": a2a.TASK_STATE_CANCELED,
}
INLINE = 16 << 20  # bytes of files in one task; the rest are links
_NEWS = {"MissionStarted", *STEP_OUTCOMES, *QUESTIONS, *ANSWERS, *ENDINGS}


def context_of(outline: Outline) -> str:
    return json.loads(outline.registered.payload).get("session") or outline.registered.mission


def _status(outline: Outline) -> a2a.TaskStatus:
    latest = outline.ending or max([outline.registered, *outline.outcomes], key=lambda r: r.seq)
    status = a2a.TaskStatus(state=STATES[outline.status], timestamp=moment(latest.time))
    said = bodies.error(outline)
    if outline.status == "waiting":
        what = "approve a call" if outline.approvals else "settle a write that is in doubt"
        said = f"A person must {what}, which A2A cannot do. `missionlog approvals` lists it."
    if said:
        message = a2a.Message(
            message_id=f"{latest.mission}-{latest.seq}-{outline.status}",
            task_id=latest.mission,
            context_id=context_of(outline),
            role=a2a.ROLE_AGENT,
            parts=[a2a.Part(text=said)],
        )
        status.message.CopyFrom(message)
    return status


def _output(text: str, is_json: bool) -> a2a.Part:
    """JSON that a data part would change, such as an integer of over 53 bits, stays text."""
    if not is_json:
        return a2a.Part(text=text, media_type="text/plain")
    part = a2a.Part(media_type="application/json")
    with suppress(Error, ValueError, OverflowError, RecursionError):
        ParseDict(value := json.loads(text), part.data, max_recursion_depth=30)
        if data_of(part) == value:
            return part
    return a2a.Part(text=text, media_type="application/json")


class Tasks:
    def __init__(
        self, operations: Operations, origin: str, reveal: bool, inline: int = INLINE
    ) -> None:
        self._operations, self._origin, self._inline = operations, origin, inline
        self._reveal = reveal

    async def _outputs(self, outline: Outline, after: int) -> list[a2a.Artifact]:
        done = {
            step: event
            for step, event in bodies.outcomes(outline).items()
            if isinstance(event, StepCompleted) and event.seq > after
        }
        writer = self._operations.writer(outline.registered.mission)
        read = writer.read_for_caller if self._reveal else writer.shown
        texts = await read([event.output for event in done.values()])
        return [
            a2a.Artifact(
                artifact_id=step, name=step, parts=[_output(text, event.output.format == "json")]
            )
            for (step, event), text in zip(done.items(), texts, strict=True)
        ]

    async def _files(self, mission: str) -> list[a2a.Artifact]:
        found, room = list[a2a.Artifact](), self._inline
        for file in (await self._operations.files(mission, self._reveal))["files"]:
            step, name, blob, size = (file[key] for key in ("step", "name", "blob", "size"))
            kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
            part = a2a.Part(filename=name, media_type=kind)
            if size <= room:
                part.raw, room = await self._operations.content(blob, self._reveal), room - size
            else:
                part.url = f"{self._origin}/api/content/{blob}"
            found.append(a2a.Artifact(artifact_id=f"{step}/{name}", name=name, parts=[part]))
        return found

    async def _artifacts(self, outline: Outline, after: int = 0) -> list[a2a.Artifact]:
        """Finding the files takes the whole history, so they come only with the mission's end."""
        files = await self._files(outline.registered.mission) if outline.ending else []
        return await self._outputs(outline, after) + files

    async def task(self, outline: Outline, with_artifacts: bool = True) -> a2a.Task:
        return a2a.Task(
            id=outline.registered.mission,
            context_id=context_of(outline),
            status=_status(outline),
            artifacts=await self._artifacts(outline) if with_artifacts else [],
        )

    async def _changes(self, before: Outline, now: Outline) -> AsyncIterator[Update]:
        seen = max((row.seq for row in before.outcomes), default=0)
        task, context = now.registered.mission, context_of(now)
        for artifact in await self._artifacts(now, seen):
            yield a2a.TaskArtifactUpdateEvent(
                task_id=task, context_id=context, artifact=artifact, last_chunk=True
            )
        if now.status != before.status:
            yield a2a.TaskStatusUpdateEvent(task_id=task, context_id=context, status=_status(now))

    async def follow(self, outline: Outline) -> AsyncIterator[Update]:
        """The task, and then what changes until it ends."""
        yield await self.task(outline)
        mission = outline.registered.mission
        if outline.ending:
            return
        seen = max((row.seq for row in outline.outcomes), default=0)
        async for rows in self._operations.watch(mission, seen, idle=60):
            if any(row.type in _NEWS for row in rows):
                before, outline = outline, await self._operations.outline(mission)
                async for update in self._changes(before, outline):
                    yield update
                if outline.ending:
                    return
